"""Reads many small files as one source, because opening a file and mapping a block cost as much as thousands of rows.

A run of similar files is parsed at once, and held compressed in memory. A file that is unusual in any way is opened by
itself instead, which gives the usual result or the usual message.
"""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import columnar, formats, header, records, spelling, streams
from anonlib.io.readers.delimited import DelimitedSource, split_rows
from anonlib.io.readers.files import File, reading
from anonlib.io.readers.formats import Identified
from anonlib.io.readers.lines import LineSource
from anonlib.io.readers.partitions import Partitions
from anonlib.io.readers.source import MANY_FILES, Block, Piece, Source, Wanted, names_of, selected
from anonlib.io.readers.streams import Chunk, Head
from anonlib.util import arrays

MOST_HELD_BYTES = 256 << 20

Opener = Callable[[Identified], Source]
_JSON_KEY = re.compile(rb'"([^"]*)"\s*:')


def sources(found: Iterable[Identified], open_file: Opener, partitions: Partitions) -> Iterator[Source]:
    """A source for each long run of small files that are alike, and for each other file."""
    held = 0
    for run in _runs(found, open_file, partitions):
        gathered = None
        if len(run.parts) >= MANY_FILES and held < MOST_HELD_BYTES:
            with suppress(InputError, pa.ArrowException):
                gathered = _gathered(run, partitions)
        if gathered is not None:
            held += gathered.size or 0
            yield gathered
        else:
            yield from map(partitions.added, [run.source, *map(open_file, run.members[1:])])


class _Rows(NamedTuple):
    table: pa.Table
    spellings: tuple[spelling.Spelling, ...]
    members: np.ndarray  # the file that each row comes from
    numbers: np.ndarray  # each row's line or row number in that file


class _Run(ABC):
    """Consecutive files that can be read together. `source` is the first of them, opened by itself."""

    unit: str  # what a message calls a row of these files: "line" or "row"

    def __init__(self, first: Identified, source: Source) -> None:
        self.members, self.source = [first], source
        self.parts: list[Any] = []
        self._bytes = 0

    def add(self, found: Identified) -> bool:
        """Add the file if it fits, and return whether it did. If the run's first file is refused, so are all others."""
        is_first = found is self.members[0]
        is_open = is_first or 0 < self._bytes < streams.CHUNK_BYTES
        if not is_open or (part := self._part(found)) is None:
            return False
        self.members += [] if is_first else [found]
        self.parts.append(part)
        self._bytes += 1 + (len(part) if isinstance(part, bytes) else part.get_total_buffer_size())
        return True

    @abstractmethod
    def _part(self, found: Identified) -> bytes | pa.Table | None:
        """The rows of a file; None if it is unlike the first, or not small."""

    @abstractmethod
    def rows(self) -> _Rows: ...


class _TextRun(_Run):
    unit = "line"
    source: LineSource

    def __init__(self, first: Identified, source: Source) -> None:
        super().__init__(first, source)
        assert first.head is not None
        data = first.head.data
        self._above = data[: records.after_lines(np.frombuffer(data, np.uint8), self.source.skip)]
        self._keys = None if isinstance(source, DelimitedSource) else set(_JSON_KEY.findall(data))

    def _part(self, found: Identified) -> bytes | None:
        head, above = found.head, self._above
        if head is None or not head.is_all or not head.data.startswith(above) or above[-1:] not in b"\r\n":
            return None
        data = head.data[len(above) :]
        if not (self._is_plain(data) if self._keys is None else set(_JSON_KEY.findall(data)) == self._keys):
            return None
        return data if data[-1:] in b"\n" else data + b"\n"

    def _is_plain(self, data: bytes) -> bool:
        """Whether the file can be concatenated: it neither starts with titles or labels, nor ends in totals."""
        source, text = self.source, data.decode(errors="replace")
        assert isinstance(source, DelimitedSource)
        rows = list(islice(split_rows(text, source.dialect), streams.HEAD_LINES))
        if not rows:
            return True
        may_start_with_title = not self._above and sum(bool(cell.strip()) for cell in rows[0]) < 2
        return not (
            may_start_with_title
            or header.survey_rows(source.names, rows)
            or (source.settings.header_rows is None and header.starts_with_labels(source.names, rows, source.settings))
            or header.total_label(source.last_row(text))
        )

    def rows(self) -> _Rows:
        source, data = self.source, b"".join(self.parts)
        chunk = Chunk.of(streams.as_buffer(data), 0, quoted=source.dialect is not None, is_last=False)
        starts = np.cumsum([0, *map(len, self.parts)])
        if chunk.undecodable_at() is not None:
            raise InputError("Not in the expected encoding.")
        if not isinstance(source, DelimitedSource):
            from anonlib.io.readers.jsonl import open_jsonl

            source = open_jsonl(self.members[0].file, Head(data, True, source.storage), source.settings)
        elif not np.isin(starts, source.record_bounds(chunk.data)).all():
            raise InputError("A cell runs on into the next file.")
        table, lines = source.parse(chunk, list(range(len(source.names))), list(source.names), str)
        first_lines, numbers = chunk.lines_at(starts[:-1]), lines()
        members = np.searchsorted(first_lines, numbers, "right") - 1
        return _Rows(table, source.spelled(table), members, numbers - first_lines[members] + source.skip + 1)


class _TypedRun(_Run):
    unit = "row"

    def _part(self, found: Identified) -> pa.Table | None:
        file = found.file
        if found.kind not in (formats.PARQUET, formats.ORC) or file.size is None or file.size > streams.HEAD_BYTES:
            return None
        with suppress(InputError), reading(file.name), file.open() as stream:
            stored = columnar.reader(found.kind, pa.BufferReader(stream.read()), file.name)
            if stored.rows <= spelling.SAMPLE_ROWS and (not self.parts or stored.schema.equals(self.parts[0].schema)):
                return table if (table := stored.whole()).num_rows == stored.rows else None
        return None

    def rows(self) -> _Rows:
        table = pa.concat_tables(self.parts).combine_chunks().rename_columns(self.source.names)
        header.refuse_import_ids(self.source.name, table)
        lengths = np.array([part.num_rows for part in self.parts])
        members = np.repeat(np.arange(len(lengths)), lengths)
        numbers = np.arange(len(members)) - (np.cumsum(lengths) - lengths)[members] + 1
        return _Rows(table, spelling.decide(table, self.source.settings), members, numbers)


def _runs(found: Iterable[Identified], open_file: Opener, partitions: Partitions) -> Iterator[_Run]:
    def similarity(one: Identified) -> object:
        return one.kind, partitions.keys(one.file), getattr(one.file, "header", None)

    for _, alike in groupby(found, similarity):
        run = None
        for one in alike:
            if run is None or not run.add(one):
                yield from filter(None, [run])
                run = (_TextRun if one.head else _TypedRun)(one, open_file(one))
                run.add(one)
        yield from filter(None, [run])


def _gathered(run: _Run, partitions: Partitions) -> "GatheredSource | None":
    """The run as one source, or None if its files write their numbers or dates in different ways."""
    rows, files, first = run.rows(), tuple(member.file for member in run.members), run.source
    if any(one.mixed for one in rows.spellings) or not rows.table.num_columns:
        return None
    added = partitions.columns(files, rows.table.column_names)
    members = arrays.to_arrow(rows.members.astype(np.int32))
    columns = [*rows.table.columns, *(arrays.texts(values).take(members) for values in added.values())]
    columns += [members, arrays.to_arrow(rows.numbers.astype(np.int32))]
    table, content = pa.table(columns, list(map(str, range(len(columns))))), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(content, table.schema, options=options) as writer:
        writer.write(table)
    name = f"{first.name} (and {len(files) - 1:,} files like it)"
    return GatheredSource(
        name=name,
        names=(*rows.table.column_names, *added),
        settings=first.settings,
        spellings=rows.spellings + partitions.spellings(added),
        file=_RowsInMemory(name, content.getvalue(), files),
        estimated_rows=table.num_rows,
        notes=tuple(note.replace(first.name, name) for note in first.notes),
        places=tuple(f"{file.name} {run.unit}" for file in files),
    )


@dataclass(frozen=True)
class _RowsInMemory:
    """The rows of `members` as an Arrow stream. A runner gives its tasks a copy, as it does of standard input."""

    name: str
    content: bytes = field(repr=False)
    members: tuple[File, ...] = field(repr=False)

    @property
    def size(self) -> int:
        return len(self.content)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)

    open_seekable = open

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"content": b""}


@dataclass(kw_only=True)
class GatheredSource(Source):
    """Many small files as one source. Two extra columns in `file` give each row's original file and line or row."""

    file: File
    places: tuple[str, ...]  # such as "a.csv line", for each member

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        positions = self.locate(columns)
        with reading(self.name), self.file.open() as held:
            table = pa.ipc.open_stream(held.read(), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        members, numbers = table.columns[-2:]

        def placed(piece: Piece) -> Block:
            block = piece()

            def place(row: int) -> str:
                return f"{self.places[members[block.offset + row].as_py()]} {numbers[block.offset + row]}"

            return replace(block, place=place)

        for piece in self.in_pieces([selected(table, positions, names_of(columns))]):
            yield partial(placed, piece)
