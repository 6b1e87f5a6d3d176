"""Which columns make people unique, by SUDA (Elliot, Manning and Ford, 2002), and what changing each would gain.

A minimal sample unique is a combination of columns in which a person is unique, though in no smaller part of it. One of
s among n columns scores (n - s)!, as in sdcMicro's `suda2`. A column's contribution is the share of all scores that
comes from combinations which hold it.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, combinations

import numpy as np

from anonlib.raw_risk.job import CountJob
from anonlib.raw_risk.members import Members
from anonlib.reports.risk import RiskColumn
from anonlib.util.progress import Progress
from anonlib.util.ragged import tuple_numbers
from anonlib.util.threads import in_parallel

# The search stops before the size of combination that would take it past either limit. The report says where.
MOST_COMBINATIONS_TRIED = 4096
MOST_WORK = 1 << 27  # combinations × entries
RARE_SHARE = 0.05  # to coarsen a column with no hierarchy, the values that a smaller share of people hold are pooled


@dataclass
class Suda:
    largest: int  # every combination of up to this many columns was tried
    people: dict[
        tuple[int, ...], int
    ]  # for each combination, the people who become unique only when all of it is known
    contributions: np.ndarray  # by column, from 0 to 1
    scores: np.ndarray  # by entry, as a share of the most that one could score
    smallest: np.ndarray  # by entry: the index in `people` of its smallest combination; -1 if none was found


def find_minimal_uniques(members: Members, progress: bool) -> Suda:
    width, entries = len(members.columns), len(members.sizes)
    found = Suda(0, {}, np.zeros(width), np.zeros(entries), np.full(entries, -1))
    # For each combination of the last size, a bit for each entry: whether it is unique in those columns.
    before: dict[tuple[int, ...], np.ndarray] = {(): np.packbits(np.zeros(entries, bool))}
    combinations_left = min(MOST_COMBINATIONS_TRIED, MOST_WORK // entries)

    def search_one(chosen: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The bits for these columns, and the entries that become unique only when all of them are known."""
        parts = np.bitwise_or.reduce([before[part] for part in combinations(chosen, len(chosen) - 1)])
        is_unique = np.unpackbits(parts, count=entries).view(bool)
        # Whoever is unique in a part of these columns shares them with nobody, and can be left out of the count.
        rest = np.flatnonzero(~is_unique)
        minimal = rest[members.alike([members.columns[index] for index in chosen], rest) == 1] if len(rest) else rest
        is_unique[minimal] = True
        return np.packbits(is_unique), minimal

    with Progress("finding risky combinations", progress) as line:
        for size in range(1, width + 1):
            combinations_left -= math.comb(width, size)
            if combinations_left < 0 and size > 1:
                break
            level, score = {}, 1 / math.perm(width, size)  # (n - s)! as a share of n!
            sets = list(combinations(range(width), size))
            for chosen, (bits, minimal) in zip(sets, in_parallel(search_one, sets), strict=True):
                level[chosen] = bits
                line.show(f"{len(level):,} of the {len(sets):,} with {size} columns")
                if len(minimal):
                    found.scores[minimal] += score
                    found.contributions[list(chosen)] += score * len(minimal)
                    found.smallest[minimal[found.smallest[minimal] < 0]] = len(found.people)
                    found.people[chosen] = members.count_people(minimal)
            before, found.largest = level, size
    found.contributions /= found.scores.sum() or 1
    return found


def rank_columns(job: CountJob, members: Members, found: Suda, progress: bool) -> list[RiskColumn]:
    """The quasi-identifiers by falling contribution, each with who stays exposed if it is dropped or coarsened."""

    def describe(index: int) -> RiskColumn:
        codes, others = members.columns[index], tuple_numbers([before[index], after[index + 1]])
        people_by_value = np.bincount(codes, members.weights)
        how, coarse = None, codes
        if index in members.coarser:
            how, coarse = job.coarser[index].how, members.coarser[index]
        elif np.count_nonzero(rare := people_by_value < RARE_SHARE * people_by_value.sum()) > 1:
            how, coarse = f"values under {RARE_SHARE:.0%} pooled", np.where(rare[codes], len(people_by_value), codes)
        return {
            "name": job.quasi[index].name,
            "values": len(people_by_value),
            "contribution": round(100 * float(found.contributions[index]), 2),
            "dropped": members.exposed([others]),
            "coarsening": how,
            "coarsened": members.exposed([others, coarse]) if how else None,
        }

    described: list[RiskColumn] = []
    with Progress("ranking the columns", progress) as line:
        # The classes of all columns but one come from those before it and those after it, so the work is linear.
        before, after = _running_classes(members.columns), _running_classes(members.columns[::-1])[::-1]
        for column in in_parallel(describe, range(len(job.quasi))):
            described.append(column)
            line.show(f"{len(described):,} of {len(job.quasi):,}")
    return sorted(described, key=lambda column: -column["contribution"])


def _running_classes(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Each entry's class in none of the columns, in the first, in the first two, and so on."""
    none = np.zeros(len(columns[0]), np.uint32)
    return list(accumulate(columns, lambda so_far, one: tuple_numbers([so_far, one]).astype(np.uint32), initial=none))
