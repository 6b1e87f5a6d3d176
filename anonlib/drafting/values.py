"""What the sample of one column shows. Everything is counted in people, so that a few cannot decide anything."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import domains
from anonlib.drafting.distribution import Distribution
from anonlib.drafting.scan import Profile
from anonlib.io.readers import cells
from anonlib.policy import Column
from anonlib.util import arrays


@dataclass(frozen=True)
class Parsed:
    """The sample read as numbers, or as dates in days since 1970."""

    by_row: np.ndarray  # NaN where a cell is missing or something else
    fits: np.ndarray  # the rows that were read, or would be under the right decimal mark or date format
    values: np.ndarray  # `by_row` without NaN
    people: np.ndarray  # the person of each of `values`


@dataclass(frozen=True, eq=False)
class Values:
    profile: Profile
    people: np.ndarray  # a number for the person in each row of the sample
    least: int  # how many people make "many": --min-people

    def are_many(self, rows: np.ndarray) -> bool:
        """Whether these rows belong to enough people for a draft to show, or to act on."""
        return domains.holders(self.people[rows]) >= self.least

    @cached_property
    def is_filled(self) -> np.ndarray:
        return arrays.is_valid(self.profile.cells)

    @cached_property
    def filled(self) -> pa.Array:
        return self.profile.cells.drop_null()

    @cached_property
    def distinct(self) -> pa.Array:
        """Each different cell, with a null among them if any cell is empty."""
        return self._encoded.dictionary

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's place in `distinct`."""
        return arrays.to_numpy(self._encoded.indices)

    def matching(self, pattern: str) -> np.ndarray:
        """Which rows match."""
        return cells.matches(self.distinct, pattern)[self.codes]

    def among(self, texts: set[str]) -> np.ndarray:
        """Which rows hold one of `texts`."""
        return cells.among(self.distinct, sorted(texts))[self.codes]

    def share(self, pattern: str) -> float:
        """The share of the filled cells that match."""
        return float(self.matching(pattern).sum() / max(1, len(self.filled)))

    @cached_property
    def common(self) -> domains.Common:
        """The values that many people share."""
        return domains.common_values(self.profile.cells, self.people, self.least)

    def common_prefixes(self, length: int) -> domains.Common:
        return domains.common_values(pc.utf8_slice_codeunits(self.profile.cells, 0, length), self.people, self.least)

    @cached_property
    def numbers(self) -> Parsed:
        return self._parsed(as_dates=False)

    @cached_property
    def dates(self) -> Parsed:
        return self._parsed(as_dates=True)

    @cached_property
    def decimals(self) -> int:
        return domains.places(self.numbers.values, self.numbers.people, self.least)

    @cached_property
    def distribution(self) -> Distribution:
        """Of a column with at least one number."""
        return Distribution(self.numbers.values, self.numbers.people, self.decimals, self.least)

    def read(self, texts: pa.Array, as_dates: bool = False) -> encoding.Attempt:
        """`texts` as numbers or dates, in this column's spelling."""
        assert self.profile.source is not None
        table = pa.Table.from_arrays([texts], [self.profile.name])
        return encoding.attempt(self.profile.source.numbered(table, 0), Column(self.profile.name), as_dates)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.profile.cells.dictionary_encode(null_encoding="encode")

    def _parsed(self, as_dates: bool) -> Parsed:
        is_ruled_out = (self.profile.dates if as_dates else self.profile.numbers).is_ruled_out
        found = self.read(pa.nulls(len(self.distinct), pa.string()) if is_ruled_out else self.distinct, as_dates)
        by_row = found.values[self.codes]
        is_read = ~np.isnan(by_row)
        return Parsed(by_row, is_read | found.ambiguous[self.codes], by_row[is_read], self.people[is_read])
