import datetime
import math
from decimal import Decimal

import numpy as np
import pytest
from scipy import stats

from anonlib.aggregation import quantiles
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.query import AggregateOptions
from anonlib.errors import PolicyError
from anonlib.policy import Policy

FALSE_FAILURE = 1e-6
TRIALS = 1000
WARD = {"ward": {"role": "quasi", "range": [1, TRIALS]}}


def trials(ask, ages, **query):
    table = {"ward": np.repeat(np.arange(1, TRIALS + 1), len(ages)), "age": np.tile(ages, TRIALS)}
    return ask(table, WARD, by="ward", **query)


@pytest.mark.parametrize(
    "ages",
    [
        [70],
        [3, 3, 90],
        [0] * 51 + [100] * 50,
        [10] * 52 + [95] * 49,
        np.arange(101),
        np.arange(301) // 3,
        [0] * 400 + [*range(99)],
    ],
)
@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_intervals_cover_at_least_95_times_in_100_on_small_groups_gaps_and_heaps(ask, ages, fraction):
    result = trials(ask, ages, quantile={"age": fraction}, epsilon=1)
    value, low, high = (result[f"quantile_age_{fraction}{end}"] for end in ("", "_low", "_high"))
    truth = np.quantile(ages, fraction, method="inverted_cdf")
    assert ((low <= truth) & (truth <= high)).sum() >= stats.binom.ppf(FALSE_FAILURE, TRIALS, 0.95)
    assert (value.between(low, high) | (value.isna() & (low == 0) & (high == 100))).all()


def test_a_median_is_off_by_about_one_row_and_its_interval_is_of_use(ask):
    result = trials(ask, np.arange(101), median="age", epsilon=1)
    assert 1 < np.sqrt(np.mean((result["median_age"] - 50) ** 2)) < 1.6
    assert (result["median_age_high"] - result["median_age_low"]).median() <= 32


def test_a_heap_that_holds_the_median_is_named_with_certainty(ask):
    result = ask({"age": [0] * 6000 + [*range(100)] * 40}, median="age", epsilon=1)
    assert result["median_age"].item() == result["median_age_low"].item() == 0
    assert result["median_age_high"].item() <= 4


def test_quantiles_of_tiny_groups_stay_in_order(ask):
    result = trials(ask, [20, 50, 80] * 15, quantile="age=0.75,0.25", median="age", count=True, epsilon=2).dropna()
    assert len(result) > 900
    assert (np.diff(result[["quantile_age_0.25", "median_age", "quantile_age_0.75"]]) >= 0).all()


def chances(losses, scale):
    """Of each candidate under permute-and-flip: p ∫ Π (1 - t·p') dt over the others, for t from 0 to 1."""
    passes = np.exp((losses.min() - losses) / scale)
    points, weights = np.polynomial.legendre.leggauss(64)
    failing = 1 - np.outer((points + 1) / 2, passes)
    return passes * (weights / 2 * failing.prod(axis=1) @ (1 / failing))


@pytest.mark.parametrize("fraction", ["0.5", "0.2"])
@pytest.mark.parametrize("totals", [False, True])
def test_one_person_changes_the_chance_of_any_result_by_no_more_than_epsilon(policy, fraction, totals):
    document = policy(age={"role": "quasi", "range": [0, 11]})
    query = AggregateOptions("city", epsilon=1, quantile={"age": fraction}, rows_per_group=2, totals=totals)
    plan, rng, worst = make_plan(Policy.load(document), query), np.random.default_rng(0), 0
    tables = [quantiles.scale_and_margin(plan.histograms[0], Decimal(fraction), plan, one) for one in {False, totals}]
    spent = sum(
        2 * max(Decimal(fraction), 1 - Decimal(fraction)) * 2 * quantiles.LOSS_PER_ROW / scale for scale, _ in tables
    )
    assert spent == 1  # 2Δ / scale, for a person of two rows: no ε is left unused
    for _ in range(300):
        weights = rng.integers(0, 12, (2, 12)) * (rng.random(12) < 0.3) * quantiles.BIN_WEIGHT_PER_ROW
        weights[1] = weights[0] + np.bincount([rng.integers(12)] * 2, minlength=12) * quantiles.BIN_WEIGHT_PER_ROW
        loss = 0
        for scale, margin in tables:
            first, second = (chances(row, scale) for row in quantiles.losses(weights, Decimal(fraction), scale, margin))
            loss += np.abs(np.log(first / second)).max()
        worst = max(worst, loss)
    assert 0.6 < worst <= 1 + 1e-9  # so half the noise would fail


def test_the_shares_of_every_figure_and_choice_add_up_to_epsilon(ask):
    table = {"id": [1], "city": ["A"], "age": [1], "gain": [1]}
    query = {"count": True, "variance": "age", "median": "age", "quantile": "age=0.5,0.1", "rate": "city=A,B"}
    manifest = ask(table, epsilon=3, rows_per_group="auto", **query).attrs["manifest"]
    assert [one["of"] for one in manifest["selections"]] == ["rows_per_group", "age at 0.1", "age at 0.5"]
    assert math.isclose(sum(one["epsilon"] for one in manifest["noise"] + manifest["selections"]), 3)


def test_a_long_range_is_weighed_in_bins_and_dates_stay_dates(ask):
    columns = {"age": {"role": "quasi", "range": [0, 10**7], "step": 0.01}}
    columns["gain"] = {"role": "quasi", "range": ["2020-01-01", "2020-12-31"]}
    table = {"age": np.linspace(0, 2469, 999), "gain": ["2020-03-01", "2020-05-17", "2020-06-01"] * 333}
    result = ask(table, columns, median="age,gain").iloc[0]
    assert result["median_age_low"] <= 1234.5 <= result["median_age_high"] < 1700
    assert abs(result["median_age"] - 1234.5) < 10**7 / 2**16
    assert str(result["median_gain"]).startswith(str(datetime.date(2020, 5, 17)))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"quantile": "age"}, "needs a column and a value"),
        ({"quantile": "age=25"}, "between 0 and 1"),
        ({"quantile": "age=nan"}, "between 0 and 1"),
        ({"quantile": "age=0.123456"}, "at most 4 decimals"),
        ({"median": "city"}, "needs numbers"),
        ({"variance": "town"}, "needs numbers"),
        ({"median": "id"}, "names the person"),
        ({"rate": "city=D"}, 'no value "D"'),
        ({"rate": "age=101"}, 'no value "101"'),
        ({"rate": "age=1.4"}, 'no value "1.4"'),
        ({"rate": "city="}, 'no value ""'),
        ({"rate": "town=x"}, "needs its values"),
        ({"by": "ward,age", "median": "gain"}, "at most 60,975 can be released"),
    ],
)
def test_a_figure_that_cannot_be_given_is_refused(ask, query, message):
    with pytest.raises(PolicyError, match=message):
        ask({"id": [1]}, **query)
