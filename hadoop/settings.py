"""The development cluster's configuration: one small node on loopback, quick to start a task.

It is as strict as a shared cluster: HDFS checks permissions, YARN keeps its default memory checks and least container,
and tasks have none of these files on their class path.
"""

import os
import shlex
from pathlib import Path
from xml.sax.saxutils import escape

from hadoop.kerberos import Realm

HOST = "127.0.0.1"
PORTS = 20  # how many ports, from the first, the cluster may use
SUPERUSER, SUBMITTER = "hdfs", "analyst"  # tasks run as a third account: whoever started the cluster
CONTAINER_MB = 2048  # what YARN makes of a request for 1536
OPENS = "--add-opens=java.base/java.lang=ALL-UNNAMED"
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
OWNERS = {"dfs": "hdfs", "yarn": "yarn", "mapreduce": "mapred"}  # which file a setting belongs in
LOG4J = """\
hadoop.root.logger=INFO,console
log4j.rootLogger=${hadoop.root.logger}
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
"""
COMMAND = """\
#!/bin/sh
# The `hadoop` command of the development cluster: Maven's jars come without Hadoop's scripts.
export JAVA_HOME={java_home} HADOOP_HOME={home}
{login}
case "$1" in
  version) class=org.apache.hadoop.util.VersionInfo ;;
  fs) class=org.apache.hadoop.fs.FsShell ;;
  jar) class=org.apache.hadoop.util.RunJar ;;
  classpath) echo {classpath}; exit ;;
  *.*) class=$1 ;;
  *) echo "usage: hadoop version | fs | jar | classpath | CLASS" >&2; exit 2 ;;
esac
shift
exec "$JAVA_HOME/bin/java" {options} $HADOOP_CLIENT_OPTS -cp {classpath} "$class" "$@"
"""


def classpath(home: Path) -> str:
    return f"{home}/conf:{home}/lib/*"


def kdc_address(first_port: int) -> str:
    return f"{HOST}:{first_port + PORTS - 1}"


def write(home: Path, java_home: Path, first_port: int) -> None:
    """Write `conf/` and `bin/hadoop` under `home`."""
    conf = home / "conf"
    for pages in ("hdfs", "datanode", "static"):  # the HDFS daemons look for web pages that the jars lack
        (conf / "webapps" / pages).mkdir(parents=True, exist_ok=True)
    (conf / "log4j.properties").write_text(LOG4J)
    files, realm = _files(home, first_port), Realm(home)
    login = f'export HADOOP_USER_NAME="${{HADOOP_USER_NAME:-{SUBMITTER}}}"'
    if realm.exists:
        for name, value in realm.settings(SUBMITTER).items():
            files[f"{OWNERS.get(name.partition('.')[0], 'core')}-site.xml"][name] = value
        variables = shlex.join(f"{name}={value}" for name, value in realm.environment().items())
        login += f'\nexport {variables} KRB5CCNAME={shlex.quote(realm.tickets(""))}"$HADOOP_USER_NAME"'
    for name, properties in files.items():
        lines = [
            f"  <property><name>{key}</name><value>{escape(str(value))}</value></property>"
            for key, value in properties.items()
        ]
        (conf / name).write_text("\n".join(["<configuration>", *lines, "</configuration>\n"]))
    command = home / "bin" / "hadoop"
    command.parent.mkdir(exist_ok=True)
    quoted = {"java_home": java_home, "home": home, "classpath": classpath(home)}
    words = {name: shlex.quote(str(value)) for name, value in quoted.items()}
    command.write_text(COMMAND.format(options=f"{OPENS} {QUICK_START}", login=login, **words))
    command.chmod(0o755)


def _files(home: Path, first_port: int) -> dict[str, dict[str, object]]:
    state = home / "state"
    jars = f"{home}/lib/*"
    at = (f"{HOST}:{port}" for port in range(first_port + 1, first_port + PORTS - 1))
    task_slots = max(2, min(os.cpu_count() or 2, 8))
    return {
        "core-site.xml": {
            "fs.defaultFS": f"hdfs://{next(at)}",
            "hadoop.tmp.dir": state / "tmp",
            "hadoop.user.group.static.mapping.overrides": f"dr.who=;yarn=;{SUPERUSER}=;{SUBMITTER}=",
        },
        "hdfs-site.xml": {
            "dfs.replication": 1,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.name.dir": (state / "name").as_uri(),
            "dfs.datanode.data.dir": (state / "data").as_uri(),
            "dfs.datanode.hostname": HOST,
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 50,
            "dfs.client.block.write.locateFollowingBlock.retries": 10,
            **{f"dfs.{name}": next(at) for name in ("namenode.http-address", "datanode.address")},
            **{f"dfs.datanode.{name}.address": next(at) for name in ("http", "ipc")},
        },
        "yarn-site.xml": {
            "yarn.application.classpath": jars,
            "yarn.resourcemanager.hostname": HOST,
            "yarn.resourcemanager.address": next(at),
            **{
                f"yarn.resourcemanager.{name}.address": next(at)
                for name in ("scheduler", "resource-tracker", "admin", "webapp")
            },
            "yarn.resourcemanager.connect.retry-interval.ms": 500,
            "yarn.resourcemanager.connect.max-wait.ms": 30_000,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.nodemanager.hostname": HOST,
            "yarn.nodemanager.address": next(at),
            **{f"yarn.nodemanager.{name}.address": next(at) for name in ("localizer", "webapp")},
            "yarn.nodemanager.local-dirs": state / "local",
            "yarn.nodemanager.log-dirs": home / "logs" / "userlogs",
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
            # A task for each core, and an application master.
            "yarn.nodemanager.resource.memory-mb": CONTAINER_MB * (task_slots + 1),
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.env-whitelist": "JAVA_HOME,HADOOP_HOME,PATH,LANG,JAVA_TOOL_OPTIONS",
        },
        "capacity-scheduler.xml": {
            "yarn.scheduler.capacity.root.queues": "default",
            "yarn.scheduler.capacity.root.default.capacity": 100,
            "yarn.scheduler.capacity.maximum-am-resource-percent": 0.67,
            "yarn.scheduler.capacity.node-locality-delay": -1,
        },
        "mapred-site.xml": {
            "mapreduce.framework.name": "yarn",
            "mapreduce.application.classpath": jars,
            "mapreduce.shuffle.port": first_port,
            "yarn.app.mapreduce.am.staging-dir": "/user",
            **{f"mapreduce.jobhistory.{name}-dir": f"/history/{name}" for name in ("intermediate-done", "done")},
            "mapreduce.jobhistory.address": next(at),
            **{f"mapreduce.jobhistory.{name}.address": next(at) for name in ("webapp", "admin")},
            "mapreduce.job.reduce.slowstart.completedmaps": 1,
            "mapreduce.client.submit.file.replication": 1,
            "mapreduce.client.completion.pollinterval": 100,
            "mapreduce.client.progressmonitor.pollinterval": 100,
            "yarn.app.mapreduce.am.admin-command-opts": f"{OPENS} {QUICK_START}",
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        },
    }
