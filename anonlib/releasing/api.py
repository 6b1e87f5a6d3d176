"""`anonlib.release`."""

import os
from typing import Any

from anonlib.frames import run_in_memory
from anonlib.keys import Keys
from anonlib.policy import Policy, PolicyLike
from anonlib.releasing.run import run


def release(
    table: Any, policy: PolicyLike, *, key_file: str | os.PathLike[str] | None = None, release_id: str | None = None
) -> Any:
    """Release `table` (pandas, Arrow, a path, or a list of them) with the policy's noise and treatments.

    Returns Arrow for Arrow and pandas otherwise, with `manifest` in its metadata or `attrs`. The summary is logged.
    """
    loaded, keys = Policy.load(policy), Keys.make(key_file, release_id)
    return run_in_memory(table, lambda executor, inputs: run(executor, inputs, loaded, keys))
