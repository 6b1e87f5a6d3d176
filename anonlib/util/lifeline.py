"""Ending a child process with the one that started it, even if that was killed and could tell nobody.

The parent holds the writing end of a pipe, which the kernel closes when it dies. The child waits on the other end.
"""

import os
import threading
from functools import cache

_VARIABLE = "SPSV_LIFELINE"


@cache
def descriptor() -> int:
    """The end to hand to a child in `pass_fds`."""
    return os.pipe()[0]


def environment(handed: int) -> dict[str, str]:
    """What tells a child of the descriptor that it was handed."""
    return {_VARIABLE: str(handed)}


def hold() -> None:
    """In a child: exit when the parent has ended. Does nothing in a process that was handed no lifeline."""

    def watch(handed: int) -> None:
        os.read(handed, 1)
        os._exit(1)

    if handed := os.environ.pop(_VARIABLE, None):
        threading.Thread(target=watch, args=(int(handed),), daemon=True).start()
