"""The columns that Hive and Spark keep in the names of folders, such as `Sex=F/part-0.csv`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from anonlib.io.readers import folders, spelling
from anonlib.io.readers.cells import name_key
from anonlib.io.readers.files import File
from anonlib.io.readers.source import Block, Piece, Source, Wanted, names_of
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays


class Partitions:
    """The partition columns of a set of files.

    A key becomes a column if the policy names it or the files differ in it, so a lone folder such as `run=3` adds none.
    If a file has its own column of that name, the file's is used.
    """

    def __init__(self, files: Iterable[File], settings: InputSettings) -> None:
        self._values = {location: folders.partition(location) for location in map(_location, files)}
        expected = set(map(name_key, settings.expected))
        keys = dict.fromkeys(key for values in self._values.values() for key in values)
        distinct = {key: {values[key] for values in self._values.values() if key in values} for key in keys}
        self._spellings = {
            key: spelling.decide(pa.table([arrays.texts(list(values))], [key]), settings)[0]
            for key, values in distinct.items()
            if len(values) > 1 or name_key(key) in expected
        }

    def keys(self, file: File) -> tuple[str, ...]:
        return tuple(key for key in self._values[_location(file)] if key in self._spellings)

    def columns(self, files: Sequence[File], own: Sequence[str]) -> dict[str, list[str | None]]:
        """The partition columns that are not among `own`, with a value for each file. The files share their keys."""
        keys = self.keys(files[0])
        taken = set(map(name_key, own)) if keys else set()
        return {
            key: [self._values[_location(file)][key] for file in files] for key in keys if name_key(key) not in taken
        }

    def spellings(self, keys: Iterable[str]) -> tuple[spelling.Spelling, ...]:
        return tuple(self._spellings[key] for key in keys)

    def added(self, source: Source) -> Source:
        """`source` with its file's partition columns after its own."""
        assert source.file is not None
        if not source.names or not (columns := self.columns([source.file], source.names)):
            return source
        own = {field.name: getattr(source, field.name) for field in fields(Source)}
        own |= {"names": (*source.names, *columns), "spellings": source.spellings + self.spellings(columns)}
        return PartitionSource(
            **own, inner=replace(source, file=None), values=tuple(value for [value] in columns.values())
        )


@dataclass(kw_only=True)
class PartitionSource(Source):
    """A file's columns, and then those of its folders."""

    inner: Source
    values: tuple[str | None, ...]

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        positions = [position - len(self.inner.names) for position in self.locate(columns)]
        own = [column for column, position in zip(columns, positions, strict=True) if position < 0]
        inner = replace(self.inner, file=self.file, chunk_bytes=self.chunk_bytes, groups=self.groups)
        for piece in inner.pieces(own, stream, start):
            yield partial(self._block, piece, positions, names_of(columns))

    def _block(self, piece: Piece, positions: list[int], names: list[str]) -> Block:
        block = piece()
        table, first = block.table, arrays.to_arrow(np.zeros(len(block), np.int32))
        for place, (position, name) in enumerate(zip(positions, names, strict=True)):
            if position >= 0:
                value = arrays.texts([self.values[position] or ""])
                table = table.add_column(place, name, pa.DictionaryArray.from_arrays(first, value))
        spellings = block.source.spellings + self.spellings[-len(self.values) :]
        return replace(block, table=table, source=replace(self, spellings=spellings))


def _location(file: File) -> str:
    return getattr(file, "location", "")
