"""`anonlib.kanon`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, overload

from anonlib.anonymity.run import run
from anonlib.engine.frames import run_in_memory
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def kanon(
    table: FrameT | Sequence[FrameT],
    policy: PolicyLike,
    k: int,
    *,
    l: int | Mapping[str, int] | None = None,  # noqa: E741
    entropy: float | Mapping[str, float] | None = None,
    t: float | Mapping[str, float] | None = None,
    method: Literal["local", "paper"] = "local",
    bands: bool = False,
    microaggregate: bool = False,
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> FrameT: ...
@overload
def kanon(
    table: Batches,
    policy: PolicyLike,
    k: int,
    *,
    l: int | Mapping[str, int] | None = None,  # noqa: E741
    entropy: float | Mapping[str, float] | None = None,
    t: float | Mapping[str, float] | None = None,
    method: Literal["local", "paper"] = "local",
    bands: bool = False,
    microaggregate: bool = False,
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pa.Table": ...
@overload
def kanon(
    table: Inputs,
    policy: PolicyLike,
    k: int,
    *,
    l: int | Mapping[str, int] | None = None,  # noqa: E741
    entropy: float | Mapping[str, float] | None = None,
    t: float | Mapping[str, float] | None = None,
    method: Literal["local", "paper"] = "local",
    bands: bool = False,
    microaggregate: bool = False,
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pd.DataFrame": ...
@naming(as_keyword)
def kanon(
    table: Inputs,
    policy: PolicyLike,
    k: int,
    *,
    l: int | Mapping[str, int] | None = None,  # noqa: E741
    entropy: float | Mapping[str, float] | None = None,
    t: float | Mapping[str, float] | None = None,
    method: Literal["local", "paper"] = "local",
    bands: bool = False,
    microaggregate: bool = False,
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> Frame:
    """Generalise `table` (pandas, Arrow, polars, a path, or a list of them) until every class holds `k` people.

    `l`, `entropy` and `t` hold for every sensitive column, or for those that they name, as in `l={"Diagnosis": 2}`.
    `bands` gives each column one set of labels, and `microaggregate` gives numbers the mean of their class.
    Returns a table of the same kind, or pandas for a path. `manifest_of` gives its manifest. The summary is logged.
    """
    operation = partial(
        run,
        policy=Policy.load(policy),
        keys=Keys.make(key_file, release_id),
        criteria=PrivacyCriteria(k, l, entropy, t),
        method=method,
        bands=bands,
        microaggregate=microaggregate,
        regions=regions,
        clean=clean,
        epsilon=epsilon,
    )
    return run_in_memory(table, operation)
