"""Finding, in few attempts, the passing recipe that loses least."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from anonlib.hardening.recipes import Recipe


@dataclass
class Candidate:
    recipe: Recipe
    table: pa.Table | None  # dropped once it can no longer be reported on
    manifest: dict[str, Any]
    loss: float
    verdict: dict[str, Any]  # from the search's half of the people
    confirmed: bool | None = None

    @property
    def danger(self) -> tuple[int, float]:
        return self.verdict.get("people_at_risk") or 0, self.verdict["high"]

    @property
    def stands(self) -> bool:
        return self.verdict["passed"] and self.confirmed is not False


class Search:
    """Bisects each ladder, assuming that risk falls and loss rises along it. `attempt` gives None if it fails."""

    def __init__(
        self, ladders: Sequence[Sequence[Recipe]], attempt: Callable[[Recipe], Candidate | None], hopeful: bool = False
    ) -> None:
        """`hopeful` says that the loosest rung is likely to pass."""
        self._ladders, self._attempt, self._hopeful = ladders, attempt, hopeful
        self._tried: dict[Recipe, Candidate | None] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for recipe, candidate in self._tried.items() if candidate and candidate.recipe == recipe]

    @property
    def safest(self) -> Candidate | None:
        return min(self.candidates, key=lambda candidate: candidate.danger, default=None)

    def proposals(self) -> Iterator[Candidate]:
        """The best candidate so far; and, each time that one is marked as not confirmed, the next best."""
        while True:
            for ladder in self._ladders:
                self._bisect(ladder)
            if (best := self._best()) is None:
                return
            yield best

    def _best(self) -> Candidate | None:
        return min((c for c in self.candidates if c.stands), key=lambda candidate: candidate.loss, default=None)

    def _bisect(self, ladder: Sequence[Recipe]) -> None:
        # The loosest rung goes first where it may settle a ladder: the policy's own ε often passes, and an entropy
        # that loses too much at one k often does so at every k.
        low, high, loosest = 0, len(ladder), self._hopeful or not ladder or ladder[0].k is None
        while low < high:
            middle = low if loosest else (low + high) // 2
            candidate, best = self._try(ladder[middle]), self._best()
            if candidate is None or candidate.stands or (best and candidate.loss >= best.loss):
                high = middle
            else:
                low = middle + 1
            loosest = bool(low == 0 and candidate and candidate.recipe.entropy and best and candidate.loss > best.loss)

    def _try(self, recipe: Recipe) -> Candidate | None:
        if recipe not in self._tried:
            # Reuse a candidate with the same k that already meets this entropy: asking for it would give the same.
            alike = (one for one in self.candidates if recipe.is_met_by(one.recipe, one.manifest))
            self._tried[recipe] = next(alike, None) or self._attempt(recipe)
            for candidate in self.candidates:
                if not candidate.verdict["passed"] and candidate is not self.safest:
                    candidate.table = None
        return self._tried[recipe]
