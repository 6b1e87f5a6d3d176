"""`-r spark`: the session that runs the job, and the flags that Spark can follow."""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anonlib.engine.job import Executor
from anonlib.errors import JobError, OutputError, SparkError
from anonlib.io.readers import Source, open_inputs
from anonlib.io.writers import Destination
from anonlib.policy import InputSettings
from anonlib.util.progress import Progress
from mr.runners.common import Runner
from mr.runners.executor import RemoteFolder
from mr.runners.hadoop_folder import HadoopFolder
from mr.runners.mrjob_private import SparkAdapter
from mr.runtime import packing
from mr.stores import remote
from mr.stores.hdfs import HadoopStore
from mr.stores.inputs import expand
from mr.stores.jvm import find_hadoop

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

ENVIRONMENT = "spsv-env"  # where an executor unpacks `--environment`
# These options prepare mrjob's task processes, and Spark starts none.
UNSUPPORTED = {
    "setup": "--setup",
    "py_files": "--py-files",
    "upload_files": "--files",
    "upload_archives": "--archives",
    "upload_dirs": "--dirs",
    "libjars": "--libjars",
    "spark_args": "--spark-args",
}
POLL_SECONDS = 0.5


class SparkRunner(Runner, SparkAdapter):
    def __init__(self, **kwargs: Any) -> None:
        if not find_spec("pyspark"):
            raise SparkError("-r spark needs pyspark. In SP-SV's checkout, run pip install '.[spark]'.")
        super().__init__(**kwargs)
        if changed := self._mr_job.changed_stages():
            raise JobError(
                f"{type(self._mr_job).__name__} has its own {changed[0]}, which -r spark would not call. "
                "Run it with -r inline, local, hadoop or emr."
            )
        if given := [flag for name, flag in UNSUPPORTED.items() if self.options[name]]:
            raise JobError(f"-r spark does not take {given[0]}. Give Spark's own settings as -D spark.NAME=VALUE.")

    @contextmanager
    def executor(self, local: Destination | None, remote: RemoteFolder | None) -> Iterator[Executor]:
        from mr.runners.spark_files import FileExecutor

        with self._session() as session, FileExecutor(session, self, local, remote) as executor:  # noqa: SIM117
            with _showing_progress(session, not self.quiet):
                yield executor

    def _session(self) -> AbstractContextManager[SparkSession]:
        options, environment = self.options, self._mr_job.options.environment
        given = self.user_jobconf()
        settings = {name if name.startswith("spark.") else f"spark.hadoop.{name}": given[name] for name in given}
        settings |= {f"spark.executorEnv.{name}": value for name, value in options["cmdenv"].items()}
        settings |= {"spark.master": options["spark_master"]} if options["spark_master"] else {}
        if environment:
            archives = [settings.get("spark.archives"), f"{packing.checked(environment)}#{ENVIRONMENT}"]
            settings |= {
                "spark.archives": ",".join(filter(None, archives)),
                "spark.executorEnv.PYTHONPATH": ENVIRONMENT,
            }
        usual = os.environ.get("PYSPARK_PYTHON") or (f"python{packing.OWN_PYTHON}" if environment else sys.executable)
        log = None if self._mr_job.options.verbose else self.tmp / "spark.log"
        return spark_session(settings, options["python_bin"][0] if options["python_bin"] else usual, log)

    # Files on Hadoop's file systems

    @cached_property
    def _store(self) -> HadoopStore:
        return HadoopStore(self.options["hadoop_bin"] or find_hadoop(), self.user_jobconf())

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        on_hadoop = any(remote.is_uri(item) and not item.startswith(("s3://", "file://")) for item in inputs)
        return expand(inputs, self._store if on_hadoop else None)

    def remote_folder(self) -> HadoopFolder | None:
        """The `--output-dir` folder if it is a URI. A bare path is on this machine, as an input's is."""
        options = self._mr_job.options
        options.output_dir = self.output_folder = options.output_dir and options.output_dir.removeprefix("file://")
        if not remote.is_uri(options.output_dir):
            return None
        if options.output_dir.startswith("s3://"):
            raise OutputError("Spark writes to S3 through Hadoop's connector. Spell --output-dir as s3a://.")
        return HadoopFolder(self._store, options.output_dir)

    def parts(self, folder: str, header: Sequence[str]) -> list[Source]:
        return open_inputs(remote.remote_files(self._store, remote.literal(folder), header), InputSettings())

    def cleanup(self, mode: Sequence[str] | None = None) -> None:
        super().cleanup(mode)
        if "_store" in vars(self):
            self._store.close()


@contextmanager
def spark_session(settings: Mapping[str, str], python: str, log: Path | None) -> Iterator[SparkSession]:
    """The process's own session if it has one. Otherwise a new one, which ends with the block and writes to `log`."""
    from pyspark.sql import SparkSession

    if active := SparkSession.getActiveSession():
        yield active
        return
    os.environ["PYSPARK_PYTHON"] = python
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # we hand it only Arrow
    try:
        with _children_write_to(log):
            session = SparkSession.builder.appName("spsv").config(map=dict(settings)).getOrCreate()
    except Exception as error:  # nothing has been read yet, so what Spark says holds no data
        said = (log.read_text(errors="replace") if log else "") + f"\n{error}"
        reason = re.search(r"(?:Exception|Error): (.+)|(JAVA_HOME.+|.+/java: .+)", said)
        detail = reason[reason.lastindex or 0] if reason else str(error)
        raise SparkError(f"Spark did not start. It says: {detail}\n-v shows its log.") from None
    try:
        yield session
    finally:
        session.stop()


@contextmanager
def _children_write_to(log: Path | None) -> Iterator[None]:
    """Processes started in this block write to `log`. Otherwise Spark's JVM could write into the result."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    target = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if log else os.dup(2)
    try:
        for descriptor in saved:
            os.dup2(target, descriptor)
        yield
    finally:
        os.close(target)
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


@contextmanager
def _showing_progress(session: SparkSession, enabled: bool) -> Iterator[None]:
    from py4j.protocol import Py4JError

    tracker, ended = session.sparkContext.statusTracker(), threading.Event()

    def show(progress: Progress) -> None:
        while not ended.wait(POLL_SECONDS):
            with suppress(Py4JError):  # the run itself reports a JVM that has stopped
                for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()[:1])):
                    progress.show(
                        f"stage {stage.stageId}, {stage.numCompletedTasks:,} of {stage.numTasks:,} tasks done"
                    )

    with Progress("spark", enabled) as progress:
        thread = threading.Thread(target=show, args=(progress,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
