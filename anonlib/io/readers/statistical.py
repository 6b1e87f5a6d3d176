"""SPSS, Stata and SAS files, through pyreadstat. A cell is what the program shows, and a missing code is missing."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyreadstat

from anonlib.errors import InputError
from anonlib.io.readers import display_formats, files, formats, labels, spelling
from anonlib.io.readers.files import File, LocalFile
from anonlib.io.readers.labels import Labels
from anonlib.io.readers.source import Piece, Source, Wanted, names_of
from anonlib.schema.input_settings import InputSettings
from anonlib.util import arrays

CELLS_AT_ONCE = 2**22  # each is a Python object on its way

_READERS: dict[str, Any] = {
    formats.SAV: pyreadstat.read_sav,
    formats.POR: pyreadstat.read_por,
    formats.DTA: pyreadstat.read_dta,
    formats.SAS: pyreadstat.read_sas7bdat,
    formats.XPORT: pyreadstat.read_xport,
}
_FAILURES = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
_XPORT_RECORD = 80
_XPORT_ROWS = re.compile(rb"HEADER RECORD\*{7}OBS")


@dataclass(kw_only=True)
class StatisticalSource(Source):
    file: File
    kind: str
    encoding: str | None
    rows: int | None  # as the file announces them
    catalogue: dict[str, Labels]  # of SAS, by format
    categorical: frozenset[str] = frozenset()  # the columns whose values mostly have labels

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        keys = [self.names[position] for position in self.locate(columns)]
        with _opened(self.file) as stored:
            yield from self.in_pieces(self._tables(stored, keys, columns))

    def _tables(self, stored: Any, keys: list[str], columns: Wanted) -> Iterator[pa.Table]:
        read, step, done = keys or [self.names[0]], max(1, CELLS_AT_ONCE // (len(keys) + 1)), 0
        while True:
            values, meta = self.read(stored, read, done, step)
            count = len(values[read[0]])
            table = pa.table([pa.nulls(count)], [""]).select([])
            for key, name, column in zip(keys, names_of(columns), columns, strict=True):
                table = table.append_column(name, self.shown(values[key], meta, key, column))
            yield table
            done += count
            if count < step or done == self.rows:
                break
        if self.rows is not None and done != self.rows:
            raise files.damaged(self.name)

    def read(self, stored: Any, keys: list[str], first: int, rows: int) -> tuple[dict[str, pa.Array], Any]:
        """Some rows of the columns `keys` as they are stored, and the file's description of those."""
        options = {"usecols": keys, "row_offset": first, "row_limit": rows, "disable_datetime_conversion": True}
        lists, meta = _call(_READERS[self.kind], stored, self.encoding, **options)
        return {key: _array(lists[key], meta.readstat_variable_types[key]) for key in keys}, meta

    def labels_of(self, meta: Any, key: str) -> Labels:
        return meta.variable_value_labels.get(key) or self.catalogue.get(
            _format_name(meta.original_variable_types[key]), {}
        )

    def shown(self, values: pa.Array, meta: Any, key: str, column: Any) -> pa.Array:
        shown = (
            values
            if values.type == pa.string()
            else display_formats.shown(values, meta.original_variable_types[key], self.kind)
        )
        found = self.labels_of(meta, key)
        return labels.applied(values, shown, found, key in self.categorical, column, self.settings) if found else shown


def open_statistical(file: File, kind: str, settings: InputSettings, catalogues: Sequence[File]) -> StatisticalSource:
    if kind == formats.CATALOGUE:
        raise InputError(f"{file.name} is {kind}, which holds only labels. Name its data set too.")
    with _opened(file) as stored:
        encoding = None if kind == formats.POR or _is_unicode(stored, kind, settings) else settings.encoding
        _, meta = _call(_READERS[kind], stored, encoding, metadataonly=True)
        names = meta.column_names
        if not names:
            raise InputError(f"{file.name} has no columns.")
        _check_whole(file, stored, kind, meta)
        used = set(map(_format_name, meta.original_variable_types.values()))
        catalogue = _catalogue(file, catalogues) if kind in (formats.SAS, formats.XPORT) else {}
        source = StatisticalSource(
            name=file.name,
            names=tuple(names),
            settings=settings,
            file=file,
            estimated_rows=meta.number_rows or (file.size or 0) // len(names),
            typed=True,
            kind=kind,
            encoding=encoding,
            rows=meta.number_rows or None,
            catalogue={name: found for name, found in catalogue.items() if name in used},
        )
        values, meta = source.read(stored, names, 0, min(spelling.SAMPLE_ROWS, CELLS_AT_ONCE // len(names)))
    labelled = (name for name in names if labels.are_categories(values[name], source.labels_of(meta, name)))
    source.categorical = frozenset(labelled)
    spellings = spelling.decide(
        pa.table([source.shown(values[name], meta, name, name) for name in names], names), settings
    )
    source.spellings = tuple(  # a number that stands beside labels is spelled with a point
        one if values[name].type == pa.string() else replace(one, point=True)
        for name, one in zip(names, spellings, strict=True)
    )
    return source


def _check_whole(file: File, stored: BinaryIO, kind: str, meta: Any) -> None:
    """Raise for truncation that pyreadstat overlooks: in Stata's final labels, or in XPORT, which has no row count."""
    size = stored.seek(0, os.SEEK_END)
    stored.seek(0)
    if kind == formats.DTA and stored.read(1) == b"<":
        stored.seek(size - 64)
        if b"</stata_dta>" not in stored.read():
            raise files.damaged(file.name)
    if kind == formats.XPORT:
        step = _XPORT_RECORD << 16
        blocks = enumerate(iter(lambda: stored.read(step), b""))
        starts = [number * step + found.start() for number, block in blocks for found in _XPORT_ROWS.finditer(block)]
        if len(starts) > 1:
            raise InputError(f"{file.name} holds several data sets. Export one to a file.")
        padding = (size - sum(starts) - _XPORT_RECORD) % sum(meta.variable_storage_width.values())
        stored.seek(max(0, size - padding))
        if size % _XPORT_RECORD or stored.read().strip(b" \0"):
            raise files.damaged(file.name)


def _is_unicode(stored: Any, kind: str, settings: InputSettings) -> bool:
    """Whether the file declares UTF-8 although the policy names an encoding. Like a byte-order mark, it wins."""
    if settings.encoding is None:
        return False
    stored.seek(0)
    if kind == formats.DTA:
        return re.match(rb"<stata_dta><header><release>(11[89]|12)", stored.read(64)) is not None
    with suppress(pyreadstat.ReadstatError, UnicodeError):
        return _call(_READERS[kind], stored, None, metadataonly=True)[1].file_encoding == "UTF-8"
    return False


def _catalogue(file: File, given: Sequence[File]) -> dict[str, Labels]:
    """The labels in the catalogues among the inputs, where one in the data set's folder wins; or else in SAS's own."""
    if not given and isinstance(file, LocalFile):
        beside = (file.path.with_name("formats.sas7bcat"), file.path.with_suffix(".sas7bcat"))
        given = [LocalFile.at(path) for path in beside if path.is_file()]
    found: dict[str, Labels] = {}
    for catalogue in sorted(given, key=lambda one: one.name.rpartition("/")[0] == file.name.rpartition("/")[0]):
        with files.reading(catalogue.name), catalogue.open_seekable() as stored:
            try:
                found |= _call(pyreadstat.read_sas7bcat, stored, None)[1].value_labels
            except _FAILURES:
                raise InputError(
                    f"The labels in {catalogue.name} cannot be read. Move it away to read codes."
                ) from None
    return {_format_name(name): one for name, one in found.items()}


def _format_name(display: str | None) -> str:
    return (display or "").rstrip("0123456789.").upper()


@contextmanager
def _opened(file: File) -> Iterator[BinaryIO]:
    """Open the file, and replace pyreadstat's errors, which may quote cells, with our own."""
    with files.reading(file.name), file.open_seekable() as stored:
        try:
            yield stored
        except _FAILURES as error:
            if re.search("encoding|character set", str(error)):
                raise files.undecodable(file.name) from None
            if re.search("version|compression scheme", str(error)):
                raise InputError(
                    f"{file.name} is of a version or a compression that cannot be read. Export it as CSV."
                ) from None
            raise files.damaged(file.name) from None


def _call(reader: Any, stored: BinaryIO, encoding: str | None, **options: Any) -> tuple[dict[str, list[Any]], Any]:
    stored.seek(0)
    return reader(stored, output_format="dict", **({"encoding": encoding} if encoding else {}), **options)


def _array(values: list[Any], kind: str) -> pa.Array:
    """`values` as an Arrow array. A float32 keeps its type, so that an id beyond its 7 digits is seen as rounded."""
    if kind == "string":
        return arrays.texts(values)
    numbers = np.array(values, np.float32 if kind == "float" else np.float64)
    return arrays.to_arrow(numbers, ~np.isnan(numbers))
