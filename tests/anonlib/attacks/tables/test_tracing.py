"""The audit reads a released survey weight as the mean of its class, and passes no other."""

import pandas as pd
import pytest

import anonlib

ROWS = 1500
COLUMNS = {
    "age": {"role": "quasi", "range": [20, 29]},
    "sex": {"role": "quasi", "values": ["F", "M"]},
    "vote": {"role": "sensitive", "values": ["a", "b", "c"]},
    "w": {"role": "survey_weight", "range": [0, 9000]},
}
POLICY = {"version": 1, "columns": COLUMNS}


@pytest.fixture
def table(rng):
    """Its classes are large as they stand, so only a weight can make it unsafe."""
    cells = {"age": rng.integers(20, 30, ROWS), "sex": rng.choice(["F", "M"], ROWS), "vote": rng.choice([*"abc"], ROWS)}
    return pd.DataFrame(cells | {"w": rng.lognormal(7, 0.7, ROWS).round(4)})


def verdict(judge, table, release):
    return judge(table, release.sample(frac=1, random_state=0), POLICY, "controlled")


def test_class_means_pass(judge, table):
    assert judge(table, anonlib.kanon(table, POLICY, 11), POLICY, "controlled")["passed"]
    assert verdict(judge, table, table.assign(w=table.groupby(["age", "sex"]).w.transform("mean")))["passed"]
    assert verdict(judge, table, table.drop(columns="w"))["passed"]
    same = table.assign(age=20)
    assert judge(same, anonlib.kanon(same, POLICY, 11, regions=6), POLICY, "controlled")["passed"]


def test_synthetic_rows_pass_under_a_policy_with_a_weight(judge, table):
    assert judge(table, anonlib.synth(table, POLICY, epsilon=1), POLICY, "controlled")["passed"]


def test_exact_weights_fail_under_any_name(judge, table):
    for release in (table, table.rename(columns={"w": "factor"})):
        found = verdict(judge, table, release)
        assert found["status"] == "fail" and found["people_at_risk"] > 0.9 * ROWS


def test_no_weight_that_tells_of_a_person_passes(judge, table, rng):
    strata = table.assign(w=rng.choice([100, 300], ROWS))
    first = table.assign(w=table.groupby(["age", "sex"]).w.transform("first"))
    for original, release in ((strata, strata), (table, first), (table, table.assign(w=table.w.round(-3)))):
        found = verdict(judge, original, release)
        assert found["status"] == "fail" or {"kind": "weights", "columns": ["w"]} in found["doubts"]
