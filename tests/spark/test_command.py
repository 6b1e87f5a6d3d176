"""`-r spark`, in the session of these tests, against `spsv` without a runner."""

import io

import pytest

from anonlib.errors import JobError
from hadoop import cluster
from mr import cli
from mr.aggregate import MRAggregate
from mr.job import MRRelease
from mr.kanon import MRKanon
from mr.stores.jvm import HadoopError
from tests.hadoop.support import ClusterStudy
from tests.mr.support import PLAIN_POLICY, PLANTED, as_csv, people, same_rows, write_typed

pytestmark = pytest.mark.spark

ON_SPARK = ["--no-conf", "-r", "spark"]


def run(kind, *arguments, stdin=b""):
    job = kind([*map(str, [*ON_SPARK, *arguments])]).sandbox(io.BytesIO(stdin))
    with job.make_runner() as runner:
        runner.operate(printed := io.BytesIO())
    return printed.getvalue()


def test_split_files_and_standard_input_give_the_same_rows(spark, study, capfd):
    study.policy.write_text(study.policy.read_text() + "[input]\nquote = '\"'\n")
    letter = "\n".join(f"P{n},x,1,Mysuru,looks like a row" for n in range(90_000, 110_000))
    text = study.write("a.csv", as_csv([*people(8000), ["Q", "x", 1, "Mysuru", letter]], ending="\n"))
    typed = write_typed(study.folder / "b.parquet", people(3000, 7000, seed=1))
    piped = study.write("c.csv", as_csv(people(100, 9950, seed=2)))
    printed = run(MRRelease, *study.flags, "-D", "mapreduce.job.maps=4", text, typed, "-", stdin=piped.read_bytes())
    assert "starting again" in capfd.readouterr().err
    assert printed == study.spsv("release", *study.flags, text, typed, piped).stdout


def test_a_bad_row_gets_the_message_of_spsv_and_leaves_no_output(spark, study, capfd):
    rows = people(100)
    rows[7][3] = PLANTED
    flags = [*study.flags, str(study.write("t.csv", as_csv(rows))), "--output", str(study.folder / "out.parquet")]
    assert cli.main(["release", *ON_SPARK, "-q", *flags]) == 1
    assert capfd.readouterr().err == study.spsv("release", *flags, check=False).stderr
    assert list(study.folder.glob("*out*")) == []


@pytest.mark.hadoop
def test_kanon_reads_and_writes_hdfs_through_the_classes_that_spark_brings(spark, hdfs, tmp_path, monkeypatch):
    monkeypatch.setattr("mr.runners.spark_files.is_on_this_machine", lambda session: False)
    study = ClusterStudy(tmp_path, hdfs)
    home, table = cluster.setting("fs.defaultFS") + study.path, study.write("t.csv", as_csv(people(900)))
    flags = ["--policy", study.write("plain.toml", PLAIN_POLICY.encode()), *study.keys, "-k", "9"]
    try:
        with pytest.raises(HadoopError, match="Permission denied"):  # pyspark must not take it for one of Spark's
            hdfs.put(b"", "hdfs:///file")
        hdfs.put(table, f"{home}/t.csv")
        run(MRKanon, "--hadoop-bin", cluster.COMMAND, *flags, f"{home}/t.csv", "-o", f"{home}/out")
        assert same_rows(b"Age,City\n" + study.cat(f"{home}/out/part-*"), study.spsv("kanon", *flags, table).stdout)
        assert study.rows_in_manifest(f"{home}/out") == 900
        assert sorted(name[:9] for name in hdfs.names(f"{home}/out")) == ["_SUCCESS", "_manifest", "part-0000"]
        assert sorted(hdfs.names(home)) == ["out", "t.csv"]
    finally:
        hdfs.remove(home)


class Filtering(MRRelease):
    def reducer(self, bucket, packets):
        yield from ()


class Deriving(MRAggregate):
    def derive(self, row):
        return {"Age": row["Age"] * 0}


def test_a_subclass_runs_if_it_only_derives_and_is_refused_if_spark_would_skip_its_code(spark, study):
    flags = [*study.flags, study.write("t.csv", as_csv(people(500)))]
    assert run(Deriving, *flags, "--mean", "Age", "--epsilon", "1000").splitlines()[1].startswith((b"0.0", b"0,"))
    with pytest.raises(JobError, match="Filtering has its own reducer"):
        run(Filtering, *flags)
    with pytest.raises(JobError, match="does not take --setup"):
        run(MRRelease, *flags, "--setup", "true")
