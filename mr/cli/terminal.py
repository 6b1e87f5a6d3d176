"""A command's standard streams, and how it ends: one message and an exit status, with temporary files gone."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from anonlib.errors import SpsvError, fault
from anonlib.util.messages import log, printable, say
from anonlib.util.staging import writing

DEBUG_VARIABLE = "SPSV_TRACEBACK"
OUT_OF_MEMORY = "The machine ran out of memory. Use fewer rows or columns, or a machine with more."


def reserve_streams() -> None:
    """Open /dev/null for each closed standard stream, or the next file opened would take its descriptor.

    Standard output gets a descriptor that refuses every write, since a result must not vanish with exit status 0.
    """
    for number, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_WRONLY if number == 2 else os.O_RDONLY)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, encoding="utf-8", errors="backslashreplace"))


def show(text: str) -> None:
    """A command's result on standard output, as UTF-8 whatever the terminal is."""
    with writing("to standard output"):
        sys.stdout.flush()
        sys.stdout.buffer.write(f"{printable(text)}\n".encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def exit_status(command: Callable[[], int]) -> int:
    """Run `command`. No fault prints a traceback, whose messages might quote the data."""
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGTERM", "SIGHUP"):  # unwind as Ctrl-C does, so that staged outputs are removed
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        with _log_on_stderr():
            return command()
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        return 141
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE) and not isinstance(error, SpsvError):
            raise
        say(f"error: {_described(error)}")
        return 1
    finally:
        _drop_unwritable()


def _described(error: Exception) -> str:
    if isinstance(error, SpsvError):
        return str(error)
    # With no memory left, a thread cannot start and a library cannot load.
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("start new thread", "to map segment")):
        return OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot read or write{f' {error.filename}' if error.filename else ''}: {error.strerror}."
    return f"SP-SV failed with {fault(error)}. {DEBUG_VARIABLE}=1 shows the details, which may hold data."


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_HANDLER = _Stderr()  # one, so that a command within a command says nothing twice


@contextmanager
def _log_on_stderr() -> Iterator[None]:
    level = log.level
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(_HANDLER)
        log.setLevel(level)


def _drop_unwritable() -> None:
    """Redirect a stream that cannot be flushed to /dev/null, or Python would retry at exit and print an error."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
