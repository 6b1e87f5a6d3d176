"""A second development cluster, with a KDC. Its tasks hold no ticket, only their job's tokens."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from hadoop import cluster
from mr.stores import remote
from mr.stores.hdfs import HadoopStore
from tests.mr.support import PLANTED, ROOT, Study, as_csv, people, same_rows, write_typed

pytestmark = pytest.mark.hadoop

HOME = cluster.HOME / "kerberos"
HADOOP = str(HOME / "bin" / "hadoop")
ON_HADOOP = ["-r", "hadoop", "--hadoop-bin", HADOOP]


@pytest.fixture(scope="module")
def store(hadoop_cluster):
    def manage(*words):
        command = [sys.executable, "-m", "hadoop.cluster", *words]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"SPSV_HADOOP_HOME": str(HOME)}, check=True)

    HOME.mkdir(exist_ok=True)
    if not (HOME / "lib").exists():
        (HOME / "lib").symlink_to(cluster.HOME / "lib")
    try:
        manage("up", "--kerberos")
        with closing(HadoopStore([HADOOP])) as store:
            yield store
    finally:
        manage("down")


@pytest.fixture
def study(store, tmp_path):
    study = Study(tmp_path)
    study.home = store.qualified("study")
    yield study
    store.remove(study.home)


def test_text_and_parquet_are_released(store, study):
    tables = [study.write("a.csv", as_csv(people(3000))), write_typed(study.folder / "b.parquet", people(3000, 2000))]
    for table in tables:
        store.put(table, f"{study.home}/in/{table.name}")
    options = ["-D", "mapreduce.job.reduces=2", "-o", "study/out"]
    study.run("mr/job.py", *ON_HADOOP, *study.flags, *options, f"{study.home}/in")
    rows = remote.joined(store, store.files(f"{study.home}/out/part-*")).read()
    assert same_rows(b"Age,City,Note\n" + rows, study.spsv("release", *study.flags, *tables).stdout)
    assert store.names(store.qualified("tmp/mrjob")) == []


def test_a_fault_in_the_data_keeps_its_message(study):
    table = write_typed(study.folder / "t.parquet", [*people(10), ["Q", "x", 1, PLANTED, ""]])
    done = study.run("mr/job.py", *ON_HADOOP, *study.flags, "-q", table, check=False)
    assert (done.returncode, done.stderr) == (1, study.spsv("release", *study.flags, table, check=False).stderr)


def test_a_user_without_a_ticket_is_told_so(study):
    stranger = os.environ | {"HADOOP_USER_NAME": "stranger"}
    done = study.run("mr/job.py", *ON_HADOOP, *study.flags, study.home, check=False, env=stranger)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, b"", 1)
    assert "KERBEROS" in done.stderr
