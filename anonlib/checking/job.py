"""The check as a job. No task holds a whole class's rows, and the driver gets a few figures from each bucket.

Packets are tallies. Those of a sensitive column have its number after their kind, as in "pairs 0".

    classes   class -> rows or people          members   class, person -> rows
    pairs     class, value -> rows             edges     class, value, person -> rows
    overall   value -> rows                    weights   class, survey weight -> rows

An extra first reducer, `_gather`, runs in two cases: to count people, who are spread over buckets so that a huge class
overloads none; or to add up a long list of sensitive values once, before it is sent to every bucket.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anonlib.checking import matching
from anonlib.checking.figures import measure, people_by_class
from anonlib.checking.loss import Original, Penalty
from anonlib.checking.rows import RowReader, is_suppressed
from anonlib.checking.tally import RunningTally, Tally, added, mix
from anonlib.engine import input_warnings
from anonlib.engine.job import Count, Job, Packet, Reducer
from anonlib.engine.packets import scatter
from anonlib.errors import InputError
from anonlib.io.readers import Block
from anonlib.policy import Column
from anonlib.privacy.keys import Keys
from anonlib.records import people

BUCKET_ROWS = 1 << 19
MAX_BUCKETS = 4096
MAX_VALUES = 5_000_000  # distinct, in one sensitive column
BROADCAST_VALUES = 1 << 14  # the most that each block may send to all buckets together
SHOWN, SUPPRESSED = "shown", "suppressed"  # the kinds of packet that hold `Figures`


class CheckJob(Job):
    name = "checking"
    command = "check"
    combines = True

    def __init__(
        self,
        reader: RowReader,
        person: Column | None,
        weight: Column | None,
        keys: Keys,
        estimated_rows: int,
        original: Original | None,
    ) -> None:
        self.reader, self.person, self.weight = reader, person, weight
        self.columns = (*reader.quasi, *reader.sensitive, *filter(None, [person, weight]))
        self.buckets = min(estimated_rows // BUCKET_ROWS + 1, MAX_BUCKETS)
        self.penalties = [Penalty(c, original.values.get(c.name) if original else None) for c in reader.quasi]
        self._prf = keys.prf("check people")
        values = sum(column.domain.size if column.domain else MAX_VALUES for column in reader.sensitive)
        self._gathers = person is not None or (self.buckets > 1 and values * self.buckets > BROADCAST_VALUES)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        return self.tally(block)

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        return self.add_up(packets)

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        return self.measure(self.add_up(packets))

    def reducers(self) -> Sequence[Reducer]:
        return [self._gather, self.reduce] if self._gathers else [self.reduce]

    def tally(self, block: Block) -> Iterator[Packet | Count]:
        """How many rows, or which people, each class and each of its sensitive values has in this block."""
        if not len(block):
            return
        rows = self.reader.read(block)
        yield from input_warnings.counts(block, self.columns)
        yield Count("rows", len(block))
        yield Count("suppressed rows", int(rows.classes[-1][is_suppressed(rows.classes)].sum()))
        yield Count("fingerprint", rows.fingerprint())
        losses = [penalty.total(block, *cells) for penalty, cells in zip(self.penalties, rows.cells, strict=True)]
        yield Packet(0, "loss", (np.array([losses]),))

        person = self._prf.texts(people.ids(block, self.person))[:, 0] if self.person else None
        if person is None:
            yield from self._by_class("classes", rows.classes)
        else:
            yield from self._by_member("members", rows.members(person))
        if self.weight:
            yield from self._by_class("weights", added(rows.members(self.reader.words_of(block, self.weight))))
        for number, pairs in enumerate(rows.pairs):
            overall = rows.overall(number)
            yield from (Packet(to, f"overall {number}", overall) for to in range(1 if self._gathers else self.buckets))
            yield from self._by_class(f"pairs {number}", pairs)
            if person is not None:
                yield from self._by_member(f"edges {number}", rows.edges(number, person))

    def add_up(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """One tally of each kind, from those of one bucket."""
        running: dict[tuple[int, str], RunningTally] = {}
        for bucket, kind, tally, _ in packets:
            if (bucket, kind) not in running:
                running[bucket, kind] = RunningTally(_SHRINK.get(kind.split()[0], added))
            running[bucket, kind].add(tally)
        return (Packet(bucket, kind, tally.total()) for (bucket, kind), tally in running.items())

    def _gather(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        for _, kind, tally, _ in self.add_up(packets):
            if kind == "members":
                yield from self._by_class("classes", people_by_class(tally))
            elif kind.startswith("edges"):
                yield from self._by_class(kind, tally)
            elif kind.startswith("overall"):
                yield from (Packet(to, kind, tally) for to in range(self.buckets))
            else:
                yield Packet(bucket, kind, tally)

    def measure(self, added_up: Iterable[Packet]) -> Iterator[Packet]:
        """The sizes of a bucket's classes, and their worst l, entropy and t."""
        totals = {packet.kind: packet.arrays for packet in added_up}
        if "loss" in totals:
            yield Packet(0, "loss", totals.pop("loss"))
        if "classes" in totals:
            for kind, figures in zip((SHOWN, SUPPRESSED), measure(totals, self.reader.sensitive), strict=True):
                yield Packet(0, kind, tuple(figures))

    def _by_class(self, kind: str, tally: Tally) -> Iterator[Packet]:
        return self._scatter(tally[0], kind, tally)

    def _by_member(self, kind: str, tally: Tally) -> Iterator[Packet]:
        return self._scatter(mix([tally[0], tally[-2]]), kind, tally)

    def _scatter(self, words: np.ndarray, kind: str, tally: Tally) -> Iterator[Packet]:
        if self.buckets == 1:
            return iter([Packet(0, kind, tally)])
        return scatter(((words >> np.uint64(32)) % np.uint64(self.buckets)).astype(np.uint16), kind, tally, (0, 0))


def _overall(tally: Tally) -> Tally:
    tally = added(tally)
    if len(tally[0]) > MAX_VALUES:
        raise InputError(
            f"A sensitive column holds more than {MAX_VALUES:,} distinct values. Give it a range with a larger step."
        )
    return tally


def _summed(tally: Tally) -> Tally:
    return (tally[0].sum(axis=0, keepdims=True),)


_SHRINK = {"edges": matching.thinned, "overall": _overall, "loss": _summed}
