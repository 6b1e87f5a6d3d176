"""A remote file as a seekable stream, built on reads of byte ranges. Every remote read goes through this."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, BinaryIO

LEAST_BYTES = 4 << 10
MOST_BYTES = 8 << 20

# Exactly `length` bytes from `start`, at most MOST_BYTES; otherwise it raises `InputError`.
ReadRange = Callable[[int, int], bytes]


class RangedStream(io.BufferedIOBase):
    """After a seek it fetches only what is asked for. While it is read straight on, it fetches ever further ahead."""

    def __init__(
        self, connect: Callable[[], AbstractContextManager[ReadRange]], size: int, head: bytes, tail: bytes
    ) -> None:
        self._connect, self._size, self._position = connect, size, 0
        self._connection = ExitStack()
        self._read_range: ReadRange | None = None
        self._ends = [(0, head), (size - len(tail), tail)]
        self._latest = self._ends[0]

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("Seek before the start of the file.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._position + size, self._size)
        pieces = []
        while (wanted := end - self._position) > 0:
            pieces.append(self._ahead(wanted)[:wanted])
            self._position += len(pieces[-1])
        return b"".join(pieces)

    read1 = read

    def peek(self, size: int = 0) -> bytes:
        """`readline` needs this."""
        return bytes(self._ahead(1)[:LEAST_BYTES]) if self._position < self._size else b""

    def close(self) -> None:
        self._connection.close()
        super().close()

    def _ahead(self, wanted: int) -> memoryview:
        """At least one byte from the position on."""
        for start, data in (self._latest, *self._ends):
            if start <= self._position < start + len(data):
                return memoryview(data)[self._position - start :]
        start, data = self._latest
        usual = 2 * len(data) if self._position == start + len(data) else 0
        length = min(max(wanted, usual, LEAST_BYTES), MOST_BYTES, self._size - self._position)
        self._read_range = self._read_range or self._connection.enter_context(self._connect())
        self._latest = self._position, self._read_range(self._position, length)
        return memoryview(self._latest[1])


def end_to_end(streams: Iterator[Any]) -> BinaryIO:
    """One stream of many, each opened only when the one before has ended."""
    return io.BufferedReader(_Chain(streams), 1 << 20)


class _Chain(io.RawIOBase):
    def __init__(self, streams: Iterator[Any]) -> None:
        self._streams = streams
        self._current: Any = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)) and (following := next(self._streams, None)):
            self._current.close()
            self._current = following
        return count

    def close(self) -> None:
        self._current.close()
        super().close()
