"""What `kanon` keeps as it is under a draft never picks a person out of their class."""

import numpy as np
import pandas as pd
import pytest

import anonlib

COUNT = 1000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def people(rng, **more):
    return pd.DataFrame({"Age": rng.integers(20, 80, COUNT), "Sex": rng.choice(["F", "M"], COUNT), **more})


def roles(drafted):
    return {column.name: column.role for column in drafted.columns}


def test_the_fallback_sensitive_column_tells_nobody_apart(rng):
    table = people(rng, answer=rng.choice(["a", "b", "c"], COUNT), Total=rng.integers(10**7, 10**8, COUNT))
    table["band"] = table.Age // 10  # it would give back a part of the age
    found = roles(anonlib.init(table))
    assert (found["answer"], found["Total"], found["band"]) == ("sensitive", "quasi", "quasi")


@pytest.mark.parametrize("no_noise", [True, False])
def test_kanon_rounds_a_sensitive_amount_that_tells_people_apart(rng, no_noise):
    income = np.where(rng.random(COUNT) < 0.8, 0, rng.lognormal(10, 0.5, COUNT).round(2))
    drafted = anonlib.init(table := people(rng, Income=income), no_noise=no_noise)
    release = anonlib.kanon(table, drafted, 5)
    assert (release.Income % 100 == 0).all() and release.Income.mean() == pytest.approx(income.mean(), rel=0.02)
    step = anonlib.Policy.load(anonlib.manifest_of(release)).column("Income").domain.step
    assert step >= 100 and float(anonlib.Policy.load(drafted).column("Income").domain.step) == (
        step if no_noise else 0.01
    )


@pytest.mark.parametrize("decimals", [0, 6])
def test_a_measurement_that_gives_back_quasi_columns_is_one_of_them(rng, decimals):
    height, weight = rng.integers(150, 196, COUNT), rng.integers(50, 111, COUNT)
    table = people(rng, height=height, weight=weight, bmi=(weight / (height / 100) ** 2).round(decimals))
    table["glucose"] = (table.bmi + rng.normal(70, 5, COUNT)).round()  # related, but not computed
    table.loc[:4, "bmi"], table.loc[5:200, ["height", "bmi"]] = 999, np.nan
    found = roles(anonlib.init(table, no_noise=True))
    assert (found["bmi"], found["glucose"]) == ("quasi", "sensitive")


@pytest.mark.parametrize("keys", [{"values": ["a"]}, {"range": ["2020-01-01", "2021-01-01"]}])
def test_kanon_step_needs_a_range_of_numbers(keys):
    with pytest.raises(anonlib.PolicyError, match="kanon_step"):
        anonlib.Policy.load({"version": 1, "columns": {"x": {"role": "sensitive", "kanon_step": 5, **keys}}})
