"""A task's side of the wire: blocks or parcels in, parcels or CSV lines out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from anonlib.engine import packets as packing
from anonlib.engine.job import Count, Item, Packet, Reducer
from anonlib.engine.shuffle import Shuffle
from anonlib.engine.threads import chained
from anonlib.output import CsvText
from anonlib.output.drafts import Rows
from anonlib.table import Block
from mr import notes, wire
from mr.plan import COUNTS_BUCKET, PLAN_FILE, Plan, find_key
from mr.splits import map_input

HELD_BYTES = 32 << 20  # of packets, before they are combined and written
PARCEL_BYTES = 2 << 20
ROWS = "rows written"
BYTES = "bytes written"
# Hadoop allows a job 120 counters, uses about 60 itself, and cuts names at 64 characters.
MAX_COUNTERS = 16
MAX_COUNTER_NAME = 60

Combiner = Callable[[int, Iterable[Packet]], Iterable[Packet]]


class Task:
    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], add_to_counter: Callable[[str, str, int], None]) -> None:
        self._seal = wire.Seal(find_key())
        self.plan: Plan = self._seal.open(Path(PLAN_FILE).read_bytes())
        self._stdin, self._stdout, self._add_to_counter = stdin, stdout, add_to_counter
        self._counts: Counter[str] = Counter()
        self._csv = CsvText()

    def map(self, mapper: Callable[[Any, Block], Iterable[Packet | Count]], combiner: Combiner) -> None:
        if not self.plan.sources:
            for line in self._stdin:
                wire.write_record(self._stdout, *wire.from_line(line))
            return
        combines = self.plan.job.combines and not self.plan.combiner
        items = map_input(self.plan, self._stdin, lambda block: mapper(block.origin, block))

        def records(gathered: tuple[int, list[Packet]]) -> Iterator[tuple[int, bytes]]:
            bucket, held = gathered
            return ((bucket, parcel) for parcel in self._parcels(combiner(bucket, held) if combines else held))

        for bucket, parcel in chained(records, _gathered(self._uncounted(items)), self.plan.threads):
            wire.write_record(self._stdout, bucket, parcel)
        wire.write_record(self._stdout, COUNTS_BUCKET, self._seal.close(self._counts))

    def combine(self, combiner: Combiner) -> None:
        for bucket, packets in self._buckets():
            for parcel in self._parcels(combiner(bucket, packets)):
                wire.write_record(self._stdout, bucket, parcel)
        if self._counts:
            wire.write_record(self._stdout, COUNTS_BUCKET, self._seal.close(self._counts))

    def reduce(self, reducers: Sequence[Reducer]) -> None:
        def reduced(stage: int, buckets: Iterable[tuple[int, Iterable[Packet]]]) -> Iterator[Any]:
            results = chained(lambda bucket: map(self._spelled, reducers[stage](*bucket)), buckets, self.plan.threads)
            return self._uncounted(results)

        with ExitStack() as shuffles:

            def regrouped(packets: Iterable[Packet]) -> Iterator[tuple[int, Iterator[Packet]]]:
                return shuffles.enter_context(closing(Shuffle())).regrouped(packets)

            buckets = self._buckets()
            if self.plan.threads > 1:  # standard input has one reader, and a shuffle many
                buckets = regrouped(packet for _, packets in buckets for packet in packets)
            first, *others = self.plan.stages
            items = reduced(first, buckets)
            for stage in others:
                items = reduced(stage, regrouped(items))
            self._write_output(items)

    def _spelled(self, item: Item) -> Packet | Count | Rows:
        if not isinstance(item, pa.Table):
            return item
        return Rows(item.num_rows, self._csv.lines(item) if self.plan.csv else wire.to_line(0, self._seal.close(item)))

    def _buckets(self) -> Iterator[tuple[int, Iterator[Packet]]]:
        """The sorted records on standard input, by bucket. Counts are taken up on the way."""
        for bucket, records in groupby(wire.read_records(self._stdin), itemgetter(0)):
            contents = (self._seal.open(parcel) for _, parcel in records)
            if bucket == COUNTS_BUCKET:
                for counts in contents:
                    self._counts.update(counts)
            else:
                yield bucket, (packing.from_bytes(packet) for content in contents for packet in content)

    def _uncounted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, Count):
                self._counts[item.name] += int(item.amount)
            else:
                yield item

    def _parcels(self, packets: Iterable[Packet]) -> Iterator[bytes]:
        content, size = [], 0
        for packet in map(packing.to_bytes, packets):
            content.append(packet)
            size += len(packet)
            if size > PARCEL_BYTES:
                yield self._seal.close(content)
                content, size = [], 0
        if content:
            yield self._seal.close(content)

    def _write_output(self, items: Iterable[Packet | Rows]) -> None:
        def packets() -> Iterator[Packet]:
            for item in items:
                if isinstance(item, Packet):
                    yield item
                else:
                    self._counts[ROWS] += item.number
                    self._write(item.content)

        for bucket, held in _gathered(packets()):
            for parcel in self._parcels(held):
                self._write(wire.to_line(bucket, parcel))
        if not self.plan.is_last:
            passed_on, self._counts = self._counts, Counter({BYTES: self._counts.pop(BYTES, 0)})
            self._write(wire.to_line(COUNTS_BUCKET, self._seal.close(passed_on)))
        self._report()

    def _write(self, lines: bytes | memoryview) -> None:
        self._counts[BYTES] += len(lines)
        if self.plan.on_hadoop:
            wire.write_lines(self._stdout, lines)
        else:
            self._stdout.write(lines)

    def _report(self) -> None:
        counters = {name: amount for name, amount in self._counts.items() if amount}
        if not self.plan.use_counters or len(counters) > MAX_COUNTERS or not all(map(_fits_counter, counters.items())):
            notes.leave_counts(counters)
            counters = {notes.NOTED: 1}
        counters[notes.FINISHED] = 1
        for name, amount in counters.items():
            self._add_to_counter(notes.COUNTER_GROUP, name, amount)


def _fits_counter(count: tuple[str, int]) -> bool:
    """Whether a count comes back unchanged from a counter, even when those of many tasks are added up."""
    name, amount = count
    plain = name.isascii() and name.isprintable() and name == name.strip() and "," not in name
    return plain and 0 < len(name) <= MAX_COUNTER_NAME and 0 <= amount < 1 << 48


def _gathered(packets: Iterable[Packet]) -> Iterator[tuple[int, list[Packet]]]:
    """Packets grouped by bucket as far as memory allows, because each record has a fixed cost."""
    held: dict[int, list[Packet]] = defaultdict(list)
    size = 0
    for packet in packets:
        held[packet.bucket].append(packet)
        size += packing.size(packet) + 500
        if size > HELD_BYTES:
            yield from held.items()
            held, size = defaultdict(list), 0
    yield from held.items()
