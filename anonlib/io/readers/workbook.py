"""Spreadsheet workbooks. A sheet is read whole, as the text of its values."""

import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.errors import InputError
from anonlib.io.readers import cells, header, numbers, source, spelling
from anonlib.io.readers.files import File, reading
from anonlib.io.readers.header import Header
from anonlib.io.readers.sheet_xml import Package, Scan, formatted
from anonlib.io.readers.source import Block, Piece, Source, Wanted, names_of, selected
from anonlib.io.readers.streams import HEAD_LINES
from anonlib.policy.domain import fold
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

for _library in ("fastexcel", "calamine"):
    logging.getLogger(_library).setLevel(logging.ERROR)

# Fastexcel's names for error cells; any other, such as Ref, becomes #REF!.
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "GettingData": "#GETTING_DATA"}


@dataclass(kw_only=True)
class SheetSource(Source):
    file: File
    sheet: str
    skip: int  # rows before the data
    has_extra_header_rows: bool  # in its header
    loaded: pa.Table | None = field(default=None, repr=False)  # parsing is slow, so its result is kept, but not pickled

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        positions = self.locate(columns)
        if self.loaded is None:
            with _opened(self.file) as book:
                self.loaded = book.load(self.sheet, self.settings).table
        rows = self._data_rows(self.loaded)
        table = selected(self.loaded, positions or [0], names_of(columns) or [""])
        for first in range(0, len(rows) or 1, source.BLOCK_ROWS):
            yield partial(self._block, table, rows[first : first + source.BLOCK_ROWS], names_of(columns), first)

    def _block(self, table: pa.Table, rows: np.ndarray, names: list[str], first: int) -> Block:
        table = table.take(arrays.to_arrow(rows))
        return Block(table if names else table.select([]), self, first, lambda row: self._place(rows[row]))

    def _place(self, row: int) -> str:
        return f'{self.name} sheet "{self.sheet}" row {row + 1}'

    def _data_rows(self, table: pa.Table) -> np.ndarray:
        """The rows below the header that are neither blank nor the header again."""
        rows = np.arange(self.skip, table.num_rows)
        blank = _rows_of_only(table, rows, [""])
        named = np.setdiff1d(_rows_of_only(table, rows, ["", *self.names]), blank).tolist()
        headers = [
            row for row in named if header.repeats_header(_row(table, row), self.names, partial(self._place, row))
        ]
        if headers and self.has_extra_header_rows:
            raise header.joined_with_titles(self._place(headers[0]))
        rows = rows[~np.isin(rows, blank) & ~np.isin(rows, headers)]
        if len(rows):
            self._refuse_totals(table, rows)
            self._refuse_notes(table, rows)
        return rows

    def _refuse_totals(self, table: pa.Table, rows: np.ndarray) -> None:
        label = header.total_label(_row(table, rows[-1]))
        if label and sum(cells.among(cells.whole(column), [label])[rows].sum() for column in table.columns) == 1:
            raise header.totals_row(self._place(rows[-1]))

    def _refuse_notes(self, table: pa.Table, rows: np.ndarray) -> None:
        """Raise for a row with cells only to the right of the header, or a lone cell set apart below the table."""
        width = max((position + 1 for position, name in enumerate(self.names) if name), default=len(self.names))
        notes = _rows_of_only(table.select(range(width)), rows, [""]).tolist()
        gaps = np.flatnonzero(np.diff(rows) > 1)
        below = rows[gaps[-1] + 1 :].tolist() if len(gaps) and width > 1 else []
        if len(below) <= HEAD_LINES and all(sum(map(bool, _row(table, row))) == 1 for row in below):
            notes += below
        if notes:
            raise InputError(
                f"{self._place(min(notes))} looks like a note or a stray cell, which would count as a person. "
                "Delete it or, if it is a person, move it into the table."
            )


class _Cells(NamedTuple):
    table: pa.Table
    rounded: list[bool]  # whether each column may hold numbers of more digits than a spreadsheet keeps
    may_hide_zeros: bool  # true for an xls file, whose number formats cannot be read


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: _Cells
    header: Header


def open_workbook(file: File, settings: InputSettings) -> SheetSource:
    sheets = _sheets(file, settings)
    sheet = max(sheets, key=lambda sheet: (sheet.header.known, sheet.cells.table.num_rows))
    table, rounded, may_hide_zeros = sheet.cells
    _check_only_one(file.name, sheet, sheets)
    skip = settings.skip_lines + sheet.header.rows
    sheet.header.check(file.name, "row", range(settings.skip_lines + 1, skip + 2))
    if len(sheet.header.names) != table.num_columns:
        raise InputError(
            f"{file.name} has {table.num_columns} columns, but [input] columns lists {len(sheet.header.names)}."
        )
    chosen = [f'Of the sheets in {file.name}, only "{sheet.name}" was read.'] if len(sheets) > 1 else []
    sample = table.slice(skip, spelling.SAMPLE_ROWS)
    spellings = zip(spelling.decide(sample, settings), sample.columns, rounded, strict=True)
    return SheetSource(
        name=file.name,
        names=sheet.header.names,
        settings=settings,
        spellings=tuple(
            replace(one, point=_point(column, settings), rounded=is_rounded, may_hide_zeros=may_hide_zeros)
            for one, column, is_rounded in spellings
        ),
        file=file,
        estimated_rows=table.num_rows - skip,
        notes=(*chosen, *sheet.header.notes(file.name)),
        typed=True,
        sheet=sheet.name,
        skip=skip,
        has_extra_header_rows=sheet.header.extra_rows > 0,
        loaded=table,
    )


def _point(sample: pa.ChunkedArray, settings: InputSettings) -> bool | None:
    """The column's `Spelling.point`.

    It is true for cells that are stored as numbers. But beside texts such as 1.234,5, a cell 1.234 may be such a text
    too.
    """
    texts = cells.whole(sample)
    if not (cells.content(texts) == ord(",")).any():
        return True
    points, commas = numbers.evidence(cells.cleaned(texts))
    if points.any() or not commas.any():
        return True
    return None if settings.decimal is None else settings.decimal == "."


def plain_rows(file: File) -> list[list[str]]:
    """The rows of the first sheet."""
    with _opened(file) as book:
        return _rows(book.load(book.sheet_names[0], InputSettings()).table)


def _sheets(file: File, settings: InputSettings) -> list[_Sheet]:
    """The sheets that hold anything, or the one that the settings name."""
    with _opened(file) as book:
        names = [name for name in book.sheet_names if settings.sheet is None or fold(name) == fold(settings.sheet)]
        if not names:
            listed = ", ".join(f'"{name}"' for name in book.sheet_names)
            raise InputError(f'{file.name} has no sheet "{settings.sheet}". Set [input] sheet to one of {listed}.')
        loaded = {name: book.load(name, settings) for name in names}
    sheets = [
        _Sheet(name, one, found)
        for name, one in loaded.items()
        if one.table.num_rows
        and (found := header.find_header(_rows(one.table.slice(settings.skip_lines, HEAD_LINES)), settings))
    ]
    if not sheets:
        raise InputError(f"{file.name} is empty: it has no header.")
    return sheets


def _check_only_one(name: str, chosen: _Sheet, sheets: list[_Sheet]) -> None:
    """Raise if another sheet fits as well as `chosen`, since it may hold more of the rows."""

    def fit(sheet: _Sheet) -> object:
        return sheet.header.known or sorted(map(cells.name_key, sheet.header.names))

    for other in sheets:
        if other is not chosen and fit(other) == fit(chosen):
            raise InputError(
                f'{name}: the sheets "{chosen.name}" and "{other.name}" both hold the columns. '
                "Name one in [input] sheet or, to read both, save each as a file."
            )


@contextmanager
def _opened(file: File) -> Iterator["_Book"]:
    with reading(file.name), file.open() as stream:
        content = stream.read()
    try:
        yield _Book(content, file.name)
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ElementTree.ParseError,
        KeyError,
    ) as error:
        if "Unsupported cell error" in str(error):
            problem = "holds an error cell of a kind that cannot be read, such as #SPILL!. Correct it, or save as CSV."
        else:
            problem = "is no workbook that can be opened. It may be cut short, or have a password."
        raise InputError(f"{file.name} {problem}") from None


class _Book:
    def __init__(self, content: bytes, name: str) -> None:
        self._package = Package(content, name) if content.startswith(b"PK") else None  # an xls file has no XML
        self._reader = fastexcel.read_excel(content)
        self.sheet_names = self._reader.sheet_names

    def load(self, name: str, settings: InputSettings) -> _Cells:
        """Every row from the first on. An empty cell is "", and a failed formula is text, as in a CSV file."""
        scan = self._package.scan(name) if self._package else Scan(set(), [])
        sheet = self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        batch, errors = sheet.to_arrow_with_errors()
        columns = [column.cast(pa.string()) for column in batch.columns]
        failed: dict[int, dict[int, str]] = {}
        for error in errors.errors if errors else ():
            row, column = error.offset_position
            kind = re.sub(r".*Error\((\w+)\).*|.*", r"\1", error.detail, count=1) or "Value"
            failed.setdefault(column, {})[row] = _ERRORS.get(kind, f"#{kind.upper()}!")
        for column, texts in failed.items():
            rows = sorted(texts)
            columns[column] = _replaced(columns[column], np.array(rows), arrays.texts([texts[row] for row in rows]))
        for column, padded, code in scan.padded:
            padded = np.unique(padded)
            shown = formatted(columns[column].take(arrays.to_arrow(padded)), code)
            columns[column] = _replaced(columns[column], padded, shown)
        kept = [place for place, column in enumerate(columns) if settings.columns or column.null_count < len(column)]
        filled = [_without_midnight(columns[place].fill_null(arrays.text(""))) for place in kept]
        is_xls = self._package is None
        return _Cells(
            pa.table(filled, list(map(str, kept))), [is_xls or place in scan.rounded for place in kept], is_xls
        )


def _replaced(texts: pa.StringArray, rows: np.ndarray, others: pa.StringArray) -> pa.StringArray:
    """`texts` with `others` at `rows`, which must be ascending."""
    mask = np.zeros(len(texts), bool)
    mask[rows] = True
    return pc.replace_with_mask(texts, arrays.to_arrow(mask), others)


def _without_midnight(texts: pa.StringArray) -> pa.StringArray:
    if not (cells.content(texts) == ord(":")).any():
        return texts
    return pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")


def _rows(table: pa.Table) -> list[list[str]]:
    return [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def _row(table: pa.Table, row: int) -> list[str]:
    return _rows(table.slice(row, 1))[0]


def _rows_of_only(table: pa.Table, rows: np.ndarray, words: list[str]) -> np.ndarray:
    """Those of `rows` in which every cell is one of `words`."""
    for column in table.columns:
        rows = rows[cells.loosely_among(cells.whole(column).take(arrays.to_arrow(rows)), words)]
    return rows
