"""The counts behind the risk report as an mrjob job. The driver finds the risky combinations, and writes the report.

python mr/risk.py --policy policy.toml [-r hadoop] patients.csv --out risk
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mr.base import BlockJob

if TYPE_CHECKING:
    from anonlib.engine.job import Count, Packet
    from anonlib.io.readers import Block
    from anonlib.raw_risk.job import CountJob


class MRRisk(BlockJob):
    COMMAND = "risk"
    stages: CountJob

    def mapper(self, origin: tuple[int, int], block: Block) -> Iterator[Packet | Count]:
        """Count the rows of each person in each class."""
        yield from self.stages.map(block)

    def combiner(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        yield from self.stages.combine(packets)

    def reducer(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet | Count]:
        """Give the driver the size of each class, and a few of its people."""
        yield from self.stages.reduce(bucket, packets)

    def load_args(self, args: list[str]) -> None:
        super().load_args(args)
        if self.options.output_dir:
            self.arg_parser.error("risk writes its report to --out, and has no use for --output-dir")


JOB = MRRisk

if __name__ == "__main__":
    JOB.run()
