"""A study on the development cluster, and ways to see what its jobs did there."""

import getpass
import secrets
import subprocess
import time
from urllib.parse import quote

from hadoop import cluster
from tests.mr.support import KEY, PLANTED, Study, holding


class ClusterStudy(Study):
    """A study with a folder of its own on HDFS, which holds its jobs' temporary folders too."""

    def __post_init__(self):
        super().__post_init__()
        self.label = f"test-{secrets.token_hex(4)}"
        self.home = f"hdfs:///tests/{self.label}"
        self.on_hadoop = ["-r", "hadoop", "--hadoop-bin", cluster.COMMAND, "--hadoop-tmp-dir", f"{self.home}/tmp"]
        self.on_hadoop += ["-D", f"mapreduce.job.tags={self.label}"]

    def fs(self, *arguments):
        return subprocess.run([cluster.COMMAND, "fs", *map(str, arguments)], capture_output=True, check=True).stdout

    def web(self, path, operation):
        """An answer from the NameNode's web interface, which is far quicker to ask than `hadoop fs`."""
        return cluster.ask(
            "dfs.namenode.http-address", f"webhdfs/v1{quote(path)}?op={operation}&user.name={getpass.getuser()}"
        )

    def files(self, folder=""):
        """The paths of all files under a folder of the study's, relative to the study's."""
        try:
            listed = self.web(f"/tests/{self.label}/{folder}", "LISTSTATUS")["FileStatuses"]["FileStatus"]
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
