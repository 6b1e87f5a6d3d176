"""The passes over the data. Each gives the driver one array of exact counts.

What is counted (`Counts`) is apart from how the records are found (`CountJob`). A record is a code in each column and,
if records do not all count alike, a mass: its part of one person, in units of 1 / `FULL_MASS`. The masses of one
person's records must add up to `FULL_MASS` at most. That is what bounds the sensitivity of every table of counts.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from anonlib.engine.job import Cells, Collected, Packet
from anonlib.io.readers import Block
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records import weights
from anonlib.records.by_person import PeopleJob
from anonlib.records.fields import Field, Rows
from anonlib.synthesis.axes import Axis

FULL_MASS = 2**20  # the mass of one whole person. Masses are integers, so that the noise on their sums is exact
NO_WEIGHT = -1  # the mass of a row whose survey weight is empty


def histogram(cells: np.ndarray, masses: np.ndarray | None, length: int) -> np.ndarray:
    """The number of records in each cell, or the sum of their `masses`. Floats add up integers below 2⁵³ exactly."""
    return np.bincount(cells, masses, minlength=length).astype(np.int64, copy=False)


class Counts(Protocol):
    """Tables of counts, end to end. The counts of two groups of people add up to those of both together."""

    name: str  # of the pass, for the line of progress
    length: int

    def of(self, codes: Sequence[np.ndarray], masses: np.ndarray | None) -> np.ndarray:
        """The counts of some records, from their codes in each column."""


class TableCounts(Counts, Protocol):
    """Counts that a `Curator` can hold."""

    tables: list[tuple[int, ...]]  # the places of the columns of each
    sizes: list[int]  # the cells of each


class SingleCounts:
    """The cells of each column. Last comes a keyed checksum of the records, whatever their order."""

    name = "counting columns"

    def __init__(self, keys: Keys, axes: Sequence[Axis]) -> None:
        self._axes, self.length = axes, sum(axis.cells for axis in axes) + 2
        self.tables: list[tuple[int, ...]] = [(column,) for column in range(len(axes))]
        self.sizes = [axis.cells for axis in axes]
        self._prf = keys.prf("synth checksum")
        self._factors = keys.prf("synth factors").draws(np.zeros((len(axes), 2), np.uint64), np.arange(len(axes))) | 1

    def of(self, codes: Sequence[np.ndarray], masses: np.ndarray | None) -> np.ndarray:
        counts, mixed = [], np.zeros(len(codes[0]), np.uint64)
        for axis, column, factor in zip(self._axes, codes, self._factors, strict=True):
            counts.append(histogram(axis.cells_of(column), masses, axis.cells))
            mixed += column * factor
        beside = mixed if masses is None else masses.astype(np.uint64)
        hashes = self._prf.blocks(np.column_stack([mixed, beside])).view(np.uint32)
        return np.concatenate([*counts, [hashes[:, word].sum(dtype=np.int64) for word in (0, 1)]])


class CrossCounts:
    """The cells of each candidate, which is a pair or triple of binned columns."""

    name = "counting pairs and triples"

    def __init__(
        self, axes: Sequence[Axis], bin_of: Sequence[np.ndarray], candidates: Sequence[tuple[int, ...]]
    ) -> None:
        self._axes, self._bin_of, self.tables = axes, bin_of, list(candidates)
        self._bins = [int(bins.max()) + 1 for bins in bin_of]
        self.sizes = [math.prod(self._bins[column] for column in columns) for columns in candidates]
        self.length = sum(self.sizes)

    def of(self, codes: Sequence[np.ndarray], masses: np.ndarray | None) -> np.ndarray:
        binned = [
            bins.astype(np.uint16).take(axis.cells_in(codes, place))
            for place, (axis, bins) in enumerate(zip(self._axes, self._bin_of, strict=True))
        ]
        counts = []
        for columns, cells in zip(self.tables, self.sizes, strict=True):
            cell: np.ndarray = binned[columns[0]].astype(np.uint16 if cells < 2**16 else np.uint32)
            for column in columns[1:]:
                cell *= self._bins[column]
                cell += binned[column]
            counts.append(histogram(cell, masses, cells))
        return np.concatenate(counts)


class SurveyMass(Field):
    """A survey weight as a mass. A weight at the top of its range, or above it, counts as one whole person."""

    def encode(self, block: Block) -> np.ndarray:
        masses = np.rint(weights.fractions(block, self.column) * FULL_MASS)
        return np.nan_to_num(masses, nan=NO_WEIGHT).astype(np.int32)

    def present(self, cells: Cells) -> np.ndarray:
        return cells != NO_WEIGHT


class CountJob(PeopleJob):
    """Counts one row of each person, by its survey weight if the policy has one."""

    command = "synth"
    is_preliminary = True

    def __init__(self, policy: Policy, keys: Keys, fields: Sequence[Field], counts: Counts, rows: int) -> None:
        super().__init__(policy, keys, [*fields, *map(SurveyMass, policy.with_role("survey_weight"))], rows)
        self.name, self.counts = counts.name, counts

    def records(self, rows: Rows) -> tuple[Sequence[np.ndarray], np.ndarray | None]:
        """The codes and masses of the records of some people."""
        if self.policy.survey_weight is None:
            return rows.cells, None
        return rows.cells[:-1], np.maximum(rows.cells[-1], 0).astype(float)

    def tally(self, rows: Rows) -> Packet:
        counts = self.counts.of(*self.records(rows))
        return Packet(0, "counts", (counts.astype(np.min_scalar_type(counts.max())),))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        yield Packet(0, "counts", (self._sum(packets),))

    def total(self, collected: Collected) -> np.ndarray:
        return self._sum(collected.packets)

    def _sum(self, packets: Iterable[Packet]) -> np.ndarray:
        total = np.zeros(self.counts.length, np.int64)
        for packet in packets:
            total += packet.arrays[0].astype(np.int64)
        return total
