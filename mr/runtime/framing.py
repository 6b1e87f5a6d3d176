"""The records of `anonlib.engine.wire`, framed for Hadoop Streaming.

In the shuffle a record is typed bytes, keyed by its bucket. In a step's output it is one line of base64.
"""

import base64
import os
import re
import struct
from collections.abc import Iterator
from typing import IO

BYTES, INT, STRING = 0, 3, 7  # Hadoop's type codes
RECORD_HEAD = struct.Struct(">BiBi")  # INT, the bucket, BYTES, the ciphertext's length
TEXT_HEAD = struct.Struct(">Bi")  # STRING, its length
TEXT_BYTES = 1 << 20  # Java holds several copies of a record
_LINE_END = re.compile(b"\n")


def write_record(stream: IO[bytes], bucket: int, ciphertext: bytes) -> None:
    stream.write(RECORD_HEAD.pack(INT, bucket, BYTES, len(ciphertext)))
    stream.write(ciphertext)


def read_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    while head := stream.read(RECORD_HEAD.size):
        _, bucket, _, length = RECORD_HEAD.unpack(head)
        yield bucket, stream.read(length)


def index_records(stream: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """The bucket, start and length of each record in a file."""
    start = 0
    while head := stream.read(RECORD_HEAD.size):
        _, bucket, _, length = RECORD_HEAD.unpack(head)
        yield bucket, start, len(head) + length
        start = stream.seek(length, os.SEEK_CUR)


def to_line(bucket: int, ciphertext: bytes) -> bytes:
    return b"%d %s\n" % (bucket, base64.b64encode(ciphertext))


def from_line(line: bytes) -> tuple[int, bytes]:
    bucket, ciphertext = line.split()
    return int(bucket), base64.b64decode(ciphertext)


def write_lines(stream: IO[bytes], lines: bytes | memoryview) -> None:
    """Many lines as the key of a record with an empty value. Hadoop writes them as they are, and the last LF."""
    rest = memoryview(lines)
    while rest:
        line_end = _LINE_END.search(rest, TEXT_BYTES)
        length = line_end.start() if line_end else len(rest) - 1
        stream.write(TEXT_HEAD.pack(STRING, length))
        stream.write(rest[:length])
        stream.write(TEXT_HEAD.pack(STRING, 0))
        rest = rest[length + 1 :]
