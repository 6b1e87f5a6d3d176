"""The figures of some whole classes, in a form that can be merged with those of other classes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from anonlib.checking import diversity, matching
from anonlib.checking.rows import is_suppressed
from anonlib.checking.tally import Tally, added, numbered, select
from anonlib.policy import Column


class Figures(NamedTuple):
    sizes: np.ndarray  # the sizes that classes have
    classes: np.ndarray  # how many have each
    diversity: np.ndarray  # the worst l, entropy and t of each sensitive column; NaN where it has no values
    single_value: np.ndarray  # for each sensitive column, the rows in classes that have one value of it
    weight_group: np.ndarray  # the fewest rows with one weight in a class that has several; empty if no class has


def people_by_class(members: Tally) -> Tally:
    """People per class, from a tally that holds each (class, person) pair once."""
    return added((*members[:2], np.ones(len(members[0]), np.int64)))


def measure(totals: Mapping[str, Tally], sensitive: Sequence[Column]) -> tuple[Figures, Figures]:
    """The figures of the classes that are shown, and of the suppressed rows. job.py lists the keys of `totals`."""
    shown, suppressed = dict(totals), dict(totals)
    for kind, tally in totals.items():
        if not kind.startswith("overall"):
            hidden = is_suppressed(tally)
            shown[kind], suppressed[kind] = select(tally, ~hidden) if hidden.any() else tally, select(tally, hidden)
    return _figures(shown, sensitive), _figures(suppressed, sensitive)


def merged(parts: Sequence[Figures]) -> Figures:
    sizes, places = np.unique(np.concatenate([part.sizes for part in parts]), return_inverse=True)
    classes = np.bincount(places, np.concatenate([part.classes for part in parts])).astype(np.int64)
    worst_diversity = worst(np.array([part.diversity for part in parts]))
    single_value = np.sum([part.single_value for part in parts], axis=0)
    return Figures(sizes, classes, worst_diversity, single_value, np.concatenate([one.weight_group for one in parts]))


def worst(diversities: np.ndarray) -> np.ndarray:
    """The least l, the least entropy and the greatest t along the first axis, NaN aside."""
    sign = np.array([1, 1, -1])
    return sign * np.fmin.reduce(sign * diversities, initial=np.nan)


def _figures(totals: Mapping[str, Tally], sensitive: Sequence[Column]) -> Figures:
    found, single_value = np.full((len(sensitive), 3), np.nan), np.zeros(len(sensitive), np.int64)
    for number, column in enumerate(sensitive):
        pairs, edges = totals.get(f"pairs {number}"), totals.get(f"edges {number}")
        if pairs is not None and len(pairs[0]):
            measured = diversity.measure(pairs, totals[f"overall {number}"], column.is_ordered)
            found[number], single_value[number] = measured[:3], measured[3]
            if edges is not None:
                found[number, 0] = matching.least_matching(edges)
    sizes, classes = np.unique(totals["classes"][-1], return_counts=True)
    return Figures(sizes, classes, found, single_value, _smallest_weight_group(totals.get("weights")))


def _smallest_weight_group(weights: Tally | None) -> np.ndarray:
    if weights is None or not len(weights[0]):
        return np.zeros(0, np.int64)
    classes = numbered(weights[:2])
    return np.sort(weights[-1][np.bincount(classes)[classes] > 1])[:1]
