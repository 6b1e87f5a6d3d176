"""How an attack's successes become a risk with a confidence interval.

An attack is made in several ways and on several groups of people. Each of those is a `Trial`, whose figures come from a
`Contrast` between members of the release and outsiders. The worst trial gives the attack's `Result`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from anonlib.errors import SpsvError

ALPHA = 0.025  # the chance that the true risk lies beyond one given end of its interval
MIN_LARGE_GROUP = 500  # members, and as many outsiders. A smaller subgroup counts only if it shows a clear leak
# The significance level for such a leak. It is strict because a small group's errors are only roughly normal, and any
# excess that is significant among so few people is large.
SMALL_GROUP_ALPHA = 1e-6
SIDE_FIGURE_Z = 3  # the standard errors that a small group needs instead, in a figure outside the verdict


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
    is_small: bool = False  # a subgroup that is too small to bound its risk, although a leak may show in it
    ceiling: float = 1.0  # the risk cannot exceed this, whatever the sample shows

    def bound(self, z: float) -> float:
        """The excess plus `z` standard errors, kept within the possible risks."""
        return float(np.clip(self.excess + z * self.standard_error, 0, self.ceiling))


def worst(trials: Sequence[Trial], alpha: float = ALPHA) -> Result:
    """The risk from an attacker who picks the most successful trial."""
    # The largest true risk lies under its own trial's upper bound, and so under the largest upper bound.
    upper_z = -NormalDist().inv_cdf(alpha)
    # Any one lower bound could be high by chance, so these are widened for the number of trials (Bonferroni).
    lower_z = -NormalDist().inv_cdf(alpha / len(trials))
    small_group_z = -NormalDist().inv_cdf(SMALL_GROUP_ALPHA / len(trials))

    counted = [trial for trial in trials if not trial.is_small or trial.bound(-small_group_z) > 0]
    top = max(counted, key=lambda trial: trial.excess)
    return Result(
        risk=top.bound(0),
        low=max(trial.bound(-lower_z) for trial in counted),
        high=max(trial.bound(upper_z) for trial in counted),
        success=top.success,
        baseline=top.baseline,
        scope=top.scope,
        targets=top.targets,
        outsiders=top.outsiders,
    )


def largest_risk(trials: Sequence[Trial]) -> float:
    """The largest risk in any group, with no interval. It decides nothing, so a small group needs less evidence."""
    return max(trial.bound(0) for trial in trials if not trial.is_small or trial.bound(-SIDE_FIGURE_Z) > 0)


class Contrast:
    """Compares an attack's success on members of the release with that on outsiders, within one group of targets.

    Some people are easy to attack whether or not they are in the release. The difference is therefore taken from a
    regression on `traits` that do not depend on membership, which narrows the interval and corrects for outsiders
    who are not quite like the members.
    """

    def __init__(
        self, name: str, chosen: np.ndarray, member: np.ndarray, traits: np.ndarray, is_subgroup: bool
    ) -> None:
        """`chosen` marks the group among all targets, and `member` the members. `traits` has a row for each target."""
        self.name, self.chosen = name, np.flatnonzero(chosen)
        self._member = member[chosen]
        self._counts = int(self._member.sum()), int((~self._member).sum())
        self.is_small = is_subgroup and min(self._counts) < MIN_LARGE_GROUP
        centred = traits[chosen] - traits[chosen].mean(axis=0)
        self._design = np.column_stack([self._member, np.ones(len(centred)), centred / (centred.std(axis=0) + 1e-9)])
        # Only the traits are penalised, so the first coefficient, which is the effect of membership, is not shrunk.
        ridge = np.diag([0.0, 0.0, *[float(traits.shape[1])] * traits.shape[1]])
        self._solver = np.linalg.inv(self._design.T @ self._design + ridge) @ self._design.T
        self._leverage = np.einsum("ij,ji->i", self._design, self._solver)

    def residuals_of(self, values: np.ndarray) -> np.ndarray:
        """This group's residuals: its `values` (given for all targets) minus what its traits predict."""
        own = values[self.chosen] - values[self.chosen].mean()
        return own - self._design[:, 2:] @ (self._solver[2:] @ own)

    def trial(self, how: str, successes: np.ndarray, min_headroom: float = 1.0) -> Trial:
        """The trial in which this group's targets have these `successes`, each from 0 to 1.

        excess = (success - baseline) / max(1 - baseline, min_headroom)
        """
        successes = successes.astype(float)
        fit = self._solver @ successes
        residuals = (successes - self._design @ fit) / (1 - self._leverage)
        # The first term is the robust (HC3) variance of the effect of membership. The second keeps the interval from
        # having no width when the attack succeeds on nobody, or on everybody.
        variance = np.sum((self._solver[0] * residuals) ** 2) + sum(2 / count**2 for count in self._counts)
        success = float(successes[self._member].mean())
        baseline = float(np.clip(success - fit[0], 0, 1))
        headroom = max(1 - baseline, min_headroom)
        scope = f"{self.name}; {how}" if how else self.name
        excess, error = (success - baseline) / headroom, float(np.sqrt(variance)) / headroom
        return Trial(scope, success, baseline, excess, error, *self._counts, self.is_small)
