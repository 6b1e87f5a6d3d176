"""The counted table in the driver: how many people look alike in any choice of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anonlib.reports.risk import RiskGain
from anonlib.util.ragged import distinct, examples, tuple_numbers


@dataclass
class Members:
    """One entry for each class or, where people have an id, for each of up to `enough` people of each class."""

    columns: list[np.ndarray]  # small codes, by quasi-identifier
    sizes: np.ndarray  # the people in each entry's class
    people: np.ndarray | None  # a number for each entry's person
    enough: int  # people in a class that is within the limit; at least 2

    @cached_property
    def classes(self) -> np.ndarray:
        """One entry of each class."""
        return examples(tuple_numbers(self.columns))

    def alike(self, columns: Sequence[np.ndarray], entries: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each of `entries`, the people among them who share its codes in `columns`.

        A figure is exact below `enough`, and otherwise a lower bound.
        """
        group = tuple_numbers([column[entries] for column in columns])
        if self.people is None:
            return np.bincount(group, self.sizes[entries])[group]
        most = len(self.people)
        return np.bincount(distinct(group * most + self.people[entries]) // most)[group]

    def exposed(self, columns: Sequence[np.ndarray]) -> RiskGain:
        alike = self.alike(columns)
        return {"unique": self.count(alike == 1), "over_limit": self.count(alike < self.enough)}

    def count(self, entries: np.ndarray) -> int:
        """The people behind a mask of entries, whose classes are smaller than `enough`."""
        if self.people is None:
            return int(self.sizes[entries].sum())
        return int(np.count_nonzero(np.bincount(self.people[entries])))

    @property
    def weights(self) -> np.ndarray:
        """How many people each entry stands for."""
        if self.people is None:
            return self.sizes
        return self.sizes / np.minimum(self.sizes, self.enough)
