"""The likely cross-tab: independent columns, plus as much of each association as stands out from the noise.

In the singular vectors of each column's noise, the release is a set of independent readings, each of one pattern of
association, with a known gain and unit noise. Each is shrunk by a Wiener filter, whose strength is learnt from the
readings for the same columns.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from anonlib.estimation.coarse import Coarse
from anonlib.estimation.marginal import root_of

STRENGTHS = np.geomspace(1e-5, 10, 19)  # variances of relative departures from independence
FLOOR = 0.02  # of what independence predicts
POLISH_STEPS = 40  # many more would start to fit the noise
POLISH_CELLS = 4_000_000  # over all steps, which bounds their time


class _Basis(NamedTuple):
    """One column's patterns (singular vectors). The first is the constant."""

    reading: np.ndarray  # [pattern, released cell]
    gain: np.ndarray
    shape: np.ndarray  # [true cell, pattern]


def likely_table(columns: Sequence[Coarse], shares: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """True counts by cell, from the released `counts` by cell and each column's likely `shares`."""
    rows = counts.sum()
    bases = [_basis(column, its_shares) for column, its_shares in zip(columns, shares, strict=True)]
    readings = _along_each([basis.reading for basis in bases], counts) / math.sqrt(rows)
    gains = _outer([basis.gain for basis in bases]) * math.sqrt(rows) + 1e-30
    amounts = np.zeros(counts.shape)
    amounts.flat[0] = 1
    for involved in (*combinations(range(counts.ndim), 2), *combinations(range(counts.ndim), 3)):
        block = tuple(slice(1, None) if place in involved else 0 for place in range(counts.ndim))
        amounts[block] = shrink(readings[block] / gains[block], gains[block] ** -2, STRENGTHS)
    table = rows * _outer(shares) * _along_each([basis.shape for basis in bases], amounts).clip(FLOOR)
    return _polish(table, [column.channel for column in columns], counts)


def _polish(table: np.ndarray, channels: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """A few steps of expectation-maximisation. They empty the cells that never occur, which no linear filter can."""
    back = [channel.T for channel in channels]
    for _ in range(min(POLISH_STEPS, POLISH_CELLS // table.size)):
        table = table * _along_each(channels, counts / (_along_each(back, table) + 1e-100))
    return table


def shrink(noisy: np.ndarray, noise: np.ndarray, variances: np.ndarray, caution: float = 1) -> np.ndarray:
    """The posterior means of the true values behind `noisy`, whose errors have the variances `noise`.

    The prior is N(0, v), for a v among `variances`. Each v is weighted by its likelihood, computed as if the errors
    were `caution` times as large.
    """
    feared = noise * caution**2
    fits = np.array([-(noisy**2 / (v + feared) + np.log(v + feared)).sum() / 2 for v in variances])
    chances = np.exp(fits - fits.max())
    kept = sum(chance * v / (v + noise) for chance, v in zip(chances, variances, strict=True) if chance > 1e-9)
    return noisy * kept / chances.sum()


def _basis(column: Coarse, shares: np.ndarray) -> _Basis:
    shares = shares + 1e-12
    whiten = (shares @ column.channel) ** -0.5
    root = root_of(column.smooth_covariance(0.3))
    if np.isnan(column.places).all():  # a rare category departs further from independence
        root *= (shares * len(shares) + 0.02)[:, None] ** -0.25
    root -= shares @ root
    left, gain, right = np.linalg.svd(whiten[:, None] * column.channel.T @ (shares[:, None] * root))
    ones = np.ones(len(shares))
    return _Basis(np.vstack([ones, left.T[:-1] * whiten]), np.append(1, gain[:-1]), np.c_[ones, root @ right[:-1].T])


def _outer(vectors: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.multiply.outer, vectors)


def _along_each(matrices: Sequence[np.ndarray], table: np.ndarray) -> np.ndarray:
    for matrix in matrices:
        table = np.tensordot(table, matrix, (0, 1))
    return table
