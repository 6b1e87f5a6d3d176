"""The last reducer's work: add noise to each exact total once, and build the released table from the noisy totals."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation import margins, quantiles
from anonlib.aggregation.estimates import Figure, NoisyTotals, widen_near_cutoff
from anonlib.aggregation.plan import MAX_GROUPS, NoisePlan, outcomes
from anonlib.aggregation.tally import LIMB_BITS, Tally, carry, number_groups, without_bins
from anonlib.engine.job import Count
from anonlib.engine.packets import take
from anonlib.errors import InputError
from anonlib.policy import Categories
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.privacy.noise import Share
from anonlib.util import arrays

# The names of counters. CLAMPED is followed by a measure's index, and says that values were surely clamped.
CLAMPED = "clearly clamped"
SUPPRESSED_ROWS = "groups hidden"


def release(limbs: Tally, plan: NoisePlan, keys: Keys, label: object) -> Iterator[Count | pa.Table]:
    """The released table, from every group's exact totals. `label` must differ between any two queries.

    The exact totals are read in two places only: `_add_noise`, and `_quantiles`. All else is post-processing.
    """
    # One total has many pairs of limbs, depending on how the input was split. The fingerprint needs the canonical one.
    for high, low in zip(limbs.amounts[::2], limbs.amounts[1::2], strict=True):
        high[:], low[:] = carry(high, low)
    groups, bins = without_bins(limbs, plan)
    groups = _in_order(groups, plan)
    exact = [groups, _sorted(bins, [arrays.to_arrow(bins.codes), *bins.texts])] if plan.histograms else [groups]
    stream = samplers.Stream(keys.prf("aggregate noise", label, *map(_fingerprint, exact)))
    noisy = _add_noise(groups, plan, stream)

    for place, (clamped, measure) in enumerate(zip(noisy.clamped, plan.measures, strict=False)):
        if measure.clamped and len(clamped) and measure.clamped.is_significant(clamped):
            yield Count(f"{CLAMPED} {place}", 1)

    empty_others = _empty_others(noisy)
    if plan.totals:
        noisy = _with_margins(noisy, ~_in_others(plan.shape, empty_others))
    count = noisy.count()
    if plan.totals and count:
        count = _consistent(count, plan, empty_others)
    shown = _rows_to_show(noisy, count, empty_others)

    has_people = noisy.has_people()
    if plan.totals:  # a total's histogram needs all groups, so the rows to show are taken afterwards
        of_all_rows = _quantiles(bins, groups, has_people, plan, stream)
        ranked = [[[take(end, shown) for end in ends] for ends in fractions] for fractions in of_all_rows]
        key_columns = [take(labels, shown) for labels in _keys_with_totals(plan)]
    else:
        groups = groups.groups_of(shown, [])
        ranked = _quantiles(bins, groups, None if has_people is None else has_people[shown], plan, stream)
        key_columns = _keys(groups, plan, decode=True)

    figure_columns = _figure_columns(noisy, count, ranked, shown)
    if plan.min_count:
        is_suppressed = _suppressed(noisy, count, shown, empty_others)
        yield Count(SUPPRESSED_ROWS, int(is_suppressed.sum()))
        rows_or_null = arrays.to_arrow(np.arange(len(shown)), ~is_suppressed)
        figure_columns = [column.take(rows_or_null) for column in figure_columns]
    yield pa.Table.from_arrays([*key_columns, *figure_columns], names=plan.header)


def _figure_columns(
    noisy: NoisyTotals, count: Figure | None, ranked: list[list[list[pa.Array]]], shown: np.ndarray
) -> list[pa.Array]:
    """The columns after the keys, for the `shown` rows. `ranked` is the result of `_quantiles` for those rows."""
    plan, columns = noisy.plan, []
    for output in plan.outputs:
        if output.kind == "quantile":
            columns += ranked[output.source][output.fraction]
            continue
        value, low, high = count if count and output.kind == "count" else noisy.figure(output)
        is_average = output.kind in ("mean", "variance")  # a group that may be empty gets no average
        has_value = noisy.has_values(output.source)[shown] if is_average else None
        columns += [arrays.to_arrow(value[shown], has_value), arrays.to_arrow(low[shown]), arrays.to_arrow(high[shown])]
    for place in plan.shows_clamped:
        clamped, share = noisy.clamped[place], plan.measures[place].clamped
        assert share is not None
        is_above_noise = clamped > share.count_half_width(noisy.cells)
        columns.append(arrays.to_arrow(clamped[shown].astype(np.int64), is_above_noise[shown]))
    return columns


def _suppressed(
    noisy: NoisyTotals, count: Figure | None, shown: np.ndarray, empty_others: Mapping[int, int]
) -> np.ndarray:
    """Which of the `shown` rows get no figures under `min_count`. An unweighted count below it is never shown."""
    plan = noisy.plan
    assert noisy.people is not None and plan.min_count is not None
    people = noisy.people[shown]
    counts = people if count is None else count.value[shown]
    is_small = (people if plan.weight else np.minimum(people, counts)) < plan.min_count
    if not plan.totals:
        return is_small
    shape = [size + 1 - (place in empty_others) for place, size in enumerate(plan.shape)]
    return margins.with_complements(is_small, counts, shape)


def _add_noise(groups: Tally, plan: NoisePlan, stream: samplers.Stream) -> NoisyTotals:
    """Add to each total the noise that the plan gives it. `Tally` lists the totals in their order."""

    def noisy(position: int, share: Share) -> np.ndarray:
        high, low = groups.amounts[2 * position : 2 * position + 2]
        high, low = carry(high, low + share.draw(stream, len(low)))
        return high * 2.0**LIMB_BITS + low  # the noise was added exactly, so rounding now leaks nothing

    people = noisy(0, plan.people) if plan.people else None
    position = 2 if plan.weight else 1  # of the rows' mass if they are weighted, and else of their number
    rows = noisy(position, plan.rows) if plan.rows else None
    position += 1
    splits = []
    for measure in plan.measures:
        splits.append([noisy(position + part, measure.share) for part in range(measure.totals)])
        position += len(measure.parts) + 1
    clamped = [noisy(position + place, one.clamped) for place, one in enumerate(plan.measures) if one.clamped]
    return NoisyTotals(plan, np.ones(len(groups), np.int64), people, rows, splits, clamped)


def _empty_others(noisy: NoisyTotals) -> dict[int, int]:
    """The `other` categories whose totals are no more than noise, as {index of the `by` column: code}.

    Such a category is left out of the result, and out of its totals.
    """
    plan, totals, found = noisy.plan, list(noisy.all_totals()), {}
    if plan.is_thresholded or not totals:  # a threshold has tested each group already, and quantiles alone cannot tell
        return {}
    for place, column in enumerate(plan.by):
        domain = column.domain
        if isinstance(domain, Categories) and domain.other and domain.size > 1 and column.name not in plan.known_others:
            code = domain.values.index(domain.other)
            inside = _in_others(plan.shape, {place: code})
            if not any(
                share.is_significant(np.concatenate([part[inside] for part in parts])) for parts, share in totals
            ):
                found[place] = code
    return found


def _in_others(shape: Sequence[int], others: Mapping[int, int]) -> np.ndarray:
    """Which cells of a table of this shape lie in one of the categories that `_empty_others` gives."""
    inside = np.zeros(shape, bool)
    for place, code in others.items():
        np.moveaxis(inside, place, 0)[code] = True
    return inside.reshape(-1)


def _with_margins(noisy: NoisyTotals, is_counted: np.ndarray) -> NoisyTotals:
    """Add the rows of subtotals. A cell for which `is_counted` is false adds nothing to them."""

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
    """The quantile columns of `groups` and of any totals, by [histogram][fraction][value, low or high]."""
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
    weights[places[numbers[len(groups) :]], slots] = (bins.amounts[0] << LIMB_BITS) + bins.amounts[1]
    weights = margins.extended(weights[:-1], plan.shape) if plan.totals else weights[:-1]
    is_total = margins.is_total(plan.shape) if plan.totals else np.zeros(len(groups), bool)
    starts = np.cumsum([1, *(histogram.bins for histogram in plan.histograms)]).tolist()
    return [
        quantiles.release(stream, weights[:, start : start + histogram.bins], is_total, has_people, histogram, plan)
        for start, histogram in zip(starts, plan.histograms, strict=False)
    ]


def _in_order(limbs: Tally, plan: NoisePlan) -> Tally:
    """The groups sorted by key, so that the input's order does not show. Listed groups are kept even if empty."""
    if plan.is_thresholded:
        return _sorted(limbs, _keys(limbs, plan, decode=False))
    amounts = np.zeros((len(limbs.amounts), plan.codes), np.int64)
    for every, some in zip(amounts, limbs.amounts, strict=True):
        every[limbs.codes] = some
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
        labels = [column.domain.decode(np.arange(size)).cast(pa.string()), arrays.texts([margins.TOTAL_LABEL])]
        columns.append(pa.concat_arrays(labels).take(arrays.to_arrow(codes.reshape(-1))))
    return columns


def _fingerprint(groups: Tally) -> str:
    """A digest of all the exact totals, which keys the noise.

    Suppose that two runs have the same key and release id, but different data. If they shared draws, subtracting one
    result from the other would cancel the noise. Keying each group by its own totals would still show which groups
    changed. So a change anywhere redraws the noise everywhere.
    """
    digest = hashlib.sha256(groups.codes.astype("<i8").data)
    for texts in groups.texts:
        offsets, data = arrays.text_buffers(texts.fill_null(arrays.text("")))
        digest.update(np.diff(offsets).astype("<i4").data)
        digest.update(data[offsets[0] : offsets[-1]].data)
    for limb in groups.amounts:
        digest.update(limb.astype("<i8", copy=False).data)
    return digest.hexdigest()


def _rows_to_show(noisy: NoisyTotals, count: Figure | None, empty_others: Mapping[int, int]) -> np.ndarray:
    """The indices of the rows of the result. Under `max_groups`, this also widens the intervals near the cutoff."""
    plan = noisy.plan
    if noisy.people is not None and plan.threshold is not None:
        # The guarantee rests on this test: the key of a group is data, and may be shown only if many people share it.
        shown = np.flatnonzero(noisy.people >= plan.threshold)
    elif empty_others:
        shown = np.flatnonzero(~_in_others([size + plan.totals for size in plan.shape], empty_others))
    else:
        shown = np.arange(len(noisy.cells))
    if plan.max_groups is None:
        return shown
    assert count is not None
    largest_first = shown[np.argsort(-count.value[shown], kind="stable")]
    if len(largest_first) > plan.max_groups:
        widen_near_cutoff(count, count.value[largest_first[plan.max_groups]] + 1)
    return np.sort(largest_first[: plan.max_groups])
