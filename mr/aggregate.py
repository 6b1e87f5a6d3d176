"""Private statistics by group, as an mrjob job: the SP-SV paper's Algorithm 1.

python mr/aggregate.py --policy policy.toml --by City --count --mean Age --epsilon 1 [-r hadoop] patients.csv
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mr.base import BlockJob

if TYPE_CHECKING:
    from pyarrow.compute import Expression

    from anonlib.aggregation.job import AggregateJob
    from anonlib.engine.job import Count, Executor, Item, Outcome, Packet
    from anonlib.io.readers import Block


class MRAggregate(BlockJob):
    COMMAND = "aggregate"
    stages: AggregateJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Find each row's group, and clamp its values to their ranges.

        With an id column the rows go to `stages.bound` first, which limits what each person adds to the totals.
        """
        rows, counts = self.stages.tally(block)
        yield from counts
        yield from self.stages.partition(rows)

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Totals stay exact here, so it does not matter how often this runs."""
        yield self.stages.add_up(packets)

    def reducer(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        """One call gets all the totals, and adds the noise once."""
        totals = self.stages.add_up(packets)
        yield from self.stages.add_noise(totals)

    def derive(self, row: Any) -> dict[str, Expression]:
        """Override this to derive keys and values for the mapper, as Arrow expressions over `row["Column"]`.

        It runs once, in the driver, and sees no data. The reducers still enforce the policy's ranges and bounds.
        """
        return {}

    def operate(self, executor: Executor) -> Outcome:
        return self.command.run(self.options, executor, derive=self.derive)


JOB = MRAggregate

if __name__ == "__main__":
    JOB.run()
