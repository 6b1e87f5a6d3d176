"""`-r hadoop`: the user's own Hadoop, through one process of its client."""

import logging
import shutil
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from mrjob.hadoop import HadoopJobRunner

from anonlib.errors import SpsvError
from anonlib.util.progress import Progress
from anonlib.util.threads import in_parallel
from mr.runners.client import Client
from mr.runners.hadoop_folder import HadoopFolder
from mr.runners.mrjob_private import HadoopAdapter
from mr.runners.streaming import StreamingRunner, check_folder_name
from mr.runtime import task_status
from mr.stores import remote
from mr.stores.hdfs import HadoopStore
from mr.stores.inputs import expand
from mr.stores.jvm import HadoopError, asking_hadoop, find_hadoop

log = logging.getLogger("mrjob.spsv")


class HadoopRunner(StreamingRunner, HadoopAdapter, HadoopJobRunner):
    store: HadoopStore

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options["hadoop_bin"] = self.options["hadoop_bin"] or find_hadoop()
        check_folder_name("--hadoop-tmp-dir", self.options["hadoop_tmp_dir"])
        self.store = HadoopStore(self.options["hadoop_bin"], self.user_jobconf())
        self._scratch_used = False

    @cached_property
    def scratch(self) -> str:
        """The run's temporary folder. mrjob would assume HDFS, and take the local account for Hadoop's user."""
        return self.store.qualified(f"{self.options['hadoop_tmp_dir'].rstrip('/')}/{self.get_job_key()}")

    def operate(self, stdout: IO[bytes]) -> None:
        threading.Thread(target=self._warm_up, daemon=True).start()
        self.bundle_code()
        super().operate(stdout)

    def _warm_up(self) -> None:
        """Have the JVM load its classes while Python is busy. A failure is reported on its first real use."""
        with suppress(SpsvError), asking_hadoop():
            jvm, settings = self.store.jvm, self.store.configuration
            jvm[".fs.FileSystem"].get(settings)
            jvm[".mapred.JobClient"](settings).close()

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        return expand(inputs, self.store)

    def remote_folder(self) -> HadoopFolder | None:
        """The `--output-dir` folder, unless it is a file:// URI. A bare path is on the default file system."""
        options = self._mr_job.options
        if not options.output_dir:
            return None
        if options.output_dir.startswith("file://"):
            options.output_dir = self.output_folder = options.output_dir.removeprefix("file://")
            return None
        check_folder_name("--output-dir", options.output_dir, is_input=False)
        self.output_folder = self.store.qualified(options.output_dir)
        return HadoopFolder(self.store, self.output_folder)

    def upload(self, folder: Path) -> None:
        def put(path: Path) -> None:
            self.store.put(path, f"{self.scratch}/{path.relative_to(folder)}")

        self._make_scratch()
        list(in_parallel(put, filter(Path.is_file, folder.rglob("*")), remote.REQUESTS))

    def _make_scratch(self) -> None:
        """Every run comes here before it writes to the cluster or submits a job."""
        if not self._scratch_used:
            if (version := self.store.version()).startswith(("0.", "1.", "2.")):
                raise HadoopError(
                    f"-r hadoop needs Hadoop 3, because Hadoop {version} would add text to the released rows. "
                    "Without -r, spsv reads the same files on this machine."
                )
            self._scratch_used = True
            self.store.make_private_folder(self.scratch)

    def submit(self, notes_folder: str, progress: Progress) -> Counter[str]:
        self._make_scratch()
        self.store.make_private_folder(notes_folder)
        client = Client(self.store.jvm, self._streaming_jar)
        if not client.run(self.streaming_arguments(), self.credential, progress):
            raise self._failure(client, notes_folder)
        self._step_counters[-1] = client.counters
        counts = Counter(client.counters.get(task_status.COUNTER_GROUP, {}))
        if not counts.pop(task_status.FINISHED, 0):
            raise HadoopError(f"Hadoop gave no counters for {client.job_id}. Is its job history server running?")
        if counts.pop(task_status.NOTED, 0):
            with self._joined(notes_folder, "counts-*[0-9]") as noted:
                counts.update(task_status.read_counts(noted.read()))
        return counts

    def read(self, folder: str) -> IO[bytes]:
        return self._joined(folder, "part-*")

    def _joined(self, folder: str, names: str) -> IO[bytes]:
        if not (entries := self.store.files(f"{remote.literal(folder)}/{names}")):
            raise HadoopError(f"The job's files in {folder} are gone.")
        return remote.joined(self.store, entries)

    def _failure(self, client: Client, notes_folder: str) -> SpsvError:
        name = client.failed_attempt or "*[0-9]"
        with suppress(SpsvError), self._joined(notes_folder, f"error-{name}") as note:
            if line := note.readline():
                return task_status.read_error(line)
        reason = client.reason or "it gave no reason."
        return HadoopError(f"Hadoop's {client.job_id} failed: {reason}\n-v shows Hadoop's own log.")

    @cached_property
    def _streaming_jar(self) -> str:
        if not (jar := self.get_hadoop_streaming_jar()):
            raise HadoopError("Cannot find hadoop-streaming.jar. Name it with --hadoop-streaming-jar.")
        return jar

    def streaming_jars(self) -> list[str]:
        """The Streaming jars of the installation that the `hadoop` command is in, or links to."""
        command = Path(shutil.which(self.options["hadoop_bin"][0]) or "/none/none").resolve()
        return [*map(str, command.parents[1].glob("lib/hadoop-streaming*.jar"))]

    def shipped_as(self, path: str, name: str) -> str:
        return path if remote.is_uri(path) else self.shipped(path, name).as_uri()

    def remove_scratch(self) -> None:
        self._remove("")

    def cleanup(self, mode: Sequence[str] | None = None) -> None:
        super().cleanup(mode)
        if self._uploaded:
            self._remove("/raw")
        self.store.close()

    def _remove(self, part: str) -> None:
        if self._scratch_used:
            self._scratch_used = False
            try:
                self.store.remove(self.scratch + part)
            except HadoopError as error:
                log.warning("Could not remove the temporary folder %s. %s", self.scratch + part, error)
