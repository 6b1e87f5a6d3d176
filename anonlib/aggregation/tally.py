"""Integer amounts by group, and by person within a group: merging them, and bounding what one person adds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation.plan import MASS_PER_ROW, NoisePlan
from anonlib.aggregation.quantiles import BIN_WEIGHT_PER_ROW
from anonlib.engine import packets
from anonlib.engine.job import Cells
from anonlib.errors import InputError
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.util import arrays
from anonlib.util.grouping import sum_by_number
from anonlib.util.ragged import order_of

FOLD_RECORDS = 2**20  # how many records `fold` lets wait before it merges them
MAX_ROWS = 2**33  # times the ticks of a range, this still fits int64
LIMB_BITS = 32


@dataclass
class Tally:
    """Records of a group and some amounts, as one array for each amount.

    The mapper's amounts, which `totals` takes, are in this order:

    - the number of rows and, with a survey weight, their mass;
    - for each measure, the ticks of each part of its split but the last, then the rows or the mass that lack a value;
    - for each measure that is not a rate, the number of clamped values;
    - for each histogram, a bin. It is part of the record's key, and is never added up.

    The amounts that `totals` returns are: people, rows, any mass, each measure's parts and its missing values, and the
    clamped values. The code is then group · slots + slot. Slot 0 holds those amounts. Each other slot is a bin of a
    histogram, and holds the bin's weight as its first amount.
    """

    codes: np.ndarray  # the group's columns that have a domain, as one number
    texts: list[pa.Array]  # its other columns
    amounts: list[np.ndarray]
    people: np.ndarray | None = None  # the person's digest for each record, until the records are bounded and added up
    firsts: np.ndarray | None = None  # with histograms, where the records of each pair of person and group start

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
            held, records = [part._replace(arrays=merged.cells())], len(merged)
            room = FOLD_RECORDS + 3 * len(merged) // 2
        held.append(part)
        records += len(part.arrays[0])
    return merge(Tally.of(packets.join(held)))


def bound_groups(tally: Tally, plan: NoisePlan, keys: Keys) -> Tally:
    """Keep n groups of each person, and merge the rows of each person, group and bin into one record.

    The groups are the person's first n in a keyed pseudo-random order, which depends on neither values nor positions. A
    group that is among a person's first n in the whole table is so in any part of it too. So a mapper can bound its own
    part first without changing the result.
    """
    assert tally.people is not None
    order, starts = people.group(tally.people)
    if starts is None:
        return tally

    # Sort the records by person, then by the group's priority, then by bin.
    person = np.empty(len(tally), np.int64)
    person[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(tally)))
    priority = _priorities(tally, keys)
    summable = len(tally.amounts) - len(plan.histograms)
    bins = tally.amounts[summable:]
    order = np.lexsort([*bins, priority]) if bins else np.argsort(priority)
    order = order[order_of(person[order])]

    # Number the pairs of person and group, and keep the first n pairs of each person.
    priority = priority[order]
    starts_pair = np.ones(len(tally), bool)
    starts_pair[1:] = priority[1:] != priority[:-1]
    starts_pair[starts] = True
    pair = np.cumsum(starts_pair)
    starts_record = starts_pair.copy()
    for ordered in (some[order] for some in bins):
        starts_record[1:] |= ordered[1:] != ordered[:-1]
    firsts = np.flatnonzero(starts_record)
    rank_in_person = pair[firsts] - pair[starts][person[order[firsts]]]
    kept = rank_in_person < plan.groups_per_person

    _refuse_overflow(tally.amounts[0])
    sums = [np.add.reduceat(amount[order], firsts, dtype=np.int64)[kept] for amount in tally.amounts[:summable]]
    records = order[firsts[kept]]
    bounded = tally.groups_of(records, sums + [some[records] for some in bins])
    bounded.people = tally.people.take(records, axis=0)
    bounded.firsts = np.flatnonzero(starts_pair[firsts[kept]]) if bins else None
    return bounded


def _priorities(tally: Tally, keys: Keys) -> np.ndarray:
    """A pseudo-random number for each record, which depends only on its person and its group."""
    assert tally.people is not None
    groups = tally.codes.astype(np.uint64)
    for position, texts in enumerate(tally.texts):
        groups ^= keys.prf("aggregate group", position).texts(texts)[:, 0]
    return keys.prf("aggregate order").draws(tally.people, groups)


def totals(tally: Tally, plan: NoisePlan) -> Tally:
    """Bound each person to r rows in a group, and add up by group. `tally` comes from `bound_groups`, or has no ids."""
    if not plan.histograms:
        return _split_totals(tally, plan)
    summable = len(tally.amounts) - len(plan.histograms)
    pairs = Tally(tally.codes, tally.texts, tally.amounts[:summable])
    if tally.firsts is not None:
        pairs = tally.groups_of(tally.firsts, [np.add.reduceat(amount, tally.firsts) for amount in pairs.amounts])
    summed = _split_totals(pairs, plan)
    summed.codes = summed.codes.astype(np.int64) * plan.slots
    parts, weights, start = [summed], _weights(tally, plan), 1
    for histogram, bins in zip(plan.histograms, tally.amounts[summable:], strict=True):
        slots = tally.codes.astype(np.int64) * plan.slots + np.minimum(bins, histogram.bins - 1) + start
        part = add_up(Tally(slots, tally.texts, [weights * (bins < histogram.bins)]), plan.codes * plan.slots)
        part.amounts += [np.zeros(len(part), np.int64)] * (len(summed.amounts) - 1)
        parts.append(part)
        start += histogram.bins
    return Tally.of(packets.join(packets.Packet(0, "", part.cells()) for part in parts))


def without_bins(limbs: Tally, plan: NoisePlan) -> tuple[Tally, Tally]:
    """Split the result of `totals` into the groups' own records, under their plain codes, and the records of bins."""
    is_bin = limbs.codes % plan.slots > 0
    groups = limbs.take(np.flatnonzero(~is_bin)) if plan.histograms else limbs
    return Tally(groups.codes // plan.slots, groups.texts, groups.amounts), limbs.take(np.flatnonzero(is_bin))


def _weights(tally: Tally, plan: NoisePlan) -> np.ndarray:
    """The weight of each record in a histogram. A person's weights in a group add up to that of r rows at most."""
    rows, most = tally.amounts[0].astype(np.int64), plan.rows_per_group
    full = rows * BIN_WEIGHT_PER_ROW
    if plan.weight:
        full = np.clip(np.rint(tally.amounts[1] * (BIN_WEIGHT_PER_ROW / MASS_PER_ROW)), 0, full)
    if tally.firsts is None:
        return np.rint(full / rows * np.minimum(rows, most)).astype(np.int64)
    records = np.diff(tally.firsts, append=len(rows))
    cumulative = np.cumsum(full, dtype=np.int64)
    cumulative -= np.repeat((cumulative - full.astype(np.int64))[tally.firsts], records)
    rows_of_pair = np.repeat(np.add.reduceat(rows, tally.firsts), records)
    # Rounding each record's weight could exceed the bound. So round their running total, which cannot, and take its
    # differences.
    running = np.rint(cumulative / rows_of_pair * np.minimum(rows_of_pair, most)).astype(np.int64)
    weights = np.diff(running, prepend=0)
    weights[tally.firsts] = running[tally.firsts]
    return weights


def _split_totals(tally: Tally, plan: NoisePlan) -> Tally:
    """Bound each record to r rows, and add up by group. Each pair of person and group must be a single record.

    The sensitivity rests on the integer bounds here, and not on what the mapper sent or how a float was rounded.
    """
    rows, *values = tally.amounts
    over_bound = np.flatnonzero(rows > plan.rows_per_group)
    kept = rows if not len(over_bound) else np.minimum(rows, plan.rows_per_group, dtype=np.int64)
    _refuse_overflow(kept)
    amounts = [np.ones(len(tally), np.uint8), kept]

    def scaled(amount: np.ndarray) -> np.ndarray:
        """Scale down the records that have over r rows. That is the mean of a random sample of r, without its error."""
        amount[over_bound] = np.rint(amount[over_bound] * (plan.rows_per_group / rows[over_bound]))
        return amount

    if plan.weight:
        mass = np.clip(scaled(values.pop(0).astype(np.int64)), 0, np.multiply(kept, MASS_PER_ROW, dtype=np.int64))
        amounts.append(mass)
    for measure in plan.measures:
        parts = [values.pop(0).astype(np.int64) for _ in measure.parts]
        room = np.multiply(kept, measure.width, dtype=np.int64)
        if plan.weight:
            parts[-1] = np.rint(parts[-1] * (measure.width / MASS_PER_ROW)).astype(np.int64)
            np.minimum(room, np.rint(mass * (measure.width / MASS_PER_ROW)).astype(np.int64), out=room)
        else:
            parts[-1] *= measure.width
        # Each part may take only the room that the others have left, so together they never exceed rows · width.
        for ticks in map(scaled, reversed(parts)):
            np.minimum(ticks, room, out=ticks)
            np.maximum(ticks, -room if measure.totals == 1 else 0, out=ticks)
            room -= ticks
        amounts += [*parts[:-1], room, parts[-1]]  # the last part of the split is the room that is left
    amounts += [np.minimum(clamped, kept) if len(over_bound) else clamped for clamped in values]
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


def to_limbs(tally: Tally) -> Tally:
    """Split each total into its high and low 32 bits, so that two billion partial totals add up without overflow."""
    limbs = [limb for amount in tally.amounts for limb in (amount >> LIMB_BITS, amount & (2**LIMB_BITS - 1))]
    return Tally(tally.codes, tally.texts, [*map(_compact, limbs)])


def _compact(limb: np.ndarray) -> np.ndarray:
    """`limb` in the smallest dtype that holds it: with many groups, limbs are most of what is shuffled."""
    ends = int(limb.min(initial=0)), int(limb.max(initial=0))
    return limb.astype(np.result_type(*map(np.min_scalar_type, ends)))


def carry(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The canonical limbs of high · 2³² + low, with 0 <= low < 2³², however the sum was reached."""
    return high + (low >> LIMB_BITS), low & (2**LIMB_BITS - 1)


def _refuse_overflow(rows: np.ndarray) -> None:
    if rows.sum(dtype=np.int64) >= MAX_ROWS:
        raise InputError(f"One id has about {MAX_ROWS:,} rows or more. Check that the id column names people.")
