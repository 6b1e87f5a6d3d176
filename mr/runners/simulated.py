"""`-r inline` and `-r local`: mrjob's tasks on this machine, with splits and a shuffle of our own.

mrjob would copy the input line by line, which is slow and drops all but the first member of a gzip file, and would
sort text. Here a mapper reads splits of the original files, and the shuffle reads only the header of each record.
"""

import os
import shutil
import subprocess
import sys
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from mrjob.inline import InlineMRJobRunner
from mrjob.local import LocalMRJobRunner
from mrjob.parse import parse_mr_job_stderr

from anonlib.errors import SpsvError
from anonlib.io.readers import LocalFile, Source, written
from anonlib.io.readers.files import unchanged
from anonlib.util import lifeline
from anonlib.util.progress import Progress
from anonlib.util.staging import writing
from anonlib.util.threads import cores
from mr.runners.common import ScriptRunner
from mr.runners.mrjob_private import InlineAdapter, LocalAdapter, SimulatedAdapter
from mr.runtime import framing, task_status
from mr.runtime.plan import KEY_VARIABLE, StepPlan, labelled_key
from mr.runtime.sizing import Size
from mr.runtime.splits import share_out
from mr.stores.ranges import end_to_end
from mr.stores.remote import RemoteFile

Span = tuple[int, Path, int, int]  # a record's bucket, and the file, start and length that hold it


class SimulatedRunner(ScriptRunner, SimulatedAdapter):
    def size(self, input_bytes: int, buckets: int | None) -> Size:
        return Size.of(input_bytes, buckets, self.user_jobconf(), self._workers())

    def run_step(
        self, plan: StepPlan, size: Size, previous: str | None, output: str | None, progress: Progress
    ) -> tuple[str, Counter[str]]:
        with (
            unchanged([source.file for source in plan.sources]),
            writing(f"temporary files in {self.tmp.parent}"),
        ):
            sources = [self._reachable(source) for source in plan.sources]
            threads = max(1, self._cores() // min(self._workers(), size.reducers))  # few tasks share out the idle cores
            plan = replace(plan, sources=sources, threads=threads, use_counters=False)
            self.begin_step(plan, {})
            shutil.rmtree(self.step_folder(), ignore_errors=True)  # the tasks' folders of the step before
            self._prepare_tasks()
            folder = self.tmp / f"step-{len(self._step_counters)}"
            folder.mkdir()
            inputs = (
                _parts(previous) if previous else share_out(plan, dict(enumerate(sources)), size.split_bytes, folder)
            )
            mapped = self._run_all([partial(self._map, plan, *task) for task in enumerate(inputs)], "map", progress)
            shares: list[list[Span]] = [[] for _ in range(size.reducers)]
            for span in (span for spans in mapped for span in spans):
                shares[span[0] % size.reducers].append(span)
            reduced = self._run_all(
                [partial(self._reduce, folder, *task) for task in enumerate(shares)], "reduce", progress
            )
        counts = task_status.read_counts(b"".join(reduced))
        self._step_counters[-1][task_status.COUNTER_GROUP] = dict(counts)
        return str(folder), counts

    def read(self, folder: str) -> IO[bytes]:
        return end_to_end(path.open("rb", buffering=0) for path in _parts(folder))

    def parts(self, folder: str, header: Sequence[str]) -> list[Source]:
        return [written(part, header, index) for index, part in enumerate(_parts(folder))]

    def _reachable(self, source: Source) -> Source:
        """Only the driver has standard input and gathered files, so tasks get a copy under the same name."""
        file = source.file
        if file is None or isinstance(file, LocalFile | RemoteFile):
            return source
        return source.at(LocalFile(self.local_copy(file), file.name))

    def _map(self, plan: StepPlan, number: int, splits: Path) -> list[Span]:
        output = self._task_file("mapper", number, "output")
        self._run_task("mapper", number, splits, output)
        if plan.combiner:
            records = _write_sorted(_spans(output), self._task_file("combiner", number, "input"))
            output = self._task_file("combiner", number, "output")
            self._run_task("combiner", number, records, output)
        return _spans(output)

    def _reduce(self, folder: Path, number: int, spans: list[Span]) -> bytes:
        records = _write_sorted(spans, self._task_file("reducer", number, "input"))
        note = self._run_task("reducer", number, records, folder / f"part-{number:05}")
        records.unlink()
        return note

    def _task_file(self, kind: str, number: int, name: str) -> Path:
        folder = Path(self.task_folder(kind, number))
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def _run_task(self, kind: str, number: int, source: Path, target: Path) -> bytes:
        """Run a task, and return its status note (see `task_status`)."""
        note, log = (self._task_file(kind, number, name) for name in ("note", "stderr"))
        own = {KEY_VARIABLE: labelled_key(self.cipher.key), task_status.NOTE_VARIABLE: str(note)}
        environment = self.task_environment(kind, number) | own
        with source.open("rb") as stdin, target.open("wb") as stdout, log.open("wb") as stderr:
            status = self._invoke(kind, number, (stdin, stdout, stderr), environment)
        other = parse_mr_job_stderr(log.read_bytes(), self._step_counters[-1])["other"]
        if status and note.exists() and note.stat().st_size:
            raise task_status.read_error(note.read_bytes())
        if status:  # it never reached our code, or was killed
            raise SpsvError(f"A {kind} task ended with status {status}. {other[-1].strip() if other else ''}".strip())
        return note.read_bytes() if note.exists() else b""

    def _cores(self) -> int:
        return self.options["num_cores"] or cores()

    def _prepare_tasks(self) -> None:
        self.copy_shipped_files()

    @abstractmethod
    def _workers(self) -> int: ...

    @abstractmethod
    def _run_all(self, tasks: Sequence[Callable[[], Any]], phase: str, progress: Progress) -> list[Any]:
        """The result of each task. The failure of the earliest is raised."""

    @abstractmethod
    def _invoke(self, kind: str, number: int, streams: Sequence[IO[bytes]], environment: dict[str, str]) -> Any:
        """The exit status of one task."""


class InlineRunner(SimulatedRunner, InlineAdapter, InlineMRJobRunner):
    """One task after another, in this process."""

    def _workers(self) -> int:
        return 1

    def _run_all(self, tasks: Sequence[Callable[[], Any]], phase: str, progress: Progress) -> list[Any]:
        results = []
        for task in tasks:
            results.append(task())
            progress.show(f"{len(results)} of {len(tasks)} {phase} tasks done")
        return results

    def _invoke(self, kind: str, number: int, streams: Sequence[IO[bytes]], environment: dict[str, str]) -> Any:
        try:
            self.call_task(kind, number, streams, environment)
        except SystemExit as stop:
            return stop.code
        return 0


class LocalRunner(SimulatedRunner, LocalAdapter, LocalMRJobRunner):
    """A process for each task, as many at a time as there are cores."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._stopped = False

    def _workers(self) -> int:
        return self._cores()

    def _prepare_tasks(self) -> None:
        self.write_setup_script()
        super()._prepare_tasks()

    def _run_all(self, tasks: Sequence[Callable[[], Any]], phase: str, progress: Progress) -> list[Any]:
        results, self._stopped = [], False
        with ThreadPoolExecutor(self._workers()) as pool:
            futures = [pool.submit(task) for task in tasks]
            try:
                for future in futures:
                    results.append(future.result())
                    progress.show(f"{len(results)} of {len(tasks)} {phase} tasks done")
            finally:
                self._stop()
        return results

    def _stop(self) -> None:
        with self._starting:
            self._stopped = True
            while self._processes:
                process = self._processes.pop()
                if process.poll() is None:
                    with suppress(ProcessLookupError):  # the group, because `--setup` puts a shell before Python
                        os.killpg(process.pid, 9) if sys.platform != "win32" else process.kill()

    def _invoke(self, kind: str, number: int, streams: Sequence[IO[bytes]], environment: dict[str, str]) -> Any:
        stdin, stdout, stderr = streams
        folder = self.make_working_folder(kind, number)
        with self._starting:
            if self._stopped:
                return 1
            process = subprocess.Popen(
                self.task_command(kind),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                start_new_session=True,
                **lifeline.child_options(environment),
            )
            self._processes.append(process)
        return process.wait()

    def task_variables(self, given: dict[str, str], script: str, python: list[str]) -> dict[str, str]:
        """Tasks find the driver's own packages and its script's neighbours, as they do inline."""
        settings, paths = dict(given), [Path(__file__).parents[2]]
        if python == [sys.executable]:
            paths = [Path(script).absolute().parent, *(Path(path).absolute() for path in sys.path)]
            settings.setdefault("SETUPTOOLS_USE_DISTUTILS", "stdlib")  # mrjob would import all of setuptools
        return settings | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, [settings.get("PYTHONPATH"), *paths])))}


def _parts(folder: str) -> list[Path]:
    return sorted(Path(folder).glob("part-*"))


def _spans(path: Path) -> list[Span]:
    with path.open("rb") as file:
        return [(bucket, path, start, length) for bucket, start, length in framing.index_records(file)]


def _write_sorted(spans: list[Span], target: Path) -> Path:
    with target.open("wb") as records:
        for _, path, start, length in sorted(spans):
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                records.write(file.read(length))
    return target
