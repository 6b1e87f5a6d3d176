"""Reads CSV and other delimited text.

Arrow parses each chunk as it stands. Only if that fails, or gives a row that may be blank or a header, do we look at
the records ourselves, to drop such rows or to say which line is wrong. Arrow's own messages quote rows, so they are
never shown.
"""

import csv
import io
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from anonlib.errors import InputError
from anonlib.io.readers import cells, header, records, streams
from anonlib.io.readers.lines import Lines, LineSource, Place
from anonlib.io.readers.records import CR, LF, Dialect
from anonlib.io.readers.source import selected
from anonlib.io.readers.streams import Chunk
from anonlib.util import arrays

_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_FIRST_NAMES = 200  # a repeated header is recognised if it starts with one of this many first names


def _literal(text: str) -> str:
    """A regular expression for exactly this text."""
    return "".join(f"\\x{{{ord(letter):x}}}" for letter in text)


def split_rows(text: str, dialect: Dialect) -> Any:
    """A `csv.reader` over `text`, for the few rows that are examined one by one."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * streams.MAX_ROW_BYTES))
    if dialect.escape:
        text = dialect.with_idle_escapes_doubled(np.frombuffer(text.encode(), np.uint8)).tobytes().decode()
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.mark or None,
        quoting=csv.QUOTE_MINIMAL if dialect.mark else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=dialect.delimiter != " ",
    )


@dataclass(kw_only=True)
class DelimitedSource(LineSource):
    dialect: Dialect
    has_titles: bool = False  # whether title lines or extra header rows stand above the data
    verbatim: bool = False  # SP-SV wrote it, so every line is a row

    def parse(self, chunk: Chunk, positions: list[int], names: list[str], place: Place) -> tuple[pa.Table, Lines]:
        chunk = self._for_arrow(chunk)
        table = self._read(chunk.buffer, chunk.quoted, positions)
        if chunk.quoted:
            self._check_quotes(chunk, table is not None and table.num_rows == chunk.lines, place)
        starts = None
        if table is None or (not self.verbatim and self._may_hold_blanks_or_headers(table)):
            table, starts = self._read_carefully(chunk, positions, place)

        def lines() -> np.ndarray:
            return chunk.lines_at(self._row_starts(chunk) if starts is None else starts)

        if table.num_rows and chunk.is_last and not self.settings.is_release and self._ends_in_totals(chunk):
            raise header.totals_row(place(lines()[-1]))
        return selected(table, list(map(str, positions)), names), lines

    def record_bounds(self, data: np.ndarray) -> np.ndarray:
        masked = self.dialect.masked(data)
        return records.record_bounds(masked, records.quoted_spans(masked, self.dialect.delimiter))

    def _for_arrow(self, chunk: Chunk) -> Chunk:
        """The chunk, rewritten where Arrow would misread its quotes or escapes."""
        if not chunk.quoted:
            return chunk
        data = chunk.data
        kept = records.without_spaces_before_quotes(self.dialect.masked(data), self.dialect.delimiter)
        prepared = self.dialect.with_idle_escapes_doubled(data if kept is None else data[kept])
        return chunk if prepared is data else replace(chunk, buffer=streams.as_buffer(prepared))

    def _read(self, buffer: pa.Buffer, quoted: bool, positions: list[int]) -> pa.Table | None:
        """Columns named by their positions, or None if some row has the wrong number of cells."""
        repeats = [spelling.repeats for spelling in self.spellings] or [False] * len(self.names)
        types = {str(i): _DICTIONARY if repeats[i] else pa.string() for i in positions or [0]}
        keys = list(map(str, range(len(self.names))))
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(buffer if buffer.size else streams.as_buffer(b"\n")),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=buffer.size + 8, column_names=keys),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.delimiter,
                    quote_char=(quoted and self.dialect.mark) or False,
                    escape_char=(quoted and self.dialect.escape) or False,
                    newlines_in_values=quoted,
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types)),
            )
        except pa.ArrowInvalid:
            return None

    def _check_quotes(self, chunk: Chunk, one_line_each: bool, place: Place) -> None:
        data, delimiter = self.dialect.masked(chunk.data), self.dialect.delimiter
        rest = data[records.whole_records(data, delimiter) if chunk.is_last else len(data) :]
        is_closed = len(rest) not in records.quoted_spans(rest, delimiter).closes  # Arrow would close it silently
        is_trusted = self.dialect.quote is not None and self.dialect.escape is not None
        if not (one_line_each and is_closed and (is_trusted or records.is_regular(data, delimiter))):
            for position, problem in records.faults(data, self.dialect, len(self.names)):
                raise records.quote_error(place(chunk.line_at(position)), problem)
        if len(rest) and chunk.data[-1] == LF:
            raise records.UnclosedQuote(f"{place(chunk.line_at(len(data) - 1))}: the last row ends in an escape.")

    def _may_hold_blanks_or_headers(self, table: pa.Table) -> bool:
        """Whether some row's wanted cells are all blank or column names.

        Dictionary columns are tested first, because their few values usually rule that out at once.
        """
        filler, rows = ["", *self.names], None
        for column in sorted(map(cells.whole, table.columns), key=lambda column: column.type != _DICTIONARY):
            column = column if rows is None else column.take(arrays.to_arrow(rows))
            values = column.dictionary if column.type == _DICTIONARY else column
            found = cells.loosely_among(values, filler)
            if found.any() and values is not column:
                found = found[arrays.to_numpy(column.indices)]
            if not found.any():
                return False
            rows = np.flatnonzero(found) if rows is None else rows[found]
        return True

    def _read_carefully(self, chunk: Chunk, positions: list[int], place: Place) -> tuple[pa.Table, np.ndarray]:
        """The table without blank rows and repeated headers, and the byte at which each of its rows starts."""
        data = self.dialect.masked(chunk.data)
        spans = records.quoted_spans(data, self.dialect.delimiter)
        bounds = records.record_bounds(data, spans)
        texts = chunk.cut(bounds)
        keep = ~self._blank(texts)
        if not self.verbatim:
            keep &= ~self._headers(texts, lambda record: place(chunk.line_at(bounds[record])))
        kept = streams.as_buffer(cells.content(texts.filter(arrays.to_arrow(keep))))
        if (table := self._read(kept, chunk.quoted, positions)) is not None:
            return table, bounds[:-1][keep]

        delimiters = np.flatnonzero(data == ord(self.dialect.delimiter))
        widths = np.diff(np.searchsorted(delimiters[spans.outside(delimiters)], bounds)) + 1
        record = np.argmax(keep & (widths != len(self.names)))
        raise self._ragged(place(chunk.line_at(bounds[record])), int(widths[record]), texts[record].as_py())

    def _blank(self, texts: pa.StringArray) -> np.ndarray:
        """Which records are blank. `"",,` is not: that is how SP-SV writes a row whose cells are all missing."""
        if self.verbatim:
            return cells.matches(texts, r"^[\r\n]*$")
        delimiter, quote = _literal(self.dialect.delimiter), _literal(self.dialect.mark)
        blank = cells.matches(texts, rf"^({quote} *{quote}|[{cells.PADDING}{delimiter}])*$")
        return blank & ~cells.matches(texts, rf"^{quote}{quote}{delimiter}*[\r\n]*$") if quote else blank

    def _headers(self, texts: pa.StringArray, place: Place) -> np.ndarray:
        """Which records repeat the header, as happens where files were concatenated."""
        gap = f"[{cells.PADDING}{_literal(self.dialect.delimiter + self.dialect.mark)}]"
        starts = (name.partition(self.dialect.mark or "\n")[0] for name in filter(None, self.names))
        names = "|".join(map(_literal, islice(starts, _FIRST_NAMES)))
        found = cells.matches(texts, f"(?i)^{gap}*({names})({gap}|$)")
        for record in np.flatnonzero(found).tolist():
            row: list[str] = next(split_rows(texts[record].as_py().lstrip("\ufeff"), self.dialect), [])
            found[record] = header.repeats_header(row, self.names, partial(place, record))
            if found[record] and self.has_titles:
                raise header.joined_with_titles(place(record))
        return found

    def _row_starts(self, chunk: Chunk) -> np.ndarray:
        starts = self.record_bounds(chunk.data)[:-1]
        return starts[~np.isin(chunk.data[starts], (LF, CR))]

    def last_row(self, text: str) -> list[str]:
        """The cells of the last line that holds any."""
        last_line = text.rstrip(cells.PADDING + self.dialect.delimiter).rpartition("\n")[2].rpartition("\r")[2]
        return next(split_rows(last_line, self.dialect), [])

    def _ends_in_totals(self, chunk: Chunk) -> bool:
        """Whether the last row holds totals.

        It does not if other rows have its label too, as in "Total" hip replacement.
        """
        tail = chunk.data[-streams.HEAD_BYTES :].tobytes().decode(errors="ignore")
        label = header.total_label(self.last_row(tail))
        return label is not None and len(re.findall(f'{label}"?{re.escape(self.dialect.delimiter)}', tail)) == 1

    def _ragged(self, place: str, width: int, text: str) -> InputError:
        """The error for a row with the wrong number of cells."""
        names = "[input] columns lists" if self.settings.columns else "the header has"
        delimiter = self.dialect.delimiter
        if width < len(self.names):
            remedy = "Complete the row or, if it is a note, delete it."
        else:
            remedy = f"Put quotes around any cell that holds {delimiter!r}."
        if self.dialect.escape is None and any(f"\\{end}" in text for end in (delimiter, "\n", "\r")):
            remedy += " If a backslash escapes the next character, set [input] escape = '\\'."
        if self.dialect.quote is None and ('"' in text or f"{delimiter}'" in text):
            remedy += """ If cells have no quotes, or other ones, set [input] quote = "none" or quote = "'"."""
        return InputError(f"{place} has {width} cell{'s' * (width != 1)}, but {names} {len(self.names)}. {remedy}")
