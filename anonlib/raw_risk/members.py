"""The counted table in the driver, which tells how many people look alike in any choice of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from anonlib.engine.job import Packet
from anonlib.engine.packets import join
from anonlib.raw_risk.job import CountJob
from anonlib.reports.risk import RiskGain
from anonlib.util import arrays
from anonlib.util.grouping import hash_words
from anonlib.util.progress import Progress
from anonlib.util.ragged import distinct, examples, tuple_numbers


@dataclass
class Members:
    """One entry for each class or, where people have an id, for each of up to `safe_k` people of each class."""

    columns: list[np.ndarray]  # small codes, by quasi-identifier
    coarser: dict[int, np.ndarray]  # likewise, for the quasi-identifiers that have a coarser form
    class_hashes: np.ndarray  # as `Hasher.classes` gives them for a row
    sizes: np.ndarray  # the people in each entry's class
    people: np.ndarray | None  # a number for each entry's person
    safe_k: int

    @classmethod
    def counted_by(cls, job: CountJob, packets: list[Packet], progress: bool) -> Self:
        *cells, person, sizes = join(packets)
        codes, width = [], len(job.quasi)
        with Progress("numbering the values", progress) as line:
            for hashes in cells:
                codes.append(_numbered(hashes))
                line.show(f"column {len(codes):,} of {len(cells):,}")
        coarser = dict(zip(job.coarser, codes[width:], strict=True))
        people = _numbered(person) if job.person else None
        return cls(codes[:width], coarser, hash_words(cells[:width]), sizes, people, job.safe_k)

    @cached_property
    def classes(self) -> np.ndarray:
        """One entry of each class."""
        return examples(tuple_numbers(self.columns))

    def alike(self, columns: Sequence[np.ndarray], entries: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each of `entries`, the people among them who share its codes in `columns`.

        Exact below `safe_k`; otherwise a lower bound.
        """
        group = tuple_numbers([column[entries] for column in columns])
        if self.people is None:
            return np.bincount(group, self.sizes[entries])[group]
        stride = len(self.people)
        pairs = distinct(group * stride + self.people[entries])  # each person once in each group
        return np.bincount(pairs // stride)[group]

    def exposed(self, columns: Sequence[np.ndarray]) -> RiskGain:
        """How many people are unique, and how many are over the limit, if only `columns` are known."""
        alike = self.alike(columns)
        return {"unique": self.count_people(alike == 1), "over_limit": self.count_people(alike < self.safe_k)}

    def count_people(self, entries: np.ndarray) -> int:
        """The people behind some entries, whose classes must be smaller than `safe_k`."""
        if self.people is None:
            return int(self.sizes[entries].sum())
        return int(np.count_nonzero(np.bincount(self.people[entries])))

    @property
    def weights(self) -> np.ndarray:
        """How many people each entry stands for."""
        if self.people is None:
            return self.sizes
        return self.sizes / np.minimum(self.sizes, self.safe_k)


def _numbered(hashes: np.ndarray) -> np.ndarray:
    return arrays.to_numpy(arrays.to_arrow(hashes).dictionary_encode().indices)
