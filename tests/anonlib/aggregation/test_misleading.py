"""No figure misleads: sums of several rows, clamped values, empty groups, and long ranges."""

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.errors import InputError

VISITS = {"id": np.arange(50_000) // 10, "city": np.tile(["A", "B"], 25_000), "age": np.arange(50_000) % 91}
WITH_OTHER = {"city": {"role": "quasi", "values": ["A", "B"], "other": "Rest"}}


@pytest.mark.parametrize("by", [[], ["city"]])
def test_a_sum_covers_all_rows_or_names_the_flag(ask, policy, key_file, by):
    with pytest.raises(InputError, match="leave out 90.0% of the rows.*rows_per_group="):
        ask(VISITS, by=by, sum="age", epsilon=1)
    assert ask(VISITS, by=by, sum="age", rows_per_group=1)["sum_age"].sum() < VISITS["age"].sum() / 9
    of_visits = policy() | {"release": {"rows": "random"}}
    result = anonlib.aggregate(
        pd.DataFrame(VISITS), of_visits, by, sum="age", epsilon=2, key_file=key_file, release_id="a"
    )
    assert result["sum_age"].sum() == pytest.approx(VISITS["age"].sum(), rel=0.02)


@pytest.mark.parametrize("totals", [False, True])
def test_clamped_values_are_counted_beside_the_figure_where_there_clearly_are_some(ask, totals, summary):
    table = {"city": ["A"] * 3000 + ["B"] * 3000, "age": [150] * 1000 + [50] * 5000, "gain": [0] * 6000}
    result = ask(table, by="city", mean="age,gain", totals=totals, epsilon=2)
    assert result.columns[-1] == "clamped_age" and "clamped_gain" not in result
    assert result["clamped_age"][0] == pytest.approx(1000, abs=300) and result["clamped_age"][1:3].isna().all()
    assert result.attrs["manifest"]["header"] == list(result) and "clamped_age has a noisy count" in summary()


def test_the_count_of_clamped_values_has_its_share_of_the_noise(ask):
    result = ask({"ward": np.repeat(np.arange(1, 4001), 100), "age": 101}, by="ward", sum="age", epsilon=5)
    [scale] = [share["scale"] for share in result.attrs["manifest"]["noise"] if share["of"] == "clamped age"]
    assert scale == 5 and result["clamped_age"].var() == pytest.approx(2 * scale**2, rel=0.2)  # 5 standard errors


@pytest.mark.parametrize("epsilon", [1, 1000])
def test_a_group_that_may_be_empty_has_no_average(ask, epsilon):
    figures = {"mean": "age", "variance": "age", "rate": "city=A", "median": "gain", "count": True}
    result = ask({"ward": [1] * 500, "city": "A", "age": 30, "gain": 5}, by="ward", epsilon=epsilon, **figures)
    averages = result[["mean_age", "variance_age", "rate_city", "median_gain"]]
    assert averages.iloc[0].notna().all() and averages.iloc[1:].notna().mean().max() <= (0.005 if epsilon == 1 else 0)


@pytest.mark.parametrize(
    "query", [{}, {"totals": True}, {"sum": "age"}, {"totals": True, "mean": "age", "count": True}]
)
def test_other_appears_only_where_people_are_in_it(ask, query):
    for rest, shown in ((0, ["A", "B"]), (400, ["A", "B", "Rest"])):
        table = {"city": ["A"] * 300 + ["B"] * 200 + ["Z"] * rest, "age": 50}
        result = ask(table, WITH_OTHER, by="city", epsilon=1, **query)
        assert result["city"].tolist() == shown + ["*"] * ("totals" in query)
        if "totals" in query:
            assert result["count"].iloc[-1] == result["count"].iloc[:-1].sum()


def test_a_long_range_does_not_blur_the_quantiles_of_amounts(ask):
    costs = np.random.default_rng(0).lognormal(5.5, 2, 200_000).round(2)
    table = pd.DataFrame({"ward": np.arange(200_000) % 2 + 1, "gain": costs})
    columns = {"gain": {"role": "sensitive", "range": [0, 10**7], "step": 0.01}}
    result = ask(table, columns, by="ward", median="gain")  # 4,000 groups leave each 256 bins
    np.testing.assert_allclose(result["median_gain"][:2], table.groupby("ward")["gain"].median(), rtol=0.1)
