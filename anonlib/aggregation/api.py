"""`anonlib.aggregate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from anonlib.aggregation.derive import Hook
from anonlib.aggregation.query import AggregateQuery, Bound, Pairs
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
    variance: Names = (),
    median: Names = (),
    quantile: Pairs = (),
    rate: Pairs = (),
    totals: bool = False,
    delta: float | None = None,
    groups_per_person: Bound | None = None,
    rows_per_group: Bound | None = None,
    max_groups: int | None = None,
    min_count: int | None = None,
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
    variance: Names = (),
    median: Names = (),
    quantile: Pairs = (),
    rate: Pairs = (),
    totals: bool = False,
    delta: float | None = None,
    groups_per_person: Bound | None = None,
    rows_per_group: Bound | None = None,
    max_groups: int | None = None,
    min_count: int | None = None,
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
    variance: Names = (),
    median: Names = (),
    quantile: Pairs = (),
    rate: Pairs = (),
    totals: bool = False,
    delta: float | None = None,
    groups_per_person: Bound | None = None,
    rows_per_group: Bound | None = None,
    max_groups: int | None = None,
    min_count: int | None = None,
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
    variance: Names = (),
    median: Names = (),
    quantile: Pairs = (),
    rate: Pairs = (),
    totals: bool = False,
    delta: float | None = None,
    groups_per_person: Bound | None = None,
    rows_per_group: Bound | None = None,
    max_groups: int | None = None,
    min_count: int | None = None,
    derive: Hook | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> Frame:
    """Private statistics of `table` by group, each with its 95% interval.

    The keywords are the flags of `spsv aggregate`; `quantile` and `rate` also take a dict, as {"Age": [0.25, 0.75]}.
    The result is a table of the input's kind, with the manifest attached. The summary is logged. Warns if any row was
    left out.
    """
    figures = count, sum, mean, variance, median, quantile, rate
    bounds = groups_per_person, rows_per_group, max_groups, min_count
    query = AggregateQuery(epsilon, by, *figures, totals, delta, *bounds)
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return frames.run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, query, derive))
