"""The one result type of all attacks, and the statistics behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from anonlib.errors import SpsvError

ALPHA = 0.025  # the chance that the true risk lies beyond one bound
LARGE_GROUP = 500
# The significance level at which a small group counts. It is strict because the group's errors are only roughly
# normal, and any excess that is significant in so few people is large.
FALSE_ALARM = 1e-6


class CannotRun(SpsvError):
    """This attack cannot be made on this release. The audit is incomplete, and the other attacks still run."""


@dataclass(frozen=True)
class Result:
    """`risk` is the excess of `success` over `baseline`, and `low` to `high` its 95% interval."""

    risk: float
    low: float
    high: float
    success: float | None = None  # on people who are in the release
    baseline: float | None = None  # on people who are not
    unaided: float | None = None  # success with no synthetic knowledge
    before: float | None = None  # the risk of releasing the original
    scope: str = ""  # the group attacked, and the method
    targets: int = 0
    outsiders: int = 0
    details: Mapping[str, Any] = field(default_factory=dict)  # the figures that Majeed and Hwang report
    error: str | None = None

    def allowing_for(self, bias: float) -> "Result":
        """The result if up to `bias` of the risk may come from the baseline, and not from the release."""
        return replace(self, low=max(0.0, self.low - bias))

    @classmethod
    def failed(cls, reason: str) -> "Result":
        """The result of an attack that could not run. It has shown nothing, so it counts as the highest risk."""
        return cls(1.0, 0.0, 1.0, error=reason)


@dataclass(frozen=True)
class Trial:
    """One way of making an attack, on one group of people."""

    scope: str
    success: float
    baseline: float
    excess: float
    standard_error: float
    targets: int
    outsiders: int
    is_small: bool = False  # a subgroup too small to bound its risk, though a leak may show in it
    ceiling: float = 1.0  # what the risk cannot exceed, whatever the sample shows

    def bound(self, errors: float) -> float:
        return float(np.clip(self.excess + errors * self.standard_error, 0, self.ceiling))


def worst(trials: Sequence[Trial], alpha: float = ALPHA) -> Result:
    """The risk of an attacker who picks the best trial.

    The largest true risk lies under its own trial's upper bound, so under the largest of them. The lower bounds are
    widened for the number of trials (Bonferroni), as any one of them could be high by chance.
    """
    chances = alpha, alpha / len(trials), FALSE_ALARM / len(trials)
    plain, widened, sure = (-NormalDist().inv_cdf(chance) for chance in chances)
    counted = [trial for trial in trials if not trial.is_small or trial.bound(-sure) > 0]
    top = max(counted, key=lambda trial: trial.excess)
    result = Result(top.bound(0), max(t.bound(-widened) for t in counted), max(t.bound(plain) for t in counted))
    return replace(
        result,
        success=top.success,
        baseline=top.baseline,
        scope=top.scope,
        targets=top.targets,
        outsiders=top.outsiders,
    )


def plainest(trials: Sequence[Trial]) -> float:
    """The largest risk that shows in any group. It decides nothing, so a small group needs less evidence to count."""
    return max(trial.bound(0) for trial in trials if not trial.is_small or trial.bound(-3) > 0)


class Contrast:
    """Compares an attack's success on members of the release with that on outsiders, within one group of targets.

    Some people are easy to attack whether or not they are in the release. The difference is therefore taken from a
    regression on `traits` that do not depend on membership, which narrows the interval and corrects for outsiders
    who are not quite like the members.
    """

    def __init__(self, name: str, chosen: np.ndarray, member: np.ndarray, traits: np.ndarray, is_part: bool) -> None:
        self.name, self.chosen = name, np.flatnonzero(chosen)
        self._member = member[chosen]
        self._counts = int(self._member.sum()), int((~self._member).sum())
        self.is_small = is_part and min(self._counts) < LARGE_GROUP
        centred = traits[chosen] - traits[chosen].mean(axis=0)
        self._design = np.column_stack([self._member, np.ones(len(centred)), centred / (centred.std(axis=0) + 1e-9)])
        ridge = np.diag([0.0, 0.0, *[float(traits.shape[1])] * traits.shape[1]])
        self._solver = np.linalg.inv(self._design.T @ self._design + ridge) @ self._design.T
        self._leverage = np.einsum("ij,ji->i", self._design, self._solver)

    def surprise(self, values: np.ndarray) -> np.ndarray:
        """This group's residuals: its `values` (given for all targets) minus what its traits predict."""
        own = values[self.chosen] - values[self.chosen].mean()
        return own - self._design[:, 2:] @ (self._solver[2:] @ own)

    def trial(self, how: str, successes: np.ndarray, least_room: float = 1.0) -> Trial:
        """The trial in which this group's targets have these `successes`, each from 0 to 1.

        excess = (success - baseline) / max(1 - baseline, least_room)
        """
        successes = successes.astype(float)
        fit = self._solver @ successes
        residuals = (successes - self._design @ fit) / (1 - self._leverage)
        # The second term keeps the interval open when nobody, or everybody, was hit.
        variance = np.sum((self._solver[0] * residuals) ** 2) + sum(2 / count**2 for count in self._counts)
        success = float(successes[self._member].mean())
        baseline = float(np.clip(success - fit[0], 0, 1))
        room = max(1 - baseline, least_room)
        scope = f"{self.name}; {how}" if how else self.name
        excess, error = (success - baseline) / room, float(np.sqrt(variance)) / room
        return Trial(scope, success, baseline, excess, error, *self._counts, self.is_small)
