"""What all runners share. An mrjob runner runs fixed steps once; ours run as many as the operation asks for."""

from __future__ import annotations

import io
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import IO, Any, Protocol

from mrjob.compat import translate_jobconf

from anonlib.engine.job import Executor, Outcome
from anonlib.engine.wire import Cipher
from anonlib.io.readers import Source
from anonlib.io.readers.files import File, LocalFile
from anonlib.io.writers import Destination
from anonlib.util import messages
from anonlib.util.staging import writing
from mr.cli import flags as shared
from mr.runners.executor import RemoteFolder, StepExecutor, StepRunner
from mr.runners.mrjob_private import RunnerAdapter
from mr.runtime.plan import PLAN_FILE, StepPlan
from mr.runtime.sizing import Size
from mr.stores.inputs import expand


class Operation(Protocol):
    """What a runner needs of its job."""

    options: Namespace

    @property
    def sandbox_stdin(self) -> IO[bytes] | None: ...

    def operate(self, executor: Executor) -> Outcome: ...

    def changed_stages(self) -> list[str]: ...


class Runner(RunnerAdapter, ABC):
    """A mixin for our runners. List it before mrjob's runner class among the bases."""

    DEFAULT_OPTIONS: dict[str, Any] = {"cleanup_on_failure": ["TMP", "JOB"]}
    outcome: Outcome  # after a run

    def __init__(self, mr_job: Operation, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._mr_job = mr_job
        self._whole_step = self.step
        self._step_counters: list[dict[str, dict[str, int]]] = []
        self.quiet = mr_job.options.quiet

    # mrjob's interface

    def run(self) -> None:
        """Run the operation. What it would print is kept for `cat_output`."""
        with self._printed.open("wb") as stdout:
            self.operate(stdout)

    def cat_output(self) -> Iterator[bytes]:
        if not self.has_run:
            raise ValueError("Run the job before streaming output")
        if self._mr_job.options.output_dir:
            yield from super().cat_output()
        else:
            with self._printed.open("rb") as printed:
                yield from iter(lambda: printed.read(1 << 20), b"")

    def counters(self) -> list[dict[str, dict[str, int]]]:
        """The counters of each step that ran."""
        return self._step_counters

    def make_tmp_folder(self, prefix: str) -> str:
        parent = Path(self.options["local_tmp_dir"] or tempfile.gettempdir()).absolute()
        with writing(f"temporary files in {parent}"):
            parent.mkdir(parents=True, exist_ok=True)
            return tempfile.mkdtemp(prefix=prefix, dir=parent)  # private to the user

    def cleanup(self, mode: Sequence[str] | None = None) -> None:
        """Clean up as mrjob does, but always remove copies of the input."""
        if self.has_tmp_folder:
            shutil.rmtree(self.tmp / "raw", ignore_errors=True)
        super().cleanup(mode)

    # The driver's interface

    def operate(self, stdout: IO[bytes]) -> None:
        if self.has_run:
            raise ValueError("Job already ran!")
        options = self._mr_job.options
        options.inputs = options.args or ["-"]
        remote = None if getattr(options, "output", None) else self.remote_folder()
        local = None if remote else shared.destination(options)
        self.pack_shipped_folders()
        text = io.TextIOWrapper(stdout, "utf-8", write_through=True)
        real_stdin, given = sys.stdin, self._mr_job.sandbox_stdin
        sys.stdin = io.TextIOWrapper(given) if given else real_stdin
        try:
            with self.executor(local, remote) as executor, redirect_stdout(text):
                self.outcome = self._mr_job.operate(executor)
        finally:
            sys.stdin = real_stdin
            text.detach()
        self.has_run = True

    @abstractmethod
    def executor(self, local: Destination | None, remote: RemoteFolder | None) -> AbstractContextManager[Executor]:
        """An executor that writes to `local` or to `remote`. Only one of the two is given."""

    # The executor's interface

    @abstractmethod
    def parts(self, folder: str, header: Sequence[str]) -> list[Source]:
        """The CSV parts that tasks wrote, as the sources of another job."""

    def say(self, message: str) -> None:
        if not self.quiet:
            messages.say(message)

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        return expand(inputs)

    def remote_folder(self) -> RemoteFolder | None:
        """The folder that `--output-dir` names, unless it is on this machine."""
        return None

    # For the runners

    @property
    def tmp(self) -> Path:
        return Path(self.tmp_folder())

    @property
    def _printed(self) -> Path:
        return self.tmp / "stdout"

    def user_jobconf(self) -> dict[str, str]:
        """The user's Hadoop settings, under their Hadoop 3 names."""
        given = (self.options["jobconf"] or {}) | self._whole_step.get("jobconf", {})
        return {
            translate_jobconf(name, "3"): str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in given.items()
            if value is not None
        }


class ScriptRunner(Runner, StepRunner):
    """A runner whose tasks are the job's own script, which reads records on standard input and writes others."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._copies: dict[tuple[str, ...], Path] = {}
        self.cipher = Cipher.fresh()

    def executor(self, local: Destination | None, remote: RemoteFolder | None) -> StepExecutor:
        return StepExecutor(self, local, remote)

    def size(self, input_bytes: int, buckets: int | None) -> Size:
        return Size.of(input_bytes, buckets, self.user_jobconf())

    def wants_combiner(self, size: Size, files: int) -> bool:
        choice = self._mr_job.options.combine
        return size.affords_combiners(files) if choice is None else choice == "task"

    def local_copy(self, file: File) -> Path:
        """The path of a local file. Standard input or a remote file is first copied to a private folder."""
        if isinstance(file, LocalFile):
            return file.path
        copy = self.tmp / "raw" / f"copy-{len(self._copies)}"
        key = tuple(getattr(one, "location", one.name) for one in getattr(file, "members", [file]))  # names may repeat
        if key not in self._copies:
            copy.parent.mkdir(exist_ok=True)
            with writing(f"a copy of {file.name}"), file.open() as stream, copy.open("wb") as target:
                shutil.copyfileobj(stream, target, 1 << 20)
        return self._copies.setdefault(key, copy)

    def begin_step(self, plan: StepPlan, jobconf: dict[str, Any]) -> None:
        """Make `plan` the step that mrjob knows as step 0, and encrypt it into the tasks' working folder."""
        step = {name: part for name, part in self._whole_step.items() if name != "combiner" or plan.combiner}
        self.step = step | {"jobconf": jobconf}
        self._step_counters.append({})
        path = self.tmp / PLAN_FILE
        with writing(path):
            path.write_bytes(self.cipher.encrypt(plan))
        self.ship("file", str(path), PLAN_FILE)
