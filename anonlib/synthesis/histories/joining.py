"""The pass that brings each person's rows in all tables together, and counts what they add up to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import Protocol, Self

import numpy as np

from anonlib.engine import input_order, input_warnings
from anonlib.engine.job import Collected, Count, Executor, Item, Job, Packet, Reducer
from anonlib.engine.local import LocalExecutor
from anonlib.engine.packets import join, scatter
from anonlib.io.readers import Block, Source
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people, selection
from anonlib.records.by_person import Rows, per_person
from anonlib.records.fields import Coded
from anonlib.synthesis.histories.tables import Table
from anonlib.synthesis.values import nearest_codes
from anonlib.util import ragged
from anonlib.util.threads import in_parallel

ORPHANS = "rows with no person"
COUNTS, JOINED = "counts", "joined"
MAX_KEPT_CELLS = 10**8  # a run in one process keeps so many codes in memory, and then reads its input only once


def owners(sizes: np.ndarray) -> np.ndarray:
    """For each row of people who have so many, the place of its person."""
    return np.repeat(np.arange(len(sizes)), sizes)


def positions(sizes: np.ndarray) -> np.ndarray:
    """For each row of people who have so many, how many of its person's come before it."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


@dataclass(frozen=True)
class Histories:
    """The rows that some people have in one table: person after person, and each person's in their order."""

    sizes: np.ndarray  # each person's number of rows, which may be 0
    codes: list[np.ndarray]  # of each column

    def within(self, policy: Policy) -> "Histories":
        """With no more rows of a person than the policy allows."""
        most, keeps_last = policy.rows_per_person or 1, policy.rows == "last"
        if self.sizes.max(initial=0) <= most:
            return self
        dropped_first = np.repeat(np.maximum(self.sizes - most, 0), self.sizes) * keeps_last
        places = positions(self.sizes) - dropped_first
        is_kept = (places >= 0) & (places < most)
        return Histories(np.minimum(self.sizes, most), [codes[is_kept] for codes in self.codes])


@dataclass(frozen=True)
class Joined:
    """Some people."""

    own: list[np.ndarray]  # their codes in each column of the table of people
    histories: list[Histories]  # one for each other table

    def pack(self) -> tuple[np.ndarray, ...]:
        return *self.own, *(array for one in self.histories for array in (one.sizes, *one.codes))

    @classmethod
    def unpack(cls, packed: Sequence[np.ndarray], tables: Sequence[Table]) -> Self:
        """Of each history it keeps as many rows as the `tables` now allow."""
        arrays, histories = iter(packed), []
        own = [next(arrays) for table in tables if table.is_people for _ in table.columns]
        for table in tables:
            if not table.is_people:
                histories.append(Histories(next(arrays), [next(arrays) for _ in table.columns]).within(table.policy))
        return cls(own, histories)


class Tally(Protocol):
    @property
    def length(self) -> int: ...

    def of(self, joined: Joined) -> np.ndarray:
        """Integers to which each person adds a part that depends on nobody else."""


@dataclass(frozen=True)
class _RowsUsed:
    """The number of people, and then that of their rows in each other table."""

    length: int

    def of(self, joined: Joined) -> np.ndarray:
        return np.array([len(joined.histories[0].sizes), *(one.sizes.sum() for one in joined.histories)], np.int64)


def is_date(field: Coded) -> bool:
    return isinstance(field.domain, Grid) and field.domain.is_date


class JoinJob(Job):
    """The mapper sends rows by person, a first reducer joins and tallies each bucket, and `reduce` adds those up."""

    command = "synth"
    is_preliminary = True

    def __init__(
        self,
        name: str,
        tables: Sequence[Table],
        sources: Mapping[str, Sequence[Source]],
        keys: Keys,
        tallies: Sequence[Tally],
        keeps: bool = False,
    ) -> None:
        """The sources of all tables must have different indices. If it `keeps`, it also yields the joined people."""
        self.name, self.tables, self.keys, self.tallies, self._keeps = name, tables, keys, tallies, keeps
        self._fields = [[axis.field for axis in table.axes()] for table in tables]
        self._columns = [[table.id, *table.columns] for table in tables]
        self._table_of = {source.index: place for place, table in enumerate(tables) for source in sources[table.name]}
        self.columns = [column for columns in self._columns for column in columns]
        rows = sum(source.estimated_rows for table in tables for source in sources[table.name])
        self.buckets = max(selection.buckets_for(rows, max(map(len, self._fields))) // 2, 1)

    def columns_of(self, source: Source) -> Sequence[Column]:
        return self._columns[self._table_of[source.index]]

    def map(self, block: Block) -> Iterator[Packet | Count]:
        place = self._table_of[block.source.index]
        fields = self._fields[place]
        digests = people.id_digests(people.ids(block, self.tables[place].id), self.keys)
        rows = Rows(digests, [field.encode(block) for field in fields])
        yield from scatter(people.buckets_of(digests, self.buckets), str(place), rows.pack(fields), block.origin)
        for count in (Count(selection.READ, len(block)), *input_warnings.counts(block, self._columns[place])):
            yield _of_table(place, count)

    def reducers(self) -> Sequence[Reducer]:
        return [self._tally, self.reduce]

    def _tally(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Item]:
        held = sorted(packets, key=attrgetter("origin"))
        rows = [self._rows(place, held) for place in range(len(self.tables))]
        numbers = _person_numbers([one.digests for one in rows], [table.is_people for table in self.tables])
        count = max(int(owner.max(initial=-1)) for owner in numbers) + 1
        own, histories = [], []
        for place, (table, found, owner) in enumerate(zip(self.tables, rows, numbers, strict=True)):
            if table.is_people:
                own = found.take(np.argsort(owner)).cells
            else:
                histories.append(self._histories(place, found, owner, count))
                yield _of_table(place, Count(ORPHANS, int(np.count_nonzero(owner < 0))))
        if count:
            joined = Joined(own, histories)
            yield Packet(0, COUNTS, (np.concatenate([tally.of(joined) for tally in self.tallies]),))
            if self._keeps:
                yield Packet(1 + bucket, JOINED, joined.pack())

    def _rows(self, place: int, packets: Sequence[Packet]) -> Rows:
        """The rows of one table in input order, or one row of each person if it is the table of people."""
        table, fields = self.tables[place], self._fields[place]
        if not (packed := join(packet for packet in packets if packet.kind == str(place))):
            return Rows(np.empty((0, 2), np.uint64), [np.empty(0, np.uint8) for _ in fields])
        return per_person(packed, fields, table.policy)[0] if table.is_people else Rows.unpack(packed, fields)

    def _histories(self, place: int, rows: Rows, owner: np.ndarray, count: int) -> Histories:
        """Each person's rows by their dates, the first column first; ties stay in input order."""
        dates = _sort_keys(self._fields[place], rows.cells)
        orphans, *sizes = np.split(np.bincount(owner + 1, minlength=count + 1), [1])
        order = ragged.order_of(ragged.tuple_keys([owner + 1, *dates]))[orphans[0] :]
        if rows.cells and not dates and sizes[0].max(initial=0) > 1:
            name, sources = self.tables[place].name, [index for index, at in self._table_of.items() if at == place]
            reason = f'Some person has several rows in "{name}" and no date, so their history goes by their order'
            input_order.require(reason, sources)
        return Histories(sizes[0], [codes.take(order) for codes in rows.cells]).within(self.tables[place].policy)

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        yield from packets if bucket else [Packet(0, COUNTS, (self._sum(packets),))]

    def _sum(self, packets: Iterable[Packet]) -> np.ndarray:
        nothing = np.zeros(sum(tally.length for tally in self.tallies), np.int64)
        return sum((packet.arrays[0] for packet in packets if packet.kind == COUNTS), nothing)

    def split(self, packets: Iterable[Packet]) -> list[np.ndarray]:
        """The total of each tally, from what `reduce` yields."""
        return np.split(self._sum(packets), np.cumsum([tally.length for tally in self.tallies])[:-1])


def _sort_keys(fields: Sequence[Coded], cells: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The codes of the dates. An empty one takes the day of the next column, so its row keeps about its place."""
    dates = [(field.domain, codes.copy()) for field, codes in zip(fields, cells, strict=True) if is_date(field)]
    for (following, their_codes), (grid, codes) in pairwise(reversed(dates)):
        assert isinstance(grid, Grid) and isinstance(following, Grid)
        rows = np.flatnonzero((codes == grid.size) & (their_codes < following.size))
        codes[rows] = nearest_codes(grid, following.numbers(their_codes[rows]))
    return [codes for _, codes in dates]


def _person_numbers(digests: Sequence[np.ndarray], is_people: Sequence[bool]) -> list[np.ndarray]:
    """For each table, the number of each row's person, from 0 with no gaps. It is -1 if the people do not list them."""
    order, starts = people.group(np.concatenate(digests))
    numbers = np.empty(len(order), np.int64)
    if starts is None:
        numbers[order] = np.arange(len(order))
    else:
        numbers[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    by_table = np.split(numbers, np.cumsum([len(one) for one in digests])[:-1])
    if not any(is_people):
        return by_table
    listed = by_table[is_people.index(True)]
    renumbered = np.full(len(order), -1)
    renumbered[listed] = np.arange(len(listed))
    return [renumbered.take(one) for one in by_table]


def _of_table(place: int, count: Count) -> Count:
    return Count(f"table {place}: {count.name}", count.amount)


class Passes:
    """Runs `JoinJob`s over the same tables."""

    def __init__(
        self, executor: Executor, tables: Sequence[Table], sources: Mapping[str, Sequence[Source]], keys: Keys
    ) -> None:
        self.tables, self._executor, self._sources, self._keys = list(tables), executor, sources, keys
        self._counts: Counter[str] = Counter()
        self._kept: list[Packet] = []
        self._used: dict[str | None, int] = {}  # the rows of each table that count; None stands for the people

    def limit(self, name: str, most: int) -> None:
        """From now on, keep at most so many rows of a person in that table."""
        self.tables = [
            replace(table, policy=replace(table.policy, rows_per_person=most)) if table.name == name else table
            for table in self.tables
        ]

    def count_first(self, name: str, tallies: Sequence[Tally]) -> list[np.ndarray]:
        """The total of each tally, in a pass that reads everything."""
        cells = sum(
            source.estimated_rows * len(table.header) for table in self.tables for source in self._sources[table.name]
        )
        keeps = isinstance(self._executor, LocalExecutor) and cells <= MAX_KEPT_CELLS
        totals, collected = self._run(JoinJob(name, self.tables, self._sources, self._keys, tallies, keeps))
        self._counts, self._kept = collected.counts, [one for one in collected.packets if one.kind == JOINED]
        return totals

    def count(self, name: str, tallies: Sequence[Tally], of_rows: str | None) -> list[np.ndarray]:
        """The same, for tallies that need the columns of at most one table of rows. Of the others it reads the ids."""
        tables = [
            one if one.is_people or one.name == of_rows else replace(one, policy=replace(one.policy, columns=(one.id,)))
            for one in self.tables
        ]
        names = [None, *(table.name for table in tables if not table.is_people)]
        tallies = [*tallies, _RowsUsed(len(names))]
        *totals, used = (
            self._count_kept(tallies)
            if self._kept
            else self._run(JoinJob(name, tables, self._sources, self._keys, tallies))[0]
        )
        self._used = dict(zip(names, used.tolist(), strict=True))
        return totals

    def _count_kept(self, tallies: Sequence[Tally]) -> list[np.ndarray]:
        def count(packet: Packet) -> list[np.ndarray]:
            joined = Joined.unpack(packet.arrays, self.tables)
            return [tally.of(joined) for tally in tallies]

        totals = [np.zeros(tally.length, np.int64) for tally in tallies]
        for counts in in_parallel(count, self._kept):
            totals = [total + more for total, more in zip(totals, counts, strict=True)]
        return totals

    def _run(self, job: JoinJob) -> tuple[list[np.ndarray], Collected]:
        sources = [source for table in self.tables for source in self._sources[table.name]]
        collected = self._executor.collect(job, sources)
        return job.split(collected.packets), collected

    def notes(self) -> list[str]:
        """What was read. These figures are exact, so they are for the data holder alone."""
        lines = []
        for place, table in enumerate(self.tables):
            prefix = _of_table(place, Count("", 0)).name
            counts = Counter(
                {name.removeprefix(prefix): n for name, n in self._counts.items() if name.startswith(prefix)}
            )
            lines.append(f"{table.name}: {counts[selection.READ]:,} rows read.")
            if counts[ORPHANS]:
                lines[-1] += f" Left out: {counts[ORPHANS]:,} that belong to no person in the table of people."
            if unused := counts[selection.READ] - counts[ORPHANS] - self._used[None if table.is_people else table.name]:
                lines[-1] += (
                    f" {unused:,} repeat an id, and each person counts once, with {selection.rule(table.policy)}."
                    if table.is_people
                    else f" Left out: {unused:,} past a person's {table.policy.rows_per_person:,}."
                )
            changes = input_warnings.sentences(counts, [table.id, *table.columns], self._sources[table.name])
            lines += [f"  {change}" for change in changes]
        return lines
