"""`kanon --bands`: each column has one set of labels that do not overlap, and a class that spans two shows `*`.

This module lists the ways in which one column could be banded, and spells a banded column. `band_choice` chooses.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib.anonymity.quasi import MAX_SET_MEMBERS, HierarchyLabels, IntervalLabels, Quasi, Recoded, numbered
from anonlib.anonymity.ranges import Ranges
from anonlib.anonymity.search.axes import Axis, Tree
from anonlib.engine.job import Cells
from anonlib.policy import Grid
from anonlib.policy.domain import SUPPRESSED
from anonlib.util import arrays
from anonlib.util.ragged import firsts, order_of

_BAND_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48)  # that are tried along a range
_QUANTILES = 100  # at which a band may begin or end
_MOST_SINGLE_BANDS = 1 << 16  # a grid of up to this many points may also have a band for each
# Values that at most this share of the rows hold are pooled. Each share gives one banding.
_RARE_SHARES = (0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)


class Banding(NamedTuple):
    """One way to band a column. Its codes are cut into runs, each within one band. Missing is the last of both."""

    starts: np.ndarray  # the first code of each run
    bands: np.ndarray  # the band of each run
    costs: np.ndarray  # what a cell of each band loses, from 0 to 1

    def of(self, codes: np.ndarray) -> np.ndarray:
        return self.bands.take(np.searchsorted(self.starts, codes, "right") - 1)


def codes_of(quasi: Quasi, cells: Cells) -> np.ndarray:
    """The codes that a banding reads. A value between two grid points has the code of the lower one."""
    return quasi.domain_codes(cells) if isinstance(quasi, Ranges | IntervalLabels) else quasi.search_axis(cells)[1]


def bandings_for(quasi: Quasi, codes: np.ndarray, weights: np.ndarray) -> list[Banding]:
    """Bandings that suit a sample of the column, from coarse to fine."""
    if isinstance(quasi, Ranges):
        assert isinstance(grid := quasi.column.domain, Grid)
        found = [_ordered_bands(starts, grid.size) for starts in _best_cuts(codes, weights, grid.size)]
    elif isinstance(quasi, IntervalLabels):
        found = list(_joined_intervals(quasi, codes, weights))
    else:
        rows = np.bincount(codes, weights, quasi.axis.size + 1)[:-1]
        shares = rows / max(rows.sum(), 1)
        found = list(_tree_cuts(quasi, shares) if isinstance(quasi, HierarchyLabels) else _pools(shares))
    distinct = {(one.starts.tobytes(), one.bands.tobytes()): one for one in found}
    return sorted(distinct.values(), key=lambda one: len(one.costs))


def singles(size: int) -> Banding:
    """Each value by itself."""
    return _ordered_bands(np.arange(size), size)


def _ordered_bands(starts: np.ndarray, size: int) -> Banding:
    """The banding of a range whose bands begin at `starts`."""
    ends = np.append(starts, size)
    return Banding(ends, np.arange(len(ends)), np.append((np.diff(ends) - 1) / max(size - 1, 1), 0))


def _grouped(groups: np.ndarray) -> Banding:
    """The banding that puts categories of one group together."""
    bands = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(bands)
    costs = np.where(sizes > 1, sizes / len(groups), 0)
    return Banding(np.arange(len(groups) + 1), np.append(bands, len(sizes)), np.append(costs, 0))


def _best_cuts(codes: np.ndarray, weights: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """For each number of bands, the first codes of those that lose least: dynamic programming over quantiles."""
    order = np.flatnonzero(codes < size)
    order = order[np.argsort(codes[order], kind="stable")]
    values, before = codes[order].astype(np.int64), np.append(0, np.cumsum(weights[order]))
    quantiles = np.unique(values)
    if len(quantiles) > _QUANTILES:
        quantiles = values[np.linspace(0, len(values) - 1, _QUANTILES).astype(int)]
    edges = np.unique(np.concatenate([[0, size], quantiles, quantiles + 1]))
    rows = before[np.searchsorted(values, edges)]
    widths = edges - edges[:, None]
    losses = np.where(widths > 0, (rows - rows[:, None]) * (widths - 1), np.inf)  # of a band from edge i to edge j
    least = losses[0]  # the least loss of `count` bands that end at each edge
    choices: list[np.ndarray] = []  # for each count so far, where the last of those bands begins
    for count in range(1, min(max(_BAND_COUNTS), len(edges) - 1) + 1):
        if count in _BAND_COUNTS:
            path = [len(edges) - 1]
            for choice in reversed(choices):
                path.append(choice[path[-1]])
            yield np.append(0, edges[path[:0:-1]])
        totals = least[:, None] + losses
        least = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    if size <= _MOST_SINGLE_BANDS:
        yield np.arange(size)


def _joined_intervals(quasi: IntervalLabels, codes: np.ndarray, weights: np.ndarray) -> Iterator[Banding]:
    """Neighbouring intervals join. Other categories stay apart."""
    assert quasi.column.domain is not None
    own, count = np.arange(quasi.column.domain.size), quasi.axis.size
    ranks = quasi.axis_codes(own)
    for starts in _best_cuts(quasi.axis_codes(codes), weights, count):
        yield _grouped(np.where(ranks < count, np.searchsorted(starts, ranks, "right"), count + 1 + own))


def _tree_cuts(quasi: HierarchyLabels, shares: np.ndarray) -> Iterator[Banding]:
    """Each level of the hierarchy; then bandings that raise each value to its highest label that is still rare."""
    levels = quasi.axis.nodes[:, :-1]
    yield from map(_grouped, levels)
    for most in _RARE_SHARES:
        first = np.arange(len(shares))
        for nodes in levels[1:-1]:
            first = np.where(np.bincount(nodes, shares)[nodes] <= most, np.searchsorted(nodes, nodes), first)
        yield _grouped(first)


def _pools(shares: np.ndarray) -> Iterator[Banding]:
    """The rare categories form one set."""
    yield singles(len(shares))
    for most in _RARE_SHARES[1:]:
        if np.count_nonzero(rare := (shares <= most) & (shares > 0)) <= MAX_SET_MEMBERS:
            yield _grouped(np.where(rare, rare.argmax(), np.arange(len(shares))))


class Banded(Recoded):
    """A class shows the band that all its rows share, and otherwise `*`."""

    released_as = "one set of labels that do not overlap, or *"

    def __init__(self, plain: Quasi, banding: Banding, sample: Cells, loss: float) -> None:
        """`loss` is the weighted cost of the average band. The search sees only what a star would lose beyond it."""
        super().__init__(plain)
        self._banding = banding
        self.axis = Tree.flat(len(banding.costs) - 1, max(self.column.weight - loss, 1e-3 * self.column.weight))
        if isinstance(plain, Ranges):
            self._labels = plain.spell_bands(banding.starts, sample)
        else:
            members = order_of(banding.bands)
            self._labels = plain.spell(members, np.flatnonzero(firsts(banding.bands[members])))

    def axis_codes(self, cells: Cells) -> np.ndarray:
        return self._banding.of(codes_of(self.plain, cells))

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _shared_label(self._labels, self.axis_codes(cells), starts)


class ValueOrStar(Recoded):
    """Text with no domain, of which each value is a band."""

    released_as = "its own values, or *"

    def search_axis(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        values, codes = numbered(cells)
        return Tree.flat(len(values), self.column.weight), codes

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _shared_label(*numbered(cells), starts)


def _shared_label(labels: pa.Array, bands: np.ndarray, starts: np.ndarray) -> pa.Array:
    first, last = np.minimum.reduceat(bands, starts), np.maximum.reduceat(bands, starts)
    chosen = np.where(first == last, first, len(labels))
    return pa.concat_arrays([labels, arrays.texts([SUPPRESSED])]).take(arrays.to_arrow(chosen))
