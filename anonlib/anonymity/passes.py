"""What every pass of `kanon` shares: it sees the same rows, one for each person unless the policy keeps more."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from anonlib.anonymity.layout import KanonRows, Layout
from anonlib.engine.job import Count, Job, Packet, Reducer
from anonlib.engine.packets import join, scatter
from anonlib.io.readers import Block
from anonlib.records import people, selection


class Encoded(NamedTuple):
    rows: KanonRows
    present: np.ndarray  # which cells were filled, where rows are to be merged
    origin: tuple[int, int]


class Pass(Job):
    """`work` runs in the mapper or, where people may have several rows, in a first reducer that selects among them."""

    command = "kanon"

    def __init__(self, layout: Layout, buckets: int) -> None:
        self.layout, self.columns = layout, layout.columns
        self._selects = bool(layout.person_buckets)
        self.buckets = layout.person_buckets or buckets

    def work(self, rows: KanonRows) -> Iterable[Packet | Count]:
        """Some of the rows to be released -> packets for `reduce`."""
        raise NotImplementedError

    def map(self, block: Block) -> Iterator[Packet | Count]:
        rows, counts = self.encode(block)
        yield from counts
        yield from self.partition(rows)

    def encode(self, block: Block) -> tuple[Encoded, list[Count]]:
        """Each cell after its treatment, as a code."""
        rows, present, counts = self.layout.read(block)
        return Encoded(rows, present, block.origin), [*counts, Count(selection.READ, len(rows))]

    def partition(self, encoded: Encoded) -> Iterator[Packet | Count]:
        """By region or, if people may have several rows, first by person."""
        rows, present, origin = encoded
        if not self._selects:
            yield from self.work(rows)
        elif not len(rows):
            yield Packet(0, "people", (present, *rows.pack()))  # `work` runs at least once
        else:
            buckets = people.buckets_of(rows.people, self.buckets)
            for packet in scatter(buckets, "people", (present, *rows.pack()), origin):
                if selection.is_crowded(self.layout.policy, len(packet.arrays[0]), len(rows), self.buckets):
                    fewer, filled = self.layout.select(KanonRows.unpack(packet.arrays[1:]), packet.arrays[0])
                    packet = packet._replace(arrays=(filled, *fewer.pack()))
                yield packet

    def reducers(self) -> Sequence[Reducer]:
        return [self._select, self.reduce] if self._selects else [self.reduce]

    def _select(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Packet | Count]:
        present, *packed = join(sorted(packets, key=attrgetter("origin")))
        return self.work(self.layout.select(KanonRows.unpack(packed), present)[0])
