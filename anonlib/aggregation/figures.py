"""The last reducer's work: noise on each exact total, once, then figures and intervals from the noisy totals alone."""

import hashlib
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation import noise
from anonlib.aggregation.query import Measure, NoisePlan, Share, outcomes
from anonlib.aggregation.tally import LIMB, Tally, carry
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.util import arrays


class Figure(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def release(wide: Tally, plan: NoisePlan, keys: Keys, label: object) -> pa.Table:
    """The result, from the limbs of every group's totals. `label` must tell this query from any other."""
    wide = _in_order(wide, plan)
    exact = list(zip(wide.amounts[::2], wide.amounts[1::2], strict=True))
    for high, low in exact:
        high[:], low[:] = carry(high, low)
    stream = samplers.Stream(keys.prf("aggregate noise", label, _fingerprint(wide)))

    def noisy(position: int, share: Share) -> np.ndarray:
        high, low = exact[position]
        high, low = carry(high, low + samplers.discrete_laplace(stream, share.scale, len(low)))
        return high * 2.0**LIMB + low  # a function of the noisy integer, so its rounding tells nothing more

    people = noisy(0, plan.people) if plan.people else None
    rows = noisy(1, plan.rows) if plan.rows else None
    splits = [
        [noisy(2 + 3 * position + part, measure.share) for part in range(measure.totals)]
        for position, measure in enumerate(plan.measures)
    ]

    count = _count(plan, people, rows, splits)
    figures = [count] if plan.count and count else []
    figures += [_sum(measure, split) for measure, split in zip(plan.measures, splits, strict=True) if measure.sum]
    figures += [_mean(measure, split) for measure, split in zip(plan.measures, splits, strict=True) if measure.mean]
    chosen = _chosen(plan, len(wide), people, count)
    columns = _keys(wide.groups_of(chosen, []), plan, decode=True)
    columns += [arrays.to_arrow(values[chosen]) for figure in figures for values in figure]
    return pa.Table.from_arrays(columns, names=plan.header)


def _in_order(wide: Tally, plan: NoisePlan) -> Tally:
    """The groups sorted by key, so that row order does not show. Public groups are included even if empty."""
    if plan.people:
        table = pa.Table.from_arrays(_keys(wide, plan, decode=False), names=[str(i) for i in range(len(plan.by))])
        return wide.take(arrays.to_numpy(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])))
    amounts = np.zeros((len(wide.amounts), plan.codes), np.int64)
    for every, some in zip(amounts, wide.amounts, strict=True):
        every[wide.codes] = some
    return Tally(np.arange(plan.codes), [], list(amounts))


def _keys(groups: Tally, plan: NoisePlan, decode: bool) -> list[pa.Array]:
    """The `by` columns, as values or as codes."""
    cells = {column.name: texts for column, texts in zip(plan.uncoded, groups.texts, strict=True)}
    rest = groups.codes.astype(np.int64)
    for column in reversed(plan.coded):
        rest, codes = np.divmod(rest, outcomes(column))
        cells[column.name] = column.domain.decode(codes) if decode and column.domain else arrays.to_arrow(codes)
    return [cells[column.name] for column in plan.by]


def _fingerprint(groups: Tally) -> str:
    """A digest of all the totals, to key the noise.

    Under a fixed key and release id, shared draws would cancel between two runs and bare the change in a total. Keying
    each group by its own totals would still show which groups changed, so one change anywhere redraws them all.
    """
    digest = hashlib.sha256(groups.codes.astype("<i8").data)
    for texts in groups.texts:
        offsets, data = arrays.text_buffers(texts.fill_null(arrays.text("")))
        digest.update(np.diff(offsets).astype("<i4").data)
        digest.update(data[offsets[0] : offsets[-1]].data)
    for limb in groups.amounts:
        digest.update(limb.astype("<i8", copy=False).data)
    return digest.hexdigest()


def _chosen(plan: NoisePlan, groups: int, people: np.ndarray | None, count: Figure | None) -> np.ndarray:
    """The groups that pass the threshold; of those, the N with the largest noisy counts."""
    chosen = np.arange(groups) if people is None else np.flatnonzero(people >= (plan.threshold or 0))
    if plan.max_groups is None:
        return chosen
    assert count is not None
    ranked = chosen[np.argsort(-count.value[chosen], kind="stable")]
    if len(ranked) > plan.max_groups:
        _allow_for_luck(count, count.value[ranked[plan.max_groups]] + 1)
    return np.sort(ranked[: plan.max_groups])


def _allow_for_luck(count: Figure, cut: int) -> None:
    """Widen the intervals of groups that barely made a cut: they may be small groups that drew high noise.

    For noise Z, P(Z > a + d | Z > a) <= P(Z > d | Z > 0), so extending these intervals down to 0 keeps coverage at 95%
    among the groups that are released.
    """
    near = count.low <= cut
    count.low[near] = np.minimum(count.low[near], 0)


def _count(
    plan: NoisePlan, people: np.ndarray | None, rows: np.ndarray | None, splits: list[list[np.ndarray]]
) -> Figure | None:
    """The count of rows where the plan has one, else of people, else None."""
    if rows is not None and plan.rows:
        return _whole(rows, noise.reach(plan.rows.scale))
    if plan.measures and plan.measures[0].totals == 3:
        weights = [1 / measure.width / len(splits) for measure in plan.measures]
        scales = [float(measure.share.scale) * weight for measure, weight in zip(plan.measures, weights, strict=True)]
        counts = [np.sum(split, axis=0) * weight for split, weight in zip(splits, weights, strict=True)]
        return _whole(np.sum(counts, axis=0), noise.reach_of_sum(3 * scales))
    if people is not None and plan.people:
        count = _whole(people, noise.reach(plan.people.scale))
        _allow_for_luck(count, plan.threshold or 0)
        return count
    return None


def _whole(noisy: np.ndarray, reach: float) -> Figure:
    value = np.rint(noisy)
    ends = np.minimum(np.ceil(noisy - reach), value), np.maximum(np.floor(noisy + reach), value)
    return Figure(value.astype(np.int64), ends[0].astype(np.int64), ends[1].astype(np.int64))


def _sum(measure: Measure, split: list[np.ndarray]) -> Figure:
    # Each value is origin + ticks, and (ticks from below + ticks from above) / width counts the values.
    per_tick = float(measure.origin) / measure.width
    weights = [measure.tick + per_tick, per_tick][: len(split)]
    value = np.sum([weight * total for weight, total in zip(weights, split, strict=False)], axis=0)
    reach = noise.reach_of_sum([abs(weight) * float(measure.share.scale) for weight in weights])
    places = max(0, min(measure.places, 2 - math.floor(math.log10(reach))))
    return _rounded(Figure(value, value - reach, value + reach), places)


def _mean(measure: Measure, split: list[np.ndarray]) -> Figure:
    """The mean and its interval. Write mean = origin + width · (1/2 + u), with |u| <= 1/2.

    The interval is Fieller's: all u with |(1/2 - u) · below - (1/2 + u) · above| <= r(u). At the true u the left side
    is pure noise, whose 95% bound r(u) is sqrt(middle + rise · u²) to within half a percent.
    """
    below, above = (total / float(measure.share.scale) for total in split[:2])
    middle = (1.005 * noise.reach_of_sum([0.5, 0.5])) ** 2
    rise = 4 * ((1.005 * noise.reach_of_sum([1.0])) ** 2 - middle)
    size, lean = below + above, (below - above) / 2
    known = size > math.sqrt(rise)  # otherwise the group may hold no values, and the mean could be anywhere
    curve = np.where(known, size**2 - rise, 1)
    root = np.sqrt(middle * curve + rise * lean**2)
    below, above = np.maximum(below, 0), np.maximum(above, 0)
    offsets = (
        np.divide(below - above, 2 * (below + above), out=np.zeros(len(size)), where=below + above > 0),
        np.where(known, (lean * size - root) / curve, -0.5),
        np.where(known, (lean * size + root) / curve, 0.5),
    )
    means = Figure(*(float(measure.origin) + measure.width * measure.tick * (0.5 + u) for u in offsets))
    ends = float(measure.grid.low), float(measure.grid.high)
    return Figure(*(np.clip(values, *ends) for values in _rounded(means, max(0, measure.places - 2))))


def _rounded(figure: Figure, places: int) -> Figure:
    """`figure` rounded to `places`, to drop digits that are all noise. Ends round outwards; + 0.0 turns -0 into 0."""
    unit = 10.0**places
    ways = np.rint, np.floor, np.ceil
    return Figure(*(way(values * unit) / unit + 0.0 for way, values in zip(ways, figure, strict=True)))
