"""The last reducer's work: noise on each exact total, once, and from that the released table."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation import margins, quantiles
from anonlib.aggregation.estimates import Figure, NoisyTotals, allow_for_luck
from anonlib.aggregation.noise import Share
from anonlib.aggregation.plan import MAX_GROUPS, NoisePlan, outcomes
from anonlib.aggregation.tally import LIMB, Tally, carry, number_groups, without_bins
from anonlib.errors import InputError
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.util import arrays


def release(wide: Tally, plan: NoisePlan, keys: Keys, label: object) -> pa.Table:
    """The result, from the limbs of every group's totals. `label` must tell this query from any other."""
    for high, low in zip(wide.amounts[::2], wide.amounts[1::2], strict=True):
        high[:], low[:] = carry(high, low)
    groups, bins = without_bins(wide, plan)
    groups = _in_order(groups, plan)
    exact = [groups, _sorted(bins, [arrays.to_arrow(bins.codes), *bins.texts])] if plan.histograms else [groups]
    stream = samplers.Stream(keys.prf("aggregate noise", label, *map(_fingerprint, exact)))
    noisy = _add_noise(groups, plan, stream)

    count = noisy.count()
    if plan.totals and count:
        value = margins.consistent(count.value[~margins.is_total(plan.shape)], plan.shape)
        count = Figure(value, np.clip(count.low, 0, value), np.maximum(count.high, value))
    chosen = _chosen(noisy, count)
    if not plan.totals:
        groups = groups.groups_of(chosen, [])
    ranked = _quantiles(bins, groups, plan, stream)
    columns = _keys_with_totals(plan) if plan.totals else _keys(groups, plan, decode=True)
    for output in plan.outputs:
        if output.kind == "quantile":
            columns += ranked[output.source][output.fraction]
        else:
            figure = count if count and output.kind == "count" else noisy.figure(output)
            columns += [arrays.to_arrow(values[chosen]) for values in figure]
    return pa.Table.from_arrays(columns, names=plan.header)


def _add_noise(groups: Tally, plan: NoisePlan, stream: samplers.Stream) -> NoisyTotals:
    def noisy(position: int, share: Share) -> np.ndarray:
        high, low = groups.amounts[2 * position : 2 * position + 2]
        high, low = carry(high, low + share.draw(stream, len(low)))
        return _all_rows(high * 2.0**LIMB + low, plan)  # the noise is in, so the float's rounding tells nothing more

    people = noisy(0, plan.people) if plan.people else None
    rows = noisy(1, plan.rows) if plan.rows else None
    splits, position = [], 2
    for measure in plan.measures:
        splits.append([noisy(position + part, measure.share) for part in range(measure.totals)])
        position += len(measure.parts) + 1
    return NoisyTotals(plan, _all_rows(np.ones(len(groups), np.int64), plan), people, rows, splits)


def _all_rows(cells: np.ndarray, plan: NoisePlan) -> np.ndarray:
    return margins.extended(cells, plan.shape) if plan.totals else cells


def _quantiles(bins: Tally, groups: Tally, plan: NoisePlan, stream: samplers.Stream) -> list[list[list[pa.Array]]]:
    """For each histogram and fraction, the columns of the released `groups` and of their totals."""
    if not plan.histograms:
        return []
    if len(groups) * plan.slots > MAX_GROUPS:
        raise InputError(f"Quantiles of over {MAX_GROUPS // plan.slots:,} groups are too many. Group by fewer columns.")
    codes, slots = np.divmod(bins.codes.astype(np.int64), plan.slots)
    texts = [pa.concat_arrays(both) for both in zip(groups.texts, bins.texts, strict=True)]
    numbers, distinct = number_groups(Tally(np.append(groups.codes.astype(np.int64), codes), texts, []))
    places = np.full(distinct, len(groups))  # a spare row takes the bins of withheld groups
    places[numbers[: len(groups)]] = np.arange(len(groups))
    weights = np.zeros((len(groups) + 1, plan.slots), np.int64)
    weights[places[numbers[len(groups) :]], slots] = (bins.amounts[0] << LIMB) + bins.amounts[1]
    weights = _all_rows(weights[:-1], plan)
    is_total = margins.is_total(plan.shape) if plan.totals else np.zeros(len(groups), bool)
    starts = np.cumsum([1, *(histogram.bins for histogram in plan.histograms)]).tolist()
    return [
        quantiles.release(stream, weights[:, start : start + histogram.bins], is_total, histogram, plan)
        for start, histogram in zip(starts, plan.histograms, strict=False)
    ]


def _in_order(wide: Tally, plan: NoisePlan) -> Tally:
    """The groups sorted by key, so that row order does not show. Public groups are included even if empty."""
    if plan.people:
        return _sorted(wide, _keys(wide, plan, decode=False))
    amounts = np.zeros((len(wide.amounts), plan.codes), np.int64)
    for every, some in zip(amounts, wide.amounts, strict=True):
        every[wide.codes] = some
    return Tally(np.arange(plan.codes), [], list(amounts))


def _sorted(records: Tally, keys: Sequence[pa.Array]) -> Tally:
    table = pa.Table.from_arrays(keys, names=[str(place) for place in range(len(keys))])
    return records.take(arrays.to_numpy(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])))


def _keys(groups: Tally, plan: NoisePlan, decode: bool) -> list[pa.Array]:
    """The `by` columns, as values or as codes."""
    cells = {column.name: texts for column, texts in zip(plan.uncoded, groups.texts, strict=True)}
    rest = groups.codes.astype(np.int64)
    for column in reversed(plan.coded):
        rest, codes = np.divmod(rest, outcomes(column))
        cells[column.name] = column.domain.decode(codes) if decode and column.domain else arrays.to_arrow(codes)
    return [cells[column.name] for column in plan.by]


def _keys_with_totals(plan: NoisePlan) -> list[pa.Array]:
    """The `by` columns as text, in the order of `margins.extended`."""
    shape, columns = [size + 1 for size in plan.shape], []
    for column, size, codes in zip(plan.by, plan.shape, np.indices(shape), strict=True):
        assert column.domain is not None
        labels = [column.domain.decode(np.arange(size)).cast(pa.string()), arrays.texts([margins.MARK])]
        columns.append(pa.concat_arrays(labels).take(arrays.to_arrow(codes.reshape(-1))))
    return columns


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


def _chosen(noisy: NoisyTotals, count: Figure | None) -> np.ndarray:
    """The groups that pass the threshold; of those, the N with the largest noisy counts."""
    plan, people = noisy.plan, noisy.people
    chosen = np.arange(len(noisy.cells)) if people is None else np.flatnonzero(people >= (plan.threshold or 0))
    if plan.max_groups is None:
        return chosen
    assert count is not None
    ranked = chosen[np.argsort(-count.value[chosen], kind="stable")]
    if len(ranked) > plan.max_groups:
        allow_for_luck(count, count.value[ranked[plan.max_groups]] + 1)
    return np.sort(ranked[: plan.max_groups])
