"""The SP-SV paper's job as an mrjob class: an encoding mapper, a noise combiner and a merge reducer.

python mr/job.py --policy policy.toml [-r inline|local|hadoop|emr] patients.csv

Each call handles a block of rows rather than one line. docs/python.md shows how to subclass and test a job.

`spsv release` runs this class only when it is given `-r`. Without a runner it skips mrjob, which is faster on one
machine, and calls the same steps through `anonlib.releasing.job.ReleaseJob`. Tests check that the two agree.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mr.base import BlockJob

if TYPE_CHECKING:
    from anonlib.engine.job import Count, Item, Packet
    from anonlib.io.readers import Block
    from anonlib.releasing.job import ReleaseJob


class MRRelease(BlockJob):
    COMMAND = "release"
    stages: ReleaseJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Encode each value as a small code, and send all rows of a person to one reducer."""
        rows = self.stages.encode(block)
        yield from self.stages.partition(rows)

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet | Count]:
        """Add the noise. Hadoop may run a combiner zero, one or many times, so only raw packets get it."""
        raw = []
        for packet in packets:
            if packet.kind == "raw":
                raw.append(packet)
            else:
                yield packet
        if raw:
            rows = self.stages.add_noise(self.stages.concatenate(raw))
            yield from self.stages.partition(rows)

    def reducer(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        """Merge each person's rows, and decode them."""
        rows = self.stages.merge(packets)
        if rows.kind == "raw":  # no combiner ran
            rows = self.stages.add_noise(rows)
        yield from self.stages.decode(rows)


JOB = MRRelease

if __name__ == "__main__":
    JOB.run()
