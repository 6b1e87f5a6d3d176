"""Tails and heaps of numbers, at ε = 1 under generous ranges."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def made(stays, synth):
    return synth(*stays, epsilon=1)


def test_noise_in_a_generous_range_does_not_become_people_with_huge_costs(stays, made):
    real = stays[0]["cost"]
    assert made["cost"].mean() == pytest.approx(real.mean(), rel=0.2)
    assert made["cost"].max() < 10 * real.max()


def test_zeros_small_amounts_and_decimals_are_kept(stays, made):
    real, cost = stays[0]["cost"], made["cost"]
    assert (cost == 0).mean() == pytest.approx((real == 0).mean(), abs=0.02)
    assert cost[cost > 0].median() == pytest.approx(real[real > 0].median(), rel=0.15)
    assert (cost[cost > 0] % 1 > 0).mean() > 0.9 and np.allclose(cost, cost.round(2), rtol=0)


def test_a_few_fixed_amounts_keep_their_values(stays, made):
    assert made["tariff"].isin(stays[0]["tariff"]).mean() > 0.99


def test_a_tail_below_zero_is_kept_like_one_above(synth):
    losses = pd.DataFrame({"loss": -np.random.default_rng(0).lognormal(6, 1, 20_000).round()})
    made = synth(losses, {"version": 1, "columns": {"loss": {"role": "other", "range": [-(10**7), 10**7]}}}, epsilon=1)
    assert made["loss"].mean() == pytest.approx(losses["loss"].mean(), rel=0.1)
