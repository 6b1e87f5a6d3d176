"""The criteria that a table is asked to meet."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from anonlib.errors import PolicyError, SpsvError
from anonlib.policy import Policy

TOLERANCE = 1e-9  # for the rounding of floats in entropy and t
DIVERSITY = ("l", "entropy", "t")  # the criteria that are about sensitive columns
OTHER_COLUMNS = "*"  # in place of a name: every sensitive column that is not named


class CheckFailed(SpsvError):
    """A table does not meet its criteria."""


@dataclass(frozen=True)
class PrivacyCriteria:
    """The least k, l and entropy and the greatest t; None asks for nothing.

    Each of l, entropy and t is one figure for every sensitive column, or a figure for each of some, by name.
    """

    k: int | None = None
    l: int | Mapping[str, int] | None = None  # noqa: E741
    entropy: float | Mapping[str, float] | None = None
    t: float | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name, asked in self.asked().items():
            is_by_column = name != "k" and isinstance(asked, Mapping) and len(asked) > 0
            for value in asked.values() if is_by_column else [asked]:
                if name in ("k", "l"):
                    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
                        raise PolicyError(f"{name} must be a whole number, 1 or above.")
                elif isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
                    raise PolicyError(f"{name} must be a number from 0 to 1.")

    def asked(self) -> dict[str, Any]:
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) is not None}

    def under(self, policy: Policy) -> Self:
        """The criteria with their columns named as `policy` names them. Refuses any that would protect nothing."""
        sensitive, by_column = [column.name for column in policy.with_role("sensitive")], dict[str, Any]()
        for name in DIVERSITY:
            if (asked := getattr(self, name)) is not None and not sensitive:
                raise PolicyError(f'{name} needs a column with role = "sensitive", and the policy has none.')
            if isinstance(asked, Mapping):
                named = {policy.column(str(one)).name: value for one, value in asked.items() if one != OTHER_COLUMNS}
                if stray := named.keys() - {*sensitive}:
                    listed = ", ".join(f'"{one}"' for one in sensitive)
                    raise PolicyError(f'{name} names "{min(stray)}", which is not sensitive. These are: {listed}.')
                figures = {one: named.get(one, asked.get(OTHER_COLUMNS)) for one in sensitive}
                by_column[name] = {one: value for one, value in figures.items() if value is not None}
        return replace(self, **by_column)

    def of_column(self, column: str) -> dict[str, Any]:
        """What is asked of one sensitive column, by the criterion's name."""
        asked = {name: getattr(self, name) for name in DIVERSITY}
        figures = {name: one.get(column) if isinstance(one, Mapping) else one for name, one in asked.items()}
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def greatest_l(self) -> int:
        """0 if no l is asked for."""
        return max(self.l.values()) if isinstance(self.l, Mapping) else self.l or 0

    def failures(self, measured: Mapping[str, Any], skip_unmeasured: bool = False) -> list[str]:
        """A phrase for each criterion that is missed. `measured` has a report's k, l, entropy, t and `sensitive`."""
        cases = []
        for name, asked in self.asked().items():
            if isinstance(asked, Mapping):
                for column, wanted in asked.items():
                    cases.append(
                        (name, f'{name} of "{column}"', wanted, measured["sensitive"].get(column, {}).get(name))
                    )
            else:
                cases.append((name, name, asked, measured[name]))
        missed = []
        for name, what, wanted, found in cases:
            if found is None:
                missed += [] if skip_unmeasured else [f"{what} cannot be measured without a sensitive column"]
            elif found > wanted + TOLERANCE if name == "t" else found < wanted - TOLERANCE:
                missed.append(f"{what} is {found:.10g}, {'above' if name == 't' else 'below'} {wanted:.10g}")
        return missed
