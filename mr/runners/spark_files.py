"""The executor behind `-r spark`: Spark's tasks read the files with SP-SV's own readers, and rows go to files again."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from anonlib.engine.input_order import Unordered
from anonlib.engine.job import Job, StagedOutput
from anonlib.engine.spark import tasks
from anonlib.engine.spark.cluster import explaining_failures
from anonlib.engine.spark.executor import SparkExecutor
from anonlib.engine.spark.sources import StoredRows
from anonlib.engine.task_errors import SplitInQuotes
from anonlib.io import checksums
from anonlib.io.readers import LocalFile, Source
from anonlib.io.readers.files import unchanged
from anonlib.io.writers import CsvText, Destination
from anonlib.policy import InputSettings
from anonlib.util import arrays
from anonlib.util.staging import writing
from anonlib.util.threads import in_parallel
from mr.runners.common import Runner
from mr.runners.executor import STARTING_AGAIN, PartsOutput, RemoteFolder
from mr.runtime.plan import StepPlan
from mr.runtime.sizing import Size, weight_of
from mr.runtime.splits import map_shares, shares_of
from mr.stores.hdfs import HadoopStore
from mr.stores.remote import RemoteFile

# A node need not have a `hadoop` command, since Spark brings Hadoop's client and py4j. This stands in for `hadoop jar
# JAR`: YARN gives an executor its CLASSPATH, and the other cluster managers give it SPARK_HOME.
NODE_HADOOP = """
shift 2
export HADOOP_USER_NAME="${HADOOP_USER_NAME:-$SPARK_USER}"
exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" -Xmx192m $HADOOP_CLIENT_OPTS \\
  -cp "$CLASSPATH:$HADOOP_CONF_DIR:$SPARK_HOME/jars/*" "$@"
"""
WRITER_SETTINGS = {"compression": "none", "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false"}


class FileExecutor(SparkExecutor):
    packages = ("anonlib", "mr")

    def __init__(
        self, session: SparkSession, runner: Runner, local: Destination | None, remote: RemoteFolder | None
    ) -> None:
        super().__init__(session)
        self._runner, self._local, self._remote = runner, local, remote
        self._unpublished = ExitStack()
        self._whole_files = False
        self._is_on_this_machine = is_on_this_machine(session)
        self._node_store = HadoopStore(("sh", "-c", NODE_HADOOP, "hadoop"), runner.user_jobconf(), jar="unused")

    def __exit__(self, *_: object) -> None:
        with self._unpublished:
            super().__exit__()

    def open(self, inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
        sources = super().open(self._runner.expand(inputs), settings)
        if self._remote is not None:
            self._remote.check()
        return sources

    # Reading

    def mapped(self, job: Job, sources: Sequence[Source], unordered: Unordered) -> Iterator[DataFrame]:
        """Tasks read the files that they can reach. The driver maps the others, so no raw copy is ever uploaded."""
        reachable = [source for source in sources if self._is_reachable(source)]
        if reachable:
            with unchanged([source.file for source in reachable]):
                try:
                    records = self._map_files(job, reachable)
                except SplitInQuotes:
                    self._whole_files = True
                    self._runner.say(STARTING_AGAIN)
                    records = self._map_files(job, reachable)
            yield records
        yield from super().mapped(job, [source for source in sources if not self._is_reachable(source)], unordered)

    def _is_reachable(self, source: Source) -> bool:
        return isinstance(source.file, RemoteFile) or (isinstance(source.file, LocalFile) and self._is_on_this_machine)

    def _map_files(self, job: Job, sources: Sequence[Source]) -> DataFrame:
        """Map the files. Each partition holds only the number of a share of them, which its task then opens."""
        session = self.cluster.session
        cores = session.sparkContext.defaultParallelism
        size = Size.of(sum(map(weight_of, sources)), job.buckets, self._runner.user_jobconf(), cores)
        placed = [self._for_nodes(source) for source in sources]
        plan = StepPlan(job, range(0), placed, csv=False, whole_files=self._whole_files, on_cluster=True)
        shares = shares_of(plan, dict(enumerate(placed)), size.split_bytes)
        numbers = session.range(len(shares), numPartitions=len(shares))
        return self.map_partitions(job, numbers, partial(map_shares, plan, shares), unordered=frozenset())

    def _for_nodes(self, source: Source) -> Source:
        file = source.file
        if self._is_on_this_machine or not (isinstance(file, RemoteFile) and isinstance(file.store, HadoopStore)):
            return source
        return source.at(RemoteFile(self._node_store, file.uri, file.name, file.size))

    # Writing

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        if self._remote is not None:
            self._unpublished.callback(self._remote.close)
            stored, folder = self.store_rows(job, sources), self._remote.begin()
            checksum, open_parts = _write_parts(stored, folder), partial(self._runner.parts, folder, job.header)
            return PartsOutput(stored.rows, stored.counts, checksum, open_parts, self._remote)
        assert self._local is not None
        output = self._unpublished.enter_context(closing(self._local.begin(job.header)))
        stored = self.store_rows(job, sources)
        output.counts = stored.counts
        with writing("the result"):
            for rows in in_parallel(output.prepare, (table for _, table in stored.tables())):
                output.append(rows)
            output.finish()
        return output


def is_on_this_machine(session: SparkSession) -> bool:
    return str(session.sparkContext.master).startswith("local")


def _write_parts(stored: StoredRows, folder: str) -> str:
    """Have Spark's tasks write the rows as CSV parts, so that none passes through the driver. Returns the checksum."""
    cipher, total = stored.cipher, stored.records.sparkSession.sparkContext.accumulator(0)

    def spsv_lines(batches: tasks.Batches) -> Iterator[pa.RecordBatch]:
        """Each value holds many lines. Spark writes a value as it is, and adds the last line feed."""
        text, checksum = CsvText(), 0
        for _, table in tasks.stored_tables(tasks.records_of(batches), cipher):
            if table.num_rows:
                lines = text.lines(table)
                checksum = zlib.crc32(lines, checksum)
                yield pa.RecordBatch.from_arrays([arrays.texts([str(lines[:-1], "utf-8")])], ["lines"])
        total.add(checksum)  # Spark counts this once for each partition of an action, however often its task runs

    with explaining_failures():
        stored.records.mapInArrow(spsv_lines, "lines string").write.options(**WRITER_SETTINGS).text(folder)
    return checksums.of_parts(total.value)
