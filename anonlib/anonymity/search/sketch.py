"""A small stand-in for a problem whose t can only be met by very large classes.

A trial of t reads a whole class. Where a number follows the quasi-identifiers, as cost follows age, classes hold
thousands of rows, and the search would read them again for each step. So it takes its steps on a small sketch.
"""

from dataclasses import replace

import numpy as np

from anonlib.anonymity.search.criteria import Closeness, Criterion, People
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.anonymity.search.splitting import split
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber, tuple_numbers

LEAST_UNITS = 16_000  # a smaller problem is searched as it is
_AREAS, _STRATA = 1000, 5
_MARGIN = 0.98  # of t, for what the sketch gets wrong


def sketch(problem: Problem) -> tuple[Problem, np.ndarray] | None:
    """The sketch, and the unit in it that stands for each unit; None where small classes would do.

    Each small area of the quasi-identifiers is cut into strata by the number, and a stratum's median stands for it.
    """
    ordered = [one for one in problem.criteria if isinstance(one, Closeness) and one.ordered]
    if not ordered or len(problem) < LEAST_UNITS:
        return None
    point = tuple_numbers(problem.codes)
    points, most = problem.codes.take(examples(point), axis=1), max(len(problem) / _AREAS, 2 * problem.k)
    area = renumber(split(problem.axes, points, np.bincount(point), most, 1)[0])[point]
    areas = Classes(problem, area)
    members = problem.members(areas.units, area[areas.units], len(areas))
    failing, closeness = max(((areas.rows @ (one.shortfall(members) > 0), one) for one in ordered), key=lambda x: x[0])
    if 2 * failing < problem.rows.sum():
        return None
    values = problem.sensitive[closeness.column]
    order = order_of(area * (int(values.max()) + 1) + values)
    strata = renumber(area[order] * _STRATA + place_in_run(firsts(area[order])) * _STRATA // areas.sizes[area[order]])
    stand_in, sizes = np.empty(len(problem), np.int64), np.bincount(strata)
    stand_in[order] = strata
    medians = problem.subset(order[np.cumsum(sizes) - (sizes + 1) // 2])
    criteria: list[Criterion] = [People(_STRATA), replace(closeness, t=_MARGIN * closeness.t)]
    return replace(
        medians, criteria=criteria, rows=np.bincount(stand_in, problem.rows).astype(int), people=None
    ), stand_in
