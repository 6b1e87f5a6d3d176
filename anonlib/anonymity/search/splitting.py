"""Top-down cuts along one axis at a time: into regions, into neighbourhoods, or all the way into classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from anonlib.anonymity.search.axes import Axis, Line
from anonlib.util.ragged import firsts, renumber
from anonlib.util.threads import checkpoint

Verdict = Callable[[np.ndarray, np.ndarray, int], np.ndarray]  # points, the part of each, parts -> a flag per part

_TIE_BREAK = Line(1 << 16, 1e-9)
_SAMPLE = 64  # points per neighbourhood from which its borders are drawn


@dataclass
class Cuts:
    """A tree of cuts, level by level. Part p sends a point to `first[p]`, or to the next part if beyond the bound."""

    levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)  # axis, bound, first
    parts: int = 1

    def route(self, codes: np.ndarray) -> np.ndarray:
        """The part of each point, seen before or not."""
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
    valid: Verdict | None = None,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, Cuts]:
    """Cut until no part weighs more than `most`, as far as both sides can keep `least` points and stay `valid`.

    Returns each point's part, and the cuts. `start` gives parts to begin from, in place of the whole.
    """
    part = np.zeros(codes.shape[1], np.int64) if start is None else start
    cuts = Cuts(parts=int(part.max()) + 1)
    open_parts = np.ones(cuts.parts, bool)
    while True:
        open_parts &= np.bincount(part, weights, cuts.parts) > most
        points = np.flatnonzero(open_parts[part])
        if not len(points):
            return part, cuts
        axis, bound = np.zeros(cuts.parts, np.intp), np.full(cuts.parts, np.iinfo(np.int32).max, np.int32)
        chosen = _choose(axes, codes.take(points, axis=1), points, renumber(part[points]), least, valid)
        axis[open_parts], bound[open_parts] = chosen
        open_parts = bound < np.iinfo(np.int32).max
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


def neighbourhoods(axes: Sequence[Axis], codes: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sets of roughly `size` points that lie near each other. Their borders differ from call to call."""
    count = codes.shape[1]
    if count <= 1.5 * size:
        return np.zeros(count, np.int64)
    axes, codes = with_tie_break(axes, codes, rng.integers(0, 1 << 16, (count,)))
    sample = rng.choice(count, min(count, count * _SAMPLE // size), replace=False)
    each = size * len(sample) / count
    _, cuts = split(axes, codes.take(sample, axis=1), np.ones(len(sample)), 1.5 * each, max(1, int(each / 2)))
    return cuts.route(codes)


def _choose(
    axes: Sequence[Axis], codes: np.ndarray, points: np.ndarray, part: np.ndarray, least: int, valid: Verdict | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each part's best valid cut, as its axis and bound; the largest int32 where there is none."""
    sizes = np.bincount(part)
    side = np.repeat(np.arange(len(sizes)), sizes)
    left = np.arange(1, len(part) + 1) - (np.cumsum(sizes) - sizes)[side]
    right = sizes[side] - left
    balance = np.where(np.minimum(left, right) >= least, left * right / sizes[side] ** 2.0, 0)
    balance *= np.where(left // least + right // least < sizes[side] // least, _waste(sizes[side] / least), 1)
    found = [_best_cut(axis, column, part, sizes, left, balance) for axis, column in zip(axes, codes, strict=True)]
    gains, bounds = map(np.array, zip(*found, strict=True))
    parts = np.arange(len(sizes))
    axis, bound = np.zeros(len(sizes), np.intp), np.full(len(sizes), np.iinfo(np.int32).max, np.int32)
    undecided = np.ones(len(sizes), bool)
    for tried in np.argsort(-gains, axis=0):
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


def _waste(classes: np.ndarray) -> np.ndarray:
    """The discount on a cut that leaves room for one class fewer."""
    return np.maximum(1 - 2 / classes, 0.1)


def _best_cut(
    axis: Axis, codes: np.ndarray, part: np.ndarray, sizes: np.ndarray, left: np.ndarray, balance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gain and bound of each part's best cut on one axis: an even one, between values that lie far apart."""
    checkpoint()
    keys = np.sort(part << 32 | codes)
    at = np.flatnonzero((keys[1:] != keys[:-1]) & (balance[:-1] > 0))
    ordered, owner = keys.astype(np.int32), keys[at] >> 32
    if isinstance(axis, Line):
        sums = np.concatenate([[0], np.cumsum(axis.position(ordered), dtype=float)])
        start, size = at + 1 - left[at], sizes[owner]
        apart = (sums[start + size] - sums[at + 1]) / (size - left[at]) - (sums[at + 1] - sums[start]) / left[at]
    else:
        apart = axis.cost(axis.join(axis.extent(ordered[at]), axis.extent(ordered[at + 1])))
    gain = (apart + 1e-12) * balance[at]
    gains, bounds = np.zeros(len(sizes)), np.zeros(len(sizes), np.int32)
    if len(at):
        starts = np.flatnonzero(firsts(owner))
        gains[owner[starts]] = np.maximum.reduceat(gain, starts)
        best = gain == gains[owner]
        bounds[owner[best]] = ordered[at[best]]
    return gains, bounds
