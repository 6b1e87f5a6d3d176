"""What the sample of one column shows. All counts are of people, so that a few people cannot decide anything."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import domains
from anonlib.drafting.scan import Profile
from anonlib.io.readers import cells
from anonlib.policy import Column
from anonlib.util import arrays
from anonlib.util.ragged import examples, tuple_numbers

YEARS = (1850, 2150)  # the numbers that may be calendar years
THIN_TAIL_RATIO = 1.25  # the spread, relative to that of a uniform distribution with the same interquartile range
LONG_ID_DIGITS = 7
DAY_NUMBERS = (3650, 60_000)  # as dates, from 1910 in a spreadsheet to 2124 in SAS


@dataclass(frozen=True)
class Parsed:
    """The sample read as numbers, or as dates in days since 1970."""

    by_row: np.ndarray  # NaN where a cell is missing or something else
    fits: np.ndarray  # the rows that were read, or would be under the right decimal mark or date format
    values: np.ndarray  # `by_row` without NaN
    people: np.ndarray  # the person of each of `values`


@dataclass(frozen=True, eq=False)
class Values:
    """The sample of one column, with the person in each row."""

    profile: Profile
    people: np.ndarray  # a number for the person in each row of the sample
    min_people: int  # this many people count as "many"

    def are_many(self, rows: np.ndarray) -> bool:
        """Whether these rows belong to enough people for a draft to show, or to act on."""
        return domains.count_people(self.people[rows]) >= self.min_people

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
        return domains.common_values(self.profile.cells, self.people, self.min_people)

    def common_prefixes(self, length: int) -> domains.Common:
        return domains.common_values(
            pc.utf8_slice_codeunits(self.profile.cells, 0, length), self.people, self.min_people
        )

    @cached_property
    def numbers(self) -> Parsed:
        return self._parsed(as_dates=False)

    @cached_property
    def dates(self) -> Parsed:
        return self._parsed(as_dates=True)

    @cached_property
    def decimals(self) -> int:
        return domains.places(self.numbers.values, self.numbers.people, self.min_people)

    @cached_property
    def distribution(self) -> "Distribution":
        """Of a column with at least one number."""
        return Distribution(self.numbers.values, self.numbers.people, self.decimals, self.min_people)

    def read(self, texts: pa.Array, as_dates: bool = False) -> encoding.Attempt:
        """Read `texts` as numbers or dates, with this column's decimal mark and date order."""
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


class Rarity(NamedTuple):
    """The test by which a column of numbers is judged to identify people."""

    share: float  # a value is rare if a smaller share of the people hold it, or if nobody else does
    most: float  # the column identifies people if at least this share of them hold rare values


RARE_IN_A_TABLE = Rarity(0, 0.2)  # values so rare that they could serve as ids
RARE_IN_A_CLASS = Rarity(1 / 1000, 0.1)  # values that would single a person out in a class of k


@dataclass(frozen=True, eq=False)
class Distribution:
    """The shape of a column of numbers, which tells a measurement from a serial number, a code or a date.

    Measurements thin out towards their ends, repeat by chance, and are about as common as the numbers beside them.
    Serial numbers avoid repeats. Codes heap on numbers that are not round. Day numbers lie in a band far from zero.
    """

    values: np.ndarray  # by row, without NaN
    people: np.ndarray
    decimals: int
    min_people: int  # fewer people than this cannot move an end

    @cached_property
    def ends(self) -> domains.Ends:
        return domains.Ends.of(self.values, self.people, self.min_people)

    @cached_property
    def median(self) -> float:
        return float(np.median(self._once_per_person))

    @cached_property
    def interquartile_range(self) -> float:
        return float(np.ptp(np.quantile(self._once_per_person, [0.25, 0.75])))

    @property
    def distinct(self) -> int:
        return len(self._tally[0])

    @cached_property
    def has_thin_tails(self) -> bool:
        """Whether the numbers thin out towards an end, unlike ids and days of the calendar, which are spread evenly."""
        trimmed = min(max(0.01, self.min_people / len(self._once_per_person)), 0.25)
        reach = np.ptp(np.quantile(self._once_per_person, [trimmed, 1 - trimmed]))
        return bool(reach > THIN_TAIL_RATIO * 2 * (1 - 2 * trimmed) * self.interquartile_range)

    @cached_property
    def heaps_like_codes(self) -> bool:
        """Whether many people hold a number that is not round, yet far more common than the two beside it."""
        units, counts = self._tally
        is_next = np.diff(units) == 1
        beside = np.append(0, counts[:-1] * is_next) + np.append(counts[1:] * is_next, 0)
        is_heap = (counts >= 3) & (counts > 2 * beside) & (units % 5 != 0)
        is_counted = np.arange(len(counts)) != counts.argmax()  # measurements have one heap too: zero, or a cut-off
        return bool(counts[is_heap & is_counted].sum() > 0.4 * counts[is_counted].sum())

    def is_serial(self, evidence: int) -> bool:
        """Whether at least `evidence` whole numbers have a successor in the column, and yet hardly any repeats.

        Among random numbers, equal pairs are half as common as consecutive pairs.
        """
        units, counts = self._tally
        consecutive, repeats = np.count_nonzero(np.diff(units) == 1), np.count_nonzero(counts > 1)
        return not self.decimals and bool(consecutive >= evidence and repeats < consecutive / 20)

    @cached_property
    def is_long_id(self) -> bool:
        """Whether these are long whole numbers that behave like ids.

        They are seldom round. In addition they have one length, or many people share each, or they are spread evenly.
        """
        if self.decimals or self.median < 10 ** (LONG_ID_DIGITS - 1) or np.mean(self._once_per_person % 10 == 0) > 0.5:
            return False
        is_one_length = (
            np.mean(np.floor(np.log10(np.abs(self._once_per_person) + 1)) == np.floor(np.log10(self.median))) > 0.9
        )
        return bool(is_one_length) or self.distinct < len(self._once_per_person) / 5 or not self.has_thin_tails

    @property
    def is_years(self) -> bool:
        return not self.decimals and YEARS[0] <= self.ends.low and self.ends.high <= YEARS[1]

    @property
    def may_be_day_numbers(self) -> bool:
        return DAY_NUMBERS[0] <= self.ends.low and self.ends.high <= DAY_NUMBERS[1]

    @property
    def may_be_nearby_degrees(self) -> bool:
        """Whether these could be the latitudes, or the longitudes, of places in one region."""
        is_in_range = 10 < abs(self.median) <= 180 and self.decimals >= 3
        return is_in_range and self.interquartile_range < min(abs(self.median) / 20, 3)

    @property
    def is_narrow_band(self) -> bool:
        """Whether the numbers lie close together and far from zero, as years, day numbers and `202403` do."""
        return self.ends.low >= YEARS[0] and self.ends.high < 1.5 * self.ends.low

    def counts_evenly_to(self, periods: tuple[int, ...]) -> bool:
        """Whether the numbers run from 0 or 1 to about one of `periods`, as months do, and are about equally common."""
        units, counts = self._tally
        is_even = counts.max() < 2 * counts.mean() if len(units) <= 12 else not self.has_thin_tails
        length = self.ends.high - self.ends.low + 1
        is_whole_period = any(0.97 * period <= length <= period for period in periods)
        return not self.decimals and 0 <= self.ends.low <= max(1, length / 30) and is_whole_period and bool(is_even)

    def tells_apart(self, step: Decimal, rarity: Rarity) -> bool:
        """Whether too many people hold a rare value, after rounding to `step`.

        The most common value is set aside, or a column of mostly zeros would hide the exact amounts among them.
        """
        counts = np.sort(np.unique(np.round(self._once_per_person / float(step)), return_counts=True)[1])
        is_rare = counts < max(2, rarity.share * len(self._once_per_person))
        return bool(counts[is_rare].sum() >= max(self.min_people, rarity.most * counts[:-1].sum()))

    def shared_step(self, step: Decimal, rarity: Rarity) -> Decimal:
        """The finest round step, from `step` up, at which the numbers do not tell people apart."""
        while self.tells_apart(step, rarity) and step < float(np.ptp(self._once_per_person)):
            step = domains.round_number(step * Decimal("1.5"))
        return step

    @cached_property
    def _once_per_person(self) -> np.ndarray:
        """The values, with each counted once for a person who has it in several rows."""
        codes = np.unique(self.values, return_inverse=True)[1]
        return self.values[examples(tuple_numbers([codes, self.people]))]

    @cached_property
    def _tally(self) -> tuple[np.ndarray, np.ndarray]:
        """The different values in units of their last decimal place, ascending, and how many people hold each."""
        return np.unique(np.round(self._once_per_person * 10.0**self.decimals), return_counts=True)
