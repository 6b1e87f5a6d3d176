"""The base of the sources that have a row on each line, and so can be read in splits: delimited text and JSON Lines."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa

from anonlib.io.readers import spelling, streams
from anonlib.io.readers.files import LocalFile, reading, undecodable
from anonlib.io.readers.records import Dialect
from anonlib.io.readers.source import Block, Piece, Source, Wanted, names_of
from anonlib.io.readers.streams import Chunk, Head, Storage

Place = Callable[[int], str]
Lines = Callable[[], np.ndarray]  # the line on which each row starts; few callers need them
_MOST_ROWS = 2**18  # in one block; a job's memory grows with the rows, however short they are
_HIGH_COMPRESSION = 10  # the ratio assumed for a compressed file; too high an estimate of rows is the safer error


@dataclass(kw_only=True)
class LineSource(Source):
    storage: Storage
    dialect: Dialect | None = None  # None where no quoted cell can hold a line end
    skip: int = 0  # lines before the first row

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        positions, place = self.locate(columns), partial(self._place, start)
        with reading(self.name), ExitStack() as opened:
            if stream is None:
                assert self.file is not None
                stream = opened.enter_context(self.storage.unpacked(self.file))
            text = self.storage.decoded(streams.Rejoined(b"", stream))
            step, skip = self.chunk_bytes or streams.CHUNK_BYTES, 0 if start else self.skip
            for number, chunk in enumerate(streams.chunks(text, step, skip, self.dialect, place)):
                yield partial(self._block, chunk, positions, names_of(columns), start + number, place)

    def parse(self, chunk: Chunk, positions: list[int], names: list[str], place: Place) -> tuple[pa.Table, Lines]:
        """The wanted columns of a chunk in UTF-8. `place` turns the number of a line of the stream into words."""
        raise NotImplementedError

    def spelled(self, sample: pa.Table) -> tuple[spelling.Spelling, ...]:
        delimiter = self.dialect.delimiter if self.dialect and len(self.names) > 1 else ","
        return spelling.decide(sample, self.settings, delimiter)

    def with_head(self, head: Head, sample: pa.Table) -> Self:
        """This source with the spellings, row estimate and chunk size that its first rows, `sample`, imply."""
        size = (self.size or 0) * (_HIGH_COMPRESSION if self.storage.compression else 1)
        rows = sample.num_rows if head.is_all else max(1, sample.num_rows * size // len(head.data))
        full_block = _MOST_ROWS * len(head.data) // max(1, sample.num_rows)
        return replace(
            self,
            spellings=self.spelled(sample),
            estimated_rows=rows,
            chunk_bytes=full_block if 0 < full_block < streams.CHUNK_BYTES else None,
        )

    def _block(self, chunk: Chunk, positions: list[int], names: list[str], offset: int, place: Place) -> Block:
        if (position := chunk.undecodable_at()) is not None:
            raise undecodable(place(chunk.line_at(position)))
        table, lines = self.parse(chunk, positions, names, place)
        return Block(table, self, offset, lambda row: place(int(lines()[row])))

    def _place(self, start: int, line: int) -> str:
        """Name a line for a message. In a split that starts at byte `start`, the lines before it are counted first."""
        if not start:
            return f"{self.name} line {line}"
        if not (isinstance(self.file, LocalFile) and self.file.path.is_file()):
            return f"{self.name} line {line} after byte {start}"
        with self.file.open() as file:  # the line in which `start - 1` lies belongs to the split before
            while start > 1 and (data := file.read(min(start - 1, streams.CHUNK_BYTES))):
                line, start = line + data.count(b"\n"), start - len(data)
        return f"{self.name} line {line + 1}"
