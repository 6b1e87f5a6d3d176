"""Tables as CSV text: commas, UTF-8, quotes only where needed, and no cell that a spreadsheet would evaluate."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.util import arrays

_NUMBER = r"[+-]?(\d[\d,]*\.?\d*|\.\d+)([eE][+-]?\d+)?"
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = rf"^([+-]|{_NUMBER}(\.\.{_NUMBER})?)$"
_NEEDS_QUOTES = b',"\r\n'
_FORMULA_STARTS = np.isin(np.arange(256), list(b"=+-@\t\r"))
MAX_COMBINATIONS = np.iinfo(np.uint16).max


def header_line(names: Sequence[str]) -> bytes:
    return (",".join(_spell(arrays.texts(names)).to_pylist()) + "\n").encode()


class CsvText:
    """Turns tables into lines without a header. Thread-safe.

    Neighbouring dictionary columns are spelled once for every combination of their values, so that a row of them
    costs one lookup. The combinations are kept for as long as the tables come with the same dictionaries.
    """

    def __init__(self) -> None:
        self._spelled: dict[int, tuple[list[pa.Array], pa.Array]] = {}

    def lines(self, table: pa.Table) -> memoryview:
        if not table.num_rows:
            return memoryview(b"")
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        parts, start = [], 0
        while start < len(columns):
            combined = _combinable(columns[start:])
            end = start + max(combined, 1)
            last = end == len(columns)
            parts.append(
                self._combined(start, columns[start:end], last) if combined else _line_part(columns[start], last)
            )
            start = end
        offsets, data = arrays.text_buffers(_never_blank(_joined(parts), len(columns)))
        return data[offsets[0] : offsets[-1]].data

    def _combined(self, start: int, columns: list[pa.Array], last: bool) -> pa.Array:
        dictionaries = [column.dictionary for column in columns]
        known, spelled = self._spelled.get(start, ([], None))
        if spelled is None or known != dictionaries:
            picks = np.indices([len(values) for values in dictionaries]).reshape(len(columns), -1)
            parts = [_line_part(values, last and place == len(columns)) for place, values in enumerate(dictionaries, 1)]
            spelled = _joined([part.take(arrays.to_arrow(pick)) for part, pick in zip(parts, picks, strict=True)])
            self._spelled[start] = dictionaries, spelled
        combination = np.zeros(len(columns[0]), np.uint16)
        for column in columns:
            combination *= len(column.dictionary)
            combination += arrays.to_numpy(column.indices).astype(np.uint16)
        return spelled.take(arrays.to_arrow(combination))


def _combinable(columns: Sequence[pa.Array]) -> int:
    """How many of the leading columns can be spelled together."""
    combinations = 1
    for count, column in enumerate(columns):
        if not pa.types.is_dictionary(column.type) or column.indices.null_count:
            return count
        combinations *= len(column.dictionary)
        if combinations > MAX_COMBINATIONS:
            return count
    return len(columns)


def _never_blank(lines: pa.Array, width: int) -> pa.Array:
    """Readers skip a line of bare commas, so a row of empty cells has its first one quoted."""
    blank = np.diff(arrays.text_buffers(lines)[0]) == width
    if not blank.any():
        return lines
    return pc.if_else(arrays.to_arrow(blank), arrays.text('""' + "," * (width - 1) + "\n"), lines)


def _joined(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, arrays.text(","))


def _line_part(cells: pa.Array, last: bool) -> pa.Array:
    """The cells as text for a line. Those of the `last` column also get the line feed."""
    texts = _spell(cells)
    return pc.binary_join_element_wise(texts, arrays.text(""), arrays.text("\n")) if last else texts


def _spell(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    texts = cells.cast(pa.string())
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        texts = _quoted(_with_formulas_escaped(texts))
    return texts.fill_null(arrays.text("")) if texts.null_count else texts


def _with_formulas_escaped(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would take for a formula. Numbers and ranges are left alone."""
    offsets, data = arrays.text_buffers(texts)
    if not len(data) or not _FORMULA_STARTS[data.take(offsets[:-1], mode="clip")].any():
        return texts
    risky = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise(arrays.text("'"), texts, arrays.text("")), texts)


def _quoted(texts: pa.Array) -> pa.Array:
    offsets, data = arrays.text_buffers(texts)
    content = data[offsets[0] : offsets[-1]].tobytes()
    if not any(byte in content for byte in _NEEDS_QUOTES):
        return texts
    quote = arrays.text('"')
    in_quotes = pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, arrays.text(""))
    return pc.if_else(pc.match_substring_regex(texts, f"[{_NEEDS_QUOTES.decode()}]"), in_quotes, texts)
