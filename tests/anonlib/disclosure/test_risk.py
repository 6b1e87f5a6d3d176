"""The risk report, against counts made here in plain Python."""

import json
import math
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.disclosure import choices, job, suda
from anonlib.errors import OutputError, PolicyError

QUASI = {"age": {"range": [0, 99]}, "<b>town": {"values": ["t0", "t1"], "other": "Other"}, "sex": {}, "job": {}}


def policy(has_id=False):
    columns = {name: {"role": "quasi", **entry} for name, entry in QUASI.items()}
    return {"version": 1, "columns": columns | ({"who": {"role": "id"}} if has_id else {})}


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 900
    cells = {name: rng.geometric(p, rows) - 1 for name, p in zip(QUASI, (0.25, 0.6, 0.9, 0.7), strict=True)}
    frame = pd.DataFrame(cells).assign(who=[f"secret{one}" for one in rng.integers(500, size=rows)])
    frame["<b>town"] = "t" + frame["<b>town"].astype(str)
    return pd.concat([frame, frame[:200]], ignore_index=True)


@pytest.fixture(autouse=True)
def few_choices(monkeypatch):
    monkeypatch.setattr(choices, "KS", (2, 5000))


def sizes(table, names, who):
    keys, members = list(map(tuple, table[list(names)].values)), defaultdict(set)
    for key, person in zip(keys, who, strict=True):
        members[key].add(person)
    return np.array([len(members[key]) for key in keys])


def exposed(table, names, who):
    found = sizes(table, names, who)
    return {"unique": len(set(who[found == 1])), "over_limit": len(set(who[1 / found > 0.2]))}


@pytest.mark.parametrize("has_id", [False, True])
def test_every_figure_agrees_with_a_plain_count(table, has_id, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "BUCKET_ROWS", 300)
    who = table["who"].values if has_id else np.arange(len(table))
    report = anonlib.risk(table, policy(has_id), max_risk=0.2, records=tmp_path / "r.csv")
    assert report["people"] == len(set(who)) and exposed(table, QUASI, who).items() <= report.items()
    columns = {column["name"]: column for column in report["columns"]}
    for name in QUASI:
        assert columns[name]["dropped"] == exposed(table, QUASI.keys() - {name}, who)
    assert columns["age"]["coarsened"] == exposed(table.assign(age=table["age"] // 10), QUASI, who)

    alone = {one: sizes(table, one, who) == 1 for size in range(1, 5) for one in combinations(QUASI, size)}
    minimal = {
        one: rows & ~np.any([alone[part] for part in alone if {*part} < {*one}], axis=0) for one, rows in alone.items()
    }
    people = {one: len(set(who[rows])) for one, rows in minimal.items() if rows.any()}
    assert {tuple(one["columns"]): one["people"] for one in report["combinations"]} == people
    scores, is_first = Counter(), ~table.assign(who=who).duplicated().values
    for one, rows in minimal.items():
        scores.update(dict.fromkeys([*one, "all"], (rows & is_first).sum() * math.factorial(4 - len(one))))
    for name in QUASI:
        assert columns[name]["contribution"] == pytest.approx(100 * scores[name] / scores["all"], abs=0.006)

    records = pd.read_csv(tmp_path / "r.csv")
    assert list(records["class_size"]) == list(sizes(table, QUASI, who))
    assert list(records["unique_by"].notna()) == list(records["suda"] > 0) == list(alone[tuple(QUASI)])
    assert (tmp_path / "r.csv").stat().st_mode & 0o077 == 0 and ("id" in records) == has_id


def test_a_wide_table_says_where_the_search_stopped(table, monkeypatch):
    monkeypatch.setattr(suda, "MOST_SETS", 10)
    report = anonlib.risk(table, policy())
    assert report["largest_combination_tried"] == 2 and "up to 2 columns" in report.html()


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_job_writes_the_same_counts_and_a_command_that_runs(table, tmp_path, runner):
    def spsv(*words):
        subprocess.run([sys.executable, "-m", "mr.cli", *words], cwd=tmp_path, check=True)

    table.to_csv(tmp_path / "a $b.csv", index=False)
    (tmp_path / "p.json").write_text(json.dumps(policy(True)))
    spsv("risk", "-r", runner, "--policy", "p.json", "a $b.csv", "--out", "out", "--records", "r.csv")
    text, page = ((tmp_path / "out" / name).read_text() for name in ("report.json", "report.html"))
    report, here = json.loads(text), anonlib.risk(table, policy(True))
    assert all(report[key] == here[key] for key in ("people", "unique", "over_limit", "columns", "combinations"))
    assert "secret" not in text + page and "<b>" not in page and len(pd.read_csv(tmp_path / "r.csv")) == len(table)
    choice = report["choices"][3]
    spsv(*shlex.split(choice["command"])[1:])
    check = anonlib.manifest_of(tmp_path / "release.csv")["check"]
    assert check["k"] >= choice["k"] == 12 and check["ncp"] == pytest.approx(choice["ncp"], rel=0.25)


def test_bad_options_leave_nothing(table, tmp_path):
    table.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(PolicyError, match="max_risk="):
        anonlib.risk(path, policy(), max_risk=float("nan"), out=tmp_path / "out")
    for records in (path, tmp_path / "r.txt", tmp_path / "nowhere/r.csv"):
        with pytest.raises(OutputError):
            anonlib.risk(path, policy(), out=tmp_path / "out", records=records)
    assert list(tmp_path.iterdir()) == [path]
