"""What is asked for, checked against the policy: the axes of the cross-tab, and the columns to average."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from anonlib.errors import PolicyError
from anonlib.estimation import bins
from anonlib.policy import Categories, Column, Grid, Names, Policy
from anonlib.util.arguments import Argument

Widths = Mapping[str, object]


@dataclass(eq=False)
class Dimension:
    """One `by` column. Group i holds the codes from `edges[i]` up to the next edge; the last group may be missing.

    An axis without noise is tallied by group, so its codes are its groups. Text with no public domain learns its
    groups from the release.
    """

    column: Column
    labels: pa.Array
    edges: np.ndarray
    width: str | None = None  # of its bins

    @property
    def noised(self) -> bool:
        return bool(self.column.epsilons)

    @property
    def is_text(self) -> bool:
        return not _has_released_domain(self.column)

    @property
    def ordered(self) -> bool:
        return self.column.is_ordered

    @property
    def groups(self) -> int:
        return len(self.labels)

    @property
    def codes(self) -> int:
        """Its length in a tally."""
        return int(self.edges[-1]) if self.noised else self.groups

    @property
    def width_in_words(self) -> str:
        if isinstance(self.column.domain, Grid) and self.column.domain.is_date:
            return f"a {self.width}" if str(self.width).isalpha() else f"{self.width} days"
        return str(self.width)

    @classmethod
    def of(cls, column: Column, width: object = None) -> Self:
        domain = column.domain if _has_released_domain(column) else None
        if width is not None and not isinstance(domain, Grid):
            raise PolicyError(f'"{column.name}" cannot be binned: it is not released as numbers or dates of a range.')
        if domain is None:
            return cls(column, pa.nulls(0, pa.string()), np.zeros(1, int))
        if isinstance(domain, Grid) and (width is not None or domain.size > bins.MAX_UNBINNED):
            spelled = bins.default_width(domain) if width is None else str(width).strip()
            edges = bins.edges(column.name, domain, spelled)
            axis = cls(column, bins.labels(domain, edges), np.append(edges, domain.size + 1), spelled)
        else:
            axis = cls(column, domain.decode(np.arange(domain.size + 1)), np.arange(domain.size + 2))
        if axis.noised and not column.blank:
            axis.labels, axis.edges = axis.labels[:-1], axis.edges[:-1]
        return axis


@dataclass
class EstimateQuery:
    axes: list[Dimension]
    means: list[Column] = field(default_factory=list)
    levels: Column | None = None  # the column that picks each row's ε, where that matters

    @property
    def level_count(self) -> int:
        return self.levels.domain.size if self.levels and self.levels.domain else 1

    @property
    def columns(self) -> list[Column]:
        used = [*(axis.column for axis in self.axes), *self.means, *([self.levels] if self.levels else [])]
        return list({column.name: column for column in used}.values())

    @classmethod
    def of(cls, policy: Policy, by: Names = (), mean: Names = (), widths: Widths | None = None) -> Self:
        grouped, means = _columns(policy, by), _columns(policy, mean)
        if not grouped and not means:
            raise PolicyError(
                f"Say what to estimate: {Argument('by')} for counts, {Argument('mean')} for a mean, or both."
            )
        binned = {policy.column(name).name: width for name, width in (widths or {}).items()}
        if stray := binned.keys() - {column.name for column in grouped}:
            raise PolicyError(f'"{min(stray)}" has a bin, but is not among the {Argument("by")} columns. Add it there.')
        for column in means:
            _check_mean(column, grouped)
        _check_slices([*grouped, *means])
        varies = any(len(set(column.epsilons)) > 1 for column in [*grouped, *means])
        levels = policy.column(policy.epsilon_by) if varies and policy.epsilon_by else None
        return cls([Dimension.of(column, binned.get(column.name)) for column in grouped], means, levels)


def _has_released_domain(column: Column) -> bool:
    return column.domain is not None and column.keeps_values


def _columns(policy: Policy, names: Names) -> list[Column]:
    columns = policy.named(names)
    for place, column in enumerate(columns):
        if column in columns[:place]:
            raise PolicyError(f'"{column.name}" is named twice. Name it once.')
        if column.role == "id" and not column.treat:
            raise PolicyError(f'"{column.name}" is the id, which a release leaves out. Name a released column.')
        if column.role == "survey_weight":
            raise PolicyError(f'"{column.name}" is the survey weight, which no release holds as it is. Name another.')
    return columns


def _check_mean(column: Column, grouped: Sequence[Column]) -> None:
    if isinstance(column.domain, Categories) or not column.keeps_values:
        raise PolicyError(
            f'"{column.name}" has no mean: it is not released as numbers or dates. Count it with {Argument("by")}.'
        )
    if column.epsilons and column in grouped:
        raise PolicyError(f'"{column.name}" is noised, so it cannot be both a group and a mean. Ask for each apart.')


def _check_slices(columns: Sequence[Column]) -> None:
    for sliced in (column for column in columns if column.treat == "slice"):
        for other in columns:
            if other.group != sliced.group:
                raise PolicyError(
                    f'"{sliced.name}" was sliced apart from "{other.name}", so the release no longer says which of '
                    "their values go together. Estimate each on its own."
                )
