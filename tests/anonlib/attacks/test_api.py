"""`anonlib.audit`: its verdict, its figures and its refusals."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.attacks import ATTACKS, AttackOptions, Auditor, advise
from anonlib.attacks.counting.count import Count
from anonlib.attacks.result import Result
from anonlib.attacks.tables.population import read_population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.verdict import ON_INDIVIDUALS, verdict
from anonlib.errors import SpsvError
from anonlib.io.writers import write_table
from anonlib.policy import Policy


@pytest.fixture(scope="module")
def original(town):
    return town.people(600, 0)


@pytest.fixture(scope="module")
def control(town):
    return town.people(600, 1)


def test_a_k_anonymous_release(town, original, control, tmp_path):
    release = anonlib.kanon(pa.Table.from_pandas(original), town.policy(epsilon=1), 5)
    report = anonlib.audit(original, release, town.policy(epsilon=1), control=control, out=tmp_path / "new" / "out")
    assert json.loads((tmp_path / "new/out/report.json").read_text()) == report
    assert sorted(path.name for path in (tmp_path / "new/out").iterdir()) == ["report.html", "report.json"]
    for attack in report["attacks"].values():
        assert 0 <= attack["low"] <= attack["risk"] <= attack["high"] <= 1
        assert attack["risk"] < attack["before"] and 0 <= attack["unaided"] <= 1
    assert report["baseline"] == "control" and report["smallest_class"] == 5
    assert "at least 5" in report["guarantee"]
    assert not report["notes"] and not any("noise" in column["done"] for column in report["columns"])
    assert 0 < report["utility"]["information_loss"] < 0.5


def test_the_papers_figures_on_a_table_that_can_be_counted_by_hand():
    original = pd.DataFrame({"town": ["a"] * 60 + ["b"] * 40, "ill": ["no"] * 70 + ["yes"] * 30})
    policy = {"version": 1, "columns": {"town": {"role": "quasi"}, "ill": {"role": "sensitive"}}}
    rules = {"version": 1, "rule": [{"if": {"town": "b"}, "then": {"ill": value}} for value in ("yes", "no")]}
    report = anonlib.audit(original, original, policy, synthetic=original[40:], rules=rules)
    attacks, (common, rare) = report["attacks"], report["rules"]["list"]
    assert common["d_risk"] == {"original": 0.75, "release": 0.75, "synthetic": 0.75}
    assert (common["people"], common["support_difference"], common["recovered"]) == (30, 20, 1)
    assert set(rare) == {"if", "then"}  # it is true of ten people
    assert attacks["prediction"]["details"]["columns"] == [
        {"column": "ill", "classes": 2, "zero_diverse_classes": 1, "coverage": 0.6, "accuracy": 1}
    ]
    assert [(g["value"], g["status"], g["found_in_synthetic"]) for g in attacks["group"]["details"]["dominant"]] == [
        ("a", "super-major", False),
        ("b", "major", False),
    ]
    assert attacks["reidentification"]["details"]["partitions"]["non_violating"]["success"] == pytest.approx(
        0.02, abs=1e-3
    )
    assert report["baseline"] == "synthetic" and "stand-ins" in report.summary()


def test_columns_that_should_not_be_there_count_as_known(town, original, control):
    named, other = (
        table.assign(name=[f"{tag}{i}" for i in table.index]) for table, tag in ((original, "p"), (control, "q"))
    )
    release = named.assign(age="*", sex="*", job="*", ward="*")
    for policy in (town.policy(), town.policy(name={"role": "id"})):
        report = anonlib.audit(named, release, policy, control=other)
        assert report["attacks"]["reidentification"]["risk"] > 0.9 and 'Remove "name"' in report["advice"][0]


def test_a_manifest_that_the_cells_belie_is_not_quoted(town, original, control):
    skewed = original.assign(sex="F")
    forged = skewed.copy()
    forged.attrs = anonlib.release(skewed, town.policy(epsilon=1)).attrs
    report = anonlib.audit(skewed, forged, town.policy(epsilon=1), control=control)
    assert report["guarantee"] == "" and '"sex"' in report["notes"][0] and not report.passed


def test_an_attack_that_cannot_run_fails_the_audit(town, original, control):
    report = anonlib.audit(
        original, town.people(600, 2), town.policy(illness={"role": "other"}), control=control, max_risk=1
    )
    assert report["verdict"]["status"] == "incomplete" and not report.passed
    assert report["attacks"]["inference"]["risk"] == 1 and "sensitive" in report["attacks"]["inference"]["error"]
    assert "Could not run" in report.html()


@pytest.mark.parametrize(
    ("result", "with_control", "with_stand_ins"),
    [
        ((0.05, 0.02, 0.089), "pass", "pass"),
        ((0.05, 0, 0.1), "unproven", "unproven"),
        ((0.12, 0.05, 0.2), "fail", "unproven"),
        ((0.2, 0.1, 0.3), "fail", "fail"),
    ],
)
def test_the_verdict_follows_the_bounds_of_attacks_on_individuals(
    town, original, control, result, with_control, with_stand_ins
):
    results = {name: Result(0, 0, 0.01) if name in ON_INDIVIDUALS else Result(1, 1, 1) for name in ATTACKS}
    results["membership"] = Result(*result)
    population = read_population(Policy.load(town.policy()), original, control)
    release = ParsedRelease.exact(population, population.original.rows)

    def status(count, **changes):
        return verdict(results, count, release, replace(population, **changes), 0.09)["status"]

    assert (status(Count()), status(Count(), control=None)) == (with_control, with_stand_ins)
    assert status(Count(), recipient="controlled") == "pass"
    assert status(Count(1, "row"), recipient="controlled") == "fail"


def test_a_sample_that_leaves_the_verdict_open_is_enlarged(town, original, control, monkeypatch):
    monkeypatch.setattr("anonlib.attacks.auditor.DEFAULT_TARGETS", 100)
    monkeypatch.setattr("anonlib.attacks.auditor.MIN_TARGETS", 100)
    for max_risk, targets in ((0.9, 100), (0.01, 400)):
        report = anonlib.audit(original, town.people(600, 2), town.policy(), control=control, max_risk=max_risk)
        assert report["attacks"]["inference"]["targets"] == targets


def test_a_closer_look_reuses_links_without_changing_them(town, original, control, monkeypatch):
    monkeypatch.setattr("anonlib.attacks.auditor.DEFAULT_TARGETS", 100)
    monkeypatch.setattr("anonlib.attacks.auditor.MIN_TARGETS", 100)
    population = read_population(Policy.load(town.policy()), original, control)
    auditor, release = (
        Auditor(population, AttackOptions(), print),
        ParsedRelease.exact(population, population.original.rows),
    )
    fresh = auditor.context(release, scale=4)
    reused = replace(fresh, earlier=auditor.context(release))
    assert reused.matches[0].links.presence == pytest.approx(fresh.matches[0].links.presence, abs=0.02)


def test_noise_is_read_as_the_manifest_gives_it(town, original, control):
    report = anonlib.audit(original, anonlib.release(original, town.policy(0.5)), town.policy(9), control=control)
    assert {column["done"] for column in report["columns"]} == {"optimal noise, ε = 0.5"}


@pytest.mark.parametrize("released_rows", [1, 20])
def test_the_smallest_and_dullest_tables(town, original, released_rows):
    table = original[:20].assign(sex="F", illness=None, ward=None)
    report = anonlib.audit(table, table[:released_rows], town.policy())
    assert not report.passed and "nan" not in report.html().replace("nant", "")


def test_a_saved_generator_gives_the_attacker_the_same_knowledge(town, original, control, tmp_path):
    first, again = (
        anonlib.audit(original, control, town.policy(), control=town.people(100, 3), **{key: tmp_path / "g.npz"})
        for key in ("save_generator", "load_generator")
    )
    assert again["background"] == first["background"] == {"kind": "cart", "rows": 600}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"release": t.add_prefix("new ")}, 'no column "age", nor any other'),
        (lambda t: {"release": t[:0]}, "no rows"),
        (lambda t: {"release": t.assign(job="secret label")}, 'Column "job" holds released cells'),
        (lambda t: {"original": t[:5]}, "fewer than 20 people"),
        (lambda t: {"control": t[:200]}, "also in the original"),
        (lambda t: {"max_risk": float("nan")}, "max_risk="),
        (lambda t: {"generator": "ctgan", "synthetic": t}, "not two of these"),
        (lambda t: {"rules": {"version": 1, "rule": [{"if": {"job": "king"}, "then": {"sex": "F"}}]}}, 'rule 1.*"job"'),
        (lambda t: {"policy": {"version": 1, "columns": {"age": {"role": "other"}}}}, "quasi"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(town, original, tmp_path, change, message):
    arguments = {"original": original, "release": original, "policy": town.policy(), "out": tmp_path / "out"}
    with pytest.raises(SpsvError, match=message) as refusal:
        anonlib.audit(**arguments | change(original))
    assert "secret label" not in str(refusal.value) and not list(tmp_path.iterdir())


def test_a_release_is_read_under_the_domains_that_were_chosen_for_it(town, tmp_path):
    """It leaves out a column, and has other lists than the draft. A saved generator still suits another release.

    With 500 targets, the synthetic table's risk is measured as about 3%, and its interval reaches 5 points higher. That
    spans the default limit in about half of the draws, and a fixed `targets` forbids a larger sample. So the limit is
    set far above it.
    """
    table = town.people(6000, 0).assign(pet=[f"pet {i % 300}" for i in range(6000)])
    policy = town.policy(1, pet={"role": "quasi", "values": sorted(set(table.pet)), "epsilon": 1})
    policy["columns"] = {name: entry | {"REPLACE": True} for name, entry in policy["columns"].items()}
    options = {"recipient": "controlled", "targets": 500, "max_risk": 0.3}
    for release, use in ((anonlib.release(table, policy), "save"), (anonlib.synth(table, policy, epsilon=1), "load")):
        report = anonlib.audit(table, release, policy, **options, **{f"{use}_generator": tmp_path / "g.npz"})
        assert "pet" not in release and report["columns"][-1]["done"] == "left out"
        assert report["verdict"]["reason"] == "privacy" and not report["notes"]
        assert report["total_epsilon"] == (6 if use == "save" else 1)


def test_the_column_that_numbers_synthetic_copies_is_explained_only_by_a_matching_manifest(town, original, tmp_path):
    release = anonlib.synth(pa.Table.from_pandas(original), town.policy(), epsilon=3, copies=3)
    write_table(release, path := tmp_path / "r.csv", anonlib.manifest_of(release))
    for audited in (release, path):
        report = anonlib.audit(original, audited, town.policy(), targets=200, max_risk=0.9)
        assert report["verdict"]["reason"] == "privacy" and report["rows"] == release.num_rows and not report["notes"]
        assert "copy" not in [column["name"] for column in report["columns"]]
    path.write_text(path.read_text().replace("\n1,", "\n2,", 1))
    report = anonlib.audit(original, path, town.policy(), targets=200, max_risk=0.9)
    assert not report.passed and report["verdict"]["unexplained"] == ["copy"]


def test_the_advice_for_a_wide_interval_works_when_followed(town, tmp_path):
    table, policy = town.people(6000, 0), town.policy(1)
    (tmp_path / "key").write_text("ab" * 32)
    release = anonlib.release(table, policy, key_file=tmp_path / "key", release_id="a")
    report = anonlib.audit(table, release, policy, recipient="controlled", max_risk=0.02, targets=40)
    advised = int(re.fullmatch(r"Attack more people, with targets=(\d+)\.", report["advice"][0])[1])
    assert anonlib.audit(table, release, policy, recipient="controlled", max_risk=0.02, targets=advised).passed


@pytest.mark.parametrize(("people", "margin", "is_small"), [(100_001, 0.004, False), (300, 0.07, True)])
def test_only_a_small_table_is_called_small(town, original, control, people, margin, is_small):
    """Everyone was attacked, and an interval still ends just above the limit."""
    report = anonlib.audit(original, control, town.policy(), control=town.people(600, 2), targets=20)
    report |= {"people": people, "targets": people, "control_people": people}
    report["verdict"].update(risk=0.091 - margin, high=0.091, doubts=[{"kind": "interval", "columns": []}])
    report["verdict"].update(status="unproven", passed=False, succeeded=[], people_at_risk=0)
    (step,) = advise(report)
    assert ("too few" in step) == is_small and ("near the limit" in step) != is_small


def test_the_report_names_the_file(town, original, tmp_path):
    release = anonlib.kanon(pa.Table.from_pandas(original), town.policy(), 5)
    write_table(release, path := tmp_path / "r.csv", manifest := anonlib.manifest_of(release))
    report = anonlib.audit(original, path, town.policy(), targets=50)
    content = path.read_bytes()
    named = [str(path)], len(content), hashlib.sha256(content).hexdigest(), manifest["release_id"]
    assert tuple(report["release"].values()) == named
    assert all(text in report.html() for text in ("r.csv", f"{len(content):,} bytes", *named[2:]))


def test_a_generator_that_version_1_saved_opens_although_its_shifted_date_has_no_range():
    folder = Path(__file__).parents[2] / "stored/v1/generator"
    table, policy = folder / "table.csv", folder / "policy.toml"
    report = anonlib.audit(table, anonlib.release(table, policy), policy, load_generator=folder / "generator.npz")
    assert report["background"] == {"kind": "cart", "rows": 60}


def test_columns_whose_names_differ_only_in_punctuation_keep_their_own_domains(town):
    table = town.people(2000, 0).rename(columns={"sex": "Q3_1", "ward": "Q31"})
    columns = town.policy()["columns"]
    policy = {"version": 1, "columns": {"Q3_1": columns["sex"], "Q31": columns["ward"], "illness": columns["illness"]}}
    for kept in (policy["columns"], ["Q3_1", "illness"]):
        release = anonlib.kanon(table, policy | {"columns": {name: policy["columns"][name] for name in kept}}, 11)
        assert anonlib.audit(table, release, policy, recipient="controlled", targets=500).passed
