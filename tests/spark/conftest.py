"""One Spark session for all these tests: a master, two workers and two executor processes, on loopback."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from anonlib.engine.wire import Cipher
from hadoop.settings import QUICK_START, SUBMITTER
from mr.runners.spark import spark_session
from tests.hadoop.conftest import hadoop_cluster, hdfs  # noqa: F401
from tests.mr.support import Study


@pytest.fixture(scope="session")
def spark_home(tmp_path_factory):
    """A folder for all that Spark writes. Its workers write under SPARK_HOME, so this stands in for that too."""
    if not (find_spec("pyspark") and shutil.which("java")):
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("needs pyspark and Java")
    home, installed = tmp_path_factory.mktemp("spark"), Path(find_spec("pyspark").origin).parent
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(installed / name)
    for name in ("events", "local", "absent"):
        (home / name).mkdir()
    for name in ("mrjob", "scipy", "sklearn"):  # nodes need not have these
        (home / "absent" / f"{name}.py").write_text(f"raise ImportError(name={name!r})")
    return home


@pytest.fixture(scope="session")
def run_keys():
    """Every key that a run on Spark makes."""
    keys, fresh = [], Cipher.fresh
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cipher, "fresh", lambda: keys.append((cipher := fresh()).key) or cipher)
        yield keys


@pytest.fixture(scope="session")
def spark(spark_home, run_keys):
    settings = {
        "master": "local-cluster[2,1,1024]",
        "default.parallelism": 2,
        "ui.enabled": "false",
        "driver.host": "127.0.0.1",
        "executorEnv.PYTHONPATH": spark_home / "absent",
        "task.maxFailures": 2,
        "log.level": "INFO",
        "eventLog.enabled": "true",
        "eventLog.dir": spark_home / "events",
        "sql.warehouse.dir": spark_home / "warehouse",
        # What is not compressed can be searched for raw values.
        **{f"{kind}.compress": "false" for kind in ("eventLog", "shuffle", "shuffle.spill", "broadcast")},
        **{f"{kind}.extraJavaOptions": QUICK_START for kind in ("driver", "executor")},
    }
    variables = {"SPARK_HOME": spark_home, "SPARK_LOCAL_DIRS": spark_home / "local", "SPARK_LOCAL_IP": "127.0.0.1"}
    variables |= {"SPARK_SCALA_VERSION": "2.13", "HADOOP_USER_NAME": SUBMITTER, "PYSPARK_PYTHON": sys.executable}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        patch.delenv("PYTHONPATH", raising=False)  # the executors must get our code from the driver
        named = {f"spark.{name}": str(value) for name, value in settings.items()}
        with spark_session(named, sys.executable, spark_home / "driver.log") as session:
            patch.setattr("anonlib.engine.spark.cluster.FEWEST_TASK_ROWS", 1000)
            yield session


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
