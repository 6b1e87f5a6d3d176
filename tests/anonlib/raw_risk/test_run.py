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
import pyarrow as pa
import pytest

import anonlib
from anonlib.anonymity import trial
from anonlib.errors import OutputError, PolicyError
from anonlib.raw_risk import choices, job, suda
from anonlib.util import progress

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
    counts = anonlib.risk_counts(table, policy(has_id), max_risk=0.2)
    assert len(counts) == 6 and counts.items() <= report.items()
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


@pytest.mark.parametrize("has_id", [False, True])
def test_left_out_columns_agree_with_a_plain_count(table, has_id, monkeypatch):
    monkeypatch.setattr(job, "BUCKET_ROWS", 300)
    rng, who = np.random.default_rng(1), table["who"].values if has_id else np.arange(len(table))
    more = {"zip": rng.geometric(0.05, len(table)), "<i>bed": rng.integers(2, size=len(table)), "land": "NL"}
    table = table.assign(**more, q7=[f"Name {one}" for one in who]).drop(columns=[] if has_id else "who")
    report = anonlib.risk(table, policy(has_id), max_risk=0.2)
    assert report["left_out"] == [
        {
            "name": name,
            "is_identifier": name == "q7",
            "alone": exposed(table, [name], who),
            "added": exposed(table, [*QUASI, name], who),
        }
        for name in ("q7", *more)
    ]
    together = exposed(table, [*QUASI, *more], who)
    assert report["with_left_out"] == together and report["unique"] < together["unique"] < report["people"]
    assert f"With those, {together['unique']} people are unique" in report.summary()
    assert "These matter: zip, <i>bed.\n" in report.summary() and "no other column: q7." in report.summary()
    assert f"and {together['unique']} with the columns that" in report.html() and "<i>bed" not in report.html()


def test_a_left_out_column_that_cannot_be_read_is_named(table):
    rows = pa.Table.from_pandas(table).append_column("tags", pa.array([[1]] * len(table)))
    rows = rows.append_column("twice", rows["sex"]).append_column("twice", rows["sex"])
    report = anonlib.risk(rows, policy(True))
    assert not report["left_out"] and [note.split('"')[1] for note in report["notes"]] == ["twice", "tags"]


@pytest.mark.parametrize(("max_risk", "k"), [(0.09, 11), (0.33, 3), (0.05, 20), (0.085, 12), (0.999, 2)])
def test_the_limit_is_the_audits(max_risk, k):
    table = pd.DataFrame({"x": ["enough"] * k + ["one short"] * (k - 1)})
    for measure in (anonlib.risk, anonlib.risk_counts):
        found = measure(table, {"version": 1, "columns": {"x": {"role": "quasi"}}}, max_risk=max_risk)
        assert (found["k_within_limit"], found["over_limit"]) == (k, k - 1)


def test_with_no_quasi_identifier_nobody_is_unique(table):
    counts = anonlib.risk_counts(table, {"version": 1, "columns": {"who": {"role": "id"}}})
    assert (counts["people"], counts["unique"], counts["over_limit"]) == (table["who"].nunique(), 0, 0)


@pytest.mark.parametrize(
    ("treat", "rows", "is_linked"), [("pseudonym", 5, True), ("pseudonym", 1, False), (None, 5, False)]
)
def test_no_k_is_advised_for_rows_that_a_pseudonym_links(table, treat, rows, is_linked):
    linked = policy(True) | {"release": {"rows_per_person": rows}}
    linked["columns"]["who"] |= {"treat": treat} if treat else {}
    report = anonlib.risk(table, linked)
    assert report["rows_are_linked"] == is_linked == (not report["choices"]) == ("No k brings" in report.html())
    assert ("k = 11 brings everyone" in report.summary()) != is_linked


def test_a_large_table_is_priced_on_parts_of_it_and_alike_in_every_run(monkeypatch):
    """A random sample of this size would lose about twice as much as the table."""
    monkeypatch.setattr(choices, "KS", ())
    monkeypatch.setattr(trial, "SEARCHED_CELLS", 3000)
    table = pd.DataFrame(np.random.default_rng(0).integers(1000, size=(8000, 3)), columns=list("abc"))
    ranges = {"version": 1, "columns": {name: {"role": "quasi", "range": [0, 999]} for name in table}}
    report, whole = anonlib.risk(table, ranges), anonlib.manifest_of(anonlib.kanon(table, ranges, 11))["check"]["ncp"]
    assert report == anonlib.risk(table, ranges) and report["choices_sampled"] < 0.2
    assert report["choices"][0]["ncp"] == pytest.approx(whole, rel=0.2)


def test_every_step_can_show_progress(table, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    anonlib.risk(table, policy())
    assert not capsys.readouterr().err
    anonlib.risk(table, policy(), records=tmp_path / "r.csv", progress=True)
    steps = {line.split()[0].rstrip(":") for line in capsys.readouterr().err.splitlines()}
    assert steps == {"counting", "numbering", "finding", "sampling", "pricing", "ranking", "writing"}


def test_a_wide_table_says_where_the_search_stopped(table, monkeypatch):
    monkeypatch.setattr(suda, "MOST_COMBINATIONS_TRIED", 10)
    report = anonlib.risk(table, policy())
    assert report["largest_combination_tried"] == 2 and "up to 2 columns" in report.html()


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_job_writes_the_same_counts_and_a_command_that_runs(table, tmp_path, runner, monkeypatch):
    monkeypatch.undo()  # the same ks as the command prices

    def spsv(*words):
        subprocess.run([sys.executable, "-m", "mr.cli", *words], cwd=tmp_path, check=True)

    table = table.assign(ward=np.arange(len(table)) % 3, bed=np.arange(len(table)) % 2)
    table.to_csv(tmp_path / "a $b.csv", index=False)
    (tmp_path / "p.json").write_text(json.dumps(policy(True)))
    spsv("risk", "-r", runner, "--policy", "p.json", "a $b.csv", "--out", "out", "--records", "r.csv")
    text, page = ((tmp_path / "out" / name).read_text() for name in ("report.json", "report.html"))
    report, here = json.loads(text), anonlib.risk(table, policy(True))
    assert here["left_out"] and report | {"choices": None} == here | {"choices": None}
    assert [one["ncp"] for one in report["choices"]] == [one["ncp"] for one in here["choices"]]
    assert "secret" not in text + page and "<b>" not in page and len(pd.read_csv(tmp_path / "r.csv")) == len(table)
    choice = next(one for one in report["choices"] if one["k"] == 11)
    spsv(*shlex.split(choice["command"])[1:])
    check = anonlib.manifest_of(tmp_path / "release.csv")["check"]
    assert check["k"] >= choice["k"] == 11


def test_bad_options_leave_nothing(table, tmp_path):
    table.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(PolicyError, match="max_risk="):
        anonlib.risk(path, policy(), max_risk=float("nan"), out=tmp_path / "out")
    for records in (path, tmp_path / "r.txt", tmp_path / "nowhere/r.csv"):
        with pytest.raises(OutputError):
            anonlib.risk(path, policy(), out=tmp_path / "out", records=records)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("entry", [{}, {"values": ["no", "yes"], "blank": True}])
@pytest.mark.parametrize("searched_cells", [300, 1 << 16])
def test_the_price_of_l_is_what_kanon_then_loses(entry, searched_cells, monkeypatch):
    """Two people say yes, so there can be two classes at most. Most parts of the table have neither of them."""
    monkeypatch.setattr(choices, "KS", ())
    monkeypatch.setattr(trial, "SEARCHED_CELLS", searched_cells)
    table = pd.DataFrame({"a": np.arange(2000), "rare": ["yes", "yes", None, *["no"] * 1997]})
    columns = {"a": {"role": "quasi", "range": [0, 1999]}, "rare": {"role": "sensitive", **entry}}
    ranges = {"version": 1, "columns": columns}
    [choice] = anonlib.risk(table, ranges, l=2)["choices"]
    whole = anonlib.manifest_of(anonlib.kanon(table, ranges, 11, l=2))["check"]["ncp"]
    assert choice["ncp"] == pytest.approx(whole, rel=0.2) and whole > 50 and " --l 2 " in choice["command"]
