"""Where in its bin a row's number falls. A relation that rises from bin to bin is taken to rise within a bin too."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from anonlib.synthesis.bins import Bins
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.model import Model

UNIT = 256  # a standard deviation, in the integers that tasks use
QUANTILES = np.array([round(UNIT * NormalDist().inv_cdf((step + 0.5) / 256)) for step in range(256)], np.int32)


def slopes(model: Model, column: int, bins: Bins) -> Iterator[tuple[Columns, np.ndarray]]:
    """For each measured table with this range: how far, in UNITs of its bin's spread, a cell's rows lean upwards.

    Tilting a distribution by exp(g·x) moves its mean by about g times its variance, and g is the slope of θ.
    """
    places, weights, of_cell = np.arange(len(bins.weights) - 1), bins.weights[:-1], bins.of_cell[:-1]
    masses = np.bincount(of_cell, weights, len(bins)) + 1e-300
    centres = np.bincount(of_cell, weights * places, len(bins)) / masses
    spreads = np.sqrt(np.bincount(of_cell, weights * (places - centres[of_cell]) ** 2, len(bins)) / masses)
    wide = np.flatnonzero(np.bincount(of_cell) > 1)  # a heap says little about its neighbours
    wide = wide[np.unique(centres[wide], return_index=True)[1]]
    for columns, table in model.measured.items():
        if len(wide) > 1 and len(columns) > 1 and column in columns:
            theta = table.theta.reshape([model.sizes[one] for one in columns])
            leans, axis = np.zeros(theta.shape, np.int32), columns.index(column)
            rises = np.gradient(np.moveaxis(theta, axis, -1)[..., wide], centres[wide], axis=-1)
            np.moveaxis(leans, axis, -1)[..., wide] = np.rint(np.clip(rises * spreads[wide], -8, 8) * UNIT)
            yield columns, leans.reshape(-1)
