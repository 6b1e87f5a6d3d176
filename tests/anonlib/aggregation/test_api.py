import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.errors import InputError, PolicyError

TABLE = {"id": [1, 1, 2], "city": ["A", "A", "B"], "age": [10, 500, None]}

VISITS = {"id": np.arange(50_000) // 10, "city": np.tile(["A", "B"], 25_000), "age": np.arange(50_000) % 91}
WITH_OTHER = {"city": {"role": "quasi", "values": ["A", "B"], "other": "Rest"}}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        *(({"epsilon": bad}, "epsilon") for bad in (0, -1, float("nan"), float("inf"), None, "1", 1e-12)),
        *(({"delta": bad}, "delta= must be") for bad in (-1e-9, 1, float("nan"))),
        ({"groups_per_person": 0}, "groups_per_person"),
        ({"rows_per_group": 1.5}, "rows_per_group"),
        ({"max_groups": 0}, "max_groups"),
        ({"by": "town"}, "pass delta="),
        ({"by": "town", "delta": 0}, "pass delta="),
        ({"by": "id", "delta": 1e-9}, "names the person"),
        ({"by": "ward,age,gain"}, "32,724,000 groups"),
        ({"by": "cty"}, 'no column "cty"'),
        ({"sum": "city"}, "needs numbers"),
        ({"by": "count", "columns": {"count": {"role": "other", "range": [0, 1]}}}, 'two columns named "count"'),
        ({"columns": {"age": {"role": "quasi", "range": [5, 5]}}}, "min-range should be smaller than max-range"),
        ({"columns": {"age": {"role": "quasi", "range": [9, 5]}}}, "min-range should be smaller than max-range"),
    ],
)
def test_a_bad_query_names_its_cause(ask, query, message):
    with pytest.raises(PolicyError, match=message):
        ask(TABLE, **query)


def test_rows_left_out_are_warned_of_and_stay_out_of_the_manifest(policy, ask, summary):
    with pytest.warns(UserWarning, match="left out 1 row "):
        anonlib.aggregate(pd.DataFrame(TABLE), policy(), "city", mean="age", epsilon=1)
    assert "age: 1 of its cells were outside the range" in summary()
    assert "age: 1 value missing" in summary()
    tables = TABLE, {"id": [5], "city": ["C"], "age": [101]}
    of_the_result = {"created": None, "checksum": None}
    first, second = (ask(table, by="city", mean="age").attrs["manifest"] | of_the_result for table in tables)
    assert first == second


def test_arrow_in_gives_arrow_out_with_the_documented_columns(policy):
    result = anonlib.aggregate(
        pa.table(TABLE), policy(), ["CITY"], count=True, sum=["age"], mean="age", epsilon=1, rows_per_group=2
    )
    figures = [figure + end for figure in ("count", "sum_age", "mean_age") for end in ("", "_low", "_high")]
    assert result.column_names == ["city", *figures]


def test_delta_is_not_spent_where_groups_are_public(ask):
    result = ask(TABLE, by="city", delta=1e-6)
    assert (len(result), result.attrs["manifest"]["delta"]) == (3, 0)


def test_a_key_and_a_release_id_give_the_figures_that_they_always_have(tmp_path):
    (tmp_path / "key").write_text("ab" * 32)
    policy = {"version": 1, "columns": {"age": {"role": "quasi", "range": [0, 99]}}}
    table, keys = pd.DataFrame({"age": range(100)}), {"key_file": tmp_path / "key", "release_id": "one"}
    result = anonlib.aggregate(table, policy, count=True, sum="age", epsilon=0.1, **keys)
    assert (result["count"][0], result["sum_age"][0]) == (87, 4820)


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
