"""`anonlib.release`, and the options that it shares with `spsv release`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from anonlib.engine.frames import run_in_memory
from anonlib.engine.functions import returns_table
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.options import KeyOptions
from anonlib.releasing.run import run
from anonlib.typed import FilePath, Frame, Inputs
from anonlib.util.options import Option


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(KeyOptions):
    after: Annotated[
        FilePath | Mapping[str, Any] | None,
        Option("the manifest of an earlier release; one that would not join it is refused", "MANIFEST"),
    ] = None


@returns_table(ReleaseOptions)
def release(table: Inputs, policy: PolicyLike, *, options: ReleaseOptions) -> Frame:
    """Release `table` (pandas, Arrow, polars, Spark, a path, or a list of them) with the policy's noise and treatments.

    Returns a table of the same kind, or pandas for a path. `manifest_of` gives its manifest. The summary is logged.
    """
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, options.after))
