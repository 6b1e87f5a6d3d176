"""The jobs on real HDFS and YARN, against `spsv` without a runner."""

import gzip
import json
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import anonlib
from hadoop import cluster
from tests.hadoop.support import defined, drafted
from tests.mr.support import HEADER, NOTES, PLAIN_POLICY, PLANTED, ROOT, as_csv, parsed, people, same_rows, write_typed

pytestmark = pytest.mark.hadoop

TWO_REDUCERS = ["-D", "mapreduce.job.reduces=2"]
FAILOVER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


def test_the_diabetes_table_is_the_same_through_every_door(study, shared):
    policy, parts = shared / "policies/diabetes.toml", sorted(shared.glob("data/diabetes130/part-*.csv"))
    flags = ["--policy", policy, *study.keys, *parts]
    done = study.run("mr/job.py", *study.on_hadoop, *flags)
    assert len(parsed(done.stdout)) == 1 + 71_518
    assert "Released 71,518 rows" in done.stderr
    assert study.counters()["COMBINE_INPUT_RECORDS"] > 0
    for runner in ("inline", "local"):
        assert same_rows(done.stdout, study.run("mr/job.py", "-r", runner, *flags).stdout)
    assert same_rows(done.stdout, study.spsv("release", *flags).stdout)
    table = anonlib.release(parts, policy, key_file=study.keys[1], release_id="one")
    rows = [["" if cell is None else str(cell) for cell in row.values()] for row in pa.table(table).to_pylist()]
    assert sorted(rows) == sorted(parsed(done.stdout)[1:])


def test_the_bands_of_a_raw_export_are_the_same_on_every_runner(study):
    flags = [*drafted(study), "-k", "10", "--bands"]
    expected = study.spsv("kanon", *flags).stdout
    assert len(parsed(expected)) == 1 + 20_000
    for runner in (["-r", "inline"], ["-r", "local"], study.on_hadoop):
        assert same_rows(expected, study.run("mr/kanon.py", *runner, *flags).stdout)


def test_a_synthetic_table_is_the_same_and_leaves_no_counts_behind(study):
    flags = [*study.flags, "--epsilon", "1", "--rows", "70000", study.write("a.csv", as_csv(people(5000) * 2))]
    done = study.run("mr/synth.py", *study.on_hadoop, *flags)
    assert len(parsed(done.stdout)) == 1 + 70_000
    assert same_rows(done.stdout, study.spsv("synth", *flags).stdout)
    study.assert_nothing_is_left()


def test_synthetic_histories_are_the_same(study):
    subprocess.run([sys.executable, ROOT / "examples/make_histories.py"], cwd=study.folder, check=True)
    tables, policies = [study.folder / name for name in ("patients.csv", "visits.csv")], study.folder / "policies"
    for table in tables:  # each id gets the name that is searched for at the end
        table.write_text(re.sub(r"(?m)^(?=\d)", f"{PLANTED}-", table.read_text()))
        assert table.read_text().count(PLANTED) > 1000
    study.spsv("init", "--linked", "--no-noise", *tables, "--output", policies)
    flags = ["--linked", "--policy", policies, "--epsilon", "1", *study.keys, *tables]
    here, there = study.folder / "here", study.folder / "there"
    study.spsv("synth", *flags, "--output", here)
    study.spsv("synth", *study.on_hadoop, *flags, "--output", there)
    for table in tables:
        assert len((there / table.name).read_bytes().splitlines()) > 1000
        assert same_rows(*((folder / table.name).read_bytes() for folder in (here, there)))
    study.assert_nothing_is_left()


def test_the_risk_report_is_the_same(study):
    policy = study.write("plain.toml", PLAIN_POLICY.encode())
    flags = ["--policy", policy, study.write("t.csv", as_csv(people(900) + people(50, seed=1)))]
    here, there = study.folder / "here", study.folder / "there"
    study.spsv("risk", *flags, "--out", here, "--records", f"{here}.csv")
    study.run("mr/risk.py", *study.on_hadoop, *flags, "--out", there, "--records", f"{there}.csv")
    assert same_rows(*(folder.with_suffix(".csv").read_bytes() for folder in (here, there)))
    ours, theirs = (json.loads((folder / "report.json").read_text()) for folder in (here, there))
    assert ours["unique"] > 0
    assert ours | {"choices": None} == theirs | {"choices": None}  # each search has a key of its own
    study.assert_nothing_is_left()


def test_spills_splits_and_reducers_change_nothing(study):
    """Inputs on HDFS and here, in three forms, with fragments of the same people; parts stay on HDFS."""
    rows = people(5000) + people(145_000, 5000, notes=NOTES)  # a CR in quotes in its head would keep the file whole
    large = study.write("big [1].csv", b"\xef\xbb\xbf" + as_csv(rows).rstrip())
    again = [[f"P{n}", "", "", "", f"later\n{n}"] for n in range(0, 150_000, 500)]
    packed = study.write("b.csv.gz", gzip.compress(as_csv(again[:100])) + gzip.compress(as_csv(again[100:], None)))
    typed = write_typed(study.folder / "c.parquet", people(50, 149_990, seed=1))
    study.fs("-mkdir", "-p", f"{study.home}/in", f"{study.home}/out")
    study.fs("-setfacl", "--set", "user::rwx,user:auditor:r-x,group::---,other::---", f"{study.home}/out")
    study.fs("-setfacl", "-m", "default:user:auditor:r-x", f"{study.home}/out")
    folder = study.web("out", "GETFILESTATUS")["FileStatus"]["fileId"], study.web("out", "GETACLSTATUS")
    study.fs("-put", large.as_uri(), typed, f"{study.home}/in")
    inputs = [f"{study.home}/in/*.csv", packed, f"{study.home}/in/c.parquet"]
    settings = ["mapreduce.task.io.sort.mb=1", f"mapreduce.input.fileinputformat.split.maxsize={5 << 20}"]
    settings += ["mapreduce.map.java.opts=-Xmx200m", "mapreduce.reduce.memory.mb=1024"]
    options = [*TWO_REDUCERS, *defined(settings), "--combine", "task"]
    command = ["mr/job.py", *study.on_hadoop, *study.flags, "--output-dir", f"{study.home}/out", *inputs]
    assert study.run(*command, *options).stdout == b""

    counters = study.counters()
    assert study.history()["job"]["mapsTotal"] == 3  # the two small files share one
    assert study.settings()["mapreduce.map.memory.mb"] == "1224"
    assert counters["MB_MILLIS_REDUCES"] == 1024 * counters["MILLIS_REDUCES"]
    assert folder == (study.web("out", "GETFILESTATUS")["FileStatus"]["fileId"], study.web("out", "GETACLSTATUS"))
    assert "user:auditor:r-x" in study.web("out/part-00000", "GETACLSTATUS")["AclStatus"]["entries"]
    assert counters["COMBINE_INPUT_RECORDS"] > counters["MAP_OUTPUT_RECORDS"]  # some went through it twice
    published = ["out/_SUCCESS", "out/_manifest.json", "out/part-00000", "out/part-00001"]
    assert [path for path in study.files() if not path.startswith("in/")] == published
    assert study.rows_in_manifest(f"{study.home}/out") == 150_040
    parts = study.cat(f"{study.home}/out/part-*")
    expected = study.spsv("release", *study.flags, large, packed, typed).stdout
    assert sorted(parts.split(b"\n")) == sorted(expected.split(b"\n")[1:])

    refused = study.run(*command, check=False)
    assert (refused.returncode, "is not empty" in refused.stderr) == (1, True)
    study.fs("-rm", "-R", f"{study.home}/in")
    study.assert_nothing_is_left()


def test_row_groups_are_shared_out_on_a_nameservice_that_only_the_job_knows_with_a_large_sort_buffer(study):
    tables = [
        write_typed(study.folder / name, people(9000, first)) for name, first in (("a.parquet", 0), ("b.orc", 8000))
    ]
    for table in tables:
        study.store.put(table, f"{study.home}/in/{table.name}")
    settings = ["dfs.nameservices=ward", "dfs.ha.namenodes.ward=one"]
    settings += [f"dfs.namenode.rpc-address.ward.one={cluster.setting('fs.defaultFS').removeprefix('hdfs://')}"]
    settings += [f"dfs.client.failover.proxy.provider.ward={FAILOVER}"]
    least = max(table.stat().st_size for table in tables) * 2 // 3
    settings += ["mapreduce.job.maps=9", f"mapreduce.input.fileinputformat.split.minsize={least}"]
    settings += ["mapreduce.task.io.sort.mb=600", "mapreduce.reduce.java.opts=-Xmx1500m"]
    done = study.run("mr/job.py", *study.on_hadoop, *defined(settings), *study.flags, f"hdfs://ward{study.path}/in")
    assert same_rows(done.stdout, study.spsv("release", *study.flags, *tables).stdout)
    job, counters = study.history()["job"], study.counters()
    assert (job["mapsTotal"] in (3, 4), counters["MAP_INPUT_RECORDS"]) == (True, 4)
    assert (job["failedMapAttempts"], job["uberized"]) == (0, False)
    assert counters["MB_MILLIS_REDUCES"] == 3072 * counters["MILLIS_REDUCES"]
    assert "hdfs://ward/" in study.settings()["mapreduce.job.hdfs-servers"].split(",")


def test_a_split_inside_a_quoted_cell_is_noticed(study):
    study.policy.write_text(study.policy.read_text() + "[input]\nquote = '\"'\n")
    letter = "\n".join(f"P{n},x,1,Mysuru,looks like a row" for n in range(90_000, 130_000))
    rows = [*people(20_000), ["Q", "x", 1, "Mysuru", letter[:600_000]], *people(10, 20_000)]
    table = study.write("t.csv", as_csv(rows, ending="\n"))
    done = study.run("mr/job.py", *study.on_hadoop, *study.flags, "-D", "mapreduce.job.maps=5", table)
    assert "starting again" in done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(study.spsv("release", *study.flags, table).stdout.splitlines())


def test_a_bad_row_stops_the_job_with_the_message_of_spsv_and_leaves_nothing(study):
    rows = people(200_000)
    rows[7][3] = PLANTED
    table = study.write("t.csv", as_csv(rows))
    arguments = [*study.on_hadoop, *TWO_REDUCERS, *study.flags, "-q", "-o", f"{study.home}/out", table]
    done = study.run("mr/job.py", *arguments, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr == study.spsv("release", *study.flags, table, check=False).stderr
    assert "t.csv line 9" in done.stderr
    assert [application["finalStatus"] for application in study.applications()] == ["KILLED"]  # not retried to the end
    assert study.files() == []
    study.assert_nothing_is_left()


def test_a_ragged_row_in_a_small_gzip_file_gets_the_message_of_spsv_through_a_private_note(study):
    table = study.write("t.csv.gz", gzip.compress(as_csv([*people(10_000), ["P9", PLANTED]])))
    done = study.run(
        "mr/job.py", *study.on_hadoop, *study.flags, "-q", "--cleanup-on-failure=LOCAL_TMP", table, check=False
    )
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr == study.spsv("release", *study.flags, table, check=False).stderr
    assert len(study.applications()) == 1
    notes = [path for path in study.files("tmp") if "/splits/" not in path]  # a second attempt may leave one too
    for path, mode in {notes[0].partition("/step-")[0]: "700", **dict.fromkeys(notes, "600")}.items():
        status = study.web(path, "GETFILESTATUS")["FileStatus"]
        assert (status["owner"], status["permission"]) == ("analyst", mode)
    study.store.remove(f"{study.home}/tmp")
    study.assert_nothing_is_left()


@pytest.mark.parametrize("fault", ["policy", "column", "input", "folder", "queue"])
def test_what_the_driver_can_see_is_refused_before_any_task(study, fault):
    table = study.write("t.csv", as_csv([], HEADER[1:] if fault == "column" else HEADER))
    if fault == "policy":
        study.policy.write_text(study.policy.read_text().replace("1.0", "nan"))
    source = f"{study.home}/absent.csv" if fault == "input" else table
    flags = {"folder": ["-o", "at 12:00"], "queue": ["-D", "mapreduce.job.queuename=absent"]}.get(fault, [])
    done = study.run("mr/job.py", *study.on_hadoop, *study.flags, *flags, source, check=False)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, b"", 1)
    said = {"policy": "epsilon", "column": '"Id"', "input": "absent.csv", "folder": '":"', "queue": "unknown queue"}
    assert said[fault] in done.stderr
    assert (study.files(), len(study.applications())) == ([], fault == "queue")


ANALYST = """
import pyarrow.compute as pc
from mr.aggregate import MRAggregate

class Halved(MRAggregate):
    def derive(self, row):
        return {"Age": pc.divide(row["Age"], 2)}

if __name__ == "__main__":
    Halved.run()
"""


def test_an_analysts_aggregate_runs_in_two_steps(study):
    script = study.write("halved.py", ANALYST.encode())
    table = study.write("t.csv", as_csv(people(3000) + people(500, seed=1)))
    flags = [*study.flags, "--by", "City", "--count", "--mean", "Age", "--epsilon", "1", table]
    done = study.run(script, *study.on_hadoop, *TWO_REDUCERS, *flags)
    assert len(study.applications()) == 2
    assert done.stdout == study.run(script, "-r", "local", *flags).stdout
    assert done.stdout != study.spsv("aggregate", *flags).stdout


def test_kanon_is_published_on_hdfs_and_checked_from_there(study):
    policy = study.write("plain.toml", PLAIN_POLICY.encode())
    flags = ["--policy", policy, *study.keys, "-k", "9", study.write("t.csv", as_csv(people(3000)))]
    out = f"{study.home}/out"
    study.run("mr/kanon.py", *study.on_hadoop, "-o", out, *flags)
    assert same_rows(b"Age,City\n" + study.cat(f"{out}/part-*"), study.spsv("kanon", *flags).stdout)
    report = json.loads(study.run("mr/check.py", *study.on_hadoop, "--policy", policy, out).stdout)
    assert report["k"] >= 9
    assert report == json.loads(study.spsv("check", "--policy", policy, out).stdout)
    study.assert_nothing_is_left()
