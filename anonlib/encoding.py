"""Reads a block's cells as codes, text, numbers or dates.

A column of few distinct values arrives dictionary-encoded, so the work is done once for each value, not each row.
"""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.errors import InputError
from anonlib.io.readers import Block, categories, cells
from anonlib.io.readers import dates as date_cells
from anonlib.io.readers import numbers as number_cells
from anonlib.io.readers.cells import Fault
from anonlib.io.readers.dates import DAY
from anonlib.io.readers.intervals import OpenEnds
from anonlib.policy import Categories, Column, Grid
from anonlib.policy.domain import code_type
from anonlib.util import arrays

_UNLISTED = 'holds a value that the policy does not list. Add it to {}, or set other = "...".'
_INFINITE = 'holds an infinite number. Correct it or, if it means "missing", list it in [input] missing.'
_OPEN_END = (
    'holds a bound such as "> 89", which stands for several values of its range. '
    "End the range where the bound starts, and set top_coded = true or bottom_coded = true."
)
_ROUNDED_ID = (
    "holds an id that has been rounded as a number, so that different people may share it. "
    "Export the ids again, as text."
)
_HIDDEN_ZEROS = (
    "holds a code with fewer digits than others, and an xls file does not let us see leading zeros. "
    "Save the workbook as xlsx."
)
# R writes the id 100000 as 1e+05 and Java 12345678 as 1.2345678E7. Excel and others round to 1.23457E+11.
_EXPONENT = r"^\d([.,]\d+)?[eE]\+\d{1,3}$|^\d\.\d+E\d\d?$"
_EXACT_EXPONENT = r"^\de\+\d\d$|^\d\.\d+E\d\d?$"
_ROUNDING_OFFSET = 0.5 + 1e-9  # halves round up, also where floats make 0.15 / 0.1 a little less than 1.5


def encode(block: Block, column: Column) -> np.ndarray:
    """Each cell's code in the column's domain. Numbers and dates are clamped, and rounded to the nearest step."""
    domain = column.domain
    assert domain is not None
    found = _Cells.of(block, column)
    if isinstance(domain, Categories):
        found = found.distinct()
        codes = found.categories(domain)
    else:
        codes = found.steps(domain)
    return found.per_row(codes.astype(code_type(domain)))


def text(block: Block, column: Column) -> pa.StringArray:
    """Each cell as trimmed text, null where missing. A value that the column lists is never missing."""
    found = _Cells.of(block, column)
    texts = found.ids() if column.role == "id" or column.as_id else found.text()
    if column.treat == "truncate" and block.source.spelling(column.name).may_hide_zeros:
        found.check_no_lost_zeros(texts)
    return texts if found.rows is None else texts.take(arrays.to_arrow(found.rows))


def distinct_texts(block: Block, column: Column) -> tuple[pa.StringArray, np.ndarray]:
    """The result of `text` as a dictionary: texts, which may repeat or be unused, and each row's index in them."""
    found = _Cells.of(block, column).distinct()
    assert found.rows is not None
    return found.text(), found.rows


def numbers(block: Block, column: Column, infinite: bool = False) -> np.ndarray:
    """Each cell as a float, NaN where missing; dates as days since 1970. The result may be read-only.

    An infinite number is an error, unless the caller is going to clamp it and says `infinite`.
    """
    found = _Cells.of(block, column)
    return found.per_row(found.numbers(infinite))


def dates(block: Block, column: Column) -> pa.Array:
    """Each cell as a date32."""
    found = _Cells.of(block, column)
    return _date32(found.per_row(found.seconds()))


def seconds(block: Block, column: Column) -> np.ndarray:
    """Each cell's date and time as seconds since 1970; NaN where it is missing."""
    found = _Cells.of(block, column)
    return found.per_row(found.seconds())


def days_and_clocks(block: Block, column: Column) -> tuple[pa.Array, pa.StringArray | None]:
    """Each cell's date, and its time in ISO 8601, such as "T14:36:55Z" or "". The times are None if all would be ""."""
    found = _Cells.of(block, column)
    seconds = found.seconds()
    clocks = date_cells.clocks(found.text(), seconds)
    if clocks is not None and found.rows is not None:
        clocks = clocks.take(arrays.to_arrow(found.rows))
    return _date32(found.per_row(seconds)), clocks


class Attempt(NamedTuple):
    """The result of `attempt`, with an element for each row."""

    values: np.ndarray  # NaN where missing or unread
    unread: np.ndarray
    ambiguous: np.ndarray  # unread only because [input] decimal or date_format is not set


def attempt(block: Block, column: Column, as_dates: bool = False) -> Attempt:
    """Read the cells as numbers, or as days since 1970.

    A cell that is something else is marked, and raises no error.
    """
    found = _Cells.of(block, column)
    values, faults = found.try_values(as_dates)
    invalid, ambiguous = np.zeros((2, len(values)), bool)
    for where, problem in faults:
        (ambiguous if problem in (number_cells.AMBIGUOUS, date_cells.AMBIGUOUS) else invalid)[where] = True
    values = np.where(invalid | ambiguous, np.nan, values)
    return Attempt(*map(found.per_row, (values, invalid | ambiguous, ambiguous & ~invalid)))


def _date32(seconds: np.ndarray) -> pa.Array:
    days = np.floor(np.nan_to_num(seconds) / DAY).astype(np.int32)
    return arrays.to_arrow(days, ~np.isnan(seconds)).view(pa.date32())


@dataclass(frozen=True)
class _Cells:
    """One column of a block, dictionary-encoded: row i holds `values[rows[i]]`. Some values may be unused."""

    block: Block
    column: Column
    values: pa.Array
    rows: np.ndarray | None  # None if each row has its own value

    @classmethod
    def of(cls, block: Block, column: Column) -> "_Cells":
        array = cells.whole(block.table[column.name])
        if not pa.types.is_dictionary(array.type):
            return cls(block, column, array, None)
        if len(array.dictionary) > len(array):
            return cls(block, column, array.dictionary_decode(), None)
        values, rows = array.dictionary, arrays.to_numpy(array.indices)
        if array.indices.null_count:
            rows = np.where(arrays.is_valid(array.indices), rows.astype(np.int64), len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return cls(block, column, values, rows)

    def distinct(self) -> "_Cells":
        if self.rows is not None:
            return self
        is_plain = pa.types.is_integer(self.values.type) or self.values.type == pa.float64()
        encoded = (self.values if is_plain else self._spelled()).dictionary_encode(null_encoding="encode")
        return _Cells(self.block, self.column, encoded.dictionary, arrays.to_numpy(encoded.indices))

    def per_row(self, results: np.ndarray) -> np.ndarray:
        """Expand a result for each value into one for each row."""
        return results if self.rows is None else results.take(self.rows)

    def text(self) -> pa.StringArray:
        markers, domain = self.block.source.settings.markers, self.column.domain
        if isinstance(domain, Categories):
            markers = tuple(marker for marker in markers if marker not in domain.values)
        return cells.present(cells.cleaned(self._spelled()), markers)

    def ids(self) -> pa.StringArray:
        """The ids as text. Undoes number formatting, which would split a person in two, and refuses rounded ids."""
        texts = self.text()
        if pa.types.is_floating(self.values.type):
            exact_below = 2.0 ** (np.finfo(arrays.to_numpy(self.values).dtype).nmant + 1)
            self._check([(np.abs(number_cells.floats(self.values)) >= exact_below, _ROUNDED_ID)])
        if self.block.source.spelling(self.column.name).rounded:
            self._check([(cells.matches(texts, r"^-?[1-9]\d{15,}$"), _ROUNDED_ID)])
        data = cells.content(texts)
        has_point = (data == ord(".")).any()
        may_have_exponents = (data == ord("+")).any() or (has_point and (data == ord("E")).any())
        if may_have_exponents and (found := cells.matches(texts, _EXPONENT)).any():
            texts = self._without_exponents(texts, found)
        if has_point and arrays.to_numpy(pc.ends_with(texts, ".0")).any():
            return pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1")
        return texts

    def _without_exponents(self, texts: pa.StringArray, found: np.ndarray) -> pa.StringArray:
        """Write out ids such as 1e+05. Raises unless each has all its digits, or a notation that drops none."""
        spelled = texts.filter(arrays.to_arrow(found))
        values = number_cells.floats(pc.replace_substring(spelled, ",", "."))
        digits = arrays.to_numpy(pc.binary_length(pc.replace_substring_regex(spelled, "[.,]|[eE].*", "")))
        is_sure = cells.matches(spelled, _EXACT_EXPONENT) | (values < 10.0 ** np.minimum(digits, 15))
        rounded = found.copy()
        rounded[found] = ~is_sure | (values >= 1e15)
        self._check([(rounded, _ROUNDED_ID)])
        return pc.replace_with_mask(texts, arrays.to_arrow(found), cells.spelled(arrays.to_arrow(values)))

    def check_no_lost_zeros(self, texts: pa.StringArray) -> None:
        """Raise if some codes of digits are shorter than others, as they are after losing leading zeros."""
        lengths = np.where(cells.matches(texts, r"^\d+$"), np.diff(arrays.text_buffers(texts)[0]), 0)
        self._check([((lengths > 0) & (lengths < lengths.max(initial=0)), _HIDDEN_ZEROS)])

    def categories(self, domain: Categories) -> np.ndarray:
        """Each value's code among the categories. An unlisted value goes to `other`, or raises if there is none."""
        source = self.block.source
        typed = source.typed or cells.is_number(self.block.table[self.column.name].type)
        codes = categories.matcher(domain.values, domain.prefixes).codes(
            self._spelled(), source.settings.markers, typed
        )
        unlisted = codes == categories.UNLISTED
        if domain.other is None:
            self._check([(unlisted, _UNLISTED.format("the hierarchy" if self.column.hierarchy else "values"))])
        elif not domain.other:
            self._count_in_notes("emptied", unlisted)
            codes[unlisted] = domain.size
        else:
            self._count_in_notes("other", unlisted)
            codes[unlisted] = domain.values.index(domain.other)
        return codes

    def steps(self, grid: Grid) -> np.ndarray:
        """Each value's code on the grid, as a float: clamped to the range, and rounded to the nearest step."""
        values, low, high = self.numbers(infinite=True), float(grid.low), float(grid.high)
        self._count_in_notes("clamped", (values < low) | (values > high))
        steps = np.clip(values, low, high)
        steps -= low
        steps /= float(grid.step)
        steps += _ROUNDING_OFFSET
        np.minimum(steps, grid.size - 1, out=steps)
        return np.fmin(steps, grid.size, out=steps)  # NaN becomes the code for missing

    def numbers(self, infinite: bool) -> np.ndarray:
        domain = self.column.domain
        as_dates = domain.is_date if isinstance(domain, Grid) else cells.is_date(self.values.type)
        values, faults = self.try_values(as_dates)
        if isinstance(domain, Grid) and cells.is_text(self.values.type) and any(where.any() for where, _ in faults):
            values, faults = self._with_open_ends(domain)
        self._check([fault for fault in faults if not (infinite and fault[1] == _INFINITE)])
        return values

    def _with_open_ends(self, grid: Grid) -> tuple[np.ndarray, list[Fault]]:
        """Read a cell such as `> 89` as an end of the range.

        It is a fault unless all its values would be clamped there.
        """
        found, low, high = OpenEnds.of(self.text()), float(grid.low), float(grid.high)
        values, faults = replace(self, values=found.texts).try_values(grid.is_date)
        values, is_above, is_below = found.nearest(values, not grid.places), found.sides > 0, found.sides < 0
        faults.append(((is_above & (values < high)) | (is_below & (values > low)), _OPEN_END))
        return np.select([is_above, is_below], [high, low], values), faults

    def try_values(self, as_dates: bool) -> tuple[np.ndarray, list[Fault]]:
        """The values as numbers, or as days since 1970, and the faults among them."""
        values, faults = self.try_seconds() if as_dates else self.try_numbers()
        return np.floor(values / DAY) if as_dates else values, faults

    def seconds(self) -> np.ndarray:
        seconds, faults = self.try_seconds()
        self._check(faults)
        return seconds

    def try_numbers(self) -> tuple[np.ndarray, list[Fault]]:
        faults: list[Fault] = []
        if cells.is_number(self.values.type):
            values = number_cells.floats(self.values)
        else:
            spelling = self.block.source.spelling(self.column.name)
            values, faults = number_cells.parse(self.text(), spelling.point, spelling.comma)
        values = self._without_markers(values)
        return values, [*faults, (np.isinf(values), _INFINITE)]

    def try_seconds(self) -> tuple[np.ndarray, list[Fault]]:
        source, domain, years = self.block.source, self.column.domain, None
        if cells.is_date(self.values.type) and not source.settings.missing:
            return date_cells.typed_seconds(self.values), []
        if isinstance(domain, Grid) and domain.is_date:
            years = (_year(int(domain.low)), _year(int(domain.high)))
        calendar = date_cells.Calendar(source.settings.date_format, source.spelling(self.column.name).day_first, years)
        return date_cells.parse(self.text(), calendar)

    def _count_in_notes(self, what: str, where: np.ndarray) -> None:
        if where.any():
            self.block.notes[self.column.name, what] = int(np.count_nonzero(self.per_row(where)))

    def _without_markers(self, values: np.ndarray) -> np.ndarray:
        """`values` with NaN for numeric missing markers: "-99" also covers a typed -99, and "-99.0"."""
        markers = self.block.source.settings.missing
        if not markers:
            return values
        return np.where(np.isin(values, number_cells.markers(markers)), np.nan, values)

    def _spelled(self) -> pa.StringArray:
        try:
            return cells.spelled(self.values)
        except pa.ArrowException:
            raise InputError(
                f'{self.block.source.name}: column "{self.column.name}" holds lists, records, durations or bytes. '
                "Convert it to text, numbers or dates."
            ) from None

    def _check(self, faults: list[Fault]) -> None:
        """Raise for the first row with a fault."""
        rows = [(self.per_row(where), problem) for where, problem in faults if where.any()]
        found = [(int(where.argmax()), problem) for where, problem in rows if where.any()]
        if found:
            row, problem = min(found, key=lambda fault: fault[0])
            raise InputError(f'{self.block.place(row)}: column "{self.column.name}" {problem}')


def _year(days: int) -> int:
    return (date(1970, 1, 1) + timedelta(days)).year
