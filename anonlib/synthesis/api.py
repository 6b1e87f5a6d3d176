"""`anonlib.synth`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from anonlib.engine.frames import run_in_memory
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.synthesis.accounting import DELTA
from anonlib.synthesis.run import SynthOptions, run
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.arguments import as_keyword, naming

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@overload
def synth(
    table: FrameT | Sequence[FrameT],
    policy: PolicyLike,
    *,
    epsilon: float,
    delta: float = DELTA,
    outcome: str | None = None,
    rows: int | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> FrameT: ...
@overload
def synth(
    table: Batches,
    policy: PolicyLike,
    *,
    epsilon: float,
    delta: float = DELTA,
    outcome: str | None = None,
    rows: int | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pa.Table": ...
@overload
def synth(
    table: Inputs,
    policy: PolicyLike,
    *,
    epsilon: float,
    delta: float = DELTA,
    outcome: str | None = None,
    rows: int | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> "pd.DataFrame": ...
@naming(as_keyword)
def synth(
    table: Inputs,
    policy: PolicyLike,
    *,
    epsilon: float,
    delta: float = DELTA,
    outcome: str | None = None,
    rows: int | None = None,
    key_file: FilePath | None = None,
    release_id: str | None = None,
) -> Frame:
    """Invented rows that keep the relations between the columns of `table`, with (ε, δ)-differential privacy.

    The keywords are the flags of `spsv synth`. The result is a table of the input's kind, with the manifest attached.
    The summary is logged. Warns if the table is too small for its ε.
    """
    options = SynthOptions(epsilon, delta, outcome, rows)
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, options))
