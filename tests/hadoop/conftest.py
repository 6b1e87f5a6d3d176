import os
import shutil
from contextlib import closing

import pytest

from hadoop import cluster
from mr.stores.hdfs import HadoopStore
from tests.hadoop.support import ClusterStudy


@pytest.fixture(scope="session")
def hadoop_cluster():
    if not cluster.is_up():
        lacking = " Java and Maven are needed for it." if not (shutil.which("java") and shutil.which("mvn")) else ""
        reason = f"the Hadoop tests need the cluster of `make hadoop-up`.{lacking}"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    return cluster


@pytest.fixture(scope="session")
def hdfs(hadoop_cluster):
    with closing(HadoopStore([str(cluster.COMMAND)])) as store:
        yield store


@pytest.fixture
def study(hdfs, tmp_path):
    study = ClusterStudy(tmp_path, hdfs)
    yield study
    hdfs.remove(study.home)
