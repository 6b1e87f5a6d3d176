"""The check as a job. No task holds a whole class's rows, and the driver gets only a few figures from each bucket.

Packets are tallies. Those about a sensitive column have its number after their kind, as in "pairs 0".

    classes   class -> rows or people          members   class, person -> rows
    pairs     class, value -> rows             edges     class, value, person -> rows
    overall   value -> rows                    weights   class, survey weight -> rows

An extra first reducer, `_regroup`, runs in two cases. People are first spread over all buckets, so that a huge class
overloads none, and are then counted by class. And a long list of sensitive values is added up once, before it is sent
to every bucket.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from anonlib.checking import diversity
from anonlib.checking.loss import Original, Penalty
from anonlib.checking.rows import RowReader, is_suppressed
from anonlib.checking.tally import RunningTally, Tally, added, mix, numbered, select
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
MAX_SENSITIVE_VALUES = 5_000_000  # distinct, in one column
MAX_BROADCAST_VALUES = 1 << 14  # that one block may send to all buckets together
SHOWN, SUPPRESSED, LOSS = "shown", "suppressed", "loss"  # the kinds of packet that the driver gets
ROWS, SUPPRESSED_ROWS, FINGERPRINT = "rows", "suppressed rows", "fingerprint"  # the job's counters


class Figures(NamedTuple):
    """The figures of some whole classes, in a form that can be merged with those of other classes."""

    sizes: np.ndarray  # the sizes that classes have, ascending
    classes: np.ndarray  # how many classes have each size
    diversity: np.ndarray  # the worst l, entropy and t of each sensitive column; NaN where it has no values
    single_value: np.ndarray  # for each sensitive column, the rows in classes that have one value of it
    weight_group: np.ndarray  # the fewest rows with one weight in a class that has several; empty if no class has

    @staticmethod
    def merged(parts: Sequence["Figures"]) -> "Figures":
        sizes, places = np.unique(np.concatenate([part.sizes for part in parts]), return_inverse=True)
        return Figures(
            sizes,
            classes=np.bincount(places, np.concatenate([part.classes for part in parts])).astype(np.int64),
            diversity=worst_diversity(np.array([part.diversity for part in parts])),
            single_value=np.sum([part.single_value for part in parts], axis=0),
            weight_group=np.concatenate([part.weight_group for part in parts]),
        )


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
        values = sum(column.domain.size if column.domain else MAX_SENSITIVE_VALUES for column in reader.sensitive)
        self._regroups = person is not None or (self.buckets > 1 and values * self.buckets > MAX_BROADCAST_VALUES)

    def map(self, block: Block) -> Iterator[Packet | Count]:
        return self.tally(block)

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        return self.add_up(packets)

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        return self.measure(self.add_up(packets))

    def reducers(self) -> Sequence[Reducer]:
        return [self._regroup, self.reduce] if self._regroups else [self.reduce]

    def tally(self, block: Block) -> Iterator[Packet | Count]:
        """How many rows, or which people, each class and each of its sensitive values has in this block."""
        if not len(block):
            return
        rows = self.reader.read(block)
        yield from input_warnings.counts(block, self.columns)
        yield Count(ROWS, len(block))
        yield Count(SUPPRESSED_ROWS, int(rows.classes[-1][is_suppressed(rows.classes)].sum()))
        yield Count(FINGERPRINT, rows.fingerprint())
        losses = [penalty.total(block, *cells) for penalty, cells in zip(self.penalties, rows.cells, strict=True)]
        yield Packet(0, LOSS, (np.array([losses]),))

        person = self._prf.texts(people.ids(block, self.person))[:, 0] if self.person else None
        if person is None:
            yield from self._by_class("classes", rows.classes)
        else:
            yield from self._by_member("members", rows.members(person))
        if self.weight:
            yield from self._by_class("weights", added(rows.members(self.reader.words_of(block, self.weight))))
        for number, pairs in enumerate(rows.pairs):
            overall = rows.overall(number)
            for bucket in range(1 if self._regroups else self.buckets):
                yield Packet(bucket, f"overall {number}", overall)
            yield from self._by_class(f"pairs {number}", pairs)
            if person is not None:
                yield from self._by_member(f"edges {number}", rows.edges(number, person))

    def add_up(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """One tally of each kind, from those of one bucket."""
        running: dict[tuple[int, str], RunningTally] = {}
        for bucket, kind, tally, _ in packets:
            if (bucket, kind) not in running:
                running[bucket, kind] = RunningTally(_MERGES.get(kind.split()[0], added))
            running[bucket, kind].add(tally)
        return (Packet(bucket, kind, tally.total()) for (bucket, kind), tally in running.items())

    def _regroup(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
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
        if LOSS in totals:
            yield Packet(0, LOSS, totals.pop(LOSS))
        if "classes" in totals:
            shown, suppressed = _split_off_suppressed(totals)
            yield Packet(0, SHOWN, tuple(_figures(shown, self.reader.sensitive)))
            yield Packet(0, SUPPRESSED, tuple(_figures(suppressed, self.reader.sensitive)))

    def _by_class(self, kind: str, tally: Tally) -> Iterator[Packet]:
        return self._scatter(tally[0], kind, tally)

    def _by_member(self, kind: str, tally: Tally) -> Iterator[Packet]:
        return self._scatter(mix([tally[0], tally[-2]]), kind, tally)

    def _scatter(self, words: np.ndarray, kind: str, tally: Tally) -> Iterator[Packet]:
        if self.buckets == 1:
            return iter([Packet(0, kind, tally)])
        return scatter(((words >> np.uint64(32)) % np.uint64(self.buckets)).astype(np.uint16), kind, tally, (0, 0))


def people_by_class(members: Tally) -> Tally:
    """People per class, from a tally that holds each (class, person) pair once."""
    return added((*members[:2], np.ones(len(members[0]), np.int64)))


def worst_diversity(diversities: np.ndarray) -> np.ndarray:
    """The least l, the least entropy and the greatest t along the first axis, ignoring NaN."""
    sign = np.array([1, 1, -1])
    return sign * np.fmin.reduce(sign * diversities, initial=np.nan)


def _split_off_suppressed(totals: Mapping[str, Tally]) -> tuple[dict[str, Tally], dict[str, Tally]]:
    """The tallies of the other rows, and of those that are `*` in every quasi-identifier."""
    shown, suppressed = dict(totals), dict(totals)
    for kind, tally in totals.items():
        if not kind.startswith("overall"):  # both are compared with the whole table
            chosen = is_suppressed(tally)
            shown[kind] = select(tally, ~chosen) if chosen.any() else tally
            suppressed[kind] = select(tally, chosen)
    return shown, suppressed


def _figures(totals: Mapping[str, Tally], sensitive: Sequence[Column]) -> Figures:
    diversities = np.full((len(sensitive), 3), np.nan)
    single_value = np.zeros(len(sensitive), np.int64)
    for number, column in enumerate(sensitive):
        pairs, edges = totals.get(f"pairs {number}"), totals.get(f"edges {number}")
        if pairs is None or not len(pairs[0]):
            continue
        worst = diversity.measure(pairs, totals[f"overall {number}"], column.is_ordered)
        least_l = worst.l if edges is None else diversity.least_l_in_people(edges)
        diversities[number] = least_l, worst.entropy, worst.t
        single_value[number] = worst.single_value_rows
    sizes, classes = np.unique(totals["classes"][-1], return_counts=True)
    return Figures(sizes, classes, diversities, single_value, _smallest_weight_group(totals.get("weights")))


def _smallest_weight_group(weights: Tally | None) -> np.ndarray:
    if weights is None or not len(weights[0]):
        return np.zeros(0, np.int64)
    classes = numbered(weights[:2])
    has_several_weights = np.bincount(classes)[classes] > 1
    return np.sort(weights[-1][has_several_weights])[:1]


def _added_within_limit(tally: Tally) -> Tally:
    tally = added(tally)
    if len(tally[0]) > MAX_SENSITIVE_VALUES:
        raise InputError(
            f"A sensitive column holds more than {MAX_SENSITIVE_VALUES:,} distinct values. "
            "Give it a range with a larger step."
        )
    return tally


def _summed(tally: Tally) -> Tally:
    return (tally[0].sum(axis=0, keepdims=True),)


# How each kind of tally is merged, if not by `added`.
_MERGES = {"edges": diversity.thinned, "overall": _added_within_limit, LOSS: _summed}
