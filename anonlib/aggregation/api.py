"""`anonlib.aggregate`."""

from anonlib.aggregation.query import AggregateOptions
from anonlib.aggregation.run import run
from anonlib.engine.frames import run_in_memory
from anonlib.engine.functions import returns_table
from anonlib.policy import Policy, PolicyLike
from anonlib.typed import Frame, Inputs


@returns_table(AggregateOptions)
def aggregate(table: Inputs, policy: PolicyLike, *, options: AggregateOptions) -> Frame:
    """Differentially private statistics of `table` by group, each with its 95% interval.

    `quantile` and `rate` also take a dict, such as {"Age": [0.25, 0.75]}. For `derive`, see `aggregation.derive`.
    The result is a table of the input's kind, with the manifest attached. The summary is logged, and a warning is
    issued if any row was left out.
    """
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, options))
