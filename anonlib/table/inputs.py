"""From what a user names to sources. A file's first bytes, not its name, say which format it has."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from anonlib import arrays
from anonlib.errors import InputError
from anonlib.table import cells, dialect, files, streams
from anonlib.table.files import File, LocalFile
from anonlib.table.header import hierarchy_rows
from anonlib.table.memory import open_table
from anonlib.table.settings import InputSettings
from anonlib.table.source import Source, Wanted, names_of
from anonlib.table.spelling import Spelling

_MAGIC_BYTES = 16
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*\{)')
_OTHER_FORMATS = {b"\xfd7zXZ": "an xz archive", b"7z\xbc\xaf": "a 7z archive", b"%PDF-": "a PDF document"}


def open_inputs(inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
    """Look at the head of each input: a path, a folder, a pattern, "-", a `File`, or a pandas or Arrow table."""
    items = files.expand(inputs)
    _check_distinct(items)
    items = [item for item in items if not _is_empty_part(item)] or items[:1]
    if not items:
        raise InputError("No input: name a file.")
    return [
        _open_file(item, settings, index)
        if _is_file(item)
        else open_table(item, settings, index, f"table {index + 1}" if len(items) > 1 else "the table")
        for index, item in enumerate(items)
    ]


def written(path: str | PathLike[str], header: Sequence[str], index: int = 0) -> Source:
    """One of SP-SV's own headerless CSV parts."""
    return _open_file(LocalFile.at(path, tuple(header)), InputSettings(), index)


def read_table(inputs: Sequence[Any], settings: InputSettings, columns: "Wanted | None" = None) -> pa.Table:
    """All rows in memory, with cells as they stand. By default, the named columns of the first input."""
    sources = open_inputs(inputs, settings)
    names = [name for name in sources[0].names if name] if columns is None else names_of(columns)
    tables = [piece().table for source in sources for piece in source.pieces(names)]
    joined = [_joined([table.column(i) for table in tables]) for i in range(len(names))]
    fields = [
        Spelling.shared([source.spelling(name) for source in sources]).marked(pa.field(name, column.type))
        for name, column in zip(names, joined, strict=True)
    ]
    return pa.table(joined, schema=pa.schema(fields))


def read_rows(path: str | PathLike[str], settings: InputSettings) -> list[list[str]]:
    """The rows of a hierarchy: a small file with no header, whose delimiter need not be the table's."""
    file = LocalFile.at(path)
    with files.reading(file.name), file.open() as stream:
        magic = streams.read(stream, _MAGIC_BYTES)
        if magic.startswith(_WORKBOOKS):
            from anonlib.table.workbook import plain_rows

            rows = plain_rows(file)
        else:
            storage = streams.read_head(magic, stream, settings).storage
            with storage.unpacked(file) as unpacked:
                rows = dialect.plain_rows(file.name, storage.decoded(unpacked).read().decode("utf-8-sig"))
    clean = iter(cells.cleaned(arrays.texts([cell for row in rows for cell in row])).to_pylist())
    return hierarchy_rows(file.name, [list(islice(clean, len(row))) for row in rows], settings)


def _is_file(item: Any) -> bool:
    return hasattr(type(item), "open_seekable")


def _is_empty_part(item: Any) -> bool:
    """Hadoop and Spark leave an empty part for each task without rows."""
    return _is_file(item) and PurePosixPath(item.name).name.startswith("part-") and item.size == 0


def _check_distinct(items: list[Any]) -> None:
    paths = Counter(item.path.resolve() for item in items if isinstance(item, LocalFile))
    for path, count in paths.items():
        if count > 1:
            raise InputError(f"{path} is among the inputs twice, which would double its rows. Name it once.")


def _open_file(file: File, settings: InputSettings, index: int) -> Source:
    header = getattr(file, "header", None)
    with files.reading(file.name), file.open() as stream:
        magic = streams.read(stream, _MAGIC_BYTES)
        if header:
            return dialect.open_written(file, streams.read_head(magic, stream, InputSettings()), tuple(header), index)
        is_parquet = magic.startswith(b"PAR1") and not magic.decode("latin-1").split("\n")[0].strip().isprintable()
        if not is_parquet and not magic.startswith(_WORKBOOKS):
            _refuse_other_formats(file.name, magic)
            return _open_text(file, streams.read_head(magic, stream, settings), settings, index)
    if is_parquet:
        from anonlib.table.parquet import open_parquet

        return open_parquet(file, settings, index)
    from anonlib.table.workbook import open_workbook

    return open_workbook(file, settings, index)


def _open_text(file: File, head: streams.Head, settings: InputSettings, index: int) -> Source:
    if _JSON.match(head.data):
        from anonlib.table.jsonl import open_jsonl

        return open_jsonl(file, head, settings, index)
    return dialect.open_delimited(file, head, settings, index)


def _refuse_other_formats(name: str, magic: bytes) -> None:
    for start, kind in _OTHER_FORMATS.items():
        if magic.startswith(start):
            raise InputError(
                f"{name} is {kind}. SP-SV reads CSV and JSON Lines (plain, gzip, bz2, zstd), Parquet and xlsx."
            )


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Parts of one column; as text if their types differ."""
    chunks = [cells.whole(part) for part in parts]
    chunks = [chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks]
    return pa.chunked_array(chunks if len({chunk.type for chunk in chunks}) == 1 else map(cells.spelled, chunks))
