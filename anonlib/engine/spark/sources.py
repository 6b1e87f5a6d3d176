"""Rows that are on a Spark cluster: a user's DataFrame, and rows that a run has stored."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, BinaryIO, Self

import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from anonlib.engine.spark import tasks
from anonlib.engine.spark.cluster import Cluster, explaining_failures
from anonlib.engine.wire import COUNTS_BUCKET, Cipher
from anonlib.errors import InputError, JobError
from anonlib.io.readers import Block, Piece, Source, header, spelling
from anonlib.io.readers.columnar import column_names
from anonlib.io.readers.source import Wanted, names_of, selected
from anonlib.policy import InputSettings
from anonlib.util import arrays

ORDER_MARK = "spsv.order"  # in the metadata of each column that `order_by` named: its rank, and how many it named
_DRIVERS_OWN = ("cluster", "frame", "stored")
TEXT_TYPES = (types.StringType, types.CharType, types.VarcharType, types.BinaryType)
ORDERED_TYPES = (
    *TEXT_TYPES,
    types.BooleanType,
    types.NumericType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
)


@dataclass
class StoredRows:
    """Tables that Spark holds as records, and what the tasks that wrote them reported."""

    cluster: Cluster
    records: DataFrame
    cipher: Cipher
    rows: int
    counts: Counter[str]
    schemas: list[pa.Schema]

    @classmethod
    def of(cls, cluster: Cluster, records: DataFrame, cipher: Cipher) -> Self:
        """Store what `tasks.table_records` yields."""
        records, counts, schemas = cluster.store(records), Counter[str](), []
        for bucket, ciphertext in cluster.download(records.where("bucket < 0")):
            if bucket == COUNTS_BUCKET:
                counts.update(cipher.decrypt(ciphertext))
            else:
                schemas += cipher.decrypt(ciphertext)
        return cls(cluster, records, cipher, counts.pop(tasks.ROWS, 0), counts, schemas)

    def tables(self) -> Iterator[tuple[int, pa.Table]]:
        """Bring the rows to the driver, a part at a time and in order."""
        return tasks.stored_tables(self.cluster.stream(self.records), self.cipher)

    def frame(self, names: Sequence[str]) -> DataFrame:
        """The rows as a DataFrame. Each read of it decrypts the same records."""
        plain = [pa.schema(zip(names, map(_for_spark, one.types), strict=True)) for one in self.schemas]
        untyped = pa.schema((name, pa.null()) for name in names)
        found = pa.unify_schemas([untyped, *plain], promote_options="permissive")
        schema = pa.schema(one.with_type(pa.string()) if pa.types.is_null(one.type) else one for one in found)
        cipher = self.cipher

        def spsv_result(batches: tasks.Batches) -> Iterator[pa.RecordBatch]:
            for _, table in tasks.stored_tables(tasks.records_of(batches), cipher):
                yield from table.rename_columns(schema.names).cast(schema).to_batches()

        with explaining_failures():
            return self.records.mapInArrow(spsv_result, from_arrow_schema(schema))


def _for_spark(kind: pa.DataType) -> pa.DataType:
    """Spark has no dictionaries or unsigned numbers, and one type of text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.string() if pa.types.is_large_string(kind) else kind


@dataclass(kw_only=True)
class SparkSource(Source):
    """A user's DataFrame until it is `stored`, and from then on the stored rows. Tasks get neither of them with it."""

    cluster: Cluster | None = field(default=None, repr=False)
    frame: DataFrame | None = field(default=None, repr=False)  # its columns are named by their positions
    order: tuple[int, ...] = ()  # the positions of the columns that order the rows
    stored: StoredRows | None = field(default=None, repr=False)
    kept: tuple[int, ...] = ()  # the positions of the stored columns
    is_ordered: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)} | dict.fromkeys(_DRIVERS_OWN)

    def columns(self, positions: Sequence[int]) -> DataFrame:
        assert self.frame is not None
        return self.frame.select(*map(_named, positions or [0]))  # a row without cells would not be counted

    def reader(self, columns: Wanted) -> tuple[DataFrame, tasks.Reader]:
        """What the mappers run over, and how they get blocks from it."""
        names, positions = names_of(columns), self.locate(columns)
        if self.stored is None:
            return self.columns(positions), partial(self._read, None, list(range(len(names))), names)
        return self.stored.records, partial(self._read, self.stored.cipher, self._stored_places(positions), names)

    def map_on_cluster(self, work: Callable[[Block], Any], columns: Wanted) -> list[Any]:
        """`work` of each block, for a pass that needs no shuffle and no snapshot."""
        assert self.cluster is not None
        cluster, (frame, read) = self.cluster, self.reader(columns)
        with explaining_failures(), cluster.reading_rows():
            records = cluster.download(cluster.step(frame, partial(tasks.block_results, work, read, cluster.cipher)))
        return [cluster.cipher.decrypt(ciphertext) for _, ciphertext in records]

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        """For work that only the driver can do, such as writing a line for each row to a local file."""
        assert self.stored is not None
        places = self._stored_places(self.locate(columns))
        for offset, table in self.stored.tables():
            yield partial(self.numbered, selected(table, places, names_of(columns)), offset)

    def numbered(self, table: pa.Table, start: int) -> Block:
        return Block(table, self, start, partial(_place, self.name))

    def _stored_places(self, positions: Sequence[int]) -> list[int]:
        if lacking := [position for position in positions if position not in self.kept]:
            raise JobError(
                f'"{self.names[lacking[0]]}" is not in the snapshot: the first job must set precedes_unlisted.'
            )
        return [self.kept.index(position) for position in positions]

    def _read(
        self,
        cipher: Cipher | None,
        places: list[int],
        names: list[str],
        batches: tasks.Batches,
        work: Callable[[Block], Iterable[Any]],
    ) -> Iterator[Any]:
        tables = tasks.stored_tables(tasks.records_of(batches), cipher) if cipher else tasks.partition_tables(batches)
        for offset, table in tables:
            yield from work(self.numbered(selected(table, places, names), offset))


def _place(name: str, row: int) -> str:
    """A row's number would mean nothing to the user, who can find the cell with a filter."""
    return name


def open_frame(cluster: Cluster, frame: DataFrame, settings: InputSettings, name: str) -> SparkSource:
    """Count the rows, and decide from the first few how numbers and dates are spelled in the columns of text."""
    if frame.isStreaming:
        raise InputError(f"{name} is a stream, which has no last row. Write it to a table, and read that.")
    with explaining_failures():
        schema = frame.schema.fields
        ranks = {place: one.metadata[ORDER_MARK] for place, one in enumerate(schema) if ORDER_MARK in one.metadata}
        if sorted(ranks.values()) != [[rank, len(ranks)] for rank in range(len(ranks))]:
            raise InputError(f"{name} no longer has just the columns that order_by named. Call order_by last.")
        names = column_names([one.name for one in schema], settings)
        frame = frame.toDF(*map(_named, range(len(schema))))
        rows = frame.count()
        sample = _sample(frame, names, [n for n, one in enumerate(schema) if isinstance(one.dataType, TEXT_TYPES)])
    header.refuse_import_ids(name, sample)
    return SparkSource(
        name=name,
        names=names,
        settings=settings,
        spellings=spelling.decide(sample, settings),
        estimated_rows=rows,
        cluster=cluster,
        frame=frame,
        order=tuple(sorted(ranks, key=ranks.__getitem__)),
        is_ordered=bool(ranks),
    )


def _sample(frame: DataFrame, names: Sequence[str], texts: Sequence[int]) -> pa.Table:
    """The first rows, with cells only in the columns `texts`. `toArrow` would leave them in a shuffle file."""
    chosen = [sql.col(_named(place)).cast("binary") for place in texts]
    rows = frame.select(chosen).take(spelling.SAMPLE_ROWS) if texts else []
    columns = [pa.nulls(len(rows))] * len(names)
    for place, cells in zip(texts, zip(*rows, strict=True), strict=False):
        columns[place] = arrays.texts([None if cell is None else cell.decode(errors="replace") for cell in cells])
    return pa.Table.from_arrays(columns, names)


def _named(position: int) -> str:
    """A user's own names may repeat, or hold dots and backticks, which Spark would parse."""
    return f"column{position}"


def with_order(frame: DataFrame, columns: Sequence[str]) -> DataFrame:
    """`frame`, with these columns marked as the ones that order its rows, and no others."""
    named = Source(name="the DataFrame", names=tuple(frame.columns), settings=InputSettings(), typed=True)
    positions = named.locate(columns)
    marked = []
    for place, one in enumerate(frame.schema.fields):
        if place in positions and not isinstance(one.dataType, ORDERED_TYPES):
            raise InputError(f'order_by needs numbers, dates or text, and "{one.name}" holds something else.')
        metadata = {key: value for key, value in one.metadata.items() if key != ORDER_MARK}
        metadata |= {ORDER_MARK: [positions.index(place), len(positions)]} if place in positions else {}
        marked.append(sql.col(_named(place)).alias(one.name, metadata=metadata))
    return frame.toDF(*map(_named, range(len(marked)))).select(marked)
