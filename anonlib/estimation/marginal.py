"""The likely distribution of one column, given its released counts.

It is fitted under several priors, from smooth and nearly even to rough and very uneven, and the results are averaged
by how well each prior explains the release. Nothing needs tuning, and with more rows the priors matter less.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from anonlib.estimation.coarse import Coarse

STEPS = 40
CONCENTRATIONS = (0.4, 0.7, 1.5, 4.0, 20.0, 500.0)
CURVES = (  # deviation of the log density, the length over which it varies, and the log of its prior odds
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


@dataclass
class _Prior:
    """The log shares are `offset + root @ point`. Either `point` is standard normal, or the shares are Dirichlet."""

    offset: np.ndarray
    root: np.ndarray
    normal: bool
    pseudo_counts: np.ndarray
    log_odds: float  # with the density's constant


def likely_shares(coarse: Coarse, counts: np.ndarray) -> np.ndarray:
    """The true share of each cell, from the released `counts` of the cells."""
    priors = list(_of_categories(coarse) if np.isnan(coarse.places).all() else _of_numbers(coarse))
    fits = [_fit(counts, coarse.channel, prior) for prior in priors]
    likely = np.zeros(len(counts))
    for prior, (shares, _), chance in zip(priors, fits, _softmax(np.array([e for _, e in fits])), strict=True):
        if not prior.normal and chance > 1e-3:  # the median errs least, and Gamma(a)'s is about a - 1/3
            shares, _ = _fit(counts, coarse.channel, replace(prior, pseudo_counts=prior.pseudo_counts - 1 / 3))
        likely += chance * shares
    return likely


def root_of(covariance: np.ndarray) -> np.ndarray:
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
    for deviation, length, log_odds in CURVES:
        curve = deviation**2 * coarse.smooth_covariance(length) + 9 * np.diag(missing)
        yield _Prior(offset, root_of(curve), True, np.zeros(len(sizes)), log_odds)
        if length > 0.1:
            yield _Prior(offset, root_of(curve + 16 * np.diag(ends)), True, np.zeros(len(sizes)), log_odds - 1)


def _fit(counts: np.ndarray, channel: np.ndarray, prior: _Prior) -> tuple[np.ndarray, float]:
    """The most probable shares under `prior`, by Fisher scoring, and the log evidence, by Laplace's method."""

    def at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        shares = _softmax(prior.offset + prior.root @ point) + 1e-300
        released = shares @ channel + 1e-18
        belief = prior.pseudo_counts @ np.log(shares) - prior.normal * (point @ point) / 2
        return shares, released, counts @ np.log(released) + belief

    point = np.zeros(prior.root.shape[1])
    shares, released, height = at(point)
    for _ in range(STEPS):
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
            if (trial := at(point + step))[2] > height:
                break
            step /= 2
        else:
            break
        point += step
        shares, released, height = trial
    return shares, prior.log_odds + height - np.linalg.slogdet(curvature)[1] / 2


def _softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()
