"""The noise as an analyst meets it. Each of thousands of like groups is one trial."""

import math

import numpy as np
import pytest
from scipy import stats

from anonlib.privacy.zcdp import rho_for

FALSE_FAILURE = 1e-6
WARDS = 4000


def wards(size, **values):
    return {
        "ward": np.repeat(np.arange(1, WARDS + 1), size),
        **{k: np.resize(v, WARDS * size) for k, v in values.items()},
    }


def could_be(hits, rate):
    return stats.binomtest(int(hits.sum()), len(hits), rate).pvalue > FALSE_FAILURE


def covered(result, name, truth, shrink=1.0):
    value, low, high = (result[name + end] for end in ("", "_low", "_high"))
    value = value.fillna(low)  # a group that may be empty has only its interval
    return (value - (value - low) * shrink <= truth) & (truth <= value + (high - value) * shrink)


def has_variance(errors, variance):
    """By the central limit theorem; the kurtosis of Laplace noise, or of a sum of it, is at most 6."""
    tolerance = stats.norm.isf(FALSE_FAILURE / 2) * math.sqrt(5 / len(errors))
    return abs(np.mean(np.square(errors)) / variance - 1) < tolerance


@pytest.mark.parametrize(
    ("query", "truths"),
    [
        ({"count": True}, {"count": 200}),
        ({"sum": "gain"}, {"sum_gain": 6000}),
        ({"sum": "gain", "mean": "gain"}, {"sum_gain": 6000, "mean_gain": 40}),
        ({"count": True, "sum": "gain", "mean": "age"}, {"count": 200, "sum_gain": 6000, "mean_age": 25}),
    ],
)
def test_intervals_cover_95_times_in_100_and_narrower_ones_would_not(ask, query, truths):
    table = wards(200, age=[20, 30], gain=[30, 40, 50, np.nan])
    result = ask(table, by="ward", epsilon=0.3 if len(truths) == 1 else 0.8, **query)
    for name, truth in truths.items():
        assert could_be(covered(result, name, truth), 0.95), name
        assert not could_be(covered(result, name, truth, shrink=0.7), 0.95), name


@pytest.mark.parametrize(("size", "age"), [(1, 70), (5, 3), (12, 100), (30, 0)])
def test_the_mean_of_a_small_group_stays_in_range_and_is_covered(ask, size, age):
    result = ask(wards(size, age=[age]), by="ward", mean="age", epsilon=1)
    assert covered(result, "mean_age", age).sum() >= stats.binom.ppf(FALSE_FAILURE, WARDS, 0.95)
    assert not (np.diff(result[["mean_age_low", "mean_age", "mean_age_high"]], prepend=0, append=100) < 0).any()


@pytest.mark.parametrize(
    ("query", "variances"),
    [
        ({"count": True}, {"count": 1}),
        ({"sum": "gain"}, {"sum_gain": 60**2}),
        ({"count": True, "sum": "gain", "mean": "gain"}, {"count": 3, "sum_gain": 60**2 + 20**2}),
        ({"sum": "gain,age"}, {"sum_gain": 120**2, "sum_age": 200**2}),
    ],
)
def test_noise_is_what_the_bounds_and_epsilon_call_for(ask, query, variances):
    nobody = {"id": [], "ward": [], "gain": [], "age": []}
    result = ask(nobody, by="ward", epsilon=0.5, groups_per_person=2, rows_per_group=3, **query)
    for name, factor in variances.items():
        variance = 2 * (2 * 3 / 0.5) ** 2 * factor
        assert has_variance(result[name], variance), name
        assert not has_variance(result[name] * 0.8, variance), name
    assert sum(share["epsilon"] for share in result.attrs["manifest"]["noise"]) == 0.5


@pytest.mark.parametrize(("groups", "query"), [(1, {}), (3, {}), (1, {"mean": "age"})])
def test_a_person_alone_in_their_groups_shows_no_more_often_than_delta(ask, groups, query):
    towns = np.arange(60_000)
    table = {"id": towns // groups, "town": towns.astype(str), "age": 1}
    result = ask(table, by="town", epsilon=2, delta=0.01, groups_per_person=groups, **query)
    assert len(result) <= stats.binom.isf(FALSE_FAILURE, len(towns), 0.01 / groups)
    # One step lower would pass δ, so the threshold withholds no more than it must.
    manifest = result.attrs["manifest"]
    law = stats.dlaplace(1 / manifest["noise"][0]["scale"])
    assert law.sf(manifest["threshold"] - 2) <= 0.01 / groups < law.sf(manifest["threshold"] - 3)
    assert could_be(towns < len(result), law.sf(manifest["threshold"] - 2))


def test_a_gaussian_threshold_keeps_half_of_delta_for_the_noise(ask):
    towns = np.arange(100_000)
    result = ask({"id": towns // 20, "town": towns.astype(str)}, by="town", epsilon=1, delta=0.2, groups_per_person=20)
    manifest = result.attrs["manifest"]
    assert manifest["mechanism"] == "discrete Gaussian"
    assert manifest["noise"][0]["rho"] == float(rho_for(1, 0.1))
    assert len(towns) * 0.1 / 20 / 2 < len(result) <= stats.binom.isf(FALSE_FAILURE, len(towns), 0.1 / 20)


@pytest.mark.parametrize(("groups", "is_gaussian"), [(1, False), (5, False), (10, True), (200, True)])
def test_delta_buys_gaussian_noise_only_where_that_is_smaller(ask, groups, is_gaussian):
    def errors(**more):
        nobody = {"id": [], "ward": [], "age": [], "gain": []}
        return ask(nobody, by="ward", sum="age,gain", epsilon=1, groups_per_person=groups, rows_per_group=3, **more)

    result, laplace = errors(delta=1e-8), 2 * (2 * groups * 3 * 100) ** 2
    manifest = result.attrs["manifest"]
    assert (manifest["mechanism"], manifest["delta"]) == [("discrete Laplace", 0), ("discrete Gaussian", 1e-8)][
        is_gaussian
    ]
    gaussian = groups * (3 * 100) ** 2 / rho_for(1, 1e-8)  # Δ² / 2ρ, with half of ρ
    assert has_variance(result["sum_age"], min(laplace, float(gaussian)))
    assert not has_variance(result["sum_age"] * 0.8, min(laplace, float(gaussian)))
    assert could_be(covered(result, "sum_gain", 0), 0.95)


def test_gaussian_intervals_cover(ask):
    query = {"by": "ward", "count": True, "epsilon": 4, "delta": 1e-6, "groups_per_person": 20}
    for result in (ask(wards(200, age=[20, 30]), **query, mean=mean) for mean in ((), "age")):
        assert result.attrs["manifest"]["mechanism"] == "discrete Gaussian"
        assert 0.935 < covered(result, "count", 200).mean() < 0.98
    assert could_be(covered(result, "mean_age", 25), 0.95)


@pytest.mark.parametrize("ages", [[20, 30], [0, 100], [5, 40, 60, 97], [90], [0, 0, 0, 0, 0, 0, 0, 50]])
@pytest.mark.parametrize("size", [8, 240])
def test_variances_and_rates_are_covered(ask, ages, size):
    table = wards(size, age=ages, city=["A", "B", "B", None])
    result = ask(table, by="ward", count=True, mean="age", variance="age", rate="city=A", epsilon=2)
    truths = {"variance_age": np.var(ages), "mean_age": np.mean(ages), "rate_city": 1 / 3, "count": size}
    for name, truth in truths.items():
        assert covered(result, name, truth).sum() >= stats.binom.ppf(FALSE_FAILURE, WARDS, 0.95), name
        assert size == 8 or covered(result, name, truth, shrink=0.5).mean() < 0.935, name
    assert result["variance_age"].dropna().between(0, 2500).all() and result["rate_city"].dropna().between(0, 1).all()


def test_the_threshold_counts_people_and_not_rows(ask):
    table = {"id": [0] * 500 + [*range(1, 201)], "town": ["Alone"] * 500 + ["Busy"] * 200}
    assert ask(table, by="town", epsilon=1, delta=1e-9, rows_per_group=500)["town"].tolist() == ["Busy"]


@pytest.mark.parametrize("size", [2, 15, 24])
def test_counts_that_pass_the_threshold_by_luck_are_still_covered(ask, size):
    result = ask({"town": np.repeat(np.arange(10_000), size).astype(str)}, by="town", epsilon=0.2, delta=0.01)
    assert len(result) > 50
    assert covered(result, "count", size).sum() >= stats.binom.ppf(FALSE_FAILURE, len(result), 0.95)


@pytest.mark.parametrize("query", [{}, {"mean": "age"}])
def test_counts_that_make_the_top_by_luck_are_still_covered(ask, query):
    result = ask(wards(50, age=[9]), by="ward", count=True, epsilon=0.2, max_groups=200, **query)
    assert covered(result, "count", 50).sum() >= stats.binom.ppf(FALSE_FAILURE, 200, 0.95)


def test_with_no_id_declared_bounds_raise_the_noise_and_the_threshold(ask):
    towns = np.arange(4000)
    result = ask({"town": np.repeat(towns, 9).astype(str)}, by="town", epsilon=20, delta=0.01, rows_per_group=9)
    assert len(result) <= stats.binom.isf(FALSE_FAILURE, len(towns), 0.01)
    assert [share["sensitivity"] for share in result.attrs["manifest"]["noise"]] == [9, 9]


def test_max_groups_picks_by_noisy_count_alone(ask):
    table = {"ward": [7] * 300 + [9] * 200 + [11]}
    picks = [ask(table, by="ward", epsilon=1, max_groups=3, release_id=str(run))["ward"] for run in range(8)]
    assert all(len(pick) == 3 and {7, 9} < set(pick) and pick.is_monotonic_increasing for pick in picks)
    assert len({ward for pick in picks for ward in pick}) > 5  # a true third place would always go to ward 11


def test_a_repeat_agrees_but_other_data_or_another_query_shares_no_draws(ask):
    def empty_groups(ward=(1, 1), by="ward", epsilon=0.01, **query):
        return ask({"ward": ward, "bed": ward}, {"bed": bed}, by=by, epsilon=epsilon, **query)["count"][2:]

    bed = {"role": "other", "range": [1, WARDS]}
    first = empty_groups()
    assert first.equals(empty_groups())
    for change in ({"ward": (1, 2)}, {"ward": (1,)}, {"by": "bed"}, {"epsilon": 0.010001}, {"release_id": "other"}):
        assert stats.spearmanr(first, empty_groups(**change)).pvalue > FALSE_FAILURE, change
