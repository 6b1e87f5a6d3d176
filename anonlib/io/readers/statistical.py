"""SPSS, Stata and SAS files, through pyreadstat. A cell is what the program shows, and a missing code is missing."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyreadstat

from anonlib.errors import InputError
from anonlib.io.readers import display_formats, files, formats, spelling
from anonlib.io.readers.files import File, LocalFile
from anonlib.io.readers.labels import Labelled, Labels, Meaning
from anonlib.io.readers.source import Piece, Source, Wanted, names_of
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

CELLS_AT_ONCE = 2**22  # pyreadstat makes a Python object of each cell, so this bounds the memory
MOST_LISTED = 20  # labels in one message

_READERS: dict[str, Any] = {
    formats.SAV: pyreadstat.read_sav,
    formats.POR: pyreadstat.read_por,
    formats.DTA: pyreadstat.read_dta,
    formats.SAS: pyreadstat.read_sas7bdat,
    formats.XPORT: pyreadstat.read_xport,
}
_FAILURES = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
_AS_BYTES = "L1"  # Latin-1, in which each byte is one character; no policy's encoding has this spelling
_XPORT_RECORD = 80
_XPORT_ROWS = re.compile(rb"HEADER RECORD\*{7}OBS")


@dataclass(kw_only=True)
class StatisticalSource(Source):
    file: File
    kind: str
    encoding: str | None  # the encoding to give pyreadstat
    keys: tuple[str, ...]  # the names as pyreadstat gives them
    rows: int | None  # the count in the file's header, if it has one
    labelled: dict[str, Labelled] = field(default_factory=dict)  # by key

    def locate(self, columns: Wanted) -> list[int]:
        """Also raises for labels of unclear meaning.

        Every run locates its columns first, so no task has started yet.
        """
        positions = super().locate(columns)
        doubtful = {
            name: found
            for name, column, position in zip(names_of(columns), columns, positions, strict=True)
            if (labelled := self.labelled.get(self.keys[position])) and (found := labelled.doubtful(column))
        }
        if doubtful:
            raise InputError(
                f"{self.name} has labelled codes among unlabelled amounts: {_listing(doubtful)}. List each label in "
                "[input] missing if it stands for no answer, or in [input] amounts if its code is a real amount."
            )
        return positions

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        keys = [self.keys[position] for position in self.locate(columns)]
        with _opened(self.file) as stored:
            yield from self.in_pieces(self._tables(stored, keys, columns))

    def _tables(self, stored: Any, keys: list[str], columns: Wanted) -> Iterator[pa.Table]:
        for values, meta in self.batches(stored, keys or [self.keys[0]]):
            table = pa.table([pa.nulls(len(next(iter(values.values()))))], [""]).select([])
            for key, name, column in zip(keys, names_of(columns), columns, strict=True):
                table = table.append_column(name, self.shown(values[key], meta, key, column))
            yield table

    def batches(self, stored: Any, keys: list[str]) -> Iterator[tuple[dict[str, pa.Array], Any]]:
        """Read all the rows in batches, each as `read` returns it."""
        step, done = max(1, CELLS_AT_ONCE // (len(keys) + 1)), 0
        while True:
            values, meta = self.read(stored, keys, done, step)
            yield values, meta
            count = len(values[keys[0]])
            done += count
            if count < step or done == self.rows:
                break
        if self.rows is not None and done != self.rows:
            raise files.damaged(self.name)

    def read(self, stored: Any, keys: list[str], first: int, rows: int) -> tuple[dict[str, pa.Array], Any]:
        """Read some rows of the columns `keys` as they are stored, with pyreadstat's metadata for them."""
        options = {"usecols": keys, "row_offset": first, "row_limit": rows, "disable_datetime_conversion": True}
        lists, meta = _call(_READERS[self.kind], stored, self.encoding, **options)
        return {key: self._array(lists[key], meta.readstat_variable_types[key]) for key in keys}, meta

    def _array(self, values: list[Any], kind: str) -> pa.Array:
        """One column as an Arrow array.

        A float32 keeps its type, so that an id of over 7 digits is known to be rounded.
        """
        if kind != "string":
            numbers = np.array(values, np.float32 if kind == "float" else np.float64)
            return arrays.to_arrow(numbers, ~np.isnan(numbers))
        if self.encoding != _AS_BYTES:
            return arrays.texts(values)
        coded = arrays.texts(values).dictionary_encode()
        return arrays.texts([self.text(one) for one in coded.dictionary.to_pylist()]).take(coded.indices)

    def text(self, given: str) -> str:
        """Decode a name, label or cell that pyreadstat returned."""
        return _decoded(given, self.settings) if self.encoding == _AS_BYTES else given

    def shown(self, values: pa.Array, meta: Any, key: str, column: Any) -> pa.Array:
        is_text = values.type == pa.string()
        shown = values if is_text else display_formats.shown(values, meta.original_variable_types[key], self.kind)
        return self.labelled[key].applied(values, shown, column) if key in self.labelled else shown


def open_statistical(file: File, kind: str, settings: InputSettings, catalogues: Sequence[File]) -> StatisticalSource:
    if kind == formats.CATALOGUE:
        raise InputError(f"{file.name} is {kind}, which holds only labels. Name its data set too.")
    with _opened(file) as stored:
        encoding, meta = _description(stored, kind, settings)
        keys = meta.column_names
        if not keys:
            raise InputError(f"{file.name} has no columns.")
        _check_whole(file, stored, kind, meta)
        source = StatisticalSource(
            name=file.name,
            names=tuple(keys),
            settings=settings,
            file=file,
            estimated_rows=meta.number_rows or (file.size or 0) // len(keys),
            typed=True,
            kind=kind,
            encoding=encoding,
            keys=tuple(keys),
            rows=meta.number_rows or None,
        )
        source.names = tuple(map(source.text, keys))
        values, meta = source.read(stored, keys, 0, min(spelling.SAMPLE_ROWS, CELLS_AT_ONCE // len(keys)))
        catalogue = _catalogue(file, catalogues, settings) if kind in (formats.SAS, formats.XPORT) else {}
        source.labelled = _labelled(source, stored, values, meta, catalogue)
    sample = pa.table([source.shown(values[key], meta, key, key) for key in keys], source.names)
    source.spellings = tuple(  # a number that stands beside labels is spelled with a point
        one if values[key].type == pa.string() else replace(one, point=True)
        for key, one in zip(keys, spelling.decide(sample, settings), strict=True)
    )
    missing = {source.text(key): found.with_meaning(Meaning.MISSING) for key, found in source.labelled.items()}
    if missing := {name: found for name, found in missing.items() if found}:
        source.notes = (f"{file.name}: these labelled codes among amounts are read as missing: {_listing(missing)}.",)
    return source


def _description(stored: BinaryIO, kind: str, settings: InputSettings) -> tuple[str | None, Any]:
    """The encoding to give pyreadstat, and what the file says of itself.

    pyreadstat decodes every title and note, so one stray byte in a text that we never use would stop it. Such a file
    is read as bytes. So is one that declares UTF-8 although the policy names a code page, since it may hold both.
    """
    reader, encoding = _READERS[kind], None if kind == formats.POR else settings.encoding
    if not (encoding and _may_be_unicode(stored, kind)):
        try:
            return encoding, _call(reader, stored, encoding, metadataonly=True)[1]
        except (UnicodeError, *_FAILURES) as error:
            if kind == formats.POR or not _is_about_encoding(error):
                raise
    return _AS_BYTES, _call(reader, stored, _AS_BYTES, metadataonly=True)[1]


def _decoded(text: str, settings: InputSettings) -> str:
    """Decode a text that was read as bytes: as UTF-8 or, if that fails, in the policy's code page."""
    with suppress(UnicodeError):
        return text.encode(_AS_BYTES).decode()
    return text.encode(_AS_BYTES).decode(settings.encoding or "utf-8")


def _relabelled(labels: Labels, text: Callable[[str], str]) -> Labels:
    return {text(code) if isinstance(code, str) else code: text(label) for code, label in labels.items()}


def _labelled(
    source: StatisticalSource, stored: BinaryIO, sample: dict[str, pa.Array], meta: Any, catalogue: dict[str, Labels]
) -> dict[str, Labelled]:
    """The columns that have labels. The first rows tell categories from amounts, unless they hold no answer."""
    found: dict[str, Labelled] = {}
    for key, values in sample.items():
        labels = _relabelled(meta.variable_value_labels.get(key, {}), source.text)
        labels = labels or catalogue.get(display_formats.name_of(meta.original_variable_types[key]), {})
        if labelled := Labelled.of(labels, values.type == pa.string(), source.settings):
            found[key] = labelled
    kinds = {key: labelled.are_categories(sample[key]) for key, labelled in found.items()}
    if undecided := [key for key in kinds if kinds[key] is None]:
        for values, _ in source.batches(stored, undecided):
            kinds |= {key: found[key].are_categories(values[key]) for key in undecided if kinds[key] is None}
            if None not in kinds.values():
                break
    return {key: replace(labelled, is_category=kinds[key] is not False) for key, labelled in found.items()}


def _listing(labels: dict[str, list[str]]) -> str:
    """Each label once, with the first column that has it. Labels are part of the file's description, like names."""
    columns: dict[str, list[str]] = {}
    for name, own in labels.items():
        for label in dict.fromkeys(own):
            columns.setdefault(label, []).append(name)
    said = [
        f'"{label}" in {names[0]}' + f" and {len(names) - 1:,} more" * (len(names) > 1)
        for label, names in columns.items()
    ]
    return ", ".join(said[:MOST_LISTED]) + f", and {len(said) - MOST_LISTED:,} more labels" * (len(said) > MOST_LISTED)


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


def _may_be_unicode(stored: BinaryIO, kind: str) -> bool:
    """Whether the file declares UTF-8, or a stray byte hides what it declares."""
    stored.seek(0)
    if kind == formats.DTA:
        return re.match(rb"<stata_dta><header><release>(11[89]|12)", stored.read(64)) is not None
    try:
        return _call(_READERS[kind], stored, None, metadataonly=True)[1].file_encoding == "UTF-8"
    except (UnicodeError, *_FAILURES) as error:
        return _is_about_encoding(error)


def _catalogue(file: File, given: Sequence[File], settings: InputSettings) -> dict[str, Labels]:
    """The label sets for a SAS data set.

    They come from the catalogues among the inputs, of which one in the data set's own folder wins. If there are none,
    they come from the catalogue that lies beside the data set.
    """
    if not given and isinstance(file, LocalFile):
        beside = (file.path.with_name("formats.sas7bcat"), file.path.with_suffix(".sas7bcat"))
        given = [LocalFile.at(path) for path in beside if path.is_file()]
    found: dict[str, Labels] = {}
    for catalogue in sorted(given, key=lambda one: one.name.rpartition("/")[0] == file.name.rpartition("/")[0]):
        with files.reading(catalogue.name), catalogue.open_seekable() as stored:
            try:
                found |= _label_sets(stored, settings)
            except _FAILURES:
                raise InputError(
                    f"The labels in {catalogue.name} cannot be read. Move it away to read codes."
                ) from None
    return {display_formats.name_of(name): one for name, one in found.items()}


def _label_sets(catalogue: BinaryIO, settings: InputSettings) -> dict[str, Labels]:
    with suppress(UnicodeError, *_FAILURES):
        return _call(pyreadstat.read_sas7bcat, catalogue, None)[1].value_labels
    sets = _call(pyreadstat.read_sas7bcat, catalogue, _AS_BYTES)[1].value_labels
    return {name: _relabelled(one, partial(_decoded, settings=settings)) for name, one in sets.items()}


def _is_about_encoding(error: Exception) -> bool:
    return isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)) is not None


@contextmanager
def _opened(file: File) -> Iterator[BinaryIO]:
    """Open the file, and replace pyreadstat's errors, which may quote cells, with our own."""
    with files.reading(file.name), file.open_seekable() as stored:
        try:
            yield stored
        except _FAILURES as error:
            if _is_about_encoding(error):
                raise files.undecodable(file.name) from None
            if re.search("version|compression scheme", str(error)):
                raise InputError(
                    f"{file.name} is of a version or a compression that cannot be read. Export it as CSV."
                ) from None
            raise files.damaged(file.name) from None


def _call(reader: Any, stored: BinaryIO, encoding: str | None, **options: Any) -> tuple[dict[str, list[Any]], Any]:
    stored.seek(0)
    return reader(stored, output_format="dict", **({"encoding": encoding} if encoding else {}), **options)
