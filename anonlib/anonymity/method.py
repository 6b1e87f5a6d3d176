"""The hook through which another method changes what `kanon` does. `paper.method` has the only other one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anonlib.anonymity.search.partition import partition
from anonlib.anonymity.search.problem import Problem
from anonlib.engine import worker_process
from anonlib.engine.job import Count
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger

LEAST_UNITS_FOR_A_PROCESS = 10_000  # a smaller search is over before another process has started


class Rewritten(NamedTuple):
    block: Block  # with all its rows
    kept: np.ndarray | None  # which of them to release; None for all
    counts: list[Count]


class SearchTask(NamedTuple):
    """One region, ready to be grouped into classes."""

    problem: Problem
    k: int
    rng: np.random.Generator
    domain_codes: Callable[[], np.ndarray]  # gives each unit's codes in the columns' own domains, as [column, unit]
    shares_cores: bool  # whether other regions are searched at the same time


class Method:
    """The default method, `local`: cells are read as they are, and the search forms the classes that lose least."""

    name = "local"

    def __init__(self, policy: Policy) -> None:
        self.policy = policy  # it describes the rows that `rewrite` gives
        self.columns: Sequence[Column] = policy.columns  # those that are read from the input

    def rewrite(self, block: Block) -> Rewritten:
        """Runs on every block in every pass, and must give the same rows each time."""
        return Rewritten(block, None, [])

    def form_classes(self, task: SearchTask) -> np.ndarray:
        """The class of each unit. The checker verifies the result, whichever method formed it."""
        if task.shares_cores and len(task.problem) >= LEAST_UNITS_FOR_A_PROCESS:
            return worker_process.call(partition, task.problem, task.rng)  # threads would wait for each other's GIL
        return partition(task.problem, task.rng)

    @property
    def cost(self) -> ledger.Cost | None:
        """What the release takes from the policy's budget."""
        return None

    def describe(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """`manifest`, with what this method adds to the guarantee."""
        return manifest | {"guarantee": f"{manifest['guarantee']} No noise was added."}

    def summary(self, counts: Mapping[str, int]) -> list[str]:
        """Further lines for the data holder, from the sums of the counts that `rewrite` gave."""
        return []
