"""`anonlib.synth`."""

from anonlib.engine.frames import run_in_memory
from anonlib.engine.functions import returns_table
from anonlib.policy import Policy, PolicyLike
from anonlib.synthesis.run import SynthOptions, run
from anonlib.typed import Frame, Inputs


@returns_table(SynthOptions)
def synth(table: Inputs, policy: PolicyLike, *, options: SynthOptions) -> Frame:
    """Invented rows that keep the relations between the columns of `table`, with (ε, δ)-differential privacy.

    The result is a table of the input's kind, with the manifest attached. The summary is logged. Warns if the table is
    too small for its ε, and of columns that are mostly noise.
    """
    loaded, keys = Policy.load(policy), options.make_keys()
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys, options))
