"""Integer amounts by group, and by person within a group: merging them, and bounding what one person adds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.aggregation.query import NoisePlan
from anonlib.engine import packets
from anonlib.engine.job import Cells
from anonlib.errors import InputError
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.util import arrays
from anonlib.util.ragged import order_of

FOLD_RECORDS = 2**20
MAX_ROWS = 2**33  # times the ticks of a range, this still fits int64
LIMB = 32


@dataclass
class Tally:
    """Records of a group and some amounts.

    Before `totals`, the amounts are: rows, then for each measure the ticks of its values and the rows that lack one.
    After it they are: people, rows, then for each measure the three totals of its split.
    """

    codes: np.ndarray  # the group's columns that have a domain, as one number
    texts: list[pa.Array]  # its other columns
    amounts: list[np.ndarray]
    people: np.ndarray | None = None  # a digest for each record, while it matters whose it is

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
    """One record for each person and group, in each person's first n groups by a keyed order.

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
    order = np.argsort(priority)
    order = order[order_of(person[order])]

    priority = priority[order]
    is_new = np.ones(len(tally), bool)
    is_new[1:] = priority[1:] != priority[:-1]
    is_new[starts] = True
    firsts = np.flatnonzero(is_new)
    pair = np.cumsum(is_new)
    kept = pair[firsts] - pair[starts][person[order[firsts]]] < plan.groups_per_person

    _refuse_overflow(tally.amounts[0])
    sums = [np.add.reduceat(amount[order], firsts, dtype=np.int64)[kept] for amount in tally.amounts]
    records = order[firsts[kept]]
    bounded = tally.groups_of(records, sums)
    bounded.people = tally.people.take(records, axis=0)
    return bounded


def _priorities(tally: Tally, keys: Keys) -> np.ndarray:
    assert tally.people is not None
    groups = tally.codes.astype(np.uint64)
    for position, texts in enumerate(tally.texts):
        groups ^= keys.prf("aggregate group", position).texts(texts)[:, 0]
    return keys.prf("aggregate order").draws(tally.people, groups)


def totals(tally: Tally, plan: NoisePlan) -> Tally:
    """Bound each record to r rows, and add up by group. No two records may be of one person and one group."""
    rows, *values = tally.amounts
    heavy = np.flatnonzero(rows > plan.rows_per_group)
    kept = rows if not len(heavy) else np.minimum(rows, plan.rows_per_group, dtype=np.int64)
    _refuse_overflow(kept)
    amounts = [np.ones(len(tally), np.uint8), kept]
    weights = plan.rows_per_group / rows[heavy]
    for measure, ticks, missing in zip(plan.measures, values[::2], values[1::2], strict=True):
        ticks = ticks.astype(np.int64)
        absent = np.multiply(missing, measure.width, dtype=np.int64)
        # Scaling all of a person's rows down gives what a fair sample of r would on average, without its error.
        ticks[heavy], absent[heavy] = np.rint(ticks[heavy] * weights), np.rint(absent[heavy] * weights)
        # The sensitivity rests on these integer bounds, not on what the mapper sent or how a float was rounded.
        room = np.multiply(kept, measure.width, dtype=np.int64)
        room -= np.minimum(absent, room, out=absent)
        np.minimum(ticks, room, out=ticks)
        amounts += [np.maximum(ticks, -room if measure.totals == 1 else 0, out=ticks), absent]

    summed = add_up(Tally(tally.codes, tally.texts, amounts), plan)
    persons, kept, *values = summed.amounts
    summed.amounts = [persons, kept]
    for measure, ticks, absent in zip(plan.measures, values[::2], values[1::2], strict=True):
        summed.amounts += [ticks, kept * measure.width - absent - ticks, absent]
    return summed


def add_up(tally: Tally, plan: NoisePlan) -> Tally:
    """One record for each group that has any."""
    if not tally.texts and plan.codes <= 4 * len(tally):
        slots, size = tally.codes.astype(np.intp), plan.codes
    else:
        slots, size = _number_groups(tally)
    example = np.full(size, -1)
    example[slots] = np.arange(len(tally))
    filled = np.flatnonzero(example >= 0)
    sums = []
    for amount in tally.amounts:
        total = np.zeros(size, np.int64)
        if amount.any():
            np.add.at(total, slots, amount.astype(np.int64, copy=False))
        sums.append(total[filled])
    return tally.groups_of(example[filled], sums)


def _number_groups(tally: Tally) -> tuple[np.ndarray, int]:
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
