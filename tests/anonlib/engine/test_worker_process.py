import os
import threading
import time

import pytest

from anonlib.engine import worker_process
from anonlib.errors import SpsvError
from anonlib.util.threads import chained, in_parallel


def beside_others(function, *arguments, times=1):
    return list(in_parallel(lambda _: worker_process.call(function, *arguments), range(times), workers=2))


def test_a_lone_thread_does_the_work_itself():
    assert worker_process.call(os.getpid) == os.getpid()
    assert list(in_parallel(lambda _: worker_process.call(os.getpid), [0], workers=1)) == [os.getpid()]


def test_each_thread_has_one_process_which_ends_with_it():
    processes = set(beside_others(os.getpid, times=8))
    assert os.getpid() not in processes and len(processes) <= 2
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        beside_others(divmod, 1, 0)
    with pytest.raises(SpsvError, match="ended early"):
        beside_others(os._exit, 9)


def test_the_caller_hears_of_progress_and_can_end_the_work():
    worker, heard = worker_process.WorkerProcess(), []
    worker.call(exec, ("from anonlib.util.progress import Progress; Progress('a', False).show('b')",), heard.append)
    assert heard == ["a: b"]
    threading.Timer(0.1, worker.kill).start()
    with pytest.raises(SpsvError, match="ended early"):
        worker.call(time.sleep, (600,))


@pytest.mark.parametrize("workers", [1, 3])
def test_chained_results_keep_their_order(workers):
    assert list(chained(range, [3, 0, 2, 1] * 5, workers)) == [0, 1, 2, 0, 1, 0] * 5
