"""The input of a search, and a grouping of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anonlib.anonymity.search.axes import Axis, Boxes
from anonlib.anonymity.search.criteria import Criterion, Distinct, Members, People
from anonlib.util.ragged import order_of, spans
from anonlib.util.threads import checkpoint

_BATCH_MEMBERS = 1 << 18


@dataclass(frozen=True, eq=False)
class Problem:
    """Units to be grouped. A unit is some rows that agree in every column here, and it counts as one person."""

    axes: Sequence[Axis]
    codes: np.ndarray  # int32 [axis, unit]
    criteria: Sequence[Criterion]
    sensitive: np.ndarray  # [column, unit]
    rows: np.ndarray  # how many rows each unit stands for
    people: np.ndarray | None = None  # None: each unit is a different person

    def __len__(self) -> int:
        return self.codes.shape[1]

    @cached_property
    def k(self) -> int:
        """The fewest units that a class can have."""
        return max(c.k if isinstance(c, People) else c.l if isinstance(c, Distinct) else 1 for c in self.criteria)

    @property
    def any_k_units_suffice(self) -> bool:
        """Whether any `k` units make a valid class, so that no criterion needs to be tested."""
        return self.people is None and all(isinstance(criterion, People) for criterion in self.criteria)

    @property
    def joining_is_safe(self) -> bool:
        """Whether a valid class stays valid whatever joins it. That holds for k and l, but not for entropy and t."""
        return all(isinstance(criterion, People | Distinct) for criterion in self.criteria)

    @cached_property
    def points(self) -> Boxes:
        return Boxes.of(self.axes, self.codes)

    def subset(self, units: np.ndarray) -> "Problem":
        people = None if self.people is None else self.people[units]
        codes, sensitive = self.codes.take(units, axis=1), self.sensitive.take(units, axis=1)
        return replace(self, codes=codes, sensitive=sensitive, rows=self.rows[units], people=people)

    def members(self, units: np.ndarray, group: np.ndarray, groups: int) -> Members:
        people = None if self.people is None else self.people[units]
        return Members(group, groups, self.rows[units], people, self.sensitive.take(units, axis=1))

    def shortfall(self, units: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
        """For candidate classes, given as units and the class of each: 0 where every criterion holds."""
        checkpoint()
        members = self.members(units, group, groups)
        return np.sum([criterion.shortfall(members) for criterion in self.criteria], axis=0)

    def meets_criteria(self, units: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
        """Which candidate classes meet every criterion. Their units may come in any order."""
        order = order_of(group)
        return self.shortfall(units[order], group[order], groups) == 0


class Classes:
    """The classes that `labels`, numbered from 0 with no gaps, make of a problem's units."""

    def __init__(self, problem: Problem, labels: np.ndarray) -> None:
        self.problem, self.labels = problem, labels
        self.units = order_of(labels)  # class after class
        self.sizes = np.bincount(labels)
        self.starts = np.cumsum(self.sizes) - self.sizes  # of each class in `units`

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.bincount(self.labels, self.problem.rows)

    @cached_property
    def boxes(self) -> Boxes:
        return self.problem.points.take(self.units).merge_runs(self.starts)

    @cached_property
    def costs(self) -> np.ndarray:
        """What each row of each class loses."""
        return self.boxes.cost()

    def loss(self) -> float:
        return float(self.rows @ self.costs)

    def shortfall(self) -> np.ndarray:
        return self.problem.shortfall(self.units, self.labels[self.units], len(self))

    def members(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The units of each of `classes` in turn, and the position in `classes` that each belongs to."""
        positions, owner = spans(self.starts[classes], self.sizes[classes])
        return self.units[positions], owner

    @staticmethod
    def batches(sizes: np.ndarray) -> list[np.ndarray]:
        """Positions in `sizes`, in batches of about `_BATCH_MEMBERS` members, to bound memory."""
        if not len(sizes):
            return []
        batch = np.cumsum(sizes) // _BATCH_MEMBERS
        return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(batch)) + 1)
