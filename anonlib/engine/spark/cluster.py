"""One run's use of a Spark session: sending work to its tasks, storing what they yield, and telling why they failed.

Every step turns a DataFrame into another of *records*: a bucket and a ciphertext, as in `anonlib.engine.wire`.
"""

import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import SparkContext, StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from anonlib.engine import bundle, task_errors
from anonlib.engine.spark import tasks
from anonlib.engine.wire import Cipher, Record
from anonlib.errors import SparkError

RECORDS = "bucket long, ciphertext binary"
BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
FEWEST_TASK_ROWS = 50_000  # for fewer, starting a task costs more than its work
MOST_TASK_ROWS = 5_000_000

_shipped: weakref.WeakKeyDictionary[SparkContext, set[str]] = weakref.WeakKeyDictionary()


class Cluster:
    """`packages` are those of ours that the tasks import."""

    def __init__(self, session: SparkSession, packages: Sequence[str]) -> None:
        refuse_connect(session)
        self.session, self._context = session, session.sparkContext
        self._is_local = re.fullmatch(r"local(\[.*\])?", self._context.master or "") is not None
        self.cipher = Cipher.fresh()
        self._plans: list[Any] = []
        for package in packages:
            _ship(self._context, package)

    def close(self) -> None:
        with explaining_failures():
            while self._plans:
                self._plans.pop().destroy()

    def partitions(self, rows: int) -> int:
        """How many reduce tasks share this many rows: one for each core, unless the table is small or very large."""
        return max(1, min(self._context.defaultParallelism, rows // FEWEST_TASK_ROWS), -(-rows // MOST_TASK_ROWS))

    def step(self, frame: DataFrame, work: tasks.Work) -> DataFrame:
        """The records that `work` makes of each partition. Nothing runs yet.

        `work` holds the release's keys and may be large, and Spark writes a large closure to disk. So it travels
        encrypted, as a broadcast. The closure holds only the run's key, and no plan or log shows a closure.
        """
        cipher, plan = self.cipher, self._context.broadcast(self.cipher.encrypt(work))
        self._plans.append(plan)

        def spsv(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return tasks.run(lambda: cipher.decrypt(plan.value), batches)

        return frame.mapInArrow(spsv, RECORDS)

    def shuffled(self, records: DataFrame, partitions: int) -> DataFrame:
        """`records` with those of each bucket side by side. Buckets are dealt out in turn; a hash would be uneven."""
        dealt = records.repartitionById(partitions, sql.pmod("bucket", sql.lit(partitions)).cast("int"))
        return dealt.sortWithinPartitions("bucket")

    def store(self, records: DataFrame) -> DataFrame:
        """Compute `records` now, and cut them off from their source.

        A cache that is lost is computed again, perhaps from changed input. If these are lost, reading them fails.
        They go to the session's checkpoint folder if it has one, and otherwise to the disks of two executors. In memory
        they would push other blocks out to disk, among them the task that holds the run's key.
        """
        with explaining_failures():
            if self._context.getCheckpointDir():
                return records.checkpoint()
            return records.localCheckpoint(True, StorageLevel.DISK_ONLY if self._is_local else StorageLevel.DISK_ONLY_2)

    @contextmanager
    def reading_rows(self) -> Iterator[None]:
        """For a step over a user's DataFrame. Its batches are then bounded only by their number of rows.

        To bound their bytes too, Spark adds up the size of every column after each row, which takes 40% of the step.
        """
        settings = self.session.conf
        if settings.get(BATCH_BYTES, None) is not None:  # the user's own choice
            yield
            return
        settings.set(BATCH_BYTES, 2**31 - 1)
        try:
            yield
        finally:
            settings.unset(BATCH_BYTES)

    def upload(self, records: Sequence[Record]) -> DataFrame:
        """Store records that the driver made."""
        return self.store(self.session.createDataFrame(pa.table(tasks.as_batch(records)), RECORDS))

    def download(self, records: DataFrame) -> list[Record]:
        with explaining_failures():
            return [(bucket, bytes(ciphertext)) for bucket, ciphertext in records.collect()]

    def stream(self, records: DataFrame) -> Iterator[Record]:
        """In order of bucket. The driver holds one partition at a time."""
        with explaining_failures():
            for bucket, ciphertext in records.orderBy("bucket").toLocalIterator():
                yield bucket, bytes(ciphertext)


def refuse_connect(session: SparkSession) -> None:
    if type(session).__module__.startswith("pyspark.sql.connect"):
        raise SparkError(
            "SP-SV does not run over Spark Connect, which would put the run's key into the query plan that it sends "
            "and logs. Use a classic session, from spark-submit or from SparkSession.builder.master()."
        )


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Raise a task's own error, or else say what went wrong in Spark without its message, which may quote data."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        said = str(error)
        if note := re.search(f'{tasks.FAILURE_MARK} (".*")', said):
            raise task_errors.error_of(json.loads(note[1])) from None
        raise SparkError(_cause(said, type(error).__name__)) from error


def _cause(said: str, kind: str) -> str:
    choose = "Name another with PYSPARK_PYTHON. -r spark also takes --python-bin and --environment."
    if lacking := re.search(r"ModuleNotFoundError: No module named '(\w+)", said):
        return f"The executors' Python lacks {lacking[1]}. It needs numpy, pyarrow and cryptography. {choose}"
    if "PYTHON_VERSION_MISMATCH" in said or "Cannot run program" in said:
        return f"The executors have no Python of the driver's version. {choose}"
    if "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" in said:
        return (
            "Spark lost executors that held stored rows. Run again; to outlast such a loss, set spark.checkpoint.dir "
            "to a folder that all executors reach."
        )
    condition = re.search(r"(?<=\[)[A-Z][A-Z_.]{8,}(?=\])|OutOfMemoryError|ExecutorLostFailure", said)
    return f"A Spark job failed with {condition[0] if condition else kind}. Spark's log has the details."


def _ship(context: SparkContext, package: str) -> None:
    """Send a package to the executors, once. They fetch it at any time, so its file lasts as long as the context."""
    if package not in (shipped := _shipped.setdefault(context, set())):
        folder = Path(tempfile.mkdtemp(prefix="spsv-"))
        weakref.finalize(context, shutil.rmtree, folder, ignore_errors=True)
        context.addPyFile(str(bundle.write(folder / f"{folder.name}-{package}.zip", [package])))
        shipped.add(package)
