"""From ε and δ to a budget of ρ, and from that to the scale of each step. Nothing here sees data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from anonlib.errors import PolicyError
from anonlib.privacy.samplers import MAX_SIGMA_TERM
from anonlib.schema.section import is_number
from anonlib.util.arguments import Argument

DELTA = 1e-9
MIN_EPSILON, MAX_EPSILON = 0.001, 100_000
SINGLES, SELECTING = Fraction(15, 100), Fraction(8, 100)  # shares of ρ
OUTCOME = Fraction(2, 3)  # of what the single columns leave
ROUNDS_PER_COLUMN = 2
ENOUGH = 50  # people for each unit of σ: a table of 25 cells then has noise of half its average count


def rho_for(epsilon: float, delta: float) -> Fraction:
    """A ρ for which ρ-zCDP implies (ε, δ)-differential privacy.

    For any α > 1, δ = exp((α - 1)(αρ - ε)) (1 - 1/α)^α / (α - 1) holds (Canonne, Kamath and Steinke 2020). This solves
    that for ρ at many α and takes the best, less a millionth, which outweighs the rounding of the floats.
    """
    if not (is_number(epsilon) and MIN_EPSILON <= epsilon <= MAX_EPSILON):
        raise PolicyError(f"{Argument('epsilon')} must be a number from {MIN_EPSILON:g} to {MAX_EPSILON:,}.")
    if not (is_number(delta) and 0 < delta < 1):
        raise PolicyError(f"{Argument('delta')} must be above 0 and below 1. Keep it far below 1 / people.")
    over = np.geomspace(1e-4, 1e8, 4000)  # α - 1
    rhos = (epsilon + (math.log(delta) + np.log(over) + (over + 1) * np.log1p(1 / over)) / over) / (over + 1)
    return Fraction(f"{rhos.max() * (1 - 1e-6):.8g}")


def cost(scale: Fraction) -> Fraction:
    """The ρ of one measurement or selection."""
    return 1 / (2 * scale**2)


def scale_for(rho: Fraction) -> Fraction:
    """The least scale of about 16 bits that costs no more than `rho`."""
    denominator = 2 ** min(max(16 - math.floor(math.log2(1 / (2 * rho)) / 2), 0), 26)
    numerator = math.isqrt(math.ceil(denominator**2 / (2 * rho)) - 1) + 1
    if numerator > MAX_SIGMA_TERM:
        raise PolicyError(f"The noise would drown any table. Raise {Argument('epsilon')} or {Argument('delta')}.")
    return Fraction(numerator, denominator)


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
