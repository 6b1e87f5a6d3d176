"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow.parquet import FileMetaData, ParquetFile, read_metadata

from anonlib.errors import InputError
from anonlib.io.readers.files import damaged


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

    def _opened(self, **options: Any) -> ParquetFile:
        """With a buffer, a large row group is not read at once. INT96 as nanoseconds would wrap after 2262."""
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


def _without_schema(metadata: FileMetaData) -> FileMetaData:
    footer = pa.BufferOutputStream()
    metadata.write_metadata_file(footer)
    return read_metadata(pa.BufferReader(footer.getvalue().to_pybytes().replace(b"ARROW:schema", b"ARROW:unused")))
