"""Remote inputs: S3 against moto's in-process mock, and `hadoop fs` against a script that answers like it."""

import gzip
import json
import pickle
import sys

import pytest

from anonlib.errors import InputError, SpsvError
from anonlib.io.readers import map_blocks, open_inputs, read_table
from anonlib.schema import InputSettings
from mr.stores import remote
from mr.stores.hdfs import HadoopStore, find_hadoop
from mr.stores.inputs import expand
from mr.stores.s3 import S3Store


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


def answering(output, log="", status=0):
    return HadoopStore(
        [sys.executable, "-c", f"import sys; print({output!r}); print({log!r}, file=sys.stderr); exit({status})"]
    )


def test_a_listing_is_read_whatever_the_names():
    listing = (
        "drwxr-xr-x   - ann staff          0 2027-01-02 08:00 /d/sub\n"
        "-rw-r--r--+  3 ann domain users  12 2027-01-02 08:00 /d/sub/a 1 2027-01-01 09:00 b.csv\n"
    )
    name = "sub/a 1 2027-01-01 09:00 b.csv"
    assert answering(listing).files("hdfs:///d") == [
        remote.ListedFile(f"hdfs:///d/{name}", 12, name, "2027-01-02 08:00")
    ]


def test_a_warning_does_not_hide_what_hadoop_says():
    warning = "2027-01-02 WARN util.NativeCodeLoader: Unable to load native-hadoop library\n"
    assert answering("", warning + "ls: `/d': No such file or directory", 1).files("hdfs:///d") == []
    with pytest.raises(SpsvError, match="Permission denied"):
        answering("", "ls: Permission denied\n" + warning, 1).files("hdfs:///d")


def test_a_stream_that_breaks_off_is_an_error():
    with answering("n,m", "cat: Could not obtain block", 1).open("hdfs:///d") as stream, pytest.raises(InputError):
        stream.read()


def test_a_stores_complaint_shows_no_partitions_value(bucket):
    hdfs = answering("", "cat: Could not obtain block: file=/d/name=secret/part-0", 1)
    for store, uri in ((hdfs, "hdfs:///d"), (S3Store(), f"{bucket}/d/name=secret/part-0")):
        with pytest.raises(InputError, match=r"/d/name=\*/part-0"), store.open(uri) as stream:
            stream.read()


def test_the_users_hadoop_wins(tmp_path, monkeypatch):
    command = tmp_path / "bin" / "hadoop"
    command.parent.mkdir()
    command.touch(0o755)
    monkeypatch.delenv("HADOOP_PREFIX", raising=False)
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path))
    assert find_hadoop() == [str(command)]
