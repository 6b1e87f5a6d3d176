"""What each quasi-identifier adds to the risk, and how many people would stay exposed without it or with less of it."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from anonlib.raw_risk.job import CountJob
from anonlib.raw_risk.members import Members
from anonlib.raw_risk.suda import Suda
from anonlib.reports.risk import RiskColumn
from anonlib.util.progress import Progress
from anonlib.util.ragged import tuple_numbers
from anonlib.util.threads import in_parallel

RARE_SHARE = 0.05  # of the people: categories that fewer hold are pooled


def columns(
    job: CountJob, members: Members, coarser: Mapping[int, np.ndarray], found: Suda, progress: bool
) -> list[RiskColumn]:
    """The quasi-identifiers, by falling contribution. `coarser` has the codes of those that have a coarser form."""

    def describe(place: int) -> RiskColumn:
        codes, others = members.columns[place], tuple_numbers([before[place], after[place + 1]])
        held = np.bincount(codes, members.weights)
        how, coarse = None, codes
        if place in coarser:
            how, coarse = job.coarser[place].how, coarser[place]
        elif np.count_nonzero(rare := held < RARE_SHARE * held.sum()) > 1:
            how, coarse = f"values under {RARE_SHARE:.0%} pooled", np.where(rare[codes], len(held), codes)
        return {
            "name": job.quasi[place].name,
            "values": len(held),
            "contribution": round(100 * float(found.contributions[place]), 2),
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
