"""What the report says a release is still good for."""

import re

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.errors import PolicyError

ROWS = 5000
COLUMNS = {
    "age": {"role": "quasi", "range": [20, 79]},
    "race": {"role": "quasi", "values": ["a", "b", "c"]},
    "ill": {"role": "sensitive", "values": ["no", "yes"]},
    "cost": {"role": "sensitive", "range": [-100, 400]},
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    age, race = rng.integers(20, 80, ROWS), rng.choice(["a", "b", "c"], ROWS, p=[0.7, 0.26, 0.04])
    odds = np.exp(-1 + (age - age.mean()) / age.std() + 0.8 * (race == "b"))
    ill = np.where(rng.random(ROWS) < odds / (1 + odds), "yes", "no")
    return pd.DataFrame(
        {"age": age, "race": race, "ill": ill, "cost": rng.integers(100, size=ROWS) + 50 * (race == "b")}
    )


def audit(table, release, outcome):
    return anonlib.audit(table, release, {"version": 1, "columns": COLUMNS}, outcome=outcome, targets=1000)


def terms(report):
    return {term["value"] or term["column"]: term for term in report["utility"]["regression"]["terms"]}


def test_coefficients_are_the_true_ones_and_an_erased_group_is_named(table):
    low = table.age // 5 * 5
    release = table.assign(age=low.astype(str) + ".." + (low + 4).astype(str), race=table.race.replace({"c": "*"}))
    report = audit(table, release, "ill")
    for name, true in (("age", 1), ("b", 0.8)):
        term = terms(report)[name]
        assert abs(term["original"] - true) < 2 * term["margin"] < 0.4 and term["clear"] and term["kept"]
    assert [(group["value"], group["kept"]) for group in report["utility"]["small_groups"]] == [("c", 0)]
    assert "race c (0% kept)" in report.summary() and not report["utility"]["useless"]


def test_a_number_gets_a_linear_regression(table):
    report = audit(table, table, "cost")
    assert terms(report)["b"]["original"] == pytest.approx(50 / table.cost.std(), abs=2 * terms(report)["b"]["margin"])
    assert report["utility"]["small_groups"][0]["kept"] == 1


def test_a_release_that_loses_the_outcome_is_useless(table):
    report = audit(table, table.assign(ill=table.ill.sample(frac=1, random_state=0).to_numpy()), "ill")
    assert report["utility"]["useless"] and not terms(report)["age"]["kept"]


def test_an_unknown_outcome_is_refused(table):
    with pytest.raises(PolicyError, match="outcome="):
        audit(table, table, "height")


def test_a_mean_of_a_class_is_not_taken_for_a_true_value(table):
    policy = {"version": 1, "columns": COLUMNS}
    ranges, means = (
        audit(table, anonlib.kanon(table, policy, k=400, microaggregate=one), "ill") for one in (False, True)
    )
    assert 0.5 < means["utility"]["information_loss"] / ranges["utility"]["information_loss"] < 2


@pytest.mark.parametrize("options", [{}, {"bands": True}])
def test_kanon_and_the_audit_give_one_figure_for_the_loss(town, options):
    people, policy = town.people(1000, 0), town.policy()
    policy["columns"]["age"]["weight"] = 3
    release = anonlib.kanon(people, policy, 20, **options)
    ncp = anonlib.manifest_of(release)["check"]["ncp"]
    for audited in (release, pd.DataFrame(release.to_dict())):  # with its manifest, and as another tool's
        loss = anonlib.audit(people, audited, policy, targets=50)["utility"]["information_loss"]
        assert 100 * loss == pytest.approx(ncp, abs=0.005)


def test_a_column_that_was_shuffled_apart_is_lost(table):
    release = table.assign(race=table.race.sample(frac=1, random_state=0).to_numpy()).sample(frac=1, random_state=1)
    report = audit(table, release, None)
    assert {column["name"]: column["loss"] for column in report["columns"]} == {
        "age": 0,
        "race": 1,
        "ill": 0,
        "cost": 0,
    }
    assert report["utility"]["information_loss"] == 0.5


def test_a_clamped_column_is_not_called_exact(table):
    policy = {"version": 1, "columns": {name: entry | {"treat": "keep"} for name, entry in COLUMNS.items()}}
    policy["columns"]["age"]["range"] = [20, 70]
    report = anonlib.audit(table, anonlib.release(table, policy), policy, targets=50)
    assert [column["name"] for column in report["columns"] if "exact" not in column["done"]] == ["age"]


def test_the_report_says_what_always_holds_in_the_original_and_not_in_the_release():
    def stays(seed, is_real):
        rng = np.random.default_rng(seed)
        start, other = np.datetime64("2021-01-01") + rng.integers(1000, size=(2, 2000))
        code, label = rng.integers(3, size=(2, 2000))
        end, label = (start + rng.integers(9, size=2000), code) if is_real else (other, label)
        return pd.DataFrame({"out": end, "in": start, "code": code, "label": np.array(list("abc"))[label]})

    columns = {"in": {"role": "quasi"}, "out": {"role": "quasi"}, "label": {"role": "sensitive"}}
    policy = {"version": 1, "columns": columns | {"code": {"role": "quasi", "values": ["0", "1", "2"]}}}
    sound, broken = (anonlib.audit(stays(0, True), stays(1, is_real), policy, targets=50) for is_real in (True, False))
    assert not sound["utility"]["broken_rules"]
    assert [(rule["columns"], round(rule["share"], 1)) for rule in broken["utility"]["broken_rules"]] == [
        (["label", "code"], 0.7),
        (["in", "out"], 0.5),
    ]
    assert '"in" is after "out" in' in broken.summary()


def test_an_effect_that_is_not_clear_is_not_called_clear(table):
    report = audit(table, table.sample(frac=1, random_state=0), "cost")
    rows = re.findall(r"(-?[\d.]+) ± ([\d.]+)</td>.*?>(not clear|clear, [a-z ]+)<", report.html(), re.S)
    assert {said for _, _, said in rows} == {"not clear", "clear, and kept"}
    assert all((abs(float(effect)) > float(margin)) == said.startswith("clear") for effect, margin, said in rows)
