"""How many people are unique, and how many over the limit, in each of several sets of columns.

Unlike `CountJob`, this job hands the driver nothing but totals, so it can count sets in which every row differs.

    mapper           set, class, person -> rows       a class is a keyed word; without an id, person is 0
    first reducer    set, person, is unique           for the people in small classes
    second reducer   set -> unique, over the limit    a person counts once, however many of their rows are exposed
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anonlib.checking.job import BUCKET_ROWS, MAX_BUCKETS
from anonlib.checking.rows import RowReader
from anonlib.checking.tally import RunningTally, Tally, added, mix, runs, select
from anonlib.engine.job import Count, Executor, Job, Packet, Reducer
from anonlib.engine.packets import scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.raw_risk.job import ROWS
from anonlib.records import people
from anonlib.reports.risk import RiskGain

_UNREADABLE = "unreadable"


class ColumnSet(NamedTuple):
    with_quasi: bool  # whether it holds all the quasi-identifiers
    further: tuple[str, ...] = ()  # columns that the policy does not list


class Exposure(NamedTuple):
    rows: int
    people: int
    of_set: dict[ColumnSet, RiskGain]  # without the sets that hold an unreadable column
    unreadable: set[str]  # further columns whose cells are no text, numbers or dates


def count(
    executor: Executor,
    sources: Sequence[Source],
    quasi: Sequence[Column],
    person: Column | None,
    sets: Sequence[ColumnSet],
    enough: int,
) -> Exposure:
    """A person is over the limit if one of their classes holds fewer than `enough` people."""
    job = ExposureJob(quasi, person, sets, enough, sum(source.estimated_rows for source in sources))
    found = executor.collect(job, sources)
    totals, unreadable = np.zeros((len(sets) + 1, 2), np.int64), set()
    for _, kind, (figures,), _ in found.packets:
        if kind == _UNREADABLE:
            unreadable.add(job.further[figures[0]])
        else:
            totals[int(kind)] += figures
    of_set: dict[ColumnSet, RiskGain] = {
        one: {"unique": unique, "over_limit": over_limit}
        for one, (unique, over_limit) in zip(sets, totals[:-1].tolist(), strict=True)
        if unreadable.isdisjoint(one.further)
    }
    return Exposure(found.counts[ROWS], int(totals[-1, 0]) if person else found.counts[ROWS], of_set, unreadable)


class ExposureJob(Job):
    """The kind of a packet is the number of its set. With an id, one more set holds the id alone, to count people."""

    name = "counting"

    def __init__(
        self, quasi: Sequence[Column], person: Column | None, sets: Sequence[ColumnSet], enough: int, rows: int
    ) -> None:
        self.person, self.sets, self.enough = person, sets, enough
        self.further = list(dict.fromkeys(name for one in sets for name in one.further))
        further, keys = [Column(name, "quasi") for name in self.further], Keys.make()
        self.columns = [*filter(None, [person]), *quasi, *further]
        self._quasi = RowReader(Policy(tuple(quasi)), keys) if quasi else None
        self._further = [RowReader(Policy((column,)), keys) for column in further]
        self._prf = keys.prf("risk people")
        self._buckets_of_set = min(rows // BUCKET_ROWS + 1, MAX_BUCKETS)
        self.buckets = min(self._buckets_of_set * (len(sets) + 1), MAX_BUCKETS)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        if not len(block):
            return
        yield Count(ROWS, len(block))
        nothing, rows = np.zeros(len(block), np.uint64), np.ones(len(block), np.int64)
        quasi = mix(self._quasi.cell_words(block)) if self._quasi else nothing
        words = {}
        for place, (name, reader) in enumerate(zip(self.further, self._further, strict=True)):
            try:
                (words[name],) = reader.cell_words(block)
            except InputError:  # the policy does not need this column, so it must not stop the run
                yield Packet(0, _UNREADABLE, (np.array([place]),))
        person = self._prf.texts(people.ids(block, self.person))[:, 0] if self.person else nothing
        for number, (with_quasi, further) in enumerate(self.sets):
            if words.keys() >= set(further):
                classes = mix([quasi if with_quasi else nothing, *map(words.__getitem__, further)])
                yield from self._scatter(number, self._thinned((classes, person, rows)))
        if self.person:
            yield from self._scatter(len(self.sets), added((person, person, rows)))

    def reducers(self) -> Sequence[Reducer]:
        return [self._exposed, self.reduce] if self.person else [self._exposed]

    def _exposed(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """The people in small classes or, where each row is a person, their totals."""
        running: dict[str, RunningTally] = {}
        for packet in packets:
            if packet.kind == _UNREADABLE:
                yield packet
            else:
                running.setdefault(packet.kind, RunningTally(self._thinned)).add(packet.arrays)
        for kind, tally in running.items():
            classes, person, rows = tally.total()
            if not self.person:
                yield Packet(0, kind, (np.array([np.count_nonzero(rows == 1), rows[rows < self.enough].sum()]),))
                continue
            owner = np.cumsum(np.append(True, classes[1:] != classes[:-1])) - 1
            sizes = np.bincount(owner)[owner]
            yield from self._scatter(int(kind), select((person, (sizes == 1).astype(np.int64)), sizes < self.enough))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        running: dict[str, RunningTally] = {}
        for packet in packets:
            if packet.kind == _UNREADABLE:
                yield packet
            else:
                running.setdefault(packet.kind, RunningTally()).add(packet.arrays)
        for kind, tally in running.items():
            _, unique_rows = tally.total()
            yield Packet(0, kind, (np.array([np.count_nonzero(unique_rows), len(unique_rows)]),))

    def _thinned(self, tally: Tally) -> Tally:
        """Each class and person once. With an id, class by class, and no more than `enough` people of each."""
        if not self.person:
            classes, rows = added((tally[0], tally[2]))
            return classes, np.zeros_like(classes), rows
        tally = added(tally)
        order, is_first = runs(tally[:1])
        place = np.arange(len(order)) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        return select(tally, order[place < self.enough])

    def _scatter(self, number: int, tally: Tally) -> Iterator[Packet]:
        """By the first word. Each set has buckets of its own, as far as they go."""
        within = (tally[0] >> np.uint64(32)).astype(np.int64) % self._buckets_of_set
        buckets = (number * self._buckets_of_set + within) % self.buckets
        return scatter(buckets.astype(np.uint16), str(number), tally, (0, 0))
