"""From the model's codes to a row's own: differences are added to their other column, and every order is restored.

Tasks do this, so it uses only arithmetic that every machine rounds alike.
"""

from collections.abc import Sequence

import numpy as np

from anonlib.policy import Grid
from anonlib.synthesis.axes import Axis, Difference
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.order import Pair, difference_of

EXCHANGES = 32  # other rows that are tried for a value which is far out of order
STRIDE = 40_507  # between those rows: a prime, so that they differ and lie far apart


class Ordering:
    """The model keeps rows out of bins that are wholly out of order, if it has room to. This mends the rest."""

    def __init__(
        self, axes: Sequence[Axis], bins: Sequence[Bins], pairs: Sequence[Pair], loose: Sequence[Pair] = ()
    ) -> None:
        """The `loose` pairs are put in order only as far as rows can trade values."""
        self._pairs = [difference_of(axes, *pair) for pair in pairs]
        self._loose = [difference_of(axes, *pair) for pair in loose]
        self._differences = {place: axis.difference for place, axis in enumerate(axes) if axis.difference}
        # The emptiest column comes first, since moving its values disturbs the fewest relations.
        ordered = sorted(
            {place for pair in (*pairs, *loose) for place in pair}, key=lambda place: bins[place].weights[:-1].sum()
        )
        self._spans = {place: bins[place].spans(axes[place]) for place in ordered if not axes[place].difference}
        # A value that a `never` rule names may move only within its bin, as no bin straddles a rule.
        self._ruled = {place for place in ordered if axes[place].banned}

    def restore(self, codes: list[np.ndarray], bins: Sequence[np.ndarray]) -> None:
        """Change `codes` in place, by the gentlest means first. `bins` has each row's bin in each column."""
        spans = {place: (least[bins[place]], most[bins[place]]) for place, (least, most) in self._spans.items()}
        drawn = [pair for pair in self._pairs if {pair.low, pair.high} <= spans.keys()]
        for pair in drawn:
            if self._ruled.isdisjoint((pair.low, pair.high)):
                _swap(codes, pair, spans[pair.low][0], spans[pair.high][1])
        drawn += [pair for pair in self._loose if {pair.low, pair.high} <= spans.keys()]
        for place in self._spans:
            if place not in self._ruled:
                _exchange(codes, place, drawn)
        waiting = dict(self._differences)
        while waiting:  # the differences form a forest, so some column's base is always ready
            place = next(one for one, pair in waiting.items() if pair.low + pair.high - one not in waiting)
            codes[place] = _followed(codes, place, waiting.pop(place))
        limits = {place: spans[place] for place in self._ruled}
        for _ in range(2 * len(self._pairs)):
            were_broken = [_clamp(codes, pair, limits) for pair in self._pairs]
            if not any(were_broken):
                break


def _followed(codes: Sequence[np.ndarray], place: int, difference: Difference) -> np.ndarray:
    """The codes of a column whose `codes` are those of a difference."""
    gaps, low, high = difference.grid.numbers(codes[place]), difference.low_grid, difference.high_grid
    if place == difference.high:
        base, base_grid, grid = codes[difference.low], low, high
        found = _code_at_least(high, low.numbers(base) + gaps - float(difference.grid.step) / 2)
    else:
        base, base_grid, grid = codes[difference.high], high, low
        found = _code_at_most(low, high.numbers(base) - gaps + float(difference.grid.step) / 2)
    return np.where((base < base_grid.size) & (codes[place] < difference.grid.size), found, grid.size)


def _broken(codes: Sequence[np.ndarray], pair: Difference) -> np.ndarray:
    gaps, has_both = pair.gaps(codes)
    return np.flatnonzero(has_both & (gaps < 0))


def _swap(codes: list[np.ndarray], pair: Difference, least_low: np.ndarray, most_high: np.ndarray) -> None:
    """Two values from overlapping bins may come out in the wrong order. Unlike a clamp, a swap adds no ties."""
    rows = _broken(codes, pair)
    rows = rows[pair.low_grid.numbers(least_low[rows]) <= pair.high_grid.numbers(most_high[rows])]
    low, high = pair.low_grid.numbers(codes[pair.low][rows]), pair.high_grid.numbers(codes[pair.high][rows])
    codes[pair.low][rows] = _code_at_most(pair.low_grid, high)
    codes[pair.high][rows] = _code_at_least(pair.high_grid, low)


def _exchange(codes: list[np.ndarray], place: int, pairs: Sequence[Difference]) -> None:
    """Trade a value that is out of order for another row's, if both rows are then in order. No count changes."""
    column = codes[place]
    least, most, empty = np.zeros(len(column), np.int64), np.full(len(column), np.iinfo(np.int64).max), 0
    for pair in pairs:
        if place == pair.low:
            limit, empty = _code_at_most(pair.low_grid, pair.high_grid.numbers(codes[pair.high])), pair.low_grid.size
            np.minimum(most, limit, out=most, where=codes[pair.high] < pair.high_grid.size)
        elif place == pair.high:
            limit, empty = _code_at_least(pair.high_grid, pair.low_grid.numbers(codes[pair.low])), pair.high_grid.size
            np.maximum(least, limit, out=least, where=codes[pair.low] < pair.low_grid.size)

    def fits(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return (values == empty) | ((least[rows] <= values) & (values <= most[rows]))

    is_broken = ~fits(column, slice(None))
    for attempt in range(1, EXCHANGES + 1):
        if not len(rows := np.flatnonzero(is_broken)):
            break
        others = (rows + attempt * STRIDE) % len(column)
        suits = fits(column[rows], others) & fits(column[others], rows) & ~is_broken[others]
        rows, others = rows[suits], others[suits]
        column[rows], column[others], is_broken[rows] = column[others], column[rows], False


def _clamp(codes: list[np.ndarray], pair: Difference, limits: dict[int, tuple[np.ndarray, np.ndarray]]) -> bool:
    """Lower the low value as far as it may go, and then raise the high one. Returns whether any was out of order."""
    if not len(rows := _broken(codes, pair)):
        return False
    for place, grid in ((pair.low, pair.low_grid), (pair.high, pair.high_grid)):
        limits.setdefault(place, (np.zeros(len(codes[place]), np.int64), np.full(len(codes[place]), grid.size - 1)))
    (least_low, _), (least_high, most_high) = limits[pair.low], limits[pair.high]
    lowered = _code_at_most(pair.low_grid, pair.high_grid.numbers(codes[pair.high][rows]))
    codes[pair.low][rows] = np.maximum(lowered, least_low[rows])
    rows = _broken(codes, pair)
    raised = _code_at_least(pair.high_grid, pair.low_grid.numbers(codes[pair.low][rows]))
    codes[pair.high][rows] = least_high[rows] = np.minimum(raised, most_high[rows])  # and it must not be lowered again
    return True


def _code_at_most(grid: Grid, numbers: np.ndarray) -> np.ndarray:
    """The highest code whose value is not above each number, or else the first."""
    codes = nearest_codes(grid, numbers)
    return np.maximum(codes - (grid.numbers(codes) > numbers), 0)


def _code_at_least(grid: Grid, numbers: np.ndarray) -> np.ndarray:
    codes = nearest_codes(grid, numbers)
    return np.minimum(codes + (grid.numbers(codes) < numbers), grid.size - 1)


def nearest_codes(grid: Grid, numbers: np.ndarray) -> np.ndarray:
    return np.clip(np.rint((numbers - float(grid.low)) / float(grid.step)), 0, grid.size - 1).astype(np.int64)
