"""Choosing a range of numbers or dates from noisy histograms: a coarse one, and two that refine its cells."""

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
from anonlib.policy import Column, Grid
from anonlib.policy.domain import EPOCH, MAX_CODES
from anonlib.privacy.samplers import Stream

COARSE_SHARE, REFINING_SHARES = Fraction(1, 2), (Fraction(1, 4), Fraction(1, 4))  # of a column's budget
# How often an empty cell may pass for a filled one. The farther a cell lies from the others, the more it would stretch
# the range, so each further cell has a fraction of the chance of the one before, down to the least.
NEXT_CELL_CHANCE, FURTHER_CELL_FRACTION, LEAST_CHANCE = 0.005, 0.1, 1e-7
# A minority may lie far above everyone else, as the few who have a cost lie above those who have none. It is sought in
# runs of this many cells, up to so many cells beyond the others. Noise alone passes for it in about 1 column of 1,000.
MINORITY_WIDTHS, MINORITY_REACH, MINORITY_CHANCE = (1, 2, 4, 8), 24, 1.5e-5
FULL_PART_CHANCE = 1e-4  # a cell is cut into parts that, if evenly filled, pass the ceiling for this chance
EMPTY_PART_CHANCE = 0.02  # that any empty part of a cell passes for a filled one
NEIGHBOUR_CHANCE = 0.1  # that the empty part next to a filled one does
BLANK_CHANCE = 1e-3  # that a column gets `blank` although no cell is empty
TAIL_FACTOR = 8  # a tail's decay is read between the points with one and with this many thresholds of people beyond
MAX_GROWTH = 3  # of the distance to the end, for each TAIL_FACTOR times fewer people beyond it
END_PRECISION = 20  # an end is rounded outwards by at most about this fraction of the range


@dataclass(frozen=True)
class Density:
    """The estimated votes in neighbouring cells. Cell i runs from `edges[i]` to below `edges[i + 1]`, in units."""

    edges: np.ndarray
    votes: np.ndarray

    def mirrored(self) -> "Density":
        return Density(-self.edges[::-1], self.votes[::-1])

    def point_with(self, votes_above: float) -> float:
        """The value that has this many votes above it."""
        above = np.append(np.cumsum(self.votes[::-1])[::-1], 0)
        return float(np.interp(-votes_above, -above, self.edges))


def choose_range(
    column: Column, exact: Histogram, allowance: Allowance, stream: Stream, tail_steps: int, needs_amounts: bool
) -> dict[str, Any] | None:
    """The policy keys of the column's domain, or None if no cell is clear of the noise.

    With `needs_amounts`, it is also None if only zero is clear. Any other values are then hidden by the noise, and
    clamping them would give a sum of about 0 with a narrow interval.

    A tail has too few people to show through the noise, so the range is extended past the last clear cell. If a cell
    needs t people to be clear, the range aims to leave t / TAIL_FACTOR ** `tail_steps` people outside.
    """
    assert isinstance(column.domain, Grid)
    scale, coarse = Scale.of(column.domain), allowance.part(COARSE_SHARE)

    # One histogram over the whole public scale finds the cells that hold people.
    first, last = (scale.keys_of_units(np.array(scale.limits, float)) >> KEY_BITS).tolist()
    starts = np.arange(first, last + 2) * KEYS_PER_CELL
    noisy = coarse.measure(stream, np.append(_counts_between(exact, starts), exact.empty), exact.votes)
    cells = _clear_cells(noisy[:-1], coarse, exact.votes)
    if not len(cells):
        return None
    if not scale.is_date:
        cells = np.append(cells, _minority_above(cells[-1], noisy[:-1], coarse, exact.votes))
    visible = coarse.noise_ceiling(NEXT_CELL_CHANCE, exact.votes)
    is_only_zero = not scale.is_date and starts[cells].tolist() == [0]
    if needs_amounts and is_only_zero and visible > exact.votes:
        return None

    # Two finer ones find where the people lie within those cells.
    counts = np.zeros(len(starts) - 1)
    counts[cells] = noisy[cells]
    keys, counts = starts[cells[0] : cells[-1] + 2], counts[cells[0] : cells[-1] + 1]
    for share in REFINING_SHARES:
        keys, counts = _refine(exact, scale, keys, counts, allowance.part(share), stream)
    density = Density(scale.first_units(keys), counts)

    # The rest uses noisy counts alone: extend each end along its tail.
    steps = min(tail_steps, math.log(max(visible / exact.votes, 1), TAIL_FACTOR))  # never aim below one person
    low, high = -_end(density.mirrored(), visible, steps), _end(density, visible, steps) - 1
    if not scale.is_date:  # a range crosses 0 only if people were seen on both sides
        if density.edges[0] >= 0:
            low = max(low, 0)
        if density.edges[-1] <= 1:
            high = min(high, 0)
    is_blank = noisy[-1] >= coarse.noise_ceiling(BLANK_CHANCE, exact.votes)
    return _written(column, scale, low, high) | ({"blank": True} if is_blank else {})


def _counts_between(exact: Histogram, starts: np.ndarray) -> np.ndarray:
    """The exact votes for the keys from each of `starts` to below the next."""
    return np.diff(np.append(0, np.cumsum(exact.counts))[np.searchsorted(exact.keys, starts)])


def _clear_cells(noisy: np.ndarray, allowance: Allowance, votes: int) -> np.ndarray:
    """The cells that are clear of the noise, found by walking outwards from the fullest one."""
    thresholds, chance = [], NEXT_CELL_CHANCE
    while chance > LEAST_CHANCE:
        thresholds.append(allowance.noise_ceiling(chance, votes))
        chance *= FURTHER_CELL_FRACTION
    thresholds.append(allowance.noise_ceiling(LEAST_CHANCE, votes))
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


def _minority_above(last: int, noisy: np.ndarray, allowance: Allowance, votes: int) -> np.ndarray:
    """The filled cells of the run above cell `last` whose total stands out most from the noise, if any run does.

    Such people can make up most of a sum, although each of their cells is too thin to be clear by itself.
    """
    above, noise = noisy[last + 1 : last + 1 + MINORITY_REACH], allowance.noise(votes)
    widths = [width for width in MINORITY_WIDTHS if width <= len(above)]
    ceilings = noise.half_width([float(noise.scale)], np.array(widths, int), 2 * MINORITY_CHANCE)
    best, run = 1.0, np.zeros(0, int)
    for width, ceiling in zip(
        widths, np.maximum(ceilings, allowance.noise_ceiling(MINORITY_CHANCE, votes)), strict=True
    ):
        totals = np.convolve(above, np.ones(width), "valid")
        if totals.max() / ceiling > best:
            best, run = totals.max() / ceiling, totals.argmax() + np.arange(width)
    return last + 1 + run[above[run] > 0]


def _refine(
    exact: Histogram, scale: Scale, keys: np.ndarray, counts: np.ndarray, allowance: Allowance, stream: Stream
) -> tuple[np.ndarray, np.ndarray]:
    """Cut each cell into as many parts as its people can fill, count again, and drop the empty parts at both ends.

    Without this, all years of birth would share the cell from 1024 to 2047. Cell i has the keys from `keys[i]` to below
    `keys[i + 1]`, and the result has the same form.
    """
    widths = np.diff(keys)
    doublings = np.log2(np.clip(counts / allowance.noise_ceiling(FULL_PART_CHANCE, exact.votes), 1, widths)).astype(int)
    cuts = [
        np.linspace(key, key + width, 2**times + 1) for key, width, times in zip(keys, widths, doublings, strict=False)
    ]
    finer = np.unique(np.concatenate(cuts).astype(np.int64))
    finer = finer[np.append(np.diff(scale.first_units(finer)) > 0, True)]  # small whole numbers use few of the keys
    noisy = allowance.measure(stream, _counts_between(exact, finer), exact.votes)

    cell = np.searchsorted(keys, finer[:-1], "right") - 1
    thresholds = np.array(
        [allowance.noise_ceiling(EMPTY_PART_CHANCE / 2**times, exact.votes) for times in range(KEY_BITS + 1)]
    )
    is_clear = (noisy >= thresholds[doublings[cell]]) & (doublings[cell] > 0)
    # A tail fades gradually, so a part also counts if it is likely filled and such parts join it to a clear one.
    is_likely = noisy >= allowance.noise_ceiling(NEIGHBOUR_CHANCE, exact.votes)
    run = np.cumsum(~is_likely)
    votes = np.where(is_likely & np.isin(run, run[is_clear]) & (doublings[cell] > 0), noisy, 0.0)
    # A cell that was not cut, or has no clear part, keeps its earlier count.
    has_none = np.bincount(cell, votes, len(counts))[cell] == 0
    votes[has_none] = (counts[cell] / np.bincount(cell)[cell])[has_none]
    filled = np.flatnonzero(votes)
    return finer[filled[0] : filled[-1] + 2], votes[filled[0] : filled[-1] + 1]


def _end(density: Density, visible: float, steps: float) -> int:
    """The upper edge of the range, with the tail extrapolated as a power law of the distance from the lower edge.

    Where many people lie close to the last edge, as at the top of a scale from 0 to 10, that adds nothing.
    """
    origin, total = float(density.edges[0]), density.votes.sum()
    inner = density.point_with(min(TAIL_FACTOR * visible, total / 2)) - origin
    outer = density.point_with(min(visible, total / 2 / TAIL_FACTOR)) - origin
    return max(int(density.edges[-1]), round(origin + outer * min(outer / inner, MAX_GROWTH) ** steps))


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
