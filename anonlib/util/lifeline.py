"""Ending a child process with the one that started it, even if that was killed and could tell nobody.

The parent holds the writing end of a pipe, which the kernel closes when it dies. The child waits on the other end.
Windows cannot hand a descriptor to a child, but there the child can wait for the parent itself.
"""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_VARIABLE = "SPSV_LIFELINE"


def child_options(environment: Mapping[str, str]) -> dict[str, Any]:
    """The keywords of `subprocess.Popen` that give a child this environment and a lifeline."""
    if sys.platform == "win32":
        return {"env": {**environment, _VARIABLE: str(os.getpid())}}
    return {"env": {**environment, _VARIABLE: str(_reading_end())}, "pass_fds": [_reading_end()]}


@cache
def _reading_end() -> int:
    return os.pipe()[0]


def hold() -> None:
    """In a child: exit when the parent has ended. Does nothing in a process that was handed no lifeline."""
    if handed := os.environ.pop(_VARIABLE, None):
        threading.Thread(target=_exit_after, args=(int(handed),), daemon=True).start()


def _exit_after(handed: int) -> None:
    if sys.platform == "win32":
        import _winapi

        with suppress(OSError):  # the parent has ended already
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, handed), _winapi.INFINITE)
    else:
        os.read(handed, 1)
    os._exit(1)
