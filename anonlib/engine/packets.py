"""Cutting rows into packets, joining them again, and a packet as bytes."""

import pickle
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from anonlib.engine.job import Cells, Packet
from anonlib.util import arrays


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
    """The arrays of like packets, end to end."""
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
