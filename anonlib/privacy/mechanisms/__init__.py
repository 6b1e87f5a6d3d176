"""Noise for one column, as a table of integer thresholds over 64-bit draws."""

from functools import lru_cache

from anonlib.errors import PolicyError
from anonlib.policy import Column, Grid
from anonlib.privacy.mechanisms.base import Mechanism
from anonlib.privacy.mechanisms.laplace import Laplace
from anonlib.privacy.mechanisms.window import Window, best_width

__all__ = ["MAX_CODES", "Laplace", "Mechanism", "Window", "mechanism_for"]

MAX_CODES = 5_000_001  # with both ends, so that a range of 0 to 50,000 can have cents
MIN_EPSILON = 1e-9


def mechanism_for(column: Column, level: int = 0) -> Mechanism:
    """The noise of `column` for people at privacy `level`. A column with one ε has it at every level."""
    domain = column.domain
    if domain is None or not column.epsilons:
        raise PolicyError(f'Column "{column.name}" needs epsilon, and range or values, to be noised.')
    if domain.size > MAX_CODES:
        raise PolicyError(
            f'Column "{column.name}" has {domain.size:,} possible values, and noise allows {MAX_CODES:,}. '
            "Set a larger step."
        )
    epsilon = column.epsilons[level if len(column.epsilons) > 1 else 0]
    if epsilon < MIN_EPSILON:
        raise PolicyError(f'Column "{column.name}": epsilon must be at least {MIN_EPSILON:g}.')
    if column.mechanism == "optimal" or domain.size == 1:
        width = best_width(domain.size, epsilon) if isinstance(domain, Grid) else 1
        return _window(domain.size, column.blank, epsilon, width)
    step = float(domain.step) if isinstance(domain, Grid) else 1.0
    return _laplace(domain.size, column.blank, epsilon, column.sensitivity, step)


_window = lru_cache(maxsize=1024)(Window)
_laplace = lru_cache(maxsize=1024)(Laplace)
