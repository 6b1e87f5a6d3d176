"""Parquet and ORC files. They store typed columns, so only the wanted columns are read.

Each format's library is imported only when a file needs it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import cells, formats, header, source, spelling
from anonlib.io.readers.files import File, LocalFile, damaged, reading
from anonlib.io.readers.source import Piece, Source, Wanted, names_of, selected
from anonlib.policy.input_settings import InputSettings

_HIVE_CHANGE_LOG_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class Reader(Protocol):
    """What the Parquet and ORC readers have in common."""

    schema: pa.Schema
    rows: int
    groups: int  # row groups, or stripes

    def rows_in(self, groups: range) -> int: ...

    def tables(self, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The columns `keys` in any order, at most `rows` at a time. The `repeating` ones may come as dictionaries."""

    def whole(self) -> pa.Table: ...


def reader(kind: str, stream: Any, name: str) -> Reader:
    return OrcReader(stream, name) if kind == formats.ORC else ParquetReader(stream, name)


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
        """The spellings come from the file's first rows, whichever groups are read.

        Only text columns have a spelling, so only they are sampled. An unwanted column of a type that Arrow cannot read
        therefore stops no run.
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
    """Open a Parquet or ORC file by its footer alone, since a sample would read a page or two of every column."""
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
    """The columns `keys` in batches of at most `rows`. An empty file still gives one table."""
    if not (count := stored.rows_in(groups)):
        return iter([pa.Table.from_batches([], stored.schema)])
    if not keys:
        return (pa.table([pa.nulls(min(rows, count - first))], [""]) for first in range(0, count, rows))
    return stored.tables(list(dict.fromkeys(keys)), rows, groups, repeating)


class ParquetReader:
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name = stream, name
        self._file = self._opened()
        self.schema = self._file.schema_arrow
        metadata = self._file.metadata
        self._groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self.groups = len(self._groups)
        self.rows = self.rows_in(range(self.groups))  # some writers leave the file's own count at 0

    def rows_in(self, groups: range) -> int:
        return sum(self._groups[number].num_rows for number in groups)

    def tables(self, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Read in batches. Arrow cannot decode a delta encoding into a dictionary, so such columns are read plain."""
        stored = [field.name for field in self.schema if field.name in keys and pa.types.is_dictionary(field.type)]
        with self._decrypting():
            deltas = self._delta_encoded({*stored, *repeating})
            metadata = _without_schema(self._file.metadata) if deltas.intersection(stored) else self._file.metadata
            file = self._opened(metadata=metadata, read_dictionary=list({*stored, *repeating} - deltas))
            count = 0
            for batch in file.iter_batches(rows, list(groups), columns=keys, use_threads=False):
                count += batch.num_rows
                yield self._in_stored_zones(pa.Table.from_batches([batch]))
        if count != self.rows_in(groups):
            raise damaged(self._name)

    def whole(self) -> pa.Table:
        return self._file.read(use_threads=False)

    def _opened(self, **options: Any) -> Any:
        """With a buffer, a large row group is not read at once. INT96 as nanoseconds would wrap after 2262."""
        from pyarrow.parquet import ParquetFile

        return ParquetFile(
            self._stream,
            buffer_size=0 if isinstance(self._stream, pa.BufferReader) else 2**20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            **options,
        )

    def _delta_encoded(self, keys: set[str]) -> set[str]:
        schema = self._file.schema
        leaves = {leaf: path for leaf in range(len(schema)) if (path := schema.column(leaf).path) in keys}
        return {
            path
            for leaf, path in leaves.items()
            if any("DELTA" in encoding for group in self._groups for encoding in group.column(leaf).encodings)
        }

    def _in_stored_zones(self, table: pa.Table) -> pa.Table:
        """Restore the timestamps' time zones, which only the stored Arrow schema records."""
        for place, field in enumerate(table.schema):
            if pa.types.is_timestamp(field.type) and field.type != (stored := self.schema.field(field.name)).type:
                table = table.set_column(place, stored, table[place].cast(stored.type))
        return table

    @contextmanager
    def _decrypting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if "decrypt" in str(error).lower():
                raise InputError(f"{self._name} has encrypted columns. Export the table without encryption.") from None
            raise


def _without_schema(metadata: Any) -> Any:
    """A Parquet footer without its Arrow schema, so that Arrow reads stored dictionary columns as plain ones."""
    from pyarrow.parquet import read_metadata

    footer = pa.BufferOutputStream()
    metadata.write_metadata_file(footer)
    return read_metadata(pa.BufferReader(footer.getvalue().to_pybytes().replace(b"ARROW:schema", b"ARROW:unused")))


class OrcReader:
    def __init__(self, stream: Any, name: str) -> None:
        from pyarrow.orc import ORCFile

        if not hasattr(ORCFile, "iter_batches"):  # without it, a whole stripe must fit in memory
            raise InputError(
                f"{name} is ORC, which needs pyarrow 27 or later, and this is {pa.__version__}. "
                "Run pip install 'pyarrow>=27', or export the table as Parquet."
            )
        self._file, self._name = ORCFile(stream), name
        self.schema, self.rows, self.groups = self._file.schema, self._file.nrows, self._file.nstripes
        if self.schema.names == _HIVE_CHANGE_LOG_COLUMNS:
            raise InputError(f"{name} is a log of changes to a transactional Hive table. Export its current rows.")

    def rows_in(self, groups: range) -> int:
        if len(groups) == self.groups:
            return self.rows
        return sum(batch.num_rows for batch in self._file.iter_batches(1 << 20, groups, columns=[]))

    def tables(self, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()) -> Iterator[pa.Table]:
        try:
            for batch in self._file.iter_batches(rows, groups, columns=keys):
                yield pa.Table.from_batches([batch])
        except pa.ArrowInvalid as error:
            if "out of range for nanosecond" not in str(error):
                raise
        else:
            return
        times = " or ".join(f'"{key}"' for key in keys if pa.types.is_timestamp(self.schema.field(key).type))
        raise InputError(
            f"{self._name}: column {times} holds a timestamp outside the years 1678 to 2261, which Arrow cannot read "
            "from ORC. Export the column as dates or text, or the table as Parquet."
        )

    def whole(self) -> pa.Table:
        return self._file.read()
