"""An aggregate as a workbook that can be printed: a table for each figure, with its intervals and the guarantee."""

import datetime
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from anonlib.errors import OutputError

MAX_ROWS = 100_000  # of the result
MAX_TOP_HEADINGS = 1000  # a column with more values goes down the side instead
TOP_HEADINGS_PER_PAGE = 8
NOTE_LINE_LENGTH = 100  # of a note, before it wraps
_Key = tuple[Any, ...]


def write_for_print(table: pa.Table, manifest: Mapping[str, Any], path: Path) -> None:
    """Write an aggregate's result. Every text is written as text, so that none can be taken for a formula."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if table.num_rows > MAX_ROWS:
        raise OutputError(f"A workbook for print holds {MAX_ROWS:,} groups at most. Write a .csv file instead.")
    try:
        with Workbook(path, {"in_memory": True}) as book:
            _Sheet(book, table, manifest).write()
    except FileCreateError as error:
        raise error.args[0] from None


class _Sheet:
    """Writes one table for each figure. One `by` column runs across the top, and the others down the side."""

    def __init__(self, book: Any, table: pa.Table, manifest: Mapping[str, Any]) -> None:
        self._book, self._sheet, self._manifest = book, book.add_worksheet("Table"), manifest
        self._columns, self._row = table.to_pydict(), 0
        self._formats: dict[str, Any] = {}
        self._across = self._column_across(manifest["by"])
        self._down = [name for name in manifest["by"] if name != self._across]
        down_keys = list(zip(*(self._columns[name] for name in self._down), strict=True)) or [()] * table.num_rows
        across_keys = self._columns[self._across] if self._across else [None] * table.num_rows
        self._row_headings, self._top_headings = (
            list(dict.fromkeys(down_keys)),
            list(dict.fromkeys(across_keys)) or [None],
        )
        self._places = {key: place for place, key in enumerate(zip(down_keys, across_keys, strict=True))}
        self._width = len(self._down) + 2 * len(self._top_headings)

    def _column_across(self, by: Sequence[str]) -> str | None:
        """The last `by` column, or the shortest if that one does not fit. A lone column goes down the side."""
        if len(by) < 2:
            return None
        sizes = {name: len(set(self._columns[name])) for name in reversed(by)}
        across = by[-1] if sizes[by[-1]] <= TOP_HEADINGS_PER_PAGE else min(sizes, key=sizes.__getitem__)
        return across if sizes[across] <= MAX_TOP_HEADINGS else None

    def write(self) -> None:
        names = list(self._columns)[len(self._manifest["by"]) :]
        for name in names:
            if not any(name in (f"{other}_low", f"{other}_high") for other in names):
                self._write_figure(name)
        for note in _notes(self._manifest):
            self._sheet.merge_range(self._row, 0, self._row, max(self._width - 1, 3), "")
            self._sheet.write_string(self._row, 0, note, self._format(text_wrap=True, valign="top", font_size=9))
            self._sheet.set_row(
                self._row, 13 * math.ceil(len(note) / min(16 * max(self._width, 4), NOTE_LINE_LENGTH)) + 3
            )
            self._row += 1
        for place, name in enumerate(self._down):
            longest = max(len(self._label(value)) for value in (name, *self._columns[name]))
            self._sheet.set_column(place, place, min(max(longest + 2, 12), 50))
        for place in range(len(self._down), max(self._width, 4), 2):
            self._sheet.set_column(place, place, 14)
            self._sheet.set_column(place + 1, place + 1, 25)
        if len(self._top_headings) > 2:
            self._sheet.set_landscape()
        self._sheet.fit_to_pages(math.ceil(len(self._top_headings) / TOP_HEADINGS_PER_PAGE), 0)
        self._sheet.hide_gridlines(2)

    def _write_figure(self, name: str) -> None:
        sheet, first = self._sheet, len(self._down)
        by = f", by {' and '.join(self._manifest['by'])}" if self._manifest["by"] else ""
        sheet.write_string(self._row, 0, _title(name) + by, self._format(bold=True, font_size=12))
        self._row += 1
        if self._across:
            for place, top in enumerate(self._top_headings):
                sheet.merge_range(self._row, first + 2 * place, self._row, first + 2 * place + 1, "")
                heading = self._format(bold=True, align="center", text_wrap=True)
                sheet.write_string(self._row, first + 2 * place, self._label(top), heading)
            self._row += 1
        has_interval = f"{name}_low" in self._columns
        for place, text in enumerate(
            [*self._down, *["Estimate", "95% interval" * has_interval] * len(self._top_headings)]
        ):
            align = "left" if place < first else "right"
            sheet.write_string(self._row, place, text, self._format(bold=True, bottom=1, align=align))
        self._row += 1
        decimals = decimals_for(self._columns[f"{name}_low"], self._columns[f"{name}_high"]) if has_interval else 0
        for line in self._row_headings:
            self._write_line(name, line, decimals)
        self._row += 1

    def _write_line(self, name: str, line: _Key, decimals: int) -> None:
        is_total = self._manifest["totals"] and "*" in line
        for place, value in enumerate(line):
            self._sheet.write_string(self._row, place, self._label(value), self._format(bold=is_total))
        is_rate = name.startswith("rate_")
        digits = max(decimals - 2, 1) if is_rate else decimals
        number = "#,##0" + f".{'0' * digits}" * bool(digits) + "%" * is_rate
        for place, top in enumerate(self._top_headings):
            column = len(self._down) + 2 * place
            if (source := self._places.get((line, top))) is None or (value := self._columns[name][source]) is None:
                continue
            if isinstance(value, datetime.date):
                self._sheet.write_string(self._row, column, value.isoformat(), self._format(align="right"))
            else:
                self._sheet.write_number(self._row, column, value, self._format(num_format=number, bold=is_total))
            if f"{name}_low" in self._columns:
                ends = [self._columns[f"{name}_{end}"][source] for end in ("low", "high")]
                if not isinstance(value, datetime.date):
                    ends = [f"{end:,.{digits}{'%' if is_rate else 'f'}}" for end in ends]
                interval = self._format(align="right", font_color="#555555")
                self._sheet.write_string(self._row, column + 1, f"{ends[0]} to {ends[1]}", interval)
        self._row += 1

    def _label(self, value: object) -> str:
        if value == "*" and self._manifest["totals"]:
            return "Total"
        return "(empty)" if value is None else str(value)

    def _format(self, **properties: object) -> Any:
        if (key := repr(properties)) not in self._formats:
            self._formats[key] = self._book.add_format(properties)
        return self._formats[key]


def decimals_for(lows: Sequence[Any], highs: Sequence[Any]) -> int:
    """How many decimals show two digits of a typical interval's width. Whole numbers and dates get none."""
    widths = sorted(high - low for low, high in zip(lows, highs, strict=True) if isinstance(low, float))
    typical = widths[len(widths) // 2] if widths else 100
    return min(max(1 - math.floor(math.log10(typical)), 0), 6) if typical else 2


def _title(name: str) -> str:
    kind, _, column = name.partition("_")
    if kind == "clamped":
        return f"Values of {column} that were clamped to its range"
    return f"{kind.capitalize()} of {column}" if column else kind.capitalize()


def _notes(manifest: Mapping[str, Any]) -> list[str]:
    notes = [manifest["guarantee"]]
    if not manifest.get("survey_weight"):
        notes.append("The intervals allow for the noise that protects people, and not for sampling error.")
    if manifest.get("person"):
        groups, rows = manifest["groups_per_person"], manifest["rows_per_group"]
        notes.append(
            f"A person counts in at most {groups:,} of these groups, picked at random if they are in more, and "
            + ("once in each." if rows == 1 else f"with at most {rows:,} rows in each.")
        )
    if manifest.get("domains", {}).get("lists"):
        notes.append("Categories with very few people are not listed, and may be missing from the totals.")
    if least := manifest.get("min_count"):
        notes.append(
            f"A cell is empty if its noisy number of people is under {least:,}"
            + (", or if it would let such a cell be worked out from the totals." if manifest["totals"] else ".")
        )
    return [*notes, f"Release {manifest['release_id']}, made on {manifest['created'][:10]}."]
