"""Running an operation on a table in memory or on Spark, and returning a table of the same kind."""

import json
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pyarrow as pa

from anonlib.engine.job import Executor, Outcome
from anonlib.engine.local import LocalExecutor
from anonlib.errors import InputError, PolicyError
from anonlib.io import checksums
from anonlib.io.manifest import manifests_of, of_table
from anonlib.io.readers import Block, Source, files, map_blocks
from anonlib.io.readers.source import Wanted
from anonlib.io.writers import Memory
from anonlib.reports.manifests import Manifest
from anonlib.typed import Input, SparkFrameT
from anonlib.util.messages import log, printable

if TYPE_CHECKING:
    from anonlib.engine.spark.executor import SparkExecutor

R = TypeVar("R")

# Frames of polars and Spark have no place for metadata. It is kept here, under the frame's id, while the frame lives.
_metadata: dict[int, dict[str, str]] = {}


def inputs_of(table: Any, keep_spark: bool = False) -> list[Any]:
    """A table, a path or a list of them, as a list. A polars frame becomes Arrow, and keeps its manifest.

    So does a Spark DataFrame, which is collected. Set `keep_spark` if the inputs go to the executor of `executor_for`.
    """
    return [_as_arrow(one) if _is_polars(one) or (_is_spark(one) and not keep_spark) else one for one in _listed(table)]


def executor_for(*tables: Any, progress: bool = False) -> "LocalExecutor | SparkExecutor":
    """Spark's if any of these tables, or lists of tables, is a Spark DataFrame. Otherwise the result goes to memory."""
    if frames := [one for table in tables for one in _listed(table) if _is_spark(one)]:
        from anonlib.engine.spark.executor import SparkExecutor

        return SparkExecutor(frames[0].sparkSession)
    return LocalExecutor(Memory(), progress)


def is_on_spark(source: Source) -> bool:
    return hasattr(source, "map_on_cluster")


def map_in_place(work: Callable[[Block], R], sources: Sequence[Source], columns: Wanted) -> Iterator[R]:
    """`map_blocks`, but a Spark DataFrame's blocks stay on the cluster. `work` and its small results must pickle."""
    for are_on_spark, run in groupby(sources, is_on_spark):
        if are_on_spark:
            for source in run:
                yield from cast(Any, source).map_on_cluster(work, columns)
        else:
            yield from map_blocks(work, list(run), columns)


def order_by(frame: SparkFrameT, *columns: str) -> SparkFrameT:
    """A Spark DataFrame whose rows count as being in the ascending order of `columns`, for SP-SV's functions.

    They need it to pick among the rows of a person. Nothing is sorted until one of them runs.
    """
    if not _is_spark(frame):
        raise InputError("order_by is for a Spark DataFrame. Any other table has the order of its rows, so sort it.")
    if not columns or not all(isinstance(name, str) for name in columns):
        raise PolicyError('order_by needs the names of one or more columns, as in order_by(frame, "day", "visit").')
    from anonlib.engine.spark.sources import with_order

    return cast(SparkFrameT, with_order(cast(Any, frame), columns))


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
        return _with_metadata(frame, public)
    frame = result.to_pandas()
    frame.attrs = public
    return frame


def manifest_of(result: Input) -> Manifest:
    """The manifest of a table that one of anonlib's functions returned, or of a file that a command wrote.

    Of polars and Spark frames, only the one that was returned has it: a frame derived from that one does not.
    """
    if _is_polars(result) or _is_spark(result):  # no need to collect or convert its rows
        result = pa.table({}, metadata=_metadata.get(id(result)))
    found = manifests_of(files.expand([result]))
    if not found:
        raise InputError("No manifest came with this table. Ask for that of the result as it was returned or written.")
    if len(found) > 1:
        raise InputError(f"These files have {len(found):,} manifests. Name one result.")
    return cast(Manifest, found[0])


def run_in_memory(table: Any, operation: Callable[[Executor, Sequence[Any]], Outcome]) -> Any:
    """The table that `operation` publishes, with its manifest attached. Its summary is logged."""
    with executor_for(table) as executor:
        outcome = operation(executor, inputs_of(table, keep_spark=True))
    _report(outcome)
    return _result(executor, -1, table, outcome.manifest)


def run_linked_in_memory(
    tables: Mapping[str, Any], operation: Callable[[Executor, Mapping[str, Sequence[Any]]], Outcome]
) -> dict[str, Any]:
    """`run_in_memory` for an operation that reads several named tables, and publishes as many in the same order."""
    with executor_for(*tables.values()) as executor:
        outcome = operation(executor, {name: inputs_of(table, keep_spark=True) for name, table in tables.items()})
    _report(outcome)
    return {
        name: _result(executor, place, table, of_table(outcome.manifest, name))
        for place, (name, table) in enumerate(tables.items())
    }


def _report(outcome: Outcome) -> None:
    log.info(printable(outcome.summary))
    for loss in outcome.losses:
        warnings.warn(printable(loss), stacklevel=5)  # past the caller, the API function and its decorator


def _result(executor: "LocalExecutor | SparkExecutor", place: int, given: Any, manifest: dict[str, Any]) -> Any:
    """One of the tables that were published, of the kind that was `given`."""
    if isinstance(executor, LocalExecutor):
        result = cast(Memory, executor.destination).published[place]
        return like(given, result, manifest=manifest | {"checksum": checksums.of_table(result)})
    return _with_metadata(executor.published[place], {"manifest": manifest})


def _with_metadata(frame: Any, public: dict[str, Any]) -> Any:
    _metadata[id(frame)] = _as_json(public)
    weakref.finalize(frame, _metadata.pop, id(frame))
    return frame


def _listed(table: Any) -> list[Any]:
    return list(table) if isinstance(table, list | tuple) else [table]


def _as_json(public: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, value in public.items()}


def _is_polars(table: object) -> bool:
    """polars is never imported here: whoever has such a frame has already imported it."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(table, polars.DataFrame | polars.LazyFrame)


def _is_spark(table: object) -> bool:
    sql = sys.modules.get("pyspark.sql")
    return sql is not None and isinstance(table, sql.DataFrame)


def _as_arrow(frame: Any) -> pa.Table:
    rows = frame.toArrow() if _is_spark(frame) else _from_polars(frame)
    return rows.replace_schema_metadata(_metadata.get(id(frame)))


def _from_polars(frame: Any) -> pa.Table:
    return (frame.collect() if isinstance(frame, sys.modules["polars"].LazyFrame) else frame).to_arrow()
