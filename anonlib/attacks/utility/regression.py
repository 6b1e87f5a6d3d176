"""One regression of the outcome, fitted to the original and to the release, so that their coefficients compare."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import metrics
from anonlib.policy import Grid

MOST_ROWS = 100_000
MOST_LEVELS = 8  # of a category; the rest join its commonest, which is the reference
DRAWS = 8
ROUNDS, RIDGE = 25, 0.1  # the ridge keeps a coefficient finite when its group has one outcome, or has vanished
Z = 1.96
Term = tuple[str | None, Callable[[np.ndarray], np.ndarray]]  # a value's label, and the figure for each code


def compare(
    release: ParsedRelease, population: Population, outcome: int, rng: np.random.Generator
) -> dict[str, Any] | None:
    """Linear for a number; otherwise logistic, for the rarest of its common values. None if nothing varies."""
    original, column = population.original.rows, population.columns[outcome]
    missing, shown = missing_code(column), release.literal[outcome]
    real, released = (
        rng.permutation(np.flatnonzero(is_filled))[:MOST_ROWS]
        for is_filled in (original[:, outcome] < missing, (shown.first < missing)[shown.of_rows])
    )
    is_linear = isinstance(column.domain, Grid) and len(np.unique(original[real, outcome])) > 2
    responses = list(_terms(population, outcome, is_linear))
    if not responses or not len(released):
        return None
    event, response = responses[-1]
    classes = metrics.in_classes(original[real], population.columns)
    others = np.setdiff1d(population.listed, [outcome])
    names, before, after = [], [np.ones(len(real))], [np.ones(len(released))]
    for i in sorted(metrics.best_predictors(classes, others, classes[outcome], metrics.MOST_FEATURES).tolist()):
        draws = _draws(release.literal[i], released, rng)
        for label, figure in _terms(population, i, isinstance(population.columns[i].domain, Grid)):
            names.append({"column": population.columns[i].name, "value": label})
            before.append(figure(original[real, i]))
            after.append(figure(draws).mean(axis=0))
    theirs, errors = _fit(np.array(before).T, response(original[real, outcome]), is_linear)
    ours, _ = _fit(np.array(after).T, response(_draws(shown, released, rng)).mean(axis=0), is_linear)
    terms = [
        name | {"original": a, "margin": margin, "release": b} | _judged(a, margin, b)
        for name, a, b, margin in zip(names, *(one[1:].tolist() for one in (theirs, ours, Z * errors)), strict=True)
    ]
    return {"column": column.name, "kind": "linear" if is_linear else "logistic", "event": event, "terms": terms}


def _judged(original: float, margin: float, release: float) -> dict[str, bool]:
    """Judged on the figures as the page prints them, so that a reader comes to the same result."""
    original, margin, release = (round(figure, 2) for figure in (original, margin, release))
    return {"clear": abs(original) > margin, "kept": round(abs(original - release), 2) <= margin}


def _terms(population: Population, position: int, is_number: bool) -> Iterator[Term]:
    """A number in the original's standard deviations, with missing at the mean; or an indicator for each category."""
    codes, missing = population.original.rows[:, position], missing_code(population.columns[position])
    if not is_number:
        common = [(code, label) for code, label in population.common_values(position).items() if code < missing]
        for code, label in common[1:MOST_LEVELS]:
            yield label, partial(_indicator, code)
    elif len(present := codes[codes < missing]) and np.ptp(present):
        mean, deviation = present.mean(), present.std()
        yield None, lambda codes: np.where(codes < missing, (codes - mean) / deviation, 0)


def _indicator(code: int, codes: np.ndarray) -> np.ndarray:
    return (codes == code).astype(float)


def _draws(cells: ReleasedCells, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[draw, row]: codes for the cells, as common as the release itself suggests (stochastic EM)."""
    draws = [cells.guess(rng)[rows]]
    if cells.is_vague.any():
        for _ in range(DRAWS + 2):
            draws.append(cells.draw(cells.of_rows[rows], np.sort(draws[-1]), rng))
    return np.array(draws[-DRAWS:])


def _fit(design: np.ndarray, response: np.ndarray, is_linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their standard errors, by Newton's method."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(ROUNDS):
        fitted = design @ coefficients if is_linear else expit(design @ coefficients)
        weighted = design if is_linear else design * (fitted * (1 - fitted))[:, None]
        covariance = np.linalg.inv(weighted.T @ design + RIDGE * np.eye(len(coefficients)))
        step = covariance @ (design.T @ (response - fitted) - RIDGE * coefficients)
        coefficients += step
        if np.abs(step).max() < 1e-6:
            break
    return coefficients, np.sqrt(np.diag(covariance) * (np.var(response - fitted) if is_linear else 1))
