"""`-r emr`: one Amazon EMR cluster for all of an operation's steps, ended when the operation is.

Anyone who may describe a cluster reads its steps' arguments, and they hold at most 10,240 characters. So a step is
only the name of a folder on S3. The primary node moves that folder off S3, with the run's key and the encrypted plan,
and runs the Streaming command that it finds there.
"""

import json
import logging
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from mrjob.emr import EMRJobRunner

from anonlib.errors import OutputError, SpsvError
from anonlib.io.readers.files import File
from anonlib.util.progress import Progress
from mr.runners.emr_storage import Prefix, S3Folder
from mr.runners.mrjob_private import EmrAdapter
from mr.runners.streaming import StreamingRunner, check_folder_name
from mr.runtime import packing, task_status
from mr.stores import remote
from mr.stores.inputs import expand
from mr.stores.s3 import S3Store

log = logging.getLogger("mrjob.spsv")

PYTHON = "3.11"  # EMR 7 has it beside its `python3`, which is 3.9
OLDEST_RELEASE = (7, 1)  # earlier ones lack that Python, and those before 6 have Hadoop 2
VENV = "/opt/spsv"
DEFAULTS = {
    "region": None,  # the user's own: data must not cross a border unasked
    "image_version": "7.13.0",
    "applications": ["Hadoop"],
    "extra_cluster_params": {"SecurityConfiguration": "spsv"},  # encrypts the nodes' disks
    "tags": {"for-use-with-amazon-emr-managed-policies": "true"},  # AWS's current service role works only with this
    "max_mins_idle": 30,
    "check_cluster_every": 10,
}
REQUIRED = ("cloud_tmp_dir", "iam_service_role", "iam_instance_profile")  # or mrjob would create them unasked
UNSUPPORTED = ("cluster_id", "pool_clusters", "libjars", "hadoop_streaming_jar")
STEP = 'd=$(mktemp -d) && cd "$d" && aws s3 mv --recursive {job} . && bash step.sh; s=$?; rm -rf "$d"; exit $s'
SCRIPT = """\
set -o pipefail
HADOOP_ROOT_LOGGER=INFO,console hadoop-streaming {arguments} 2>&1 | tee log && exit
aws s3 cp log {log}
exit 1
"""
REASON = re.compile(r"(?:ERROR \S+ |failed with state \w+ due to: |^Error: |^Exception in thread \S+ )(.+)")
STEP_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "INTERRUPTED"}
ENDING_SECONDS = 20 * 60
CLUSTER_ENDED = {"TERMINATED", "TERMINATED_WITH_ERRORS"}


class EmrError(SpsvError):
    """AWS refused a request, or the cluster failed."""


class EmrRunner(StreamingRunner, EmrAdapter, EMRJobRunner):
    store: S3Store
    use_counters = False  # EMR shows them only in logs, which reach S3 minutes late
    node_python = f"{VENV}/bin/python"
    DEFAULT_OPTIONS = StreamingRunner.DEFAULT_OPTIONS | DEFAULTS

    def __init__(self, output_dir: str | None = None, **kwargs: Any) -> None:
        if not find_spec("boto3"):
            raise EmrError("-r emr needs boto3. In SP-SV's checkout, run pip install '.[emr]'.")
        self._packed = bool(kwargs["mr_job"].options.environment)
        super().__init__(**kwargs)
        self.output_folder = self._mr_job.options.output_dir = output_dir and output_dir.removeprefix("file://")
        with _asking_aws():
            self.store = S3Store(self.fs.s3.make_s3_client())
        self._scratch = Prefix(self.store.client, self.scratch)
        self.cluster_id: str | None = None
        self._scratch_used = self._step_running = False

    def get_cluster_id(self) -> str | None:
        return self.cluster_id

    def operate(self, stdout: IO[bytes]) -> None:
        try:
            with _asking_aws():
                super().operate(stdout)
        finally:
            self._finish()

    # Files

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        """S3 is read with this runner's credentials and endpoint.

        Its rows stay in their bucket, which may be better guarded than the temporary one.
        """
        found: list[Any] = []
        for item in inputs:
            if _on_s3(item):
                found += [replace(file, in_place=True) for file in remote.remote_files(self.store, item)]
            else:
                found.append(item)
        return expand(found)

    def uri_of(self, file: File) -> str | None:
        return file.uri if isinstance(file, remote.RemoteFile) and _on_s3(file.uri) else None

    def remote_folder(self) -> S3Folder | None:
        if not self.output_folder or not remote.is_uri(self.output_folder):
            return None
        if not _on_s3(self.output_folder):
            raise OutputError("With -r emr, --output-dir is an s3:// folder or a local one.")
        return S3Folder(Prefix(self.store.client, self.output_folder), self._scratch)

    def upload(self, folder: Path) -> None:
        self._send({path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()})

    def read(self, folder: str) -> IO[bytes]:
        return self._scratch.read(self._scratch.parts(self._name(folder)))

    def _send(self, paths: dict[str, Path]) -> None:
        if not self._scratch_used:  # upload nothing that we may not remove again
            self._scratch.write("trial", b"")
            self._scratch.purge()
            self._scratch_used = True
        self._scratch.upload(paths)

    def _name(self, uri: str) -> str:
        return uri.removeprefix(f"{self.scratch}/")

    # Steps

    def submit(self, notes_folder: str, progress: Progress) -> Counter[str]:
        job = f"{notes_folder.rpartition('/')[0]}/job"
        self._send_job(self._name(job), f"{notes_folder}/log")
        self._scratch.write(f"{self._name(notes_folder)}/begun", b"")  # S3 has no empty folders
        self.cluster_id = self.cluster_id or self._start_cluster()
        command = {"Jar": "command-runner.jar", "Args": ["bash", "-c", STEP.format(job=shlex.quote(f"{job}/"))]}
        step = {"Name": self.step["jobconf"]["mapreduce.job.name"], "HadoopJarStep": command}
        self._step_running = True
        added = self._emr.add_job_flow_steps(JobFlowId=self.cluster_id, Steps=[step | {"ActionOnFailure": "CONTINUE"}])
        status = self._wait_for(added["StepIds"][0], progress)
        self._step_running = status["State"] not in ("COMPLETED", "FAILED")
        noted = self._scratch.names(f"{self._name(notes_folder)}/")
        if status["State"] != "COMPLETED":
            raise self._failure(status, noted)
        counted = [name for name in noted if "/counts-" in name and name[-1].isdigit()]
        if not counted:
            raise EmrError(f"A step on {self.cluster_id} ended, but its tasks left no counts in {notes_folder}.")
        with self._scratch.read(counted) as stream:
            counts = task_status.read_counts(stream.read())
        self._step_counters[-1] = {task_status.COUNTER_GROUP: dict(counts)}
        return counts

    def _send_job(self, folder: str, log_uri: str) -> None:
        links = [self.shipped(path, name) for name, path in self.shipped_files().items() if not remote.is_uri(path)]
        self._send({f"{folder}/{link.name}": link for link in links})
        arguments = ["-D", "mapreduce.job.credentials.json=credentials.json", *self.streaming_arguments()]
        script = SCRIPT.format(arguments=shlex.join(arguments), log=shlex.quote(log_uri))
        self._scratch.write(f"{folder}/step.sh", script.encode())
        self._scratch.write(f"{folder}/credentials.json", json.dumps({"spsv": self.credential}).encode())

    def _wait_for(self, step_id: str, progress: Progress) -> dict[str, Any]:
        while True:
            status = self._emr.describe_step(ClusterId=self.cluster_id, StepId=step_id)["Step"]["Status"]
            cluster = self._cluster_status()["State"]
            if status["State"] in STEP_ENDED or cluster in CLUSTER_ENDED:
                return status
            progress.show(f"the cluster is {cluster.lower()}")
            time.sleep(self.options["check_cluster_every"])

    def _failure(self, status: dict[str, Any], noted: list[str]) -> SpsvError:
        """The error for a failed step: that of the most retried task, else Hadoop's, else EMR's."""
        if errors := [name for name in noted if "/error-" in name and name[-1].isdigit()]:
            with self._scratch.read([max(errors, key=lambda name: int(name.rpartition("_")[2]))]) as note:
                return task_status.read_error(note.read())
        with self._scratch.read([name for name in noted if name.endswith("/log")]) as hadoop_log:
            found = next(filter(None, (REASON.search(line.decode(errors="replace")) for line in hadoop_log)), None)
        cluster = self._cluster_status()
        ending = cluster["State"].startswith("TERMINAT") and cluster.get("StateChangeReason", {}).get("Message")
        reason = ending or (found and found[1]) or status.get("FailureDetails", {}).get("Message") or status["State"]
        logs = f"{self.options['cloud_log_dir']}{self.cluster_id}/"
        return EmrError(f"A step on EMR's {self.cluster_id} failed: {reason.strip()}\nIts logs go to {logs}.")

    # The cluster

    @cached_property
    def _emr(self) -> Any:
        return self.make_emr_client()

    def _cluster_status(self) -> dict[str, Any]:
        return self._emr.describe_cluster(ClusterId=self.cluster_id)["Cluster"]["Status"]

    def _start_cluster(self) -> str:
        self._send({self._name(uri): Path(path) for path, uri in self.bootstrap_files().items()})
        request = {
            "Tags": [{"Key": key, "Value": value} for key, value in self.options["tags"].items()],
            "AutoTerminationPolicy": {"IdleTimeout": int(self.options["max_mins_idle"] * 60)},  # should the driver die
            **self.cluster_request(),
        }
        request["Instances"]["KeepJobFlowAliveWhenNoSteps"] = True
        cluster = self._emr.run_job_flow(**request)["JobFlowId"]
        self.say(f"Started the EMR cluster {cluster}.")
        return cluster

    def _finish(self) -> None:
        """End the cluster and empty the temporary folder, whatever `--cleanup` says."""
        if self.cluster_id:
            _attempt(
                lambda: self._emr.terminate_job_flows(JobFlowIds=[self.cluster_id]),
                f"The cluster may still be running: aws emr terminate-clusters --cluster-ids {self.cluster_id}",
            )
        if self._scratch_used:
            _attempt(self._purge, f"Raw data and a key may be left in {self.scratch}/: remove it.")

    def _purge(self) -> None:
        self._scratch.purge()
        if self._step_running:
            self.say("Waiting for the cluster to end, because its tasks may still write to S3.")
            deadline = time.monotonic() + ENDING_SECONDS
            while (state := self._cluster_status()["State"]) not in CLUSTER_ENDED:
                if time.monotonic() > deadline:
                    raise EmrError(f"The cluster {self.cluster_id} is still {state.lower()}.")
                time.sleep(self.options["check_cluster_every"])
            self._scratch.purge()

    def cleanup(self, mode: Sequence[str] | None = None) -> None:
        """Only local files remain for mrjob to clean."""
        super().cleanup(["LOCAL_TMP" if {"ALL", "TMP", "LOCAL_TMP"} & set(self.cleanup_mode(mode)) else "NONE"])

    # What mrjob asks for as it builds its requests

    def check_options(self, options: dict[str, Any]) -> None:
        if lacking := [name for name in REQUIRED if not options[name]]:
            raise EmrError(f"-r emr needs {_flags(lacking)}. Give them as flags, or in an mrjob.conf with -c.")
        options["region"] = options["region"] or _users_region()
        if not _on_s3(options["cloud_tmp_dir"]):
            raise EmrError("--cloud-tmp-dir must be an s3:// folder.")
        check_folder_name("--cloud-tmp-dir", options["cloud_tmp_dir"])
        _check_release(options)
        if refused := [name for name in UNSUPPORTED if options[name]]:
            raise EmrError(
                f"-r emr starts and ends a cluster of its own, and does not take {_flags(refused)}. "
                "For a cluster that you keep, run -r hadoop on its primary node."
            )

    def python_installation(self) -> list[list[str]]:
        if self._packed or self.options["bootstrap_python"] is False:
            return []
        return [
            [f"command -v python{PYTHON} || sudo dnf install -y python{PYTHON}"],
            [f"sudo python{PYTHON} -m venv {VENV}"],
            [f"sudo {VENV}/bin/pip install --only-binary :all: {shlex.join(packing.requirements(PYTHON))}"],
        ]

    def shipped_as(self, path: str, name: str) -> str:
        return path if remote.is_uri(path) else self.shipped(path, name).name  # beside step.sh


@contextmanager
def _asking_aws() -> Iterator[None]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise EmrError(f"A request to AWS failed: {error}") from None


def _check_release(options: dict[str, Any]) -> None:
    """Of the three ways to name a release, mrjob follows the first that is given."""
    named = options["extra_cluster_params"].get("ReleaseLabel") or options["release_label"] or options["image_version"]
    if tuple(map(int, re.findall(r"\d+", named))) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        raise EmrError(
            f"-r emr needs EMR {oldest} or later, not {named}. Give --release-label emr-{DEFAULTS['image_version']}."
        )


def _users_region() -> str:
    """As the `aws` command finds it. boto3 itself does not read AWS_REGION."""
    import boto3

    with _asking_aws():
        if region := os.environ.get("AWS_REGION") or boto3.Session().region_name:
            return region
    raise EmrError("-r emr needs the region that the data may go to. Give --region, or set one with `aws configure`.")


def _attempt(clean: Callable[[], object], otherwise: str) -> None:
    """Run `clean`, and only warn if it fails, so that other cleanup goes on and the run's own error is not hidden."""
    try:
        with _asking_aws():
            clean()
    except SpsvError as error:
        log.warning("%s\n%s", error, otherwise)


def _on_s3(item: object) -> bool:
    return isinstance(item, str) and item.startswith("s3://")


def _flags(names: Sequence[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)
