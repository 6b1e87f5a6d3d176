"""Integer amounts by group, and by person within a group: merging them, and bounding what one person adds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation.plan import MASS, NoisePlan
from anonlib.aggregation.quantiles import WEIGHT
from anonlib.engine import packets
from anonlib.engine.job import Cells
from anonlib.errors import InputError
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.util import arrays
from anonlib.util.grouping import sum_by_number
from anonlib.util.ragged import order_of

FOLD_RECORDS = 2**20
MAX_ROWS = 2**33  # times the ticks of a range, this still fits int64
LIMB = 32


@dataclass
class Tally:
    """Records of a group and some amounts.

    Before `totals`, the amounts are: rows; with a survey weight, their mass; for each measure, the ticks of each part
    of its split but the last, and the rows or the mass that lack a value; for each measure but a rate, its clamped
    values; and for each histogram a bin, which is a key and is never added up.

    After it they are: people, rows, any mass, the totals of each measure's split, and the clamped values. The code is
    then that of a slot of the group. Slot 0 holds those amounts. Each other one holds the weight of a bin, as its first
    amount.
    """

    codes: np.ndarray  # the group's columns that have a domain, as one number
    texts: list[pa.Array]  # its other columns
    amounts: list[np.ndarray]
    people: np.ndarray | None = None  # a digest for each record, while it matters whose it is
    firsts: np.ndarray | None = None  # where each person's records of a group start, if bins keep several apart

    def __len__(self) -> int:
        return len(self.codes)

    def cells(self) -> tuple[Cells, ...]:
        return (self.codes, *self.texts, *self.amounts, *([] if self.people is None else [self.people]))

    @classmethod
    def of(cls, cells: Sequence[Cells]) -> Self:
        """The inverse of `cells`."""
        numbers = [array for array in cells[1:] if isinstance(array, np.ndarray)]
        digests = numbers.pop() if numbers[-1].ndim == 2 else None
        return cls(cells[0], [array for array in cells if isinstance(array, pa.Array)], numbers, digests)

    def take(self, records: np.ndarray) -> "Tally":
        return Tally.of([packets.take(array, records) for array in self.cells()])

    def groups_of(self, records: np.ndarray, amounts: list[np.ndarray]) -> "Tally":
        """The groups of `records`, with new amounts."""
        return Tally(self.codes[records], [packets.take(texts, records) for texts in self.texts], amounts)


def fold(parts: Iterable[packets.Packet], merge: Callable[[Tally], Tally]) -> Tally:
    """Merge any number of packets, in memory that follows the size of the result and not of the input."""
    held: list[packets.Packet] = []
    records, room = 0, FOLD_RECORDS
    for part in parts:
        if records > room:
            merged = merge(Tally.of(packets.join(held)))
            held, records, room = (
                [part._replace(arrays=merged.cells())],
                len(merged),
                FOLD_RECORDS + 3 * len(merged) // 2,
            )
        held.append(part)
        records += len(part.arrays[0])
    return merge(Tally.of(packets.join(held)))


def bound_groups(tally: Tally, plan: NoisePlan, keys: Keys) -> Tally:
    """One record for each person, group and bin, in each person's first n groups by a keyed order.

    That order is uniform, and depends on neither values nor positions. A group that is among a person's first n in
    the whole table is so in any part of it, so parts can be bounded first without changing the result.
    """
    assert tally.people is not None
    order, starts = people.group(tally.people)
    if starts is None:
        return tally
    person = np.empty(len(tally), np.int64)
    person[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(tally)))
    priority = _priorities(tally, keys)
    added = len(tally.amounts) - len(plan.histograms)
    bins = tally.amounts[added:]
    order = np.lexsort([*bins, priority]) if bins else np.argsort(priority)
    order = order[order_of(person[order])]

    priority = priority[order]
    is_new = np.ones(len(tally), bool)
    is_new[1:] = priority[1:] != priority[:-1]
    is_new[starts] = True
    pair = np.cumsum(is_new)
    is_first = is_new.copy()
    for ordered in (some[order] for some in bins):
        is_first[1:] |= ordered[1:] != ordered[:-1]
    firsts = np.flatnonzero(is_first)
    kept = pair[firsts] - pair[starts][person[order[firsts]]] < plan.groups_per_person

    _refuse_overflow(tally.amounts[0])
    sums = [np.add.reduceat(amount[order], firsts, dtype=np.int64)[kept] for amount in tally.amounts[:added]]
    records = order[firsts[kept]]
    bounded = tally.groups_of(records, sums + [some[records] for some in bins])
    bounded.people = tally.people.take(records, axis=0)
    bounded.firsts = np.flatnonzero(is_new[firsts[kept]]) if bins else None
    return bounded


def _priorities(tally: Tally, keys: Keys) -> np.ndarray:
    assert tally.people is not None
    groups = tally.codes.astype(np.uint64)
    for position, texts in enumerate(tally.texts):
        groups ^= keys.prf("aggregate group", position).texts(texts)[:, 0]
    return keys.prf("aggregate order").draws(tally.people, groups)


def totals(tally: Tally, plan: NoisePlan) -> Tally:
    """Bound each person to r rows in a group, and add up by group. `tally` comes from `bound_groups`, or has no ids."""
    if not plan.histograms:
        return _split_totals(tally, plan)
    added = len(tally.amounts) - len(plan.histograms)
    pairs = Tally(tally.codes, tally.texts, tally.amounts[:added])
    if tally.firsts is not None:
        pairs = tally.groups_of(tally.firsts, [np.add.reduceat(amount, tally.firsts) for amount in pairs.amounts])
    summed = _split_totals(pairs, plan)
    summed.codes = summed.codes.astype(np.int64) * plan.slots
    parts, weights, start = [summed], _weights(tally, plan), 1
    for histogram, bins in zip(plan.histograms, tally.amounts[added:], strict=True):
        slots = tally.codes.astype(np.int64) * plan.slots + np.minimum(bins, histogram.bins - 1) + start
        part = add_up(Tally(slots, tally.texts, [weights * (bins < histogram.bins)]), plan.codes * plan.slots)
        part.amounts += [np.zeros(len(part), np.int64)] * (len(summed.amounts) - 1)
        parts.append(part)
        start += histogram.bins
    return Tally.of(packets.join(packets.Packet(0, "", part.cells()) for part in parts))


def without_bins(wide: Tally, plan: NoisePlan) -> tuple[Tally, Tally]:
    """The groups' own records, under their plain codes; and the records of bins."""
    is_bin = wide.codes % plan.slots > 0
    groups = wide.take(np.flatnonzero(~is_bin)) if plan.histograms else wide
    return Tally(groups.codes // plan.slots, groups.texts, groups.amounts), wide.take(np.flatnonzero(is_bin))


def _weights(tally: Tally, plan: NoisePlan) -> np.ndarray:
    """The weight of each record in a histogram. A person's weights in a group add up to that of r rows at most."""
    rows, most = tally.amounts[0].astype(np.int64), plan.rows_per_group
    full = np.clip(np.rint(tally.amounts[1] * (WEIGHT / MASS)), 0, rows * WEIGHT) if plan.weight else rows * WEIGHT
    if tally.firsts is None:
        return np.rint(full / rows * np.minimum(rows, most)).astype(np.int64)
    records = np.diff(tally.firsts, append=len(rows))
    upto = np.cumsum(full, dtype=np.int64)
    upto -= np.repeat((upto - full.astype(np.int64))[tally.firsts], records)
    whole = np.repeat(np.add.reduceat(rows, tally.firsts), records)
    # Rounding the running weight, which ends at the person's at most, keeps the bound whatever each record gets.
    running = np.rint(upto / whole * np.minimum(whole, most)).astype(np.int64)
    weights = np.diff(running, prepend=0)
    weights[tally.firsts] = running[tally.firsts]
    return weights


def _split_totals(tally: Tally, plan: NoisePlan) -> Tally:
    """No two records may be of one person and one group.

    The sensitivity rests on the integer bounds here, not on what the mapper sent or how a float was rounded.
    """
    rows, *values = tally.amounts
    heavy = np.flatnonzero(rows > plan.rows_per_group)
    kept = rows if not len(heavy) else np.minimum(rows, plan.rows_per_group, dtype=np.int64)
    _refuse_overflow(kept)
    amounts = [np.ones(len(tally), np.uint8), kept]

    def scaled(amount: np.ndarray) -> np.ndarray:
        """Scaling all of a person's rows down gives what a fair sample of r would on average, without its error."""
        amount[heavy] = np.rint(amount[heavy] * (plan.rows_per_group / rows[heavy]))
        return amount

    if plan.weight:
        mass = np.clip(scaled(values.pop(0).astype(np.int64)), 0, np.multiply(kept, MASS, dtype=np.int64))
        amounts.append(mass)
    for measure in plan.measures:
        parts = [values.pop(0).astype(np.int64) for _ in measure.parts]
        room = np.multiply(kept, measure.width, dtype=np.int64)
        if plan.weight:
            parts[-1] = np.rint(parts[-1] * (measure.width / MASS)).astype(np.int64)
            np.minimum(room, np.rint(mass * (measure.width / MASS)).astype(np.int64), out=room)
        else:
            parts[-1] *= measure.width
        for ticks in map(scaled, reversed(parts)):
            np.minimum(ticks, room, out=ticks)
            np.maximum(ticks, -room if measure.totals == 1 else 0, out=ticks)
            room -= ticks
        amounts += [*parts[:-1], room, parts[-1]]  # the last part of the split is the room that is left
    amounts += [np.minimum(clamped, kept) if len(heavy) else clamped for clamped in values]
    return add_up(Tally(tally.codes, tally.texts, amounts), plan.codes)


def add_up(tally: Tally, codes: int) -> Tally:
    """One record for each group that has any. All codes are below `codes`."""
    if not tally.texts and codes <= 4 * len(tally):
        places, size = tally.codes.astype(np.intp, copy=False), codes
    else:
        places, size = number_groups(tally)
    return tally.groups_of(*sum_by_number(places, size, tally.amounts))


def number_groups(tally: Tally) -> tuple[np.ndarray, int]:
    """A number for each record's group, and how many there are."""
    distinct = pc.dictionary_encode(arrays.to_arrow(tally.codes))
    for texts in tally.texts:
        labels = pc.dictionary_encode(texts, null_encoding="encode")
        pairs = arrays.to_numpy(distinct.indices).astype(np.int64) << 32 | arrays.to_numpy(labels.indices)
        distinct = pc.dictionary_encode(arrays.to_arrow(pairs))
    return arrays.to_numpy(distinct.indices).astype(np.intp), len(distinct.dictionary)


def widen(tally: Tally) -> Tally:
    """Each total as a high and a low limb. Limbs of two billion partial totals add up without overflow."""
    limbs = [limb for amount in tally.amounts for limb in (amount >> LIMB, amount & (2**LIMB - 1))]
    return Tally(tally.codes, tally.texts, [*map(_compact, limbs)])


def _compact(limb: np.ndarray) -> np.ndarray:
    """`limb` in the smallest dtype that holds it: with many groups, limbs are most of what is shuffled."""
    ends = int(limb.min(initial=0)), int(limb.max(initial=0))
    return limb.astype(np.result_type(*map(np.min_scalar_type, ends)))


def carry(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The canonical limbs of high · 2³² + low, with 0 <= low < 2³², however the sum was reached."""
    return high + (low >> LIMB), low & (2**LIMB - 1)


def _refuse_overflow(rows: np.ndarray) -> None:
    if rows.sum(dtype=np.int64) >= MAX_ROWS:
        raise InputError(f"One id has about {MAX_ROWS:,} rows or more. Check that the id column names people.")
