"""Putting a DataFrame's rows in the order that `anonlib.order_by` named, as two jobs.

Spark's own sort would leave raw rows in its shuffle files. Here they travel as packets, and so are encrypted.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.engine.job import Job, Packet
from anonlib.engine.packets import join, scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block, cells
from anonlib.policy import Column
from anonlib.util import arrays

BUCKET_ROWS = 1 << 20
SAMPLES_PER_BUCKET = 64


def _order(keys: Sequence[pa.Array]) -> np.ndarray:
    """A stable sort by each of `keys` in turn. As in Spark, an empty cell comes first."""
    table = pa.Table.from_arrays(keys, list(map(str, range(len(keys)))))
    return arrays.to_numpy(pc.sort_indices(table, [(name, "ascending", "at_start") for name in table.column_names]))


class SampleKeys(Job):
    """Evenly spaced rows of each block, from which the driver chooses the first row of each bucket."""

    name = "sampling the order"
    buckets = 1

    def __init__(self, keys: Sequence[Column]) -> None:
        self.columns, self._stride = keys, BUCKET_ROWS // SAMPLES_PER_BUCKET

    def map(self, block: Block) -> Iterator[Packet]:
        rows = arrays.to_arrow(np.arange(0, len(block), self._stride))
        yield Packet(0, "keys", tuple(cells.whole(column).take(rows) for column in block.table.columns))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        keys = join(packets)
        firsts = arrays.to_arrow(_order(keys)[SAMPLES_PER_BUCKET::SAMPLES_PER_BUCKET].copy())
        yield Packet(0, "firsts", tuple(key.take(firsts) for key in keys))


class SortRows(Job):
    """`keys` are the places of the columns to sort by. `firsts` holds those cells for each bucket after the first."""

    name = "ordering the rows"

    def __init__(self, columns: Sequence[Column], keys: Sequence[int], firsts: Sequence[pa.Array]) -> None:
        self.columns, self.header = columns, [column.name for column in columns]
        self._keys, self._firsts = keys, firsts
        self.buckets = 1 + (len(firsts[0]) if firsts else 0)

    def map(self, block: Block) -> Iterator[Packet]:
        columns = [cells.whole(column) for column in block.table.columns]
        return scatter(self._buckets_of([columns[key] for key in self._keys]), "rows", columns, block.origin)

    def _buckets_of(self, keys: Sequence[pa.Array]) -> np.ndarray:
        """Sort the rows together with the buckets' first rows, and count those that come before each."""
        if self.buckets == 1:
            return np.zeros(len(keys[0]), np.int64)
        order = _order([pa.concat_arrays([first, key]) for first, key in zip(self._firsts, keys, strict=True)])
        buckets = np.empty(len(order), np.int64)
        buckets[order] = np.cumsum(order < self.buckets - 1)
        return buckets[self.buckets - 1 :]

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[pa.Table]:
        columns = join(sorted(packets, key=lambda packet: packet.origin))
        order = arrays.to_arrow(_order([columns[key] for key in self._keys]))
        columns = [column.take(order) for column in columns]
        if any(self.columns[key].role == "id" for key in self._keys):
            self._refuse_ties(columns)
        yield pa.Table.from_arrays(columns, self.header)

    def _refuse_ties(self, columns: Sequence[pa.Array]) -> None:
        """The id is among the keys, so a person's tied rows are neighbours. Only equal rows may come in any order.

        Ordering them by their other cells would make the pick of a row depend on values that are yet to be noised.
        """
        tied = np.logical_and.reduce([_repeats(columns[key]) for key in self._keys])
        if tied.any() and not all(_repeats(column)[tied].all() for column in columns):
            raise InputError(
                "Some person has different rows that the columns of order_by do not tell apart. "
                "Add a column that does, such as the id of a visit."
            )


def _repeats(column: pa.Array) -> np.ndarray:
    """Whether each cell after the first equals the one before it."""
    if pa.types.is_null(column.type):
        return np.ones(len(column) - 1, bool)
    codes = arrays.to_numpy(column.dictionary_encode("encode").indices)
    return codes[1:] == codes[:-1]
