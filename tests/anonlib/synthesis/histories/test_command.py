"""`spsv synth --linked`, from the drafts of `spsv init --linked` to the audit of each table."""

import json
from pathlib import Path

import pandas as pd
import pytest

import anonlib

INPUTS = ["patients.csv", "visits.csv"]
SYNTH = ["synth", "--linked", "--policy", "policies", "--epsilon", "3", *INPUTS]
REPEATABLY = ["--key-file", "key", "--release-id", "one"]


@pytest.fixture(scope="module")
def folder(clinic, spsv, tmp_path_factory):
    """With the real tables, their drafted policies, and `synthetic`."""
    folder = tmp_path_factory.mktemp("linked")
    for name, table in clinic.tables(4000).items():
        table.rename(columns={"id": "patient_id", "patient": "patient_id"}).to_csv(folder / f"{name}.csv", index=False)
    (folder / "key").write_text("5eed" * 16)
    spsv("init", "--linked", "--no-noise", *INPUTS, "--output", "policies", cwd=folder)
    spsv(*SYNTH, *REPEATABLY, "--output", "synthetic", cwd=folder)
    return folder


def test_drafted_policies_give_tables_that_join_under_one_manifest(folder):
    assert sorted(path.name for path in (folder / "synthetic").iterdir()) == ["manifest.json", *INPUTS]
    patients, visits = (pd.read_csv(folder / "synthetic" / name) for name in INPUTS)
    assert list(visits) == ["patient_id", "admitted", "discharged", "ward", "insurer"]
    assert visits["patient_id"].isin(patients["patient_id"]).all() and len(visits) > len(patients) > 3800
    assert visits.groupby("patient_id")["admitted"].is_monotonic_increasing.all()
    assert (
        visits["admitted"].between("2020", "2023").mean() > 0.95 and (visits["discharged"] >= visits["admitted"]).all()
    )
    manifest = json.loads((folder / "synthetic/manifest.json").read_text())
    assert [table["rows"] for table in manifest["tables"].values()] == [len(patients), len(visits)]
    assert anonlib.manifest_of(folder / "synthetic/visits.csv")["header"] == list(visits)


def test_a_job_on_a_runner_gives_the_same_rows(folder, spsv):
    spsv(*SYNTH, *REPEATABLY, "-r", "inline", "-D", "mapreduce.job.reduces=2", "--output", "inline", cwd=folder)
    for name in INPUTS:
        assert (folder / "inline" / name).read_bytes() == (folder / "synthetic" / name).read_bytes()


@pytest.mark.parametrize("name", ["patients", "visits"])
def test_the_audit_reads_each_table(clinic, folder, name):
    others = clinic.tables(4000, seed=1)[name].rename(columns={"id": "patient_id", "patient": "patient_id"})
    others["patient_id"] += 10**6
    files = folder / f"{name}.csv", folder / f"synthetic/{name}.csv", folder / f"policies/{name}.toml"
    report = anonlib.audit(*files, control=others)
    assert (report["kind"], report["epsilon"]) == ("synth", 3) and report["verdict"]["status"] != "fail"
    # So few people may leave an interval too wide for a pass. But the audit must not doubt the keys or any column.
    assert {doubt["kind"] for doubt in report["verdict"]["doubts"]} <= {"interval"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name their folder with --output"),
        (["--output", "."], "is also an input"),
        (["--output", "new", "--outcome", "height"], "no table has a column"),
    ],
)
def test_a_refused_run_leaves_nothing(folder, spsv, flags, message):
    before = set(Path(folder).rglob("*"))
    done = spsv(*SYNTH, *flags, cwd=folder, check=False)
    assert done.returncode and message in done.stderr and set(Path(folder).rglob("*")) == before
