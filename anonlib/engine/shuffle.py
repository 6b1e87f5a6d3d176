"""Packets grouped by bucket, in memory while they are few and in a nameless temporary file beyond that."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO

from anonlib.engine import packets
from anonlib.engine.job import Packet
from anonlib.util.descriptors import read_at

MEMORY_BYTES = 320 << 20
BYTES_PER_ARRAY = 150  # what Python spends on an array beside its data


class Shuffle:
    """A store that one thread fills and many may then read. Its file has no name, so even a crash leaves nothing."""

    def __init__(self) -> None:
        self._held: dict[int, list[Packet]] = defaultdict(list)
        self._held_bytes = 0
        self._spilled: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._file: IO[bytes] | None = None

    def add(self, packet: Packet) -> None:
        self._held[packet.bucket].append(packet)
        self._held_bytes += packets.size(packet) + BYTES_PER_ARRAY * (1 + len(packet.arrays))
        if self._held_bytes > MEMORY_BYTES:
            self._spill()

    def buckets(self) -> list[int]:
        return sorted(self._held.keys() | self._spilled.keys())

    def drain(self, bucket: int) -> Iterator[Packet]:
        for start, length in self._spilled.pop(bucket, ()):
            assert self._file is not None
            data = memoryview(read_at(self._file.fileno(), length, start))
            while data:
                end = 8 + int.from_bytes(data[:8])
                yield packets.from_bytes(data[8:end])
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
            for data in map(packets.to_bytes, held):
                self._file.write(len(data).to_bytes(8))
                self._file.write(data)
                if self._file.tell() - start > MEMORY_BYTES // 8:
                    self._spilled[bucket].append((start, self._file.tell() - start))
                    start = self._file.tell()
            self._spilled[bucket].append((start, self._file.tell() - start))
        self._file.flush()
        self._held.clear()
        self._held_bytes = 0
