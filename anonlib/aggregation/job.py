"""The stages of an aggregate: tally rows, bound what each person adds, sum up, and add noise to the totals once."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anonlib import encoding
from anonlib.aggregation import figures, tally
from anonlib.aggregation.derive import Derivation, encode_derived
from anonlib.aggregation.plan import MASS_PER_ROW, MAX_GROUPS, Histogram, Measure, NoisePlan, outcomes
from anonlib.aggregation.tally import Tally
from anonlib.engine import input_warnings
from anonlib.engine.job import Count, Item, Job, Packet, Reducer
from anonlib.engine.packets import scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people, weights

# The names of counters. MISSING is followed by the column's position in the policy.
READ, UNGROUPED, KEPT, MISSING = "rows read", "rows in no group", "rows counted", "values missing"
MIN_GROUPS_TO_COMBINE = 20_000  # with fewer, starting a combiner costs more than it saves
MAX_BUCKET_ROWS = 2**22  # the most that a reducer should hold
SAMPLE_ROWS = 2048  # of a block, to see whether a few people hold much of it


def rows_beyond_bounds(counts: Counter[str]) -> int:
    """How many rows the bounds on each person left out, by the job's counters."""
    return counts[READ] - counts[UNGROUPED] - counts[KEPT]


def buckets_for(rows: int) -> int:
    """The number of buckets. Small buckets sort faster, but every block is cut into one packet for each."""
    return 1 + max(math.isqrt(rows) // 100, rows // MAX_BUCKET_ROWS)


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
        self.combines = not policy.id and (bool(plan.uncoded) or plan.codes * plan.slots >= MIN_GROUPS_TO_COMBINE)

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
            yield Packet(0, "people", rows.cells())  # the reducers must run, to release the empty groups
        else:
            bounded = tally.bound_groups(rows, self.plan, self.keys) if _is_crowded(rows.people) else rows
            assert bounded.people is not None
            yield from scatter(people.buckets_of(bounded.people, self.buckets), "people", bounded.cells(), (0, 0))

    def bound(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Limit what each person of a bucket adds, and sum by group. The packets hold all rows of those people."""
        yield self._totals(tally.fold(packets, lambda rows: tally.bound_groups(rows, self.plan, self.keys)))

    def add_up(self, packets: Iterable[Packet]) -> Packet:
        """The exact sum of partial totals."""
        return Packet(0, "totals", tally.fold(packets, self._added).cells())

    def add_noise(self, totals: Packet) -> Iterator[Item]:
        """The released table, from the totals of the whole input."""
        limbs = Tally.of(totals.arrays)
        rows_high, rows_low = limbs.amounts[2:4]  # the first two are the limbs of the number of people
        yield Count(KEPT, (int(rows_high.sum()) << tally.LIMB_BITS) + int(rows_low.sum()))
        yield from figures.release(limbs, self.plan, self.keys, [self.plan.label, self.derivation.describe()])

    def _totals(self, rows: Tally) -> Packet:
        return Packet(0, "totals", tally.to_limbs(tally.totals(rows, self.plan)).cells())

    def _added(self, partial: Tally) -> Tally:
        merged = tally.add_up(partial, self.plan.codes * self.plan.slots)
        if len(merged) > MAX_GROUPS:
            what = "groups and values of their quantiles" if self.plan.histograms else "groups"
            raise InputError(f"The input has more than {MAX_GROUPS:,} {what}. Group by fewer or coarser columns.")
        return merged

    def tally(self, block: Block) -> tuple[Tally, list[Count]]:
        """One record for each row that has a group, with the amounts that `Tally` lists; and the block's counters."""
        reader = _BlockReader(block, self.derivation)
        codes, is_grouped = reader.groups(self.plan)
        texts = [encoding.text(reader.block_with(column), column) for column in self.plan.uncoded]
        amounts = reader.amounts(self.plan)

        counts = [Count(READ, len(block)), Count(UNGROUPED, len(block) - int(np.count_nonzero(is_grouped)))]
        for column, is_missing in reader.missing.items():
            counts.append(Count(f"{MISSING} {self.policy.columns.index(column)}", int(np.count_nonzero(is_missing))))
        counts += input_warnings.counts(block, self.policy.columns)

        rows = Tally(codes, texts, amounts, people.digests(block, self.policy, self.keys) if self.policy.id else None)
        return (rows if is_grouped.all() else rows.take(np.flatnonzero(is_grouped))), counts


class _BlockReader:
    """Turns a block's cells into integers. Domains and ranges are enforced here, so derived values obey them too."""

    def __init__(self, block: Block, derivation: Derivation) -> None:
        self._block = block
        self._derived_names = derivation.expressions.keys()
        self._derived = derivation.apply(block) if derivation.expressions else block
        self._codes: dict[Column, np.ndarray] = {}
        self.missing: dict[Column, np.ndarray] = {}  # which rows lack a value, in each column that `amounts` has read

    def block_with(self, column: Column) -> Block:
        return self._derived if column.name in self._derived_names else self._block

    def codes(self, column: Column) -> np.ndarray:
        if column not in self._codes:
            encode = encode_derived if column.name in self._derived_names else encoding.encode
            self._codes[column] = encode(self.block_with(column), column)
        return self._codes[column]

    def groups(self, plan: NoisePlan) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group as a mixed-radix number, with a digit for each column; and whether the row has a group."""
        groups = np.zeros(len(self._block), np.min_scalar_type(plan.codes))
        is_grouped = np.ones(len(self._block), bool)
        for column in plan.coded:
            digit = self.codes(column)
            is_grouped &= digit < outcomes(column)
            groups *= outcomes(column)
            np.add(groups, digit, out=groups, casting="unsafe")
        return groups, is_grouped

    def amounts(self, plan: NoisePlan) -> list[np.ndarray]:
        """What each row adds to its group, in the order that `Tally` gives."""
        amounts = [np.ones(len(self._block), np.uint8)]
        fractions = self._weight_fractions(plan.weight) if plan.weight else None
        if fractions is not None:
            amounts.append(np.rint(fractions * MASS_PER_ROW).astype(np.int32))
        clamped = []
        for measure in plan.measures:
            if measure.code is None:
                ticks, is_clamped = self._number_ticks(measure)
                clamped.append(is_clamped.view("u1"))
            else:
                ticks = self._rate_ticks(measure)
            parts = _splines(ticks, measure.width) if measure.variance else [ticks]
            is_missing = self.missing[measure.column]
            if fractions is None:
                amounts += [*parts, is_missing.view("u1")]
            else:
                amounts += [np.rint(part * fractions).astype(np.int32) for part in parts]
                amounts.append(is_missing * amounts[1])
        return [*amounts, *clamped, *map(self._bins, plan.histograms)]

    def _weight_fractions(self, column: Column) -> np.ndarray:
        block = self.block_with(column)
        fractions = weights.fractions(block, column)
        self._block.notes[column.name, "clamped"] = block.notes[column.name, "clamped"]  # the weight may be derived
        self.missing[column] = np.isnan(fractions)
        return np.nan_to_num(fractions)

    def _number_ticks(self, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
        """The clamped values in ticks, with 0 for missing; and which of them were clamped."""
        column = measure.column
        values = encoding.numbers(self.block_with(column), column, infinite=True)
        self.missing[column] = is_missing = np.isnan(values)
        ticks = np.clip(values, float(measure.grid.low), float(measure.grid.high))
        is_clamped = (ticks != values) ^ is_missing  # NaN differs from itself too
        self._block.notes[column.name, "clamped"] = int(np.count_nonzero(is_clamped))
        ticks -= float(measure.origin)
        ticks /= measure.tick
        ticks[is_missing] = 0
        return np.rint(ticks, out=ticks).astype(np.int32), is_clamped

    def _rate_ticks(self, measure: Measure) -> np.ndarray:
        """The full width for the rows that have the rate's value, and 0 for the others."""
        column = measure.column
        assert column.domain is not None
        self.missing[column] = self.codes(column) == column.domain.size
        return (self.codes(column) == measure.code) * np.int32(measure.width)

    def _bins(self, histogram: Histogram) -> np.ndarray:
        """Each row's bin. A missing value gets the one after the last."""
        codes = self.codes(histogram.column)
        self.missing[histogram.column] = codes == histogram.grid.size
        if histogram.bins < histogram.grid.size:
            codes = np.searchsorted(histogram.edges, codes, "right") - 1
        return codes.astype(np.int32)


def _is_crowded(digests: np.ndarray) -> bool:
    """Whether a few people hold enough of a block that bounding it early pays. The result is the same either way."""
    sample = np.sort(digests[:: len(digests) // SAMPLE_ROWS | 1, 0])
    return 32 * int(np.count_nonzero(sample[1:] == sample[:-1])) > len(sample)


def _splines(ticks: np.ndarray, width: int) -> list[np.ndarray]:
    """The first three of the four parts into which a value is split for a variance, in ticks; see `plan`."""
    doubled = ticks * (2 / width)
    top = np.square(np.maximum(doubled - 1, 0)) * width  # (2u - 1)² in the upper half of the range
    upper = doubled * ticks - 2 * top  # 2u² in the lower half
    return [np.rint(part).astype(np.int32) for part in (top, upper, 4 * (ticks - top) - 3 * upper)]
