"""An aggregate as a job: tally rows, bound each person, add up, and noise the totals once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from anonlib import encoding
from anonlib.aggregation import figures, tally
from anonlib.aggregation.derive import Derivation, encode_derived
from anonlib.aggregation.plan import MASS, MAX_GROUPS, Measure, NoisePlan, outcomes
from anonlib.aggregation.tally import Tally
from anonlib.engine import input_warnings
from anonlib.engine.job import Count, Item, Job, Packet, Reducer
from anonlib.engine.packets import scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people, weights

READ, UNGROUPED, KEPT, MISSING = "rows read", "rows in no group", "rows counted", "values missing"
COMBINE_FROM = 20_000  # groups; with fewer, starting a combiner costs more than it saves
BUCKET_ROWS = 2**22  # the most that a reducer should hold
SAMPLE_ROWS = 2048


def buckets_for(rows: int) -> int:
    """The number of buckets. Small buckets sort faster, but every block is cut into one packet for each."""
    return 1 + max(math.isqrt(rows) // 100, rows // BUCKET_ROWS)


class AggregateJob(Job):
    name = "aggregating"
    command = "aggregate"

    def __init__(self, policy: Policy, plan: NoisePlan, derivation: Derivation, keys: Keys, buckets: int) -> None:
        self.policy, self.plan, self.derivation, self.keys = policy, plan, derivation, keys
        read = [column for column in plan.used if column.name not in derivation.expressions]
        wanted = {column.name: column for column in [*policy.with_role("id"), *read, *derivation.reads]}
        self.columns = list(wanted.values()) or policy.columns[:1]  # a bare count still has to find the rows
        self.buckets = buckets if policy.id else 1
        self.header = plan.header
        self.combines = not policy.id and (bool(plan.uncoded) or plan.codes * plan.slots >= COMBINE_FROM)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        rows, counts = self.tally(block)
        yield from counts
        yield from self.partition(rows)

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        return self.add_noise(self.add_up(packets))

    def reducers(self) -> Sequence[Reducer]:
        return [self.bound, self.reduce] if self.policy.id else [self.reduce]

    def partition(self, rows: Tally) -> Iterator[Packet]:
        """Send rows by person, so that each person's contribution can be bounded. With no id, send only totals."""
        if rows.people is None:
            yield self._totals(rows)
        elif not len(rows):
            yield Packet(0, "people", rows.cells())  # wakes the reducers, which must release the empty groups
        else:
            bounded = tally.bound_groups(rows, self.plan, self.keys) if _is_crowded(rows.people) else rows
            assert bounded.people is not None
            yield from scatter(people.buckets_of(bounded.people, self.buckets), "people", bounded.cells(), (0, 0))

    def bound(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """From all rows of some people to their totals by group, with a limit on what each person adds."""
        yield self._totals(tally.fold(packets, lambda rows: tally.bound_groups(rows, self.plan, self.keys)))

    def add_up(self, packets: Iterable[Packet]) -> Packet:
        """The exact sum of partial totals."""
        return Packet(0, "totals", tally.fold(packets, self._added).cells())

    def add_noise(self, totals: Packet) -> Iterator[Item]:
        """The released table, from the totals of the whole input."""
        wide = Tally.of(totals.arrays)
        yield Count(KEPT, (int(wide.amounts[2].sum()) << tally.LIMB) + int(wide.amounts[3].sum()))
        yield from figures.release(wide, self.plan, self.keys, [self.plan.label, self.derivation.describe()])

    def _totals(self, rows: Tally) -> Packet:
        return Packet(0, "totals", tally.widen(tally.totals(rows, self.plan)).cells())

    def _added(self, partial: Tally) -> Tally:
        merged = tally.add_up(partial, self.plan.codes * self.plan.slots)
        if len(merged) > MAX_GROUPS:
            what = "groups and values of their quantiles" if self.plan.histograms else "groups"
            raise InputError(f"The input has more than {MAX_GROUPS:,} {what}. Group by fewer or coarser columns.")
        return merged

    def tally(self, block: Block) -> tuple[Tally, list[Count]]:
        """One record for each row that has a group. Domains and ranges are enforced here, after any derivation."""
        made = self.derivation.expressions
        derived = self.derivation.apply(block) if made else block

        def holder(column: Column) -> Block:
            return derived if column.name in made else block

        @cache
        def codes_of(column: Column) -> np.ndarray:
            return (encode_derived if column.name in made else encoding.encode)(holder(column), column)

        codes = np.zeros(len(block), np.min_scalar_type(self.plan.codes))
        grouped = np.ones(len(block), bool)
        for column in self.plan.coded:
            digit = codes_of(column)
            grouped &= digit < outcomes(column)
            codes *= outcomes(column)
            np.add(codes, digit, out=codes, casting="unsafe")
        texts = [encoding.text(holder(column), column) for column in self.plan.uncoded]

        amounts = [np.ones(len(block), np.uint8)]
        counts = [Count(READ, len(block)), Count(UNGROUPED, len(block) - int(np.count_nonzero(grouped)))]
        missing, clamped, fractions = {}, [], None
        if weight := self.plan.weight:
            fractions = weights.fractions(holder(weight), weight)
            block.notes[weight.name, "clamped"] = holder(weight).notes[weight.name, "clamped"]  # it may be derived
            missing[weight], fractions = np.isnan(fractions), np.nan_to_num(fractions)
            amounts.append(np.rint(fractions * MASS).astype(np.int32))
        for measure in self.plan.measures:
            column = measure.column
            if measure.code is None:
                values = encoding.numbers(holder(column), column, infinite=True)
                ticks, missing[column], is_clamped = _ticks(values, measure)
                block.notes[column.name, "clamped"] = int(np.count_nonzero(is_clamped))
                clamped.append(is_clamped.view("u1"))
            else:
                assert column.domain is not None
                ticks = (codes_of(column) == measure.code) * np.int32(measure.width)
                missing[column] = codes_of(column) == column.domain.size
            parts = _splines(ticks, measure.width) if measure.variance else [ticks]
            if fractions is None:
                amounts += [*parts, missing[column].view("u1")]
            else:
                amounts += [
                    *(np.rint(part * fractions).astype(np.int32) for part in parts),
                    missing[column] * amounts[1],
                ]
        amounts += clamped
        for histogram in self.plan.histograms:
            steps = codes_of(histogram.column)
            missing[histogram.column] = steps == histogram.grid.size
            is_coarse = histogram.bins < histogram.grid.size  # either way, a missing value gets the bin after the last
            amounts.append((np.searchsorted(histogram.edges, steps, "right") - 1 if is_coarse else steps).astype("i4"))
        for column, flags in missing.items():
            counts.append(Count(f"{MISSING} {self.policy.columns.index(column)}", int(np.count_nonzero(flags))))
        counts += input_warnings.counts(block, self.policy.columns)

        rows = Tally(codes, texts, amounts, people.digests(block, self.policy, self.keys) if self.policy.id else None)
        return (rows if grouped.all() else rows.take(np.flatnonzero(grouped))), counts


def _is_crowded(digests: np.ndarray) -> bool:
    """Whether a few people hold enough of a block that bounding it early pays. The result is the same either way."""
    sample = np.sort(digests[:: len(digests) // SAMPLE_ROWS | 1, 0])
    return 32 * int(np.count_nonzero(sample[1:] == sample[:-1])) > len(sample)


def _ticks(values: np.ndarray, measure: Measure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values in ticks, clamped and with 0 for missing; where they are missing; where they were clamped."""
    missing = np.isnan(values)
    ticks = np.clip(values, float(measure.grid.low), float(measure.grid.high))
    clamped = (ticks != values) ^ missing
    ticks -= float(measure.origin)
    ticks /= measure.tick
    ticks[missing] = 0
    return np.rint(ticks, out=ticks).astype(np.int32), missing, clamped


def _splines(ticks: np.ndarray, width: int) -> list[np.ndarray]:
    """The first three parts of the split for a variance, in ticks. With u = ticks / width, see `plan.SPLINES`."""
    doubled = ticks * (2 / width)
    top = np.square(np.maximum(doubled - 1, 0)) * width  # (2u - 1)² in the upper half of the range
    upper = doubled * ticks - 2 * top  # 2u² in the lower half
    return [np.rint(part).astype(np.int32) for part in (top, upper, 4 * (ticks - top) - 3 * upper)]
