"""l in people: the most distinct values of a class that different people can supply.

One patient with three diagnoses does not make a class 3-diverse. The figure is the size of the largest matching
between a class's values and its people. Its input is a tally of edges, keyed by class (two words), value and person.
"""

from collections import defaultdict

import numpy as np

from anonlib.checking.tally import EMPTY, Tally, added, changes, mix, numbered, runs, select

EXACT_UP_TO = 100


def thinned(edges: Tally) -> Tally:
    """At most `EXACT_UP_TO` people for each value of a class, which bounds the memory of a huge class.

    A matching of that size or less survives: a value that lost its person has another one free.
    """
    edges = added(edges)
    order, is_first = runs(edges[:3])
    places = np.arange(len(order))
    return select(edges, order[places - np.maximum.accumulate(places * is_first) < EXACT_UP_TO])


def least_matching(edges: Tally) -> int:
    """The smallest l among the classes of `edges`, which holds each edge once."""
    *words, value_word, person_word, _ = select(edges, np.argsort(mix(edges[:4])))
    classes, is_value = numbered(words), value_word < EMPTY
    if not np.bincount(classes, is_value).all():
        return 0
    classes, value_word, person_word = classes[is_value], value_word[is_value], person_word[is_value]
    values, people = (numbered([classes.view(np.uint64), word]) for word in (value_word, person_word))
    least = min(int(np.bincount(classes[_firsts(side)]).min()) for side in (values, people))

    matched = _greedy(values, people)
    sizes = np.bincount(classes[matched])
    doubtful = np.flatnonzero(sizes[classes] < least)
    doubtful = doubtful[np.lexsort((classes[doubtful], sizes[classes[doubtful]]))]
    for rows in np.split(doubtful, np.flatnonzero(changes([classes[doubtful]])))[1:]:
        if sizes[classes[rows[0]]] >= least:
            break
        least = _grown(values[rows].tolist(), people[rows].tolist(), matched[rows].tolist(), least)
    return least


def _firsts(numbers: np.ndarray) -> np.ndarray:
    """Whether each row is the first with its number."""
    rows = np.arange(len(numbers))
    first = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(first, numbers, rows)
    return first[numbers] == rows


def _greedy(values: np.ndarray, people: np.ndarray) -> np.ndarray:
    """The edges of a maximal matching, found greedily. With edges in random order it takes few rounds."""
    matched = np.zeros(len(values), bool)
    value_taken, person_taken = np.zeros(values.max() + 1, bool), np.zeros(people.max() + 1, bool)
    left = np.arange(len(values))
    while len(left):
        won = left[_firsts(values[left]) & _firsts(people[left])]
        matched[won] = value_taken[values[won]] = person_taken[people[won]] = True
        left = left[~value_taken[values[left]] & ~person_taken[people[left]]]
    return matched


def _grown(values: list[int], people: list[int], matched: list[bool], enough: int) -> int:
    """The size of one class's largest matching, or `enough` if that is less."""
    holders: dict[int, list[int]] = defaultdict(list)
    supplies = {}
    for value, person, is_matched in zip(values, people, matched, strict=True):
        holders[value].append(person)
        if is_matched:
            supplies[person] = value
    for value in holders.keys() - supplies.values():
        if len(supplies) < enough:
            _augment(value, holders, supplies)
    return len(supplies)


def _augment(start: int, holders: dict[int, list[int]], supplies: dict[int, int]) -> None:
    """Find a person for the value `start`, moving others along an alternating path if that frees one."""
    reached: dict[int, tuple[int, int | None]] = {}  # person: the value that wants them, and who supplies it now
    queue: list[tuple[int, int | None]] = [(start, None)]
    for value, supplier in queue:
        for person in holders[value]:
            if person in reached:
                continue
            reached[person] = value, supplier
            if person not in supplies:
                moving: int | None = person
                while moving is not None:
                    supplies[moving], moving = reached[moving]
                return
            queue.append((supplies[person], person))
