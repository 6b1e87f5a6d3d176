"""The job that counts the classes of the raw table. Cells and ids leave the mapper only as keyed 64-bit hashes.

    members   hash of each cell, person -> rows        people   person -> rows

The cells are the quasi-identifiers, and then their coarser forms. Without an id, person is 0.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anonlib import encoding
from anonlib.engine.job import Count, Job, Packet
from anonlib.engine.packets import scatter
from anonlib.errors import PolicyError
from anonlib.estimation import Dimension, default_bin_width
from anonlib.io.readers import Block
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.criteria import NO_QUASI_IDENTIFIER
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.util import arrays
from anonlib.util.grouping import RunningSums, group_by_hash, hash_words, sum_by_key

ROWS, PEOPLE, MEMBERS = "rows read", "people", "members"
BUCKET_ROWS = 1 << 19
MAX_BUCKETS = 4096
_COARSER_BANDS = 10  # about the most that the coarser form of a range has


class Hasher:
    """Keyed hashes of cells and ids. Two that differ collide with probability 2**-64."""

    def __init__(self, keys: Keys, columns: Sequence[Column]) -> None:
        self._of_cells = {column.name: keys.prf("risk cells", column.name) for column in columns}
        self._of_people = keys.prf("risk people")

    def cells(self, block: Block, column: Column) -> np.ndarray:
        if column.as_id or column.treat == "truncate":  # only `encoding.text` mends and checks such codes
            coded = encoding.text(block, column).dictionary_encode(null_encoding="encode")
            texts, of_row = coded.dictionary, arrays.to_numpy(coded.indices)
        else:
            texts, of_row = encoding.distinct_texts(block, column)
        return self._of_cells[column.name].texts(texts)[:, 0].take(of_row)

    def classes(self, block: Block, columns: Sequence[Column]) -> np.ndarray:
        """One hash for each row's cells in `columns` together; 0 if there are none."""
        hashes = [self.cells(block, column) for column in columns]
        return hash_words(hashes) if hashes else np.zeros(len(block), np.uint64)

    def people(self, block: Block, person: Column | None) -> np.ndarray:
        """The hash of each row's id; 0 without an id."""
        if person is None:
            return np.zeros(len(block), np.uint64)
        return self._of_people.texts(people.ids(block, person))[:, 0]


def buckets_for(rows: int) -> int:
    return min(rows // BUCKET_ROWS + 1, MAX_BUCKETS)


def bucket_of(hashes: np.ndarray, buckets: int) -> np.ndarray:
    return ((hashes >> np.uint64(32)) % np.uint64(buckets)).astype(np.uint16)


@dataclass(frozen=True)
class Coarser:
    """The next coarser form of a column that has a range or a hierarchy."""

    how: str  # in words, for the report
    groups: np.ndarray  # for a hierarchy, the group of each code; for a range, the first code of each band

    @staticmethod
    def of(column: Column) -> "Coarser | None":
        if isinstance(column.domain, Grid):
            width = default_bin_width(column.domain, _COARSER_BANDS)
            if column.domain.is_date or float(width) > column.domain.step:
                axis = Dimension.of(Column(column.name, domain=column.domain), width)
                return Coarser(f"bands of {axis.width_in_words}", axis.edges[:-1].clip(max=column.domain.size))
        elif column.hierarchy and column.hierarchy.height > 1 and column.treat != "truncate":
            groups = np.unique(column.hierarchy.labels(1), return_inverse=True)[1]
            return Coarser("level 1 of its hierarchy", np.append(groups, len(groups)))
        return None

    def codes(self, block: Block, column: Column) -> np.ndarray:
        """Each row's group. In a range, group 0 is for missing."""
        codes = encoding.encode(block, column)
        if not isinstance(column.domain, Grid):
            return self.groups[codes].astype(np.uint64)
        return (np.searchsorted(self.groups, codes, "right") * (codes < column.domain.size)).astype(np.uint64)


class CountJob(Job):
    name = "counting"
    command = "risk"
    combines = True
    precedes_unlisted = True

    def __init__(self, policy: Policy, keys: Keys, estimated_rows: int, safe_k: int) -> None:
        self.quasi, self.person, self.safe_k = policy.with_role("quasi"), policy.id, safe_k
        if not self.quasi:
            raise PolicyError(NO_QUASI_IDENTIFIER)
        self.columns = policy.with_role("id", "quasi")
        self.coarser = {index: one for index, one in enumerate(map(Coarser.of, self.quasi)) if one}
        self.buckets = buckets_for(estimated_rows)
        self.hasher = Hasher(keys, self.quasi)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        if not len(block):
            return
        cells = [self.hasher.cells(block, column) for column in self.quasi]
        cells += [one.codes(block, self.quasi[index]) for index, one in self.coarser.items()]
        yield Count(ROWS, len(block))
        person, rows = self.hasher.people(block, self.person), np.ones(len(block), np.int64)
        if self.person:
            by_person = sum_by_key((person, rows))
            yield from scatter(bucket_of(by_person[0], self.buckets), PEOPLE, by_person, (0, 0))
        members = sum_by_key((*cells, person, rows))
        classes = hash_words(members[: len(self.quasi)])
        yield from scatter(bucket_of(classes, self.buckets), MEMBERS, members, (0, 0))

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        running: dict[tuple[int, str], RunningSums] = {}
        for bucket, kind, sums, _ in packets:
            running.setdefault((bucket, kind), RunningSums()).add(sums)
        return (Packet(bucket, kind, sums.total()) for (bucket, kind), sums in running.items())

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet | Count]:
        """The number of people; and each class's size, beside up to `safe_k` of its people.

        More people could not change whether a class is over the limit, so a large class costs the driver little.
        """
        for _, kind, (*keys, rows), _ in self.combine(packets):
            if kind == PEOPLE:
                yield Count(PEOPLE, len(rows))
                continue
            classes = group_by_hash(*keys[: len(self.quasi)])
            class_sizes = classes.sizes if self.person else classes.sum(rows)
            kept = classes.are_among_first(self.safe_k)
            members, sizes = classes.order[kept], np.repeat(class_sizes, classes.sizes)[kept]
            yield Packet(0, MEMBERS, (*(key[members] for key in keys), sizes))
