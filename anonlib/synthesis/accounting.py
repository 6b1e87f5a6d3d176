"""From ε and δ to a budget of ρ, and from that to the scale of each step. Nothing here sees data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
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
SINGLES = Fraction(18, 100)  # of ρ
SELECTING = Fraction(8, 85)  # of a round
# The most that each closer look may take of ρ. What they do not need goes to the rounds.
TAILS, SHARES = Fraction(12, 100), Fraction(12, 100)
HEAPS, ORDER, DIFFERENCES = Fraction(6, 100), Fraction(6, 100), Fraction(6, 100)
DOMAINS = Fraction(1, 4)  # of ρ, if every column is marked REPLACE
REQUIRED = Fraction(2, 3)  # of what the single columns leave, for the tables of an outcome
WEIGHED_CELLS = 6, 128  # a column's share of SINGLES grows as the root of its cells, between these
ROUNDS_PER_COLUMN = 2
FEW = 150  # people for each unit of σ. With fewer, half as many rounds with less noise do as well, and take less time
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
    required: int  # the number of tables that are measured without being selected, such as those of an outcome
    for_tables: Fraction  # the ρ of those, and of the rounds
    rounds_per_column: int = field(default=ROUNDS_PER_COLUMN, kw_only=True)

    @classmethod
    def of(cls, rho: Fraction, cells: Sequence[int], required: int) -> Self:
        """`cells` gives the size of each column's public grid."""
        weights = [math.isqrt(min(max(size, WEIGHED_CELLS[0]), WEIGHED_CELLS[1]) << 16) for size in cells]
        alone = rho * (1 - max(TAILS + HEAPS, SHARES) if len(cells) == 1 else SINGLES)
        singles = tuple(scale_for(alone * weight / sum(weights)) for weight in weights)
        return cls(rho, singles, required, rho - alone)

    def within(self, rho: Fraction, people: float) -> Self:
        """The scales for the `rho` that the single columns have left, and for a noisy number of people."""
        scales = replace(self, for_tables=rho)
        return replace(scales, rounds_per_column=1) if people < FEW * scales.measure else scales

    @property
    def rounds(self) -> int:
        return self.rounds_per_column * len(self.singles) if len(self.singles) > 1 else 0

    @property
    def of_required(self) -> Fraction:
        return scale_for(self.for_tables * REQUIRED / self.required)

    @cached_property
    def select(self) -> Fraction:
        return scale_for(self._for_a_round * SELECTING)

    @cached_property
    def measure(self) -> Fraction:
        return scale_for(self._for_a_round * (1 - SELECTING)) if self.rounds else self.singles[0]

    @property
    def _for_a_round(self) -> Fraction:
        return self.for_tables * (1 - REQUIRED if self.required else 1) / self.rounds

    @property
    def people_needed(self) -> int:
        """With fewer, little is left of the relations between columns."""
        return math.ceil(float(f"{float(ENOUGH * self.measure):.2g}"))
