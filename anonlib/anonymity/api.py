"""`anonlib.kanon`."""

import os
from functools import partial
from typing import Any

from anonlib.anonymity.run import run
from anonlib.checking import Gate
from anonlib.frames import run_in_memory
from anonlib.keys import Keys
from anonlib.policy import Policy, PolicyLike


def kanon(
    table: Any,
    policy: PolicyLike,
    k: int,
    *,
    l: int | None = None,  # noqa: E741
    entropy: float | None = None,
    t: float | None = None,
    method: str = "local",
    regions: int | None = None,
    clean: bool = True,
    epsilon: float | None = None,
    key_file: str | os.PathLike[str] | None = None,
    release_id: str | None = None,
) -> Any:
    """Generalise `table` (pandas, Arrow, a path, or a list of them) until every class holds `k` people.

    Returns Arrow for Arrow and pandas otherwise, with `manifest` in its metadata or `attrs`. The summary is logged.
    """
    operation = partial(
        run,
        policy=Policy.load(policy),
        keys=Keys.make(key_file, release_id),
        gate=Gate(k, l, entropy, t),
        method=method,
        regions=regions,
        clean=clean,
        epsilon=epsilon,
    )
    return run_in_memory(table, operation)
