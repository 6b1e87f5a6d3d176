"""The columns of a synthetic table, each cut into public cells. This follows from the policy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anonlib.errors import PolicyError
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Coded, field_for

MAX_COLUMNS = 200
MAX_RANGE_CELLS = 512  # every cell adds noise, so a longer range is counted in runs of equal length


@dataclass(frozen=True)
class Axis:
    field: Coded
    edges: np.ndarray  # cell i has the codes from edges[i] to below edges[i + 1]. The last cell is the empty value
    banned: dict[int, np.ndarray]  # for the number of each `never` rule that names the column, the cells that it names

    @property
    def name(self) -> str:
        return self.field.column.name

    @property
    def cells(self) -> int:
        return len(self.edges) - 1

    @property
    def is_range(self) -> bool:
        return isinstance(self.field.domain, Grid)

    @property
    def is_coarse(self) -> bool:
        return bool(self.edges[-1] > self.cells)

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, codes, "right") - 1 if self.is_coarse else codes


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
    domain, size = field.domain, field.domain.size
    rules = {n: spans for n, rule in enumerate(policy.never) for name, spans in rule.spans if name == column.name}
    cuts, run = [size, size + 1, *(end for spans in rules.values() for span in spans for end in span)], 1
    if isinstance(domain, Grid):
        run = -(-size // MAX_RANGE_CELLS)
        zero = int(-domain.low / domain.step)
        cuts += [1, size - 1, *([zero, zero + 1] if 0 < zero < size else [])]  # values often heap at these
    edges = np.array(sorted({*range(0, size, run), *cuts}))
    banned = {
        number: np.any([(start <= edges[:-1]) & (edges[:-1] < stop) for start, stop in spans], axis=0)
        for number, spans in rules.items()
    }
    return Axis(field, edges, banned)
