"""The driver reads the heads of many large files without a JVM, or a whole reading, for each."""

import tempfile

import pytest

from hadoop import cluster
from mr.stores import hdfs, remote

pytestmark = pytest.mark.hadoop

NAMES = ["a b/day=1/part-0", "a b/day=2/part-0", "a b/day=2/part [1]%20", "a b/empty", "c/day=1/part-0"]


@pytest.fixture
def stored(study, tmp_path, monkeypatch):
    """Files of different content, by URI."""
    contents = {name: name.encode() * size for name, size in zip(NAMES, [90_000, 80_000, 5, 0, 70_000], strict=True)}
    for name, content in contents.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    study.fs("-mkdir", "-p", study.home)
    study.fs("-put", tmp_path / "in", study.home)
    monkeypatch.setattr(hdfs, "READ_THROUGH_BYTES", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(study.tmp))
    return {f"{study.home}/in/{name}": content for name, content in contents.items()}


def test_heads_come_in_few_calls_and_leave_no_copy(study, stored, monkeypatch):
    calls, start = [], hdfs.start
    monkeypatch.setattr(hdfs, "start", lambda command, **streams: calls.append(command) or start(command, **streams))
    store = hdfs.HadoopStore([str(cluster.COMMAND), "fs"])
    for pattern, count, copies in (("in", 5, 1), ("in/*/day=1", 2, 2)):
        calls.clear()
        found = remote.remote_files(store, f"{study.home}/{pattern}")
        assert len(found) == count and all(file.head == stored[file.uri][: remote.HEAD_BYTES] for file in found)
        assert len(calls) == 1 + copies and list(study.tmp.iterdir()) == []

    monkeypatch.setattr(hdfs.HadoopStore, "_copied_heads", lambda *_: {})  # as on an older Hadoop
    assert [file.head for file in remote.remote_files(store, f"{study.home}/{pattern}")] == [
        file.head for file in found
    ]
