"""Copies of a synthetic table, and `anonlib.pool`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anonlib


def test_copies_cost_what_one_table_costs(town, synth):
    one, three = (synth(town.people(5000, 0), town.policy(), epsilon=1, copies=copies) for copies in (1, 3))
    assert three.attrs["manifest"]["steps"] == one.attrs["manifest"]["steps"]
    assert list(three) == ["copy", *one] and three["copy"].value_counts().to_dict() == dict.fromkeys(
        (1, 2, 3), len(one)
    )


@pytest.mark.filterwarnings("ignore:The table is too small")
def test_pooled_intervals_hold_the_real_share_where_those_of_one_table_do_not(town, synth):
    """At this ε the noise on a ward's share is several times its sampling error. There are 8 runs of 12 wards."""
    table, held = town.people(5000, 0), []
    policy = {"version": 1, "columns": {name: town.policy()["columns"][name] for name in ("ward", "sex", "illness")}}
    real = table["ward"].value_counts(normalize=True).sort_index()
    for run in range(8):
        made = synth(table, policy, epsilon=0.2, copies=10, release_id=run)
        shares = pd.crosstab(made["copy"], made["ward"], normalize="index")
        variances = shares * (1 - shares) / (len(made) / 10)
        pooled = anonlib.pool(shares, variances)
        held.append([real.between(pooled.low, pooled.high), (shares.loc[1] - real) ** 2 < 1.96**2 * variances.loc[1]])
    by_pooling, by_one = np.mean(held, axis=(0, 2))
    assert by_pooling > 0.85 and by_one < 0.6


def test_pool_follows_rubins_rules():
    [row] = anonlib.pool([1, 2, 3], [0.5, 1, 1.5]).to_dict("records")
    total = 1 + (1 + 1 / 3) * 1
    freedom = 2 * (total / (4 / 3)) ** 2
    margin = stats.t.ppf(0.975, freedom) * total**0.5
    expected = {"estimate": 2, "standard_error": total**0.5, "low": 2 - margin, "high": 2 + margin}
    assert row == pytest.approx(expected | {"degrees_of_freedom": freedom, "noise_share": 4 / 7})


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([1], [1], "two copies or more"),
        ([1, 2], [1, 1, 1], "the same copies"),
        ([1, 2], [1, -1], "below 0"),
        (["a", "b"], [1, 1], "must be a list"),
        ([{"a": 1}, {"b": 1}], [[1, 1], [1, 1]], 'no finite value for "a"'),
    ],
)
def test_pool_refuses_what_it_cannot_combine(estimates, variances, message):
    with pytest.raises(anonlib.InputError, match=message):
        anonlib.pool(estimates, variances)
