"""The options of an estimate, checked against the policy: the axes of the cross-tab, and the columns to average."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid, Names, Policy
from anonlib.typed import FilePath, Inputs
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.options import Option, Options

Widths = Mapping[str, object]

MAX_BINS = 100_000
MAX_UNBINNED = 5_000  # a longer range is binned unless the user says how
MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200}


def _widths_from_flags(settings: Sequence[str]) -> Widths:
    widths = {}
    for setting in settings:
        name, _, width = setting.rpartition("=")
        if not name:
            raise PolicyError(
                f'{Argument("bins")} takes a column and a width, such as Age=10 or Born=year; not "{setting}".'
            )
        widths[name] = width
    return widths


@dataclass(frozen=True)
class EstimateOptions(Options):
    by: Annotated[Names, Option("count each combination of these columns", "A,B", gather=list)] = ()
    _: KW_ONLY
    mean: Annotated[Names, Option("add the mean of this column", "C", gather=list)] = ()
    bins: Annotated[
        Widths | None, Option("group numbers by width, dates by month or year", "A=10", gather=_widths_from_flags)
    ] = None
    plot: Annotated[FilePath | None, Option("draw the result, as .png, .svg or .pdf", "F.png")] = None
    original: Annotated[
        Inputs | None, Option("draw this table and the release above the estimate", "T", gather=list)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.original is not None and self.plot is None:
            raise PolicyError(
                f"{Argument('original')} is only drawn, never tabulated. Add {Argument('plot', 'F.png')}."
            )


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
        """The length of this axis in a tally."""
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
        if isinstance(domain, Grid) and (width is not None or domain.size > MAX_UNBINNED):
            spelled = default_bin_width(domain) if width is None else str(width).strip()
            edges = bin_edges(column.name, domain, spelled)
            axis = cls(column, bin_labels(domain, edges), np.append(edges, domain.size + 1), spelled)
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
    def of(cls, policy: Policy, options: EstimateOptions) -> Self:
        grouped, means = _columns(policy, options.by), _columns(policy, options.mean)
        if not grouped and not means:
            raise PolicyError(
                f"Say what to estimate: {Argument('by')} for counts, {Argument('mean')} for a mean, or both."
            )
        binned = {policy.column(name).name: width for name, width in (options.bins or {}).items()}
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


def default_bin_width(grid: Grid, most: int = 25) -> str:
    """The finest round width that gives about `most` bins, or fewer."""
    span = grid.high - grid.low
    if grid.is_date:
        return next((name for name, months in MONTHS.items() if span <= most * 31 * months), "century")
    power = Decimal(1).scaleb((span / most).adjusted())
    return f"{next(power * digit for digit in (1, 2, 5, 10) if span <= most * power * digit):f}"


def bin_edges(name: str, grid: Grid, width: str) -> np.ndarray:
    """The first code of each bin, then `grid.size`. Bins start at multiples of `width`, or with calendar periods."""
    if grid.is_date and width.lower() in MONTHS:
        starts = _period_starts(grid, MONTHS[width.lower()])
    else:
        starts = _multiples(name, grid, width)
    codes = [math.ceil((start - grid.low) / grid.step) for start in starts]
    return np.unique(np.clip([0, *codes, grid.size], 0, grid.size))


def bin_labels(grid: Grid, edges: np.ndarray) -> pa.Array:
    """`20..29` for each bin, and null for missing."""
    firsts, lasts = (_spell(grid, codes) for codes in (edges[:-1], edges[1:] - 1))
    return arrays.texts([*(a if a == b else f"{a}..{b}" for a, b in zip(firsts, lasts, strict=True)), None])


def _spell(grid: Grid, codes: np.ndarray) -> list[str]:
    if grid.is_date:
        return grid.units(codes).astype("datetime64[D]").astype(str).tolist()
    return [f"{(grid.low + code * grid.step).normalize():f}" for code in codes.tolist()]


def _period_starts(grid: Grid, months: int) -> list[Decimal]:
    first, last = np.array([int(grid.low), int(grid.high)], "datetime64[D]").astype("datetime64[M]").astype(int)
    starts = np.arange(first - (first + 1970 * 12) % months, last + 1, months)
    return list(map(Decimal, starts.astype("datetime64[M]").astype("datetime64[D]").astype(int).tolist()))


def _multiples(name: str, grid: Grid, width: str) -> list[Decimal]:
    try:
        size = Decimal(width)
    except InvalidOperation:
        size = Decimal(0)
    if not size.is_finite() or not grid.step <= size < 10**18:
        periods = f" days, or one of {', '.join(MONTHS)}" if grid.is_date else ""
        raise PolicyError(f'The bin of "{name}" must be a width of at least {grid.step:f}{periods}; not "{width}".')
    if (grid.high - grid.low) / size > MAX_BINS:
        raise PolicyError(f'"{name}" would have more than {MAX_BINS:,} bins. Give it a wider bin.')
    origin = grid.low if grid.is_date else Decimal(0)
    first, last = (math.floor((end - origin) / size) for end in (grid.low, grid.high))
    return [origin + multiple * size for multiple in range(first + 1, last + 1)]
