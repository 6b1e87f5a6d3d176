import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from anonlib.aggregation import margins
from anonlib.errors import PolicyError


def errors_by_margin(counts, truth):
    """For each set of columns that is kept."""
    error = counts.reshape([size + 1 for size in truth.shape]) - margins.extended(truth.ravel(), truth.shape).reshape(
        [size + 1 for size in truth.shape]
    )
    return {
        kept: error[tuple(slice(-1) if one else -1 for one in kept)]
        for kept in itertools.product([False, True], repeat=truth.ndim)
    }


@pytest.mark.parametrize("shape", [(40,), (8, 30), (30, 2), (5, 12, 7), (3, 4, 5, 6)])
@pytest.mark.parametrize("filled", [0.05, 0.4, 1])
@pytest.mark.parametrize("scale", [0.4, 1, 10])
def test_margins_are_as_accurate_as_plain_sums_however_many_cells_are_empty(shape, filled, scale):
    rng = np.random.default_rng(0)
    truth = rng.poisson(rng.exponential(30, shape)) * (rng.random(shape) < filled)
    ours, plain = [], []
    for _ in range(12):
        noisy = (truth + np.diff(rng.geometric(1 - np.exp(-1 / scale), (2, *shape)), axis=0)[0]).ravel()
        counts = margins.consistent(noisy, shape)
        cells = counts[~margins.is_total(shape)]
        assert counts.dtype == np.int64 and counts.min() >= 0
        assert (counts == margins.extended(cells, shape)).all()
        assert abs(counts[-1] - max(noisy.sum(), 0)) <= len(shape) - 1
        ours.append(errors_by_margin(counts, truth))
        plain.append(errors_by_margin(margins.extended(noisy, shape), truth))
    for kept in ours[0]:
        squares = [np.mean([np.square(run[kept]) for run in runs]) for runs in (ours, plain)]
        assert squares[0] <= 1.05 * squares[1] + len(shape) / 4, kept  # rounding to whole people


def test_a_table_with_no_negative_cell_is_left_as_it_is():
    cells = np.random.default_rng(0).integers(0, 9, 60)
    assert (margins.consistent(cells, (3, 4, 5)) == margins.extended(cells, (3, 4, 5))).all()


def test_totals_of_every_figure_are_those_of_a_plain_group_by(ask):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"city": rng.choice(["A", "B", None], 901), "ward": rng.integers(1, 3, 901)})
    table["age"] = rng.integers(0, 101, 901)
    columns = {
        "city": {"role": "quasi", "values": ["A", "B"], "blank": True},
        "ward": {"role": "quasi", "range": [1, 2]},
    }
    query = {"count": True, "sum": "age", "mean": "age", "variance": "age", "median": "age", "rate": "ward=2"}
    result = ask(table, columns, by="city,ward", totals=True, **query).fillna({"city": ""})
    assert result[["city", "ward"]].to_numpy().tolist() == [[a, b] for a in ["A", "B", "", "*"] for b in "12*"]
    for row in result.itertuples():
        rows = table[
            (table["city"].fillna("").eq(row.city) | (row.city == "*"))
            & (table["ward"].astype(str).eq(row.ward) | (row.ward == "*"))
        ]
        ages = rows["age"]
        truth = len(rows), ages.sum(), ages.mean(), ages.var(ddof=0), rows["ward"].eq(2).mean()
        assert (row.count, row.sum_age, row.mean_age, row.variance_age, row.rate_ward) == pytest.approx(truth, abs=1e-3)
        assert ages.quantile(0.5, "lower") <= row.median_age <= ages.quantile(0.5, "higher")


@pytest.mark.parametrize("query", [{}, {"mean": "age", "sum": "age"}])
def test_the_intervals_of_subtotals_cover(ask, query):
    wards = np.repeat(np.arange(1, 4001), 300)
    table = {"ward": wards, "city": np.resize(["A", "B"], len(wards)), "age": 40}
    result = ask(table, by="ward,city", totals=True, count=True, epsilon=0.5, **query)
    assert (result["count_low"] >= 0).all() and result["count"].between(result["count_low"], result["count_high"]).all()
    result = result[(result["city"] == "*") & (result["ward"] != "*")]
    for name, truth in {"count": 300, "mean_age": 40, "sum_age": 12_000}.items():
        if name in result:
            assert 0.935 < ((result[f"{name}_low"] <= truth) & (truth <= result[f"{name}_high"])).mean() < 0.975, name


def test_with_no_columns_the_total_is_the_only_row(ask):
    counts = [ask({"city": ["A"]}, totals=True, epsilon=0.1, release_id=str(run))["count"].item() for run in range(9)]
    assert min(counts) == 0 < max(counts)


@pytest.mark.parametrize(
    ("columns", "query", "message"),
    [
        ({}, {"by": "town", "delta": 1e-6}, "needs every group"),
        ({}, {"by": "city", "max_groups": 2}, "needs every group"),
        ({"city": {"role": "quasi", "values": ["*"]}}, {"by": "city"}, "marks a total"),
    ],
)
def test_totals_that_would_mislead_are_refused(ask, columns, query, message):
    with pytest.raises(PolicyError, match=message):
        ask({"city": ["A"]}, columns, totals=True, **query)


def determined(is_hidden, shape):
    """The hidden cells of a table with totals whose values follow from the others, by linear algebra."""
    sums = margins.extended(np.eye(math.prod(shape)), shape)  # each row of the table, as a sum of inner cells
    free = linalg.null_space(sums[~is_hidden]) if not is_hidden.all() else np.eye(sums.shape[1])
    return is_hidden & (np.abs(sums @ free).max(axis=1, initial=0) < 1e-9)


@pytest.mark.parametrize("shape", [(4,), (1, 3), (6, 5), (4, 3, 2), (3, 2, 2, 2)])
def test_no_hidden_count_follows_from_the_totals(shape):
    for seed in range(10):
        cells = np.random.default_rng(seed).geometric(0.02, math.prod(shape)) - 1
        counts = margins.extended(cells, shape)
        hidden = margins.with_complements(counts < 10, counts, [size + 1 for size in shape])
        assert hidden[counts < 10].all() and not determined(hidden, shape).any()
        assert len(shape) != 2 or hidden.sum() <= 4 * (counts < 10).sum()


def test_two_empty_cells_are_not_each_others_complement():
    counts = np.array([0, 0, 50, 90, 140])
    assert margins.with_complements(counts < 10, counts, [5]).tolist() == [True, True, True, False, False]


def test_totals_with_min_count_hide_the_complements(ask):
    sizes = dict(zip(itertools.product("ABC", (1, 2, 3)), [2, 50, 60, 70, 80, 90, 100, 110, 120], strict=True))
    table = pd.DataFrame([key for key, size in sizes.items() for _ in range(size)], columns=["city", "ward"])
    result = ask(table, {"ward": {"role": "quasi", "range": [1, 3]}}, by="city,ward", totals=True, min_count=10)
    hidden = result["count"].isna().to_numpy()
    assert hidden[0] and hidden.sum() == 4 and not determined(hidden, (3, 3)).any()
