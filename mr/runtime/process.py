"""Settings for a whole process that runs jobs. The Python functions leave their caller's process alone."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress

from anonlib.engine.worker_process import MALLOC

PIPE_BYTES = 256 << 10  # a node's tasks may share one account, which Linux allows 64 MB of pipes
_MALLOPT = {"TRIM_THRESHOLD": -1, "TOP_PAD": -2, "MMAP_THRESHOLD": -3}


def tune_process() -> None:
    """Call this before numpy is imported."""
    # Starting BLAS threads takes longer than a small job, and jobs run threads of their own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if _has_address_limit():
        # Under `ulimit -v`, Arrow's own allocator reserves so much that Arrow aborts when it next starts a thread.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Searching for cycles among the imported modules and the packets, and again at exit, takes a tenth of a run.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for name, size in MALLOC.items():
            mallopt(_MALLOPT[name], size)


def widen_pipes() -> None:
    """Hadoop writes 128 KB at a time to a task. In a pipe of the usual 64 KB, each write would wait for Python."""
    if sys.platform != "linux":
        return
    import fcntl

    for descriptor in (0, 1):
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _has_address_limit() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # it would print pages about the objects that it takes to be leaked
        gc.freeze()
