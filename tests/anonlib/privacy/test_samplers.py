"""Each chi-squared test fails a correct sampler once in a million keys."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys

FALSE_FAILURES = 1e-6


def stream():
    return samplers.Stream(Keys.public("test").prf("samplers"))


def fits(counts, weights):
    expected = weights / weights.sum() * counts.sum()
    groups = np.where(expected < 10, expected.argmax(), np.arange(len(counts)))  # the test needs full cells
    counts, expected = (np.bincount(groups, side)[np.unique(groups)] for side in (counts, expected))
    return stats.chisquare(counts, expected).pvalue > FALSE_FAILURES


@pytest.mark.parametrize("sigma", [Fraction(2, 5), Fraction(7, 3), Fraction(68813, 2048)])
def test_noise_is_discrete_gaussian_and_a_scale_5_percent_off_is_noticed(sigma):
    values = np.arange(-400, 401)
    counts = np.bincount(samplers.discrete_gaussian(stream(), sigma, 100_000) + 400, minlength=len(values))
    verdicts = [fits(counts, np.exp(-(values**2) / 2 / (off * float(sigma)) ** 2)) for off in (0.95, 1, 1.05)]
    assert verdicts == [False, True, False]


def test_a_choice_is_exponential_among_those_allowed_and_a_scale_30_percent_off_is_noticed():
    scores, scale, draws = np.array([3, 10**12, -1, 6, 5, 0]), Fraction(5, 2), stream()
    chosen = [samplers.exponential_choice(draws, scores, scale, lambda i: i not in (1, 4)) for _ in range(5000)]
    counts, allowed = np.bincount(chosen, minlength=6), [0, 2, 3, 5]
    assert counts[allowed].sum() == 5000
    verdicts = [fits(counts[allowed], np.exp(scores[allowed] / (off * float(scale)))) for off in (0.7, 1, 1.3)]
    assert verdicts == [False, True, False]
