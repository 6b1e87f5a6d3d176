"""Maximum matchings in many small bipartite graphs at once.

This is how l is counted in people. A class is a graph whose edges join each sensitive value to the people who have it.
The size of its maximum matching is the most distinct values that different people can supply.
"""

from collections import defaultdict

import numpy as np

from anonlib.util.ragged import firsts


def smallest_maximum_matching(graphs: np.ndarray, values: np.ndarray, people: np.ndarray) -> int:
    """The size of the maximum matching in the graph where it is smallest.

    The arrays give each edge's graph and its two ends, and hold each edge once. Graphs are numbered from 0 with no
    gaps, and no two graphs share the number of a value or of a person. It is fastest with edges in random order.
    """
    # A matching is no larger than either side of its graph, so this starts as an upper bound.
    smallest = min(int(np.bincount(graphs[_is_first(side)]).min()) for side in (values, people))

    # A greedy matching is a lower bound. Only graphs in which it stays below `smallest` need the exact search.
    matched = _greedy_matching(values, people)
    greedy_sizes = np.bincount(graphs[matched])
    undecided = np.flatnonzero(greedy_sizes[graphs] < smallest)
    undecided = undecided[np.lexsort((graphs[undecided], greedy_sizes[graphs[undecided]]))]
    for edges in np.split(undecided, np.flatnonzero(firsts(graphs[undecided])))[1:]:
        if greedy_sizes[graphs[edges[0]]] >= smallest:
            break
        smallest = _maximum_size(values[edges].tolist(), people[edges].tolist(), matched[edges].tolist(), smallest)
    return smallest


def _is_first(numbers: np.ndarray) -> np.ndarray:
    """Whether each edge is the first with its number."""
    rows = np.arange(len(numbers))
    first = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(first, numbers, rows)
    return first[numbers] == rows


def _greedy_matching(values: np.ndarray, people: np.ndarray) -> np.ndarray:
    """The edges of a maximal matching, found greedily. With edges in random order it takes few rounds."""
    matched = np.zeros(len(values), bool)
    value_taken, person_taken = np.zeros(values.max() + 1, bool), np.zeros(people.max() + 1, bool)
    left = np.arange(len(values))
    while len(left):
        won = left[_is_first(values[left]) & _is_first(people[left])]
        matched[won] = value_taken[values[won]] = person_taken[people[won]] = True
        left = left[~value_taken[values[left]] & ~person_taken[people[left]]]
    return matched


def _maximum_size(values: list[int], people: list[int], matched: list[bool], enough: int) -> int:
    """The size of one graph's maximum matching, or `enough` if that is less. It extends the edges `matched`."""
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
