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

MOST_VALUES = 1000  # in a column's list
MOST_VALUE_LENGTH = 200
SIGNIFICANT_DIGITS = 5  # of the typical value, in a column of numbers that were never rounded
MONEY_PLACES = 2  # this many decimal places are kept however large the numbers are
MOST_PLACES = 12
FLOAT32_ERROR = 2.0**-23  # relative: Stata and SAS exports spell 13.17 as 13.170000076
# A tail is long if it extends LONG_TAIL interquartile ranges from the median, or LOPSIDED_TAIL times as far as the
# other tail does.
LONG_TAIL, LOPSIDED_TAIL = 3, 1.5
MOST_TAIL_GROWTH = 10
LIFETIME_DAYS = 80 * 365
_FIRST_DAY, _LAST_DAY = (datetime.date.min - EPOCH).days, (datetime.date.max - EPOCH).days


@dataclass(frozen=True)
class Common:
    """The values of a column that enough people share."""

    values: list[str]  # in alphabetical order, since an order by frequency would tell more
    coverage: float  # the share of filled cells that hold one of them
    is_unlisted: np.ndarray  # the rows whose cell is filled, with another value


def common_values(texts: pa.Array, people: np.ndarray, min_people: int, most: int = MOST_VALUES) -> Common:
    """The values that at least `min_people` people hold.

    Spellings that the reader takes for one value count together.
    """
    filled = arrays.is_valid(texts)
    encoded = texts.drop_null().dictionary_encode()
    indices = arrays.to_numpy(encoded.indices)
    rows = np.bincount(indices, minlength=len(encoded.dictionary))
    value_of = arrays.to_numpy(cells.folded(encoded.dictionary).dictionary_encode().indices).astype(np.int64)
    id_count = int(people.max(initial=0)) + 1
    shared_by = np.bincount(distinct(value_of[indices] * id_count + people[filled]) // id_count)

    variants: dict[int, Counter[str]] = defaultdict(Counter)
    shared = np.flatnonzero(shared_by[value_of] >= min_people)
    for index, spelling in zip(shared, encoded.dictionary.take(arrays.to_arrow(shared)).to_pylist(), strict=True):
        variants[value_of[index]][spelling] = int(rows[index])
    commonest = sorted(variants, key=lambda value: -variants[value].total())[:most]
    spelled = {value: variants[value].most_common(1)[0][0] for value in commonest}
    identifies = shapes.identifies(arrays.texts(list(spelled.values())))
    listed = [
        value
        for value, is_bad in zip(spelled, identifies, strict=True)
        if _can_be_listed(spelled[value]) and not is_bad
    ]
    is_unlisted = filled.copy()
    is_unlisted[filled] = ~np.isin(value_of, listed)[indices]
    coverage = 1 - is_unlisted.sum() / len(indices) if len(indices) else 0.0
    return Common(sorted((spelled[value] for value in listed), key=_natural_order), coverage, is_unlisted)


def _can_be_listed(value: str) -> bool:
    """Whether a policy can list `value`. `*` is reserved for suppressed cells."""
    return value.strip() not in ("", "*") and len(value) <= MOST_VALUE_LENGTH


def _natural_order(value: str) -> list[tuple[int, str]]:
    """A sort key under which 9 comes before 10."""
    return [(len(part) if i % 2 else 0, part) for i, part in enumerate(re.split(r"([0-9]+)", fold(value)))]


def round_number(least: Decimal) -> Decimal:
    """The first of ..., 0.5, 1, 2, 5, 10, 20, ... that is at least `least`."""
    return next(number for digit in (1, 2, 5, 10) if (number := Decimal(digit).scaleb(least.adjusted())) >= least)


def count_people(people: np.ndarray) -> int:
    """The number of distinct people."""
    return int(np.count_nonzero(np.bincount(people)))


@dataclass(frozen=True)
class Ends:
    """The lowest and highest values, after the `min_people` - 1 most extreme people at each end are set aside."""

    low: float
    high: float
    margin: float  # how far to move each end outwards, as a share of high - low; 0 from 100 * `min_people` people on
    is_from_few_people: bool  # if so, the ends lie near the median and say little about the spread

    @classmethod
    def of(cls, values: np.ndarray, people: np.ndarray, min_people: int) -> "Ends":
        """The ends of `values`, which has no NaN. With under 2 * `min_people` people, both ends are at the median."""
        count = count_people(people)
        rank, ends = min(min_people, (count + 1) // 2) - 1, []
        for sign in (1, -1):
            extremes = np.full(people.max() + 1, np.inf)
            np.minimum.at(extremes, people, sign * values)
            ends.append(sign * float(np.partition(extremes, rank)[rank]))
        share_beyond = (min_people - 1) / count  # at each end; up to 1% may simply be clamped
        margin = 5 * max(share_beyond - 0.01, 0)
        return cls(min(ends), max(ends), margin, is_from_few_people=count < 5 * (min_people - 1))

    def widened(self, decimals: int) -> tuple[float, float]:
        """The ends moved outwards by the margin, but never across 0."""
        extra = math.floor((self.high - self.low) * self.margin * 10**decimals) / 10**decimals
        low, high = self.low - extra, self.high + extra
        return max(low, 0.0) if self.low >= 0 else low, min(high, 0.0) if self.high <= 0 else high


def with_long_tails(
    low: float, high: float, values: np.ndarray, people: np.ndarray, min_people: int
) -> tuple[float, float]:
    """Widen a range past a long tail, where clamping the most extreme people would distort the mean.

    Their own values must not show, so the tail is extrapolated. Let d(n) be the distance from the median to the n-th
    most extreme person, and m be `min_people`. The new end lies at the distance d(m) * (d(m) / d(4m))², and at most
    MOST_TAIL_GROWTH * d(m).
    """
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    outer, inner = Ends.of(values, people, min_people), Ends.of(values, people, 4 * min_people)

    def extended(end: float, inner_end: float) -> float:
        reach, inner_reach = abs(end - median), abs(inner_end - median)
        opposite = outer.high - outer.low - reach
        if reach <= min(LONG_TAIL * (third - first), LOPSIDED_TAIL * opposite) or end == 0:
            return end
        growth = min((reach / inner_reach) ** 2, MOST_TAIL_GROWTH) if inner_reach else MOST_TAIL_GROWTH
        return float(median + (end - median) * growth)

    lowest = extended(outer.low, inner.low)
    return min(low, max(lowest, 0.0) if outer.low >= 0 else lowest), max(high, extended(outer.high, inner.high))


def places(numbers: np.ndarray, people: np.ndarray, min_people: int) -> int:
    """The fewest decimal places that write the numbers exactly, for all but fewer than `min_people` people.

    Numbers that were never rounded get SIGNIFICANT_DIGITS digits.
    """
    sizes = np.abs(numbers[numbers != 0])
    typical = float(np.median(sizes)) if len(sizes) else 1.0
    most = min(max(MONEY_PLACES, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(typical))), MOST_PLACES)
    for count in range(most):
        inexact = ~np.isclose(numbers, numbers.round(count), rtol=FLOAT32_ERROR, atol=10.0 ** -(MOST_PLACES + 1))
        if count_people(people[inexact]) < min(min_people, count_people(people)):
            return count
    return most


def magnitudes(ends: Ends) -> tuple[float, float]:
    """A range for ends that come from few people: from 0 to a round number well beyond them."""
    reach = float(round_number(Decimal(repr(max(-ends.low, ends.high, 0.5))) * 2))
    return -reach if ends.low < 0 else 0.0, reach


def number_grid(low: float, high: float, decimals: int) -> Grid:
    """A grid that covers `low` to `high`. Its ends are multiples of a round number, at least a fifth of that span.

    Its step is 10 ** -decimals, unless a policy could not hold so many steps or digits.
    """
    step = Decimal(1).scaleb(-decimals)
    first, last = Decimal(repr(low)), Decimal(repr(high))
    unit = round_number(max((last - first) / 5, 5 * step))
    first, last = math.floor(first / unit) * unit, math.ceil(last / unit) * unit
    while max(-first, last) / min(step, Decimal(1)) >= 10**MAX_DIGITS:
        step *= 10
    return at_most(Grid(first, max(last, first + step), step), MAX_CODES)


def at_most(grid: Grid, points: int) -> Grid:
    """`grid` with its step multiplied by 10 until it has at most this many points."""
    while grid.size > points:
        grid = replace(grid, step=grid.step * 10)
    return grid


def with_step(grid: Grid, step: Decimal, inwards: bool) -> Grid:
    """`grid` with a coarser step, and with its ends moved outwards to multiples of that step.

    With `inwards` they move the other way, so that cells such as `> 89` still lie wholly beyond an end.
    """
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
    extra = LIFETIME_DAYS if ends.is_from_few_people else (ends.high - ends.low) * ends.margin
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
