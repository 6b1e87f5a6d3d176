"""Distinct l, entropy and t of classes, from their counts of each sensitive value.

Time and memory grow with the number of (class, value) pairs that occur, not with classes × values.
An empty or suppressed cell adds nothing to l or entropy. For t it is a value like any other.
"""

from typing import NamedTuple

import numpy as np

from anonlib.checking.tally import Tally, added, changes, mix, numbered, runs, select
from anonlib.privacy.criteria import EMPTY_VALUE
from anonlib.util.matching import smallest_maximum_matching

EXACT_UP_TO = 100  # an l in people is exact up to this figure, and otherwise a lower bound


class Worst(NamedTuple):
    """The worst figures of one sensitive column among some classes."""

    l: int  # noqa: E741
    entropy: float
    t: float
    single_value_rows: int  # rows in classes that have one value only


def measure(pairs: Tally, overall: Tally, ordered: bool) -> Worst:
    """`pairs` counts rows by class and value, and `overall` counts the table's rows by value. Each holds a key once."""
    table_values, table_rows = select(overall, np.argsort(overall[0]))
    table_shares = table_rows / table_rows.sum()
    *class_words, values, rows = pairs
    classes, ranks = numbered(class_words), np.searchsorted(table_values, values)
    sizes = np.bincount(classes, rows)

    is_value = values < EMPTY_VALUE
    distinct = np.bincount(classes[is_value], minlength=len(sizes))
    entropy = _entropy(classes[is_value], rows[is_value], len(sizes), int((table_values < EMPTY_VALUE).sum()))
    if ordered:
        t = _ordered_distance(classes, ranks, rows, sizes, table_shares)
    else:  # total variation distance: Σ max(share in the class - share in the table, 0)
        t = np.bincount(classes, np.maximum(rows / sizes[classes] - table_shares[ranks], 0))
    return Worst(int(distinct.min()), _rounded(entropy.min()), _rounded(t.max()), int(sizes[distinct == 1].sum()))


def _entropy(classes: np.ndarray, rows: np.ndarray, class_count: int, table_values: int) -> np.ndarray:
    """-Σ p ln p / ln m for each class, where m is the number of values in the whole table."""
    shares = rows / np.bincount(classes, rows)[classes]
    return np.bincount(classes, -shares * np.log(shares), class_count) / np.log(max(table_values, 2))


def _rounded(figure: float) -> float:
    """`figure` rounded to 12 places, since its last bits depend on the order of a sum."""
    return abs(round(float(figure), 12))


def _ordered_distance(
    classes: np.ndarray, ranks: np.ndarray, rows: np.ndarray, sizes: np.ndarray, table_shares: np.ndarray
) -> np.ndarray:
    """The earth mover's distance along ranks: the area between the cumulative distributions of class and table.

    From one of a class's values to its next, the class's curve is level and the table's rises. So the curves cross at
    most once on that stretch, and the area between them follows from the table's area on either side of the crossing.
    """
    count = len(table_shares)
    order = np.argsort(classes * count + ranks)
    classes, start, rows = classes[order], ranks[order], rows[order]
    is_first = changes([classes])
    end = np.where(np.roll(is_first, -1), count, np.roll(start, -1))
    level = (np.cumsum(rows) - (np.cumsum(sizes) - sizes)[classes]) / sizes[classes]

    curve = np.cumsum(table_shares)
    area = np.concatenate([[0], np.cumsum(curve)])  # under the table's curve, before each rank
    crossing = np.clip(np.searchsorted(curve, level), start, end)
    between = level * (2 * crossing - start - end) + area[start] + area[end] - 2 * area[crossing]
    before_first_value = area[start[is_first]]
    return (np.bincount(classes, between) + before_first_value) / max(count - 1, 1)


def least_l_in_people(edges: Tally) -> int:
    """The smallest l of any class, where each value must come from a different person.

    One patient with three diagnoses does not make a class 3-diverse. `edges` holds each (class, value, person) once.
    """
    *class_words, value_word, person_word, _ = select(edges, np.argsort(mix(edges[:4])))  # in random order
    classes, is_value = numbered(class_words), value_word < EMPTY_VALUE
    if not np.bincount(classes, is_value).all():
        return 0
    classes = classes[is_value]
    values, people = (numbered([classes.view(np.uint64), word[is_value]]) for word in (value_word, person_word))
    return smallest_maximum_matching(classes, values, people)


def thinned(edges: Tally) -> Tally:
    """`edges` with at most `EXACT_UP_TO` people for each value of a class, which bounds the memory of a huge class.

    A matching of that size or less survives: a value that lost its person has another one who is free.
    """
    edges = added(edges)
    order, is_first = runs(edges[:3])
    places = np.arange(len(order))
    place_among_holders = places - np.maximum.accumulate(places * is_first)
    return select(edges, order[place_among_holders < EXACT_UP_TO])
