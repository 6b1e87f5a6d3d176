"""Top-down cuts along one axis at a time, as in Mondrian: into regions, neighbourhoods or classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from anonlib.anonymity.search.axes import Axis, Line
from anonlib.util.ragged import firsts, renumber
from anonlib.util.threads import checkpoint

# Given some points, the part of each, and the number of parts, it says which parts are valid.
Validity = Callable[[np.ndarray, np.ndarray, int], np.ndarray]

_TIE_BREAK = Line(1 << 16, weight=1e-9)
_NO_CUT = np.iinfo(np.int32).max  # as a bound, it leaves every point on the first side


@dataclass
class Cuts:
    """A tree of cuts, level by level.

    At each level, a point in part p goes on to part `first[p]`, or to `first[p] + 1` if its code on `axis[p]` is
    above `bound[p]`.
    """

    levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)  # axis, bound, first
    parts: int = 1

    def route(self, codes: np.ndarray) -> np.ndarray:
        """The part of each point, which need not be one of those that the cuts were chosen on."""
        points, flat = np.arange(codes.shape[1]), codes.ravel()
        part = np.zeros(len(points), np.intp)
        for axis, bound, first in self.levels:
            part = first.take(part) + (flat.take((axis * len(points)).take(part) + points) > bound.take(part))
        return part


def split(
    axes: Sequence[Axis],
    codes: np.ndarray,
    weights: np.ndarray,
    most: float,
    least: int,
    valid: Validity | None = None,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, Cuts]:
    """Cut until no part weighs more than `most`, as far as both sides can keep `least` points and stay `valid`.

    Returns each point's part, and the cuts. `start` gives parts to begin from, in place of the whole.
    """
    part = np.zeros(codes.shape[1], np.int64) if start is None else start
    cuts = Cuts(parts=int(part.max()) + 1)
    open_parts = np.ones(cuts.parts, bool)  # those that may still be cut
    while True:
        open_parts &= np.bincount(part, weights, cuts.parts) > most
        points = np.flatnonzero(open_parts[part])
        if not len(points):
            return part, cuts
        axis, bound = np.zeros(cuts.parts, np.intp), np.full(cuts.parts, _NO_CUT, np.int32)
        chosen = _choose_cuts(axes, codes.take(points, axis=1), points, renumber(part[points]), least, valid)
        axis[open_parts], bound[open_parts] = chosen
        open_parts = bound < _NO_CUT
        if not open_parts.any():
            return part, cuts
        first = np.cumsum(1 + open_parts) - 1 - open_parts
        cuts.levels.append((axis, bound, first))
        part = first[part] + (codes[axis[part], np.arange(len(part))] > bound[part])
        open_parts = np.repeat(open_parts, 1 + open_parts)
        cuts.parts = len(open_parts)


def with_tie_break(axes: Sequence[Axis], codes: np.ndarray, draws: np.ndarray) -> tuple[list[Axis], np.ndarray]:
    """One more axis, of random numbers, along which points are cut when no other axis will do."""
    return [*axes, _TIE_BREAK], np.vstack([codes, (draws & 0xFFFF).astype(np.int32)])


def _choose_cuts(
    axes: Sequence[Axis], codes: np.ndarray, points: np.ndarray, part: np.ndarray, least: int, valid: Validity | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each part's best valid cut, as its axis and bound; `_NO_CUT` where there is none."""
    sizes = np.bincount(part)
    # With the points sorted by part and code, a cut may follow any position. `left` and `right` count its two sides,
    # and `balance` favours even cuts. None of this depends on the axis.
    part_at = np.repeat(np.arange(len(sizes)), sizes)
    left = np.arange(1, len(part) + 1) - (np.cumsum(sizes) - sizes)[part_at]
    right = sizes[part_at] - left
    balance = np.where(np.minimum(left, right) >= least, left * right / sizes[part_at] ** 2.0, 0)
    loses_a_class = left // least + right // least < sizes[part_at] // least
    balance *= np.where(loses_a_class, _discount_for_lost_class(sizes[part_at] / least), 1)
    found = [_best_cut(axis, column, part, sizes, left, balance) for axis, column in zip(axes, codes, strict=True)]
    gains, bounds = map(np.array, zip(*found, strict=True))
    parts = np.arange(len(sizes))
    axis, bound = np.zeros(len(sizes), np.intp), np.full(len(sizes), _NO_CUT, np.int32)
    undecided = np.ones(len(sizes), bool)
    for tried in np.argsort(-gains, axis=0, kind="stable"):  # each part's best axis first, then the next best
        undecided &= gains[tried, parts] > 0
        good = undecided.copy()
        if not good.any():
            break
        if valid:
            inside = np.flatnonzero(undecided[part])
            owner = part[inside]
            half = 2 * owner + (codes[tried[owner], inside] > bounds[tried[owner], owner])
            good &= valid(points[inside], half, 2 * len(sizes)).reshape(-1, 2).all(axis=1)
        axis[good], bound[good] = tried[good], bounds[tried, parts][good]
        undecided &= ~good
    return axis, bound


def _discount_for_lost_class(classes: np.ndarray) -> np.ndarray:
    """A cut that leaves room for one class fewer is worth less, the more so the fewer `classes` the part holds."""
    return np.maximum(1 - 2 / classes, 0.1)


def _best_cut(
    axis: Axis, codes: np.ndarray, part: np.ndarray, sizes: np.ndarray, left: np.ndarray, balance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gain and bound of each part's best cut on one axis: an even one, between values that lie far apart."""
    checkpoint()
    keys = np.sort(part << 32 | codes)
    at = np.flatnonzero((keys[1:] != keys[:-1]) & (balance[:-1] > 0))
    ordered, owner = keys.astype(np.int32), keys[at] >> 32
    if isinstance(axis, Line):  # the distance between the means of the two sides
        sums = np.concatenate([[0], np.cumsum(axis.position(ordered), dtype=float)])
        start, size = at + 1 - left[at], sizes[owner]
        apart = (sums[start + size] - sums[at + 1]) / (size - left[at]) - (sums[at + 1] - sums[start]) / left[at]
    else:  # the cost of joining the two values beside the cut
        apart = axis.cost(axis.join(axis.extent(ordered[at]), axis.extent(ordered[at + 1])))
    gain = (apart + 1e-12) * balance[at]
    gains, bounds = np.zeros(len(sizes)), np.zeros(len(sizes), np.int32)
    if len(at):
        starts = np.flatnonzero(firsts(owner))
        gains[owner[starts]] = np.maximum.reduceat(gain, starts)
        best = gain == gains[owner]
        bounds[owner[best]] = ordered[at[best]]
    return gains, bounds
