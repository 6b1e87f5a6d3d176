"""`kanon` stays in bounds: in work under a tight t, in bytes, and when it is stopped."""

import select
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.anonymity import job, regions, sampling
from anonlib.anonymity.search import criteria
from anonlib.anonymity.search.axes import Line
from anonlib.anonymity.search.partition import partition, sketch
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.util.threads import in_parallel


def costs(rows, slope):
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(73, size=rows), rng.integers(8, size=rows)], np.int32)
    ranks = np.argsort(np.argsort(slope * codes[0] + rng.normal(0, 8, rows)))
    asked = [criteria.People(10), criteria.Closeness(0, 0.1, np.full(rows, 1 / rows), True)]
    return Problem([Line(73), Line(8)], codes, asked, ranks[None], np.ones(rows, int))


def test_a_tight_t_reads_each_row_a_few_times_and_loses_no_more(monkeypatch):
    problem, read, shares = costs(40_000, 1), [], criteria.Members.shares
    monkeypatch.setattr(criteria.Members, "shares", lambda self, c: read.append(len(self.rows)) or shares(self, c))
    sketched = Classes(problem, partition(problem, np.random.default_rng(0)))
    few = sum(read)
    assert not sketched.shortfall().any()
    monkeypatch.setattr("anonlib.anonymity.search.partition.LEAST_UNITS_TO_SKETCH", 10**9)
    whole = Classes(problem, partition(problem, np.random.default_rng(0)))
    assert 3 * few < sum(read) - few and sketched.loss() < 1.15 * whole.loss()


def test_no_sketch_is_used_where_small_classes_meet_t():
    assert sketch(costs(20_000, 0)) is None


@pytest.mark.parametrize("role", ["other", "sensitive"])
def test_long_text_is_cut_into_regions_by_its_bytes(monkeypatch, role):
    for module in (job, regions, sampling):
        monkeypatch.setattr(module, "REGION_BYTES", 200_000)
    sizes, generalise = [], job.RecodeJob.generalise

    def spy(self, region, classes):
        for item in generalise(self, region, classes):
            sizes.append(item.nbytes)
            yield item

    monkeypatch.setattr(job.RecodeJob, "generalise", spy)
    ages = np.arange(4000) % 100  # the long cells lie together, so an average size would not do
    notes = [f"{row}" + "x" * (2000 if age < 25 else 1) for row, age in enumerate(ages)]
    policy = {"version": 1, "columns": {"age": {"role": "quasi", "range": [0, 99]}, "note": {"role": role}}}
    release = anonlib.kanon(pd.DataFrame({"age": ages, "note": notes}), policy, 5, l=3 if role == "sensitive" else None)
    assert sorted(release["note"]) == sorted(notes) and max(sizes) < 300_000


def test_a_search_stops_when_nobody_waits_for_it():
    problem, started, ended = costs(300, 1), threading.Event(), []

    def work(number):
        if not number:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        try:
            for _ in range(300):
                partition(problem, np.random.default_rng(0))
        except CancelledError:
            ended.append(True)

    with pytest.raises(KeyboardInterrupt):
        list(in_parallel(work, range(2), workers=2))
    assert ended


BUSY = """
from anonlib.engine import worker_process
from anonlib.util.threads import in_parallel
code = "import sys, time; print('busy', file=sys.stderr, flush=True); time.sleep(100)"
list(in_parallel(lambda _: worker_process.call(exec, code), [0], workers=2))
"""


@pytest.mark.parametrize("number", [2, 9], ids=["SIGINT", "SIGKILL"])
def test_a_busy_worker_ends_with_its_parent(number):
    start = "import signal; signal.signal(2, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", start + BUSY], stderr=subprocess.PIPE, bufsize=0) as parent:
        assert parent.stderr.readline() == b"busy\n"
        parent.send_signal(number)
        while True:  # the worker shares this pipe, so it closes only when both have ended
            assert select.select([parent.stderr], [], [], 50)[0]
            if not parent.stderr.read(1 << 16):
                break
