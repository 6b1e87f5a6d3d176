"""Reads numbers, dates and ranges of them, as SP-SV and other tools write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells
from anonlib.util import arrays

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?"
_DATE = r"\d{4}-\d\d-\d\d"
# In the order tried. END stands for a number or a date.
_SPELLINGS = (
    r"(?P<low>END)\s*(?:\.\.|-|–|~|to)\s*(?P<high>END)",
    r"(?P<point>END)",
    r"(?P<left>[\[\](])\s*(?P<low>END)\s*(?:,|;|\.\.|-|–)\s*(?P<high>END)\s*(?P<right>[\[\])])",
)
_EXCLUSIVE = {"left": ["(", "]"], "right": [")", "["]}
_UNIT = r"(?:\s*(?:years?|yrs?|y))?"
_BOUND = r"([-+$€£]?\.?\d(?:[\d.,/ eE+-]*\d)?)" + _UNIT
# Each spelling of an open end, its side, and whether it leaves out the bound itself.
_OPEN_ENDS = (
    (rf"(?:>=|≥)\s*{_BOUND}", 1, False),
    (rf"(?:>|over|above|older than|more than)\s*{_BOUND}", 1, True),
    (rf"{_BOUND}\s*(?:\+|plus|(?:or|and|&) (?:older|over|above|more|up)){_UNIT}", 1, False),
    (rf"(?:<=|≤)\s*{_BOUND}", -1, False),
    (rf"(?:<|under|below|younger than|less than)\s*{_BOUND}", -1, True),
    (rf"{_BOUND}\s*(?:or|and|&) (?:younger|under|below|less|fewer)", -1, False),
)
_LEAST_BANDS = 3


class OpenEnds(NamedTuple):
    """Cells that give only a bound, such as `> 89`, `90+` or `under 1`."""

    texts: pa.StringArray  # the cells, with each open-ended one replaced by its bound
    sides: np.ndarray  # 1 where a cell stands for all above its bound, -1 for all below, and otherwise 0
    excluded: np.ndarray  # whether it leaves out the bound itself

    @classmethod
    def of(cls, texts: pa.StringArray) -> "OpenEnds":
        sides, excluded = np.zeros(len(texts), np.int8), np.zeros(len(texts), bool)
        for spelling, side, is_excluded in _OPEN_ENDS:
            if (found := cells.matches(texts, pattern := f"(?i)^{spelling}$")).any():
                sides[found], excluded[found], mask = side, is_excluded, arrays.to_arrow(found)
                bounds = pc.replace_substring_regex(texts.filter(mask), pattern, r"\1")
                texts = pc.replace_with_mask(texts, mask, bounds)
        return cls(texts, sides, excluded)

    def nearest(self, bounds: np.ndarray, whole: bool) -> np.ndarray:
        """The value nearest to its bound that each cell stands for. Among `whole` numbers, that is 90 for `> 89`."""
        return bounds + self.sides * (self.excluded & whole)


@dataclass(frozen=True)
class Intervals:
    """One interval for each text, with NaN ends where the text is not an interval. Dates are days since 1970."""

    low: np.ndarray
    high: np.ndarray
    low_excluded: np.ndarray
    high_excluded: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return self.low <= self.high

    def inside(self, other: "Intervals") -> np.ndarray:
        """Which of these lie wholly in the one interval `other`."""
        above = (self.low > other.low) | ((self.low == other.low) & (self.low_excluded >= other.low_excluded))
        below = (self.high < other.high) | ((self.high == other.high) & (self.high_excluded >= other.high_excluded))
        return self.known & above & below

    def spell(self, first: int, last: int) -> str:
        """The text of the range from the start of interval `first` to the end of interval `last`. Numbers only."""
        low, high = (np.format_float_positional(end, trim="-") for end in (self.low[first], self.high[last]))
        from_low, to_high = not self.low_excluded[first], not self.high_excluded[last]
        if self.low[first] == -np.inf and self.high[last] < np.inf:
            return f"<{'=' * to_high}{high}"
        if self.high[last] == np.inf:
            return f">{'=' * from_low}{low}"
        return f"{low}..{high}" if from_low and to_high else f"{'(['[from_low]}{low}-{high}{')]'[to_high]}"


def read_intervals(texts: pa.Array, is_date: bool = False) -> Intervals:
    """Read `25`, `20..29`, `20-29`, `[20, 30[`, `(20, 30]`, `<20`, `>=80`, `80+` and their like."""
    count, end = len(texts), _DATE if is_date else _NUMBER
    found = Intervals(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, bool), np.zeros(count, bool))
    unread = np.flatnonzero(arrays.is_valid(texts))
    for spelling in _SPELLINGS:
        if not len(unread):
            return found
        matches = pc.extract_regex(texts.take(arrays.to_arrow(unread)), f"^{spelling.replace('END', end)}$")
        matched = arrays.is_valid(matches)
        rows, unread = unread[matched], unread[~matched]
        parts = dict(zip([field.name for field in matches.type], matches.drop_null().flatten(), strict=True))
        for name, ends in (("low", found.low), ("high", found.high)):
            ends[rows] = _values(parts.get(name, parts.get("point")), is_date)
        for name, excluded in (("left", found.low_excluded), ("right", found.high_excluded)):
            if name in parts:
                excluded[rows] = arrays.to_numpy(pc.is_in(parts[name], arrays.texts(_EXCLUSIVE[name])))

    bare, sides, is_excluded = OpenEnds.of(texts.take(arrays.to_arrow(unread)))
    matched = (sides != 0) & cells.matches(bare, f"^{end}$")
    rows, is_above = unread[matched], sides[matched] > 0
    bounds = _values(bare.filter(arrays.to_arrow(matched)), is_date)
    found.low[rows] = np.where(is_above, bounds, -np.inf)
    found.high[rows] = np.where(is_above, np.inf, bounds)
    found.low_excluded[rows] = is_excluded[matched] & is_above
    found.high_excluded[rows] = is_excluded[matched] & ~is_above
    return found


def read_bands(labels: Sequence[str]) -> Intervals:
    """Read categories such as `[20-30)`, `Ages 18 to 24` and `65 years and over` as intervals of numbers."""
    plain = (
        re.sub(r"(?i)^age[sd]?\s*|(?<=\d)\s*(years?|yrs?|y)$|[$€£]|(?<=\d),(?=000\b|[49]99\b)", "", one)
        for one in labels
    )
    return read_intervals(arrays.texts(list(plain)))


def order_of_bands(bands: Intervals) -> np.ndarray | None:
    """The known `bands` from low to high. None if they are few, overlap, or are all single numbers, as codes are."""
    known = np.flatnonzero(bands.known)
    order = known[np.lexsort((bands.high[known], bands.low[known]))]
    low, high = bands.low[order], bands.high[order]
    is_wide, is_apart = low < high, bands.high_excluded[order[:-1]] | bands.low_excluded[order[1:]]
    follows = (high[:-1] < low[1:]) | ((high[:-1] == low[1:]) & (is_apart | (is_wide[:-1] & is_wide[1:])))
    return order if len(order) >= max(_LEAST_BANDS, len(bands.low) / 2) and is_wide.any() and follows.all() else None


def _values(texts: pa.Array, is_date: bool) -> np.ndarray:
    if not is_date:
        return arrays.to_numpy(texts.cast(pa.float64()))
    times = pc.strptime(texts, format="%Y-%m-%d", unit="s", error_is_null=True)
    return np.where(arrays.is_valid(times), arrays.to_numpy(times) // 86_400, np.nan)
