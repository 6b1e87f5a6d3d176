"""Remote inputs: S3 against moto's in-process mock."""

import gzip
import json
import pickle

import pytest

from anonlib.errors import InputError
from anonlib.io.readers import map_blocks, open_inputs, read_table
from anonlib.policy import InputSettings
from mr.stores.inputs import expand
from mr.stores.remote import remote_files
from mr.stores.s3 import S3Store
from tests.mr.support import write_large_tables


@pytest.fixture(scope="module")
def bucket():
    import boto3
    import moto

    with pytest.MonkeyPatch.context() as patch:
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            patch.setenv(f"AWS_{name}", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with moto.mock_aws():
            s3 = boto3.client("s3")
            s3.create_bucket(Bucket="ward")
            objects = {
                "in/a.csv": b"n,m\n" + b"".join(b"%d,x\n" % n for n in range(100_000)),
                "in/b.csv.gz": gzip.compress(b"m,n\ny,100000\n"),
                "in/_SUCCESS": b"",
                "in/_logs/c.csv": b"n,m\n-1,z\n",
                "input.csv": b"n,m\n-2,z\n",
                "out/part-00000": b"7,x\n",
                "out/part-00001": b"",
                "out/_manifest.json": json.dumps({"header": ["n", "m"]}).encode(),
            }
            for key, body in objects.items():
                s3.put_object(Bucket="ward", Key=key, Body=body)
            yield "s3://ward"


def numbers(*inputs):
    return [int(n) for n in read_table(expand(inputs), InputSettings(), ["n"])["n"].to_pylist()]


def test_folders_globs_and_our_own_parts_are_read_from_s3(bucket):
    assert numbers(f"{bucket}/in") == numbers(f"{bucket}/in/") == list(range(100_001))
    assert numbers(f"{bucket}/i?/*.gz", f"{bucket}/input.csv") == [100_000, -2]
    assert numbers(f"{bucket}/out") == [7]


@pytest.mark.parametrize("uris", [["s3://ward/absent"], ["s3://absent/x"], ["s3://ward/in", "s3://ward/in/a.csv"]])
def test_a_missing_or_repeated_input_is_named(bucket, uris):
    with pytest.raises(InputError, match=uris[-1]):
        expand(uris)


def put(objects):
    import boto3

    for key, body in objects.items():
        boto3.client("s3").put_object(Bucket="ward", Key=key, Body=body)


def test_partitions_and_logs_on_s3(bucket):
    put({"hive/n=1/part-0": b"m\nx\n", "hive/n=1_$folder$": b"", "hive/n=2/part-0": b"m\ny\n", "hive/n=2/part-1": b""})
    assert numbers(f"{bucket}/hive") == numbers(f"{bucket}/hive/*") == [1, 2]
    put({"hive/_delta_log/0.json": b"{}"})
    for name in ("hive", "hive/n=1", "hive/*/part-0"):
        with pytest.raises(InputError, match="Delta Lake"):
            numbers(f"{bucket}/{name}")


def test_an_uncommitted_databricks_write_on_s3(bucket):
    put({"dbio/part-0-tid-2-a.csv": b"n,m\n2,x\n", "dbio/_committed_2": b'{"added": ["part-0-tid-2-a.csv"]}'})
    assert numbers(f"{bucket}/dbio") == numbers(f"{bucket}/dbio/*.csv") == [2]
    put({"dbio/part-0-tid-1-a.csv": b"n,m\n1,x\n", "dbio/_started_1": b""})
    for name in ("dbio", "dbio/*.csv", "dbio/part-0-tid-1-a.csv"):
        with pytest.raises(InputError, match=r"tid-1-a\.csv is left from a Databricks write"):
            numbers(f"{bucket}/{name}")


@pytest.mark.parametrize("count", [1, 20], ids=["alone", "gathered"])
def test_an_object_that_is_replaced_during_a_run_is_an_error(bucket, count):
    put({f"live{count}/{n}.csv": b"n,m\n1,x\n" for n in range(count)})
    sources = open_inputs(expand([f"{bucket}/live{count}"]), InputSettings())
    assert sum(map_blocks(len, sources, ["n"])) == count
    put({f"live{count}/0.csv": b"n,m\n2,x\n"})
    with pytest.raises(InputError, match=r"/0\.csv changed during the run"):
        list(map_blocks(len, sources, ["n"]))


def test_a_remote_file_pickles_without_its_data(bucket):
    [file] = expand([f"{bucket}/input.csv"])
    assert b"-2,z" in file.head
    assert b"-2,z" not in pickle.dumps(file)
    assert pickle.loads(pickle.dumps(file)).open().read() == file.head


def test_a_stores_complaint_shows_no_partitions_value(bucket):
    with (
        pytest.raises(InputError, match=r"/d/name=\*/part-0"),
        S3Store().open(f"{bucket}/d/name=secret/part-0") as read,
    ):
        read(0, 1)


def test_the_driver_reads_under_a_hundredth_of_a_large_table(bucket, tmp_path):
    store, lengths = S3Store(), []
    store.client.meta.events.register(
        "after-call.s3.GetObject", lambda parsed, **_: lengths.append(parsed["ContentLength"])
    )
    for path in write_large_tables(tmp_path):
        put({path.name: path.read_bytes()})
        lengths.clear()
        files = remote_files(store, f"{bucket}/{path.name}")
        open_inputs(files, InputSettings())
        assert 0 < sum(lengths) < path.stat().st_size / 100
        assert read_table(files, InputSettings()) == read_table([path], InputSettings())
