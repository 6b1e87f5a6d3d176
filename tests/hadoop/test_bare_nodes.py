"""YARN nodes whose `python3` has none of our libraries."""

import os
import subprocess
import venv

import pytest

from tests.hadoop.support import drafted
from tests.mr.support import as_csv, parsed, people, same_rows

pytestmark = pytest.mark.hadoop


@pytest.fixture
def bare(study):
    """Flags under which the tasks do not find the driver's Python, but an empty one first on their PATH."""
    folder = study.folder / "bare"
    venv.create(folder, symlinks=True)
    assert subprocess.run([folder / "bin/python3", "-c", "import numpy"], capture_output=True).returncode == 1
    return ["-D", "spsv.python=/absent", "--cmdenv", f"PATH={folder}/bin:{os.defpath}"]


def test_a_raw_export_gives_the_rows_of_every_runner_with_a_packed_environment(study, bare):
    environment = f"{study.home}/nodes.tar.gz"
    study.spsv("pack", study.folder / "nodes.tar.gz")
    study.store.put(study.folder / "nodes.tar.gz", environment)
    flags = drafted(study)
    expected = study.spsv("release", *flags).stdout
    assert len(parsed(expected)) == 1 + 20_000
    for runner in (["-r", "inline"], ["-r", "local"], [*study.on_hadoop, *bare, "--environment", environment]):
        assert same_rows(expected, study.run("mr/job.py", *runner, *flags).stdout)


def test_without_one_the_user_reads_what_is_missing(study, bare):
    table = study.write("t.csv", as_csv(people(10)))
    done = study.run("mr/job.py", *study.on_hadoop, *bare, *study.flags, "-q", table, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert any(name in done.stderr for name in ("numpy", "pyarrow", "distutils"))
    assert "`spsv pack" in done.stderr
    assert "subprocess failed" not in done.stderr
