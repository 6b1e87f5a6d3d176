import pytest

from anonlib.errors import PolicyError
from mr.runtime.sizing import MAPS, MAX_SPLIT, MB, MIN_SPLIT, PER_REDUCER, REDUCES, SORT_MB, SPLIT, Size


@pytest.mark.parametrize("input_bytes", [100 * MB, 770 * MB, 7_700 * MB, 770_000 * MB])
def test_no_task_gets_more_as_the_input_grows(input_bytes):
    size = Size.of(input_bytes, 1 << 16, {})
    assert size.split_bytes <= SPLIT
    assert 2 <= size.reducers >= input_bytes / PER_REDUCER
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
    assert "-Xmx856m" in resources["mapreduce.map.java.opts"]
    assert not size.affords_combiners(1)
    assert Size.of(10 * MB, 4, {MAPS: 5}).split_bytes == 2 * MB


def test_the_first_split_holds_the_header():
    assert Size.of(1000, 4, {MAX_SPLIT: 10}).splits(80)[MIN_SPLIT] == 80


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_job_cannot_do_without_reducers(value):
    with pytest.raises(PolicyError, match=REDUCES):
        Size.of(MB, 4, {REDUCES: value})
