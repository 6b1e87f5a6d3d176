"""The audits among the cases in `../shared/tools/make_cases.py`, run from `spsv init` on as a user would."""

import importlib.util
import json
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import tomlkit

from mr import cli

# What must single people out in each. None is a release that must not fail.
CASES = {
    "copies": "copy",
    "near_copies": "copy",
    "rare_copies": "copy",
    "repeated_rows": "row",
    "constant_shift": "row",
    "row_order": "position",
    "hashed_id": "identifier",
    "one_untrue_column": "row",
    "linked_visits": "pseudonym",
    "derived_column": "row",
    "fresh_numbers": None,
    "wide_strangers": None,
}


@pytest.fixture(scope="module")
def make_cases(shared):
    specification = importlib.util.spec_from_file_location("make_cases", shared / "tools/make_cases.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def run(command):
    """Run one line of a case. `spsv` runs in this process, which saves its imports."""
    name, *words = shlex.split(command)
    if name != "spsv":
        subprocess.run(command, shell=True, check=True)
    else:
        cli.main(["--output" if word == ">" else word for word in words])


def test_the_suite_holds_every_case(make_cases):
    assert {name for name in make_cases.CASES if name.startswith("audit_")} == {f"audit_{name}" for name in CASES}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_right(make_cases, name, seed, tmp_path, monkeypatch):
    commands = make_cases.write(f"audit_{name}", tmp_path / name, seed)
    monkeypatch.chdir(tmp_path / name)
    for command in commands:
        run(command)
    if name == "derived_column":  # the draft must not keep the column, and a release that does keep it must fail
        assert pd.read_csv("r.csv", dtype=str).bmi.value_counts().min() >= 11
        policy = tomlkit.parse(Path("p.toml").read_text())
        policy["columns"]["bmi"].update(role="sensitive", step=0.000001)
        Path("p.toml").write_text(tomlkit.dumps(policy))
        for command in commands[1:]:
            run(command)
    report = json.loads((tmp_path / name / "a/report.json").read_text())
    verdict = report["verdict"]
    assert (verdict["status"], verdict["picked_out_by"]) == ("fail" if CASES[name] else "unproven", CASES[name])
    if name == "wide_strangers":
        assert report["attacks"]["membership"]["low"] == 0
