"""Whole releases, measured here in plain Python: by neither the search nor the checker."""

import itertools
import math
import os
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tomlkit

import anonlib
from anonlib.anonymity import KanonOptions, job, method, regions, run_kanon, sampling
from anonlib.anonymity.demands import Unattainable
from anonlib.engine.local import LocalExecutor
from anonlib.errors import InputError, PolicyError
from anonlib.io.writers import OutputFile
from anonlib.policy import Policy
from anonlib.privacy.criteria import CheckFailed
from anonlib.privacy.keys import Keys, write_key
from anonlib.util import threads

JOBS = [["nurse", "care"], ["doctor", "care"], ["clerk", "office"], ["lawyer", "office"], ["pilot", "air"]]
TOWNS = ["Ulm", "a|b", "{c}", "d\\e", "Pau", "Goa"]
COLUMNS = {
    "age": {"role": "quasi", "range": [0, 99]},
    "kg": {"role": "quasi", "range": [-2, 10.2], "step": 0.5},
    "day": {"role": "quasi", "range": ["2020-01-01", "2020-12-31"], "step": 7},
    "job": {"role": "quasi", "hierarchy": JOBS},
    "town": {"role": "quasi", "values": TOWNS},
    "note": {"role": "quasi"},
    "illness": {"role": "sensitive", "values": ["flu", "gout", "cold"]},
    "pay": {"role": "sensitive", "range": [0, 9]},
    "who": {"role": "id"},
    "row": {"role": "other"},
}
QUASI = [name for name, column in COLUMNS.items() if column["role"] == "quasi"]


def policy(*names, **changed):
    """One with an id keeps every row."""
    columns = {name: COLUMNS[name] for name in (*names, "row")} | changed
    return {"version": 1, "columns": columns, "release": {"rows_per_person": 10**6} if "who" in columns else {}}


def table(rows, seed=0, gaps=0.05):
    rng = np.random.default_rng(seed)
    age = rng.integers(100, size=rows)
    frame = pd.DataFrame(
        {
            "age": age.astype(float),
            "kg": rng.uniform(-2, 10.2, rows).round(1),
            "day": (np.datetime64("2020-01-01") + rng.integers(366, size=rows)).astype(str),
            "job": rng.choice([path[0] for path in JOBS], rows),
            "town": rng.choice(TOWNS, rows),
            "note": rng.choice(list("wxyz"), rows),
            "illness": np.where(rng.random(rows) < age / 100, "gout", rng.choice(["flu", "cold"], rows)),
            "pay": np.minimum(age // 20 + rng.integers(6, size=rows), 9),
        }
    )
    frame[QUASI] = frame[QUASI].mask(rng.random((rows, len(QUASI))) < gaps)
    return frame.assign(who=(rng.random(rows) ** 2 * rows / 3).astype(int), row=np.arange(rows))


def beside(release, original):
    """The release, and the original rows in its order."""
    rows = release["row"].astype(int)
    assert sorted(rows) == list(range(len(original)))
    return release.astype(object).where(release.notna(), ""), original.iloc[rows].reset_index(drop=True)


def covers(cell, value, name):
    members = [cell]
    if cell.startswith("{") and cell not in TOWNS:
        members = [re.sub(r"\\(.)", r"\1", m) for m in re.findall(r"((?:\\.|[^|\\])*)\|", cell[1:-1] + "|")]
    if cell == "*" or pd.isna(value):
        return cell == "*" or "" in members
    if "range" in COLUMNS[name]:
        ends = [end if name == "day" else float(end) for end in members[0].split("..")]
        return ends[0] <= value <= ends[-1]
    return value in members or [value, cell] in JOBS


def classes(release, true):
    return [rows for _, rows in true.groupby([release[name] for name in QUASI if name in release])]


def diverse(rows, name, person, l):  # noqa: E741
    holders = [set(people) for _, people in rows.groupby(name)[person]]
    return any(  # Hall's condition
        all(len(set().union(*some)) >= n for n in range(1, l + 1) for some in itertools.combinations(chosen, n))
        for chosen in itertools.combinations(holders, l)
    )


def shares(cells, whole):
    counts = Counter(cells)
    return np.array([counts[value] / len(cells) for value in sorted(set(whole))])


@pytest.mark.parametrize("people", [False, True])
@pytest.mark.parametrize(
    ("quasi", "criteria", "count"),
    [
        (["age", "job"], {"k": 4}, None),
        (["job"], {"k": 40, "l": 3}, 3),
        (QUASI, {"k": 3, "l": 2}, 4),
        (["kg", "day"], {"k": 2}, 6),
        (["age", "town"], {"k": 3, "entropy": 0.6}, 5),
        (["age", "job", "note"], {"k": 5, "t": 0.15, "l": 2}, 4),
        (QUASI, {"k": 1}, None),
    ],
)
def test_criteria_hold_and_cells_cover_their_values(quasi, criteria, count, people):
    original = table(500, seed=len(quasi))
    rules = policy(*quasi, "illness", "pay", *["who"] * people)
    release, true = beside(anonlib.kanon(original, rules, **criteria, regions=count), original)
    assert list(release) == [name for name in original if name in rules["columns"] and name != "who"]
    assert release["illness"].fillna("").tolist() == true["illness"].fillna("").tolist()
    for name in quasi:
        assert all(covers(cell, value, name) for cell, value in zip(release[name], true[name], strict=True)), name
    person = "who" if people else "row"
    for rows in classes(release, true):
        assert rows[person].nunique() >= criteria["k"]
        for name in ("illness", "pay") if len(criteria) > 1 else ():
            ours, whole = shares(rows[name], true[name]), shares(true[name], true[name])
            assert "l" not in criteria or diverse(rows, name, person, criteria["l"])
            assert -sum(p * math.log(p) for p in ours if p) / math.log(len(whole)) >= criteria.get("entropy", 0) - 1e-9
            moved = abs(ours - whole).sum() / 2 if name == "illness" else abs((ours - whole).cumsum()).sum() / 9
            assert moved <= criteria.get("t", 1) + 1e-9


@pytest.mark.parametrize(
    ("name", "values", "cell"),
    [
        ("age", [20, 29], "20..29"),
        ("age", [7, 7], "7"),
        ("age", [0, 99], "*"),
        ("age", [120, 95], "95..99"),
        ("age", [20, None], "{20|}"),
        ("age", [None, None], ""),
        ("kg", [-0.3, -0.3], "-0.5..0.0"),
        ("kg", [10.1, 10], "10.0..10.2"),
        ("day", ["2020-01-02", "2020-01-08"], "2020-01-01..2020-01-08"),
        ("job", ["nurse", "doctor"], "care"),
        ("job", ["nurse", None], "*"),
        ("town", ["Pau", "a|b"], r"{a\|b|Pau}"),
        ("town", TOWNS, "*"),
        ("note", ["z", "x", None], "{x|z|}"),
    ],
)
def test_a_class_is_spelled_as_its_smallest_cover(name, values, cell):
    original = pd.DataFrame({name: values, "row": range(len(values))})
    release, _ = beside(anonlib.kanon(original, policy(name), len(values)), original)
    assert set(release[name]) == {cell}


@pytest.mark.parametrize("names", [QUASI, ["kg"]])
@pytest.mark.parametrize("file", ["out.csv", "out.parquet"])
def test_awkward_cells_pass_the_check_as_written(tmp_path, names, file):
    columns = {name: COLUMNS[name] for name in [*names, "who"]}
    with LocalExecutor(OutputFile(tmp_path / file)) as executor:
        outcome = run_kanon(
            executor,
            [table(300, gaps=0.2)],
            Policy.load(policy("who") | {"columns": columns}),
            Keys.make(),
            KanonOptions(3),
        )
    assert outcome.manifest["rows"] == 300 and not outcome.manifest["check"]["unreadable_cells"]


def test_clamping_is_reported(summary):
    anonlib.kanon(pd.DataFrame({"age": [120, 95], "row": [0, 1]}), policy("age"), 2)
    assert "age: 1 of its cells were outside the range" in summary()


def test_neither_order_nor_ties_follow_the_input():
    """Under a random order a rank correlation is within 6 standard errors, but for 2e-9 of runs."""
    original = table(3000).sort_values("age").assign(row=range(3000))
    release, true = beside(anonlib.kanon(original, policy("age", "job"), 7), original)
    assert abs(np.corrcoef(true["row"], range(3000))[0, 1]) < 6 / math.sqrt(3000)
    same = pd.DataFrame({"age": [50] * 3000 + [51], "row": range(3001)})
    first, second = (anonlib.kanon(same, policy("age"), 20).query("age == '50..51'")["row"] for _ in range(2))
    assert len(first) <= 21 and set(first) != set(second)


def test_a_key_repeats_a_release_whatever_the_order_of_columns(tmp_path):
    (tmp_path / "key").write_text("ab" * 32)
    original, keys = table(400), {"key_file": tmp_path / "key", "release_id": "one"}
    first, second = (anonlib.kanon(t, policy(*QUASI), 5, **keys) for t in (original, original.iloc[:, ::-1]))
    assert first.astype(str).equals(second[first.columns].astype(str))


def test_weights_say_what_to_keep():
    def losses(weight):
        rules = policy("age", "kg", age=COLUMNS["age"] | {"weight": weight})
        return anonlib.kanon(table(1000, gaps=0), rules, 10).attrs["manifest"]["check"]["ncp_by_column"]

    even, weighted = losses(1), losses(10)
    assert weighted["age"] < even["age"] / 2 and weighted["kg"] > even["kg"]


@pytest.fixture
def searches(monkeypatch):
    """The units in each search, with regions and piles of 1,000 rows."""
    sizes, partition = [], method.partition
    monkeypatch.setattr(method, "partition", lambda problem, rng: sizes.append(len(problem)) or partition(problem, rng))
    monkeypatch.setattr(job, "PILE_ROWS", 1000)
    monkeypatch.setattr(regions, "_SMALL_REGION_ROWS", 1000)
    return sizes


@pytest.mark.parametrize("one_person", [False, True])
def test_skew_neither_swells_a_search_nor_spoils_the_other_rows(searches, one_person):
    original = table(20_000, gaps=0).assign(who=range(20_000))
    original.loc[2000:, ["age", "job", "who"]] = 40, "nurse", -1
    rules = policy("age", "job", *["who"] * one_person)
    release, true = beside(anonlib.kanon(original, rules, 5), original)
    assert max(searches) <= 1500
    assert min(rows["who" if one_person else "row"].nunique() for rows in classes(release, true)) >= 5
    assert (release["job"] == true["job"])[true["row"] < 2000].mean() > 0.9
    if one_person:  # their rows pass through piles, and come out shuffled all the same
        theirs = true["row"][true["who"] == -1]
        assert abs(np.corrcoef(theirs, range(len(theirs)))[0, 1]) < 6 / math.sqrt(len(theirs))


def test_a_region_that_misses_t_in_truth_joins_its_neighbour(monkeypatch):
    """Here the sample is taken to allow every cut."""
    split = regions.split
    monkeypatch.setattr(regions, "split", lambda *arguments: split(*arguments[:-1]))
    release = anonlib.kanon(table(1500), policy("age", "illness"), 2, t=0.25, regions=10)
    assert release.attrs["manifest"]["check"]["t"] <= 0.25 + 1e-9


def test_treatments_come_before_the_grouping():
    original = table(300, gaps=0).assign(who=range(300), zip=lambda t: (10_000 + 37 * t["row"]).astype(str))
    rules = policy(
        zip={"role": "quasi", "treat": "truncate", "length": 2},
        job=COLUMNS["job"] | {"treat": "generalise", "level": 1},
        illness={"role": "sensitive", "treat": "truncate", "length": 1},
        pay=COLUMNS["pay"] | {"treat": "slice"},
        who={"role": "id", "treat": "pseudonym"},
    )
    result = anonlib.kanon(original, rules | {"release": {}}, 4, l=2)
    release, true = beside(result, original)
    assert all(zip_[:2] in cell and zip_ not in cell for cell, zip_ in zip(release["zip"], true["zip"], strict=True))
    assert set(release["job"]) <= {"care", "office", "air", "*"}
    assert release["illness"].tolist() == true["illness"].str[0].tolist()
    assert sorted(release["pay"]) == sorted(true["pay"]) and (release["pay"] != true["pay"]).mean() > 0.5
    assert release["who"].str.fullmatch("[0-9a-f]{32}").all()
    assert release.groupby(["zip", "job"])[["who", "illness", "pay"]].nunique().min().ge([4, 2, 2]).all()
    assert "link each row to other tables" in result.attrs["manifest"]["guarantee"]


def test_epsilons_add_no_noise_and_are_not_claimed(summary):
    original = table(200, gaps=0)
    result = anonlib.kanon(original, policy(age=COLUMNS["age"] | {"epsilon": 0.1}), 1)
    release, true = beside(result, original)
    assert release["age"].astype(float).equals(true["age"])
    assert result.attrs["manifest"]["epsilon"] is None and "No noise was added" in summary()


def test_the_papers_method_runs_in_the_same_jobs():
    result = anonlib.kanon(table(300), policy(*QUASI, "illness", "who"), 4, l=2, method="paper", clean=False, regions=2)
    release, true = beside(result, table(300))
    assert min(rows["who"].nunique() for rows in classes(release, true)) >= 4
    assert result.attrs["manifest"]["method"] == "paper"


def test_a_mostly_suppressed_release_says_so(summary):
    for k, expected in (150, True), (2, False):
        manifest = anonlib.kanon(table(200), policy("age", "job"), k).attrs["manifest"]
        assert manifest["mostly_suppressed"] == ("mostly suppressed" in summary()) == expected


@pytest.mark.parametrize(
    ("change", "names", "options", "error", "message"),
    [
        ({}, [], {"k": 61}, Unattainable, "holds 60 rows"),
        ({"who": [1, 2] * 30}, ["who"], {"k": 3}, Unattainable, "holds 2 people"),
        ({}, ["illness"], {"k": 2, "l": 4}, Unattainable, '"illness", the whole table has only 3'),
        (
            {"who": [0, 0, *range(1, 59)], "illness": ["flu", "gout", *["cold"] * 58]},
            ["illness", "who"],
            {"k": 2, "l": 3},
            Unattainable,
            "only 2 different values from different people",
        ),
        ({"illness": ["flu"] * 59 + ["gout"]}, ["illness"], {"k": 2, "entropy": 0.5}, Unattainable, "only 0.122"),
        ({}, [], {"k": 2, "t": 0.2}, PolicyError, 't needs a column with role = "sensitive"'),
        ({}, ["illness"], {"k": 2, "t": -1}, PolicyError, "at least 0 and at most 1"),
        ({}, [], {"k": 0}, PolicyError, "whole number"),
        ({}, [], {"k": 2, "epsilon": 1}, PolicyError, "options of the method paper"),
        ({}, [], {"k": 2, "regions": 0}, PolicyError, "regions"),
        ({"job": "spy"}, [], {"k": 2}, InputError, "Add it to the hierarchy"),
    ],
)
def test_the_impossible_is_refused_before_the_search(searches, change, names, options, error, message):
    with pytest.raises(error, match=message):
        anonlib.kanon(table(60).assign(**change), policy("age", "job", *names), **options)
    assert not searches


@pytest.mark.parametrize("names", [[], ["who"]])
@pytest.mark.parametrize("illness", [COLUMNS["illness"], {"role": "sensitive"}, {"role": "sensitive", "range": [0, 9]}])
@pytest.mark.parametrize("asked", [{"l": 2}, {"entropy": 0.5}, {"l": 2, "t": 0.9}, {"l": 2, "method": "paper"}])
def test_an_empty_cell_is_no_diversity(names, illness, asked):
    """Each age by itself holds one value and empty cells."""
    original = table(600, gaps=0).assign(who=range(600), age=lambda t: t["row"] // 20)
    values = np.array([1, 2] if "range" in illness else ["flu", "gout"], object)
    original["illness"] = np.where(original["row"] % 3, values[original["age"] % 2], None)
    rules = policy("age", *names, illness=illness)
    release, true = beside(anonlib.kanon(original, rules, 5, regions=3, **asked), original)
    assert len(found := classes(release, true)) > 3 and all(rows["illness"].nunique() == 2 for rows in found)
    report = anonlib.check(original, rules)
    assert (report["l"], report["entropy"]) == (1, 0)
    assert anonlib.check(original.assign(illness=original["illness"].where(original["age"] > 0)), rules)["l"] == 0
    with pytest.raises(Unattainable):
        anonlib.kanon(original[original["age"] % 2 == 0], rules, 5, **asked)


def test_an_other_column_that_relies_on_its_epsilon_is_generalised():
    rules = policy("age", town=COLUMNS["town"] | {"role": "other", "epsilon": 1})
    release = anonlib.kanon(original := table(400, gaps=0), rules, 8)
    assert release.groupby(["age", "town"]).size().min() >= 8
    assert release.attrs["manifest"]["columns"]["town"]["role"] == "quasi"
    assert anonlib.check(original, rules)["quasi"] == ["age", "town"]


def test_a_rare_value_is_never_missed_by_the_sample(searches, monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_SAMPLE_PER_REGION", 1)
    original = table(8000).assign(illness=["gout"] + ["flu"] * 7999)
    assert anonlib.kanon(original, policy("age", "illness"), 2, l=2).attrs["manifest"]["check"]["l"] == 2


def test_a_table_without_rows_is_refused():
    with pytest.raises(Unattainable, match="holds 0 rows"):
        anonlib.kanon(table(9).iloc[:0], policy("age", "illness"), 2, l=2, t=0.5)


@pytest.mark.parametrize("names", [[], ["who"]])
def test_a_faulty_search_publishes_nothing(monkeypatch, names):
    def by_age(problem, rng):
        return np.unique(problem.codes[0], return_inverse=True)[1]

    monkeypatch.setattr(method, "partition", by_age)
    original = pd.DataFrame({"age": [1, 1, 1, 2, 2, 2], "who": [1, 1, 1, 2, 3, 4], "row": range(6)})
    with pytest.raises(CheckFailed):
        anonlib.kanon(original, policy("age", *names), 2 if names else 4)


def test_a_search_in_another_process_gives_the_same_release(monkeypatch, tmp_path):
    (tmp_path / "key").write_text("ab" * 32)
    monkeypatch.setattr(threads, "cores", lambda: 2)
    options = {"k": 5, "l": 2, "regions": 3, "key_file": tmp_path / "key", "release_id": "one"}
    here = anonlib.kanon(original := table(900), policy("age", "kg", "job", "illness"), **options)
    monkeypatch.setattr(method, "LEAST_UNITS_FOR_A_PROCESS", 1)
    monkeypatch.setattr("anonlib.anonymity.search.partition.repair", None)  # this process can no longer search
    assert anonlib.kanon(original, policy("age", "kg", "job", "illness"), **options).equals(here)


def test_a_key_gives_the_same_classes_on_another_kind_of_processor(spsv, tmp_path):
    """NumPy picks its sorts by the processor, and they order ties differently. Two releases could be intersected."""
    table(1500).to_csv(path := tmp_path / "t.csv", index=False)
    (rules := tmp_path / "p.toml").write_text(tomlkit.dumps(policy("age", "job", "town", "who")))
    write_key(key := tmp_path / "k.key")
    command = ["kanon", "--policy", rules, "--key-file", key, "--release-id", "one", "-k", 20, path]
    extensions = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ()))
    assert spsv(*command).stdout == spsv(*command, env=os.environ | {"NPY_DISABLE_CPU_FEATURES": extensions}).stdout
