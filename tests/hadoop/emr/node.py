"""An EMR node made of the development cluster. As on EMR 7, Hadoop reads and writes s3:// through its S3A connector."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from hadoop import cluster, settings, tools
from mr.runners.emr import VENV
from tests.hadoop.emr.mock import REGION

POM = Path(__file__).with_name("pom.xml")
# The two uses that steps make of the AWS command. The bootstrap's /opt/spsv becomes a folder of the test's.
AWS = """
import os, sys, boto3
s3, (*words, source, target) = boto3.client("s3"), sys.argv[1:]
bucket, _, key = (source if "://" in source else target).removeprefix("s3://").partition("/")

def fetch(key, path):
    data = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
    open(path, "wb").write(data.replace({venv!r}, {own!r}) if key.endswith(".sh") else data)

if words == ["s3", "cp"]:
    s3.upload_file(source, bucket, key)
else:
    assert words == ["s3", "mv", "--recursive"]
    for item in s3.list_objects_v2(Bucket=bucket, Prefix=key)["Contents"]:
        fetch(item["Key"], os.path.join(target, item["Key"].removeprefix(key)))
        s3.delete_object(Bucket=bucket, Key=item["Key"])
"""


class Node:
    def __init__(self, folder, endpoint):
        self.folder, self.venv = folder, folder / "venv"
        self._bootstrapped = set()
        conf = shutil.copytree(cluster.HOME / "conf", folder / "conf")
        jars = f"{cluster.HOME}/lib/*:{tools.fetch(POM, cluster.HOME / 'lib-s3')}/*"
        s3a = {"endpoint": endpoint, "endpoint.region": REGION, "access.key": "dummy", "secret.key": "dummy"}
        s3a |= {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"}
        s3a |= {"path.style.access": "true", "fast.upload.buffer": "array", "ssl.channel.mode": "default_jsse"}
        _add(conf / "core-site.xml", {f"fs.s3a.{name}": value for name, value in s3a.items()})
        _add(conf / "core-site.xml", {"fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem"})
        _add(conf / "core-site.xml", {"fs.AbstractFileSystem.s3.impl": "org.apache.hadoop.fs.s3a.S3A"})
        _add(conf / "mapred-site.xml", {"mapreduce.application.classpath": jars.replace(":", ",")})
        _add(conf / "yarn-site.xml", {"yarn.application.classpath": jars.replace(":", ",")})
        java = f"java {settings.OPENS} {settings.QUICK_START} -cp {shlex.quote(f'{conf}:{jars}')}"
        self._command("hadoop-streaming", f'#!/bin/sh\nexec {java} org.apache.hadoop.streaming.HadoopStreaming "$@"')
        self._command("aws", f"#!{sys.executable}" + AWS.format(venv=VENV.encode(), own=bytes(self.venv)))
        self._command("sudo", '#!/bin/sh\n[ "$1" != dnf ] && exec "$@"')

    def step_runner(self, account):
        def on_step(emr_cluster, step):
            for action in account.requests[-1]["BootstrapActions"]:
                script = account.get(action["ScriptBootstrapAction"]["Path"].removeprefix(f"{account.uri}/")).decode()
                if script not in self._bootstrapped:
                    assert self._run(["sh", "-c", script.replace(VENV, str(self.venv))]) == 0
                    self._bootstrapped.add(script)
            assert step.jar == "command-runner.jar"
            return "FAILED" if self._run(step.args) else "COMPLETED"

        return on_step

    def _run(self, command):
        environment = os.environ | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "TMPDIR": str(self.folder)}
        environment["HADOOP_USER_NAME"] = settings.SUBMITTER
        with (self.folder / "steps.log").open("ab") as log:
            return subprocess.run(command, env=environment, cwd=self.folder, stdout=log, stderr=log).returncode

    def _command(self, name, text):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text + "\n")
        path.chmod(0o755)


def _add(file, properties):
    """Of two values for a name, Hadoop takes the later."""
    added = "".join(
        f"<property><name>{key}</name><value>{value}</value></property>" for key, value in properties.items()
    )
    file.write_text(file.read_text().replace("</configuration>", f"{added}</configuration>"))
