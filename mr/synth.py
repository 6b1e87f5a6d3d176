"""A private synthetic table as mrjob jobs: two passes count, the driver fits a model, and a third pass samples it.

python mr/synth.py --policy policy.toml --epsilon 1 [-r hadoop] patients.csv

The mapper serves the passes that count, and the reducer the pass that samples. That last pass never sees the data.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mr.base import BlockJob

if TYPE_CHECKING:
    from anonlib.engine.job import Count, Item, Packet
    from anonlib.io.readers import Block
    from anonlib.synthesis.sampling import SampleJob


class MRSynth(BlockJob):
    COMMAND = "synth"
    stages: SampleJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Encode the rows, and send all rows of a person to one task, which counts that person once."""
        return self.stages.map(block)

    def reducer(self, chunk: int, packets: Iterable[Packet]) -> Iterator[Item]:
        """Draw one chunk of rows from the model. They depend only on the model, the key and the chunk's number."""
        codes = self.stages.sample(chunk)
        yield self.stages.decode(codes)


JOB = MRSynth

if __name__ == "__main__":
    JOB.run()
