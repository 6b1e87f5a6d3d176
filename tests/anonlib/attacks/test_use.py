"""What the report says a release is still good for."""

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
