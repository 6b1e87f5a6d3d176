"""Exact values that many people share, such as fixed tariffs, inside a part of a range that holds many values.

A part that stands far above its neighbours is counted again, value by value. Which parts those are follows from noisy
counts. Each person is in one cell of the new table, so it is measured and charged as any other.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from anonlib.policy import Grid
from anonlib.synthesis.curator import Curator
from anonlib.synthesis.denoising import Noisy
from anonlib.synthesis.ranges import Looks

LEAST_SIGMAS = 5  # people in a part, for a heap in it to have a chance of showing
MAX_PARTS = 256  # of one column
MAX_VALUES = 1 << 18  # of all columns together
FALSE_HEAP_CHANCE = 1e-3  # in a column
LEAST_SHARE = 0.1  # of the people in its part. Below that, a value is no heap, however clear of the noise it is


@dataclass(frozen=True)
class Suspects:
    """The values of one column that are counted by themselves."""

    column: int
    codes: np.ndarray  # rising
    in_part: np.ndarray  # for each, the noisy count of its part

    @classmethod
    def of(cls, column: int, grid: Grid, looks: Looks, sigma: float, most: int) -> Self:
        """Up to `most` values. A part that has more than its share of those gives only its roundest ones."""
        parts, _, _ = looks.combined()
        widths = np.diff(parts.edges)
        chosen = np.flatnonzero(parts.spikes() & (widths > 1) & (parts.noisy > LEAST_SIGMAS * sigma))
        chosen = chosen[np.argsort(-parts.noisy[chosen], kind="stable")][:MAX_PARTS]
        values = {}
        for done, part in enumerate(chosen[np.argsort(widths[chosen], kind="stable")].tolist()):
            stride = 10 ** max(math.ceil(math.log10(widths[part] / max(most // (len(chosen) - done), 1))), 0)
            start, stop = parts.edges[part : part + 2].tolist()
            values[part] = np.arange(start + -(start + int(grid.low / grid.step)) % stride, stop, stride)
            most -= len(values[part])
        codes = np.sort(np.concatenate([np.zeros(0, np.int64), *values.values()]))
        return cls(column, codes, parts.noisy[np.searchsorted(parts.edges, codes, "right") - 1])

    @property
    def cells(self) -> int:
        """One for each value, and one for everyone else."""
        return len(self.codes) + 1

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.codes, codes)
        return np.where(self.codes.take(places, mode="clip") == codes, places, len(self.codes))

    def measured(self, curator: Curator, table: int, sigma: Fraction, looks: Looks) -> Looks:
        """`looks` with the heaps that the curator's table of these cells shows."""
        noisy = curator.measure(table, sigma)[:-1]
        clear = float(sigma) * math.sqrt(2 * math.log(len(noisy) / FALSE_HEAP_CHANCE))
        is_heap = noisy > np.maximum(clear, LEAST_SHARE * self.in_part)
        return replace(looks, heaps=self.codes[is_heap], heap_counts=Noisy(noisy[is_heap], float(sigma)))
