"""The ways in which one column could be cut into bands that do not overlap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anonlib.anonymity.quasi import MOST_MEMBERS, Bands, Labels, Quasi, Ranges
from anonlib.engine.job import Cells
from anonlib.policy import Grid

_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48)  # of bands along a range
_QUANTILES = 100  # at which a band may begin or end
_MOST_SINGLES = 1 << 16  # grid points that may each be a band
_RARE = (0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)  # shares of the rows, up to which values join


class Banding(NamedTuple):
    """A column's codes in runs, of which each lies in one band. Missing is the last run, and the last band."""

    starts: np.ndarray  # the first code of each run
    bands: np.ndarray  # the band of each run
    costs: np.ndarray  # what a cell of each band loses, from 0 to 1

    def of(self, codes: np.ndarray) -> np.ndarray:
        return self.bands.take(np.searchsorted(self.starts, codes, "right") - 1)


def codes_of(quasi: Quasi, cells: Cells) -> np.ndarray:
    """The codes that a banding reads. A value between two grid points has the code of the lower one."""
    return quasi.codes(cells) if isinstance(quasi, Ranges | Bands) else quasi.locate(cells)[1]


def options(quasi: Quasi, codes: np.ndarray, weights: np.ndarray) -> list[Banding]:
    """Bandings that suit a sample of the column, from coarse to fine."""
    if isinstance(quasi, Ranges):
        assert isinstance(grid := quasi.column.domain, Grid)
        found = [_runs(starts, grid.size) for starts in _cuts(codes, weights, grid.size)]
    elif isinstance(quasi, Bands):
        found = list(_joined_bands(quasi, codes, weights))
    else:
        rows = np.bincount(codes, weights, quasi.axis.size + 1)[:-1]
        shares = rows / max(rows.sum(), 1)
        found = list(_tree_cuts(quasi, shares) if isinstance(quasi, Labels) else _pools(shares))
    distinct = {(one.starts.tobytes(), one.bands.tobytes()): one for one in found}
    return sorted(distinct.values(), key=lambda one: len(one.costs))


def singles(size: int) -> Banding:
    """Each value by itself."""
    return _runs(np.arange(size), size)


def _runs(starts: np.ndarray, size: int) -> Banding:
    ends = np.append(starts, size)
    return Banding(ends, np.arange(len(ends)), np.append((np.diff(ends) - 1) / max(size - 1, 1), 0))


def _grouped(groups: np.ndarray) -> Banding:
    """The banding that puts categories of one group together."""
    bands = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(bands)
    costs = np.where(sizes > 1, sizes / len(groups), 0)
    return Banding(np.arange(len(groups) + 1), np.append(bands, len(sizes)), np.append(costs, 0))


def _cuts(codes: np.ndarray, weights: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """For each number of bands, the first codes of those that lose least: dynamic programming over quantiles."""
    order = np.flatnonzero(codes < size)
    order = order[np.argsort(codes[order])]
    values, before = codes[order].astype(np.int64), np.append(0, np.cumsum(weights[order]))
    marks = np.unique(values)
    if len(marks) > _QUANTILES:
        marks = values[np.linspace(0, len(values) - 1, _QUANTILES).astype(int)]
    edges = np.unique(np.concatenate([[0, size], marks, marks + 1]))
    rows = before[np.searchsorted(values, edges)]
    widths = edges - edges[:, None]
    losses = np.where(widths > 0, (rows - rows[:, None]) * (widths - 1), np.inf)
    least, choices = losses[0], list[np.ndarray]()
    for count in range(1, min(max(_COUNTS), len(edges) - 1) + 1):
        if count in _COUNTS:
            path = [len(edges) - 1]
            for choice in reversed(choices):
                path.append(choice[path[-1]])
            yield np.append(0, edges[path[:0:-1]])
        totals = least[:, None] + losses
        least = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    if size <= _MOST_SINGLES:
        yield np.arange(size)


def _joined_bands(quasi: Bands, codes: np.ndarray, weights: np.ndarray) -> Iterator[Banding]:
    """Neighbouring intervals join. Other categories stay apart."""
    assert quasi.column.domain is not None
    own, count = np.arange(quasi.column.domain.size), quasi.axis.size
    ranks = quasi.place(own)
    for starts in _cuts(quasi.place(codes), weights, count):
        yield _grouped(np.where(ranks < count, np.searchsorted(starts, ranks, "right"), count + 1 + own))


def _tree_cuts(quasi: Labels, shares: np.ndarray) -> Iterator[Banding]:
    """Each whole level; and each value under its highest label that is rare."""
    levels = quasi.axis.nodes[:, :-1]
    yield from map(_grouped, levels)
    for most in _RARE:
        first = np.arange(len(shares))
        for nodes in levels[1:-1]:
            first = np.where(np.bincount(nodes, shares)[nodes] <= most, np.searchsorted(nodes, nodes), first)
        yield _grouped(first)


def _pools(shares: np.ndarray) -> Iterator[Banding]:
    """The rare categories form one set."""
    yield singles(len(shares))
    for most in _RARE[1:]:
        if np.count_nonzero(rare := (shares <= most) & (shares > 0)) <= MOST_MEMBERS:
            yield _grouped(np.where(rare, rare.argmax(), np.arange(len(shares))))
