"""The range of numbers or dates, from two noisy histograms: a coarse one, and a closer look at its cells."""

import datetime
import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from anonlib.domains.allowance import Allowance
from anonlib.domains.counting import Histogram
from anonlib.domains.scales import KEY_BITS, KEYS_PER_CELL, Scale
from anonlib.policy.columns import EPOCH, MAX_CODES
from anonlib.privacy.samplers import Stream
from anonlib.schema import Column, Grid

COARSE_SHARE = Fraction(3, 5)  # of a column's budget; the closer look gets the rest
# How often an empty cell may pass for a filled one. The farther a cell lies from the others, the more it would stretch
# the range, so each further cell has a fraction of the chance of the one before, down to the least.
NEXT_CELL_CHANCE, FURTHER_CELL_FRACTION, LEAST_CHANCE = 0.005, 0.1, 1e-7
FINE_CELL_CHANCE = 1e-4
BLANK_CHANCE = 1e-3
TAIL_FACTOR = 8  # a tail's decay is read between the points with one and with this many thresholds of people beyond
MOST_GROWTH = 3  # of the distance to the end, for each TAIL_FACTOR times fewer people beyond it
END_PRECISION = 20  # an end is rounded outwards by at most about this fraction of the range


@dataclass(frozen=True)
class Density:
    """The estimated votes in neighbouring cells. Cell i runs from `edges[i]` to below `edges[i + 1]`, in units."""

    edges: np.ndarray
    votes: np.ndarray

    def mirrored(self) -> "Density":
        return Density(-self.edges[::-1], self.votes[::-1])

    def point_with(self, votes_above: float) -> float:
        above = np.append(np.cumsum(self.votes[::-1])[::-1], 0)
        return float(np.interp(-votes_above, -above, self.edges))


def choose_range(
    column: Column, exact: Histogram, allowance: Allowance, stream: Stream, tail_steps: int
) -> dict[str, Any] | None:
    """The policy keys of the column's domain, or None if no cell is clear of the noise.

    A tail has too few people to show, so the range runs on past the last clear cell. It aims to leave
    TAIL_FACTOR ** `tail_steps` times fewer people outside than a cell needs to be clear.
    """
    assert isinstance(column.domain, Grid)
    scale, coarse = Scale.of(column.domain), allowance.part(COARSE_SHARE)
    first, last = (scale.keys_of_units(np.array(scale.limits, float)) >> KEY_BITS).tolist()
    starts = np.arange(first, last + 2) * KEYS_PER_CELL
    noisy = coarse.measure(stream, np.append(_counts_between(exact, starts), exact.empty), exact.votes)
    cells = _clear_cells(noisy[:-1], coarse, exact.votes)
    if not len(cells):
        return None
    counts = np.zeros(len(starts) - 1)
    counts[cells] = noisy[cells]
    span = slice(cells[0], cells[-1] + 1)
    density = _closer_look(exact, scale, starts[span], counts[span], allowance.part(1 - COARSE_SHARE), stream)

    visible = coarse.clear(NEXT_CELL_CHANCE, exact.votes)
    steps = min(tail_steps, math.log(max(visible / exact.votes, 1), TAIL_FACTOR))  # never aim below one person
    low, high = -_end(density.mirrored(), visible, steps), _end(density, visible, steps) - 1
    if not scale.is_date:  # a range crosses 0 only if people were seen on both sides
        low, high = max(low, 0) if density.edges[0] >= 0 else low, min(high, 0) if density.edges[-1] <= 1 else high
    is_blank = noisy[-1] >= coarse.clear(BLANK_CHANCE, exact.votes)
    return _written(column, scale, low, high) | ({"blank": True} if is_blank else {})


def _counts_between(exact: Histogram, starts: np.ndarray) -> np.ndarray:
    """The exact votes for the keys from each of `starts` to below the next."""
    return np.diff(np.append(0, np.cumsum(exact.counts))[np.searchsorted(exact.keys, starts)])


def _clear_cells(noisy: np.ndarray, allowance: Allowance, votes: int) -> np.ndarray:
    """The cells that are clear of the noise, found by walking outwards from the fullest one."""
    thresholds, chance = [], NEXT_CELL_CHANCE
    while chance > LEAST_CHANCE:
        thresholds.append(allowance.clear(chance, votes))
        chance *= FURTHER_CELL_FRACTION
    thresholds.append(allowance.clear(LEAST_CHANCE, votes))
    fullest = int(noisy.argmax())
    if noisy[fullest] < thresholds[-1]:
        return np.zeros(0, int)
    clear = [fullest]
    candidates = np.flatnonzero(noisy >= thresholds[0])
    for outwards in (candidates[candidates > fullest], candidates[candidates < fullest][::-1]):
        last = fullest
        for cell in outwards.tolist():
            if noisy[cell] >= thresholds[min(abs(cell - last), len(thresholds)) - 1]:
                clear.append(last := cell)
    return np.sort(clear)


def _closer_look(
    exact: Histogram, scale: Scale, starts: np.ndarray, counts: np.ndarray, allowance: Allowance, stream: Stream
) -> Density:
    """Cut each coarse cell into as many parts as its people can fill, and count again.

    Without this, all years of birth would share the cell from 1024 to 2047.
    """
    threshold = allowance.clear(FINE_CELL_CHANCE, exact.votes)
    parts = 2 ** np.clip(np.log2(np.maximum(counts / (2 * threshold), 1)).astype(int), 0, KEY_BITS)
    cuts = [
        start + np.arange(0, KEYS_PER_CELL, KEYS_PER_CELL // many) for start, many in zip(starts, parts, strict=True)
    ]
    keys = np.append(np.concatenate(cuts), starts[-1] + KEYS_PER_CELL)
    edges = scale.first_units(keys)
    is_wide = np.append(np.diff(edges) > 0, True)  # among small numbers, most keys belong to no whole number
    keys, edges = keys[is_wide], edges[is_wide]
    noisy = allowance.measure(stream, _counts_between(exact, keys), exact.votes)
    votes = np.where(noisy >= threshold, noisy, 0.0)

    # A coarse cell with no clear part keeps its coarse count, spread over all its parts.
    coarse = np.searchsorted(starts, keys[:-1], "right") - 1
    has_none = np.bincount(coarse, votes, len(starts))[coarse] == 0
    votes[has_none] = (counts[coarse] / np.bincount(coarse)[coarse])[has_none]
    filled = np.flatnonzero(votes)
    return Density(edges[filled[0] : filled[-1] + 2], votes[filled[0] : filled[-1] + 1])


def _end(density: Density, visible: float, steps: float) -> int:
    """The upper edge of the range. The tail is taken to go on as a power law of the distance from the lower edge.

    Where many people lie close to the last edge, as at the top of a scale from 0 to 10, that adds nothing.
    """
    origin, total = float(density.edges[0]), density.votes.sum()
    inner = density.point_with(min(TAIL_FACTOR * visible, total / 2)) - origin
    outer = density.point_with(min(visible, total / 2 / TAIL_FACTOR)) - origin
    return max(int(density.edges[-1]), round(origin + outer * min(outer / inner, MOST_GROWTH) ** steps))


def _written(column: Column, scale: Scale, low: int, high: int) -> dict[str, Any]:
    """`range` and `step` for these ends in units. A top- or bottom-coded end is part of the kind, and stays."""
    assert isinstance(column.domain, Grid)
    unit = 1 if scale.is_date else round_down(max((high - low) / END_PRECISION, 1))
    step = 10 ** max(math.ceil(math.log10(max(high - low + 2 * unit, 1) / (MAX_CODES - 1))), 0)
    least, most = (int(limit / unit) * unit for limit in scale.limits)
    low, high = max(low // unit * unit, least), min(-(-high // unit) * unit, most)
    if column.bottom_coded:
        low = int(column.domain.low.scaleb(scale.places))
    if column.top_coded:
        high = int(column.domain.high.scaleb(scale.places))
    if low >= high:  # everyone has one value, and a range needs two
        low, high = (high - 1, high) if column.top_coded or high == most else (low, low + 1)
    first, last, width = (Decimal(units).scaleb(-scale.places) for units in (low, high, step))
    return written_range(Grid(first, last, width, scale.is_date))


def written_range(grid: Grid) -> dict[str, Any]:
    """The policy keys `range` and `step`, as JSON values."""

    def number(value: Decimal) -> int | float:
        return int(value) if value == int(value) else float(value)

    if grid.is_date:
        return {"range": [(EPOCH + datetime.timedelta(int(day))).isoformat() for day in (grid.low, grid.high)]}
    return {"range": [number(grid.low), number(grid.high)], "step": number(grid.step)}


def round_down(most: float) -> int:
    """The last of 1, 2, 5, 10, 20, ... that is not above `most`."""
    power = 10 ** math.floor(math.log10(most))
    return max(digit * power for digit in (1, 2, 5) if digit * power <= most)
