"""`anonlib.aggregate`."""

from os import PathLike
from typing import Any

from anonlib import frames
from anonlib.aggregation.derive import Hook
from anonlib.aggregation.query import Query
from anonlib.aggregation.run import run
from anonlib.keys import Keys
from anonlib.policy import Names, Policy, PolicyLike


def aggregate(
    table: Any,
    policy: PolicyLike,
    by: Names = (),
    *,
    epsilon: float,
    count: bool = False,
    sum: Names = (),
    mean: Names = (),
    delta: float | None = None,
    groups_per_person: int = 1,
    rows_per_group: int = 1,
    max_groups: int | None = None,
    derive: Hook | None = None,
    key_file: str | PathLike[str] | None = None,
    release_id: str | None = None,
) -> Any:
    """Private counts, sums and means of `table` by group, each with its 95% interval.

    The keywords are the flags of `spsv aggregate`. The result is a table of the input's kind, with the manifest
    attached. The summary is logged. Warns if any row was left out.
    """
    query = Query(epsilon, by, count, sum, mean, delta, groups_per_person, rows_per_group, max_groups)
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return frames.run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, query, derive))
