"""SUDA (Elliot, Manning and Ford, 2002): the smallest combinations of columns in which a person is unique.

Such a combination is a minimal sample unique. One of s among n columns scores (n - s)!, as in sdcMicro's `suda2`. A
column's contribution is the share of all scores that comes from combinations which hold it.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from anonlib.disclosure.members import Members
from anonlib.util.threads import in_parallel

MOST_SETS, MOST_WORK = 4096, 1 << 27  # combinations; and combinations times entries


@dataclass
class Suda:
    largest: int  # every combination of up to so many columns was tried
    people: dict[tuple[int, ...], int]  # for whom each combination is minimal
    contributions: np.ndarray  # by column, from 0 to 1
    scores: np.ndarray  # by entry, as a share of the most that one could score
    smallest: np.ndarray  # by entry: the place in `people` of its first combination; -1 if none was found


def search(members: Members) -> Suda:
    count, unique = len(members.columns), np.flatnonzero(members.sizes == 1)
    found = Suda(0, {}, np.zeros(count), np.zeros(len(members.sizes)), np.full(len(members.sizes), -1))
    before: dict[tuple[int, ...], np.ndarray] = {(): np.zeros(len(unique), bool)}
    allowed = min(MOST_SETS, MOST_WORK // len(members.sizes))

    def alone(chosen: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Who is unique in these columns; and who is in a part of them."""
        already = np.logical_or.reduce([before[part] for part in combinations(chosen, len(chosen) - 1)])
        if already.all():
            return already, already
        return members.alike([members.columns[place] for place in chosen])[unique] == 1, already

    for size in range(1, count + 1):
        allowed -= math.comb(count, size)
        if allowed < 0 and size > 1:
            break
        level, score = {}, math.factorial(count - size) / math.factorial(count)
        sets = list(combinations(range(count), size))
        for chosen, (is_alone, already) in zip(sets, in_parallel(alone, sets), strict=True):
            level[chosen] = is_alone
            if len(minimal := unique[is_alone & ~already]):
                found.scores[minimal] += score
                found.contributions[list(chosen)] += score * len(minimal)
                found.smallest[minimal[found.smallest[minimal] < 0]] = len(found.people)
                found.people[chosen] = members.count(minimal)
        before, found.largest = level, size
    found.contributions /= found.scores.sum() or 1
    return found
