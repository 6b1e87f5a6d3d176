import re
import shutil
import subprocess

import pytest

from anonlib.errors import PolicyError
from mr.runtime.sizing import (
    BYTES_PER_REDUCER,
    MAP,
    MAPS,
    MASTER,
    MAX_SPLIT,
    MB,
    MIN_SPLIT,
    REDUCE,
    REDUCES,
    SORT_MB,
    SPLIT_BYTES,
    UBER,
    Size,
)


@pytest.mark.parametrize("input_bytes", [100 * MB, 770 * MB, 7_700 * MB, 770_000 * MB])
def test_no_task_gets_more_as_the_input_grows(input_bytes):
    size = Size.of(input_bytes, 1 << 16, {})
    assert size.split_bytes <= SPLIT_BYTES
    assert 2 <= size.reducers >= input_bytes / BYTES_PER_REDUCER
    assert size.resources()["mapreduce.map.memory.mb"] == 1536
    assert not size.affords_combiners(1)
    assert "mapreduce.job.ubertask.enable" not in size.resources()


def test_a_small_job_has_one_reducer_a_combiner_and_one_container():
    size = Size.of(MB, 64, {})
    assert (size.reducers, size.splits(1)[MIN_SPLIT] >= MB) == (1, True)
    assert size.affords_combiners(5)
    assert size.resources()["mapreduce.job.ubertask.enable"] == "true"


def test_there_are_no_more_reducers_than_buckets():
    assert Size.of(100_000 * MB, 4, {}).reducers == 4


def test_the_users_settings_win_and_memory_follows_them():
    size = Size.of(10 * MB, 4, {REDUCES: "32", SORT_MB: 600, MAX_SPLIT: MB})
    resources = size.resources()
    assert (resources[REDUCES], resources[SORT_MB], size.splits(1)[MIN_SPLIT]) == (32, 600, MB)
    assert "-Xmx1020m" in resources["mapreduce.map.java.opts"]
    assert not size.affords_combiners(1)
    assert Size.of(10 * MB, 4, {MAPS: 5}).split_bytes == 2 * MB


def memory(jobconf, input_bytes=MB):
    """The heap that the JVM will take, which is the last that is named, and the size, of each kind of container."""
    resources = Size.of(input_bytes, 4, jobconf).resources()
    return [
        (re.findall(r"-Xmx(\w+)", resources[kind.options])[-1], resources[kind.size])
        for kind in (MAP, REDUCE, MASTER)
        if kind.size in resources
    ]


@pytest.mark.parametrize(
    ("jobconf", "expected"),
    [
        ({}, [("512m", 1536)] * 3),
        ({UBER: "false"}, [("512m", 1536)] * 2),
        ({SORT_MB: "2047"}, [("3190m", 4214), ("512m", 1536)]),
        ({SORT_MB: "900", UBER: "true"}, [("1470m", 2494), ("512m", 1536), ("1470m", 2494)]),
        ({REDUCE.options: "-Xmx3g -XX:+UseG1GC"}, [("512m", 1536), ("3g", 4096), ("512m", 4096)]),
        ({MAP.size: "800", MASTER.size: "600"}, [("400m", 800), ("512m", 1536), ("300m", 600)]),
        ({MASTER.options: "-Xmx2048m"}, [("512m", 1536), ("512m", 1536), ("2048m", 3072)]),
    ],
)
def test_heaps_and_containers_follow_each_other(jobconf, expected):
    assert memory(jobconf) == expected


def test_the_users_heap_limits_the_sort_buffer():
    assert Size.of(1000 * MB, 4, {MAP.options: "-Xmx300m"}).sort_mb == 120


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
@pytest.mark.parametrize(("clusters", "collector"), [([], "Serial"), (["-XX:+UseG1GC"], "G1")])
def test_a_large_task_gets_the_serial_collector_unless_its_cluster_names_one_and_keeps_c2(clusters, collector):
    ours = Size.of(1000 * MB, 4, {}).resources()[MAP.options].split()
    done = subprocess.run(
        ["java", *clusters, *ours, "-XX:+PrintFlagsFinal", "-version"], capture_output=True, text=True
    )
    assert re.findall(r"Use(Serial|Parallel|G1)GC += true", done.stdout) == [collector]
    assert "emulated-client" not in done.stderr


@pytest.mark.parametrize(
    "jobconf", [{SORT_MB: "2048"}, {SORT_MB: "600", MAP.options: "-Xmx512m"}, {SORT_MB: "900", MAP.size: "1024"}]
)
def test_memory_that_cannot_work_is_refused(jobconf):
    with pytest.raises(PolicyError, match=SORT_MB):
        memory(jobconf)


def test_the_first_split_holds_the_header():
    assert Size.of(1000, 4, {MAX_SPLIT: 10}).splits(80)[MIN_SPLIT] == 80


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_job_cannot_do_without_reducers(value):
    with pytest.raises(PolicyError, match=REDUCES):
        Size.of(MB, 4, {REDUCES: value})
