"""The last reducer's work: noise on each exact total, once, and from that the released table."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation import margins, quantiles
from anonlib.aggregation.estimates import Figure, NoisyTotals, allow_for_luck
from anonlib.aggregation.plan import MAX_GROUPS, NoisePlan, outcomes
from anonlib.aggregation.tally import LIMB, Tally, carry, number_groups, without_bins
from anonlib.engine.job import Count
from anonlib.engine.packets import take
from anonlib.errors import InputError
from anonlib.policy import Categories
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.privacy.noise import Share
from anonlib.util import arrays

CLAMPED = "clearly clamped"  # the name of a count, with a measure's place after it
HIDDEN = "groups hidden"


def release(wide: Tally, plan: NoisePlan, keys: Keys, label: object) -> Iterator[Count | pa.Table]:
    """The result, from the limbs of every group's totals. `label` must tell this query from any other."""
    for high, low in zip(wide.amounts[::2], wide.amounts[1::2], strict=True):
        high[:], low[:] = carry(high, low)
    groups, bins = without_bins(wide, plan)
    groups = _in_order(groups, plan)
    exact = [groups, _sorted(bins, [arrays.to_arrow(bins.codes), *bins.texts])] if plan.histograms else [groups]
    stream = samplers.Stream(keys.prf("aggregate noise", label, *map(_fingerprint, exact)))
    noisy = _add_noise(groups, plan, stream)
    for place, (clamped, measure) in enumerate(zip(noisy.clamped, plan.measures, strict=False)):
        if measure.clamped and len(clamped) and measure.clamped.stands_clear(clamped):
            yield Count(f"{CLAMPED} {place}", 1)
    empty_others = _empty_others(noisy)
    noisy = _with_margins(noisy, ~_in_others(plan.shape, empty_others)) if plan.totals else noisy

    count = noisy.count()
    if plan.totals and count:
        count = _consistent(count, plan, empty_others)
    is_shown = np.ones(len(noisy.cells), bool)
    if empty_others:
        is_shown = ~_in_others([size + plan.totals for size in plan.shape], empty_others)
    chosen = _chosen(noisy, count, is_shown)
    has_people = noisy.has_people()
    if plan.totals:
        ranked = _quantiles(bins, groups, has_people, plan, stream)
        ranked = [[[take(end, chosen) for end in ends] for ends in fractions] for fractions in ranked]
        columns = [take(keys, chosen) for keys in _keys_with_totals(plan)]
    else:
        groups = groups.groups_of(chosen, [])
        ranked = _quantiles(bins, groups, None if has_people is None else has_people[chosen], plan, stream)
        columns = _keys(groups, plan, decode=True)

    for output in plan.outputs:
        if output.kind == "quantile":
            columns += ranked[output.source][output.fraction]
            continue
        value, low, high = count if count and output.kind == "count" else noisy.figure(output)
        is_average = output.kind in ("mean", "variance")  # a group that may be empty has none
        has_value = noisy.has_values(output.source)[chosen] if is_average else None
        columns += [
            arrays.to_arrow(value[chosen], has_value),
            arrays.to_arrow(low[chosen]),
            arrays.to_arrow(high[chosen]),
        ]
    for place in plan.shows_clamped:
        clamped, share = noisy.clamped[place], plan.measures[place].clamped
        assert share is not None
        is_clear = clamped > share.whole_reach(noisy.cells)
        columns.append(arrays.to_arrow(clamped[chosen].astype(np.int64), is_clear[chosen]))
    if plan.min_count:
        is_hidden = _hidden(noisy, count, chosen, empty_others)
        yield Count(HIDDEN, int(is_hidden.sum()))
        visible = arrays.to_arrow(np.arange(len(chosen)), ~is_hidden)
        columns[len(plan.by) :] = [figures.take(visible) for figures in columns[len(plan.by) :]]
    yield pa.Table.from_arrays(columns, names=plan.header)


def _hidden(
    noisy: NoisyTotals, count: Figure | None, chosen: np.ndarray, empty_others: Mapping[int, int]
) -> np.ndarray:
    """Which of the `chosen` rows get no figures under `min_count`. An unweighted count below it is never shown."""
    plan = noisy.plan
    assert noisy.people is not None and plan.min_count is not None
    people = noisy.people[chosen]
    counts = people if count is None else count.value[chosen]
    is_small = (people if plan.weight else np.minimum(people, counts)) < plan.min_count
    if not plan.totals:
        return is_small
    shape = [size + 1 - (place in empty_others) for place, size in enumerate(plan.shape)]
    return margins.with_complements(is_small, counts, shape)


def _add_noise(groups: Tally, plan: NoisePlan, stream: samplers.Stream) -> NoisyTotals:
    def noisy(position: int, share: Share) -> np.ndarray:
        high, low = groups.amounts[2 * position : 2 * position + 2]
        high, low = carry(high, low + share.draw(stream, len(low)))
        return high * 2.0**LIMB + low  # the noise is in, so the float's rounding tells nothing more

    people = noisy(0, plan.people) if plan.people else None
    position = 3 if plan.weight else 2
    rows = noisy(position - 1, plan.rows) if plan.rows else None  # their mass, if they are weighted
    splits = []
    for measure in plan.measures:
        splits.append([noisy(position + part, measure.share) for part in range(measure.totals)])
        position += len(measure.parts) + 1
    clamped = [noisy(position + place, one.clamped) for place, one in enumerate(plan.measures) if one.clamped]
    return NoisyTotals(plan, np.ones(len(groups), np.int64), people, rows, splits, clamped)


def _empty_others(noisy: NoisyTotals) -> dict[int, int]:
    """The `other` categories in which the noisy totals show nobody, as codes by the place of their column."""
    plan, totals, found = noisy.plan, list(noisy.all_totals()), {}
    if plan.is_thresholded or not totals:  # a threshold has tested each group already, and quantiles alone cannot tell
        return {}
    for place, column in enumerate(plan.by):
        domain = column.domain
        if isinstance(domain, Categories) and domain.other and domain.size > 1 and column.name not in plan.known_others:
            code = domain.values.index(domain.other)
            inside = _in_others(plan.shape, {place: code})
            if not any(share.stands_clear(np.concatenate([part[inside] for part in parts])) for parts, share in totals):
                found[place] = code
    return found


def _in_others(shape: Sequence[int], others: Mapping[int, int]) -> np.ndarray:
    """Which cells of a table of this shape lie in one of the categories that `_empty_others` gives."""
    inside = np.zeros(shape, bool)
    for place, code in others.items():
        np.moveaxis(inside, place, 0)[code] = True
    return inside.reshape(-1)


def _with_margins(noisy: NoisyTotals, is_counted: np.ndarray) -> NoisyTotals:
    """The totals of all rows of a table with margins. A cell that is not counted adds nothing to them."""

    def extended(cells: np.ndarray) -> np.ndarray:
        return margins.extended(cells * is_counted, noisy.plan.shape)

    people, rows = (None if totals is None else extended(totals) for totals in (noisy.people, noisy.rows))
    splits = [list(map(extended, parts)) for parts in noisy.splits]
    cells = np.maximum(extended(noisy.cells), 1)
    return NoisyTotals(noisy.plan, cells, people, rows, splits, list(map(extended, noisy.clamped)))


def _consistent(count: Figure, plan: NoisePlan, empty_others: Mapping[int, int]) -> Figure:
    """Counts that are whole, not negative, and add up over the rows that are shown."""
    shape = [size - (place in empty_others) for place, size in enumerate(plan.shape)]
    is_shown = ~_in_others([size + 1 for size in plan.shape], empty_others)
    value = np.zeros_like(count.value)
    value[is_shown] = margins.consistent(count.value[is_shown & ~margins.is_total(plan.shape)], shape)
    return Figure(value, np.clip(count.low, 0, value), np.maximum(count.high, value))


def _quantiles(
    bins: Tally, groups: Tally, has_people: np.ndarray | None, plan: NoisePlan, stream: samplers.Stream
) -> list[list[list[pa.Array]]]:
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
    weights = margins.extended(weights[:-1], plan.shape) if plan.totals else weights[:-1]
    is_total = margins.is_total(plan.shape) if plan.totals else np.zeros(len(groups), bool)
    starts = np.cumsum([1, *(histogram.bins for histogram in plan.histograms)]).tolist()
    return [
        quantiles.release(stream, weights[:, start : start + histogram.bins], is_total, has_people, histogram, plan)
        for start, histogram in zip(starts, plan.histograms, strict=False)
    ]


def _in_order(wide: Tally, plan: NoisePlan) -> Tally:
    """The groups sorted by key, so that row order does not show. Public groups are included even if empty."""
    if plan.is_thresholded:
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


def _chosen(noisy: NoisyTotals, count: Figure | None, is_shown: np.ndarray) -> np.ndarray:
    """The groups that may be shown and pass the threshold; of those, the N with the largest noisy counts."""
    plan, people = noisy.plan, noisy.people
    chosen = np.flatnonzero(is_shown if people is None or plan.threshold is None else people >= plan.threshold)
    if plan.max_groups is None:
        return chosen
    assert count is not None
    ranked = chosen[np.argsort(-count.value[chosen], kind="stable")]
    if len(ranked) > plan.max_groups:
        allow_for_luck(count, count.value[ranked[plan.max_groups]] + 1)
    return np.sort(ranked[: plan.max_groups])
