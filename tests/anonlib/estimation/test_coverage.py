"""Intervals hold the truth about 95% of the time, over many releases of one table."""

import math

import numpy as np
import pyarrow as pa
import pytest

import anonlib
from anonlib.policy import Policy
from anonlib.privacy.mechanisms import mechanism_for

ROWS = 3000


def categories(size, epsilon=None, mechanism="optimal"):
    noise = {"epsilon": epsilon, "mechanism": mechanism} if epsilon else {"treat": "keep"}
    return {"role": "quasi", "values": [f"v{code}" for code in range(size)], **noise}


def numbers(size, epsilon=None, mechanism="optimal", **more):
    noise = {"epsilon": epsilon, "mechanism": mechanism} if epsilon else {"treat": "keep"}
    return {"role": "quasi", "range": [0, size - 1], **noise, **more}


def policy_of(columns, **release):
    return Policy.load({"version": 1, "columns": columns, "release": release})


def people(rows=ROWS):
    """Codes: `a` has very rare values, and `b` and `x` depend on it."""
    rng = np.random.default_rng(0)
    shares = np.arange(1, 13) ** -3.0
    a = rng.choice(12, rows, p=shares / shares.sum())
    b = (a + (rng.random(rows) < 0.3)) % 3
    return {"a": a, "b": b, "x": rng.normal(30 + 15 * b, 10).clip(0, 99).astype(int)}


def noised(policy, codes, rng):
    levels = codes[policy.epsilon_by] if policy.epsilon_by else np.zeros(len(next(iter(codes.values()))), int)
    cells = {}
    for column in policy.columns:
        released = codes[column.name].copy()
        for level in range(len(column.epsilons)):
            rows = levels == level
            released[rows] = mechanism_for(column, level).apply(
                released[rows], rng.integers(0, 2**64, rows.sum(), "u8")
            )
        cells[column.name] = column.domain.decode(released)
    return pa.table(cells)


def true_figures(policy, codes, by, mean, bins):
    shape = [-(-(policy.column(n).domain.size + policy.column(n).blank) // bins.get(n, 1)) for n in by]
    groups = np.ravel_multi_index([codes[n] // bins.get(n, 1) for n in by], shape) if by else 0 * codes[mean]
    if not mean:
        return np.bincount(groups, minlength=math.prod(shape))
    present = codes[mean] < policy.column(mean).domain.size
    total, count = (np.bincount(groups, weights, math.prod(shape)) for weights in (codes[mean] * present, present))
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)


def trial(policy, codes, runs, by=(), mean=None, bins=None, read_as=None):
    """The share of intervals that hold the truth, their mean half width, and the mean error."""
    rng, truth = np.random.default_rng(1), true_figures(policy, codes, by, mean, bins or {})
    name = f"mean_{mean}" if mean else "count"
    figures = []
    for _ in range(runs):
        found = anonlib.estimate(noised(policy, codes, rng), read_as or policy, by, mean=mean or (), bins=bins)
        figures.append([found[name + ending].to_numpy() for ending in ("", "_low", "_high")])
    point, low, high = np.moveaxis(np.array(figures, float)[..., ~np.isnan(truth)], 1, 0)
    truth = truth[~np.isnan(truth)]
    return ((low <= truth) & (truth <= high)).mean(), np.nanmean(high - low) / 2, np.nanmean(np.abs(point - truth))


def least_coverage(intervals):
    """What a true 95% falls below once in 10,000 times (3.72 deviations), among so many independent intervals."""
    return 0.95 - 3.72 * math.sqrt(0.95 * 0.05 / intervals)


@pytest.mark.parametrize("mechanism, epsilon", [("optimal", 1), ("optimal", 7), ("laplace", 6), ("laplace", 25)])
def test_counts_with_rare_values(mechanism, epsilon):
    covered, reach, error = trial(policy_of({"a": categories(12, epsilon, mechanism)}), people(), 40, ["a"])
    assert least_coverage(40 * 6) <= covered < 0.995  # neighbouring cells err together: half as many are independent
    assert error < reach / 2


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_coverage_fails_for_noise_that_is_30_percent_off(factor):
    made, claimed = (policy_of({"b": categories(3, epsilon)}) for epsilon in (2 * factor, 2))
    assert trial(made, people(), 20, ["b"], read_as=claimed)[0] < least_coverage(20 * 2)


@pytest.mark.parametrize("b", [categories(3, 3), categories(3, 3, "laplace"), categories(3)])
def test_cross_tabs(b):
    covered, reach, error = trial(policy_of({"a": categories(12, 3), "b": b}), people(), 20, ["a", "b"])
    assert least_coverage(20 * 18) <= covered < 0.995
    assert error < reach / 2


@pytest.mark.parametrize("mechanism", ["optimal", "laplace"])
@pytest.mark.parametrize("blank", [False, True])
def test_a_mean(mechanism, blank):
    codes = people()
    codes["x"] = np.where(blank & (codes["b"] == 1), 100, codes["x"])
    covered, reach, _ = trial(policy_of({"x": numbers(100, 2, mechanism, blank=blank)}), codes, 120, mean="x")
    assert least_coverage(120) <= covered < 1
    assert reach < 5


@pytest.mark.parametrize(
    "a, x", [(categories(12, 4), numbers(100, 3)), (categories(12), numbers(100, 3)), (categories(12, 5), numbers(100))]
)
def test_means_of_large_and_tiny_groups(a, x):
    assert trial(policy_of({"a": a, "x": x}), people(), 30, ["a"], "x")[0] >= least_coverage(30 * 8)


def test_means_of_groups_are_told_apart():
    covered, reach, error = trial(
        policy_of({"b": categories(3, 3), "x": numbers(100, 3)}), people(20_000), 30, ["b"], "x"
    )
    assert covered >= least_coverage(30 * 3)
    assert error < reach < 2  # the groups' means are 15 apart


def test_each_person_has_their_own_epsilon():
    levels = {"v0": 4.0, "v1": 0.7, "v2": 2.0}
    policy = policy_of({"b": categories(3), "a": categories(12, levels), "x": numbers(100, levels)}, epsilon_by="b")
    assert trial(policy, people(), 10, ["a"])[0] >= least_coverage(10 * 12)
    assert trial(policy, people(), 10, ["b", "a"])[0] >= least_coverage(10 * 24)
    assert trial(policy, people(), 40, ["b"], "x")[0] >= least_coverage(40 * 3)
    as_if_equal = policy_of({"b": categories(3), "a": categories(12, 4.0), "x": numbers(100, 4.0)})
    assert trial(policy, people(), 10, ["a"], read_as=as_if_equal)[0] < least_coverage(10 * 12)


@pytest.mark.parametrize("mechanism, epsilon", [("optimal", 3), ("laplace", 15)])
def test_bins_of_a_long_range_with_heaps_on_their_edges(mechanism, epsilon):
    rng = np.random.default_rng(2)
    incomes = np.where(rng.random(40_000) < 0.4, rng.integers(0, 4, 40_000) * 4000, rng.integers(0, 20_000, 40_000))
    policy = policy_of({"x": numbers(20_000, epsilon, mechanism)})
    covered, reach, error = trial(policy, {"x": incomes}, 8, ["x"], bins={"x": 4000})
    assert covered >= least_coverage(8 * 5)
    assert error < reach < 5000  # the average bin holds 8,000; sharp edges alone would reach over 20,000


def test_an_association_with_a_number_is_recovered():
    codes = people(30_000)
    policy = policy_of({"x": numbers(100, 2), "b": categories(3, 2)})
    truth = true_figures(policy, codes, ["x", "b"], None, {"x": 10}).reshape(10, 3)
    independent = np.outer(truth.sum(axis=1), truth.sum(axis=0)) / truth.sum()
    assert trial(policy, codes, 3, ["x", "b"], bins={"x": 10})[2] < np.abs(independent - truth).mean() / 2


def test_means_by_bins_of_a_long_range_follow_the_trend():
    rng = np.random.default_rng(3)
    days = rng.integers(0, 20_000, 40_000)
    codes = {"day": days, "x": (20 + days * 0.003 + rng.normal(0, 5, len(days))).astype(int)}
    policy = policy_of({"day": numbers(20_000, 3), "x": numbers(100, 3)})
    covered, _, error = trial(policy, codes, 4, ["day"], "x", {"day": 4000})
    assert covered >= least_coverage(4 * 5)
    assert error < 3  # the bins' means are 12 apart
