"""Structural zeros: cells of a table in which nobody can be, such as a pregnancy in a man, or a code's wrong label.

Shrinking a noisy count towards what the model expected would leave people in such a cell. So the prior has two parts:
a cell is empty with some chance, which is estimated from the whole table, and otherwise is near its expected count.
"""

import math
from collections.abc import Sequence

import numpy as np

USUAL_SHARE, USUAL_WEIGHT = 0.1, 10  # the prior on the share of empty cells, which counts for so many cells
STEPS = 20  # of expectation-maximisation
KINSHIP = 0.8  # the chance that a code's cell is empty or filled because its neighbour's is
# The odds at which a cell is taken as empty. An impossible code does more harm than a rare one that is lost.
ODDS, CODE_ODDS = 4, 0.5
# A cell that was expected to hold fewer people cannot show that it is empty. A code has the help of its relatives.
TELLING_SIGMAS, CODE_TELLING_SIGMAS = 1.5, 1


def structural_zeros(
    noisy: np.ndarray,
    expected: np.ndarray,
    spreads: np.ndarray,
    variance: float,
    coded: Sequence[int],
    has_outcome: bool,
) -> np.ndarray:
    """Which cells are likely empty. True counts vary about the `expected` with variance `spreads`.

    The arrays have the table's shape. Along its `coded` axes neighbours are relatives, which tend to be empty together.
    In a table that `has_outcome`, only a column that another determines gets zeros. Noise cannot tell a rare outcome
    from an impossible one, and a group in which nobody has the outcome gives a regression an infinite coefficient.
    """
    total = spreads + variance
    log_ratio = (np.log(total / variance) + (noisy - expected) ** 2 / total - noisy**2 / variance) / 2
    ratio, share = np.exp(np.clip(log_ratio, -50, 50)), USUAL_SHARE
    is_telling = expected >= (CODE_TELLING_SIGMAS if coded else TELLING_SIGMAS) * math.sqrt(variance)
    telling = ratio[is_telling]
    for _ in range(STEPS):
        chances = share * telling / (share * telling + 1 - share)
        share = (chances.sum() + USUAL_SHARE * USUAL_WEIGHT) / (len(telling) + USUAL_WEIGHT)
    for axis in coded:
        ratio = ratio * np.moveaxis(_support(np.moveaxis(ratio, axis, 0), share), 0, axis)
    is_zero = is_telling & (share * ratio > (1 - share) * (CODE_ODDS if coded else ODDS)) & (not has_outcome)
    if _is_sparse(noisy, expected, variance):
        is_zero |= ~_is_clear(noisy, variance)
    return _leaving_every_bin(is_zero)


def _support(ratio: np.ndarray, share: float) -> np.ndarray:
    """The factor by which the cells before and after it raise each cell's odds of being empty.

    Along the first axis the cells are a Markov chain: each copies the one before with the chance KINSHIP.
    """
    factors, usual = np.ones(ratio.shape), share / (1 - share)
    for places in (range(len(ratio)), range(len(ratio) - 1, -1, -1)):
        odds = np.full(ratio.shape[1:], usual)
        for place in places:
            factors[place] *= odds / usual
            chance = KINSHIP * (1 - 1 / (1 + odds * ratio[place])) + (1 - KINSHIP) * share
            odds = chance / (1 - chance)
    return factors


def _is_clear(noisy: np.ndarray, variance: float) -> np.ndarray:
    """The cells above what noise alone is likely to reach anywhere in the table."""
    return noisy > math.sqrt(variance * (2 * math.log(noisy.size) + 2))


def _is_sparse(noisy: np.ndarray, expected: np.ndarray, variance: float) -> bool:
    """Whether the cells that are not clear hold next to nobody, though the model had most people in them."""
    is_unclear = ~_is_clear(noisy, variance)
    noise = math.sqrt(variance * is_unclear.sum())
    should = expected[is_unclear].sum()
    return bool(should > expected.sum() / 2 and noisy[is_unclear].sum() < min(3 * noise + 0.02 * should, should / 4))


def _leaving_every_bin(is_zero: np.ndarray) -> np.ndarray:
    """A bin whose cells all seem empty is only too rare to show where its people are, so none of them is a zero."""
    for axis in range(is_zero.ndim):
        others = tuple(other for other in range(is_zero.ndim) if other != axis)
        is_zero = is_zero & ~is_zero.all(axis=others, keepdims=True)
    return is_zero
