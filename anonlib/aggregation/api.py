"""`anonlib.aggregate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from anonlib.aggregation.derive import Hook
from anonlib.aggregation.query import AggregateQuery
from anonlib.aggregation.run import run
from anonlib.engine import frames
from anonlib.policy import Names, Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def aggregate(
    table: FrameT | Sequence[FrameT],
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
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> FrameT: ...
@overload
def aggregate(
    table: Batches,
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
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pa.Table": ...
@overload
def aggregate(
    table: Inputs,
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
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pd.DataFrame": ...
@naming(as_keyword)
def aggregate(
    table: Inputs,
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
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> Frame:
    """Private counts, sums and means of `table` by group, each with its 95% interval.

    The keywords are the flags of `spsv aggregate`. The result is a table of the input's kind, with the manifest
    attached. The summary is logged. Warns if any row was left out.
    """
    query = AggregateQuery(epsilon, by, count, sum, mean, delta, groups_per_person, rows_per_group, max_groups)
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return frames.run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, query, derive))
