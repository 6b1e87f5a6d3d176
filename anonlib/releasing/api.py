"""`anonlib.release`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from anonlib.engine.frames import run_in_memory
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.releasing.run import run
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def release(
    table: FrameT | Sequence[FrameT],
    policy: PolicyLike,
    *,
    key_file: FilePath | None = None,
    release_id: str | None = None,
    after: FilePath | Mapping[str, Any] | None = None,
) -> FrameT: ...
@overload
def release(
    table: Batches,
    policy: PolicyLike,
    *,
    key_file: FilePath | None = None,
    release_id: str | None = None,
    after: FilePath | Mapping[str, Any] | None = None,
) -> "pa.Table": ...
@overload
def release(
    table: Inputs,
    policy: PolicyLike,
    *,
    key_file: FilePath | None = None,
    release_id: str | None = None,
    after: FilePath | Mapping[str, Any] | None = None,
) -> "pd.DataFrame": ...
@naming(as_keyword)
def release(
    table: Inputs,
    policy: PolicyLike,
    *,
    key_file: FilePath | None = None,
    release_id: str | None = None,
    after: FilePath | Mapping[str, Any] | None = None,
) -> Frame:
    """Release `table` (pandas, Arrow, polars, a path, or a list of them) with the policy's noise and treatments.

    `after` is the manifest of an earlier release: one that would not join it is refused.
    Returns a table of the same kind, or pandas for a path. `manifest_of` gives its manifest. The summary is logged.
    """
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, after))
