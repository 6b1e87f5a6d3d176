"""SUDA (Elliot, Manning and Ford, 2002): the smallest combinations of columns in which a person is unique.

Such a combination is a minimal sample unique. One of s among n columns scores (n - s)!, as in sdcMicro's `suda2`. A
column's contribution is the share of all scores that comes from combinations which hold it.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from anonlib.raw_risk.members import Members
from anonlib.util.progress import Progress
from anonlib.util.threads import in_parallel

MOST_SETS, MOST_WORK = 4096, 1 << 27  # combinations; and combinations times entries


@dataclass
class Suda:
    largest: int  # every combination of up to so many columns was tried
    people: dict[tuple[int, ...], int]  # for whom each combination is minimal
    contributions: np.ndarray  # by column, from 0 to 1
    scores: np.ndarray  # by entry, as a share of the most that one could score
    smallest: np.ndarray  # by entry: the place in `people` of its first combination; -1 if none was found


def search(members: Members, progress: bool) -> Suda:
    count, entries = len(members.columns), len(members.sizes)
    found = Suda(0, {}, np.zeros(count), np.zeros(entries), np.full(entries, -1))
    # For each combination of the last size, a bit for each entry: whether it is unique in those columns.
    before: dict[tuple[int, ...], np.ndarray] = {(): np.packbits(np.zeros(entries, bool))}
    allowed = min(MOST_SETS, MOST_WORK // entries)

    def search_one(chosen: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The bits for these columns, and the entries that become unique only when all of them are known."""
        parts = np.bitwise_or.reduce([before[part] for part in combinations(chosen, len(chosen) - 1)])
        is_unique = np.unpackbits(parts, count=entries).view(bool)
        rest = np.flatnonzero(~is_unique)  # whoever is unique in a part shares these columns with nobody else
        minimal = rest[members.alike([members.columns[place] for place in chosen], rest) == 1] if len(rest) else rest
        is_unique[minimal] = True
        return np.packbits(is_unique), minimal

    with Progress("finding risky combinations", progress) as line:
        for size in range(1, count + 1):
            allowed -= math.comb(count, size)
            if allowed < 0 and size > 1:
                break
            level, score = {}, 1 / math.perm(count, size)  # (n - s)! as a share of n!
            sets = list(combinations(range(count), size))
            for chosen, (bits, minimal) in zip(sets, in_parallel(search_one, sets), strict=True):
                level[chosen] = bits
                line.show(f"{len(level):,} of the {len(sets):,} with {size} columns")
                if len(minimal):
                    found.scores[minimal] += score
                    found.contributions[list(chosen)] += score * len(minimal)
                    found.smallest[minimal[found.smallest[minimal] < 0]] = len(found.people)
                    found.people[chosen] = members.count(minimal)
            before, found.largest = level, size
    found.contributions /= found.scores.sum() or 1
    return found
