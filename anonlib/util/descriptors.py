"""Reading one open file from several threads."""

import os
import sys
import threading

_seeking = threading.Lock()


def read_at(descriptor: int, length: int, position: int) -> bytes:
    """Up to `length` bytes from `position`. Windows has no `pread`, so its threads take turns."""
    if sys.platform != "win32":
        return os.pread(descriptor, length, position)
    with _seeking:
        os.lseek(descriptor, position, os.SEEK_SET)
        return os.read(descriptor, length)
