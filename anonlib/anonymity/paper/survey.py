"""The first pass of Majeed and Hwang's method: the totals that cleaning needs, and a random sample for the forest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from anonlib.anonymity.paper.cleaning import Cleaner, added_up, values
from anonlib.anonymity.paper.noising import Noiser
from anonlib.anonymity.paper.ranking import SAMPLE_ROWS
from anonlib.engine import packets as packing
from anonlib.engine.job import Job, Packet
from anonlib.io.readers import Block, block_of
from anonlib.policy import Policy
from anonlib.util import arrays

MARGIN = 8  # the estimate of the rows may be this much too high before the sample shrinks


class CleaningSurvey(Job):
    """The sample is taken after the noise, so the ranking never sees a true value of a noised column."""

    name = "surveying for cleaning and ranking"
    buckets = 1

    def __init__(self, policy: Policy, cleaner: Cleaner | None, noiser: Noiser, estimated_rows: int) -> None:
        self.columns = cleaner.columns if cleaner else policy.columns
        self._sampled = policy.with_role("quasi", "sensitive")
        self._cleaner, self._noiser = cleaner, noiser
        self._share = MARGIN * SAMPLE_ROWS / max(estimated_rows, 1)

    def map(self, block: Block) -> Iterator[Packet]:
        kept = np.ones(len(block), bool)
        if self._cleaner:
            kept = self._cleaner.sift(block)[0]
            yield from self._cleaner.observe(block, kept)
        draws = self._noiser.digests(block)[:, 0] / 2.0**64
        rows = np.flatnonzero(kept & (draws < self._share))
        noised = self._noiser.noise(block)
        cells = [draws, *(values(noised, column) for column in self._sampled)]
        yield Packet(0, "sample", tuple(packing.take(column, rows) for column in cells))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        samples: list[Packet] = []
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for packet in packets:
            if packet.kind == "sample":
                samples.append(packet)
            elif packet.kind.startswith("rest"):
                totals[packet.kind].update(added_up([packet]))
            else:
                yield packet
        for kind, total in totals.items():
            yield Packet(bucket, kind, (arrays.texts(list(total)), np.array(list(total.values()), np.int64)))
        draws, *cells = packing.join(samples)
        rows = np.argsort(draws)[:SAMPLE_ROWS]
        yield Packet(bucket, "sample", tuple(packing.take(column, rows) for column in cells))

    def sample(self, packets: Iterable[Packet]) -> Block:
        """The sample among the job's results, in random order."""
        cells = next(packet.arrays for packet in packets if packet.kind == "sample")
        return block_of(pa.Table.from_arrays(list(cells), [column.name for column in self._sampled]))
