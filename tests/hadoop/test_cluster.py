import getpass
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from anonlib.errors import SpsvError
from hadoop import cluster, settings
from tests.mr.support import ROOT


@pytest.mark.parametrize(("present", "advice"), [([], "no `java`"), (["java"], "no `mvn`")])
def test_a_missing_tool_is_named_with_how_to_install_it(tmp_path, present, advice):
    for name in present:
        (tmp_path / name).write_text("#!/bin/sh\necho '    java.home = /opt/java' >&2\n")
        (tmp_path / name).chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment |= {"PATH": str(tmp_path), "SPSV_HADOOP_HOME": str(tmp_path / "hadoop")}
    command = [sys.executable, "-m", "hadoop.cluster", "up"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert advice in done.stderr
    assert "apt install" in done.stderr


@pytest.mark.hadoop
def test_the_cluster_is_strict(study):
    assert cluster.ask("yarn.nodemanager.webapp.address", "ws/v1/node/info")["nodeInfo"]["vmemCheckEnabled"]
    study.store.make_private_folder(study.home)
    for account in ("yarn", getpass.getuser()):
        with pytest.raises(OSError, match="403"):
            cluster.ask("dfs.namenode.http-address", f"webhdfs/v1{study.path}?op=LISTSTATUS&user.name={account}")
    with pytest.raises(SpsvError, match="Permission denied: user=analyst"):
        study.store.put(b"", "hdfs:///file")
    for name in ("yarn.application.classpath", "mapreduce.application.classpath"):
        assert cluster.setting(name) == f"{cluster.HOME}/lib/*"


def test_every_address_is_on_loopback_and_has_a_port_of_its_own(tmp_path):
    settings.write(tmp_path, tmp_path / "java", 19000)
    properties = [item for file in tmp_path.glob("conf/*.xml") for item in ElementTree.parse(file).getroot()]
    addresses = [item.findtext("value") for item in properties if item.findtext("name").endswith("address")]
    assert len(set(addresses)) == len(addresses) > 10
    assert {address.split(":")[0] for address in addresses} == {"127.0.0.1"}
