"""What `-r emr` asks of AWS, and what it leaves there. No step really runs here, so no cluster is needed."""

import io
import signal
import threading

import pytest
from moto.core.responses import ActionResult

from anonlib.errors import SpsvError
from mr.job import MRRelease
from tests.mr.support import HEADER, KEY, PLANTED, Study, as_csv, finish, people


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    study.table = study.write("t.csv", as_csv(people(20)))
    return study


def release(study, *arguments):
    flags = ["--no-conf", "--local-tmp-dir", study.tmp, *study.flags, "-q", *arguments]
    with MRRelease([*map(str, flags)]).make_runner() as runner:
        runner.operate(io.BytesIO())


def failing(account, look=lambda: None):
    def on_step(cluster, step):
        look()
        return "FAILED"

    account.on_step = on_step


def job_folder(account):
    return next(key for key in account.stored("tmp/") if key.endswith("step.sh")).removesuffix("/job/step.sh")


def test_the_cluster_is_current_has_roles_and_ends_by_itself(account, study):
    failing(account)
    with pytest.raises(SpsvError, match=r"A step on EMR's j-\w+ failed"):
        release(study, *account.flags, "--cleanup-on-failure", "NONE", study.table)
    [request] = account.requests
    assert request["ReleaseLabel"] == "emr-7.13.0"
    assert (request["ServiceRole"], request["JobFlowRole"]) == ("EMR_DefaultRole_V2", "EMR_EC2_DefaultRole")
    assert request["SecurityConfiguration"] == "spsv"
    assert request["AutoTerminationPolicy"] == {"IdleTimeout": 1800}
    assert {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"} in request["Tags"]
    assert len(request["BootstrapActions"]) == 1
    account.assert_all_is_over()


KMS_RULE = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "alias/ward"}}
BARE_RULE = {"BucketKeyEnabled": True}


@pytest.mark.parametrize("rules", [None, [KMS_RULE], [BARE_RULE], [BARE_RULE, KMS_RULE]])
def test_every_upload_is_encrypted_and_none_holds_the_key_file(account, study, monkeypatch, rules):
    if rules:  # moto cannot store a rule without a default, though S3 can
        answer = ActionResult({"ServerSideEncryptionConfiguration": {"Rules": rules}})

        def get_bucket_encryption(response):
            response.data["Action"] = "GetBucketEncryption"
            return response.serialized(answer)

        monkeypatch.setattr("moto.s3.responses.S3Response.get_bucket_encryption", get_bucket_encryption)
    seen = {}
    failing(account, lambda: seen.update({key: fetch(key) for key in account.stored()}))

    def fetch(key):
        found = account.s3.get_object(Bucket=account.bucket, Key=key)
        return found["Body"].read(), (found.get("ServerSideEncryption"), found.get("SSEKMSKeyId"))

    with pytest.raises(SpsvError):
        release(study, *account.flags, study.table)
    assert {how for _, how in seen.values()} == {
        ("aws:kms", "alias/ward") if KMS_RULE in (rules or ()) else ("AES256", None)
    }
    assert not any(KEY.encode() in data or bytes.fromhex(KEY) in data for data, _ in seen.values())
    assert ["/raw/" in key for key, (data, _) in seen.items() if PLANTED.encode() in data] == [True]
    account.assert_all_is_over()


def test_inputs_on_s3_are_read_in_place_and_any_number_fits_a_step(account, study):
    for number in range(50):
        account.put(f"in/{'long' * 60}-{number}.csv", as_csv(people(1, number)))
    uploaded = []
    failing(account, lambda: uploaded.extend(account.stored("tmp/")))
    with pytest.raises(SpsvError, match="A step"):
        release(study, *account.flags, f"{account.uri}/in")
    assert uploaded
    assert not any("/raw/" in key for key in uploaded)
    assert len("".join(account.clusters[0].steps[0].args)) < 10_240
    assert len(account.stored("in/")) == 50


def test_an_input_on_s3_that_changes_is_named_as_the_cause(account, study):
    account.put("in/a.csv", as_csv(people(9)))
    failing(account, lambda: account.put("in/a.csv", as_csv(people(9)).replace(b"P1", b"Q1")))
    with pytest.raises(SpsvError, match=r"in/a\.csv changed during the run"):
        release(study, *account.flags, f"{account.uri}/in")


def test_a_failure_of_hadoop_is_told_in_its_words(account, study):
    said = b"2027-01-02 INFO mapreduce.Job: Running\n2027-01-02 ERROR streaming.StreamJob: The queue is full\n"
    failing(account, lambda: account.put(f"{job_folder(account)}/notes/log", said))
    with pytest.raises(SpsvError, match="failed: The queue is full\nIts logs go to s3://"):
        release(study, *account.flags, study.table)


def test_a_cluster_that_dies_is_reported_and_its_half_written_files_go(account, study):
    def on_step(cluster, step):
        account.s3.create_multipart_upload(Bucket=account.bucket, Key=f"{job_folder(account)}/output/part-00000")
        cluster.state, cluster.last_state_change_reason = "TERMINATED_WITH_ERRORS", "bootstrap action 1 failed"
        return "CANCELLED"

    account.on_step = on_step
    with pytest.raises(SpsvError, match="bootstrap action 1 failed"):
        release(study, *account.flags, study.table)
    account.assert_all_is_over()


def test_a_step_that_left_no_counts_is_not_taken_for_an_empty_release(account, study):
    account.on_step = lambda cluster, step: "COMPLETED"
    with pytest.raises(SpsvError, match="no counts"):
        release(study, *account.flags, "-o", f"{account.uri}/out", study.table)
    assert account.stored() == []


def test_an_interrupt_ends_the_cluster_and_leaves_nothing(account, study):
    running = threading.Event()
    account.on_step = lambda cluster, step: running.set() or "RUNNING"
    driver = study.start("mr/job.py", *account.flags, *study.flags, study.table)
    try:
        assert running.wait(300)
    finally:
        driver.send_signal(signal.SIGTERM)
    assert finish(driver, check=False).returncode == 130
    account.assert_all_is_over()
    assert list(study.tmp.iterdir()) == []


def test_what_tasks_write_while_the_cluster_ends_is_removed(account, study, monkeypatch):
    def end_slowly(cluster):
        def last_gasp():
            account.put(f"{folder}/output/part-00000", b"late")
            cluster.state = "TERMINATED_WITH_ERRORS"

        folder, cluster.state = job_folder(account), "TERMINATING"
        timers.append(threading.Timer(1, last_gasp))
        timers[0].start()

    timers = []
    monkeypatch.setattr("moto.emr.models.Cluster.terminate", end_slowly)
    account.on_step = lambda cluster, step: "INTERRUPTED"
    with pytest.raises(SpsvError, match="INTERRUPTED"):
        release(study, *account.flags, study.table)
    timers[0].join()
    account.assert_all_is_over()


def test_nothing_is_uploaded_that_could_not_be_removed(account, study):
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    account.bucket += "-locked"
    account.s3.create_bucket(Bucket=account.bucket, ObjectLockEnabledForBucket=True)
    account.s3.put_object_lock_configuration(Bucket=account.bucket, ObjectLockConfiguration=lock)
    with pytest.raises(SpsvError, match="S3 did not delete"):
        release(study, *account.flags, "--cloud-tmp-dir", f"s3://{account.bucket}/tmp", study.table)
    assert ([key.rpartition("/")[2] for key in account.stored()], account.requests) == (["trial"], [])


def test_a_refused_cluster_leaves_no_upload(account, study):
    with pytest.raises(SpsvError, match="A request to AWS failed"):
        release(study, *account.flags, "--extra-cluster-param", "NoSuchSetting=1", study.table)
    assert (account.stored(), account.clusters) == ([], [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--no-conf"], "needs --iam-service-role, --iam-instance-profile"),
        (["--cloud-tmp-dir", "/tmp"], "must be an s3:// folder"),
        (["--cloud-tmp-dir", "s3://absent/tmp"], "NoSuchBucket"),
        (["--cloud-tmp-dir", "{}/a,b"], 'cannot take ","'),
        (["--cluster-id", "j-1"], "does not take --cluster-id"),
        (["--release-label", "emr-5.36.2"], "needs EMR 7.1 or later, not emr-5.36.2"),
        (["--release-label", "emr-7.0.0"], "needs EMR 7.1 or later"),
        (["--release-label=", "--image-version", "3.11.0"], "needs EMR 7.1 or later"),
        (["--extra-cluster-param", "ReleaseLabel=emr-6.15.0"], "needs EMR 7.1 or later"),
        (["-o", "{}/in"], "is not empty"),
        (["-o", "hdfs:///out"], "an s3:// folder or a local one"),
        (["--environment", "absent.tar.gz"], "`spsv pack` writes one"),
    ],
)
def test_what_the_driver_can_see_is_refused_before_any_cluster(account, study, flags, message):
    table = account.put("in/t.csv", as_csv([], HEADER))
    with pytest.raises(SpsvError, match=message):
        release(study, *account.flags, *(flag.format(account.uri) for flag in flags), table)
    assert (account.stored(), account.requests) == (["in/t.csv"], [])


def test_a_colon_in_an_inputs_path_is_refused_before_any_cluster(account, study):
    account.put("in/at=12:00/t.csv", study.table.read_bytes())
    with pytest.raises(SpsvError, match=r"the colon in the path of s3://\S+/in/at=\*/t\.csv"):
        release(study, *account.flags, f"{account.uri}/in")
    assert (account.stored("tmp/"), account.requests) == ([], [])


def test_spsv_reads_s3_without_a_runner(account, study):
    remote = account.put("in/t.csv", study.table.read_bytes())
    assert study.spsv("release", *study.flags, remote).stdout == study.spsv("release", *study.flags, study.table).stdout


@pytest.mark.parametrize(
    ("variables", "flags", "region"),
    [
        ({"AWS_DEFAULT_REGION": "eu-central-1"}, [], "eu-central-1"),
        ({"AWS_DEFAULT_REGION": "eu-central-1", "AWS_REGION": "eu-west-3"}, [], "eu-west-3"),
        ({"AWS_DEFAULT_REGION": "eu-central-1"}, ["--region", "ap-south-1"], "ap-south-1"),
        ({}, [], None),
    ],
)
def test_the_region_is_the_users_own(account, study, monkeypatch, variables, flags, region):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    job = MRRelease([*map(str, [*study.flags, *account.flags, *flags, "--local-tmp-dir", study.tmp, study.table])])
    if region is None:
        with pytest.raises(SpsvError, match="Give --region"):
            job.make_runner()
    else:
        with job.make_runner() as runner:
            assert runner.make_emr_client().meta.region_name == runner.store.client.meta.region_name == region
