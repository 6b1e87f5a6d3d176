"""Cutting a range of numbers or dates into the groups that are counted."""

import math
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from anonlib.errors import PolicyError
from anonlib.policy import Grid
from anonlib.util import arrays

MAX_BINS = 100_000
MAX_UNBINNED = 5_000  # a longer range is binned unless the user says how
MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200}


def default_width(grid: Grid, most: int = 25) -> str:
    """The finest round width that gives about `most` bins, or fewer."""
    span = grid.high - grid.low
    if grid.is_date:
        return next((name for name, months in MONTHS.items() if span <= most * 31 * months), "century")
    power = Decimal(1).scaleb((span / most).adjusted())
    return f"{next(power * digit for digit in (1, 2, 5, 10) if span <= most * power * digit):f}"


def edges(name: str, grid: Grid, width: str) -> np.ndarray:
    """The first code of each bin, then `grid.size`. Bins start at multiples of `width`, or with calendar periods."""
    if grid.is_date and width.lower() in MONTHS:
        starts = _period_starts(grid, MONTHS[width.lower()])
    else:
        starts = _multiples(name, grid, width)
    codes = [math.ceil((start - grid.low) / grid.step) for start in starts]
    return np.unique(np.clip([0, *codes, grid.size], 0, grid.size))


def labels(grid: Grid, bin_edges: np.ndarray) -> pa.Array:
    """`20..29` for each bin, and null for missing."""
    firsts, lasts = (_spell(grid, codes) for codes in (bin_edges[:-1], bin_edges[1:] - 1))
    return arrays.texts([*(a if a == b else f"{a}..{b}" for a, b in zip(firsts, lasts, strict=True)), None])


def _spell(grid: Grid, codes: np.ndarray) -> list[str]:
    if grid.is_date:
        return grid.units(codes).astype("datetime64[D]").astype(str).tolist()
    return [f"{(grid.low + code * grid.step).normalize():f}" for code in codes.tolist()]


def _period_starts(grid: Grid, months: int) -> list[Decimal]:
    first, last = np.array([int(grid.low), int(grid.high)], "datetime64[D]").astype("datetime64[M]").astype(int)
    starts = np.arange(first - (first + 1970 * 12) % months, last + 1, months)
    return list(map(Decimal, starts.astype("datetime64[M]").astype("datetime64[D]").astype(int).tolist()))


def _multiples(name: str, grid: Grid, width: str) -> list[Decimal]:
    try:
        size = Decimal(width)
    except InvalidOperation:
        size = Decimal(0)
    if not size.is_finite() or not grid.step <= size < 10**18:
        periods = f" days, or one of {', '.join(MONTHS)}" if grid.is_date else ""
        raise PolicyError(f'The bin of "{name}" must be a width of at least {grid.step:f}{periods}; not "{width}".')
    if (grid.high - grid.low) / size > MAX_BINS:
        raise PolicyError(f'"{name}" would have more than {MAX_BINS:,} bins. Give it a wider bin.')
    origin = grid.low if grid.is_date else Decimal(0)
    first, last = (math.floor((end - origin) / size) for end in (grid.low, grid.high))
    return [origin + multiple * size for multiple in range(first + 1, last + 1)]
