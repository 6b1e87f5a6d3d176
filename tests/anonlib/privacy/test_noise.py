import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from anonlib.privacy import noise, samplers
from anonlib.privacy.keys import Keys

FALSE_FAILURE = 1e-6
SCALES = [Fraction(1, 2), Fraction(1), Fraction(10, 3), Fraction(10**9), Fraction(10**30 + 1, 7 * 10**15)]


def stream():
    return samplers.Stream(Keys(bytes(32), "test").prf("noise"))


def fit(draws, scale):
    """The p-value of `draws` under the discrete Laplace distribution, which is also OpenDP's."""
    edges = np.unique(np.round(np.linspace(-4, 4, 33) * float(scale)))
    ratio, reach = math.exp(-1 / scale), np.where(edges < 0, -edges, edges + 1)
    tails = np.exp(-reach / float(scale)) / (1 + ratio)
    shares = np.diff(np.where(edges < 0, tails, 1 - tails), prepend=0, append=1)
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(shares))
    return stats.chisquare(seen, shares * len(draws)).pvalue


@pytest.mark.parametrize("scale", SCALES)
def test_draws_are_discrete_laplace_and_a_scale_5_percent_off_is_noticed(scale):
    draws = samplers.discrete_laplace(stream(), samplers.usable(scale), 200_000)
    assert fit(draws, scale) > FALSE_FAILURE
    assert fit(draws, scale * Fraction(21, 20)) < FALSE_FAILURE


def test_low_bits_are_uniform_at_the_largest_scale():
    draws = samplers.discrete_laplace(stream(), Fraction(samplers.MAX_SCALE), 50_000)
    assert stats.chisquare(np.bincount(draws % 256)).pvalue > FALSE_FAILURE


def test_uniform_draws_have_no_remainder_bias():
    bound = 3 * 2**61  # a word's remainder would fall in the first two thirds three times in four
    assert stats.chisquare(np.bincount(stream().below(bound, 30_000) >> 61)).pvalue > FALSE_FAILURE


@pytest.mark.parametrize("scale", [*SCALES, Fraction(1, 10**40), Fraction(10**20, 3 * 10**19 + 1)])
def test_a_scale_is_only_ever_rounded_up(scale):
    usable = samplers.usable(scale)
    assert scale <= usable <= scale * (1 + Fraction(1, 8)) + Fraction(1, samplers.MAX_SCALE)
    assert max(usable.numerator, usable.denominator) <= samplers.MAX_SCALE


@pytest.mark.parametrize("scale", [Fraction(1, 2), Fraction(1), Fraction(40)])
@pytest.mark.parametrize("chance", [0.025, 1e-9])
def test_the_tail_starts_at_the_first_unlikely_value(scale, chance):
    start, law = noise.Share(1 / scale, 1).tail_start(math.log(chance)), stats.dlaplace(float(1 / scale))
    assert law.cdf(-start) <= chance < law.cdf(1 - start)


def test_the_reach_of_a_sum_matches_closed_forms():
    assert noise.laplace_sum_half_width([2, 0]) == pytest.approx(2 * math.log(20), rel=1e-4)
    two = noise.laplace_sum_half_width([1, 1])
    assert (1 + two / 2) * math.exp(-two) == pytest.approx(0.05, rel=1e-3)
    assert noise.laplace_sum_half_width([1] * 300) == pytest.approx(1.96 * math.sqrt(600), rel=2e-3)
    assert noise.laplace_sum_half_width([1], 300) == pytest.approx(noise.laplace_sum_half_width([1] * 300))


@pytest.mark.parametrize("sigma", [Fraction(10**9 + 7, 3), Fraction(samplers.MAX_SCALE)])
def test_gaussian_draws_hold_at_the_scales_of_sums_and_one_5_percent_off_is_noticed(sigma):
    draws = samplers.discrete_gaussian(stream(), sigma, 100_000)
    assert stats.kstest(draws / float(sigma), "norm").pvalue > FALSE_FAILURE
    assert stats.kstest(draws / float(sigma) * 1.05, "norm").pvalue < FALSE_FAILURE


def test_permute_and_flip_has_its_stated_distribution():
    losses, trials = np.array([7, 3, 3, 12]), 100_000
    picks = samplers.permute_and_flip(stream(), np.tile(losses, (trials, 1)), 4)

    def shares(scale):
        passes, expected = np.exp((losses.min() - losses) / scale), np.zeros(4)
        for order in map(list, itertools.permutations(range(4))):
            expected[order] += passes[order] * np.cumprod([1, *(1 - passes[order])[:-1]]) / 24
        return expected

    assert stats.chisquare(np.bincount(picks), shares(4) * trials).pvalue > FALSE_FAILURE
    assert stats.chisquare(np.bincount(picks), shares(4.4) * trials).pvalue < FALSE_FAILURE
