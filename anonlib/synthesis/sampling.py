"""The job that writes the rows. It gets the model and the numbers of its chunks, and never the data or its size."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.engine.job import Count, Item, Job, Packet
from anonlib.io.readers import Block, Source, files, open_inputs
from anonlib.privacy.keys import Prf
from anonlib.schema import Column, InputSettings
from anonlib.synthesis import tree
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.model import TINY, Model
from anonlib.util import arrays

CHUNK_BITS = 16
CHUNK = Column("chunk")
GOLDEN = np.uint32(0x9E3779B9)  # 2³² / φ: its multiples spread more evenly than those of any other number


class Draw(NamedTuple):
    """How a column is drawn, given others. Tasks use integers only, so that every machine draws the same rows."""

    column: int
    given: Columns
    ends: np.ndarray  # for each cell of `given` and each choice: cell · 2³² + the end of its share of 2³²
    values: np.ndarray  # of each entry of `ends`


class _ChunkFile(files.SpooledFile):
    header = (CHUNK.name,)


class SampleJob(Job):
    name = "sampling"
    command = "synth"
    columns = (CHUNK,)

    def __init__(self, axes: Sequence[Axis], model: Model, bins: Sequence[Bins], rows: int, prf: Prf) -> None:
        self.axes, self.rows, self._prf, self._sizes = axes, rows, prf, model.sizes
        self.header = [axis.name for axis in axes]
        self.buckets = -(-rows >> CHUNK_BITS)
        self._bins = list(_draws_of_bins(model))
        self._cells = [_draw_of_cells(column, one) for column, one in enumerate(bins)]

    def source(self) -> Source:
        """The job's input: a line for each chunk. A cluster sizes the job by it, and so by the rows to be written."""
        lines = "".join(f"{chunk}\n" for chunk in range(self.buckets)).encode()
        [source] = open_inputs([_ChunkFile(io.BytesIO(lines), "the list of chunks")], InputSettings())
        source.estimated_rows = self.rows
        return source

    def map(self, block: Block) -> Iterator[Packet]:
        return self.partition(self.encode(block)[0])

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        yield self.decode(self.sample(bucket))

    def encode(self, block: Block) -> tuple[np.ndarray, list[Count]]:
        return encoding.numbers(block, CHUNK).astype(np.int64), []

    def partition(self, chunks: np.ndarray) -> Iterator[Packet]:
        return (Packet(chunk, "chunk", (np.zeros(1, np.uint8),)) for chunk in chunks.tolist())

    def sample(self, chunk: int) -> list[np.ndarray]:
        """The codes of a chunk's rows, in random order.

        Before each draw, rows are sorted by what it is given and then by the columns drawn before, and get evenly
        spread numbers. Each row has the model's chances, but counts stray far less than with independent draws.
        """
        rows = self.rows // self.buckets + (chunk < self.rows % self.buckets)
        spread = np.arange(rows, dtype=np.uint32) * GOLDEN
        offsets = iter(self._random(chunk, 0, 2 * len(self.axes)).astype(np.uint32))
        drawn: dict[int, np.ndarray] = {}
        order, last = np.arange(rows), None

        def draw(one: Draw) -> np.ndarray:
            nonlocal order, last
            if one.given == (one.column,) and len(one.ends) == self._sizes[one.column]:
                return one.values.take(drawn[one.column])  # each bin has one cell
            cell = np.zeros(rows, np.int64)
            for column in one.given:
                cell *= self._sizes[column]
                cell += drawn[column]
            key = cell if last is None else cell * (int(last.max()) + 1) + last
            order = order.take(np.argsort(key.astype(np.min_scalar_type(key.max())).take(order), kind="stable"))
            points = (cell.take(order) << 32) + (spread + next(offsets))
            last = np.empty(rows, one.values.dtype)
            last[order] = one.values.take(np.searchsorted(one.ends, points, "right"))
            return last

        for one in self._bins:
            drawn[one.column] = draw(one)
        shuffled, _ = arrays.packed_sort(self._random(chunk, 1, rows) << np.uint64(CHUNK_BITS), CHUNK_BITS)
        return [self._codes(chunk, one.column, draw(one).take(shuffled)) for one in self._cells]

    def decode(self, codes: Sequence[np.ndarray]) -> pa.Table:
        columns = [axis.field.decode(column) for axis, column in zip(self.axes, codes, strict=True)]
        return pa.Table.from_arrays(columns, self.header)

    def _codes(self, chunk: int, column: int, cells: np.ndarray) -> np.ndarray:
        """A uniform code in each cell."""
        axis = self.axes[column]
        if not axis.is_coarse:
            return cells
        widths = np.diff(axis.edges).astype(np.uint64).take(cells)
        return axis.edges.take(cells) + (self._random(chunk, 2 + column, len(cells)) % widths).astype(np.int64)

    def _random(self, chunk: int, purpose: int, count: int) -> np.ndarray:
        counters = np.empty(((count + 1) // 2, 2), np.uint64)
        counters[:, 0], counters[:, 1] = np.arange(len(counters)), chunk << 16 | purpose
        return self._prf.blocks(counters).reshape(-1)[:count]


def _draws_of_bins(model: Model) -> Iterator[Draw]:
    for (columns, _, given), shares in zip(model.cliques, model.shares, strict=True):
        for column in sorted(set(columns) - set(given), key=lambda column: -model.sizes[column]):
            size, kept = model.sizes[column], tuple(sorted((*given, column)))
            weights = np.moveaxis(tree.summed(shares, columns, kept), columns.index(column), -1).reshape(-1, size)
            values = np.tile(np.arange(size, dtype=np.uint16), len(weights))
            yield Draw(column, given, (_ends(weights) + (np.arange(len(weights))[:, None] << 32)).reshape(-1), values)
            given = kept


def _draw_of_cells(column: int, bins: Bins) -> Draw:
    choices = bins.choices()
    ends = [_ends(bins.weights[cells]) + (one << 32) for one, cells in enumerate(choices)]
    values = np.concatenate(choices).astype(np.min_scalar_type(len(bins.weights)))
    return Draw(column, (column,), np.concatenate(ends), values)


def _ends(weights: np.ndarray) -> np.ndarray:
    """Running shares of 2³² along the last axis. A weight of 0 gets none."""
    sums = np.cumsum(weights, axis=-1)
    return np.rint(sums / np.maximum(sums[..., -1:], TINY) * 2**32).astype(np.int64)
