"""The two passes over the data. Both take one row of each person, and give the driver one array of exact counts."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anonlib.engine.job import Collected, Packet
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records.by_person import PeopleJob
from anonlib.records.rows import Rows
from anonlib.synthesis.axes import Axis


class CountJob(PeopleJob):
    command = "synth"
    is_preliminary = True
    length: int  # of what `count` returns

    def __init__(self, policy: Policy, keys: Keys, axes: Sequence[Axis], estimated_rows: int) -> None:
        super().__init__(policy, keys, [axis.field for axis in axes], estimated_rows)
        self.axes = axes

    def count(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """The counts of some people, from their codes in each column."""
        raise NotImplementedError

    def tally(self, rows: Rows) -> Packet:
        counts = self.count(rows.cells)
        return Packet(0, "counts", (counts.astype(np.min_scalar_type(counts.max())),))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        yield Packet(0, "counts", (self._sum(packets),))

    def total(self, collected: Collected) -> np.ndarray:
        return self._sum(collected.packets)

    def _sum(self, packets: Iterable[Packet]) -> np.ndarray:
        total = np.zeros(self.length, np.int64)
        for packet in packets:
            total += packet.arrays[0].astype(np.int64)
        return total


class SinglesJob(CountJob):
    """The cells of each column, end to end. Last comes a keyed checksum of the rows, whatever their order."""

    name = "counting columns"

    def __init__(self, policy: Policy, keys: Keys, axes: Sequence[Axis], estimated_rows: int) -> None:
        super().__init__(policy, keys, axes, estimated_rows)
        self.length = sum(axis.cells for axis in axes) + 2
        self._prf = keys.prf("synth checksum")
        self._factors = keys.prf("synth factors").draws(np.zeros((len(axes), 2), np.uint64), np.arange(len(axes))) | 1

    def count(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        counts, mixed = [], np.zeros(len(codes[0]), np.uint64)
        for axis, column, factor in zip(self.axes, codes, self._factors, strict=True):
            counts.append(np.bincount(axis.cells_of(column), minlength=axis.cells))
            mixed += column * factor
        hashes = self._prf.blocks(np.column_stack([mixed, mixed])).view(np.uint32)
        return np.concatenate([*counts, [hashes[:, word].sum(dtype=np.int64) for word in (0, 1)]])


class CrossJob(CountJob):
    """The cells of each candidate, a pair or triple of binned columns, end to end."""

    name = "counting pairs and triples"

    def __init__(
        self, singles: SinglesJob, bin_of: Sequence[np.ndarray], candidates: Sequence[tuple[int, ...]]
    ) -> None:
        super().__init__(singles.policy, singles.keys, singles.axes, 0)
        self.buckets, self._bin_of, self._candidates = singles.buckets, bin_of, candidates
        self._sizes = [int(bins.max()) + 1 for bins in bin_of]
        self._cells = [math.prod(self._sizes[column] for column in columns) for columns in candidates]
        self.length = sum(self._cells)

    def count(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        binned = [
            bins.astype(np.uint16).take(axis.cells_of(column))
            for axis, bins, column in zip(self.axes, self._bin_of, codes, strict=True)
        ]
        counts = []
        for columns, cells in zip(self._candidates, self._cells, strict=True):
            cell: np.ndarray = binned[columns[0]].astype(np.uint16 if cells < 2**16 else np.uint32)
            for column in columns[1:]:
                cell *= self._sizes[column]
                cell += binned[column]
            counts.append(np.bincount(cell, minlength=cells))
        return np.concatenate(counts)
