"""Exact totals: what is counted, what one person can move, and that splits and order change nothing."""

import random
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from anonlib.aggregation import tally
from anonlib.aggregation.derive import Derivation
from anonlib.aggregation.job import AggregateJob
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.quantiles import BIN_WEIGHT_PER_ROW
from anonlib.aggregation.query import AggregateOptions
from anonlib.aggregation.tally import Tally
from anonlib.engine import packets
from anonlib.engine.job import Packet
from anonlib.errors import InputError
from anonlib.io.readers import block_of
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys

FALSE_FAILURE = 1e-6


def job_for(document, buckets=1, **query):
    policy = Policy.load(document)
    plan = make_plan(policy, AggregateOptions(**{"epsilon": 1.0} | query))
    return AggregateJob(policy, plan, Derivation.of(None, policy), Keys(bytes(32), "test"), buckets)


def partial_totals(job, table, block_rows=10**9, combiner_runs=0):
    """What reaches the last reducer, after a shuffle that keeps no order."""
    table, buckets = pa.Table.from_pandas(pd.DataFrame(table)), defaultdict(list)
    for start in range(0, len(table), block_rows):
        for item in job.map(block_of(table.slice(start, block_rows))):
            if isinstance(item, Packet):
                buckets[item.bucket].append(packets.from_bytes(packets.to_bytes(item)))
    for parts in buckets.values():
        random.Random(0).shuffle(parts)
        for _ in range(0 if job.policy.id else combiner_runs):
            parts[:3] = [job.add_up(parts[:3])]
    return [one for key, parts in buckets.items() for one in job.bound(key, parts)] if job.policy.id else buckets[0]


def exact_totals(job, table):
    """Python integers, by total and group."""
    rows = 2 + sum(len(one.parts) + 1 + bool(one.clamped) for one in job.plan.measures)
    totals = np.zeros((rows, job.plan.codes * job.plan.slots), object)
    for part in map(Tally.of, (packet.arrays for packet in partial_totals(job, table, 300_000))):
        limbs = np.array(part.amounts).astype(object)
        totals[:, part.codes] += limbs[::2] * 2**32 + limbs[1::2]
    return totals


def visits(rows, people, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": rng.integers(people, size=rows),
            "city": rng.choice(["A", "B"], rows),
            "town": rng.choice(["x", "y", "z", None], rows),
            "age": rng.integers(0, 10_000, rows) / 100,
            "gain": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(-20, 61, rows)),
        }
    )


@pytest.mark.parametrize("by", [[], ["city"], ["town", "city"]])
@pytest.mark.parametrize("with_id", [True, False])
def test_within_the_bounds_figures_are_those_of_a_plain_group_by(ask, by, with_id, summary):
    table = visits(2000, 300)
    query = {"groups_per_person": 8, "rows_per_group": 50, "delta": 1e-9, "count": True}
    result = ask(table if with_id else table.drop(columns="id"), by=by, sum="age,gain", mean="gain", **query)
    result = result[result["count"] > 0]
    groups = table.groupby(by or (lambda row: 0), dropna=False)
    truth = groups.agg(
        count=("id", "size"), sum_age=("age", "sum"), sum_gain=("gain", "sum"), mean_gain=("gain", "mean")
    )
    np.testing.assert_allclose(result[truth.columns], truth, atol=1e-3)
    assert result[by].fillna("").to_numpy().tolist() == truth.reset_index()[by].fillna("").to_numpy().tolist()
    assert "left out" not in summary()


@pytest.mark.parametrize(
    "query",
    [{"count": True, "mean": "gain"}, {"mean": "gain"}, {"sum": "gain"}, {"count": True, "variance": "gain"}, {}],
)
@pytest.mark.parametrize(
    ("rows", "gains"),
    [(10**6, [1e300]), (99, [np.inf]), (99, [-np.inf, np.nan, 59.9999999]), (99, [np.nan]), (7, [-1e300, 1 / 3])],
)
def test_one_person_moves_the_totals_by_at_most_the_sensitivity(policy, query, rows, gains):
    job = job_for(policy(), 3, by="city", groups_per_person=2, rows_per_group=3, **query)
    others = visits(500, 100)[["id", "city", "gain"]]
    cities = pd.Categorical.from_codes(np.arange(rows) % 3, list("ABC"))
    person = pd.DataFrame({"id": -1, "city": cities, "gain": np.resize(gains, rows)})
    moved = abs(exact_totals(job, pd.concat([others, person])) - exact_totals(job, others))
    assert moved[0].sum() == 2
    if job.plan.rows:
        assert moved[1].sum() <= job.plan.rows.sensitivity == 6
    for measure in job.plan.measures:
        assert moved[2 : 2 + measure.totals].sum() <= measure.share.sensitivity
        assert moved[-1].sum() <= measure.clamped.sensitivity == 6
        assert gains != [1e300] or moved[2].sum() == measure.share.sensitivity


@pytest.mark.parametrize("rows", [1, 7, 5000])
def test_one_person_weighs_no_more_than_their_bounds_in_each_histogram(policy, rows):
    job = job_for(policy(), 3, by="city", median="age,gain", groups_per_person=2, rows_per_group=3)
    others, person = visits(500, 100), visits(rows, 1, seed=1).assign(id=-1, city=np.resize(list("ABC"), rows))
    moved = (exact_totals(job, pd.concat([others, person])) - exact_totals(job, others))[0].reshape(3, -1)
    ages, gains = moved[:, 1:102], moved[:, 102:]
    assert moved.min() == 0
    assert gains.sum() <= ages.sum() <= 2 * 3 * BIN_WEIGHT_PER_ROW and ages.sum(axis=1).max() <= 3 * BIN_WEIGHT_PER_ROW
    assert rows < 5000 or ages.sum() == 2 * 3 * BIN_WEIGHT_PER_ROW


@pytest.mark.parametrize("by", [[], ["city"], ["town", "city"]])
@pytest.mark.parametrize("with_id", [True, False])
def test_variances_quantiles_and_rates_are_those_of_a_plain_group_by(ask, by, with_id):
    table = visits(4000, 300)
    query = {"groups_per_person": 8, "rows_per_group": 50, "delta": 1e-9, "count": True, "sum": "age"}
    query |= {"variance": "age,gain", "median": "gain", "quantile": {"age": [0.9, 0.1]}, "rate": "gain=-20,7"}
    result = ask(table if with_id else table.drop(columns="id"), by=by, **query)
    groups = table.groupby(by or (lambda row: 0), dropna=False)
    result = result[result["count"] > 0].set_axis(groups.size().index)
    np.testing.assert_allclose(result["sum_age"], groups["age"].sum(), atol=1e-2)
    np.testing.assert_allclose(
        result[["variance_age", "variance_gain"]], groups[["age", "gain"]].var(ddof=0), atol=1e-3
    )
    np.testing.assert_allclose(
        result["rate_gain_7"], groups["gain"].agg(lambda one: (one.dropna() == 7).mean()), atol=1e-6
    )
    for name, column, fraction in [
        ("median_gain", "gain", 0.5),
        ("quantile_age_0.1", "age", 0.1),
        ("quantile_age_0.9", "age", 0.9),
    ]:
        values = table[column].add(0.5).floordiv(1).groupby([table[key] for key in by] or (lambda row: 0), dropna=False)
        low, high = (values.quantile(fraction, interpolation=way) for way in ("lower", "higher"))
        assert result[name].between(low, high).all(), name
        assert result[f"{name}_low"].le(low).all() and result[f"{name}_high"].ge(high).all(), name


def test_the_reducer_holds_a_mapper_to_the_range(policy):
    job = job_for(policy(), count=True, sum="age")
    amounts = [np.array([1, 1]), np.array([10**15, -(10**15)]), np.array([0, 7])]
    sent = Tally(np.zeros(2, np.uint8), [], amounts, np.array([[1, 1], [2, 2]], np.uint64))
    assert [total.item() for total in tally.totals(sent, job.plan).amounts] == [2, 2, 10**9, 0, 10**9]


@pytest.mark.parametrize(
    "query",
    [
        {"by": "city"},
        {"by": "town,city", "delta": 1e-3},
        {"by": "city", "totals": True, "median": "age,gain", "variance": "age"},
        {"by": "town", "delta": 1e-3, "median": "gain"},
    ],
)
@pytest.mark.parametrize("with_id", [True, False])
def test_splits_order_buckets_and_combiners_change_nothing(policy, monkeypatch, query, with_id):
    monkeypatch.setattr(tally, "FOLD_RECORDS", 16)
    table, results = visits(3000, 400), []
    for seed, (block_rows, buckets, combiner_runs) in enumerate(product([3000, 271], [1, 5], [0, 2])):
        document = policy() if with_id else policy(id=None)
        job = job_for(document, buckets, count=True, mean="gain", rows_per_group=2, **query)
        parts = partial_totals(job, table.sample(frac=1, random_state=seed), block_rows, combiner_runs)
        results.append(list(job.reduce(0, parts)))
    assert len(results[0][1]) >= 3
    assert all(result == results[0] for result in results)


def test_bounding_favours_no_group_value_or_position(ask, summary):
    people = 6000
    table = {"id": np.repeat(np.arange(people), 6), "city": [*"AAAABC"] * people, "age": [0, 0, 0, 80, 5, 5] * people}
    result = ask(table, by="city", count=True, mean="age")
    assert result["count"].sum() == people
    assert stats.chisquare(result["count"]).pvalue > FALSE_FAILURE
    assert result["mean_age"].tolist() == [20, 5, 5]
    assert "left out 30,000 rows (83.3%)" in summary()


def test_a_row_with_no_group_does_not_use_up_its_persons_bound(ask, summary):
    table = {"id": np.repeat(np.arange(50), 2), "city": [None, "B"] * 50}
    result = ask(table, by="city")
    assert result["count"].tolist() == [0, 50, 0]
    assert "An empty key left out 50 rows" in summary()
    city = {"role": "quasi", "values": ["A", "B"], "blank": True}
    result = ask(table, {"city": city}, by="city", groups_per_person=2)
    assert result[["city", "count"]].fillna("").to_numpy().tolist() == [["A", 0], ["B", 50], ["", 50]]


def test_the_mapper_sends_a_heavy_person_as_n_records(policy):
    job = job_for(policy(), 4, by="ward", sum="age", groups_per_person=2)
    block = block_of(pa.table({"id": [7] * 50_000, "ward": np.arange(50_000) % 4000, "age": np.arange(50_000) / 500}))
    assert sum(len(item.arrays[0]) for item in job.map(block) if isinstance(item, Packet)) == 2


def test_totals_beyond_64_bits_stay_exact(policy):
    job = job_for(policy(id=None), count=True, sum="age", epsilon=1e12)
    rows = 8 * 10**9
    part = tally.to_limbs(
        Tally(np.zeros(1, np.uint8), [], [np.array([n]) for n in (rows, rows, rows * 10**9, 0, 0, 0)])
    )
    kept, table = job.reduce(0, [Packet(0, "totals", part.cells())] * 1000)
    assert kept.amount == table["count"][0].as_py() == 1000 * rows
    assert table["sum_age"][0].as_py() == pytest.approx(100 * 1000 * rows, rel=1e-15)


def test_a_person_with_more_rows_than_can_be_added_is_refused(policy):
    job = job_for(policy())
    sent = Tally(np.zeros(2, np.uint8), [], [np.full(2, 2**32)], np.ones((2, 2), np.uint64))
    with pytest.raises(InputError, match="One id has"):
        tally.bound_groups(sent, job.plan, job.keys)


def test_values_near_the_largest_range_add_up(ask):
    gain = {"role": "other", "range": [-9e14, 9e14], "step": 1e6}
    result = ask({"gain": np.full(50_000, 9e14)}, {"gain": gain}, sum="gain", mean="gain")
    assert result.loc[0, ["sum_gain", "mean_gain"]].tolist() == pytest.approx([4.5e19, 9e14])


@pytest.mark.parametrize("table", [{"id": [], "city": []}, {"city": []}, {"id": [1], "city": [None]}])
def test_empty_groups_are_released_when_there_is_nothing_to_count(ask, table):
    assert ask(table, by="city")[["city", "count"]].to_numpy().tolist() == [["A", 0], ["B", 0], ["C", 0]]
    result = ask(table, {"city": {"role": "quasi"}}, by="city", delta=1e-9)
    assert result.empty
    assert list(result) == ["city", "count", "count_low", "count_high"]


def test_a_domain_too_large_to_list_is_thresholded(ask):
    bed = {"role": "other", "range": [1, 10**9]}
    result = ask({"ward": [4000] * 9 + [1], "bed": [10**9] * 10}, {"bed": bed}, by="ward,bed", delta=1e-9)
    assert result[["ward", "bed", "count"]].to_numpy().tolist() == [[4000, 10**9, 9]]
