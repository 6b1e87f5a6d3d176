"""The job that writes the rows. It gets the model and the numbers of its chunks, and never the data or its size."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.engine.job import Item, Job, Packet
from anonlib.io.readers import Block, Source, files, open_inputs
from anonlib.policy import Column, InputSettings
from anonlib.privacy.keys import Prf
from anonlib.synthesis import tree
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.model import TINY, Model
from anonlib.synthesis.slopes import QUANTILES, slopes
from anonlib.synthesis.values import Ordering
from anonlib.util import arrays

CHUNK_BITS = 16
CHUNK = Column("chunk")
COPY = "copy"  # the column that numbers the copies, from 1
GOLDEN = np.uint32(0x9E3779B9)  # 2³² / φ: its multiples spread more evenly than those of any other number

Random = Callable[[int, int], np.ndarray]  # given a purpose and a count, so many uniform 64-bit words


class Draw(NamedTuple):
    """How a column is drawn, given others. Tasks use integers only, so that every machine draws the same rows."""

    column: int
    given: Columns
    ends: np.ndarray  # for each cell of `given` and each choice: cell · 2³² + the end of its share of 2³²
    values: np.ndarray  # of each entry of `ends`


class _Rows:
    """Rows in the making.

    Before each draw they are sorted by what it is given and then by the columns drawn before, and get evenly spread
    numbers. Each row has the model's chances, but counts stray far less than with independent draws.
    """

    def __init__(self, count: int, sizes: Sequence[int], offsets: np.ndarray) -> None:
        self.bins: dict[int, np.ndarray] = {}
        self._sizes, self._offsets = sizes, iter(offsets.astype(np.uint32))
        self._order, self._last = np.arange(count), np.zeros(count, np.uint8)
        self._spread = np.arange(count, dtype=np.uint32) * GOLDEN

    def draw(self, one: Draw) -> np.ndarray:
        cell = self._sorted_by(one.given)
        return self._pick(one, self._order, (cell << 32) + (self._spread + next(self._offsets)))

    def draw_leaning(self, one: Draw, leans: Sequence[tuple[Columns, np.ndarray]]) -> np.ndarray:
        """Rank each bin's rows by their lean plus normal noise, and give them the bin's values from low to high."""
        bins = self._sorted_by(one.given)
        lean = np.sum([table.take(self._cell(columns)) for columns, table in leans], axis=0).take(self._order)
        lean += QUANTILES.take((self._spread + next(self._offsets)) >> 24)
        ranked, _ = arrays.packed_sort((((bins << 32) + lean + 2**31) << CHUNK_BITS).view(np.uint64), CHUNK_BITS)
        sizes = np.bincount(bins)
        ranks = np.arange(len(bins)) - (np.cumsum(sizes) - sizes).take(bins)
        points = (bins << 32) + ((ranks << 32) + next(self._offsets)) // sizes.take(bins)
        return self._pick(one, self._order.take(ranked), points)

    def _cell(self, columns: Columns) -> np.ndarray:
        cell = np.zeros(len(self._order), np.int64)
        for column in columns:
            cell *= self._sizes[column]
            cell += self.bins[column]
        return cell

    def _sorted_by(self, columns: Columns) -> np.ndarray:
        """Sort the rows, and give the cell of each in that order."""
        cell = self._cell(columns)
        key = cell * (int(self._last.max()) + 1) + self._last
        key = key.astype(np.min_scalar_type(key.max()))  # short keys get a radix sort
        self._order = self._order.take(np.argsort(key.take(self._order), kind="stable"))
        return cell.take(self._order)

    def _pick(self, one: Draw, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        self._last = np.empty(len(rows), one.values.dtype)
        self._last[rows] = one.values.take(np.searchsorted(one.ends, points, "right"))
        return self._last


class _ChunkFile(files.SpooledFile):
    header = (CHUNK.name,)


class Sampler:
    """Draws rows from one model."""

    def __init__(self, axes: Sequence[Axis], model: Model, bins: Sequence[Bins], ordering: Ordering) -> None:
        self._axes, self._sizes, self._ordering = axes, model.sizes, ordering
        self._bins = list(_draws_of_bins(model))
        self._cells = [draw_of_cells(column, one) for column, one in enumerate(bins)]
        self._slopes = [[*slopes(model, n, one)] if axes[n].is_range else [] for n, one in enumerate(bins)]

    def sample(self, count: int, random: Random) -> list[np.ndarray]:
        """The codes of so many rows, in random order: first each column's bin, then a value in that bin."""
        rows = _Rows(count, self._sizes, random(0, 3 * len(self._axes)))
        for one in self._bins:
            rows.bins[one.column] = rows.draw(one)
        codes = []
        for one, leans in zip(self._cells, self._slopes, strict=True):
            if len(one.values) == self._sizes[one.column]:  # each bin has one cell
                cells = one.values.take(rows.bins[one.column])
            else:
                cells = rows.draw_leaning(one, leans) if leans else rows.draw(one)
            codes.append(self._codes(one.column, cells, random))
        self._ordering.restore(codes, [rows.bins[column] for column in range(len(codes))])
        shuffled, _ = arrays.packed_sort(random(1, count) << np.uint64(CHUNK_BITS), CHUNK_BITS)
        return [column.take(shuffled) for column in codes]

    def _codes(self, column: int, cells: np.ndarray, random: Random) -> np.ndarray:
        """A uniform code in each cell."""
        axis = self._axes[column]
        if not axis.is_coarse:
            return cells
        widths = np.diff(axis.edges).astype(np.uint64).take(cells)
        return axis.edges.take(cells) + (random(2 + column, len(cells)) % widths).astype(np.int64)


class SampleJob(Job):
    name = "sampling"
    command = "synth"
    reads_input = False
    columns = (CHUNK,)

    def __init__(self, axes: Sequence[Axis], samplers: Sequence[Sampler], rows: int, prf: Prf) -> None:
        """Each of the `samplers` makes one copy of so many `rows`. With several, a first column numbers the copies."""
        self.axes, self.rows, self._samplers, self._prf = axes, rows, samplers, prf
        self._numbers_copies = len(samplers) > 1
        self.header = [COPY] * self._numbers_copies + [axis.name for axis in axes]
        self._chunks = -(-rows >> CHUNK_BITS)  # of one copy
        self.buckets = self._chunks * len(samplers)

    def source(self) -> Source:
        """The job's input: a line for each chunk. A cluster sizes the job by it, and so by the rows to be written."""
        lines = "".join(f"{chunk}\n" for chunk in range(self.buckets)).encode()
        [source] = open_inputs([_ChunkFile(io.BytesIO(lines), "the list of chunks")], InputSettings())
        source.estimated_rows = self.rows * len(self._samplers)
        return source

    def map(self, block: Block) -> Iterator[Packet]:
        chunks = encoding.numbers(block, CHUNK).astype(np.int64)
        return (Packet(chunk, "chunk", (np.zeros(1, np.uint8),)) for chunk in chunks.tolist())

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        yield self.decode(self.sample(bucket))

    def sample(self, chunk: int) -> list[np.ndarray]:
        """The codes of a chunk's rows, for each column of the header."""
        copy, place = divmod(chunk, self._chunks)
        count = self.rows // self._chunks + (place < self.rows % self._chunks)
        codes = self._samplers[copy].sample(count, partial(self._random, chunk))
        return [np.full(count, copy + 1, np.int64)] * self._numbers_copies + codes

    def decode(self, codes: Sequence[np.ndarray]) -> pa.Table:
        numbers, values = codes[: self._numbers_copies], codes[self._numbers_copies :]
        columns = [axis.field.decode(column) for axis, column in zip(self.axes, values, strict=True)]
        return pa.Table.from_arrays([*map(arrays.to_arrow, numbers), *columns], self.header)

    def _random(self, chunk: int, purpose: int, count: int) -> np.ndarray:
        counters = np.empty(((count + 1) // 2, 2), np.uint64)
        counters[:, 0], counters[:, 1] = np.arange(len(counters)), chunk << 16 | purpose
        return self._prf.blocks(counters).reshape(-1)[:count]


def _draws_of_bins(model: Model) -> Iterator[Draw]:
    """Rows are sorted first by the columns that are in most measured tables, so those tables stray least."""
    uses = Counter(column for columns in model.measured for column in columns)
    for (columns, _, given), shares in zip(model.cliques, model.shares, strict=True):
        for column in sorted(set(columns) - set(given), key=lambda column: -uses[column]):
            given = tuple(sorted(given, key=lambda column: -uses[column]))
            size, axes = model.sizes[column], [columns.index(one) for one in (*given, column)]
            weights = tree.summed(shares, columns, (*given, column))
            weights = np.moveaxis(weights, axes, range(len(axes))).reshape(-1, size)
            values = np.tile(np.arange(size, dtype=np.uint16), len(weights))
            yield Draw(column, given, (_ends(weights) + (np.arange(len(weights))[:, None] << 32)).reshape(-1), values)
            given = (*given, column)


def draw_of_cells(column: int, bins: Bins) -> Draw:
    choices = bins.choices()
    ends = [_ends(bins.weights[cells]) + (one << 32) for one, cells in enumerate(choices)]
    values = np.concatenate(choices).astype(np.min_scalar_type(len(bins.weights)))
    return Draw(column, (column,), np.concatenate(ends), values)


def _ends(weights: np.ndarray) -> np.ndarray:
    """Running shares of 2³² along the last axis. A weight of 0 gets none."""
    sums = np.cumsum(weights, axis=-1)
    return np.rint(sums / np.maximum(sums[..., -1:], TINY) * 2**32).astype(np.int64)
