"""A release with `treat = "slice"`, which needs one more reducer before the usual one."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anonlib.engine.job import Count, Packet, Reducer
from anonlib.engine.packets import join
from anonlib.records import people, slicing
from anonlib.records.rows import Rows
from anonlib.releasing.job import NOISED, RAW, Batch, ReleaseJob

SLICED, UNSLICED = "sliced", "unsliced"


class SlicedReleaseJob(ReleaseJob):
    most_buckets = slicing.CELLS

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
