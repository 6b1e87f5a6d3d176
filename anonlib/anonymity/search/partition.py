"""The search as a whole: form classes of k people, cheapest first; merge until all criteria hold; then polish."""

from dataclasses import replace

import numpy as np

from anonlib.anonymity.search import sweep
from anonlib.anonymity.search.criteria import Closeness, Criterion, People
from anonlib.anonymity.search.growth import grow
from anonlib.anonymity.search.polish import Exchange, stratified_split
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.anonymity.search.repair import repair
from anonlib.anonymity.search.splitting import split
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber, tuple_numbers

# A further pass of polishing must gain both this share of the loss, and this share of the most that could be lost.
_LEAST_GAIN_OF_LOSS, _LEAST_GAIN_OF_CEILING = 0.005, 0.0002
_MOST_PASSES = 16
_TRIAL_UNITS = 2000  # that a first pass tries, to see whether a whole pass is worth its time
_MOST_ROWS_WITHOUT_TRIAL = 50_000

LEAST_UNITS_TO_SKETCH = 16_000
_SKETCH_AREAS = 1000
_SKETCH_STRATA = 5  # in each area
_SKETCH_T_MARGIN = 0.98  # the sketch aims at this share of t, to allow for what it gets wrong


def partition(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """The class of each unit. The whole problem must meet the criteria. Ties are broken by the order of the units."""
    if sketched := sketch(problem):
        small, stand_in = sketched
        classes = repair(problem, _search(small, rng)[stand_in], rng)
        return _cut(problem, classes.labels).labels
    return _search(problem, rng)


def _search(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    valid = repair(problem, _first_classes(problem, rng), rng)
    return _polished(valid, rng).labels


def _first_classes(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Classes of k people, whatever their sensitive values; -1 for units that are left over."""
    point, k = tuple_numbers(problem.codes), problem.k
    # A person's units at one point count once, so one of them stands in for all.
    stand_in = np.arange(len(problem)) if problem.people is None else tuple_numbers([point, problem.people])
    units = examples(stand_in)
    labels = _exact(point[units], problem.rows[units], k)
    for form in (_swept, _grown_or_cut):  # each takes what the step before has left over
        rest = np.flatnonzero(labels < 0)
        left = replace(problem.subset(units[rest]), criteria=[People(k)])
        if len(rest) >= k and left.meets_criteria(np.arange(len(rest)), np.zeros(len(rest), np.int64), 1)[0]:
            found = form(left, rng)
            labels[rest] = np.where(found < 0, -1, found + labels.max() + 1)
    return labels[stand_in]


def _exact(point: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    """Classes of units with equal quasi-identifiers, which lose nothing; -1 where a point has fewer than k people.

    At a point with 2k or more, the k with the fewest rows form their own class, which an outlier can join cheaply.
    """
    order = order_of(point * (int(rows.max()) + 1) + rows)
    place, people = np.empty(len(point), np.int64), np.bincount(point)[point]
    place[order] = place_in_run(firsts(point[order]))
    return np.where(people < k, -1, 2 * point + ((people >= 2 * k) & (place < k)))


def _swept(problem: Problem, _: np.random.Generator) -> np.ndarray:
    return sweep.sweep(problem) if sweep.suits(problem) else np.full(len(problem), -1)


def _grown_or_cut(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Grown or cut classes, whichever lose less. With two or three numeric axes cuts win, as growth leaves gaps."""
    cut = _cut(problem, np.zeros(len(problem), np.int64))
    return min(cut, repair(problem, grow(problem, rng), rng), key=Classes.loss).labels


def _cut(problem: Problem, labels: np.ndarray) -> Classes:
    """Cut classes for as long as both halves stay valid."""
    is_valid = None if problem.any_k_units_suffice else problem.meets_criteria
    parts, _ = split(problem.axes, problem.codes, np.ones(len(problem)), 2 * problem.k - 1, problem.k, is_valid, labels)
    return Classes(problem, renumber(parts))


def _polished(classes: Classes, rng: np.random.Generator) -> Classes:
    problem = classes.problem
    ceiling = problem.rows.sum() * sum(axis.weight for axis in problem.axes)
    for done in range(_MOST_PASSES):
        before = classes.loss()
        worthwhile = max(_LEAST_GAIN_OF_LOSS * before, _LEAST_GAIN_OF_CEILING * ceiling)
        if before <= worthwhile:
            break
        if done % 3 == 0 and not problem.any_k_units_suffice:
            classes = _cut(problem, classes.labels)
        if len(problem.sensitive):
            classes = stratified_split(classes)
        exchange = Exchange(classes)
        if not len(movers := exchange.movers):
            break
        tried = movers if done or problem.rows.sum() <= _MOST_ROWS_WITHOUT_TRIAL else movers[:_TRIAL_UNITS]
        classes = min(classes, Classes(problem, exchange.run(tried, rng)), key=Classes.loss)
        gain_of_a_whole_pass = (before - classes.loss()) * len(movers) / len(tried)
        if gain_of_a_whole_pass < worthwhile:
            break
    return classes


def sketch(problem: Problem) -> tuple[Problem, np.ndarray] | None:
    """A small stand-in for a problem whose t needs very large classes, and the unit in it that stands for each unit.

    Testing t reads a whole class. Where a sensitive number follows the quasi-identifiers, as cost follows age, classes
    hold thousands of rows, and the search would read them again at each step. In the sketch, each small area of the
    quasi-identifiers is cut into strata by that number, and each stratum is one unit with its median.
    The result is None where small classes would do.
    """
    ordered = [one for one in problem.criteria if isinstance(one, Closeness) and one.ordered]
    if not ordered or len(problem) < LEAST_UNITS_TO_SKETCH:
        return None
    point = tuple_numbers(problem.codes)
    points, area_units = problem.codes.take(examples(point), axis=1), max(len(problem) / _SKETCH_AREAS, 2 * problem.k)
    area = renumber(split(problem.axes, points, np.bincount(point), area_units, 1)[0])[point]
    areas = Classes(problem, area)

    members = problem.members(areas.units, area[areas.units], len(areas))
    failing_rows = [areas.rows @ (one.shortfall(members) > 0) for one in ordered]
    if 2 * max(failing_rows) < problem.rows.sum():
        return None
    hardest = ordered[int(np.argmax(failing_rows))]

    values = problem.sensitive[hardest.column]
    order = order_of(area * (int(values.max()) + 1) + values)
    sorted_area = area[order]
    stratum_in_area = place_in_run(firsts(sorted_area)) * _SKETCH_STRATA // areas.sizes[sorted_area]
    strata = renumber(sorted_area * _SKETCH_STRATA + stratum_in_area)
    stand_in, sizes = np.empty(len(problem), np.int64), np.bincount(strata)
    stand_in[order] = strata
    medians = problem.subset(order[np.cumsum(sizes) - (sizes + 1) // 2])
    criteria: list[Criterion] = [People(_SKETCH_STRATA), replace(hardest, t=_SKETCH_T_MARGIN * hardest.t)]
    rows = np.bincount(stand_in, problem.rows).astype(int)
    return replace(medians, criteria=criteria, rows=rows, people=None), stand_in
