"""The search as a whole: form classes of k people, cheapest first; merge until all criteria hold; then polish."""

from dataclasses import replace

import numpy as np

from anonlib.anonymity.search import sweep
from anonlib.anonymity.search.criteria import People
from anonlib.anonymity.search.growth import grow
from anonlib.anonymity.search.polish import Exchange
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.anonymity.search.repair import repair
from anonlib.anonymity.search.sketch import sketch
from anonlib.anonymity.search.splitting import split
from anonlib.anonymity.search.stratified import stratified_split
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber, tuple_numbers

_WORTH_A_PASS = 0.005, 0.0002  # a pass must gain these shares of the loss, and of the most that could be lost
_MOST_PASSES = 16
_TRIAL = 2000  # units that a first pass tries, to see whether a whole one is worth its time
_SMALL = 50_000  # rows, up to which the first pass is run in full without a trial


def partition(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """The class of each unit. The whole problem must meet the criteria. Ties fall by the order of the units."""
    if sketched := sketch(problem):
        small, stand_in = sketched
        return _cut(problem, repair(problem, _searched(small, rng)[stand_in], rng).labels).labels
    return _searched(problem, rng)


def _searched(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    return _polished(repair(problem, _first_classes(problem, rng), rng), rng).labels


def _first_classes(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Classes of k people, whatever their sensitive values; -1 for units that are left over."""
    point, k = tuple_numbers(problem.codes), problem.k
    seat = np.arange(len(problem)) if problem.people is None else tuple_numbers([point, problem.people])
    seated = examples(seat)  # a person counts once at each point
    labels = _exact(point[seated], problem.rows[seated], k)
    for form in (_swept, _grown_or_cut):
        rest = np.flatnonzero(labels < 0)
        left = replace(problem.subset(seated[rest]), criteria=[People(k)])
        if len(rest) >= k and left.hold(np.arange(len(rest)), np.zeros(len(rest), np.int64), 1)[0]:
            found = form(left, rng)
            labels[rest] = np.where(found < 0, -1, found + labels.max() + 1)
    return labels[seat]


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
    valid = None if problem.size_suffices else problem.hold
    parts, _ = split(problem.axes, problem.codes, np.ones(len(problem)), 2 * problem.k - 1, problem.k, valid, labels)
    return Classes(problem, renumber(parts))


def _polished(classes: Classes, rng: np.random.Generator) -> Classes:
    problem = classes.problem
    ceiling = problem.rows.sum() * sum(axis.weight for axis in problem.axes)
    for done in range(_MOST_PASSES):
        before = classes.loss()
        worthwhile = max(_WORTH_A_PASS[0] * before, _WORTH_A_PASS[1] * ceiling)
        if before <= worthwhile:
            break
        if done % 3 == 0 and not problem.size_suffices:
            classes = _cut(problem, classes.labels)
        if len(problem.sensitive):
            classes = stratified_split(classes)
        exchange = Exchange(classes)
        if not len(movers := exchange.movers):
            break
        tried = movers if done or problem.rows.sum() <= _SMALL else movers[:_TRIAL]
        classes = min(classes, Classes(problem, exchange.run(tried, rng)), key=Classes.loss)
        if (before - classes.loss()) * len(movers) / len(tried) < worthwhile:
            break
    return classes
