"""A study on the development cluster, and ways to see what its jobs did there."""

import json
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from urllib.parse import quote

from anonlib.io import checksums
from hadoop import cluster
from hadoop.settings import SUBMITTER
from mr.stores.hdfs import HadoopStore
from mr.stores.remote import remote_files
from tests.mr.support import KEY, PLANTED, ROOT, Study, holding


@dataclass
class ClusterStudy(Study):
    """A study with a folder of its own on HDFS, which holds its jobs' temporary folders too."""

    store: HadoopStore

    def __post_init__(self):
        super().__post_init__()
        self.label = f"test-{secrets.token_hex(4)}"
        self.path = f"/user/{SUBMITTER}/{self.label}"
        self.home = f"hdfs://{self.path}"
        self.on_hadoop = ["-r", "hadoop", "--hadoop-bin", cluster.COMMAND, "--hadoop-tmp-dir", f"{self.label}/tmp"]
        self.on_hadoop += ["-D", f"mapreduce.job.tags={self.label}"]

    def fs(self, *arguments):
        """`hadoop fs`, in a JVM that is already running."""
        jvm = self.store.jvm
        shell = jvm[".fs.FsShell"](self.store.configuration)
        assert shell.run(jvm.array("java.lang.String", [*map(str, arguments)])) == 0

    def cat(self, pattern):
        return subprocess.run([cluster.COMMAND, "fs", "-cat", pattern], capture_output=True, check=True).stdout

    def rows_in_manifest(self, folder):
        """Its checksum must be that of the parts, or an audit would take them for changed."""
        manifest = json.loads(self.cat(f"{folder}/_manifest.json"))
        parts = remote_files(self.store, f"{folder}/part-*")
        assert manifest["checksum"] == checksums.of_files(part.open for part in parts)
        return manifest["rows"]

    def web(self, path, operation):
        """What the NameNode's web interface says of a path in the study's folder."""
        query = f"webhdfs/v1{quote(f'{self.path}/{path}')}?op={operation}&user.name={SUBMITTER}"
        return cluster.ask("dfs.namenode.http-address", query)

    def files(self, folder=""):
        """The paths of all files under a folder of the study's, relative to the study's."""
        try:
            listed = self.web(folder, "LISTSTATUS")["FileStatuses"]["FileStatus"]
        except OSError:
            return []
        names = {f"{folder}/{entry['pathSuffix']}".lstrip("/"): entry["type"] == "FILE" for entry in listed}
        return [path for name, is_file in names.items() for path in ([name] if is_file else self.files(name))]

    def applications(self):
        found = cluster.ask("yarn.resourcemanager.webapp.address", f"ws/v1/cluster/apps?applicationTags={self.label}")
        return sorted((found["apps"] or {}).get("app", []), key=lambda application: application["id"])

    def history(self, path=""):
        """What the history server knows of the study's last job."""
        job = self.applications()[-1]["id"].replace("application", "job")
        return wait_for(
            lambda: cluster.ask("mapreduce.jobhistory.webapp.address", f"ws/v1/history/mapreduce/jobs/{job}{path}")
        )

    def settings(self):
        return {setting["name"]: setting["value"] for setting in self.history("/conf")["conf"]["property"]}

    def counters(self):
        groups = self.history("/counters")["jobCounters"]["counterGroup"]
        return {counter["name"]: counter["totalCounterValue"] for group in groups for counter in group["counter"]}

    def assert_nothing_is_left(self, name=PLANTED):
        """Search the logs, HDFS's blocks (with job configurations and histories), the node's cache and our folder."""
        assert self.files("tmp") == []
        assert list(self.tmp.iterdir()) == []
        assert {application["finalStatus"] for application in self.applications()} <= {"SUCCEEDED", "FAILED", "KILLED"}
        folders = [cluster.HOME / "logs", cluster.HOME / "state"]
        secrets_ = [name.encode(), KEY.encode(), bytes.fromhex(KEY)]
        deadline = time.monotonic() + 30  # the daemons delete blocks and containers' folders in the background
        while (found := holding(folders, secrets_, newer_than=self.policy)) and time.monotonic() < deadline:
            time.sleep(1)
        assert found == []


def drafted(study):
    """The flags for a hospital's raw export, under the policy that `spsv init` drafts for it."""
    raw = study.write("hospital.csv", subprocess.check_output([sys.executable, ROOT / "examples/make_hospital.py"]))
    draft = study.write("draft.toml", study.spsv("init", raw).stdout)
    assert 'rows = "random"' in draft.read_text()
    return ["--policy", draft, *study.keys, raw]


def defined(settings):
    return [word for setting in settings for word in ("-D", setting)]


def wait_for(look, seconds=180):
    """The first true answer of `look`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if answer := look():
                return answer
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError
