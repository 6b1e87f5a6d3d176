"""A quantile and its interval, picked together from each group's exact histogram by permute-and-flip.

A candidate is a bin c with a radius h of 0, 1, 2, 4... bins, and stands for the interval from c - h to c + h. For the
quantile q of a group of weight N, let over(c) = (weight below c) - qN and under(c) = qN - (weight up to c). Neither is
positive at the true quantile. A candidate's loss is the larger of

    max(over(c), under(c), -margin) + penalty · (the number of doublings in h), and
    max(over(c - h), under(c + h)) + margin, leaving out an end of the interval that reaches the end of the range.

Privacy: a row moves each of these terms, and so their maximum, by at most max(q, 1 - q). A person weighs at most n·r
rows in all groups together, so permute-and-flip at scale 2·max(q, 1 - q)·n·r / ε is ε-differentially private.

Coverage: if an interval misses, its nearer end e has over(e) or under(e) above 0, and the loss is that plus `margin`.
The candidate with bin e and the largest radius has that plus only the penalties. For each radius, at most one interval
that misses ends at e, and `margin` makes that candidate 20 times as likely as those together. For an interval that
holds, the second line is the smaller, so asking for an interval costs c little accuracy.
"""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from anonlib.aggregation.plan import Histogram, NoisePlan
from anonlib.aggregation.query import FRACTION_PLACES
from anonlib.privacy import samplers
from anonlib.privacy.noise import MISS_RATE

BIN_WEIGHT_PER_ROW = 2**12  # fixed point, since the rows of a person who has more than r weigh less than 1
FRACTION_UNITS = 10**FRACTION_PLACES  # fixed point for q
LOSS_PER_ROW = BIN_WEIGHT_PER_ROW * FRACTION_UNITS  # so that every loss is an integer
DOUBLING_PENALTY = 1.5  # in scales. A larger one makes needlessly wide intervals rarer, but raises the margin
SHORT_RANGE_BINS = 16  # with so few, even a large group's interval may span the range
CANDIDATES_AT_ONCE = 2**17


def scale_and_margin(histogram: Histogram, fraction: Decimal, plan: NoisePlan, is_total: bool) -> tuple[int, int]:
    """The scale of permute-and-flip and the margin, both in units of loss.

    With totals, the cells get half of the quantile's ε, and the 2^columns - 1 tables of subtotals share the rest.
    """
    tables = 2 ** len(plan.by) - 1 if plan.totals else 0
    epsilon = histogram.epsilon
    if tables:
        epsilon /= 2 * tables if is_total else 2
    sensitivity = Fraction(max(fraction, 1 - fraction)) * LOSS_PER_ROW * plan.groups_per_person * plan.rows_per_group
    scale, radii = math.ceil(2 * sensitivity / epsilon), len(_radii(histogram.bins))
    # One row more makes the interval hold the values on both sides, between which other tools interpolate.
    return scale, LOSS_PER_ROW + math.ceil(scale * (DOUBLING_PENALTY * (radii - 1) + math.log(radii / MISS_RATE)))


def release(
    stream: samplers.Stream,
    weights: np.ndarray,
    is_total: np.ndarray,
    has_people: np.ndarray | None,
    histogram: Histogram,
    plan: NoisePlan,
) -> list[list[pa.Array]]:
    """For each fraction, the columns of the value and the interval's two ends. `weights` is indexed by [group, bin].

    A group that may be empty gets no value. If no noisy count says which groups have people, a group counts as empty
    when its interval spans the whole of a long range.
    """
    picks = np.empty((3, len(histogram.fractions), len(weights)), np.int64)
    step = max(CANDIDATES_AT_ONCE // (histogram.bins * len(_radii(histogram.bins))), 1)
    for place, fraction in enumerate(histogram.fractions):
        for of_totals in (False, True):
            scale, margin = scale_and_margin(histogram, fraction, plan, of_totals)
            groups = np.flatnonzero(is_total == of_totals)
            for start in range(0, len(groups), step):
                some = groups[start : start + step]
                candidates = losses(weights[some], fraction, scale, margin)
                doublings, centre = np.divmod(samplers.permute_and_flip(stream, candidates, scale), histogram.bins)
                radius = _radii(histogram.bins)[doublings]
                picks[:, place, some] = centre, centre - radius, centre + radius
    centre = np.sort(picks[0], axis=0)  # so that no quantile lies below a lower one
    first = np.maximum(np.minimum(picks[1], centre), 0)
    last = np.minimum(np.maximum(picks[2], centre), histogram.bins - 1)
    if has_people is None:
        has_people = (last - first < histogram.bins - 1) | (histogram.bins <= SHORT_RANGE_BINS)
    edges, grid = histogram.edges, histogram.grid
    values = np.where(has_people, (edges[centre] + edges[centre + 1] - 1) // 2, grid.size)
    return [list(map(grid.decode, codes)) for codes in zip(values, edges[first], edges[last + 1] - 1, strict=True)]


def losses(weights: np.ndarray, fraction: Decimal, scale: int, margin: int) -> np.ndarray:
    """The loss of each candidate, as [group, radius · bins + bin]."""
    groups, bins = weights.shape
    upto = np.cumsum(weights, axis=1)
    under = upto[:, -1:] * int(fraction * FRACTION_UNITS) - upto * FRACTION_UNITS
    over = -under - weights * FRACTION_UNITS
    radii = _radii(bins)
    penalties = int(DOUBLING_PENALTY * scale) * np.arange(len(radii))
    result = np.maximum(np.maximum(over, under), -margin)[:, None, :] + penalties[:, None]
    over += margin
    under += margin
    for loss, radius in zip(result.swapaxes(0, 1), radii.tolist(), strict=True):
        if (inner := bins - 1 - radius) > 0:
            np.maximum(loss[:, -inner:], over[:, 1 : inner + 1], out=loss[:, -inner:])
            np.maximum(loss[:, :inner], under[:, radius:-1], out=loss[:, :inner])
    return result.reshape(groups, -1)


def _radii(bins: int) -> np.ndarray:
    """0, 1, 2, 4..., up to one that spans the range from any bin."""
    return np.append(0, 1 << np.arange(max(bins - 2, 0).bit_length() + 1))
