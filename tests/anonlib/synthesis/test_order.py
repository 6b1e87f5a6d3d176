"""Pairs of columns in which one value is never above the other."""

import numpy as np
import pandas as pd
import pytest

import anonlib

pytestmark = pytest.mark.filterwarnings("ignore:The table is too small", "ignore:The distribution of these")


def nights(table):
    return (pd.to_datetime(table["discharged"]) - pd.to_datetime(table["admitted"])).dt.days


def test_an_order_is_found_and_its_difference_is_kept(stays, synth, summary):
    made = synth(*stays, epsilon=1)
    assert "admitted <= discharged" in summary()
    assert nights(made).min() >= 0 and nights(made).median() in (3, 4, 5)
    assert nights(made).mean() == pytest.approx(5, abs=1)


@pytest.mark.parametrize("epsilon", [0.01, 1000])
def test_a_stated_chain_holds_even_where_the_data_breaks_it(synth, epsilon):
    table = pd.DataFrame(np.random.default_rng(0).integers(100, size=(2000, 3)), columns=[*"abc"])
    columns = dict.fromkeys("abc", {"role": "quasi", "range": [0, 99]})
    made = synth(table, {"version": 1, "columns": columns, "synth": {"order": [[*"abc"]]}}, epsilon=epsilon, rows=2000)
    assert ((made["a"] <= made["b"]) & (made["b"] <= made["c"])).all()
    assert all(pair["stated"] for pair in made.attrs["manifest"]["order"])


def test_an_order_that_many_people_break_is_not_imposed(synth):
    random = np.random.default_rng(0)
    before = random.integers(60, 100, 20_000)
    table = pd.DataFrame({"before": before, "after": before + random.integers(-1, 9, len(before))})
    columns = dict.fromkeys(table, {"role": "quasi", "range": [0, 200]})
    assert synth(table, {"version": 1, "columns": columns}, epsilon=1).attrs["manifest"]["order"] == []


def test_an_order_holds_beside_empty_cells(synth):
    random = np.random.default_rng(0)
    age = random.integers(1, 90, 20_000)
    table = pd.DataFrame({"age": age, "onset": np.where(random.random(len(age)) < 0.2, random.integers(age), np.nan)})
    columns = dict.fromkeys(table, {"role": "quasi", "range": [0, 99], "blank": True})
    made = synth(table, {"version": 1, "columns": columns}, epsilon=10)
    assert not (made["onset"] > made["age"]).any() and made["onset"].notna().mean() == pytest.approx(0.2, abs=0.02)
    assert made["onset"].mean() == pytest.approx(table["onset"].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (["admitted", "discharged"], "lists of two columns"),
        ([["admitted", "sex"]], 'names "sex"'),
        ([["admitted", "cost"]], "only one is a date"),
        ([["admitted", "discharged"], ["discharged", "admitted"]], "before itself"),
    ],
)
def test_a_bad_chain_is_refused(stays, order, message):
    with pytest.raises(anonlib.PolicyError, match=message):
        anonlib.Policy.load(stays[1] | {"synth": {"order": order}})


def test_an_order_between_different_units_does_not_distort_them(synth):
    """Only people over 15 have a blood pressure, so it happens to be below their age in months."""
    random = np.random.default_rng(0)
    months = random.integers(900, size=20_000)
    pressure = np.where(months > 180, random.normal(120, 10, len(months)).round(), np.nan)
    columns = dict.fromkeys(("months", "pressure"), {"role": "quasi", "range": [0, 999], "blank": True})
    made = synth(pd.DataFrame({"months": months, "pressure": pressure}), {"version": 1, "columns": columns}, epsilon=1)
    assert made.attrs["manifest"]["order"] == [] and (made["pressure"] < 70).mean() < 0.002
    assert (made["pressure"] > made["months"]).mean() < 0.01


def test_a_column_with_an_order_keeps_its_own_zeros(synth):
    random = np.random.default_rng(0)
    loan = random.integers(1000, 40_000, 10_000)
    table = pd.DataFrame({"loan": loan, "balance": (loan - random.integers(500, size=len(loan))) * (loan % 20 > 0)})
    columns = dict.fromkeys(table, {"role": "quasi", "range": [0, 50_000]})
    made = synth(table, {"version": 1, "columns": columns}, epsilon=10)
    assert (made["balance"] <= made["loan"]).all()
    assert (made["balance"] == 0).mean() == pytest.approx((table["balance"] == 0).mean(), abs=0.005)
