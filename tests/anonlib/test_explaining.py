import re

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.aggregation.query import AggregateOptions
from anonlib.explaining import explain, of_aggregate, of_release, of_synth
from anonlib.policy import Policy

CITY = {"role": "quasi", "values": list("abcdef"), "epsilon": 1}
AGE = {"role": "sensitive", "range": [0, 99], "epsilon": 2, "mechanism": "optimal"}


def policy(columns, **more):
    return Policy.load({"version": 1, "columns": columns, **more})


def figure(pattern, text):
    return float(re.search(pattern + r" ([\d,.]*\d)", text)[1].replace(",", ""))


def test_it_says_what_is_released_and_what_holds():
    text = explain(policy({"Id": {"role": "id"}, "City": CITY, "Age": AGE, "Ward": {"role": "other"}}), 1000)
    for words in (
        "One row for each Id",
        "Id, and any column",
        "epsilon 3 in total",
        "at most 95.3% sure",
        "linking: Ward",
    ):
        assert words in text
    assert text.count('With mechanism = "optimal"') == 1


def test_the_errors_are_those_of_a_real_estimate():
    rng, settings = np.random.default_rng(0), policy({"City": CITY, "Age": AGE})
    table = pd.DataFrame({"City": rng.choice(list("abcdef"), 200_000), "Age": rng.integers(0, 100, 200_000)})
    release, text = anonlib.release(table, settings), explain(settings, len(table))

    def reach(name, **query):
        found = anonlib.estimate(release, **query)
        return pytest.approx((found[f"{name}_high"] - found[f"{name}_low"]).median() / 2, rel=0.1)

    assert figure("count of each value: within", text) == reach("count", by="City")
    assert figure("bin of 10: within", text) == reach("count", by="Age", bins={"Age": 10})
    assert figure("The mean: within", text) == reach("mean_Age", mean="Age")


def test_weak_settings_are_not_flattered():
    text = explain(policy({"Age": {"role": "quasi", "range": [0, 99], "epsilon": 1, "sensitivity": 5}}), 10)
    assert figure("private with epsilon", text) == pytest.approx(19.8)
    assert "practically sure" in text
    assert "no formal guarantee" in explain(policy({"Ward": {"role": "other"}}), 10)
    assert "little use" in explain(policy({"City": CITY}), 10)


def test_each_kind_of_result_has_a_gist_and_a_cost():
    settings = policy({"City": CITY})
    noised = of_release(settings, 60_000)
    assert figure("to within", noised.gist[0]) == round(figure("each value: within", str(noised)) / 100)
    assert (noised.epsilon, noised.is_mostly_noise, of_release(settings, 60).is_mostly_noise) == (1, False, True)
    assert of_release(policy({"City": CITY | {"REPLACE": True}}), 60).epsilon == 2
    synthetic = of_synth(settings, 60_000, 0.5)
    assert synthetic.gist and not synthetic.is_mostly_noise and of_synth(settings, 6, 0.5).is_mostly_noise
    assert of_aggregate(settings, 60_000, AggregateOptions("City", epsilon=1)).gist == ["count: 3"]


def test_levels_dates_and_a_budget(tmp_path):
    columns = {
        "Level": {"role": "other", "values": ["strict", "open"], "treat": "keep"},
        "Born": {"role": "quasi", "range": ["1950-01-01", "2019-12-31"], "epsilon": {"strict": 0.5, "open": 2}},
    }
    budget = {"epsilon": 5, "ledger": str(tmp_path / "ledger")}
    text = explain(policy(columns, release={"epsilon_by": "Level"}, budget=budget), 100_000)
    strict, open_ = (float(days.replace(",", "")) for days in re.findall(r"mean: within ([\d,]+) days", text))
    assert strict > 2 * open_
    assert "if all rows are strict" in text and "costs 2 of a budget of 5" in text
    assert not list(tmp_path.iterdir())
