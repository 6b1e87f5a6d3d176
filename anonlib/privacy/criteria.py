"""The criteria k, l, entropy and t as plain data, and the options that ask for them.

`kanon` searches for classes that meet them, and `check` measures whether a table does. Neither imports the other's
counting, so what both need to know stands here.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Self

import numpy as np

from anonlib.errors import PolicyError, SpsvError
from anonlib.policy import Policy
from anonlib.util.options import Check, Number, Option, Options, Whole

TOLERANCE = 1e-9  # for the rounding of floats in entropy and t
DIVERSITY = ("l", "entropy", "t")  # the criteria that are about sensitive columns
OTHER_COLUMNS = "*"  # in place of a name: every sensitive column that is not named
NO_QUASI_IDENTIFIER = 'No column forms classes. Give at least one role = "quasi" in the policy.'

# Sensitive values are counted as 64-bit numbers. These two sort after all others, and add nothing to l or entropy.
EMPTY_VALUE = np.uint64(2**64 - 2)
SUPPRESSED_VALUE = np.uint64(2**64 - 1)  # the cell is `*`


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

    def asked(self) -> dict[str, Any]:
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) is not None}

    def under(self, policy: Policy) -> Self:
        """The criteria with their columns named as `policy` names them. Refuses any that would protect nothing."""
        by_column: dict[str, Any] = {}
        for name in DIVERSITY:
            asked = getattr(self, name)
            if asked is not None and not policy.with_role("sensitive"):
                raise PolicyError(f'{name} needs a column with role = "sensitive", and the policy has none.')
            if isinstance(asked, Mapping):
                by_column[name] = _by_sensitive_column(name, asked, policy)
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
        missed = []
        for name, subject, wanted, found in self._comparisons(measured):
            if found is None:
                if not skip_unmeasured:  # a criterion that nobody could measure must not pass
                    missed.append(f"{subject} cannot be measured without a sensitive column")
            elif name == "t":  # the only upper limit
                if found > wanted + TOLERANCE:
                    missed.append(f"{subject} is {found:.10g}, above {wanted:.10g}")
            elif found < wanted - TOLERANCE:
                missed.append(f"{subject} is {found:.10g}, below {wanted:.10g}")
        return missed

    def _comparisons(self, measured: Mapping[str, Any]) -> Iterator[tuple[str, str, float, float | None]]:
        """For each figure that is asked for: the criterion, its name in a message, the figure, and the one measured."""
        for name, asked in self.asked().items():
            if isinstance(asked, Mapping):
                for column, wanted in asked.items():
                    yield name, f'{name} of "{column}"', wanted, measured["sensitive"].get(column, {}).get(name)
            else:
                yield name, name, asked, measured[name]


def _by_sensitive_column(name: str, asked: Mapping[str, float], policy: Policy) -> dict[str, float]:
    sensitive = [column.name for column in policy.with_role("sensitive")]
    named = {policy.column(str(one)).name: figure for one, figure in asked.items() if one != OTHER_COLUMNS}
    if not_sensitive := named.keys() - set(sensitive):
        listed = ", ".join(f'"{one}"' for one in sensitive)
        raise PolicyError(f'{name} names "{min(not_sensitive)}", which is not sensitive. These are: {listed}.')
    figures = {one: named.get(one, asked.get(OTHER_COLUMNS)) for one in sensitive}
    return {one: figure for one, figure in figures.items() if figure is not None}


@dataclass(frozen=True)
class _PerColumn:
    """The check of an option that is one figure, or a figure for each of some columns."""

    each: Check

    def allows(self, value: Any) -> bool:
        figures = value.values() if isinstance(value, Mapping) and value else [value]
        return all(map(self.each.allows, figures))

    def __str__(self) -> str:
        return str(self.each)


def _parse_figures(kind: type[int] | type[float]) -> Callable[[str], list[tuple[str, float]]]:
    def parse(text: str) -> list[tuple[str, float]]:
        """Reads `2`, `Diagnosis=2` and `Diagnosis=2,Income=3`."""
        with suppress(ValueError):
            if "=" not in text:
                return [(OTHER_COLUMNS, kind(text))]
            pairs = re.findall(r"(.+?)=([^=,]+)(?:,|$)", text)
            if ",".join(map("=".join, pairs)) == text:
                return [(name.strip() or OTHER_COLUMNS, kind(figure)) for name, figure in pairs]
        what, example = ("whole number", 2) if kind is int else ("number", 0.5)
        raise ValueError(f"write a {what}, or a column, = and its {what}, as in Diagnosis={example}")

    return parse


def _gather_figures(flags: list[list[tuple[str, float]]]) -> float | dict[str, float]:
    figures = {column: figure for pairs in flags for column, figure in pairs}
    return figures[OTHER_COLUMNS] if figures.keys() == {OTHER_COLUMNS} else figures


def _diversity_option(meaning: str, letter: str, kind: type[int] | type[float], short: str | None = None) -> Option:
    check = _PerColumn(Whole() if kind is int else Number(least=0, most=1))
    return Option(meaning, f"[COLUMN=]{letter}", check, short, parse=_parse_figures(kind), gather=_gather_figures)


@dataclass(frozen=True, kw_only=True)
class DiversityOptions(Options):
    """l, entropy and t. The options of `kanon` and of `check` each add their own k."""

    l: Annotated[  # noqa: E741
        int | Mapping[str, int] | None, _diversity_option("the fewest sensitive values in a class", "N", int, "-l")
    ] = None
    entropy: Annotated[
        float | Mapping[str, float] | None,
        _diversity_option("the least normalised entropy of a class, 0 to 1", "E", float),
    ] = None
    t: Annotated[
        float | Mapping[str, float] | None,
        _diversity_option("the greatest distance of a class from the whole table, 0 to 1", "T", float, "-t"),
    ] = None
