"""What a class must satisfy. The search asks these objects and knows nothing else about privacy.

Each criterion survives a union: two classes that meet it still do as one. People and their values only add up, entropy
is concave, and distance from the whole table is convex. So classes may be merged freely, and it does no harm when
classes from different regions look alike in the release.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from anonlib import entropy
from anonlib.util.grouping import group_in_order
from anonlib.util.ragged import firsts

_FLOAT_ALLOWANCE = 1e-12  # for rounding. It is far below the checker's, so what passes here passes there


class Members(NamedTuple):
    """Candidate classes, whose members stand one class after another. A member is one person's identical rows."""

    group: np.ndarray  # the class of each member, ascending
    groups: int
    rows: np.ndarray  # that each member stands for
    people: np.ndarray | None  # None: each member is a different person
    sensitive: np.ndarray  # codes, [column, member]

    def one_per_person(self) -> np.ndarray | slice:
        """One member for each person in each class."""
        if self.people is None:
            return slice(None)
        keys = self.group * (int(self.people.max(initial=0)) + 1) + self.people
        return group_in_order(keys).examples

    def filled(self, column: int, empty: int | None) -> "Members":
        """The members whose code in `column` is not `empty`."""
        if empty is None or (kept := self.sensitive[column] != empty).all():
            return self
        people = None if self.people is None else self.people[kept]
        return Members(self.group[kept], self.groups, self.rows[kept], people, self.sensitive[:, kept])

    def shares(self, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Class, value and share of the class's rows, for each value that a class holds, in order."""
        values = self.sensitive[column]
        size = int(values.max(initial=0)) + 1
        keys = self.group * size + values
        pairs = group_in_order(keys)
        group, value = np.divmod(keys[pairs.examples], size)
        rows = pairs.sum(self.rows.astype(float))
        return group, value, rows / np.bincount(group, rows)[group]


class Criterion(Protocol):
    def shortfall(self, members: Members) -> np.ndarray:
        """How far each class is from meeting the criterion: 0 where it does, and at most about 1."""


@dataclass(frozen=True)
class People:
    """At least k different people."""

    k: int

    def shortfall(self, members: Members) -> np.ndarray:
        people = np.bincount(members.group[members.one_per_person()], minlength=members.groups)
        return np.maximum(1 - people / self.k, 0)


@dataclass(frozen=True)
class Distinct:
    """At least l different values, each from a different person.

    Only one value of each person is counted. That can underrate a class, but never overrates it.
    """

    column: int
    l: int  # noqa: E741
    empty: int | None = None  # the code of an empty cell, which is no value

    def shortfall(self, members: Members) -> np.ndarray:
        members = members.filled(self.column, self.empty)
        chosen = members.one_per_person()
        values = members.sensitive[self.column][chosen]
        size = int(values.max(initial=0)) + 1
        keys = np.sort(members.group[chosen] * size + values)
        distinct = np.bincount(keys[firsts(keys)] // size, minlength=members.groups)
        return np.maximum(1 - distinct / self.l, 0)


@dataclass(frozen=True)
class Entropy:
    """Normalised entropy: -Σ p ln p / ln(values) is at least `least`."""

    column: int
    least: float
    values: int  # distinct, in the whole table
    empty: int | None = None  # as for `Distinct`

    def measure(self, members: Members) -> np.ndarray:
        group, _, share = members.filled(self.column, self.empty).shares(self.column)
        return entropy.of_shares(group, share, members.groups, self.values)

    def shortfall(self, members: Members) -> np.ndarray:
        return np.maximum(self.least - _FLOAT_ALLOWANCE - self.measure(members), 0)


@dataclass(frozen=True, eq=False)
class Closeness:
    """An earth mover's distance of at most t from `table_shares`, the share of each value in the whole table."""

    column: int
    t: float
    table_shares: np.ndarray
    ordered: bool

    def shortfall(self, members: Members) -> np.ndarray:
        group, value, share = members.shares(self.column)
        if self.ordered:
            moved = self._ordered_distance(group, value, share)
        else:
            moved = np.maximum(share - self.table_shares[value], 0)
        return np.maximum(np.bincount(group, moved, members.groups) - self.t - _FLOAT_ALLOWANCE, 0)

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole table's cumulative shares, and the area under them before each value."""
        curve = np.cumsum(self.table_shares)
        return curve, np.concatenate([[0], np.cumsum(curve)])

    def _ordered_distance(self, group: np.ndarray, value: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The area between the two cumulative curves, from each value that a class holds to its next."""
        curve, area = self._curve
        first = firsts(group)
        # Each class's shares add up to 1; taking that off again keeps the running sum small, and so precise.
        height = np.cumsum(share - first) + 1
        height -= (height - share)[first][np.cumsum(first) - 1]
        end = np.where(np.roll(first, -1), len(curve), np.roll(value, -1))
        cross = np.clip(np.searchsorted(curve, height), value, end)
        between = height * (2 * cross - value - end) + area[value] + area[end] - 2 * area[cross]
        return (between + first * area[value]) / max(len(curve) - 1, 1)
