"""`anonlib.synth`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from anonlib.engine.frames import run_in_memory, run_linked_in_memory
from anonlib.engine.functions import P, with_keywords
from anonlib.policy import Policy, PolicyLike
from anonlib.synthesis.histories.run import run, run_one
from anonlib.synthesis.histories.tables import Policies, linked_policies
from anonlib.synthesis.run import SynthOptions
from anonlib.typed import Batches, FilePath, Frame, FrameT, Inputs
from anonlib.util.options import Options

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class _SynthFunction(Protocol[P]):
    """A `TableFunction` that also takes linked tables."""

    @overload
    def __call__(
        self, table: Mapping[str, FrameT], policy: Policies, *args: P.args, **kwargs: P.kwargs
    ) -> dict[str, FrameT]: ...
    @overload
    def __call__(
        self, table: Mapping[str, FilePath], policy: Policies, *args: P.args, **kwargs: P.kwargs
    ) -> "dict[str, pd.DataFrame]": ...
    @overload
    def __call__(
        self, table: FrameT | Sequence[FrameT], policy: PolicyLike, *args: P.args, **kwargs: P.kwargs
    ) -> FrameT: ...
    @overload
    def __call__(self, table: Batches, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> "pa.Table": ...
    @overload
    def __call__(self, table: Inputs, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> "pd.DataFrame": ...


def _returns_tables(kind: Callable[P, Options]) -> Callable[[Callable[..., Any]], _SynthFunction[P]]:
    return with_keywords(kind)


@_returns_tables(SynthOptions)
def synth(
    table: Inputs | Mapping[str, Inputs], policy: PolicyLike | Policies, *, options: SynthOptions
) -> Frame | dict[str, Frame]:
    """Invented rows that keep the relations between the columns of `table`, with (ε, δ)-differential privacy.

    The result is a table of the input's kind, with the manifest attached. The summary is logged. Warns if the table is
    too small for its ε, and of columns that are mostly noise.

    Linked tables are given as a dict by name, with a dict of their policies or the folder that holds each NAME.toml.
    The result is then a dict of the same names.
    """
    if isinstance(table, Mapping):
        policies, keys = linked_policies(list(table), policy), options.make_keys()
        return run_linked_in_memory(table, lambda executor, inputs: run(executor, inputs, policies, keys, options))
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run_one(executor, inputs, loaded, keys, options))
