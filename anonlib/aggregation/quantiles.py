"""A quantile and its interval, picked together from each group's exact histogram by permute-and-flip.

A candidate is a bin c and a reach h of 0, 1, 2, 4... bins. For the fraction q of a group of weight N, let
over(c) = (weight below c) - qN and under(c) = qN - (weight up to c). Neither is positive at the true quantile.
The loss is

    max(over(c), under(c), -margin) + a toll for each doubling of h, or, if it is larger,
    max(over(c - h), under(c + h)) + margin, where an end of the interval that reaches the range's end is left out.

Privacy: a row moves each of these terms, and so their maximum, by at most max(q, 1 - q). A person weighs at most n·r
rows in all groups together, so permute-and-flip at scale 2·max(q, 1 - q)·n·r / ε is ε-differentially private.

Coverage: if an interval misses, its nearer end e has over(e) or under(e) above 0, and the loss is `margin` more. The
candidate of bin e and the longest reach has a loss of only all tolls more. At most one miss of each reach ends at e,
and `margin` makes that candidate 20 times as likely as those together. Where an interval holds, the second line does
not bind, so the interval takes little from the accuracy of c.
"""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from anonlib.aggregation.plan import Histogram, NoisePlan
from anonlib.aggregation.query import FRACTION_PLACES
from anonlib.privacy import samplers
from anonlib.privacy.noise import MISS

WEIGHT = 2**12  # of a row in a histogram; the rows of a person who has more than r weigh less
PARTS = 10**FRACTION_PLACES
ROW = WEIGHT * PARTS  # in losses
TOLL = 1.5  # in scales. More makes a needlessly long reach rarer, but needs a larger margin
SHORT_RANGE = 16  # bins; even a large group may get an interval over all of so few
CHUNK = 2**17  # candidates at once


def scale_and_margin(histogram: Histogram, fraction: Decimal, plan: NoisePlan, is_total: bool) -> tuple[int, int]:
    """With totals, the cells get half of ε, and the tables of totals share the rest."""
    tables = 2 ** len(plan.by) - 1 if plan.totals else 0
    epsilon = histogram.epsilon / (1 if not tables else 2 * tables if is_total else 2)
    moved = Fraction(max(fraction, 1 - fraction)) * ROW * plan.groups_per_person * plan.rows_per_group
    scale, reaches = math.ceil(2 * moved / epsilon), len(_reaches(histogram.bins))
    # One row more makes the interval hold the values on both sides, between which other tools interpolate.
    return scale, ROW + math.ceil(scale * (TOLL * (reaches - 1) + math.log(reaches / MISS)))


def release(
    stream: samplers.Stream,
    weights: np.ndarray,
    is_total: np.ndarray,
    has_people: np.ndarray | None,
    histogram: Histogram,
    plan: NoisePlan,
) -> list[list[pa.Array]]:
    """The value and the two ends, for each fraction. `weights` has a row for each group and a column for each bin.

    A group that may be empty gets no value. Without a noisy count to say which `has_people`, the sign of that is an
    interval over the whole of a long range.
    """
    picks = np.empty((3, len(histogram.fractions), len(weights)), np.int64)
    step = max(CHUNK // (histogram.bins * len(_reaches(histogram.bins))), 1)
    for place, fraction in enumerate(histogram.fractions):
        for kind in (False, True):
            scale, margin = scale_and_margin(histogram, fraction, plan, kind)
            groups = np.flatnonzero(is_total == kind)
            for start in range(0, len(groups), step):
                some = groups[start : start + step]
                candidates = losses(weights[some], fraction, scale, margin)
                doublings, centre = np.divmod(samplers.permute_and_flip(stream, candidates, scale), histogram.bins)
                reach = _reaches(histogram.bins)[doublings]
                picks[:, place, some] = centre, centre - reach, centre + reach
    centre = np.sort(picks[0], axis=0)  # so that no quantile lies below a lower one
    first = np.maximum(np.minimum(picks[1], centre), 0)
    last = np.minimum(np.maximum(picks[2], centre), histogram.bins - 1)
    if has_people is None:
        has_people = (last - first < histogram.bins - 1) | (histogram.bins <= SHORT_RANGE)
    edges, grid = histogram.edges, histogram.grid
    values = np.where(has_people, (edges[centre] + edges[centre + 1] - 1) // 2, grid.size)
    return [list(map(grid.decode, codes)) for codes in zip(values, edges[first], edges[last + 1] - 1, strict=True)]


def losses(weights: np.ndarray, fraction: Decimal, scale: int, margin: int) -> np.ndarray:
    """For each group, of every bin with the first reach, then with the next."""
    groups, bins = weights.shape
    upto = np.cumsum(weights, axis=1)
    under = upto[:, -1:] * int(fraction * PARTS) - upto * PARTS
    over = -under - weights * PARTS
    reaches = _reaches(bins)
    tolls = int(TOLL * scale) * np.arange(len(reaches))
    result = np.maximum(np.maximum(over, under), -margin)[:, None, :] + tolls[:, None]
    over += margin
    under += margin
    for loss, reach in zip(result.swapaxes(0, 1), reaches.tolist(), strict=True):
        if (inner := bins - 1 - reach) > 0:
            np.maximum(loss[:, -inner:], over[:, 1 : inner + 1], out=loss[:, -inner:])
            np.maximum(loss[:, :inner], under[:, reach:-1], out=loss[:, :inner])
    return result.reshape(groups, -1)


def _reaches(bins: int) -> np.ndarray:
    """The last one spans the range from any bin."""
    return np.append(0, 1 << np.arange(max(bins - 2, 0).bit_length() + 1))
