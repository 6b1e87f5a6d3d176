"""`anonlib.release`."""

from anonlib.engine.frames import run_in_memory
from anonlib.engine.functions import returns_table
from anonlib.policy import Policy, PolicyLike
from anonlib.releasing.run import ReleaseOptions, run_release
from anonlib.typed import Frame, Inputs


@returns_table(ReleaseOptions)
def release(table: Inputs, policy: PolicyLike, *, options: ReleaseOptions) -> Frame:
    """Release `table` (pandas, Arrow, polars, Spark, a path, or a list of them) with the policy's noise and treatments.

    Returns a table of the same kind, or pandas for a path. `manifest_of` gives its manifest. The summary is logged.
    """
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run_release(executor, inputs, loaded, keys, options))
