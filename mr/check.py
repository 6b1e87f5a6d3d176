"""The measures of any table as an mrjob job: k, l, entropy, t and risk, as JSON.

python mr/check.py --policy policy.toml [-r hadoop] release.csv
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mr.base import BlockJob

if TYPE_CHECKING:
    from anonlib.checking.job import CheckJob
    from anonlib.engine.job import Count, Packet
    from anonlib.io.readers import Block


class MRCheck(BlockJob):
    COMMAND = "check"
    stages: CheckJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Count the rows of each class, and of each sensitive value in it."""
        yield from self.stages.tally(block)

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        yield from self.stages.add_up(packets)

    def reducer(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Measure whole classes. The driver takes the worst figures of all buckets."""
        tallies = self.stages.add_up(packets)
        yield from self.stages.measure(tallies)

    def load_args(self, args: list[str]) -> None:
        super().load_args(args)
        if self.options.output_dir:
            self.arg_parser.error("check prints its report, and has no use for --output-dir")


JOB = MRCheck

if __name__ == "__main__":
    JOB.run()
