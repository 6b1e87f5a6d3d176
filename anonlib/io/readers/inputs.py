"""Opens whatever a user names as an input, with the reader for its format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import cells, dialect, files, folders, formats
from anonlib.io.readers.files import File, LocalFile
from anonlib.io.readers.formats import Identified, identify
from anonlib.io.readers.partitions import Partitions
from anonlib.io.readers.source import MANY_FILES, Source, Wanted, names_of, open_table
from anonlib.io.readers.spelling import Spelling
from anonlib.policy.domain import fold
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

_PART = re.compile(r"part-|\d+_\d+")  # as Hadoop, Spark and Hive name the output of a task
_CATALOGUE = re.compile(r"(?i)\.sas7bcat$")  # SAS itself knows one by its name
_EXTENSIONS = (
    r"(?i)(\.(csv|tsv|txt|dat|data|tab|psv|json|jsonl|ndjson|parquet|pq|orc|xls[xmb]?|ods|sav|zsav|por|dta|xpt|sas7bdat"
    r"|snappy|gz|bz2|xz|zst|zip))+$"
)

PathT = TypeVar("PathT", bound=str | PathLike[str])


def named_tables(paths: Sequence[PathT]) -> dict[str, PathT]:
    """Linked tables by the names of their files, without a format's extensions: `hes.visits.csv.gz` is `hes.visits`."""
    tables = {re.sub(_EXTENSIONS, "", Path(path).name): path for path in paths}
    if len(set(map(fold, tables))) < max(len(paths), 2) or tables.keys() & {"", "-"}:
        raise InputError(
            "Give two or more files or folders with different names: each is one table, and names its policy."
        )
    return tables


def open_inputs(inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
    """Look at the head of each input: a path, a folder, a pattern, "-", a `File`, or a pandas or Arrow table."""
    items = files.expand(inputs)
    if not items:
        raise InputError("No input: name a file.")
    _check_distinct(items)
    with files.unchanged([item for item in items if isinstance(item, LocalFile)]):
        sources = _sources(items, settings)
    for index, source in enumerate(sources):
        source.index = index
    return sources


def written(path: str | PathLike[str], header: Sequence[str], index: int = 0) -> Source:
    """One of SP-SV's own headerless CSV parts."""
    return replace(
        _open_file(identify(LocalFile.at(path, tuple(header)), InputSettings()), InputSettings()), index=index
    )


def read_table(inputs: Sequence[Any], settings: InputSettings, columns: "Wanted | None" = None) -> pa.Table:
    """All rows in memory, with cells as they stand. By default, the named columns of the first input."""
    sources = open_inputs(inputs, settings)
    wanted = [name for name in sources[0].names if name] if columns is None else columns
    names = names_of(wanted)
    with files.unchanged([source.file for source in sources]):
        blocks = [piece() for source in sources for piece in source.pieces(wanted)]
    joined = [_joined([block.table.column(i) for block in blocks]) for i in range(len(names))]
    sources = list({block.source.index: block.source for block in blocks}.values())
    fields = [
        Spelling.shared([source.spelling(name) for source in sources]).marked(pa.field(name, column.type))
        for name, column in zip(names, joined, strict=True)
    ]
    return pa.table(joined, schema=pa.schema(fields))


def read_rows(path: str | PathLike[str], settings: InputSettings) -> list[list[str]]:
    """The rows of a hierarchy: a small file with no header, whose delimiter need not be the table's."""
    found = identify(file := LocalFile.at(path), settings)
    if found.kind == formats.WORKBOOK:
        from anonlib.io.readers.workbook import plain_rows

        rows = plain_rows(file)
    elif found.head is None:
        raise InputError(f"{file.name} is {found.kind}. A hierarchy is delimited text or a workbook.")
    else:
        with files.reading(file.name), found.head.storage.unpacked(file) as unpacked:
            rows = dialect.plain_rows(file.name, found.head.storage.decoded(unpacked).read().decode("utf-8-sig"))
    clean = iter(cells.cleaned(arrays.texts([cell for row in rows for cell in row])).to_pylist())
    return _without_titles(file.name, [list(islice(clean, len(row))) for row in rows], settings)


def _sources(items: list[Any], settings: InputSettings) -> list[Source]:
    partitions = Partitions(filter(files.is_file, items), settings)
    catalogues = [item for item in items if files.is_file(item) and _CATALOGUE.search(item.name)]
    open_file = partial(_open_file, settings=settings, catalogues=catalogues)
    empty: list[Identified] = []

    def with_rows(run: Iterable[File]) -> Iterator[Identified]:
        """The files that are not empty. They are identified one at a time, so that few heads are in memory at once."""
        for found in (identify(file, settings) for file in run if not _CATALOGUE.search(file.name)):
            if found.is_empty and (getattr(found.file, "listed", False) or _is_from_a_job(found.file)):
                empty.append(found)
            else:
                yield found

    sources: list[Source] = []
    gathers = len(items) >= MANY_FILES and not any(
        getattr(item, "in_place", False) for item in filter(files.is_file, items)
    )
    for are_files, run in groupby(items, files.is_file):
        if are_files and gathers:
            from anonlib.io.readers import gathering

            sources += gathering.sources(with_rows(run), open_file, partitions)
        elif are_files:
            sources += map(partitions.added, map(open_file, with_rows(run)))
        else:
            for table in run:
                name = f"table {len(sources) + 1}" if len(items) > 1 else "the table"
                sources.append(open_table(table, settings, name))
    if not sources:
        return [partitions.added(open_file(empty[0] if empty else identify(items[0], settings)))]
    sources = [source for source in sources if source.file is None or source.names] or sources
    if others := [found.file.name for found in empty if not _is_from_a_job(found.file)]:
        more = f", and so were {len(others) - 1:,} more" * (len(others) > 1)
        sources[0].notes += (f"{others[0]} is empty, and was passed over{more}.",)
    return sources


def _is_from_a_job(file: File) -> bool:
    """Whether it is a part or marker file of Hadoop, Hive or Spark. These are often empty, and globs match them."""
    name = file.name.rpartition("/")[2]
    return _PART.match(name) is not None or not folders.is_data_file(name)


def _check_distinct(items: list[Any]) -> None:
    seen = set()
    for item in items:
        if isinstance(item, LocalFile):
            if (identity := (item.stamp.device, item.stamp.inode) if item.stamp else item.path) in seen:
                raise InputError(f"{item.name} is among the inputs twice, which would double its rows. Name it once.")
            seen.add(identity)


def _open_file(found: Identified, settings: InputSettings, catalogues: Sequence[File] = ()) -> Source:
    """Open a file with its format's reader, whose library is imported only when it is needed."""
    file, kind, head = found.file, found.kind, found.head
    if head is not None and (header := getattr(file, "header", None)):
        return dialect.open_written(file, head, tuple(header))
    if head is not None and kind == formats.DELIMITED:
        return dialect.open_delimited(file, head, settings)
    if head is not None:
        from anonlib.io.readers.jsonl import open_jsonl

        return open_jsonl(file, head, settings)
    if kind in (formats.PARQUET, formats.ORC):
        from anonlib.io.readers.columnar import open_columnar

        return open_columnar(file, kind, settings)
    if kind == formats.WORKBOOK:
        from anonlib.io.readers.workbook import open_workbook

        return open_workbook(file, settings)
    from anonlib.io.readers.statistical import open_statistical

    return open_statistical(file, kind, settings, catalogues)


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate the parts of one column. If their types differ, all become text."""
    chunks = [cells.whole(part) for part in parts]
    chunks = [chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in chunks]
    return pa.chunked_array(chunks if len({chunk.type for chunk in chunks}) == 1 else map(cells.spelled, chunks))


def _without_titles(name: str, rows: list[list[str]], settings: InputSettings) -> list[list[str]]:
    """The clean `rows` of a hierarchy without blanks and titles. A header would become a category, so it is refused."""
    filled = [[cell for cell in row if cell] for row in rows]
    used = [number for number, row in enumerate(filled) if row]
    below_gap = next((number for before, number in pairwise(used[:10]) if number > before + 1), 0)
    titles = [number for number in used if number < below_gap]
    if all("*" not in filled[number] and len(filled[number]) < len(filled[below_gap]) for number in titles):
        used = used[len(titles) :]
    if len(used) > 2 and "*" not in (first := filled[used[0]]):
        rooted = sum("*" in filled[number] for number in used)
        names = {"level0", "level1", *map(cells.name_key, settings.expected)}
        if 2 * rooted > len(used) or cells.name_key(first[0]) in names:
            raise InputError(
                f"{name} row {used[0] + 1} looks like a title or a header, which a hierarchy does not have. "
                "Delete it or, if it is a value, end it with a cell that holds *."
            )
    return [rows[number] for number in used]
