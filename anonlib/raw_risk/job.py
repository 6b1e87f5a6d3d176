"""The counts as a job: the checker's classes of the raw cells, each with a keyed word for each of its cells.

    members   words, person -> rows        people   person -> rows

The words are those of the quasi-identifiers, and then those of their coarser forms. Without an id, person is 0.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from anonlib import encoding
from anonlib.checking.job import BUCKET_ROWS, MAX_BUCKETS
from anonlib.checking.rows import RowReader
from anonlib.checking.tally import RunningTally, Tally, added, mix, runs, select
from anonlib.engine.job import Count, Job, Packet
from anonlib.engine.packets import scatter
from anonlib.estimation import Dimension, default_bin_width
from anonlib.io.readers import Block
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people

ROWS, PEOPLE, MEMBERS = "rows read", "people", "members"
_BANDS = 10  # at most about so many, in a coarser range


@dataclass(frozen=True)
class Coarser:
    """The next coarser form of a column that has a range or a hierarchy."""

    how: str
    groups: np.ndarray  # of each code or, for a range, the first code of each

    @staticmethod
    def of(column: Column) -> "Coarser | None":
        if isinstance(column.domain, Grid):
            width = default_bin_width(column.domain, _BANDS)
            if column.domain.is_date or float(width) > column.domain.step:
                axis = Dimension.of(Column(column.name, domain=column.domain), width)
                return Coarser(f"bands of {axis.width_in_words}", axis.edges[:-1].clip(max=column.domain.size))
        elif column.hierarchy and column.hierarchy.height > 1 and column.treat != "truncate":
            groups = np.unique(column.hierarchy.labels(1), return_inverse=True)[1]
            return Coarser("level 1 of its hierarchy", np.append(groups, len(groups)))
        return None

    def words(self, block: Block, column: Column) -> np.ndarray:
        codes = encoding.encode(block, column)
        if not isinstance(column.domain, Grid):
            return self.groups[codes].astype(np.uint64)
        return (np.searchsorted(self.groups, codes, "right") * (codes < column.domain.size)).astype(np.uint64)


class CountJob(Job):
    name = "counting"
    command = "risk"
    combines = True
    precedes_unlisted = True

    def __init__(self, policy: Policy, keys: Keys, estimated_rows: int, enough: int) -> None:
        """The driver gets up to `enough` people of each class, so a common class costs it little."""
        self.reader = RowReader(replace(policy, columns=policy.with_role("id", "quasi")), keys)
        self.quasi, self.person, self.enough = self.reader.quasi, policy.id, enough
        self.columns = policy.with_role("id", "quasi")
        self.coarser = {place: one for place, one in enumerate(map(Coarser.of, self.quasi)) if one}
        self.buckets = min(estimated_rows // BUCKET_ROWS + 1, MAX_BUCKETS)
        self._prf = keys.prf("risk people")

    def map(self, block: Block) -> Iterator[Packet | Count]:
        if not len(block):
            return
        words = self.reader.cell_words(block)
        words += [one.words(block, self.quasi[place]) for place, one in self.coarser.items()]
        yield Count(ROWS, len(block))
        person, rows = np.zeros(len(block), np.uint64), np.ones(len(block), np.int64)
        if self.person:
            person = self.persons(block)
            yield from self._scatter(PEOPLE, added((person, rows)), 1)
        yield from self._scatter(MEMBERS, added((*words, person, rows)), len(self.quasi))

    def persons(self, block: Block) -> np.ndarray:
        """A keyed word for each row's person."""
        assert self.person is not None
        return self._prf.texts(people.ids(block, self.person))[:, 0]

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        running: dict[tuple[int, str], RunningTally] = {}
        for bucket, kind, tally, _ in packets:
            running.setdefault((bucket, kind), RunningTally()).add(tally)
        return (Packet(bucket, kind, tally.total()) for (bucket, kind), tally in running.items())

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet | Count]:
        """The number of people; and for each class its size, beside some of its people."""
        for _, kind, tally, _ in self.combine(packets):
            if kind == PEOPLE:
                yield Count(PEOPLE, len(tally[0]))
                continue
            order, is_first = runs(tally[: len(self.quasi)])
            *words, rows = select(tally, order)
            starts, owner = np.flatnonzero(is_first), np.cumsum(is_first) - 1
            sizes = np.bincount(owner, None if self.person else rows).astype(np.int64)
            kept = np.arange(len(order)) - starts[owner] < self.enough
            yield Packet(0, MEMBERS, select((*words, sizes[owner]), kept))

    def _scatter(self, kind: str, tally: Tally, key: int) -> Iterator[Packet]:
        buckets = (mix(tally[:key]) >> np.uint64(32)) % np.uint64(self.buckets)
        return scatter(buckets.astype(np.uint16), kind, tally, (0, 0))
