"""Parquet and ORC: files of typed columns, of which only the wanted ones are read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from anonlib.io.readers import cells, formats, header, source, spelling
from anonlib.io.readers.files import File, LocalFile, reading
from anonlib.io.readers.source import Piece, Source, Wanted, names_of, selected
from anonlib.policy.input_settings import InputSettings


class Reader(Protocol):
    schema: pa.Schema
    rows: int
    groups: int  # row groups, or stripes

    def rows_in(self, groups: range) -> int: ...

    def tables(self, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The columns `keys` in any order, at most `rows` at a time. The `repeating` ones may come as dictionaries."""

    def whole(self) -> pa.Table: ...


def reader(kind: str, stream: Any, name: str) -> Reader:
    if kind == formats.ORC:
        from anonlib.io.readers.orc import OrcReader

        return OrcReader(stream, name)
    from anonlib.io.readers.parquet import ParquetReader

    return ParquetReader(stream, name)


@dataclass(kw_only=True)
class ColumnarSource(Source):
    file: File
    kind: str

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        positions = self.locate(columns)
        with _opened(self.file, self.kind) as stored:
            spellings = self._spellings(stored)
            keys = [stored.schema.names[position] for position in positions]
            repeating = [key for key, position in zip(keys, positions, strict=True) if spellings[position].repeats]
            tables = _tables(stored, keys, source.BLOCK_ROWS, self.groups, repeating)
            yield from replace(self, spellings=spellings).in_pieces(
                (selected(table, keys, names_of(columns)) for table in tables), stored.rows_in(range(self.groups.start))
            )

    def _spellings(self, stored: Reader) -> tuple[spelling.Spelling, ...]:
        """From the file's first rows, whichever groups are read.

        Only text has a spelling and is sampled, so other unwanted columns stop no run.
        """
        names = stored.schema.names
        texts = [field.name for field in stored.schema if cells.is_text(field.type) and names.count(field.name) == 1]
        sample = next(_tables(stored, texts, spelling.SAMPLE_ROWS, range(stored.groups)))
        header.refuse_import_ids(self.name, sample)
        nothing = pa.nulls(sample.num_rows)
        sample = pa.Table.from_arrays(
            [sample[name] if name in texts else nothing for name in names],
            schema=pa.schema(sample.field(name) if name in texts else (name, pa.null()) for name in names),
        )
        return spelling.decide(sample, self.settings)


def open_columnar(file: File, kind: str, settings: InputSettings) -> ColumnarSource:
    """Open a Parquet or ORC file by its footer alone. A sample would cost a page or two of every column."""
    with _opened(file, kind) as stored:
        return ColumnarSource(
            name=file.name,
            names=column_names(stored.schema.names, settings),
            settings=settings,
            file=file,
            estimated_rows=stored.rows,
            groups=range(stored.groups),
            kind=kind,
        )


def column_names(stored: list[str], settings: InputSettings) -> tuple[str, ...]:
    """The stored names, or [input] columns if they are placeholders from Hive or Spark, such as _c0 or _col0."""
    are_numbered = all(re.fullmatch(r"_c(ol)?\d+", name) for name in stored)
    return (
        settings.columns if settings.columns and are_numbered and len(settings.columns) == len(stored) else (*stored,)
    )


@contextmanager
def _opened(file: File, kind: str) -> Iterator[Reader]:
    with reading(file.name), pa.OSFile(str(file.path)) if isinstance(file, LocalFile) else file.open_seekable() as data:
        yield reader(kind, data, file.name)


def _tables(
    stored: Reader, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """At least one table."""
    if not (count := stored.rows_in(groups)):
        return iter([pa.Table.from_batches([], stored.schema)])
    if not keys:
        return (pa.table([pa.nulls(min(rows, count - first))], [""]) for first in range(0, count, rows))
    return stored.tables(list(dict.fromkeys(keys)), rows, groups, repeating)
