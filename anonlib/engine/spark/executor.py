"""The executor behind the Python functions when they are given a Spark DataFrame. `-r spark` builds on it.

A job is a chain of steps: its mapper, and then each reducer after a shuffle. Every step's records are stored before
the next begins. So when Spark repeats a lost task, that task reads the very bytes that it read before.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any, Self

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from anonlib.engine.input_order import Unordered
from anonlib.engine.job import Collected, Job, StagedOutput
from anonlib.engine.spark import sorting, tasks
from anonlib.engine.spark.cluster import Cluster, explaining_failures
from anonlib.engine.spark.sources import SparkSource, StoredRows, open_frame
from anonlib.engine.wire import Cipher, Record
from anonlib.errors import InputError
from anonlib.io.readers import Source, map_blocks, open_inputs
from anonlib.policy import Column, InputSettings
from anonlib.util import arrays

UPLOAD_BYTES = 32 << 20  # of records that the driver holds at a time


class SparkExecutor:
    packages: Sequence[str] = ("anonlib",)

    def __init__(self, session: SparkSession) -> None:
        self.cluster = Cluster(session, self.packages)
        self.published: list[DataFrame] = []  # the results, in the order of their publication

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cluster.close()

    def open(self, inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
        """Files and tables in memory may stand among the DataFrames."""
        sources: list[Source] = []
        for are_frames, run in groupby(inputs, lambda item: isinstance(item, DataFrame)):
            if not are_frames:
                sources += open_inputs(list(run), settings)
                continue
            for frame in run:
                name = f"DataFrame {len(sources) + 1}" if len(inputs) > 1 else "the DataFrame"
                opened = open_frame(self.cluster, frame, settings, name)
                sources.append(opened if opened.estimated_rows else _without_rows(opened.names, settings, name))
        for index, source in enumerate(sources):
            source.index = index
        return sources

    def collect(self, job: Job, sources: Sequence[Source]) -> Collected:
        counts: Counter[str] = Counter()
        records = sorted(self.cluster.download(self._run(job, sources, None)), key=lambda record: record[0])
        packets = [packet for _, packets in self.cluster.cipher.buckets(records, counts) for packet in packets]
        return Collected(packets, counts)

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        return SparkOutput(job.header, self.store_rows(job, sources), self.published.append)

    def store_rows(self, job: Job, sources: Sequence[Source]) -> StoredRows:
        """A job's tables, under a key of their own: a result carries that key, so it must open nothing else."""
        cipher = Cipher.fresh()
        return StoredRows.of(self.cluster, self._run(job, sources, cipher), cipher)

    def _run(self, job: Job, sources: Sequence[Source], rows_cipher: Cipher | None) -> DataFrame:
        """Run all steps but the last, and return that one. It yields tables if there is a `rows_cipher` for them."""
        for source in sources:
            source.locate(job.columns_of(source))
            if isinstance(source, SparkSource) and source.stored is None and (source.order or not job.is_last_pass):
                self._take_snapshot(source, job)
        cluster, steps = self.cluster, len(job.reducers())
        unordered = frozenset(one.index for one in sources if isinstance(one, SparkSource) and not one.is_ordered)
        partitions = cluster.partitions(sum(source.estimated_rows for source in sources))
        with explaining_failures():
            records = reduce(DataFrame.union, self.mapped(job, sources, unordered))
            for place in range(steps):
                is_last = place == steps - 1
                work = partial(
                    tasks.reduce_partition, job, place, cluster.cipher, rows_cipher if is_last else None, unordered
                )
                shuffled = cluster.shuffled(records, partitions if place else max(1, min(partitions, job.buckets)))
                records = cluster.step(shuffled, work)
                records = records if is_last else cluster.store(records)
        return records

    def mapped(self, job: Job, sources: Sequence[Source], unordered: Unordered) -> Iterator[DataFrame]:
        """The mapper's records, stored. The driver itself maps the sources that only it can read."""
        for source in sources:
            if isinstance(source, SparkSource):
                with nullcontext() if source.stored else self.cluster.reading_rows():
                    records = self.map_partitions(job, *source.reader(job.columns_of(source)), unordered)
                yield records
        if here := [source for source in sources if not isinstance(source, SparkSource)]:
            items = chain.from_iterable(map_blocks(lambda block: list(job.map(block)), here, job.columns_of))
            yield from map(self.cluster.upload, _in_batches(tasks.mapper_records(job, items, self.cluster.cipher)))

    def map_partitions(self, job: Job, frame: DataFrame, read: tasks.Reader, unordered: Unordered) -> DataFrame:
        work = partial(tasks.map_partition, job, read, self.cluster.cipher, unordered)
        return self.cluster.store(self.cluster.step(frame, work))

    def _take_snapshot(self, source: SparkSource, job: Job) -> None:
        """Store the columns that the policy or this job names, so that every pass sees the same rows in one order."""
        needed = range(len(source.names)) if job.precedes_unlisted else source.locate(job.columns_of(source))
        positions = {*needed, *source.order}
        for name in source.settings.expected:
            with suppress(InputError):  # the job that needs this column will say that it is missing
                positions.update(source.locate([name]))
        source.kept = tuple(sorted(positions)) or (0,)
        cluster = self.cluster
        with explaining_failures(), cluster.reading_rows():
            copied = cluster.step(source.columns(source.kept), partial(tasks.copy_partition, cluster.cipher))
            source.stored = StoredRows.of(cluster, copied, cluster.cipher)
        if source.order:
            source.stored = self._sorted(source, [column for column in job.columns_of(source) if column.role == "id"])

    def _sorted(self, source: SparkSource, ids: Sequence[Column]) -> StoredRows:
        """The id is the last key, so that a coarse order, such as by year, does not put many rows in one bucket."""
        assert source.stored is not None
        roles = dict.fromkeys(source.locate(ids), "id")
        columns = [Column(source.names[position], roles.get(position, "other")) for position in source.kept]
        keys = [source.kept.index(position) for position in dict.fromkeys([*source.order, *roles])]
        firsts: Sequence[pa.Array] = ()
        if source.stored.rows > sorting.BUCKET_ROWS:
            [found] = self.collect(sorting.SampleKeys([columns[key] for key in keys]), [source]).packets
            firsts = found.arrays
        return self.store_rows(sorting.SortRows(columns, keys, firsts), [source])


class SparkOutput:
    """Stored rows, which nobody can read before `deliver` is given them as a DataFrame."""

    def __init__(self, header: Sequence[str], stored: StoredRows, deliver: Callable[[DataFrame], None]) -> None:
        self.rows, self.counts = stored.rows, stored.counts
        self._header, self._stored, self._deliver = tuple(header), stored, deliver
        self._frame = stored.frame(header)  # now, so that a type which Spark refuses costs no budget

    def sources(self) -> list[Source]:
        if not self.rows:
            return [_without_rows(self._header, InputSettings(), "the result")]
        source = SparkSource(name="the result", names=self._header, settings=InputSettings(), is_ordered=True)
        source.estimated_rows, source.stored, source.kept = self.rows, self._stored, tuple(range(len(self._header)))
        return [source]

    def seal(self, manifest: dict[str, Any]) -> None:
        """The caller attaches the manifest to the DataFrame."""

    def publish(self) -> None:
        self._deliver(self._frame)

    def discard(self) -> None:
        """Nobody else has the rows' key, and Spark removes what is no longer referred to."""
        del self._stored, self._frame


def _without_rows(names: Sequence[str], settings: InputSettings, name: str) -> Source:
    """Spark runs no mapper for an empty DataFrame, but a job needs one: an aggregate still releases its groups."""
    [source] = open_inputs([pa.Table.from_arrays([arrays.texts([])] * len(names), names)], settings)
    source.name = name
    return source


def _in_batches(records: Iterator[Record]) -> Iterator[list[Record]]:
    held, size = [], 0
    for record in records:
        held.append(record)
        size += len(record[1])
        if size > UPLOAD_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held
