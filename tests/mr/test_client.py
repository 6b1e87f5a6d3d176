"""What the driver says when Hadoop's client fails. tests/hadoop has the real one."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
from py4j.protocol import Py4JNetworkError

from mr.runners.client import Client
from mr.stores.hdfs import HadoopStore
from mr.stores.jvm import HadoopError, find_hadoop


def test_a_kill_that_fails_says_so(monkeypatch):
    job = Mock(**{"getJobStatus.side_effect": KeyboardInterrupt, "killJob.side_effect": Py4JNetworkError})
    client = Client(Mock(), "streaming.jar")
    client.job_id = "job_1_0007"
    monkeypatch.setattr(client, "_submit", lambda *_: job)
    monkeypatch.setattr("mr.runners.client.log", log := Mock())
    with pytest.raises(KeyboardInterrupt):
        client.run([], "", Mock())
    [(text, *values)] = [call.args for call in log.warning.call_args_list]
    assert "may still be running: yarn application -kill application_1_0007" in text % tuple(values)


def test_a_client_that_does_not_start_is_quoted():
    store = HadoopStore(["sh", "-c", "echo 'ERROR: JAVA_HOME is not set.' >&2; exit 1"])
    with pytest.raises(HadoopError, match=r"did not start\. It says: ERROR: JAVA_HOME is not set"):
        store.files("hdfs:///d")


def test_the_users_hadoop_wins(tmp_path, monkeypatch):
    command = tmp_path / "bin" / "hadoop"
    command.parent.mkdir()
    command.touch(0o755)
    monkeypatch.delenv("HADOOP_PREFIX", raising=False)
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path))
    assert find_hadoop() == [str(command)]


def test_py4j_prints_no_traceback_when_a_call_is_interrupted():
    code = "from mr.stores.jvm import java_gateway; java_gateway.logging.exception('KeyboardInterrupt')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
