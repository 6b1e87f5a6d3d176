"""The criteria that a table is asked to meet."""

from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from anonlib.errors import PolicyError, SpsvError

TOLERANCE = 1e-9  # for the rounding of floats in entropy and t


class CheckFailed(SpsvError):
    """A table does not meet its criteria."""


@dataclass(frozen=True)
class PrivacyCriteria:
    """The least k, l and entropy and the greatest t; None asks for nothing."""

    k: int | None = None
    l: int | None = None  # noqa: E741
    entropy: float | None = None
    t: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.asked().items():
            if name in ("k", "l"):
                if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
                    raise PolicyError(f"{name} must be a whole number, 1 or above.")
            elif isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise PolicyError(f"{name} must be a number from 0 to 1.")

    def asked(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def failures(self, measured: dict[str, float | None]) -> list[str]:
        """A phrase for each criterion that `measured` misses."""
        missed = []
        for name, wanted in self.asked().items():
            found = measured[name]
            if found is None:
                missed.append(f"{name} cannot be measured without a sensitive column")
            elif found > wanted + TOLERANCE if name == "t" else found < wanted - TOLERANCE:
                missed.append(f"{name} is {found:.10g}, {'above' if name == 't' else 'below'} {wanted:.10g}")
        return missed
