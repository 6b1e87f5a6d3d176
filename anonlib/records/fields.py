"""Fields, which encode a column in the mapper and decode it in the reducer; and `Rows`, which holds their cells.

There is one class of field for each treatment. The field of a column with noise is in `records.noise`.
"""

import binascii
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.engine.job import Cells
from anonlib.engine.packets import take
from anonlib.io.readers import Block, Source
from anonlib.policy import Categories, Column, Domain, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.util import arrays

MAX_DICTIONARY = 1 << 16  # a domain with no more values is decoded through a table of them all


class Field(ABC):
    def __init__(self, column: Column) -> None:
        self.column = column

    @abstractmethod
    def encode(self, block: Block) -> Cells:
        """One cell for each row. The treatment is applied here, so that no more than is released leaves the mapper."""

    def present(self, cells: Cells) -> np.ndarray:
        """Which cells are not empty."""
        return arrays.is_valid(cells)

    def decode(self, cells: Cells) -> pa.Array:
        return cells


class Coded(Field):
    """A value of a public domain, as its code."""

    def __init__(self, column: Column, domain: Domain) -> None:
        super().__init__(column)
        self.domain = domain
        self.absent = domain.size  # the code of an empty cell

    def encode(self, block: Block) -> np.ndarray:
        return encoding.encode(block, self.column)

    def present(self, cells: Cells) -> np.ndarray:
        return cells != self.absent

    def decode(self, cells: Cells) -> pa.Array:
        if self.domain.size > MAX_DICTIONARY:
            return self._values(cells)
        return pa.DictionaryArray.from_arrays(arrays.to_arrow(cells), self._dictionary, safe=False)

    def _values(self, codes: np.ndarray) -> pa.Array:
        values = self._spelled(codes)
        if not isinstance(self.domain, Grid) or not (self.column.bottom_coded or self.column.top_coded):
            return values
        texts = values.cast(pa.string())
        ends = self._spelled(np.array([0, self.domain.size - 1])).cast(pa.string()).to_pylist()
        for is_coded, sign, end in zip(
            (self.column.bottom_coded, self.column.top_coded), ("<=", ">="), ends, strict=True
        ):
            if is_coded:
                texts = pc.if_else(pc.equal(texts, arrays.text(end)), arrays.text(sign + end), texts)
        return texts

    def _spelled(self, codes: np.ndarray) -> pa.Array:
        return self.domain.decode(codes)

    @cached_property
    def _dictionary(self) -> pa.Array:
        return self._values(np.arange(self.domain.size + 1))


class Generalised(Coded):
    """A value's label at one level of its hierarchy."""

    def __init__(self, column: Column) -> None:
        assert column.hierarchy is not None and column.level is not None
        labels = column.hierarchy.labels(column.level)
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        super().__init__(column, Categories(tuple(places)))
        self._codes = np.array([*map(places.get, labels), self.absent], np.min_scalar_type(self.absent))

    def encode(self, block: Block) -> np.ndarray:
        return self._codes.take(super().encode(block))


class Fuzzy(Coded):
    """The label of the fuzzy set in which a number has the highest membership.

    A tie goes to the first set, and a number outside all sets to the nearest.
    """

    def __init__(self, column: Column) -> None:
        super().__init__(column, Categories(tuple(label for label, _ in column.sets)))

    def encode(self, block: Block) -> np.ndarray:
        grid = self.column.domain
        if isinstance(grid, Grid) and grid.size <= MAX_DICTIONARY:
            return self._codes_on_grid.take(super().encode(block))
        numbers = encoding.numbers(block, self.column)
        return self._codes(np.clip(numbers, float(grid.low), float(grid.high)) if isinstance(grid, Grid) else numbers)

    @cached_property
    def _codes_on_grid(self) -> np.ndarray:
        grid = self.column.domain
        assert isinstance(grid, Grid)
        return self._codes(np.append(grid.numbers(np.arange(grid.size)), np.nan))

    def _codes(self, numbers: np.ndarray) -> np.ndarray:
        corners = np.array([corners for _, corners in self.column.sets])
        numbers = np.clip(numbers, corners.min() - 1, corners.max() + 1)
        codes = np.full(len(numbers), self.absent, np.min_scalar_type(self.absent))
        best = np.full(len(numbers), -np.inf)
        for code, (start, top, top_end, end) in enumerate(corners):
            rising = (numbers - start) / (top - start) if top > start else 1.0
            falling = (end - numbers) / (end - top_end) if end > top_end else 1.0
            inside = np.minimum(numbers - start, end - numbers)  # below 0, minus the distance to the set
            score = np.where(inside >= 0, np.minimum(np.minimum(rising, falling), 1.0), inside)
            codes[score > best] = code
            best = np.fmax(best, score)
        return codes


class Text(Field):
    """Text with no domain, as it is."""

    def encode(self, block: Block) -> pa.Array:
        return encoding.text(block, self.column)


class TruncatedText(Text):
    def encode(self, block: Block) -> pa.Array:
        return _truncated(super().encode(block), self.column)


class TruncatedNumber(Coded):
    """A number or date is clamped and spelled in the standard way first, so `length = 4` gives any date's year."""

    def _spelled(self, codes: np.ndarray) -> pa.Array:
        return _truncated(super()._spelled(codes).cast(pa.string()), self.column)


class TruncatedCategory(Coded):
    """Truncated text whose values the policy lists, so that `other` can take the rare ones."""

    def encode(self, block: Block) -> np.ndarray:
        texts = _truncated(encoding.text(block, replace(self.column, domain=None)), self.column)
        return super().encode(replace(block, table=pa.Table.from_arrays([texts], [self.column.name])))


def _truncated(texts: pa.Array, column: Column) -> pa.Array:
    return pc.utf8_slice_codeunits(texts, 0, column.length)


class Pseudonym(Field):
    """AES-CMAC of the text, as 32 hex digits. It depends on the secret and scope: not on release, table or column."""

    def __init__(self, column: Column, keys: Keys) -> None:
        super().__init__(column)
        self._prf = keys.lasting_prf("pseudonym", *filter(None, [column.scope]))

    def encode(self, block: Block) -> np.ndarray:
        texts = encoding.text(block, self.column)
        macs = self._prf.texts(texts)
        if texts.null_count:
            macs[~arrays.is_valid(texts)] = 0
        return macs

    def present(self, cells: Cells) -> np.ndarray:
        return (cells[:, 0] | cells[:, 1]) != 0

    def decode(self, cells: Cells) -> pa.Array:
        digits = pa.py_buffer(binascii.hexlify(cells.tobytes()))
        offsets = pa.py_buffer(np.arange(0, digits.size + 1, 32, dtype=np.int32))
        present = arrays.to_arrow(self.present(cells)).buffers()[1]
        return pa.Array.from_buffers(pa.string(), len(cells), [present, offsets, digits])


def _days(*dates: str) -> np.ndarray:
    return np.array(dates, "datetime64[D]").astype(np.int64)


# Placeholders are the dates that programs and clerks write for "unknown" or "never". Every day of these years is one:
# they are the lowest and highest of SQL Server, Oracle, Excel and their like.
_YEARS = _days("0001-01-01", "1753-12-31", "1899-01-01", "1900-12-31", "2999-01-01", "9999-12-31").reshape(-1, 2)
_ROUND_YEARS = (1799, 1800, 1840, 1841, 1850, 1888, 1901, 1904, 2049, 2050, 2078, 2222, *range(2099, 2901, 100))
_SINGLE_DAYS = _days(
    *(f"{year}-{day}" for year in (*_ROUND_YEARS, *range(2100, 2901, 100)) for day in ("01-01", "12-31")),
    *("1858-11-17", "1901-12-13", "2038-01-19", "2079-06-06", "2106-02-07", "2262-04-11"),  # where a type ends
)
_RECENT_EPOCHS = _days("1960-01-01", "1969-12-31", "1970-01-01")  # a zero in SAS, Stata or Unix
_BIRTH = re.compile(r"birth|born|dob|geb|naiss|nacim|nasc", re.IGNORECASE)


def is_placeholder(days: np.ndarray, column: str) -> np.ndarray:
    """Which days are placeholders.

    Among birth dates, an epoch such as 1970-01-01 is not one: it is a real birthday, and must be shifted like the rest.
    """
    found = np.isin(days, _SINGLE_DAYS if _BIRTH.search(column) else np.append(_SINGLE_DAYS, _RECENT_EPOCHS))
    for first, last in _YEARS:
        found |= (days >= first) & (days <= last)
    return found


class Shifted(Field):
    """A date moved by the person's secret offset: 1 to `days` whole days, either way, the same in every table.

    A placeholder stays where it is. Everyone knows its true date, so moving it would show the offset.
    """

    def __init__(self, column: Column, id_column: Column, keys: Keys) -> None:
        super().__init__(column)
        self._id_column = id_column
        self._prf = keys.lasting_prf("shift", column.days)

    def encode(self, block: Block) -> pa.Array:
        days = self.column.days
        assert days is not None
        draws = self._prf.texts(people.ids(block, self._id_column))[:, 0]
        offsets = (draws % np.uint64(2 * days)).astype(np.int32) - days
        offsets += offsets >= 0
        dates, clocks = encoding.days_and_clocks(block, self.column)
        offsets[is_placeholder(arrays.to_numpy(dates), self.column.name)] = 0
        moved = arrays.to_arrow(arrays.to_numpy(dates) + offsets, arrays.is_valid(dates))
        texts = moved.view(pa.date32()).cast(pa.string())
        return texts if clocks is None else pc.binary_join_element_wise(texts, clocks, arrays.text(""))


def field_for(column: Column, policy: Policy, keys: Keys) -> Field:
    """The field for a column's `treat`. Slicing moves cells between rows, so `slicing` does that part."""
    match column.treat, column.domain:
        case "generalise", _:
            return Generalised(column)
        case "fuzzy", _:
            return Fuzzy(column)
        case "pseudonym", _:
            return Pseudonym(column, keys)
        case "shift", _:
            assert policy.id is not None
            return Shifted(column, policy.id, keys)
        case "truncate", Grid() as grid:
            return TruncatedNumber(column, grid)
        case "truncate", Categories() as categories:
            return TruncatedCategory(column, categories)
        case "truncate", None:
            return TruncatedText(column)
    return Text(column) if column.domain is None else Coded(column, column.domain)


def released_columns(policy: Policy) -> list[Column]:
    """The columns that a release shows: all but an id without a pseudonym, and a survey weight.

    A weight is left out because it would give away the person's stratum.
    """
    return [column for column in policy.columns if column.role not in ("id", "survey_weight") or column.treat]


def in_input_order(columns: Sequence[Column], sources: Sequence[Source]) -> list[Column]:
    """`columns` in the order in which the first input has them."""
    places = dict(zip((column.name for column in columns), sources[0].locate(columns), strict=True))
    return sorted(columns, key=lambda column: places[column.name])


@dataclass
class Rows:
    """Encoded rows: each row's digest, and its cell in each field."""

    digests: np.ndarray
    cells: list[Cells]  # one entry for each field

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(take(self.digests, rows), [take(cells, rows) for cells in self.cells])

    def pack(self, fields: Sequence[Field]) -> tuple[Cells, ...]:
        """The rows as few arrays, since each array in a packet costs time: all codes share one matrix."""
        coded = [(field, cells) for field, cells in zip(fields, self.cells, strict=True) if isinstance(field, Coded)]
        kind = np.min_scalar_type(max((field.absent for field, _ in coded), default=0))
        matrix = np.empty((len(self), len(coded)), kind)
        for place, (_, codes) in enumerate(coded):
            matrix[:, place] = codes
        others = (cells for field, cells in zip(fields, self.cells, strict=True) if not isinstance(field, Coded))
        return self.digests, matrix, *others

    @classmethod
    def unpack(cls, packed: Sequence[Cells], fields: Sequence[Field]) -> Self:
        digests, matrix, *rest = packed
        codes, others = iter(np.array(matrix.T, order="C")), iter(rest)
        return cls(digests, [next(codes if isinstance(field, Coded) else others) for field in fields])
