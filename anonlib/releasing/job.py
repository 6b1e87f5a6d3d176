"""The SP-SV paper's three stages, on blocks of rows: encoding mapper, noise combiner and merge reducer."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np
import pyarrow as pa

from anonlib import people, remarks
from anonlib.engine.job import Count, Item, Job, Packet, Reducer
from anonlib.engine.packets import join, scatter
from anonlib.keys import Keys
from anonlib.policy import Column, Policy
from anonlib.releasing import selection, slicing
from anonlib.releasing.fields import field_for
from anonlib.releasing.noise import Noised
from anonlib.releasing.rows import Rows, per_person
from anonlib.table import Block

RAW, NOISED, SLICED, UNSLICED = "raw", "noised", "sliced", "unsliced"
EMPTY = "empty cells in column {}"


class Release(Job):
    name = "releasing"

    def __init__(self, policy: Policy, keys: Keys, released: Sequence[Column], estimated_rows: int) -> None:
        self.policy = policy
        self.keys = keys
        self.columns = policy.columns
        self.header = [column.name for column in released]
        self.fields = [Noised(c, keys) if c.epsilons else field_for(c, policy, keys) for c in released]
        self.slices = any(column.treat == "slice" for column in released)
        self.buckets = selection.buckets_for(estimated_rows, len(released), slicing.CELLS if self.slices else 1 << 16)
        # A person's level, or a row's rank, is known only once all their rows have met; until then no draw is.
        self.combines = policy.epsilon_by is None and policy.rows_per_person is None

    def map(self, block: Block) -> Iterator[Packet | Count]:
        """Rows -> raw packets of (digest, codes), one for each bucket."""
        rows = Rows(selection.digests(block, self.policy, self.keys), [field.encode(block) for field in self.fields])
        yield Count(selection.READ, len(rows))
        yield from remarks.counts(block, self.columns)
        for packet in scatter(people.buckets_of(rows.digests, self.buckets), RAW, rows.pack(self.fields), block.origin):
            if selection.is_crowded(self.policy, len(packet.arrays[0]), len(rows), self.buckets):
                fewer, _ = per_person(packet.arrays, self.fields, self.policy)
                packet = packet._replace(arrays=fewer.pack(self.fields))
            yield packet

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Raw packets -> one noised packet. Noised ones pass through, so no value is noised twice."""
        raw = []
        for packet in packets:
            if packet.kind == RAW and self.combines:
                raw.append(packet)
            else:
                yield packet
        if raw:
            rows = Rows.unpack(join(raw), self.fields)
            self._noise(rows)
            runs = np.array([(*packet.origin, len(packet.arrays[0])) for packet in raw], np.int64)
            yield Packet(raw[0].bucket, NOISED, (*rows.pack(self.fields), runs))

    def reducers(self) -> Sequence[Reducer]:
        return [self.reduce, self._slice_leftovers] if self.slices else [self.reduce]

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        """One bucket's packets -> its released rows, in order of digest."""
        packets = list(packets)
        noised = any(packet.kind == NOISED for packet in packets)
        if noised:
            packets = [run for packet in self.combine(packets) for run in _runs(packet)]
        rows, ranks = per_person(join(sorted(packets, key=attrgetter("origin"))), self.fields, self.policy)
        if ranks is not None:  # each row gets its own draws, and its own place
            rows.digests = self.keys.prf("rank").tweaked(rows.digests, ranks)
            rows = rows.take(people.group(rows.digests)[0])
        if self.policy.epsilon_by is not None:
            yield from self._noise_by_level(rows)
        else:
            if not noised:
                self._noise(rows)
            yield from self._noise_absent(rows)
        yield from self._slice(bucket, rows) if self.slices else [self._decode(rows)]

    def _noised_fields(self) -> list[tuple[int, Noised]]:
        return [(place, field) for place, field in enumerate(self.fields) if isinstance(field, Noised)]

    def _noise(self, rows: Rows, level: int = 0) -> None:
        for place, field in self._noised_fields():
            rows.cells[place] = field.noise(rows.digests, rows.cells[place], level)

    def _noise_absent(self, rows: Rows, level: int = 0) -> list[Count]:
        return [
            Count(EMPTY.format(place), field.noise_absent(rows.digests, rows.cells[place], level))
            for place, field in self._noised_fields()
        ]

    def _noise_by_level(self, rows: Rows) -> Iterator[Count]:
        """Personalised privacy. Whoever names no level gets the one with the least ε, and is released with it."""
        totals = np.sum([field.column.epsilons for _, field in self._noised_fields()], axis=0)
        levels = rows.cells[self.header.index(self.policy.epsilon_by)]
        levels[levels == len(totals)] = totals.argmin()
        for level in range(len(totals)):
            chosen = np.flatnonzero(levels == level)
            some = rows.take(chosen)
            self._noise(some, level)
            yield from self._noise_absent(some, level)
            for place, _ in self._noised_fields():
                rows.cells[place][chosen] = some.cells[place]

    def _slice(self, bucket: int, rows: Rows) -> Iterator[Packet]:
        left = slicing.leftovers(rows.digests, self.policy.slice_rows)
        yield Packet(0, UNSLICED, rows.take(np.flatnonzero(left)).pack(self.fields))
        if not left.all():
            sliced = slicing.permute(rows.take(np.flatnonzero(~left)), self.fields, self.policy.slice_rows, self.keys)
            yield Packet(bucket, SLICED, sliced.pack(self.fields))

    def _slice_leftovers(self, bucket: int, packets: Iterable[Packet]) -> Iterator[pa.Table]:
        unsliced = []
        for packet in packets:
            if packet.kind == SLICED:
                yield self._decode(Rows.unpack(packet.arrays, self.fields))
            else:
                unsliced.append(packet)
        if unsliced:
            rows = Rows.unpack(join(unsliced), self.fields)
            rows = rows.take(people.group(rows.digests)[0])
            yield self._decode(slicing.permute(rows, self.fields, self.policy.slice_rows, self.keys))

    def _decode(self, rows: Rows) -> pa.Table:
        decoded = [field.decode(cells) for field, cells in zip(self.fields, rows.cells, strict=True)]
        return pa.Table.from_arrays(decoded, self.header)


def _runs(packet: Packet) -> Iterator[Packet]:
    """Cut a noised packet back into the blocks it came from, whose origins decide which fragment wins."""
    *columns, runs = packet.arrays
    start = 0
    for source, offset, length in runs.tolist():
        yield Packet(
            packet.bucket, NOISED, tuple([cells[start : start + length] for cells in columns]), (source, offset)
        )
        start += length
