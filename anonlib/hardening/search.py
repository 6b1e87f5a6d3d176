"""Finding, in few attempts, the passing recipe that loses least."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from anonlib.hardening.recipes import Recipe
from anonlib.reports.audit import Verdict


@dataclass
class Candidate:
    recipe: Recipe
    table: pa.Table | None  # dropped once it can no longer be reported on
    manifest: dict[str, Any]
    loss: float
    verdict: Verdict  # from the search's half of the people
    confirmed: bool | None = None  # on the other half; None if it was not tried there

    @property
    def danger(self) -> tuple[int, float]:
        """A key that orders candidates from the safest."""
        return self.verdict.get("people_at_risk") or 0, self.verdict["high"]

    @property
    def is_eligible(self) -> bool:
        """Whether it passed the search, and has not failed a confirmation."""
        return self.verdict["passed"] and self.confirmed is not False


class Search:
    """Bisects each ladder, assuming that risk falls and loss rises along it."""

    def __init__(
        self,
        ladders: Sequence[Sequence[Recipe]],
        attempt: Callable[[Recipe], Candidate | None],
        weakest_first: bool = False,
    ) -> None:
        """`attempt` gives None if a recipe cannot be made. Set `weakest_first` if the weakest is likely to pass."""
        self._ladders, self._attempt, self._weakest_first = ladders, attempt, weakest_first
        self._tried: dict[Recipe, Candidate | None] = {}

    @property
    def candidates(self) -> list[Candidate]:
        """Each candidate once, although it may stand for several recipes."""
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
        return min((c for c in self.candidates if c.is_eligible), key=lambda candidate: candidate.loss, default=None)

    def _bisect(self, ladder: Sequence[Recipe]) -> None:
        """Try recipes until the weakest of the ladder that passes is known, or none can beat the best so far."""
        low, high = 0, len(ladder)
        # Trying the weakest recipe can settle a ladder at once. A policy's own ε often passes.
        try_weakest = self._weakest_first or not ladder or ladder[0].k is None
        while low < high:
            middle = low if try_weakest else (low + high) // 2
            candidate, best = self._try(ladder[middle]), self._best()
            if candidate is None or candidate.is_eligible or (best and candidate.loss >= best.loss):
                high = middle  # a stronger recipe could not be made either, or would only lose more
            else:
                low = middle + 1
            # An entropy that loses too much at one k often does so at every k, which the weakest recipe would show.
            loses_too_much = candidate is not None and best is not None and candidate.loss > best.loss
            try_weakest = low == 0 and loses_too_much and bool(candidate and candidate.recipe.entropy)

    def _try(self, recipe: Recipe) -> Candidate | None:
        if recipe not in self._tried:
            # Reuse a candidate with the same k that already meets this entropy: asking for it would give the same.
            alike = (one for one in self.candidates if recipe.is_met_by(one.recipe, one.manifest))
            self._tried[recipe] = next(alike, None) or self._attempt(recipe)
            for candidate in self.candidates:
                if not candidate.verdict["passed"] and candidate is not self.safest:
                    candidate.table = None
        return self._tried[recipe]
