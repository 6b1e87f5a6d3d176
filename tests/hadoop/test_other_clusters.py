"""Clusters that are set up in other ways than the development cluster."""

import shutil

import pytest

from hadoop.settings import OPENS
from mr.job import MRRelease
from mr.stores.hdfs import HadoopStore
from mr.stores.jvm import HadoopError
from tests.hadoop.support import defined
from tests.mr.support import as_csv, people, same_rows, write_typed

pytestmark = pytest.mark.hadoop

G1 = "-XX:+UseG1GC"


def test_files_are_shipped_from_hdfs_to_nodes_that_choose_their_own_collector(study):
    study.store.put(b"", f"{study.home}/list.txt")
    archive = shutil.make_archive(study.folder / "our tools", "gztar", study.folder, "policy.toml")
    shipped = ["--files", f"{study.home}/list.txt#list", "--archives", f"{archive}#tools"]
    shipped += ["--setup", "test -f list -a -f tools/policy.toml || exit 3"]
    settings = [f"yarn.app.mapreduce.am.admin-command-opts={OPENS} {G1}"]
    chosen = [
        *defined(settings),
        "--cmdenv",
        f"JAVA_TOOL_OPTIONS={G1}",
    ]  # a task reads Parquet through a JVM of its own
    table = write_typed(study.folder / "t.parquet", people(50))
    done = study.run("mr/job.py", *study.on_hadoop, *shipped, *chosen, *study.flags, table)
    assert same_rows(done.stdout, study.spsv("release", *study.flags, table).stdout)


def test_nodes_that_would_add_text_to_the_rows_stop_the_job(study):
    """So would nodes with Hadoop 2 behind a newer client, or a cluster that has made the separator final."""
    table = study.write("t.csv", as_csv(people(10)))
    spoilt = defined(["yarn.app.mapreduce.am.env=SPSV_UNSET=extra"])
    done = study.run("mr/job.py", *study.on_hadoop, *spoilt, *study.flags, "-q", table, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert "would add text to the released rows" in done.stderr


def test_hadoop_2_is_refused_before_anything_is_uploaded(study, monkeypatch):
    assert study.store.version().startswith("3.")
    monkeypatch.setattr(HadoopStore, "version", lambda _: "2.10.2")
    flags = ["--no-conf", *study.on_hadoop, *study.flags, study.write("t.csv", as_csv(people(10)))]
    with MRRelease([*map(str, flags)]).make_runner() as runner:
        with pytest.raises(HadoopError, match=r"needs Hadoop 3, because Hadoop 2\.10\.2"):
            runner.run()
        assert (study.files(), study.applications()) == ([], [])
