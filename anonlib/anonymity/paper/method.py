"""`--method paper`: Majeed and Hwang's steps, as a plan that the k-anonymity jobs follow.

What holds. k, l, entropy and t hold over the generalised columns; a noised number differs from row to row and is no
part of a class. Ranking and grouping see noised columns only after their noise, so they are post-processing. Cleaning
is not: which rows it drops, and the means it imputes, depend on true values. ε is therefore claimed only without it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anonlib.anonymity.paper import grouping
from anonlib.anonymity.paper.cleaning import DUPLICATES, IMPUTED, OUTLIERS, Cleaner, is_number
from anonlib.anonymity.paper.noising import Noiser
from anonlib.anonymity.paper.ranking import attention, rank
from anonlib.anonymity.paper.similarity import Similarity
from anonlib.anonymity.paper.survey import CleaningSurvey
from anonlib.engine.job import Count, Executor
from anonlib.errors import PolicyError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.util.progress import Heartbeat


class PaperMethod:
    """The method's state. `policy` describes `rewrite`'s output, in which noised numbers are no quasi-identifiers."""

    def __init__(self, policy: Policy, cleaner: Cleaner | None, noiser: Noiser) -> None:
        self.columns = cleaner.columns if cleaner else policy.columns
        self.policy = replace(policy, columns=tuple(_after_noise(column, noiser) for column in policy.columns))
        self.ranking: dict[str, float] = {}
        self._cleaner, self._noiser = cleaner, noiser
        self._unnoised = [c.name for c in policy.columns if c.epsilons and c.name not in noiser.mechanisms]
        if not self.policy.with_role("quasi"):
            raise PolicyError(
                "Majeed and Hwang's method needs a quasi-identifier to generalise, and here all get noise instead. "
                "Take epsilon off one of them, or use `spsv release`."
            )

    def rewrite(self, block: Block) -> tuple[Block, np.ndarray, list[Count]]:
        """The same rows, imputed and noised; which of them to keep; and what cleaning did."""
        if self._cleaner is None:
            return self._noiser.noise(block), np.ones(len(block), bool), []
        kept, counts = self._cleaner.sift(block)
        block, imputed = self._cleaner.impute(block, kept)
        return self._noiser.noise(block), kept, [*counts, imputed]

    def group(
        self,
        quasi_codes: np.ndarray,
        sensitive_codes: np.ndarray,
        people: np.ndarray | None,
        k: int,
        acceptable: grouping.Acceptable | None,
    ) -> np.ndarray:
        """Each row's class, as `grouping.group` gives it."""
        quasi = self.policy.with_role("quasi")
        similarity = Similarity(quasi_codes, quasi, attention(self.ranking, quasi))
        return grouping.group(similarity, k, people, sensitive_codes, acceptable)

    @property
    def cost(self) -> ledger.Cost | None:
        return self._noiser.cost

    def describe(self) -> dict[str, Any]:
        """For the manifest. The ranking and the counts of cleaning depend on the data, and are left out."""
        holds = bool(self._noiser.epsilon) and self._cleaner is None
        return {
            "cleaned": self._cleaner is not None,
            "k_holds_over": [column.name for column in self.policy.with_role("quasi")],
            "outside_k": list(self._noiser.mechanisms),
            "noise": {name: noise if holds else _unclaimed(noise) for name, noise in self._noiser.mechanisms.items()},
            "epsilon_per_row": float(self._noiser.epsilon) if holds else None,
            "guarantee": " ".join(self._guarantee()),
        }

    def summary(self, counts: Mapping[str, int]) -> str:
        done = ", ".join(f"{counts.get(name, 0):,} {name}" for name in (IMPUTED, OUTLIERS, DUPLICATES))
        ranked = ", ".join(f"{name} {100 * loss:.1f}" for name, loss in self.ranking.items())
        cleaning = f"Cleaning: {done}." if self._cleaner else "No cleaning."
        return "\n".join(
            [cleaning, f"Vulnerability (points of accuracy lost when shuffled): {ranked}.", *self._guarantee()]
        )

    def _guarantee(self) -> list[str]:
        quasi = self.policy.with_role("quasi")
        sentences = [f"k holds over {', '.join(column.name for column in quasi)}."]
        if noised := ", ".join(self._noiser.mechanisms):
            sentences.append(f"It does not cover {noised}: noised numbers differ within a class.")
        if self._unnoised:
            sentences.append(
                f"No noise was added to {', '.join(self._unnoised)}: only numeric quasi-identifiers get it."
            )
        if ranges := [column.name for column in quasi if is_number(column)]:
            sentences.append(f"With no epsilon, {', '.join(ranges)} got ranges in place of Laplace noise.")
        if noised and self._cleaner:
            sentences.append(f"No ε is claimed for {noised}: cleaning read the true values. With --no-clean, ε holds.")
        elif noised:
            several = "; a person with n rows has n times that" if self.policy.id else ""
            sentences.append(f"Each row's {noised}: ε = {ledger.spell(self._noiser.epsilon)} in all, locally{several}.")
        return sentences


def prepare(
    executor: Executor,
    sources: Sequence[Source],
    policy: Policy,
    keys: Keys,
    clean: bool = True,
    epsilon: float | None = None,
    progress: bool = False,
) -> PaperMethod:
    """Survey the table and rank its quasi-identifiers. `epsilon` is for each numeric one, in place of the policy's."""
    cleaner, noiser = Cleaner(policy, sources, keys) if clean else None, Noiser(policy, keys, epsilon)
    plan = PaperMethod(policy, cleaner, noiser)
    if noiser.columns:
        ledger.ensure_affordable(policy, noiser.epsilon)
    survey = CleaningSurvey(policy, cleaner, noiser, sum(source.estimated_rows for source in sources))
    found = executor.collect(survey, sources).packets
    sample = survey.sample(found)
    if cleaner:
        cleaner.settle(found)
        sample = cleaner.impute(sample, np.ones(len(sample), bool))[0]
    with Heartbeat("ranking the columns", progress):
        plan.ranking = rank(sample, policy)
    return plan


def _after_noise(column: Column, noiser: Noiser) -> Column:
    column = replace(column, epsilons=(), sensitivity=None)
    return replace(column, role="other", treat="keep") if column.name in noiser.mechanisms else column


def _unclaimed(noise: dict[str, Any]) -> dict[str, Any]:
    return noise | {"epsilon": None}
