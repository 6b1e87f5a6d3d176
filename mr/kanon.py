"""k-anonymity as an mrjob job: mappers send similar rows to one region, and each region's reducer forms its classes.

python mr/kanon.py --policy policy.toml -k 10 [-r hadoop] patients.csv

This mapper also runs in the earlier passes that choose the regions. Afterwards the checker reads the result back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mr.base import BlockJob

if TYPE_CHECKING:
    from anonlib.anonymity.job import RecodeJob
    from anonlib.engine.job import Count, Item, Packet
    from anonlib.io.readers import Block


class MRKanon(BlockJob):
    COMMAND = "kanon"
    stages: RecodeJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Encode each row, and send it to its region."""
        rows, counts = self.stages.encode(block)
        yield from counts
        yield from self.stages.partition(rows)

    def reducer(self, region: int, packets: Iterable[Packet]) -> Iterator[Item]:
        """Group one region's rows into classes, and write each row with the cells that cover its class."""
        with self.stages.gather(region, packets) as rows:
            classes = self.stages.search(rows)
            yield from self.stages.generalise(rows, classes)


JOB = MRKanon

if __name__ == "__main__":
    JOB.run()
