"""What every pass of `kanon` shares: it sees the same rows, one for each person unless the policy keeps more."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from anonlib import people
from anonlib.anonymity.layout import Layout, Rows
from anonlib.engine.job import Count, Item, Job, Packet, Reducer
from anonlib.engine.packets import join, scatter
from anonlib.releasing import selection
from anonlib.table import Block


class Pass(Job):
    """`work` runs in the mapper or, where people may have several rows, in a first reducer that selects among them."""

    def __init__(self, layout: Layout, buckets: int) -> None:
        self.layout, self.columns = layout, layout.columns
        self._selects = bool(layout.person_buckets)
        self.buckets = layout.person_buckets or buckets

    def work(self, rows: Rows) -> Iterable[Packet | Count]:
        """Some of the rows to be released -> packets for `reduce`."""
        raise NotImplementedError

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Item]:
        raise NotImplementedError

    def map(self, block: Block) -> Iterator[Packet | Count]:
        rows, present, counts = self.layout.read(block)
        yield from (*counts, Count(selection.READ, len(rows)))
        if not self._selects:
            yield from self.work(rows)
        elif not len(rows):
            yield Packet(0, "people", (present, *rows.pack()))  # `work` runs at least once
        else:
            buckets = people.buckets_of(rows.people, self.buckets)
            for packet in scatter(buckets, "people", (present, *rows.pack()), block.origin):
                if selection.is_crowded(self.layout.policy, len(packet.arrays[0]), len(rows), self.buckets):
                    fewer, filled = self.layout.select(Rows.unpack(packet.arrays[1:]), packet.arrays[0])
                    packet = packet._replace(arrays=(filled, *fewer.pack()))
                yield packet

    def reducers(self) -> Sequence[Reducer]:
        return [self._select, self.reduce] if self._selects else [self.reduce]

    def _select(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Packet | Count]:
        present, *packed = join(sorted(packets, key=attrgetter("origin")))
        return self.work(self.layout.select(Rows.unpack(packed), present)[0])
