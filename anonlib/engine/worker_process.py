"""A process beside each worker thread, for work in so many small steps that threads would queue for the interpreter.

The app runs its long work in such a process too, because a process can be stopped at any moment.

`multiprocessing` will not do: a fork is unsafe among threads, and its other ways run the caller's script again.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from anonlib.errors import SpsvError
from anonlib.util import lifeline, progress
from anonlib.util.threads import checkpoint, is_worker

R = TypeVar("R")

# glibc hands each freed array back to the kernel, and faulting it in again costs as much as the work on it.
MALLOC = {"MMAP_THRESHOLD": 32 << 20, "TRIM_THRESHOLD": 64 << 20, "TOP_PAD": 16 << 20}

_POLL_SECONDS = 0.1
_STATE, _RESULT, _ERROR = "state", "result", "error"  # the kinds of message from the child
_threads = threading.local()


def call(function: Callable[..., R], *arguments: Any) -> R:
    """`function(*arguments)`: in this thread's own process if there are several threads, and otherwise right here."""
    if not is_worker():
        return function(*arguments)
    if not hasattr(_threads, "process"):
        _threads.process = WorkerProcess()
    return _threads.process.call(function, arguments)


class WorkerProcess:
    """A child process that runs pickled calls sent over pipes, and ends when nothing refers to it any more."""

    def __init__(self) -> None:
        settings = {f"MALLOC_{name}_": str(size) for name, size in MALLOC.items()}
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]  # the current folder may have changed
        settings |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **lifeline.child_options(os.environ | settings)
        )
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        # Windows cannot wait on a pipe for a limited time, so a thread does the reading.
        reader = threading.Thread(target=_receive, args=(self._process.stdout, self._messages), daemon=True)
        reader.start()
        weakref.finalize(self, _end, self._process, reader)

    def call(
        self, function: Callable[..., R], arguments: tuple[Any, ...], tell: Callable[[str], None] | None = None
    ) -> R:
        """`function(*arguments)` in the child. `tell` is given each state of its progress."""
        assert self._process.stdin is not None
        try:
            with suppress(OSError):  # the child has ended, and the next message says so
                pickle.dump((function, arguments), self._process.stdin, protocol=5)
                self._process.stdin.flush()
            kind, content = self._next_message()
            while kind == _STATE:
                if tell:
                    tell(content)
                kind, content = self._next_message()
        except BaseException:
            self.kill()
            raise
        if kind == _ERROR:
            raise content
        return content

    def kill(self) -> None:
        """End the child at once, from any thread. A call that is under way then fails."""
        self._process.kill()
        self._process.wait()

    def _next_message(self) -> tuple[str, Any]:
        while True:
            checkpoint()
            with suppress(queue.Empty):
                return self._messages.get(timeout=_POLL_SECONDS)


def _receive(pipe: IO[bytes], messages: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    try:
        while True:
            messages.put(pickle.load(pipe))
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        messages.put((_ERROR, SpsvError("A worker process ended early. The machine may be out of memory.")))
    except Exception as error:  # an answer that cannot be rebuilt here, as for lack of memory
        messages.put((_ERROR, error))


def _end(process: subprocess.Popen[bytes], reader: threading.Thread) -> None:
    with suppress(OSError), process:
        process.kill()
        if reader is not threading.current_thread():
            reader.join()


def serve() -> None:
    """Answer calls until the pipe closes. Ctrl-C, or the end of the caller, ends it without a word."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    lifeline.hold()
    pipe, sending = sys.stdout.buffer, threading.Lock()
    sys.stdout = sys.stderr  # a stray print must not get among the answers

    def send(kind: str, content: object) -> None:
        with sending:
            pickle.dump((kind, content), pipe, protocol=5)
            pipe.flush()

    progress.listeners.append(lambda state: send(_STATE, state))
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            answer = _RESULT, function(*arguments)
        except Exception as error:
            answer = _ERROR, error
        send(*answer)
