"""`-r hadoop`: the user's own Hadoop, through as few `hadoop` commands as possible, because each starts a JVM."""

import logging
import posixpath
import secrets
import shutil
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from mrjob.hadoop import HadoopJobRunner

from anonlib.errors import OutputError, SpsvError
from anonlib.io import manifest as manifests
from anonlib.util.progress import Progress
from mr.runners.client import Client
from mr.runners.mrjob_private import HadoopAdapter
from mr.runners.streaming import StreamingRunner
from mr.runtime import task_status
from mr.stores import remote
from mr.stores.hdfs import HadoopError, HadoopStore, find_hadoop, literal
from mr.stores.inputs import expand

log = logging.getLogger("mrjob.spsv")


class HadoopRunner(StreamingRunner, HadoopAdapter, HadoopJobRunner):
    store: HadoopStore

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options["hadoop_bin"] = self.options["hadoop_bin"] or find_hadoop()
        self.store = HadoopStore([*self.options["hadoop_bin"], "fs"])
        self._scratch_used = False

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        return expand(inputs, self.store)

    def remote_folder(self) -> "HadoopFolder | None":
        """The `--output-dir` folder, unless it is a file:// URI. As in mrjob, a bare path is on HDFS."""
        options = self._mr_job.options
        if options.output_dir and options.output_dir.startswith("file://"):
            options.output_dir = self.output_folder = options.output_dir.removeprefix("file://")
            return None
        return HadoopFolder(self.store, self.output_folder, self.tmp) if self.output_folder else None

    def upload(self, folder: Path) -> None:
        named = folder.with_name(posixpath.basename(self.scratch))
        folder.rename(named)
        self._scratch_used = True
        self.store.put([named], posixpath.dirname(self.scratch), private=True)
        shutil.rmtree(named)

    def submit(self, notes_folder: str, progress: Progress) -> Counter[str]:
        arguments = ["jar", self._streaming_jar, *self.streaming_arguments()]
        credentials = self.tmp / "raw" / "credentials.json"
        credentials.parent.mkdir(exist_ok=True)
        credentials.write_bytes(self.credentials())
        arguments[2:2] = ["-D", f"mapreduce.job.credentials.json={credentials}"]
        was_used, self._scratch_used = self._scratch_used, True
        client = Client(self.options["hadoop_bin"], arguments)
        if not client.follow(progress, on_submission=credentials.unlink):
            raise self._failure(client, notes_folder)
        self._step_counters[-1] = dict(client.counters)
        counts = Counter(client.counters.get(task_status.COUNTER_GROUP, {}))
        if not counts.pop(task_status.FINISHED, 0):
            raise HadoopError(f"Hadoop gave no counters for {client.job_id}. Is its job history server running?")
        if counts.pop(task_status.NOTED, 0):
            with self.store.cat(f"{literal(notes_folder)}/counts-*[0-9]") as noted:
                counts.update(task_status.read_counts(noted.read()))
        elif not client.failed_attempt and not self.step_output.startswith(self.scratch):
            self._scratch_used = was_used
        return counts

    def read(self, folder: str) -> IO[bytes]:
        return self.store.cat(f"{literal(folder)}/part-*")

    def _failure(self, client: Client, notes_folder: str) -> SpsvError:
        if client.job_id:
            name = client.failed_attempt or "*"
            with suppress(SpsvError), self.store.cat(f"{literal(notes_folder)}/error-{name}") as note:
                if line := note.readline():
                    return task_status.read_error(line)
        reason = client.reason or "it gave no reason."
        return HadoopError(f"Hadoop's {client.job_id or 'job'} failed: {reason}\n-v shows Hadoop's own log.")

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
        self._remove(self.scratch)

    def cleanup(self, mode: Sequence[str] | None = None) -> None:
        super().cleanup(mode)
        if self._uploaded:
            self._remove(f"{self.scratch}/raw")

    def _remove(self, uri: str) -> None:
        if self._scratch_used:
            self._scratch_used = False
            try:
                self.store.remove(uri)
            except HadoopError as error:
                log.warning("Could not remove the temporary folder %s. %s", uri, error)


class HadoopFolder:
    """Parts are written to a hidden folder beside this one, which takes its name when all is there."""

    def __init__(self, store: HadoopStore, uri: str, tmp: Path) -> None:
        self._store, self._uri, self._tmp = store, uri.rstrip("/"), tmp
        self._staged: list[str] = []
        pool = ThreadPoolExecutor(1)  # look while the driver reads the inputs' heads
        self._looked = pool.submit(self._refuse_if_filled)
        pool.shutdown(wait=False)

    def _refuse_if_filled(self) -> bool:
        """Raise if the folder is not empty; otherwise return whether it exists."""
        if not self._store.listing(literal(self._uri), "-d"):
            return False
        if self._store.listing(literal(self._uri)):
            raise OutputError(f"The output folder {self._uri} is not empty. Name a new one, or empty it.")
        return True

    def check(self) -> None:
        self._looked.result()

    def begin(self) -> str:
        parent, name = posixpath.split(self._uri)
        self._staged.append(f"{parent}/_{name}.unfinished-{secrets.token_hex(4)}")
        return self._staged[-1]

    def publish(self, manifest: dict[str, Any]) -> None:
        staged = self._staged[-1]
        marks = [self._tmp / "_manifest.json", self._tmp / "_SUCCESS"]
        marks[0].write_bytes(manifests.dumps(manifest))
        marks[1].touch()
        with ThreadPoolExecutor(1) as pool:
            exists = pool.submit(self._refuse_if_filled)  # `mv` would move the parts into a folder that is there
            self._store.put(marks, staged)
        if exists.result():
            self._store.call("-rmdir", literal(self._uri))
        self._store.call("-mv", literal(staged), self._uri)
        self._staged.pop()

    def close(self) -> None:
        if self._staged:
            self._store.remove(*self._staged)
            self._staged.clear()
