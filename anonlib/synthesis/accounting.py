"""From ε and δ to a budget of ρ, and from that to the scale of each step. Nothing here sees data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from anonlib.domains import Allowance
from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column
from anonlib.policy.section import is_number
from anonlib.privacy import zcdp
from anonlib.privacy.zcdp import scale_for
from anonlib.util.arguments import Argument

DELTA = 1e-9
MIN_EPSILON, MAX_EPSILON = 0.001, 100_000
SINGLES, SELECTING = Fraction(15, 100), Fraction(8, 100)  # shares of ρ
DOMAINS = Fraction(1, 4)  # of ρ, if every column is marked REPLACE
OUTCOME = Fraction(2, 3)  # of what the single columns leave
ROUNDS_PER_COLUMN = 2
ENOUGH = 50  # people for each unit of σ: a table of 25 cells then has noise of half its average count


def rho_for(epsilon: float, delta: float) -> Fraction:
    """The budget of a synthetic table."""
    if not (is_number(epsilon) and MIN_EPSILON <= epsilon <= MAX_EPSILON):
        raise PolicyError(f"{Argument('epsilon')} must be a number from {MIN_EPSILON:g} to {MAX_EPSILON:,}.")
    if not (is_number(delta) and 0 < delta < 1):
        raise PolicyError(f"{Argument('delta')} must be above 0 and below 1. Keep it far below 1 / people.")
    return zcdp.rho_for(epsilon, delta)


def split_budget(
    epsilon: float, delta: float, marked: Sequence[Column], columns: int
) -> tuple[Allowance | None, Fraction]:
    """What the choice of the `marked` columns' domains may spend, if there are any; and the ρ left for the model."""
    threshold_delta = delta / 2 if any(isinstance(column.domain, Categories) for column in marked) else 0.0
    rho = rho_for(epsilon, delta - threshold_delta)
    if not marked:
        return None, rho
    share = DOMAINS * Fraction(len(marked), columns)
    allowance = Allowance(Fraction(epsilon) * share, rho * share, threshold_delta, threshold_delta)
    return allowance, rho * (1 - share)


@dataclass(frozen=True)
class Scales:
    rho: Fraction
    singles: tuple[Fraction, ...]  # of each column by itself
    outcome: Fraction | None  # of the outcome with each other column
    rounds: int
    select: Fraction
    measure: Fraction

    @classmethod
    def of(cls, rho: Fraction, cells: Sequence[int], has_outcome: bool) -> Self:
        """`cells` gives the size of each column's public grid."""
        columns = len(cells)
        weights = [math.isqrt(size << 16) for size in cells]
        alone = rho if columns == 1 else rho * SINGLES
        singles = tuple(scale_for(alone * weight / sum(weights)) for weight in weights)
        if columns == 1:
            return cls(rho, singles, None, 0, singles[0], singles[0])
        left, outcome = rho - alone, None
        if has_outcome:
            outcome, left = scale_for(left * OUTCOME / (columns - 1)), left * (1 - OUTCOME)
        rounds, selecting = ROUNDS_PER_COLUMN * columns, left * SELECTING / (1 - SINGLES)
        return cls(rho, singles, outcome, rounds, scale_for(selecting / rounds), scale_for((left - selecting) / rounds))

    @property
    def people_needed(self) -> int:
        """With fewer, little is left of the relations between columns."""
        return math.ceil(float(f"{float(ENOUGH * self.measure):.2g}"))
