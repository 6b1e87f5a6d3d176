"""The four jobs through `-r emr`: moto takes the requests, and the development cluster runs what was uploaded."""

import gzip
import json
import shutil

import pytest

from tests.hadoop.emr.node import Node
from tests.mr.support import KEY, PLAIN_POLICY, PLANTED, as_csv, holding, people, same_rows, write_typed

pytestmark = pytest.mark.hadoop


@pytest.fixture(scope="module")
def node(hadoop_cluster, endpoint, tmp_path_factory):
    if not shutil.which("python3.11"):
        pytest.skip("needs python3.11 on PATH, which EMR's nodes have")
    return Node(tmp_path_factory.mktemp("node"), endpoint)


@pytest.fixture
def emr(node, account, study):
    account.on_step = node.step_runner(account)
    yield account
    account.assert_all_is_over()
    assert list(study.tmp.iterdir()) == []
    assert holding([node.folder], [PLANTED.encode(), KEY.encode()], newer_than=study.policy) == []


def test_a_release_from_s3_and_from_here_is_published_on_s3(emr, study):
    plain = study.write("a.csv", as_csv(people(3000)))
    packed = study.write("b.csv.gz", gzip.compress(as_csv(people(200, 2900, seed=1))))
    typed = write_typed(study.folder / "c.parquet", people(2000, 1000, seed=2))
    inputs = [emr.put("in/a b.csv", plain.read_bytes()), packed, emr.put("in/c.parquet", typed.read_bytes())]
    done = study.run(
        "mr/job.py", *emr.flags, *study.flags, "-D", "mapreduce.job.reduces=2", "-o", f"{emr.uri}/out", *inputs
    )
    assert "Released 3,100 rows" in done.stderr
    assert emr.stored("out/") == ["out/_SUCCESS", "out/_manifest.json", "out/part-00000", "out/part-00001"]
    assert json.loads(emr.get("out/_manifest.json"))["rows"] == 3100
    rows = b"Age,City,Note\n" + emr.get("out/part-00000") + emr.get("out/part-00001")
    assert same_rows(rows, study.spsv("release", *study.flags, plain, packed, typed).stdout)
    study.assert_nothing_is_left()


def test_an_aggregate_is_printed(emr, study):
    flags = [*study.flags, "--by", "City", "--totals", "--count", "--variance", "Age", "--median", "Age"]
    flags += ["--rows-per-group", "auto", "--epsilon", "1"]
    flags.append(study.write("t.csv", as_csv(people(3000))))
    assert study.run("mr/aggregate.py", *emr.flags, *flags).stdout == study.spsv("aggregate", *flags).stdout


def test_the_passes_of_kanon_share_a_cluster_and_its_output_is_checked(emr, study):
    policy = ["--policy", study.write("plain.toml", PLAIN_POLICY.encode())]
    flags = [*policy, *study.keys, "-k", "9", study.write("t.csv", as_csv(people(3000)))]
    study.run("mr/kanon.py", *emr.flags, "-o", f"{emr.uri}/out", *flags)
    [cluster] = emr.clusters
    assert len(cluster.steps) > 1
    assert same_rows(b"Age,City\n" + emr.get("out/part-00000"), study.spsv("kanon", *flags).stdout)
    report = json.loads(study.run("mr/check.py", *emr.flags, *policy, f"{emr.uri}/out").stdout)
    assert report["k"] >= 9
    assert report == json.loads(study.spsv("check", *policy, f"{emr.uri}/out").stdout)


def test_a_bad_row_gets_the_message_of_spsv_and_leaves_nothing(emr, study):
    rows = people(100)
    rows[7][3] = PLANTED
    table = study.write("t.csv", as_csv(rows))
    done = study.run("mr/job.py", *emr.flags, *study.flags, "-q", "-o", f"{emr.uri}/out", table, check=False)
    assert (done.returncode, done.stderr) == (1, study.spsv("release", *study.flags, table, check=False).stderr)
    assert emr.stored() == []
    study.assert_nothing_is_left()
