"""Smooth models of the true counts, which do better than the unbiased sums where noise dominates.

`Coarse` reduces each column to about a hundred cells. `fit_marginal` estimates one column's distribution over those
cells, and `fit_joint` builds a cross-tab from the marginals.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from anonlib.estimation.query import Dimension
from anonlib.estimation.scores import is_randomised_response
from anonlib.privacy.mechanisms import Mechanism, Window, mechanism_for
from anonlib.util.ragged import by_count

MAX_CELLS = 128  # of one column's values; missing gets one more
SAMPLES_PER_CELL = 8  # true codes that stand for a cell

MAX_SCORING_STEPS = 40  # of Fisher scoring
CONCENTRATIONS = (0.4, 0.7, 1.5, 4.0, 20.0, 500.0)  # of the Dirichlet priors for categories
# Gaussian-process priors on the log density of numbers: (standard deviation, length scale, log of the prior odds).
CURVE_PRIORS = (
    (0.1, 0.5, 0.0),
    (1.0, 0.5, 0.0),
    (3.0, 0.8, 0.0),
    (6.0, 1.2, 0.0),
    (2.5, 0.35, -1.5),
    (2.5, 0.2, -3.0),
    (2.5, 0.08, -5.0),
    (1.0, 1e-6, -5.0),
    (2.5, 1e-6, -8.0),
)

ASSOCIATION_VARIANCES = np.geomspace(1e-5, 10, 19)  # variances of relative departures from independence
MIN_RATIO_TO_INDEPENDENCE = 0.02  # no cell's count falls below this share of what independence predicts
EM_STEPS = 40  # many more would start to fit the noise
EM_CELL_UPDATES = 4_000_000  # over all steps, which bounds their time


@dataclass
class Coarse:
    """A column reduced to at most `MAX_CELLS` cells and one for missing, however many values it has."""

    cells: np.ndarray  # the cell of each code
    channel: np.ndarray  # P(released cell | true cell), as [true, released]
    places: np.ndarray  # where each cell lies in the range, from 0 to 1; NaN for categories and for missing
    masses: np.ndarray  # each code's weight within its cell
    edges: np.ndarray  # the axis's groups

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.cells)

    @classmethod
    def of(cls, axis: Dimension, level: int, counts: np.ndarray) -> Self:
        """The coarse form of `axis` at one privacy level, from its released marginal `counts`."""
        mechanism = mechanism_for(axis.column, level) if axis.noised else None
        codes = np.arange(axis.codes)
        values = axis.codes - (not axis.labels[-1].is_valid)
        if axis.ordered or (mechanism and not is_randomised_response(mechanism)):
            cells = _runs(values, axis.codes)
        else:  # the rarest categories share a cell
            cells = by_count(counts, MAX_CELLS + 1)
        sizes = np.bincount(cells)
        places = np.bincount(cells, np.where(axis.ordered & (codes < values), codes, np.nan)) / sizes / max(values, 1)
        if mechanism is None:
            return cls(cells, np.eye(len(sizes)), places, counts + 1e-9, np.arange(axis.codes + 1))
        return cls(cells, _channel(mechanism, sizes), places, np.ones(axis.codes), axis.edges)

    def gather(self, counts: np.ndarray, dimension: int) -> np.ndarray:
        """Sum counts by code into counts by cell, along `dimension`."""
        if (np.diff(self.cells) < 0).any():
            counts = counts.take(np.argsort(self.cells, kind="stable"), dimension)
        return np.add.reduceat(counts, np.cumsum(self.sizes) - self.sizes, dimension)

    def spread(self, counts: np.ndarray, dimension: int) -> np.ndarray:
        """Share out counts by cell into counts by group, along `dimension`."""
        starts = np.union1d(self.edges[:-1], np.flatnonzero(np.diff(self.cells, prepend=-1)))
        cells = self.cells[starts]
        shares = np.add.reduceat(self.masses, starts) / np.bincount(self.cells, self.masses)[cells]
        pieces = np.moveaxis(counts, dimension, -1)[..., cells] * shares
        return np.moveaxis(np.add.reduceat(pieces, np.searchsorted(starts, self.edges[:-1]), -1), -1, dimension)

    def smooth_covariance(self, length: float) -> np.ndarray:
        """Matérn 5/2: cells closer than `length` vary together. A cell with no place varies alone."""
        distance = np.sqrt(5) * np.abs(self.places[:, None] - self.places) / length
        return np.where(np.isnan(distance), np.eye(len(distance)), (1 + distance + distance**2 / 3) * np.exp(-distance))


def _runs(values: int, codes: int) -> np.ndarray:
    """Each code's cell: a run of neighbours. Missing and both ends (where clamping piles rows) get their own."""
    if values <= MAX_CELLS:
        return np.arange(codes)
    inner = 1 + np.arange(values - 2) * (MAX_CELLS - 2) // (values - 2)
    return np.concatenate([[0], inner, [MAX_CELLS - 1, MAX_CELLS]])[:codes]


def _channel(mechanism: Mechanism, sizes: np.ndarray) -> np.ndarray:
    """P(released cell | true cell). A cell of many codes is averaged over a sample of them."""
    if isinstance(mechanism, Window) and is_randomised_response(mechanism):
        return mechanism.lift * np.eye(len(sizes)) + (1 - mechanism.lift) * sizes / mechanism.outcomes
    if len(sizes) == mechanism.outcomes:
        return mechanism.matrix()
    starts, size = np.cumsum(sizes) - sizes, mechanism.size
    true = starts[:MAX_CELLS, None] + (
        sizes[:MAX_CELLS, None] * (np.arange(SAMPLES_PER_CELL) + 0.5) / SAMPLES_PER_CELL
    ).astype(int)
    below = mechanism.below(true[..., None], starts[1:MAX_CELLS]).mean(axis=1)
    lost = float(mechanism.likelihood(np.array(0), np.array(size))) if mechanism.blank else 0.0
    channel = np.diff(below, prepend=0, append=1 - lost).clip(0)
    if not mechanism.blank:
        return channel
    from_missing = np.add.reduceat(mechanism.likelihood(np.array(size), np.arange(size + 1)), starts)
    return np.vstack([np.pad(channel, ((0, 0), (0, 1)), constant_values=lost), from_missing])


@dataclass
class _Prior:
    """The log shares are `offset + root @ point`. Either `point` is standard normal, or the shares are Dirichlet."""

    offset: np.ndarray
    root: np.ndarray
    normal: bool
    pseudo_counts: np.ndarray
    log_odds: float  # of this prior, plus the log of its density's normalising constant


def fit_marginal(coarse: Coarse, counts: np.ndarray) -> np.ndarray:
    """The true share of each cell, from the released `counts` of the cells, by Bayesian model averaging.

    The shares are fitted under several priors, from smooth and nearly even to rough and very uneven. The fits are then
    weighted by their evidence. Nothing needs tuning, and with more rows the priors matter less.
    """
    priors = list(_of_categories(coarse) if np.isnan(coarse.places).all() else _of_numbers(coarse))
    fits = [_fit(counts, coarse.channel, prior) for prior in priors]
    likely = np.zeros(len(counts))
    for prior, (shares, _), chance in zip(priors, fits, _softmax(np.array([e for _, e in fits])), strict=True):
        if not prior.normal and chance > 1e-3:  # the median errs least, and Gamma(a)'s is about a - 1/3
            shares, _ = _fit(counts, coarse.channel, replace(prior, pseudo_counts=prior.pseudo_counts - 1 / 3))
        likely += chance * shares
    return likely


def _cholesky(covariance: np.ndarray) -> np.ndarray:
    """R such that R Rᵀ is `covariance`."""
    return np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))


def _of_categories(coarse: Coarse) -> Iterator[_Prior]:
    sizes = coarse.sizes
    for concentration in CONCENTRATIONS:
        pseudo_counts = concentration * sizes
        constant = math.lgamma(pseudo_counts.sum()) - sum(map(math.lgamma, pseudo_counts))
        yield _Prior(np.log(sizes), np.eye(len(sizes))[:, 1:], False, pseudo_counts, constant)


def _of_numbers(coarse: Coarse) -> Iterator[_Prior]:
    """Priors for numbers. Smooth curves also come with spikes at the range's ends; missing may always spike."""
    sizes, missing = coarse.sizes, np.isnan(coarse.places)
    offset = np.log(np.maximum(sizes, np.median(sizes) / 8))  # a lone code among long runs is an end, or missing
    ends = np.isin(np.arange(len(sizes)), np.flatnonzero(~missing)[[0, -1]])
    for deviation, length, log_odds in CURVE_PRIORS:
        curve = deviation**2 * coarse.smooth_covariance(length) + 9 * np.diag(missing)
        yield _Prior(offset, _cholesky(curve), True, np.zeros(len(sizes)), log_odds)
        if length > 0.1:
            yield _Prior(offset, _cholesky(curve + 16 * np.diag(ends)), True, np.zeros(len(sizes)), log_odds - 1)


def _fit(counts: np.ndarray, channel: np.ndarray, prior: _Prior) -> tuple[np.ndarray, float]:
    """The most probable shares under `prior`, by Fisher scoring, and the log evidence, by Laplace's method."""

    def at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        shares = _softmax(prior.offset + prior.root @ point) + 1e-300
        released = shares @ channel + 1e-18
        log_prior = prior.pseudo_counts @ np.log(shares) - prior.normal * (point @ point) / 2
        return shares, released, counts @ np.log(released) + log_prior

    point = np.zeros(prior.root.shape[1])
    shares, released, log_posterior = at(point)
    for _ in range(MAX_SCORING_STEPS):
        relative = prior.root - shares @ prior.root
        slopes = channel.T @ (shares[:, None] * relative)
        gradient = (counts / released) @ slopes + prior.pseudo_counts @ relative - prior.normal * point
        curvature = counts.sum() * (slopes.T / released) @ slopes
        curvature += np.eye(len(point)) if prior.normal else (relative.T * prior.pseudo_counts) @ relative
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 0.01:
            break
        step /= max(1, np.abs(prior.root @ step).max() / 3)
        for _ in range(20):
            if (trial := at(point + step))[2] > log_posterior:
                break
            step /= 2
        else:
            break
        point += step
        shares, released, log_posterior = trial
    return shares, prior.log_odds + log_posterior - np.linalg.slogdet(curvature)[1] / 2


def _softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


class _Basis(NamedTuple):
    """One column's patterns (singular vectors). The first is the constant."""

    reading: np.ndarray  # [pattern, released cell]
    gain: np.ndarray
    shape: np.ndarray  # [true cell, pattern]


def fit_joint(columns: Sequence[Coarse], shares: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """True counts by cell, from the released `counts` by cell and each column's fitted `shares`.

    The model is independence, plus as much of each association as stands out from the noise. In the singular vectors of
    each column's channel, the release is a set of independent readings. Each measures one pattern of association, with
    a known gain and unit noise. A Wiener filter shrinks each reading, with a strength that is learnt from all readings
    for the same columns.
    """
    rows = counts.sum()
    bases = [_basis(column, its_shares) for column, its_shares in zip(columns, shares, strict=True)]
    readings = _along_each([basis.reading for basis in bases], counts) / math.sqrt(rows)
    gains = _outer([basis.gain for basis in bases]) * math.sqrt(rows) + 1e-30
    amounts = np.zeros(counts.shape)
    amounts.flat[0] = 1
    for involved in (*combinations(range(counts.ndim), 2), *combinations(range(counts.ndim), 3)):
        block = tuple(slice(1, None) if place in involved else 0 for place in range(counts.ndim))
        amounts[block] = shrink(readings[block] / gains[block], gains[block] ** -2, ASSOCIATION_VARIANCES)
    table = (
        rows * _outer(shares) * _along_each([basis.shape for basis in bases], amounts).clip(MIN_RATIO_TO_INDEPENDENCE)
    )
    return _em_steps(table, [column.channel for column in columns], counts)


def _em_steps(table: np.ndarray, channels: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """A few steps of expectation-maximisation. They empty the cells that never occur, which no linear filter can."""
    back = [channel.T for channel in channels]
    for _ in range(min(EM_STEPS, EM_CELL_UPDATES // table.size)):
        table = table * _along_each(channels, counts / (_along_each(back, table) + 1e-100))
    return table


def shrink(noisy: np.ndarray, noise: np.ndarray, variances: np.ndarray, inflation: float = 1) -> np.ndarray:
    """The posterior means of the true values behind `noisy`, whose errors have the variances `noise`.

    The prior is N(0, v), for a v among `variances`. Each v is weighted by its likelihood, computed as if the errors
    were `inflation` times as large.
    """
    inflated = noise * inflation**2
    fits = np.array([-(noisy**2 / (v + inflated) + np.log(v + inflated)).sum() / 2 for v in variances])
    posterior = np.exp(fits - fits.max())
    kept = sum(chance * v / (v + noise) for chance, v in zip(posterior, variances, strict=True) if chance > 1e-9)
    return noisy * kept / posterior.sum()


def _basis(column: Coarse, shares: np.ndarray) -> _Basis:
    shares = shares + 1e-12
    whiten = (shares @ column.channel) ** -0.5
    root = _cholesky(column.smooth_covariance(0.3))
    if np.isnan(column.places).all():  # a rare category departs further from independence
        root *= (shares * len(shares) + 0.02)[:, None] ** -0.25
    root -= shares @ root
    left, gain, right = np.linalg.svd(whiten[:, None] * column.channel.T @ (shares[:, None] * root))
    ones = np.ones(len(shares))
    return _Basis(np.vstack([ones, left.T[:-1] * whiten]), np.append(1, gain[:-1]), np.c_[ones, root @ right[:-1].T])


def _outer(vectors: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.multiply.outer, vectors)


def _along_each(matrices: Sequence[np.ndarray], table: np.ndarray) -> np.ndarray:
    """Multiply each dimension of `table` by its matrix."""
    for matrix in matrices:
        table = np.tensordot(table, matrix, (0, 1))
    return table
