"""A Parquet or ORC file is shared among tasks by row group."""

import pytest

from anonlib.io.readers import open_inputs
from anonlib.policy import InputSettings
from mr.runtime.plan import StepPlan
from mr.runtime.splits import share_out
from tests.mr.support import PLANTED, Study, people, same_rows, write_typed

pytestmark = pytest.mark.parametrize("suffix", ["parquet", "orc"])

ON_TASKS = ["-r", "inline", "-D", "mapreduce.job.maps=4"]


def test_each_group_goes_to_one_task_and_small_files_share_one(tmp_path, suffix):
    counts = {"a": 9000, "b": 10, "c": 10}
    sources = open_inputs(
        [write_typed(tmp_path / f"{name}.{suffix}", people(count)) for name, count in counts.items()], InputSettings()
    )
    plan = StepPlan(None, range(1), sources, True)
    paths = share_out(plan, dict(enumerate(sources)), max(sources[0].size, 9000 * 24) // 3 + 1, tmp_path)
    assert [path.read_text() for path in paths] == ["0 0 3\n", "0 3 6\n", "0 6 9\n1 0 -1\n2 0 -1\n"]


def test_the_rows_are_those_of_spsv_and_the_first_group_tells_the_spelling(tmp_path, suffix):
    study = Study(tmp_path)
    rows = [[*row[:2], "7,0" if number < 100 else "1,000", *row[3:]] for number, row in enumerate(people(9000))]
    (folder := tmp_path / "in" / "City=Mysuru").mkdir(parents=True)
    write_typed(folder / f"a.{suffix}", rows, without="City")
    inputs = [folder, write_typed(tmp_path / f"b.{suffix}", people(5000, 8000, seed=1))]
    done = study.run("mr/job.py", *ON_TASKS, *study.flags, *inputs)
    expected = study.spsv("release", *study.flags, *inputs)
    assert same_rows(done.stdout, expected.stdout)
    assert done.stderr.partition("Released")[2] == expected.stderr.partition("Released")[2]


def test_a_fault_in_a_later_group_names_its_row_in_the_file(tmp_path, suffix):
    study, rows = Study(tmp_path), people(9000)
    rows[8000][3] = PLANTED
    done = study.run("mr/job.py", *ON_TASKS, *study.flags, write_typed(tmp_path / f"t.{suffix}", rows), check=False)
    assert (done.returncode, f"t.{suffix} row 8001:" in done.stderr) == (1, True), done.stderr
