"""Tasks, a node and the driver are stopped in the middle of a release."""

import os
import signal
import subprocess
from contextlib import suppress
from functools import partial

import pytest

from hadoop import cluster
from tests.hadoop.support import defined, wait_for
from tests.mr.support import as_csv, finish, people, same_rows

pytestmark = pytest.mark.hadoop

# The release job, in which the first attempt at each task named in STALL does some work, says so, and then hangs.
STALLING = """
import os, pathlib, time
from mr.job import MRRelease

def stalling(items):
    yield from items
    attempt = os.environ["mapreduce_task_attempt_id"].split("_", 3)[3]
    if attempt in [f"{task}_0" for task in os.environ["STALL"].split("+")]:
        pathlib.Path(os.environ["MARKS"], attempt[:-2]).write_text(str(os.getpgrp()))
        time.sleep(600)

class Stalling(MRRelease):
    def mapper(self, origin, block):
        return stalling(super().mapper(origin, block))

    def reducer(self, bucket, packets):
        return stalling(super().reducer(bucket, packets))

if __name__ == "__main__":
    Stalling.run()
"""
MAP, REDUCE = "m_000001", "r_000001"


class StalledRelease:
    def __init__(self, study, tasks, speculate=False):
        self.study = study
        # Hadoop tells a straggler by the input that it has not yet taken, so there must be some.
        self.table = study.write("t.csv", as_csv(people(600_000 if speculate else 20_000)))
        script = study.write("stalling.py", STALLING.encode())
        settings = ["job.maps=2", "job.reduces=2", f"map.speculative={speculate}", "reduce.speculative=false"]
        options = defined(f"mapreduce.{setting}" for setting in settings)
        options += ["--cmdenv", f"STALL={'+'.join(tasks)}", "--cmdenv", f"MARKS={study.folder}"]
        options += ["--output-dir", f"{study.home}/out", *study.flags, self.table]
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        self.driver = study.start(script, *study.on_hadoop, *options, preexec_fn=heed_ctrl_c)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.terminate()
        self.driver.wait()

    def container(self, task):
        """The process group of a task's container, once the task hangs."""
        mark = self.study.folder / task
        wait_for(lambda: self.driver.poll() is not None or mark.read_text())
        assert self.driver.poll() is None, self.driver.stderr.read().decode()
        return int(mark.read_text())

    def assert_undisturbed(self):
        summary = finish(self.driver).stderr
        expected = self.study.spsv("release", *self.study.flags, self.table)
        assert same_rows(b"Age,City,Note\n" + self.study.cat(f"{self.study.home}/out/part-*"), expected.stdout)
        assert (
            summary.partition("Released")[1:] == expected.stderr.partition("Released")[1:]
        )  # no attempt is counted twice


def test_killed_map_and_reduce_tasks_change_nothing(study):
    with StalledRelease(study, [MAP, REDUCE]) as release:
        for task in (MAP, REDUCE):
            os.killpg(release.container(task), signal.SIGKILL)
        release.assert_undisturbed()
    job = study.history()["job"]
    assert (job["failedMapAttempts"], job["failedReduceAttempts"]) == (1, 1)


def test_a_speculative_attempt_overtakes_a_straggler_and_changes_nothing(study):
    with StalledRelease(study, [MAP], speculate=True) as release:
        release.container(MAP)
        release.assert_undisturbed()
    assert study.history()["job"]["killedMapAttempts"] >= 1


def test_a_lost_node_changes_nothing(study):
    with StalledRelease(study, [REDUCE]) as release:
        release.container(REDUCE)
        children = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
        family = [tuple(map(int, line.split())) for line in children.splitlines()]
        doomed = [cluster.pid("nodemanager")]
        for parent in doomed:  # the NodeManager and all its containers, as when a machine fails
            doomed += [child for child, of in family if of == parent]
        try:
            for process in doomed:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            wait_for(lambda: not cluster.pid("nodemanager"))
        finally:
            cluster.up()
        release.assert_undisturbed()
    study.assert_nothing_is_left()


def test_an_interrupted_driver_stops_its_job_and_leaves_nothing(study):
    with StalledRelease(study, [REDUCE]) as release:
        release.container(REDUCE)
        release.driver.send_signal(signal.SIGINT)
        done = finish(release.driver, check=False)
    assert (done.returncode, done.stdout) == (130, b"")
    assert [application["finalStatus"] for application in study.applications()] == ["KILLED"]
    assert study.files() == []
    study.assert_nothing_is_left()
