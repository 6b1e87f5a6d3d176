"""Running an operation on a table in memory, and returning a table of the same kind."""

import json
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

import pyarrow as pa

from anonlib.engine.job import Executor, Outcome
from anonlib.engine.local import LocalExecutor
from anonlib.errors import InputError
from anonlib.io import checksums
from anonlib.io.manifest import manifests_of
from anonlib.io.readers import files
from anonlib.io.writers import Memory
from anonlib.typed import Input, Manifest
from anonlib.util.messages import log, printable

# A polars frame has no place for metadata. It is kept here, under the frame's id, for as long as the frame lives.
_polars_metadata: dict[int, dict[str, str]] = {}


def inputs_of(table: Any) -> list[Any]:
    """A table, a path or a list of them, as a list. A polars frame becomes Arrow, and keeps its manifest."""
    return [_from_polars(one) if _is_polars(one) else one for one in _listed(table)]


def like(table: Any, result: pa.Table, **public: Any) -> Any:
    """`result` as Arrow or polars if `table` was, and otherwise as pandas.

    `public` goes into `DataFrame.attrs`, or into the Arrow schema's metadata as JSON. Both are saved with the table,
    so it must hold no exact figure of the data.
    """
    given = _listed(table)
    if all(isinstance(one, pa.Table | pa.RecordBatch) for one in given):
        return result.replace_schema_metadata(_as_json(public))
    if all(map(_is_polars, given)):
        polars = sys.modules["polars"]
        frame = polars.from_arrow(result)
        if all(isinstance(one, polars.LazyFrame) for one in given):
            frame = frame.lazy()
        _polars_metadata[id(frame)] = _as_json(public)
        weakref.finalize(frame, _polars_metadata.pop, id(frame))
        return frame
    frame = result.to_pandas()
    frame.attrs = public
    return frame


def manifest_of(result: Input) -> Manifest:
    """The manifest of a table that one of anonlib's functions returned, or of a file that a command wrote.

    Of polars frames, only the one that was returned has it: a frame derived from that one does not.
    """
    if _is_polars(result):  # no need to collect or convert its rows
        result = pa.table({}, metadata=_polars_metadata.get(id(result)))
    found = manifests_of(files.expand([result]))
    if not found:
        raise InputError("No manifest came with this table. Ask for that of the result as it was returned or written.")
    if len(found) > 1:
        raise InputError(f"These files have {len(found):,} manifests. Name one result.")
    return cast(Manifest, found[0])


def run_in_memory(table: Any, operation: Callable[[Executor, Sequence[Any]], Outcome]) -> Any:
    """The table that `operation` publishes, with its manifest attached. Its summary is logged."""
    memory = Memory()
    with LocalExecutor(memory) as executor:
        outcome = operation(executor, inputs_of(table))
    log.info(printable(outcome.summary))
    for loss in outcome.losses:
        warnings.warn(printable(loss), stacklevel=4)  # past the API function and its decorator
    return like(table, memory.table, manifest=outcome.manifest | {"checksum": checksums.of_table(memory.table)})


def _listed(table: Any) -> list[Any]:
    return list(table) if isinstance(table, list | tuple) else [table]


def _as_json(public: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, value in public.items()}


def _is_polars(table: object) -> bool:
    """polars is never imported here: whoever has such a frame has already imported it."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(table, polars.DataFrame | polars.LazyFrame)


def _from_polars(frame: Any) -> pa.Table:
    rows = frame.collect() if isinstance(frame, sys.modules["polars"].LazyFrame) else frame
    return rows.to_arrow().replace_schema_metadata(_polars_metadata.get(id(frame)))
