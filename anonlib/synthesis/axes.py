"""The columns of a synthetic table, each cut into public cells. This follows from the policy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from anonlib.errors import PolicyError
from anonlib.policy import Column, Domain, Grid, Hierarchy, Policy
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Coded, field_for

MAX_COLUMNS = 200
MAX_RANGE_CELLS = 2048  # a longer range has wider cells, which widen with the distance from 0
MAX_LOOKUP = 1 << 16  # up to so many codes, a table finds their cells, which is faster than a search


@dataclass(frozen=True)
class Difference:
    """How far one number or date of a row is above another. A row that has them the wrong way round has 0."""

    low: int  # a place in the table
    high: int
    low_grid: Grid
    high_grid: Grid

    @property
    def grid(self) -> Grid:
        step = min(self.low_grid.step, self.high_grid.step)
        return Grid(Decimal(0), max(self.high_grid.high - self.low_grid.low, step), step)

    def gaps(self, codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The high value less the low one, and which rows have both."""
        low, high = codes[self.low], codes[self.high]
        has_both = (low < self.low_grid.size) & (high < self.high_grid.size)
        return self.high_grid.numbers(high) - self.low_grid.numbers(low), has_both

    def codes(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        (gaps, has_both), grid = self.gaps(codes), self.grid
        return np.where(has_both, np.clip(np.rint(gaps / float(grid.step)), 0, grid.size - 1), grid.size).astype(int)


@dataclass(frozen=True)
class Axis:
    field: Coded
    edges: np.ndarray  # cell i has the codes from edges[i] to below edges[i + 1]. The last cell is the empty value
    banned: dict[int, np.ndarray]  # for the number of each `never` rule that names the column, the cells that it names
    difference: Difference | None = None  # which the model holds in place of the column's own value

    @property
    def name(self) -> str:
        return self.field.column.name

    @property
    def cells(self) -> int:
        return len(self.edges) - 1

    @property
    def domain(self) -> Domain:
        return self.difference.grid if self.difference else self.field.domain

    @property
    def is_range(self) -> bool:
        return isinstance(self.domain, Grid)

    @property
    def hierarchy(self) -> Hierarchy | None:
        """That of a column of codes, if it has a level between them and its root."""
        column = self.field.column
        has_levels = column.hierarchy and column.hierarchy.height > 1 and column.keeps_values and not self.is_range
        return column.hierarchy if has_levels else None

    @property
    def zero(self) -> int | None:
        return _zero(self.domain)

    @property
    def is_coarse(self) -> bool:
        return bool(self.edges[-1] > self.cells)

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        if not self.is_coarse:
            return codes
        if self.edges[-1] <= min(len(codes), MAX_LOOKUP):
            return np.arange(self.cells, dtype=np.int32).repeat(np.diff(self.edges)).take(codes)
        return np.searchsorted(self.edges, codes, "right") - 1

    def cells_in(self, codes: Sequence[np.ndarray], place: int) -> np.ndarray:
        """The cell of each row, from its codes in all columns. This column is at `place`."""
        return self.cells_of(self.difference.codes(codes) if self.difference else codes[place])

    def cut_around(self, codes: np.ndarray) -> "Axis":
        """The axis with each of these codes as a cell by itself."""
        edges = np.union1d(self.edges, np.append(codes, codes + 1))
        before = np.searchsorted(self.edges, edges[:-1], "right") - 1
        return replace(self, edges=edges, banned={number: cells[before] for number, cells in self.banned.items()})

    def as_difference(self, difference: Difference) -> "Axis":
        return Axis(self.field, _edges(difference.grid, []), {}, difference)


def synthetic_columns(policy: Policy) -> list[Column]:
    columns = [column for column in policy.columns if column.domain and column.role != "survey_weight"]
    if not columns:
        raise PolicyError("No column of the policy has a public domain. Give some a range, values or hierarchy.")
    if len(columns) > MAX_COLUMNS:
        raise PolicyError(f"A synthetic table has at most {MAX_COLUMNS} columns. List only those that are needed.")
    return columns


def axes_of(policy: Policy, columns: Sequence[Column]) -> list[Axis]:
    return [_axis(policy, column) for column in columns]


def _axis(policy: Policy, column: Column) -> Axis:
    plain = replace(column, top_coded=False, bottom_coded=False)  # 90, which any tool reads, and not ">=90"
    field = field_for(plain, policy, Keys.public(""))  # no treatment of a column with a domain uses a key
    assert isinstance(field, Coded)
    rules = {n: spans for n, rule in enumerate(policy.never) for name, spans in rule.spans if name == column.name}
    edges = _edges(field.domain, [end for spans in rules.values() for span in spans for end in span])
    banned = {
        number: np.any([(start <= edges[:-1]) & (edges[:-1] < stop) for start, stop in spans], axis=0)
        for number, spans in rules.items()
    }
    return Axis(field, edges, banned)


def _edges(domain: Domain, cuts: Sequence[int]) -> np.ndarray:
    size = domain.size
    if not isinstance(domain, Grid):
        return np.arange(size + 2)
    zero = _zero(domain)
    heaps = [1, size - 1, *([] if zero is None else [zero, zero + 1])]  # values often heap at the ends and at 0
    return np.union1d(domain.edges(MAX_RANGE_CELLS), [*cuts, *heaps, size + 1])


def _zero(domain: Domain) -> int | None:
    """For numbers with 0 in or near their range, the code that is nearest to 0."""
    if not isinstance(domain, Grid) or domain.is_date:
        return None
    zero = int(-domain.low / domain.step)
    return min(max(zero, 0), domain.size - 1) if -domain.size < zero < 2 * domain.size else None
