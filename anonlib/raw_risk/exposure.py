"""How many people are unique, and how many are over the limit, in each of several sets of columns.

This serves `risk_counts`, and the columns that the policy leaves out: they are never released, but the raw file still
holds them. Unlike `CountJob`, this job hands the driver only totals, so it can count sets in which every row differs.

    mapper           set, class, person -> rows       a class is a keyed hash; without an id, person is 0
    first reducer    set, person -> is unique         for the people in small classes
    second reducer   set -> unique, over the limit    a person counts once, however many of their rows are exposed
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anonlib.engine.job import Count, Executor, Job, Packet, Reducer
from anonlib.engine.packets import scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Policy
from anonlib.policy.domain import fold
from anonlib.privacy.keys import Keys
from anonlib.raw_risk.job import MAX_BUCKETS, ROWS, Hasher, bucket_of, buckets_for
from anonlib.reports.risk import RiskGain, RiskLeftOut
from anonlib.util.grouping import RunningSums, Sums, group_by_hash, hash_words, sum_by_key
from anonlib.util.ragged import firsts

IDENTIFIER_SHARE = 0.5  # a column that by itself singles out more of the people is a direct identifier, like a name
_UNREADABLE = "unreadable"  # the kind of packet that names a column whose cells could not be read


class ColumnSet(NamedTuple):
    with_quasi: bool  # whether it holds all the quasi-identifiers
    unlisted: tuple[str, ...] = ()  # columns that the policy does not list


class Exposure(NamedTuple):
    rows: int
    people: int
    of_set: dict[ColumnSet, RiskGain]  # without the sets that hold an unreadable column
    unreadable: set[str]  # unlisted columns whose cells are no text, numbers or dates


def count_exposed(
    executor: Executor,
    sources: Sequence[Source],
    quasi: Sequence[Column],
    person: Column | None,
    sets: Sequence[ColumnSet],
    safe_k: int,
) -> Exposure:
    """A person is over the limit if one of their classes holds fewer than `safe_k` people."""
    job = ExposureJob(quasi, person, sets, safe_k, sum(source.estimated_rows for source in sources))
    found = executor.collect(job, sources)
    totals, unreadable = np.zeros((len(sets) + 1, 2), np.int64), set()
    for _, kind, (figures,), _ in found.packets:
        if kind == _UNREADABLE:
            unreadable.add(job.unlisted[figures[0]].name)
        else:
            totals[int(kind)] += figures
    of_set: dict[ColumnSet, RiskGain] = {
        one: {"unique": unique, "over_limit": over_limit}
        for one, (unique, over_limit) in zip(sets, totals[:-1].tolist(), strict=True)
        if unreadable.isdisjoint(one.unlisted)
    }
    rows = found.counts[ROWS]
    return Exposure(rows, int(totals[-1, 0]) if person else rows, of_set, unreadable)


class ExposureJob(Job):
    """The kind of a packet is the number of its set.

    With an id, one more set holds the id alone. Everyone is unique in it, so it counts the people.
    """

    name = "counting"

    def __init__(
        self, quasi: Sequence[Column], person: Column | None, sets: Sequence[ColumnSet], safe_k: int, rows: int
    ) -> None:
        self.quasi, self.person, self.sets, self.safe_k = quasi, person, sets, safe_k
        names = dict.fromkeys(name for one in sets for name in one.unlisted)
        self.unlisted = [Column(name, "quasi") for name in names]
        self.columns = [*filter(None, [person]), *quasi, *self.unlisted]
        self._hasher = Hasher(Keys.make(), [*quasi, *self.unlisted])
        self._buckets_per_set = buckets_for(rows)
        self.buckets = min(self._buckets_per_set * (len(sets) + 1), MAX_BUCKETS)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        if not len(block):
            return
        yield Count(ROWS, len(block))
        quasi, no_quasi = self._hasher.classes(block, self.quasi), np.zeros(len(block), np.uint64)
        cells = {}
        for index, column in enumerate(self.unlisted):
            try:
                cells[column.name] = self._hasher.cells(block, column)
            except InputError:  # the policy does not need this column, so it must not stop the run
                yield Packet(0, _UNREADABLE, (np.array([index]),))
        person, rows = self._hasher.people(block, self.person), np.ones(len(block), np.int64)
        for number, (with_quasi, unlisted) in enumerate(self.sets):
            if cells.keys() >= set(unlisted):
                classes = hash_words([quasi if with_quasi else no_quasi, *(cells[name] for name in unlisted)])
                yield from self._scatter(number, self._merge_members((classes, person, rows)))
        if self.person:
            yield from self._scatter(len(self.sets), sum_by_key((person, person, rows)))

    def reducers(self) -> Sequence[Reducer]:
        return [self._find_exposed, self.reduce] if self.person else [self._find_exposed]

    def _find_exposed(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """The people in small classes or, where each row is a person, at once their totals."""
        running: dict[str, RunningSums] = {}
        for packet in packets:
            if packet.kind == _UNREADABLE:
                yield packet
            else:
                running.setdefault(packet.kind, RunningSums(self._merge_members)).add(packet.arrays)
        for kind, members in running.items():
            classes, person, rows = members.total()
            if self.person:
                class_number = np.cumsum(firsts(classes)) - 1
                sizes = np.bincount(class_number)[class_number]
                is_exposed = sizes < self.safe_k
                yield from self._scatter(int(kind), (person[is_exposed], (sizes[is_exposed] == 1).astype(np.int64)))
            else:
                yield _totals(kind, unique=np.count_nonzero(rows == 1), over_limit=rows[rows < self.safe_k].sum())

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        running: dict[str, RunningSums] = {}
        for packet in packets:
            if packet.kind == _UNREADABLE:
                yield packet
            else:
                running.setdefault(packet.kind, RunningSums()).add(packet.arrays)
        for kind, exposed in running.items():
            _, classes_alone_in = exposed.total()
            yield _totals(kind, unique=np.count_nonzero(classes_alone_in), over_limit=len(classes_alone_in))

    def _merge_members(self, members: Sums) -> Sums:
        """Each class and person once. With an id, a class's people stand together, and `safe_k` of them are enough."""
        if not self.person:
            classes, rows = sum_by_key((members[0], members[2]))
            return classes, np.zeros_like(classes), rows
        members = sum_by_key(members)
        by_class = group_by_hash(members[0])
        kept = by_class.order[by_class.are_among_first(self.safe_k)]
        return tuple(array[kept] for array in members)

    def _scatter(self, number: int, sums: Sums) -> Iterator[Packet]:
        """By the first word of the key. Each set has buckets of its own, unless there are too many sets."""
        within_set = bucket_of(sums[0], self._buckets_per_set).astype(np.int64)
        buckets = (number * self._buckets_per_set + within_set) % self.buckets
        return scatter(buckets.astype(np.uint16), str(number), sums, (0, 0))


def _totals(kind: str, unique: int | np.integer, over_limit: int | np.integer) -> Packet:
    return Packet(0, kind, (np.array([unique, over_limit]),))


class LeftOut(NamedTuple):
    columns: list[RiskLeftOut]  # those that expose the most people come first
    together: RiskGain  # in the quasi-identifiers and all these columns, apart from direct identifiers
    notes: list[str]  # about columns that could not be counted


def measure_left_out(
    executor: Executor, sources: Sequence[Source], policy: Policy, person: Column | None, own: RiskGain, safe_k: int
) -> LeftOut:
    """The risk in the columns that the policy does not list. `own` is that in the quasi-identifiers alone."""
    names, notes = _unlisted_names(sources, policy)
    if not names:
        return LeftOut([], own, notes)
    quasi = policy.with_role("quasi")
    sets = [ColumnSet(with_quasi, (name,)) for name in names for with_quasi in (False, True)]
    found = count_exposed(executor, sources, quasi, person, sets, safe_k)
    columns: list[RiskLeftOut] = []
    for name in names:
        if name in found.unreadable:
            notes.append(f'The left-out column "{name}" was not counted, because it holds no text, numbers or dates.')
            continue
        alone, added = (found.of_set[ColumnSet(with_quasi, (name,))] for with_quasi in (False, True))
        is_identifier = alone["unique"] > IDENTIFIER_SHARE * found.people
        columns.append({"name": name, "is_identifier": is_identifier, "alone": alone, "added": added})
    columns.sort(key=lambda column: (-column["added"]["unique"], -column["added"]["over_limit"]))

    # With a name among them, everyone would be unique, and the figure would say nothing about the other columns.
    rest = [column for column in columns if not column["is_identifier"]]
    together = rest[0]["added"] if rest else own
    if len(rest) > 1 and together["unique"] < found.people:
        whole = ColumnSet(True, tuple(column["name"] for column in rest))
        together = count_exposed(executor, sources, quasi, person, [whole], safe_k).of_set[whole]
    return LeftOut(columns, together, notes)


def _unlisted_names(sources: Sequence[Source], policy: Policy) -> tuple[list[str], list[str]]:
    """The columns that the policy does not list and every input can give; and a note on each of the others."""
    unlisted: dict[str, str] = {}
    for source in sources:
        taken = {place for column in policy.columns for place in source.find(column.name)}
        unlisted |= {fold(name): name for place, name in enumerate(source.names) if name and place not in taken}
    names, notes = [], []
    for name in unlisted.values():
        try:
            for source in sources:
                source.locate([name])
        except InputError as error:
            notes.append(f'The left-out column "{name}" was not counted. {error}')
        else:
            names.append(name)
    return names, notes
