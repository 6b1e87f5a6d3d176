"""Decompresses and decodes stored text to UTF-8, and cuts it into chunks of whole rows."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import records
from anonlib.io.readers.files import File, damaged, undecodable
from anonlib.io.readers.records import CR, LF, Dialect
from anonlib.policy.input_settings import InputSettings

CHUNK_BYTES = 2**23
MAX_ROW_BYTES = 2**24
HEAD_BYTES = 2**17
HEAD_LINES = 100
_CACHE_BYTES = 2**17  # transcoding is several times faster in steps that fit the cache

_COMPRESSIONS = {
    "gzip": (b"\x1f\x8b", b"\x78\x9c", b"\x78\xda"),  # Arrow's gzip also reads Hadoop's .deflate
    "bz2": tuple(b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")),
    "zstd": (b"\x28\xb5\x2f\xfd",),
}


@dataclass(frozen=True)
class Storage:
    """How text is stored."""

    compression: str | None
    encoding: str

    @property
    def keeps_lines(self) -> bool:
        """Whether the stored bytes can be cut at line feeds."""
        return self.compression is None and 'a,"\n'.encode(self.encoding) == b'a,"\n'

    @contextmanager
    def unpacked(self, file: File) -> Iterator[Any]:
        if self.compression != "bz2":
            with file.open() as stored:
                yield _decompressed(Rejoined(b"", stored), self.compression)
            return
        # This is four times as fast as libbz2, but must seek. With several threads it would miss a truncated end.
        import indexed_bzip2

        try:
            with file.open_seekable() as stored, indexed_bzip2.open(stored, parallelization=1) as unpacked:
                yield unpacked
        except UnicodeError:
            raise
        except (RuntimeError, ValueError):
            raise damaged(file.name) from None

    def decoded(self, unpacked: Any) -> Any:
        if self.encoding == "utf-8":
            return unpacked
        return Rejoined(
            b"", pa.transcoding_input_stream(pa.PythonFile(unpacked, "r"), self.encoding, "utf-8"), _CACHE_BYTES
        )


@dataclass(frozen=True)
class Head:
    """The first lines of a text file, in UTF-8."""

    data: bytes
    is_all: bool  # whether these lines are the whole file
    storage: Storage

    def text(self, name: str) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            line = len(self.data[: error.start + 1].splitlines())
        raise undecodable(f"{name} line {line}")


class Rejoined(io.RawIOBase):
    """A stream with bytes that were read from it put back. It gives at most `step` bytes at a time."""

    def __init__(self, first: bytes, rest: Any, step: int = 2**31) -> None:
        self._first, self._rest, self._step = io.BytesIO(first), rest, step

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._first.readinto(buffer)
        return count + _fill(self._rest, memoryview(buffer).cast("B")[count : self._step])


def read(stream: Any, size: int) -> bytes:
    buffer = memoryview(bytearray(size))
    return buffer[: _fill(stream, buffer)].tobytes()


def _fill(stream: Any, buffer: memoryview) -> int:
    """Read until `buffer` is full or the stream ends, since a pipe may give short reads. Returns the count."""
    filled = 0
    while filled < len(buffer) and (count := stream.readinto(buffer[filled:])):
        filled += count
    return filled


def _decompressed(stored: Any, compression: str | None) -> Any:
    return pa.CompressedInputStream(stored, compression) if compression else stored


def unpack(magic: bytes, rest: BinaryIO) -> tuple[str | None, Any]:
    """A file's compression, and a stream of its content. `magic` is what has been read of it already."""
    compression = next((name for name, starts in _COMPRESSIONS.items() if magic.startswith(starts)), None)
    return compression, _decompressed(Rejoined(magic, rest), compression)


def read_head(first: bytes, rest: Any, compression: str | None, settings: InputSettings) -> Head:
    """Read the first lines of a file. `first` is what has already been read of its content, and `rest` the stream."""
    marked = json.detect_encoding(first[:4])  # the standard library's reading of byte-order marks
    encoding = (settings.encoding or marked) if marked == "utf-8" else marked
    storage = Storage(compression, encoding.removesuffix("-sig"))
    stream = storage.decoded(Rejoined(first, rest))

    data, size = b"", HEAD_BYTES
    while len(data := data + read(stream, size - len(data))) == size:
        if max(data.count(b"\n"), data.count(b"\r")) > HEAD_LINES + settings.skip_lines or size > MAX_ROW_BYTES:
            break
        size *= 2
    is_all = len(data) < size
    if not is_all:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return Head(data.removeprefix(codecs.BOM_UTF8), is_all, storage)


def too_long(place: str) -> InputError:
    return InputError(f"{place}: a row is longer than {MAX_ROW_BYTES >> 20} MB. Check that this file is a table.")


@dataclass(frozen=True)
class Chunk:
    """Whole rows. Arrow owns the bytes, so that its threads never need the interpreter's lock to free them."""

    buffer: pa.Buffer
    first_line: int  # lines before it in the stream
    lines: int
    quoted: bool  # whether it may hold a quote or an escape
    is_last: bool

    @classmethod
    def of(cls, buffer: pa.Buffer, first_line: int, quoted: bool, is_last: bool) -> "Chunk":
        data = as_bytes(buffer)
        lines = np.count_nonzero(data == LF) or np.count_nonzero(data == CR)
        unended = is_last and len(data) > 0 and data[-1] not in (LF, CR)
        return cls(buffer, first_line, int(lines) + unended, quoted, is_last)

    @property
    def data(self) -> np.ndarray:
        return as_bytes(self.buffer)

    def line_at(self, position: int) -> int:
        return int(self.lines_at(np.array([position]))[0])

    def lines_at(self, positions: np.ndarray) -> np.ndarray:
        return self.first_line + 1 + np.searchsorted(records.line_ends(self.data), positions)

    def undecodable_at(self) -> int | None:
        """The position of the first invalid UTF-8, or None. Arrow validates without the GIL; Python finds the place."""
        if self.data.max(initial=0) < 128:
            return None
        try:
            self.cut(np.array([0, self.buffer.size])).validate(full=True)
            return None
        except pa.ArrowInvalid:
            return len(self.buffer.to_pybytes().decode(errors="replace").partition("\ufffd")[0].encode())

    def cut(self, bounds: np.ndarray) -> pa.StringArray:
        """The texts between `bounds`, without a copy."""
        offsets = pa.py_buffer(bounds.astype(np.int32))
        return pa.Array.from_buffers(pa.string(), len(bounds) - 1, [None, offsets, self.buffer])


def as_bytes(buffer: pa.Buffer) -> np.ndarray:
    return np.frombuffer(buffer, np.uint8)


def as_buffer(data: bytes | np.ndarray) -> pa.Buffer:
    buffer = pa.allocate_buffer(len(data))
    as_bytes(buffer)[:] = np.frombuffer(data, np.uint8)
    return buffer


def chunks(stream: Any, step: int, skip: int, dialect: Dialect | None, place: Callable[[int], str]) -> Iterator[Chunk]:
    """Cut a stream into at least one chunk of about `step` bytes, after skipping `skip` lines.

    `place` names a line in a message.
    """
    line, rest = skip, _after_lines(stream, skip)
    while True:
        buffer = pa.allocate_buffer(len(rest) + step)
        as_bytes(buffer)[: len(rest)] = rest
        size = len(rest) + _fill(stream, as_bytes(buffer)[len(rest) :].data)
        data, is_last = as_bytes(buffer)[:size], size < buffer.size
        quoted = dialect is not None and records.holds_any(data, dialect.specials)
        if is_last:
            cut = size
        elif quoted and dialect is not None:
            cut = records.whole_records(dialect.masked(data), dialect.delimiter)
        else:
            cut = records.whole_records(data, None)
        if cut or is_last:
            chunk = Chunk.of(buffer.slice(0, cut), line, quoted, is_last)
            line += chunk.lines
            yield chunk
        if is_last:
            return
        rest = data[cut:]
        if len(rest) > MAX_ROW_BYTES:
            where = place(line + 1)
            raise records.quote_error(where, records.UNCLOSED) if len(records.line_ends(rest)) else too_long(where)


def _after_lines(stream: Any, count: int) -> np.ndarray:
    """Skip a byte-order mark and `count` lines. Returns the bytes that were read beyond them."""
    data = read(stream, 3).removeprefix(codecs.BOM_UTF8)
    while (start := records.after_lines(np.frombuffer(data, np.uint8), count)) == len(data):
        if not (more := read(stream, max(64, len(data)))):
            break
        data += more
    return np.frombuffer(data, np.uint8)[start:]
