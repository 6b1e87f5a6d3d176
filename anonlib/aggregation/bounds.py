"""Choosing the bounds that are `auto`: a pass that counts people by their size, and a private choice from a ladder.

Raising a bound by 1 adds about 1/ε of noise to each group, and wins back a row of everyone above it. So the best bound
leaves about groups/ε people above it. A rung's loss is how many more than that it leaves, plus a toll for each step up.
Adding a person raises each loss by 0 or 1, so permute-and-flip at scale 1/ε is ε-differentially private.

The toll hides a tail of a few dozen people. With few groups the best bound lies beyond them, so a bound above 1 is then
raised by a rung, which uses no data.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from anonlib.aggregation import tally
from anonlib.aggregation.derive import Derivation
from anonlib.aggregation.job import AggregateJob
from anonlib.aggregation.plan import NoisePlan
from anonlib.aggregation.planning import expected_groups
from anonlib.aggregation.query import BOUNDS
from anonlib.engine.job import Packet, Reducer
from anonlib.policy import Policy
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.records import people

LADDER = np.unique(np.outer([2, 3], 1 << np.arange(15)) // 2)  # 1, 2, 3, 4, 6, 8, 12...
TOLL = 2  # in scales, so that a needless step up is taken about one time in fourteen
THINNING = 10  # how many times fewer people are assumed above each further rung
PERSON = 2**10  # in losses, so that the scale can be a whole number


class BoundsJob(AggregateJob):
    """The aggregate's own mapper, with no bounds. Its reducer counts the people above each rung."""

    name = "choosing bounds"
    is_preliminary = True

    def __init__(self, policy: Policy, plan: NoisePlan, derivation: Derivation, keys: Keys, buckets: int) -> None:
        unbounded = replace(plan, groups_per_person=tally.MAX_ROWS, measures=(), histograms=(), weight=None)
        super().__init__(policy, unbounded, derivation, keys, buckets)
        self.header, self._label = (), [plan.label, plan.choices]

    def reducers(self) -> Sequence[Reducer]:
        return [self._count]

    def _count(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        pairs = tally.fold(packets, lambda rows: tally.bound_groups(rows, self.plan, self.keys))
        assert pairs.people is not None
        order, starts = people.group(pairs.people)
        starts = np.arange(len(pairs)) if starts is None else starts
        sizes = np.diff(starts, append=len(pairs)), np.maximum.reduceat(pairs.amounts[0][order], starts)
        rungs = [np.bincount(np.searchsorted(LADDER, some), minlength=len(LADDER) + 1) for some in sizes]
        yield Packet(0, "counts", (len(starts) - np.cumsum(rungs, axis=1)[:, :-1],))

    def choose(self, packets: Iterable[Packet]) -> dict[str, int]:
        above = sum((packet.arrays[0] for packet in packets), np.zeros((2, len(LADDER)), np.int64))
        # As with the totals' noise, any change in the counts redraws the choice.
        prf = self.keys.prf("aggregate bounds", self._label, self.derivation.describe(), above.tolist())
        stream, plan, chosen = samplers.Stream(prf), self.plan, {}
        allowed = float(expected_groups(plan.by) / plan.epsilon)
        for name, epsilon in plan.choices.items():
            rungs = LADDER
            if name == "groups_per_person" and not plan.uncoded:  # nobody is in more groups than there are
                rungs = np.unique(np.minimum(LADDER, plan.codes))
            scale = math.ceil(PERSON / epsilon)
            excess = np.maximum(above[BOUNDS.index(name), : len(rungs)] - round(allowed), 0)
            losses = excess * PERSON + TOLL * scale * np.arange(len(rungs))
            rung = samplers.permute_and_flip(stream, losses[None], scale)[0]
            headroom = max(round(math.log(TOLL / epsilon / allowed, THINNING)), 0) if rung else 0
            chosen[name] = int(rungs[min(rung + headroom, len(rungs) - 1)])
        return chosen
