"""A process beside each worker thread, for work in so many small steps that threads would queue for the interpreter.

`multiprocessing` will not do: a fork is unsafe among threads, and its other ways run the caller's script again.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from anonlib.errors import SpsvError
from anonlib.util import lifeline
from anonlib.util.threads import checkpoint, is_worker

R = TypeVar("R")

# glibc hands each freed array back to the kernel, and faulting it in again costs as much as the work on it.
MALLOC = {"MMAP_THRESHOLD": 32 << 20, "TRIM_THRESHOLD": 64 << 20, "TOP_PAD": 16 << 20}

_POLL_SECONDS = 0.1
_threads = threading.local()


def call(function: Callable[..., R], *arguments: Any) -> R:
    """`function(*arguments)`: in this thread's own process if there are several threads, and otherwise right here."""
    if not is_worker():
        return function(*arguments)
    if not hasattr(_threads, "process"):
        _threads.process = _WorkerProcess()
    return _threads.process.call(function, arguments)


class _WorkerProcess:
    """A child process that runs pickled calls sent over pipes, and ends with the thread that started it."""

    def __init__(self) -> None:
        settings = {f"MALLOC_{name}_": str(size) for name, size in MALLOC.items()}
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]  # the current folder may have changed
        settings |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        handed = lifeline.descriptor()
        settings |= lifeline.environment(handed)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | settings, pass_fds=[handed]
        )
        weakref.finalize(self, _end, self._process)

    def call(self, function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            pickle.dump((function, arguments), self._process.stdin, protocol=5)
            self._process.stdin.flush()
            answer = select.poll()
            answer.register(self._process.stdout, select.POLLIN)
            while not answer.poll(1000 * _POLL_SECONDS):
                checkpoint()
            result, error = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise SpsvError("A worker process ended early. The machine may be out of memory.") from None
        except BaseException:
            self._process.kill()
            raise
        if error:
            raise error
        return result


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def serve() -> None:
    """Answer calls until the pipe closes. Ctrl-C, or the end of the caller, ends it without a word."""
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    lifeline.hold()
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            answer: tuple[Any, Exception | None] = function(*arguments), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, sys.stdout.buffer, protocol=5)
        sys.stdout.buffer.flush()
