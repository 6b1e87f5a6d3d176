"""JSON Lines: an object on each line."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from anonlib.errors import InputError
from anonlib.io.readers import header, streams
from anonlib.io.readers.files import File
from anonlib.io.readers.lines import Lines, LineSource, Place
from anonlib.io.readers.source import selected
from anonlib.io.readers.streams import Chunk, Head
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

_TYPES = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
}


@dataclass(kw_only=True)
class JsonSource(LineSource):
    types: tuple[pa.DataType, ...]  # of the values in the first lines

    def parse(self, chunk: Chunk, positions: list[int], names: list[str], place: Place) -> tuple[pa.Table, Lines]:
        keys = [self.names[position] for position in positions]
        schema = pa.schema({self.names[position]: self.types[position] for position in positions or [0]})
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(chunk.buffer),
                pyarrow.json.ReadOptions(use_threads=False, block_size=chunk.buffer.size + 8),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowInvalid:  # a value of another type, or a broken line; Arrow's message would quote it
            table = None
        if table is None:
            table = _as_text(_objects(chunk, place), schema.names)
        return selected(table, keys, names), lambda: np.array([number for number, _ in _lines(chunk)], np.int64)


def open_jsonl(file: File, head: Head, settings: InputSettings) -> JsonSource:
    head.text(file.name)
    chunk = Chunk.of(streams.as_buffer(head.data), 0, quoted=False, is_last=head.is_all)
    objects = _objects(chunk, lambda line: f"{file.name} line {line}")
    kinds: dict[str, set[type]] = {}
    for row in objects:
        for key, value in row.items():
            kinds.setdefault(key, set()).add(type(value))
    if not kinds:
        raise InputError(f"{file.name} has no columns.")
    types = tuple(_TYPES.get(frozenset(found - {type(None)}), pa.string()) for found in kinds.values())
    source = JsonSource(
        name=file.name,
        names=tuple(kinds),
        settings=settings,
        file=file,
        splittable=head.storage.keeps_lines,
        storage=head.storage,
        types=types,
    )
    strings = [{key: value for key, value in row.items() if isinstance(value, str)} for row in objects]
    sample = _as_text(strings, list(kinds))
    header.refuse_import_ids(file.name, sample)
    return source.with_head(head, sample)


def _lines(chunk: Chunk) -> list[tuple[int, bytes]]:
    lines = enumerate(chunk.buffer.to_pybytes().splitlines(), chunk.first_line + 1)
    return [(number, line) for number, line in lines if line.strip()]


def _objects(chunk: Chunk, place: Place) -> list[dict[str, Any]]:
    objects = []
    for number, line in _lines(chunk):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{place(number)} is not one whole JSON object. JSON Lines has one object on each line.")
        objects.append(row)
    return objects


def _as_text(objects: list[dict[str, Any]], keys: list[str]) -> pa.Table:
    return pa.table([arrays.texts([_spelled(row.get(key)) for row in objects]) for key in keys], keys)


def _spelled(value: object) -> str | None:
    """A JSON value as text, in the form that `cells.spelled` gives a typed cell."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float):
        return None if np.isnan(value) else np.format_float_positional(value, trim="-")
    return None if value is None else json.dumps(value)
