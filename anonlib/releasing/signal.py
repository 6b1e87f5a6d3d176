"""How much of a table gets through its noise. It needs no data, so `release` and the audit judge alike."""

import math
from collections.abc import Sequence

import numpy as np

from anonlib.privacy.mechanisms import Mechanism

NEXT_TO_NOTHING = 0.1  # of a column, on average
LEAST_SIGNAL = 25  # kept * sqrt(rows). Below it, a share of the people is known to no better than about 4 points
USELESS = "This release is useless for most studies: it keeps next to nothing of the original."


def kept_by(mechanism: Mechanism) -> float:
    """From 0 to 1: how far apart the noise leaves the lowest and the highest value, as a difference of chances."""
    if mechanism.size < 2:
        return 0.0
    ends, edges = np.array([[0], [mechanism.size - 1]]), np.array([1, mechanism.size // 2])
    lowest, highest = mechanism.below(ends, edges)
    return float(np.abs(lowest - highest).max())


def is_useless(kept: Sequence[float], rows: int) -> bool:
    """Whether columns that keep these shares leave next to nothing of a row, and too few rows to make up for that."""
    mean = sum(kept) / len(kept)
    return mean < NEXT_TO_NOTHING and mean * math.sqrt(rows) < LEAST_SIGNAL
