"""The end of a release that slices: two reducers, of which the second takes the rows left over by the first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from anonlib import people
from anonlib.engine.job import Packet
from anonlib.engine.packets import join
from anonlib.keys import Keys
from anonlib.releasing import slicing
from anonlib.releasing.fields import Field
from anonlib.releasing.rows import Rows

SLICED, UNSLICED = "sliced", "unsliced"


@dataclass(frozen=True)
class Slicer:
    fields: Sequence[Field]
    size: int  # rows that are permuted together
    keys: Keys

    def start(self, bucket: int, rows: Rows) -> Iterator[Packet]:
        left = slicing.leftovers(rows.digests, self.size)
        yield Packet(0, UNSLICED, rows.take(np.flatnonzero(left)).pack(self.fields))
        if not left.all():
            yield Packet(bucket, SLICED, self._permuted(rows.take(np.flatnonzero(~left))).pack(self.fields))

    def finish(self, bucket: int, packets: Iterable[Packet]) -> Iterator[pa.Table]:
        unsliced = []
        for packet in packets:
            if packet.kind == SLICED:
                yield Rows.unpack(packet.arrays, self.fields).decode(self.fields)
            else:
                unsliced.append(packet)
        if unsliced:
            rows = Rows.unpack(join(unsliced), self.fields)
            yield self._permuted(rows.take(people.group(rows.digests)[0])).decode(self.fields)

    def _permuted(self, rows: Rows) -> Rows:
        return slicing.permute(rows, self.fields, self.size, self.keys)
