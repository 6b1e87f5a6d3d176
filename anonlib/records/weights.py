"""Reading survey weights, and rounding the means that `kanon` releases in their place."""

import numpy as np

from anonlib import encoding
from anonlib.io.readers import Block
from anonlib.policy import Column, Grid

SIGNIFICANT_DIGITS = 3  # so the weighted total of a class is within 0.5% of the true one


def read(block: Block, column: Column) -> np.ndarray:
    """Each row's weight, which is 0 if it is missing or negative.

    It is not clamped to the column's range, which serves only to bound a person's part in a private result.
    """
    weights = encoding.numbers(block, column)
    return np.where(weights > 0, weights, 0.0)


def fractions(block: Block, column: Column) -> np.ndarray:
    """Each row's weight over the top of its range, clamped to lie from 0 to 1. It is NaN where the weight is missing.

    A row that counts as this fraction of a row moves a private total no more than an unweighted row would.
    """
    assert isinstance(column.domain, Grid)
    weights, top = encoding.numbers(block, column, infinite=True), float(column.domain.high)
    block.notes[column.name, "clamped"] = int(np.count_nonzero((weights < 0) | (weights > top)))
    return np.clip(weights / top, 0, 1)


def rounded(weights: np.ndarray) -> np.ndarray:
    """The weights, rounded to `SIGNIFICANT_DIGITS`."""
    places = SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.where(weights > 0, weights, 1)))
    # Only powers of ten from 1 up are exact as floats, and dividing by one gives the nearest float to the decimal.
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    return np.rint(weights * up / down) * down / up
