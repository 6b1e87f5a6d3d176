"""Work spread over all cores. numpy and pyarrow release the interpreter's lock, so for large arrays threads suffice."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_worker() -> bool:
    """Whether this is one of the threads of `in_parallel`."""
    return hasattr(_worker, "abandoned")


def checkpoint() -> None:
    """End this thread's work if nobody waits for it any more. Long work calls this often, so that Ctrl-C is prompt."""
    if is_worker() and _worker.abandoned.is_set():
        raise CancelledError


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """`map(work, items)`, in order, with only a few results waiting at a time. The earliest failure is raised."""
    workers = workers or cores()
    if workers == 1:
        yield from map(work, items)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, "spsv-worker", lambda: setattr(_worker, "abandoned", abandoned))
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def chained(work: Callable[[T], Iterable[R]], items: Iterable[T], workers: int) -> Iterator[R]:
    """All that `work` yields for each item, in order. With one worker nothing waits in memory."""
    return chain.from_iterable(in_parallel(work if workers == 1 else lambda item: list(work(item)), items, workers))
