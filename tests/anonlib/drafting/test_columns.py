"""What a column is, judged by its values whatever it is called."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import anonlib

COUNT = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def columns(rng, options=None, **more):
    table = pd.DataFrame({"Sex": rng.choice(["F", "M"], COUNT), **more})
    return tomllib.loads(anonlib.init(table, **(options or {})).text)["columns"]


@pytest.mark.parametrize("name", ["hhinc", "Lot area", "Years smoked", "Procedure delay", "day", "x"])
def test_measurements_stay_as_numbers(rng, name):
    for numbers in rng.lognormal(3, 0.6, COUNT), rng.lognormal(9, 1, COUNT).round():
        assert "range" in columns(rng, **{name: numbers})[name]


def test_ids_and_coordinates_go_under_any_name(rng):
    ids = {"a": rng.permutation(COUNT), "Total": rng.permutation(COUNT), "c": rng.integers(10**7, 10**8, COUNT)}
    assert list(columns(rng, **ids, y=rng.normal(42.3, 0.2, COUNT), x=rng.normal(-71.1, 0.2, COUNT))) == ["Sex"]


def test_answers_stay_under_the_name_of_an_identifier_and_names_do_not(rng):
    answers = {"has_email": rng.choice(["yes", "no"], COUNT), "family": rng.integers(1, 7, COUNT)}
    assert list(columns(rng, **answers, last_name=rng.choice(["stark", "snow"], COUNT))) == ["Sex", *answers]


def test_names_that_differ_only_in_their_separators_are_both_released(rng):
    table = pd.DataFrame({"Q1_1": rng.choice(["Yes", "No"], COUNT), "Q11": rng.choice(["Rent", "Own"], COUNT)})
    release = anonlib.kanon(table, anonlib.init(table, no_noise=True), 2)
    assert (set(release.Q1_1), set(release.Q11)) == ({"Yes", "No"}, {"Rent", "Own"})


@pytest.mark.parametrize("odd", ["inf", "-inf", "007", "99999999999999", "2.5", "?", ""])
def test_nine_people_change_no_columns_kind(rng, odd):
    table = {
        "a": rng.integers(20, 900, COUNT),
        "b": rng.integers(1, 9, COUNT),
        "c": np.zeros(COUNT, int),
        "Year": rng.integers(1990, 2020, COUNT),
        "Income": rng.lognormal(9, 1, COUNT).round().astype(int),
    }

    def kinds(count):
        cells = {name: [odd] * count + list(map(str, numbers[count:])) for name, numbers in table.items()}
        drafted = columns(np.random.default_rng(1), **cells)
        return {name: ("range" in keys, keys.get("step"), keys["role"]) for name, keys in drafted.items()}

    assert kinds(9) == kinds(0) and len(kinds(0)) == 6


def test_an_infinite_number_is_missing(rng):
    table = pd.DataFrame({"ratio": np.append(rng.lognormal(0, 1, COUNT), np.inf)})
    assert anonlib.kanon(table, anonlib.init(table, no_noise=True), 1).ratio.isna().sum() == 1


def test_words_that_many_have_among_numbers_are_missing(rng):
    cells = np.where(rng.random(COUNT) < 0.1, "Don't know", rng.integers(900, size=COUNT).astype(str))
    drafted = tomllib.loads(anonlib.init(pd.DataFrame({"Income": cells})).text)
    assert drafted["input"] == {"missing": ["Don't know"]} and drafted["columns"]["Income"]["blank"]


def test_step_is_the_datas_own_precision(rng):
    found = columns(
        rng,
        cost=rng.lognormal(8, 2, COUNT).round(2),
        stata=rng.normal(70, 9, COUNT).round(1).astype(np.float32).astype(float),
        unrounded=rng.normal(26, 4, COUNT),
        tiny=rng.lognormal(-9, 0.1, COUNT),
        amount=rng.lognormal(20, 1, COUNT).round(2),  # cents would be too many steps
    )
    assert [keys.get("step", 1) for keys in found.values()][1:] == [0.01, 0.1, 0.001, 1e-8, 100]


@pytest.mark.parametrize("seed", range(3))
def test_a_range_holds_enough_of_a_long_tail_for_the_mean(seed):
    rng = np.random.default_rng(seed)
    costs = rng.lognormal(5.5, 1.5, COUNT).round(2)
    assert costs.clip(*columns(rng, cost=costs)["cost"]["range"]).mean() > 0.98 * costs.mean()
