"""Domains read from the data, made coarse enough that no single person shows in them."""

import datetime
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa

from anonlib.drafting import shapes
from anonlib.io.readers import cells
from anonlib.policy import Grid
from anonlib.policy.domain import EPOCH, MAX_CODES, MAX_DIGITS, fold
from anonlib.util import arrays
from anonlib.util.ragged import distinct

MOST_VALUES = 1000
MOST_LETTERS = 200
SIGNIFICANT_DIGITS = 5  # of the typical value, in a column of numbers that were never rounded
CENTS = 2  # so many decimal places are kept however large the numbers are
MOST_PLACES = 12
FLOAT32_ERROR = 2.0**-23  # relative: Stata and SAS exports spell 13.17 as 13.170000076
# A tail is long if it reaches so many interquartile ranges from the median, or so many times as far as the other.
LONG_TAIL, LOPSIDED_TAIL = 3, 1.5
MOST_TAIL_GROWTH = 10
LIFETIME = 80 * 365  # days
_FIRST_DAY, _LAST_DAY = (datetime.date.min - EPOCH).days, (datetime.date.max - EPOCH).days


@dataclass(frozen=True)
class Common:
    """The values of a column that enough people share."""

    values: list[str]  # in alphabetical order, since an order by frequency would tell more
    coverage: float  # the share of filled cells that hold one of them
    is_unlisted: np.ndarray  # the rows whose cell is filled, with another value


def common_values(texts: pa.Array, people: np.ndarray, least: int, most: int = MOST_VALUES) -> Common:
    """The values of at least `least` people. Spellings that the reader takes for one value count together."""
    filled = arrays.is_valid(texts)
    encoded = texts.drop_null().dictionary_encode()
    indices = arrays.to_numpy(encoded.indices)
    rows = np.bincount(indices, minlength=len(encoded.dictionary))
    value_of = arrays.to_numpy(cells.folded(encoded.dictionary).dictionary_encode().indices).astype(np.int64)
    span = int(people.max(initial=0)) + 1
    shared_by = np.bincount(distinct(value_of[indices] * span + people[filled]) // span)

    variants: dict[int, Counter[str]] = defaultdict(Counter)
    shared = np.flatnonzero(shared_by[value_of] >= least)
    for index, spelling in zip(shared, encoded.dictionary.take(arrays.to_arrow(shared)).to_pylist(), strict=True):
        variants[value_of[index]][spelling] = int(rows[index])
    commonest = sorted(variants, key=lambda value: -variants[value].total())[:most]
    spelled = {value: variants[value].most_common(1)[0][0] for value in commonest}
    identifies = shapes.identifies(arrays.texts(list(spelled.values())))
    listed = [value for value, is_bad in zip(spelled, identifies, strict=True) if _fit(spelled[value]) and not is_bad]
    is_unlisted = filled.copy()
    is_unlisted[filled] = ~np.isin(value_of, listed)[indices]
    coverage = 1 - is_unlisted.sum() / len(indices) if len(indices) else 0.0
    return Common(sorted((spelled[value] for value in listed), key=_natural), coverage, is_unlisted)


def _fit(value: str) -> bool:
    """Whether a policy can list `value`. `*` is reserved for suppressed cells."""
    return value.strip() not in ("", "*") and len(value) <= MOST_LETTERS


def _natural(value: str) -> list[tuple[int, str]]:
    """A sort key under which 9 comes before 10."""
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(re.split(r"([0-9]+)", fold(value)))]


def round_number(least: Decimal) -> Decimal:
    """The first of ..., 0.5, 1, 2, 5, 10, 20, ... that is at least `least`."""
    return next(number for digit in (1, 2, 5, 10) if (number := Decimal(digit).scaleb(least.adjusted())) >= least)


def holders(people: np.ndarray) -> int:
    """The number of distinct people."""
    return int(np.count_nonzero(np.bincount(people)))


@dataclass(frozen=True)
class Ends:
    """The `least`-th lowest and highest values, counted by person, so that fewer people cannot set a range's ends."""

    low: float
    high: float
    margin: float  # the share of their span that the people beyond each end are likely to need; 0 from 100 * `least` on
    is_vague: bool  # so few people hold a value that the ends lie near the middle, and say little about the spread

    @classmethod
    def of(cls, values: np.ndarray, people: np.ndarray, least: int) -> "Ends":
        """The ends of `values`, which has no NaN. With under 2 * `least` people, both ends are at the median."""
        count = holders(people)
        rank, ends = min(least, (count + 1) // 2) - 1, []
        for sign in (1, -1):
            extremes = np.full(people.max() + 1, np.inf)
            np.minimum.at(extremes, people, sign * values)
            ends.append(sign * float(np.partition(extremes, rank)[rank]))
        return cls(min(ends), max(ends), 5 * max((least - 1) / count - 0.01, 0), count < 5 * (least - 1))

    def widened(self, decimals: int) -> tuple[float, float]:
        """The ends moved outwards by the margin, but never across 0."""
        extra = math.floor((self.high - self.low) * self.margin * 10**decimals) / 10**decimals
        low, high = self.low - extra, self.high + extra
        return max(low, 0.0) if self.low >= 0 else low, min(high, 0.0) if self.high <= 0 else high


def with_long_tails(low: float, high: float, values: np.ndarray, people: np.ndarray, least: int) -> tuple[float, float]:
    """A range that reaches past a long tail, where clamping the last `least` people would distort the mean.

    Their own values must not show, so the tail is extrapolated. Its distance from the median grows by some ratio from
    the (4 * least)-th person to the `least`-th, and is taken to grow by that ratio twice more.
    """
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    outer, inner = Ends.of(values, people, least), Ends.of(values, people, 4 * least)

    def extended(end: float, inner_end: float) -> float:
        reach, inner_reach = abs(end - median), abs(inner_end - median)
        opposite = outer.high - outer.low - reach
        if reach <= min(LONG_TAIL * (third - first), LOPSIDED_TAIL * opposite) or end == 0:
            return end
        growth = min((reach / inner_reach) ** 2, MOST_TAIL_GROWTH) if inner_reach else MOST_TAIL_GROWTH
        return float(median + (end - median) * growth)

    lowest = extended(outer.low, inner.low)
    return min(low, max(lowest, 0.0) if outer.low >= 0 else lowest), max(high, extended(outer.high, inner.high))


def places(numbers: np.ndarray, people: np.ndarray, least: int) -> int:
    """The decimal places that spell the numbers of all but fewer than `least` people, or else enough of them."""
    sizes = np.abs(numbers[numbers != 0])
    typical = float(np.median(sizes)) if len(sizes) else 1.0
    most = min(max(CENTS, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(typical))), MOST_PLACES)
    for count in range(most):
        inexact = ~np.isclose(numbers, numbers.round(count), rtol=FLOAT32_ERROR, atol=10.0 ** -(MOST_PLACES + 1))
        if holders(people[inexact]) < min(least, holders(people)):
            return count
    return most


def magnitudes(ends: Ends) -> tuple[float, float]:
    """A range for vague ends: from 0 to a round number well beyond them."""
    reach = float(round_number(Decimal(repr(max(-ends.low, ends.high, 0.5))) * 2))
    return -reach if ends.low < 0 else 0.0, reach


def number_grid(low: float, high: float, decimals: int) -> Grid:
    """A grid around `low` to `high` whose ends are round to at least a fifth of that span.

    Its step is the last of the `decimals`, unless a policy could not hold so many steps or digits.
    """
    step = Decimal(1).scaleb(-decimals)
    first, last = Decimal(repr(low)), Decimal(repr(high))
    unit = round_number(max((last - first) / 5, 5 * step))
    first, last = math.floor(first / unit) * unit, math.ceil(last / unit) * unit
    while max(-first, last) / min(step, Decimal(1)) >= 10**MAX_DIGITS:
        step *= 10
    return at_most(Grid(first, max(last, first + step), step), MAX_CODES)


def at_most(grid: Grid, points: int) -> Grid:
    """`grid`, with a step that is so many powers of ten coarser that it has no more than this many points."""
    while grid.size > points:
        grid = replace(grid, step=grid.step * 10)
    return grid


def with_step(grid: Grid, step: Decimal, inwards: bool) -> Grid:
    """`grid` with a coarser step, and its ends on multiples of it. They move `inwards` where a bound must be read."""
    coarser = Grid(math.floor(grid.low / step) * step, math.ceil(grid.high / step) * step, step)
    narrower = ending_at(coarser, float(grid.low), float(grid.high))
    if not inwards:
        return coarser
    return narrower if narrower.low < narrower.high else Grid(grid.low, grid.high, grid.high - grid.low)


def ending_at(grid: Grid, low: float | None, high: float | None) -> Grid:
    """`grid` with other ends, each moved inwards to a multiple of its step."""
    first = grid.low if low is None else math.ceil(Decimal(repr(low)) / grid.step) * grid.step
    last = grid.high if high is None else math.floor(Decimal(repr(high)) / grid.step) * grid.step
    return Grid(first, last, grid.step)


def date_grid(ends: Ends) -> Grid:
    """Every day of whole decades, or of five-year periods when the dates lie close together.

    Dates in the past get no future years.
    """
    extra = LIFETIME if ends.is_vague else (ends.high - ends.low) * ends.margin
    first, last = date_of(max(ends.low - extra, _FIRST_DAY)).year, date_of(min(ends.high + extra, _LAST_DAY)).year
    unit = 10 if last - first > 20 else 5
    present = datetime.date.today().year
    end = min(last // unit * unit + unit - 1, present if date_of(ends.high).year <= present else datetime.MAXYEAR)
    return year_grid(max(1, first // unit * unit), end)


def year_grid(first: int, last: int) -> Grid:
    days = [(datetime.date(*parts) - EPOCH).days for parts in ((first, 1, 1), (last, 12, 31))]
    return Grid(Decimal(days[0]), Decimal(days[1]), is_date=True)


def date_of(days: float | Decimal) -> datetime.date:
    return EPOCH + datetime.timedelta(math.floor(days))
