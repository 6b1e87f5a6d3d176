"""Start and stop a one-machine HDFS + YARN cluster, for development only.

python -m hadoop.cluster up        fetch the jars if need be, and start the daemons that are not running
    --kerberos                     with a KDC, which every daemon and client must log in to
python -m hadoop.cluster down      stop them; files on HDFS are kept
python -m hadoop.cluster status    exit 0 if the cluster is up
python -m hadoop.cluster env       shell lines that put its `hadoop` command on PATH
"""

import argparse
import getpass
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from hadoop import settings, tools
from hadoop.kerberos import Realm
from hadoop.settings import SUBMITTER, SUPERUSER
from hadoop.tools import ClusterError

HOME = Path(os.environ.get("SPSV_HADOOP_HOME") or Path(__file__).parents[1] / ".cache" / "hadoop").resolve()
COMMAND = HOME / "bin" / "hadoop"
LINK = Path(sys.executable).with_name("hadoop")
POM = Path(__file__).with_name("pom.xml")
DAEMONS = {
    "namenode": "org.apache.hadoop.hdfs.server.namenode.NameNode",
    "datanode": "org.apache.hadoop.hdfs.server.datanode.DataNode",
    "resourcemanager": "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager",
    "nodemanager": "org.apache.hadoop.yarn.server.nodemanager.NodeManager",
    "historyserver": "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer",
}
KDC = "krb5kdc"
REALM = Realm(HOME)
START_SECONDS = 180
STOP_SECONDS = 8


def up(kerberos: bool = False) -> None:
    java_home = tools.java_home()
    tools.fetch(POM, HOME / "lib")
    for folder in ("logs", "state"):
        (HOME / folder).mkdir(mode=0o700, exist_ok=True)
    if not any(map(pid, [*DAEMONS, KDC])):
        first_port = _free_ports()
        REALM.remove()
        if kerberos:
            REALM.create(settings.kdc_address(first_port), [SUPERUSER, SUBMITTER])
        settings.write(HOME, java_home, first_port)
    if kerberos != REALM.exists:
        raise ClusterError(f"The cluster is up {'without' if kerberos else 'with'} Kerberos. Stop it first.")
    try:
        _start_daemons()
    except ClusterError:
        down()
        raise
    # The link must never hide the user's own Hadoop.
    if sys.prefix != sys.base_prefix and not shutil.which("hadoop") and not LINK.is_symlink():
        LINK.symlink_to(COMMAND)
    print(f"Hadoop is up: {setting('fs.defaultFS')}, http://{setting('yarn.resourcemanager.webapp.address')}")


def _start_daemons() -> None:
    if REALM.exists:
        if not pid(KDC):
            _start(KDC, REALM.kdc(), {})
        for user in (SUPERUSER, SUBMITTER):
            REALM.log_in(user)
    if not (HOME / "state" / "name" / "current").exists() and _java("namenode", "-format", "-force").wait():
        raise ClusterError(f"Could not format HDFS: see {HOME}/logs/namenode.log.")
    started = {name: _java(name) for name in DAEMONS if not pid(name)}
    deadline = time.monotonic() + START_SECONDS
    while not _ready():
        stopped = [name for name, process in started.items() if process.poll() is not None]
        if stopped or time.monotonic() > deadline:
            raise ClusterError(f"The {stopped[0] if stopped else 'cluster'} did not start: see {HOME}/logs.")
        time.sleep(0.2)
    _make_folders(getpass.getuser() if REALM.exists else SUBMITTER)


def _make_folders(user: str) -> None:
    """What an administrator makes on HDFS: a home for the submitter, and folders for all to share."""
    made, home = HOME / "state" / "name" / f"folders-of-{user}", f"/user/{user}"
    if not made.exists():
        shared = ["/tmp", "/history"]
        for words in (["-mkdir", "-p", home, *shared], ["-chown", user, home], ["-chmod", "1777", *shared]):
            if subprocess.run([COMMAND, "fs", *words], env=os.environ | {"HADOOP_USER_NAME": SUPERUSER}).returncode:
                raise ClusterError("Could not make HDFS's folders; Hadoop's own message is above.")
        made.touch()


def down() -> None:
    """Stop the NodeManager first: without its ResourceManager it outlives SIGTERM."""
    for names in (["nodemanager", "historyserver"], [*DAEMONS, KDC]):
        stop(names, signal.SIGTERM)
        stop(names, signal.SIGKILL)
    if LINK.is_symlink() and LINK.readlink() == COMMAND:
        LINK.unlink()


def stop(names: list[str], how: signal.Signals) -> None:
    """Signal the named daemons, and give them a while to end."""
    for process in filter(None, map(pid, names)):
        with suppress(ProcessLookupError):
            os.kill(process, how)
    deadline = time.monotonic() + STOP_SECONDS
    while any(map(pid, names)) and time.monotonic() < deadline:
        time.sleep(0.1)


def status() -> None:
    if not is_up():
        raise ClusterError("The development cluster is not up: `make hadoop-up` starts it.")


def env() -> None:
    print(f"export HADOOP_HOME={shlex.quote(str(HOME))}")
    print(f'export PATH={shlex.quote(str(COMMAND.parent))}:"$PATH"')


def is_up() -> bool:
    return all(map(pid, DAEMONS))


def pid(name: str) -> int | None:
    """The process id of a running daemon. An id that has passed to another program does not count."""
    with suppress(OSError, ValueError):
        number = int((HOME / "state" / f"{name}.pid").read_text())
        words = Path(f"/proc/{number}/cmdline")
        if Path("/proc/self").exists():
            command = words.read_text(errors="replace")
        else:
            command = subprocess.run(["ps", "-wwo", "args=", "-p", str(number)], capture_output=True, text=True).stdout
        if DAEMONS.get(name, name) in command and str(HOME) in command:
            return number
    return None


def setting(name: str) -> str:
    """A value from the cluster's configuration."""
    found = (ElementTree.parse(file).findtext(f"property[name='{name}']/value") for file in HOME.glob("conf/*.xml"))
    return next(filter(None, found))


def ask(address: str, path: str) -> Any:
    """JSON from the web server of a daemon, which the setting `address` names."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{setting(address)}/{path}", timeout=30) as reply:
        return json.load(reply)


def _ready() -> bool:
    try:
        [hdfs] = ask("dfs.namenode.http-address", "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")["beans"]
        nodes = ask("yarn.resourcemanager.webapp.address", "ws/v1/cluster/metrics")["clusterMetrics"]["activeNodes"]
        host, port = setting("mapreduce.jobhistory.address").split(":")
        socket.create_connection((host, int(port))).close()
    except (OSError, ValueError):
        return False
    return bool(nodes and hdfs["NumLiveDataNodes"] and hdfs["FSState"] == "Operational")


def _free_ports() -> int:
    """The first of a run of free ports, so that the cluster can stand beside another Hadoop."""
    for first in range(19000, 20000, settings.PORTS):
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + settings.PORTS):
                sockets.enter_context(socket.create_server((settings.HOST, port)))
            return first
    raise ClusterError("There are no free ports from 19000 to 19999.")


def _java(name: str, *arguments: str) -> subprocess.Popen[bytes]:
    java_home = tools.java_home()
    options = ["-Xmx400m", "-Djava.net.preferIPv4Stack=true", settings.OPENS, *settings.QUICK_START.split()]
    command = [f"{java_home}/bin/java", *options, "-cp", settings.classpath(HOME), DAEMONS[name], *arguments]
    account = "yarn" if name.endswith("manager") else SUPERUSER
    return _start(name, command, {"JAVA_HOME": str(java_home), "HADOOP_HOME": str(HOME), "HADOOP_USER_NAME": account})


def _start(name: str, command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    """Start a daemon, in an environment that owes nothing to the caller's virtual environment."""
    own_bin = str(LINK.parent) if sys.prefix != sys.base_prefix else None
    path = os.pathsep.join(folder for folder in os.get_exec_path() if folder != own_bin)
    environment = variables | {"PATH": path, "LANG": "C.UTF-8"} | (REALM.environment() if REALM.exists else {})
    with (HOME / "logs" / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=HOME, env=environment, start_new_session=True
        )
    (HOME / "state" / f"{name}.pid").write_text(str(process.pid))
    return process


def main() -> None:
    actions: dict[str, Callable[[], None]] = {"up": up, "down": down, "status": status, "env": env}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--kerberos", action="store_true")
    options = parser.parse_args()
    actions["up"] = partial(up, options.kerberos)
    try:
        actions[options.action]()
    except ClusterError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
