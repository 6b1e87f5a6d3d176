"""Packets: cutting rows into them, joining them again, storing them as bytes, and grouping them by bucket."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from anonlib.engine.job import Cells, Packet
from anonlib.util import arrays
from anonlib.util.descriptors import read_at

MEMORY_BYTES = 320 << 20  # the most that a shuffle holds before it spills to disk
BYTES_PER_ARRAY = 150  # what Python spends on an array beside its data


def take(cells: Cells, rows: np.ndarray) -> Cells:
    return cells.take(rows, axis=0) if isinstance(cells, np.ndarray) else cells.take(arrays.to_arrow(rows))


def scatter(buckets: np.ndarray, kind: str, columns: Sequence[Cells], origin: tuple[int, int]) -> Iterator[Packet]:
    """One packet for each bucket that `buckets` names, holding its rows of `columns` in their given order."""
    order = np.argsort(buckets, kind="stable")
    ordered = [take(cells, order) for cells in columns]
    sizes = np.bincount(buckets)
    filled = np.flatnonzero(sizes)
    start = 0
    for bucket, end in zip(filled.tolist(), np.cumsum(sizes[filled]).tolist(), strict=True):
        yield Packet(bucket, kind, tuple([cells[start:end] for cells in ordered]), origin)
        start = end


def join(packets: Iterable[Packet]) -> list[Cells]:
    """The arrays of packets of one kind, concatenated."""
    return [
        np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)
        for parts in zip(*(packet.arrays for packet in packets), strict=True)
    ]


def size(packet: Packet) -> int:
    return sum([cells.nbytes for cells in packet.arrays])


def to_bytes(packet: Packet) -> bytes:
    """A pickle: read it back only from a private file, or after it has been authenticated."""
    return pickle.dumps((packet.bucket, packet.kind, [*map(_flatten, packet.arrays)], packet.origin), protocol=5)


def from_bytes(data: bytes | memoryview) -> Packet:
    bucket, kind, flattened, origin = pickle.loads(data)
    return Packet(bucket, kind, tuple(map(_restore, flattened)), origin)


def _flatten(cells: Cells) -> object:
    if isinstance(cells, np.ndarray):
        return cells.dtype.str, cells.shape, cells.tobytes()
    return pa.concat_arrays([cells])  # the pickle of a slice would hold all that it was cut from


def _restore(flat: tuple[str, tuple[int, ...], bytes] | pa.Array) -> Cells:
    return np.frombuffer(flat[2], flat[0]).reshape(flat[1]) if isinstance(flat, tuple) else flat


class Shuffle:
    """Packets grouped by bucket. One thread adds them, and many threads may then read them.

    They stay in memory while they are few, and then spill to a temporary file. That file has no name, so even a crash
    leaves nothing behind.
    """

    def __init__(self) -> None:
        self._held: dict[int, list[Packet]] = defaultdict(list)
        self._held_bytes = 0
        self._spilled: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._file: IO[bytes] | None = None

    def add(self, packet: Packet) -> None:
        self._held[packet.bucket].append(packet)
        self._held_bytes += size(packet) + BYTES_PER_ARRAY * (1 + len(packet.arrays))
        if self._held_bytes > MEMORY_BYTES:
            self._spill()

    def buckets(self) -> list[int]:
        return sorted(self._held.keys() | self._spilled.keys())

    def drain(self, bucket: int) -> Iterator[Packet]:
        """Remove and yield the packets of one bucket."""
        for start, length in self._spilled.pop(bucket, ()):
            assert self._file is not None
            data = memoryview(read_at(self._file.fileno(), length, start))
            while data:
                end = 8 + int.from_bytes(data[:8])
                yield from_bytes(data[8:end])
                data = data[end:]
        yield from self._held.pop(bucket, ())

    def regrouped(self, packets: Iterable[Packet]) -> Iterator[tuple[int, Iterator[Packet]]]:
        """Add all `packets`, and then give each bucket in turn."""
        for packet in packets:
            self.add(packet)
        for bucket in self.buckets():
            yield bucket, self.drain(bucket)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        self._file = self._file or tempfile.TemporaryFile(prefix="spsv-")  # noqa: SIM115
        for bucket, held in self._held.items():
            start = self._file.tell()
            for data in map(to_bytes, held):
                self._file.write(len(data).to_bytes(8))
                self._file.write(data)
                if self._file.tell() - start > MEMORY_BYTES // 8:
                    self._spilled[bucket].append((start, self._file.tell() - start))
                    start = self._file.tell()
            self._spilled[bucket].append((start, self._file.tell() - start))
        self._file.flush()
        self._held.clear()
        self._held_bytes = 0
