"""One regression of the outcome, fitted to the original and to the release, so that their coefficients compare."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import expit

from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import metrics
from anonlib.policy import Grid
from anonlib.reports.audit import Coefficient, Regression

MAX_ROWS = 100_000
MAX_LEVELS = 8  # of a category; the rest join its commonest, which is the reference
IMPUTATIONS = 8  # values drawn for each range or set, over which its terms are averaged
MAX_NEWTON_STEPS = 25
RIDGE = 0.1  # keeps a coefficient finite when its group has one outcome, or has vanished
Z_95 = 1.96
Term = tuple[str | None, Callable[[np.ndarray], np.ndarray]]  # a value's label, and the figure for each code


def compare(
    release: ParsedRelease, population: Population, outcome: int, rng: np.random.Generator
) -> Regression | None:
    """Regress the outcome on the other columns in both tables. None if the outcome does not vary.

    The regression is linear for a number. Otherwise it is logistic, for the rarest of the outcome's common values.
    """
    original, column = population.original.rows, population.columns[outcome]
    missing, shown = missing_code(column), release.literal[outcome]
    real, released = (
        rng.permutation(np.flatnonzero(is_filled))[:MAX_ROWS]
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
    for i in sorted(metrics.best_predictors(classes, others, classes[outcome], metrics.MAX_FEATURES).tolist()):
        draws = _imputations(release.literal[i], released, rng)
        for label, figure in _terms(population, i, isinstance(population.columns[i].domain, Grid)):
            names.append((population.columns[i].name, label))
            before.append(figure(original[real, i]))
            after.append(figure(draws).mean(axis=0))
    original_fit, errors = _fit(np.array(before).T, response(original[real, outcome]), is_linear)
    release_fit, _ = _fit(np.array(after).T, response(_imputations(shown, released, rng)).mean(axis=0), is_linear)
    terms = [
        _coefficient(name, label, float(original_fit[place]), float(Z_95 * errors[place]), float(release_fit[place]))
        for place, (name, label) in enumerate(names, 1)  # the intercept comes first
    ]
    return {"column": column.name, "kind": "linear" if is_linear else "logistic", "event": event, "terms": terms}


def _coefficient(column: str, value: str | None, original: float, margin: float, release: float) -> Coefficient:
    # It is judged on the figures as the page prints them, so that a reader comes to the same result.
    printed_original, printed_margin, printed_release = (round(figure, 2) for figure in (original, margin, release))
    return {
        "column": column,
        "value": value,
        "original": original,
        "margin": margin,
        "release": release,
        "clear": abs(printed_original) > printed_margin,
        "kept": round(abs(printed_original - printed_release), 2) <= printed_margin,
    }


def _terms(population: Population, position: int, is_number: bool) -> Iterator[Term]:
    """A number in the original's standard deviations, with missing at the mean; or an indicator for each category."""
    codes, missing = population.original.rows[:, position], missing_code(population.columns[position])
    if not is_number:
        common = [(code, label) for code, label in population.common_values(position).items() if code < missing]
        for code, label in common[1:MAX_LEVELS]:
            yield label, partial(_indicator, code)
    elif len(present := codes[codes < missing]) and np.ptp(present):
        mean, deviation = present.mean(), present.std()
        yield None, lambda codes: np.where(codes < missing, (codes - mean) / deviation, 0)


def _indicator(code: int, codes: np.ndarray) -> np.ndarray:
    return (codes == code).astype(float)


def _imputations(cells: ReleasedCells, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[draw, row]: codes for the cells, as common as the release itself suggests (stochastic EM)."""
    draws = [cells.guess(rng)[rows]]
    if cells.is_generalised.any():
        for _ in range(IMPUTATIONS + 2):
            draws.append(cells.draw(cells.of_rows[rows], np.sort(draws[-1]), rng))
    return np.array(draws[-IMPUTATIONS:])


def _fit(design: np.ndarray, response: np.ndarray, is_linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their standard errors, by Newton's method."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        fitted = design @ coefficients if is_linear else expit(design @ coefficients)
        weighted = design if is_linear else design * (fitted * (1 - fitted))[:, None]
        covariance = np.linalg.inv(weighted.T @ design + RIDGE * np.eye(len(coefficients)))
        step = covariance @ (design.T @ (response - fitted) - RIDGE * coefficients)
        coefficients += step
        if np.abs(step).max() < 1e-6:
            break
    return coefficients, np.sqrt(np.diag(covariance) * (np.var(response - fitted) if is_linear else 1))
