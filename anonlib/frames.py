"""The Python door: run an operation on a table in memory, and hand back a table of the same kind."""

import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from anonlib.engine.job import Executor, Outcome
from anonlib.engine.local import LocalExecutor
from anonlib.messages import log, printable
from anonlib.output import Memory


def inputs_of(table: Any) -> list[Any]:
    """A table, a path or a list of them, as a list."""
    return list(table) if isinstance(table, list | tuple) else [table]


def like(table: Any, result: pa.Table, **public: Any) -> Any:
    """`result` as Arrow if `table` was Arrow, and otherwise as pandas.

    `public` goes into `DataFrame.attrs`, or into the Arrow schema's metadata as JSON. Both are saved with the table,
    so it must hold no exact figure of the data.
    """
    if all(isinstance(one, pa.Table | pa.RecordBatch) for one in inputs_of(table)):
        return result.replace_schema_metadata({name: json.dumps(value) for name, value in public.items()})
    frame = result.to_pandas()
    frame.attrs = public
    return frame


def run_in_memory(table: Any, operation: Callable[[Executor, Sequence[Any]], Outcome]) -> Any:
    """The table that `operation` publishes, with its manifest attached. Its summary is logged."""
    memory = Memory()
    with LocalExecutor(memory) as executor:
        outcome = operation(executor, inputs_of(table))
    log.info(printable(outcome.summary))
    for loss in outcome.losses:
        warnings.warn(printable(loss), stacklevel=3)
    return like(table, memory.table, manifest=outcome.manifest)
