"""AWS on loopback: a moto server, and a thread that plays the part of EMR's primary node, which moto leaves out."""

import logging
import threading
from contextlib import contextmanager

import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.emr.models import emr_backends
from moto.emr.responses import ElasticMapReduceResponse
from moto.server import ThreadedMotoServer

from tests.mr.support import KEY, PLANTED, ROOT

REGION = "us-east-1"


@contextmanager
def aws_server():
    """The server's address. Meanwhile every AWS client of this process and its children goes there."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    settings |= {"DEFAULT_REGION": REGION, "CONFIG_FILE": "/dev/null", "SHARED_CREDENTIALS_FILE": "/dev/null"}
    settings |= {f"ENDPOINT_URL{service}": endpoint for service in ("", "_S3", "_EMR", "_EC2", "_IAM", "_STS")}
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in ("PROFILE", "REGION", "SESSION_TOKEN", "IGNORE_CONFIGURED_ENDPOINT_URLS"):
                patch.delenv(f"AWS_{name}", raising=False)
            for name, value in settings.items():
                patch.setenv(f"AWS_{name}", value)
            yield endpoint
    finally:
        server.stop()


class Account:
    """A versioned bucket, and the clusters that one test starts. `on_step(cluster, step)` returns its last state."""

    def __init__(self, endpoint, bucket, monkeypatch):
        self.s3 = boto3.Session().client("s3", endpoint_url=endpoint)
        self.bucket, self.uri = bucket, f"s3://{bucket}"
        self.s3.create_bucket(Bucket=bucket)
        self.s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
        self.flags = ["-r", "emr", "-c", ROOT / "hadoop/mrjob.conf", "--cloud-tmp-dir", f"{self.uri}/tmp"]
        self.flags += ["--check-cluster-every", "0.2"]
        self.flags += [f"--{service}-endpoint={endpoint}" for service in ("s3", "emr", "ec2", "iam")]
        self.on_step = None
        self.requests = []  # of RunJobFlow, part of which moto forgets
        self._backend = emr_backends[DEFAULT_ACCOUNT_ID][REGION]
        self._backend.clusters.clear()
        run_job_flow = ElasticMapReduceResponse.run_job_flow

        def noting(response):
            self.requests.append(response._get_params())
            return run_job_flow(response)

        monkeypatch.setattr(ElasticMapReduceResponse, "run_job_flow", noting)

    @property
    def clusters(self):
        return list(self._backend.clusters.values())

    @contextmanager
    def running_steps(self):
        stop, faults = threading.Event(), []

        def work():
            while not stop.wait(0.05):
                for cluster in self.clusters:
                    for step in [step for step in cluster.steps if step.state in ("PENDING", "RUNNING")]:
                        try:
                            step.state = self.on_step(cluster, step)
                        except Exception as fault:
                            faults.append(fault)
                            step.state = "FAILED"

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
        assert faults == []

    def put(self, key, data):
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=data)
        return f"{self.uri}/{key}"

    def get(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def stored(self, prefix=""):
        """Keys, with those of deleted objects that the bucket still keeps, and unfinished uploads."""
        kept = self.s3.list_object_versions(Bucket=self.bucket, Prefix=prefix).get("Versions", [])
        begun = self.s3.list_multipart_uploads(Bucket=self.bucket, Prefix=prefix).get("Uploads", [])
        return sorted(item["Key"] for item in kept + begun)

    def assert_all_is_over(self):
        assert self.stored("tmp/") == []
        assert [cluster.state[:10] for cluster in self.clusters] == ["TERMINATED"] * len(self.requests)
        sent = repr([self.requests, [step.config for cluster in self.clusters for step in cluster.steps]])
        assert not any(secret in sent for secret in (KEY, PLANTED, "spsv-run-key"))
