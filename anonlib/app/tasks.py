"""Work beside the pages, so that they stay quick. Long work has a process of its own, so that Cancel is immediate."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Generic, TypeVar

from anonlib.app.words import as_control, described
from anonlib.engine.worker_process import WorkerProcess
from anonlib.errors import SpsvError
from anonlib.util.arguments import naming
from anonlib.util.progress import Progress

R = TypeVar("R")
_STAGE = "stage"
PATIENCE = 0.7  # seconds that a page waits for an answer, before it is sent without and comes back for it


class Task(Generic[R]):
    """`function(*arguments)`, with its working folder and its temporary files in `folder`.

    It starts as soon as the futures in `after` are done.
    """

    def __init__(
        self, stage: str, folder: Path, function: Callable[..., R], *arguments: Any, after: Sequence[Future[Any]] = ()
    ) -> None:
        self.stage, self.detail, self._after = stage, "", after
        self._start, self._outcome, self._worker = time.monotonic(), Future[R](), WorkerProcess()
        threading.Thread(target=self._run, args=(folder, function, arguments), daemon=True).start()

    @property
    def seconds(self) -> int:
        return int(time.monotonic() - self._start)

    def is_done(self, within: float = 0) -> bool:
        return bool(wait([self._outcome], within).done)

    def result(self) -> R:
        """What the function returned. Any failure is raised as a `SpsvError`."""
        return self._outcome.result()

    def cancel(self) -> None:
        self._worker.kill()

    def _run(self, *call: Any) -> None:
        try:
            wait(self._after)
            self._outcome.set_result(self._worker.call(_in_child, call, self._hear))
        except Exception as error:
            self._outcome.set_exception(SpsvError(described(error)))
        finally:
            self._worker.kill()

    def _hear(self, state: str) -> None:
        title, _, text = state.partition(": ")
        self.stage, self.detail = (text, "") if title == _STAGE else (self.stage, text.replace("buckets", "parts"))


class Answers(Generic[R]):
    """A function whose calls are short enough for a thread, and whose answers are remembered."""

    def __init__(self, function: Callable[..., R]) -> None:
        self._function, self._thread = naming(as_control)(function), ThreadPoolExecutor(1, "spsv-answers")
        self._answers: dict[str, Future[R]] = {}

    def to(self, *calls: Sequence[Any]) -> list[R | None]:
        """The answer to each call's arguments, or None while it is being worked out."""
        answers = self.ask(*calls)
        wait(answers, PATIENCE)
        return [answer.result() if answer.done() else None for answer in answers]

    def ask(self, *calls: Sequence[Any]) -> list[Future[R]]:
        """Start on these calls in their order, and drop any others that have not begun."""
        wanted = set(map(repr, calls))
        self._answers = {key: answer for key, answer in self._answers.items() if key in wanted or not answer.cancel()}
        for arguments in calls:
            if repr(arguments) not in self._answers:
                self._answers[repr(arguments)] = self._thread.submit(self._function, *arguments)
        return [self._answers[repr(arguments)] for arguments in calls]

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def announce(stage: str) -> None:
    """Within a task: say which part of the work begins."""
    Progress(_STAGE, enabled=False).show(stage)


def _in_child(folder: Path, function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
    os.chdir(folder)
    # A process that is killed cannot tidy up, so all that it leaves must be where the app will remove it.
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    try:
        with naming(as_control):
            return function(*arguments)
    except Exception as error:
        raise SpsvError(described(error)) from None
