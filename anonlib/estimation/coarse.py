"""A column as the models see it: at most about a hundred cells, however many values it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import is_flat
from anonlib.privacy.mechanisms import Mechanism, Window, mechanism_for
from anonlib.util.ragged import by_count

CELLS = 128
SAMPLES = 8  # true codes that stand for a cell


@dataclass
class Coarse:
    cells: np.ndarray  # the cell of each code
    channel: np.ndarray  # P[true cell, released cell]
    places: np.ndarray  # where each cell lies in the range, from 0 to 1; NaN for categories and for missing
    masses: np.ndarray  # each code's weight within its cell
    edges: np.ndarray  # the axis's groups

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.cells)

    @classmethod
    def of(cls, axis: Dimension, level: int, counts: np.ndarray) -> Self:
        """The coarse form of `axis` at one privacy level, from its released marginal `counts`."""
        mechanism = mechanism_for(axis.column, level) if axis.noised else None
        codes = np.arange(axis.codes)
        values = axis.codes - (not axis.labels[-1].is_valid)
        if axis.ordered or (mechanism and not is_flat(mechanism)):
            cells = _runs(values, axis.codes)
        else:  # the rarest categories share a cell
            cells = by_count(counts, CELLS + 1)
        sizes = np.bincount(cells)
        places = np.bincount(cells, np.where(axis.ordered & (codes < values), codes, np.nan)) / sizes / max(values, 1)
        if mechanism is None:
            return cls(cells, np.eye(len(sizes)), places, counts + 1e-9, np.arange(axis.codes + 1))
        return cls(cells, _channel(mechanism, sizes), places, np.ones(axis.codes), axis.edges)

    def gather(self, counts: np.ndarray, dimension: int) -> np.ndarray:
        """Counts by code, as counts by cell."""
        if (np.diff(self.cells) < 0).any():
            counts = counts.take(np.argsort(self.cells, kind="stable"), dimension)
        return np.add.reduceat(counts, np.cumsum(self.sizes) - self.sizes, dimension)

    def spread(self, counts: np.ndarray, dimension: int) -> np.ndarray:
        """Counts by cell, as counts by group."""
        starts = np.union1d(self.edges[:-1], np.flatnonzero(np.diff(self.cells, prepend=-1)))
        cells = self.cells[starts]
        shares = np.add.reduceat(self.masses, starts) / np.bincount(self.cells, self.masses)[cells]
        pieces = np.moveaxis(counts, dimension, -1)[..., cells] * shares
        return np.moveaxis(np.add.reduceat(pieces, np.searchsorted(starts, self.edges[:-1]), -1), -1, dimension)

    def smooth_covariance(self, length: float) -> np.ndarray:
        """Matérn 5/2: cells closer than `length` vary together. A cell with no place varies alone."""
        distance = np.sqrt(5) * np.abs(self.places[:, None] - self.places) / length
        return np.where(np.isnan(distance), np.eye(len(distance)), (1 + distance + distance**2 / 3) * np.exp(-distance))


def _runs(values: int, codes: int) -> np.ndarray:
    """Each code's cell: a run of neighbours. Missing and both ends (where clamping piles rows) get their own."""
    if values <= CELLS:
        return np.arange(codes)
    inner = 1 + np.arange(values - 2) * (CELLS - 2) // (values - 2)
    return np.concatenate([[0], inner, [CELLS - 1, CELLS]])[:codes]


def _channel(mechanism: Mechanism, sizes: np.ndarray) -> np.ndarray:
    if isinstance(mechanism, Window) and is_flat(mechanism):
        return mechanism.lift * np.eye(len(sizes)) + (1 - mechanism.lift) * sizes / mechanism.outcomes
    if len(sizes) == mechanism.outcomes:
        return mechanism.matrix()
    starts, size = np.cumsum(sizes) - sizes, mechanism.size
    true = starts[:CELLS, None] + (sizes[:CELLS, None] * (np.arange(SAMPLES) + 0.5) / SAMPLES).astype(int)
    below = mechanism.below(true[..., None], starts[1:CELLS]).mean(axis=1)
    lost = float(mechanism.likelihood(np.array(0), np.array(size))) if mechanism.blank else 0.0
    channel = np.diff(below, prepend=0, append=1 - lost).clip(0)
    if not mechanism.blank:
        return channel
    from_missing = np.add.reduceat(mechanism.likelihood(np.array(size), np.arange(size + 1)), starts)
    return np.vstack([np.pad(channel, ((0, 0), (0, 1)), constant_values=lost), from_missing])
