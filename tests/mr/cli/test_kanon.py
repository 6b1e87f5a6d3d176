import json
import subprocess
import sys
import time

import pytest

from anonlib.anonymity import band_choice, method, regions
from anonlib.util import progress
from mr.cli import main


@pytest.mark.parametrize(
    ("flags", "k", "l", "most"),
    [([], 2, 1, 1.65), ([], 10, 1, 6.9), ([], 100, 1, 18.5), (["--l", 2], 10, 2, 11.5)],
)
def test_adult_loses_little(spsv, shared, tmp_path, flags, k, l, most):  # noqa: E741
    policy, adult = shared / "policies/adult-kanon.toml", shared / "data/adult-arx/adult.csv"
    (tmp_path / "key").write_text("ab" * 32)
    keys = ["--key-file", tmp_path / "key", "--release-id", "one"]
    spsv("kanon", "--policy", policy, "-k", k, *flags, *keys, adult, "--output", tmp_path / "out.csv")
    scorer = [sys.executable, shared / "tools/score_kanon.py", policy, tmp_path / "out.csv", adult]
    score = json.loads(subprocess.run(scorer, capture_output=True, check=True).stdout)
    assert score["k"] >= k and score["l"] >= l and score["ncp"] <= most


def test_too_few_people_leave_no_output(spsv, tmp_path):
    (tmp_path / "policy.toml").write_text('version = 1\n[columns.Age]\nrole = "quasi"\nrange = [0, 99]\n')
    (tmp_path / "in.csv").write_text("Age\n20\n29\n")
    flags = ["kanon", "--policy", tmp_path / "policy.toml", tmp_path / "in.csv"]
    assert spsv(*flags, "-k", 2).stdout == "Age\n20..29\n20..29\n"
    refused = spsv(*flags, "-k", 3, "--output", tmp_path / "out.csv", check=False)
    assert refused.returncode and "holds 2 rows" in refused.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "policy.toml"]


def test_a_step_without_news_still_shows_progress(tmp_path, monkeypatch, capfd):
    def slow(function):
        return lambda *arguments: (time.sleep(0.2), function(*arguments))[1]

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(progress, "BEAT_SECONDS", 0.01)
    for module, name in ((method, "partition"), (band_choice, "banded"), (regions, "split")):
        monkeypatch.setattr(module, name, slow(getattr(module, name)))
    (tmp_path / "t.csv").write_text("age\n1\n2\n3\n4\n")
    (tmp_path / "p.toml").write_text('version = 1\ncolumns.age = {role = "quasi", range = [0, 9]}')
    assert main(["kanon", "--policy", str(tmp_path / "p.toml"), "-k", "2", "--bands", str(tmp_path / "t.csv")]) == 0
    steps = {line.split(":")[0] for line in capfd.readouterr().err.splitlines()}
    assert steps >= {"choosing bands", "cutting regions", "generalising"}
