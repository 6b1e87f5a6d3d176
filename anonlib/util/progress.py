"""Progress on standard error, for runs long enough to need it."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from anonlib.util.messages import printable, write_stderr

QUIET_SECONDS = 2.0

# Each of these hears of every state in this process, at once and from any thread, also where nothing is printed.
listeners: list[Callable[[str], None]] = []


class Progress:
    """One line that rewrites itself on a terminal; elsewhere, a line every few seconds."""

    def __init__(self, title: str, enabled: bool = True) -> None:
        self._title = title
        self._due = time.monotonic() + QUIET_SECONDS if enabled else float("inf")
        self._width = 0
        self._stream = sys.stderr  # the inline runner replaces sys.stderr while a task runs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            write_stderr("\r" + " " * self._width + "\r")

    def show(self, state: str) -> None:
        for listener in listeners:
            listener(f"{self._title}: {state}")
        self._print(state)

    def _print(self, state: str) -> None:
        if time.monotonic() < self._due:
            return
        line = printable(f"{self._title}: {state}")
        if self._stream and self._stream.isatty():
            self._width = max(self._width, len(line))
            write_stderr("\r" + line.ljust(self._width), self._stream)
        else:
            write_stderr(line + "\n", self._stream)
        self._due = time.monotonic() + (0.2 if self._width else 5.0)


BEAT_SECONDS = 0.25


class Heartbeat(Progress):
    """Progress for work that may have no news for long. A thread repeats the last state, with the time so far."""

    def __init__(self, title: str, enabled: bool = True) -> None:
        super().__init__(title, enabled)
        self._state, self._start = "working", time.monotonic()
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._beat, name="spsv-progress", daemon=True) if enabled else None

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()
        super().__exit__()

    def show(self, state: str) -> None:
        with self._lock:
            self._state = state
            super().show(state)

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            with self._lock:
                self._print(f"{self._state} ({time.monotonic() - self._start:.0f} s)")
