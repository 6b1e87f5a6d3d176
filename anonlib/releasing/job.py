"""The stages of the SP-SV paper's job, on blocks of rows: encode, partition, add noise, merge and decode.

`mr/job.py` arranges them as a mapper, a combiner and a reducer. `map` and `reduce` do so for one machine.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np
import pyarrow as pa

from anonlib.engine import input_warnings
from anonlib.engine.job import Count, Item, Job, Packet, Reducer
from anonlib.engine.packets import join
from anonlib.errors import JobError
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import noise, people, selection, slicing, visits
from anonlib.records.fields import Rows, field_for
from anonlib.records.selection import per_person, ranked

# The kinds of packet.
RAW, NOISED = "raw", "noised"
SLICED, UNSLICED = "sliced", "unsliced"


@dataclass
class Batch:
    """Encoded rows between two stages."""

    rows: Rows
    kind: str  # RAW or NOISED
    bucket: int | None  # None while they are a whole block
    runs: list[tuple[int, int, int]]  # (source, offset, length) of the rows from each block; empty after the merge
    counts: list[Count] = field(default_factory=list)  # for the summary


class ReleaseJob(Job):
    name = "releasing"
    command = "release"
    is_last_pass = True
    most_buckets = 1 << 16

    def __init__(self, policy: Policy, keys: Keys, released: Sequence[Column], estimated_rows: int) -> None:
        self.policy = policy
        self.keys = keys
        self.columns = policy.columns
        self.header = [column.name for column in released]
        self.fields = [noise.Noised(c, keys) if c.epsilons else field_for(c, policy, keys) for c in released]
        if policy.visit_number:
            self.fields.append(visits.VisitNumber(policy.column(policy.visit_number)))
            self.header.append(self.fields[-1].column.name)
        self.buckets = selection.buckets_for(estimated_rows, len(released), self.most_buckets)
        # A person's level, or a row's rank, is known only once all their rows have met, and the noise depends on it.
        self.combines = policy.epsilon_by is None and policy.rows_per_person is None

    def map(self, block: Block) -> Iterator[Packet | Count]:
        return self.partition(self.encode(block))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        batch = self.merge(packets)
        return self.decode(self.add_noise(batch) if batch.kind == RAW else batch)

    def encode(self, block: Block) -> Batch:
        """Each value becomes a small code, and each id a keyed digest."""
        rows = Rows(selection.digests(block, self.policy, self.keys), [one.encode(block) for one in self.fields])
        counts = [Count(selection.READ, len(rows)), *input_warnings.counts(block, self.columns)]
        return Batch(rows, RAW, None, [(*block.origin, len(rows))], counts)

    def partition(self, batch: Batch) -> Iterator[Packet | Count]:
        """A packet for each bucket of digests, so that all rows of a person meet in one reducer."""
        yield from batch.counts
        is_whole_block = batch.bucket is None
        if is_whole_block != (batch.kind == RAW):
            raise JobError("A mapper partitions raw rows, and a combiner noised ones.")
        if batch.bucket is None:
            origin = batch.runs[0][:2]
            yield from selection.scatter_by_person(batch.rows, self.fields, self.policy, self.buckets, RAW, origin)
        else:
            yield Packet(batch.bucket, NOISED, (*batch.rows.pack(self.fields), np.array(batch.runs, np.int64)))

    def concatenate(self, raw: Sequence[Packet]) -> Batch:
        """Raw packets of one bucket, end to end."""
        runs = [(*packet.origin, len(packet.arrays[0])) for packet in raw]
        return Batch(Rows.unpack(join(raw), self.fields), RAW, raw[0].bucket, runs)

    def add_noise(self, batch: Batch) -> Batch:
        """Noise the rows. A cell's noise depends only on its person and true code, so it is the same in any task."""
        if batch.kind != RAW:
            raise JobError("These rows already have their noise. Add it only where kind is raw.")
        if batch.runs and not self.combines:
            raise JobError("Under rows_per_person or epsilon_by, noise is added only after the merge.")
        rows = Rows(batch.rows.digests, list(batch.rows.cells))
        if self.policy.epsilon_by is not None:
            counts = noise.add_by_level(rows, self.fields, self.header.index(self.policy.epsilon_by))
        else:
            noise.add(rows, self.fields)
            counts = [] if batch.runs else noise.fill_empty(rows, self.fields)
        return replace(batch, rows=rows, kind=NOISED, counts=[*batch.counts, *counts])

    def merge(self, packets: Iterable[Packet]) -> Batch:
        """What the policy keeps of each person, in order of digest. The result is raw only if all the packets are."""
        packets = list(packets)
        raw, noised = ([packet for packet in packets if packet.kind == kind] for kind in (RAW, NOISED))
        if raw and noised:  # the combiner ran on only some of them, so do its work on the rest
            noised += [one for one in self.partition(self.add_noise(self.concatenate(raw))) if isinstance(one, Packet)]
        # The rows are put back in input order, on which the policy's choice of rows depends.
        parts = [run for packet in noised for run in _runs(packet)] or raw
        rows, ranks = per_person(join(sorted(parts, key=attrgetter("origin"))), self.fields, self.policy)
        if self.policy.visit_number and ranks is not None:
            rows.cells[-1] = visits.numbered(rows.cells[-1], ranks)
        rows = rows if ranks is None else ranked(rows, ranks, self.keys)
        counts = noise.fill_empty(rows, self.fields) if noised else []
        return Batch(rows, NOISED if noised else RAW, packets[0].bucket, [], counts)

    def decode(self, batch: Batch) -> Iterator[Item]:
        """The released rows, as a table."""
        if batch.kind != NOISED or batch.runs:
            raise JobError("Only rows that were merged and noised are decoded, or true values would be released.")
        yield from batch.counts
        columns = [one.decode(cells) for one, cells in zip(self.fields, batch.rows.cells, strict=True)]
        yield pa.Table.from_arrays(columns, self.header)


def _runs(packet: Packet) -> Iterator[Packet]:
    """Cut a noised packet back into the blocks that it came from, so that the merge can restore the input's order."""
    *columns, runs = packet.arrays
    start = 0
    for source, offset, length in runs.tolist():
        yield Packet(
            packet.bucket, NOISED, tuple([cells[start : start + length] for cells in columns]), (source, offset)
        )
        start += length


class SlicedReleaseJob(ReleaseJob):
    """A release with `treat = "slice"`, which needs one more reducer before the usual one; see `records.slicing`."""

    most_buckets = slicing.DIGEST_RANGES

    def reducers(self) -> Sequence[Reducer]:
        return [self._slice, self.reduce]

    def _slice(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet | Count]:
        """Merge, add noise, and slice all rows but a few, which go to bucket 0."""
        batch = super().merge(packets)
        batch = self.add_noise(batch) if batch.kind == RAW else batch
        yield from batch.counts
        left = slicing.leftovers(batch.rows.digests, self.policy.slice_rows)
        yield Packet(0, UNSLICED, batch.rows.take(np.flatnonzero(left)).pack(self.fields))
        if not left.all():
            yield Packet(bucket, SLICED, self._permuted(batch.rows.take(np.flatnonzero(~left))))

    def merge(self, packets: Iterable[Packet]) -> Batch:
        """The sliced rows of a bucket. Those that were left over are sliced together, and come last."""
        packets = list(packets)
        sliced, unsliced = ([packet for packet in packets if packet.kind == kind] for kind in (SLICED, UNSLICED))
        if unsliced:
            rows = Rows.unpack(join(unsliced), self.fields)
            sliced.append(Packet(0, SLICED, self._permuted(rows.take(people.group(rows.digests)[0]))))
        return Batch(Rows.unpack(join(sliced), self.fields), NOISED, packets[0].bucket, [])

    def _permuted(self, rows: Rows) -> tuple[np.ndarray, ...]:
        return slicing.permute(rows, self.fields, self.policy.slice_rows, self.keys).pack(self.fields)
