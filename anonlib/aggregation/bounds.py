"""Choosing the bounds that are `auto`: one pass counts people by their contribution, and permute-and-flip picks a
bound.

Raising a bound by 1 adds about 1/ε of noise to each group, and wins back one row of each person above it. So the best
bound leaves about groups/ε people above it. For the i-th candidate,

    loss(i) = max(people above it - groups/ε, 0) + i · penalty.

Adding a person raises each loss by 0 or 1, so permute-and-flip at scale 1/ε is ε-differentially private.

The penalty keeps the choice from drifting upwards, but it also overlooks a tail of a few dozen people. With few groups
the best bound lies within that tail, so a pick above 1 is then moved to a higher candidate.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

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

CANDIDATES = np.unique(np.outer([2, 3], 1 << np.arange(15)) // 2)  # 1, 2, 3, 4, 6, 8, 12...
STEP_PENALTY = 2  # in scales of the mechanism, so that a needless step up is taken about one time in fourteen
TAIL_DECAY = 10  # each further candidate is assumed to have this many times fewer people above it
LOSS_PER_PERSON = 2**10  # fixed point, so that the scale can be a whole number


class BoundsJob(AggregateJob):
    """The aggregate's own mapper, with no bounds, and a reducer that counts the people above each candidate."""

    name = "choosing bounds"
    is_preliminary = True

    def __init__(self, policy: Policy, plan: NoisePlan, derivation: Derivation, keys: Keys, buckets: int) -> None:
        unbounded = replace(plan, groups_per_person=tally.MAX_ROWS, measures=(), histograms=(), weight=None)
        super().__init__(policy, unbounded, derivation, keys, buckets)
        self.header, self._label = (), [plan.label, plan.choices]

    def reducers(self) -> Sequence[Reducer]:
        return [self._count]

    def _count(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """For each of the two bounds and each candidate, how many of this bucket's people lie above the candidate."""
        pairs = tally.fold(packets, lambda rows: tally.bound_groups(rows, self.plan, self.keys))  # of person and group
        assert pairs.people is not None
        order, starts = people.group(pairs.people)
        starts = np.arange(len(pairs)) if starts is None else starts
        groups_of_person = np.diff(starts, append=len(pairs))
        most_rows_of_person = np.maximum.reduceat(pairs.amounts[0][order], starts)
        histograms = [
            np.bincount(np.searchsorted(CANDIDATES, sizes), minlength=len(CANDIDATES) + 1)
            for sizes in (groups_of_person, most_rows_of_person)
        ]
        yield Packet(0, "counts", (len(starts) - np.cumsum(histograms, axis=1)[:, :-1],))

    def choose(self, packets: Iterable[Packet]) -> dict[str, int]:
        """The value of each bound that is `auto`, from the packets that the job collected."""
        above = sum((packet.arrays[0] for packet in packets), np.zeros((2, len(CANDIDATES)), np.int64))
        # The exact counts key the draws, so that any change in them redraws the choice; see `figures._fingerprint`.
        prf = self.keys.prf("aggregate bounds", self._label, self.derivation.describe(), above.tolist())
        stream = samplers.Stream(prf)
        return {
            name: self._choose_one(name, epsilon, above[BOUNDS.index(name)], stream)
            for name, epsilon in self.plan.choices.items()
        }

    def _choose_one(self, name: str, epsilon: Fraction, people_above: np.ndarray, stream: samplers.Stream) -> int:
        plan, candidates = self.plan, CANDIDATES
        if name == "groups_per_person" and not plan.uncoded:  # nobody is in more groups than there are
            candidates = np.unique(np.minimum(CANDIDATES, plan.codes))
        target = float(expected_groups(plan.by) / plan.epsilon)  # the number of people that the best bound leaves above
        scale = math.ceil(LOSS_PER_PERSON / epsilon)
        excess = np.maximum(people_above[: len(candidates)] - round(target), 0)
        losses = excess * LOSS_PER_PERSON + STEP_PENALTY * scale * np.arange(len(candidates))
        picked = samplers.permute_and_flip(stream, losses[None], scale)[0]

        # From here on only public figures and the pick are used, so this costs no ε.
        people_overlooked = STEP_PENALTY / epsilon
        steps_up = max(round(math.log(people_overlooked / target, TAIL_DECAY)), 0) if picked else 0
        return int(candidates[min(picked + steps_up, len(candidates) - 1)])
