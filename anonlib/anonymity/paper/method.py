"""`--method paper`: Majeed and Hwang's steps, behind `kanon`'s hook for a method.

k, l, entropy and t hold over the generalised columns; a noised number differs from row to row and is no
part of a class. Ranking and grouping see noised columns only after their noise, so they are post-processing. Cleaning
is not: which rows it drops, and the means it imputes, depend on true values. So ε is claimed only without cleaning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anonlib.anonymity.method import Method, Rewritten, SearchTask
from anonlib.anonymity.paper import grouping
from anonlib.anonymity.paper.cleaning import DUPLICATES, IMPUTED, OUTLIERS, Cleaner, is_number
from anonlib.anonymity.paper.grouping import Similarity
from anonlib.anonymity.paper.noising import Noiser
from anonlib.anonymity.paper.ranking import FirstPass, rank, similarity_weights
from anonlib.anonymity.search.problem import Classes
from anonlib.engine.job import Executor
from anonlib.errors import PolicyError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.util.progress import Heartbeat


class PaperMethod(Method):
    """Cleans and noises each block, and groups by similarity. Once noised, a number is no quasi-identifier."""

    name = "paper"

    def __init__(self, policy: Policy, cleaner: Cleaner | None, noiser: Noiser) -> None:
        super().__init__(replace(policy, columns=tuple(_after_noise(column, noiser) for column in policy.columns)))
        self.columns = cleaner.columns if cleaner else policy.columns
        self.ranking: dict[str, float] = {}
        self._cleaner, self._noiser = cleaner, noiser
        self._unnoised = [c.name for c in policy.columns if c.epsilons and c.name not in noiser.mechanisms]
        if not self.policy.with_role("quasi"):
            raise PolicyError(
                "Majeed and Hwang's method needs a quasi-identifier to generalise, and here all get noise instead. "
                "Take epsilon off one of them, or use `spsv release`."
            )

    def rewrite(self, block: Block) -> Rewritten:
        if self._cleaner is None:
            return Rewritten(self._noiser.noise(block), None, [])
        kept, counts = self._cleaner.rows_to_keep(block)
        block, imputed = self._cleaner.impute(block, kept)
        return Rewritten(self._noiser.noise(block), kept, [*counts, imputed])

    def form_classes(self, task: SearchTask) -> np.ndarray:
        problem = task.problem

        def meets_criteria(labels: np.ndarray) -> np.ndarray:
            return Classes(problem, labels).shortfall() == 0

        acceptable = meets_criteria if len(problem.sensitive) else None  # the grouping sees to k itself
        return self.group(task.domain_codes().T, problem.sensitive.T, problem.people, task.k, acceptable)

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
        similarity = Similarity(quasi_codes, quasi, similarity_weights(self.ranking, quasi))
        return grouping.group(similarity, k, people, sensitive_codes, acceptable)

    @property
    def cost(self) -> ledger.Cost | None:
        return self._noiser.cost

    def describe(self, manifest: dict[str, Any]) -> dict[str, Any]:
        paper, columns = self.manifest_entry(), dict(manifest["columns"])
        for name, noise in paper["noise"].items():
            columns[name] = {"role": columns[name]["role"], **noise, "what": f"{noise['mechanism']} noise"}
        guarantee = f"{manifest['guarantee']} {paper['guarantee']}"
        return manifest | {"guarantee": guarantee, "columns": columns, "paper": paper}

    def manifest_entry(self) -> dict[str, Any]:
        """The manifest's `paper`. The ranking and the counts of cleaning depend on the data, so they are left out."""
        epsilon_holds = bool(self._noiser.epsilon) and self._cleaner is None
        noise = {
            name: mechanism if epsilon_holds else mechanism | {"epsilon": None}
            for name, mechanism in self._noiser.mechanisms.items()
        }
        return {
            "cleaned": self._cleaner is not None,
            "k_holds_over": [column.name for column in self.policy.with_role("quasi")],
            "outside_k": list(noise),
            "noise": noise,
            "epsilon_per_row": float(self._noiser.epsilon) if epsilon_holds else None,
            "guarantee": " ".join(self._guarantee()),
        }

    def summary(self, counts: Mapping[str, int]) -> list[str]:
        done = ", ".join(f"{counts.get(name, 0):,} {name}" for name in (IMPUTED, OUTLIERS, DUPLICATES))
        ranked = ", ".join(f"{name} {100 * loss:.1f}" for name, loss in self.ranking.items())
        cleaning = f"Cleaning: {done}." if self._cleaner else "No cleaning."
        return [cleaning, f"Vulnerability (points of accuracy lost when shuffled): {ranked}.", *self._guarantee()]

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
    """Read the table once, and rank its quasi-identifiers. `epsilon` replaces the policy's for each numeric one."""
    cleaner, noiser = Cleaner(policy, sources, keys) if clean else None, Noiser(policy, keys, epsilon)
    method = PaperMethod(policy, cleaner, noiser)
    if noiser.columns:
        ledger.ensure_affordable(policy, noiser.epsilon)
    first_pass = FirstPass(policy, cleaner, noiser, sum(source.estimated_rows for source in sources))
    found = executor.collect(first_pass, sources).packets
    sample = first_pass.sample(found)
    if cleaner:
        cleaner.conclude(found)
        sample = cleaner.impute(sample, np.ones(len(sample), bool))[0]
    with Heartbeat("ranking the columns", progress):
        method.ranking = rank(sample, policy)
    return method


def _after_noise(column: Column, noiser: Noiser) -> Column:
    column = replace(column, epsilons=(), sensitivity=None)
    return replace(column, role="other", treat="keep") if column.name in noiser.mechanisms else column
