"""One map, combine or reduce task. It reads blocks or encrypted records, and writes encrypted records or CSV lines."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from anonlib.engine import wire
from anonlib.engine.job import Count, Item, Job, Packet, without_counts
from anonlib.engine.packets import Shuffle
from anonlib.engine.wire import COUNTS_BUCKET
from anonlib.errors import JobError
from anonlib.io.writers import CsvText
from anonlib.io.writers.staged import PreparedRows
from anonlib.util.threads import chained
from mr.runtime import framing, task_status
from mr.runtime.plan import PLAN_FILE, StepPlan, find_key
from mr.runtime.splits import map_input

ROWS = "rows written"
BYTES = "bytes written"
CHECKSUM = "sum of the checksums of the parts"
# Hadoop allows a job 120 counters, uses about 60 itself, and cuts names at 64 characters.
MAX_COUNTERS = 16
MAX_COUNTER_NAME = 60


@dataclass(frozen=True)
class Stage:
    """A mapper, combiner or reducer, with mrjob's hooks. Each may return None in place of no items."""

    name: str
    run: Callable[..., Iterable[Item] | None]
    init: Callable[[], Iterable[Item] | None] | None = None
    final: Callable[[], Iterable[Item] | None] | None = None

    def __call__(self, key: Any, values: Any) -> Iterable[Item]:
        return self.run(key, values) or ()

    def with_hooks(self, items: Iterable[Any]) -> Iterator[Any]:
        """The lazy `items` of one task, between what the hooks yield."""
        yield from (self.init and self.init()) or ()
        yield from items
        yield from (self.final and self.final()) or ()


@dataclass(frozen=True)
class Program:
    """The stages that the tasks of one pass over the data call."""

    mapper: Stage
    combiner: Stage
    reducers: Sequence[Stage]
    is_thread_safe: bool = True  # mrjob calls a job from one thread, and a user's stages may rely on that

    @classmethod
    def of(cls, job: Job) -> Self:
        mapper = Stage("mapper", lambda _, block: job.map(block))
        combiner = Stage("combiner", lambda _, packets: job.combine(packets))
        return cls(mapper, combiner, [Stage("reducer", reducer) for reducer in job.reducers()])


class Task:
    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], add_to_counter: Callable[[str, str, int], None]) -> None:
        self._cipher = wire.Cipher(find_key())
        self.plan: StepPlan = self._cipher.decrypt(Path(PLAN_FILE).read_bytes())
        self._stdin, self._stdout, self._add_to_counter = stdin, stdout, add_to_counter
        self._counts: Counter[str] = Counter()
        self._csv = CsvText()

    def map(self, program: Program) -> None:
        if not self.plan.sources:
            for line in self._stdin:
                framing.write_record(self._stdout, *framing.from_line(line))
            return
        mapper, combiner = program.mapper, program.combiner
        plan = self.plan if program.is_thread_safe else replace(self.plan, threads=1)
        items = mapper.with_hooks(map_input(plan, self._stdin, lambda block: mapper(block.origin, block)))
        gathered: Iterable[tuple[int, Iterable[Packet]]] = wire.gathered(self._packets(mapper, items))
        if plan.job.combines and not plan.combiner:
            combined = chained(lambda bucket: combiner(*bucket), gathered, plan.threads)
            gathered = groupby(self._packets(combiner, combiner.with_hooks(combined)), attrgetter("bucket"))
        self._write_records(gathered, plan.threads)

    def combine(self, program: Program) -> None:
        combiner = program.combiner
        combined = combiner.with_hooks(item for bucket in self._buckets() for item in combiner(*bucket))
        self._write_records(groupby(self._packets(combiner, combined), attrgetter("bucket")), 1)

    def reduce(self, program: Program) -> None:
        """Run the reducers of this step one after another, and group the packets anew between them."""
        threads = self.plan.threads if program.is_thread_safe else 1

        def reduced(place: int, buckets: Iterable[tuple[int, Iterable[Packet]]]) -> Iterator[Any]:
            reducer = program.reducers[place]
            writes_rows = bool(self.plan.job.header) and place == len(program.reducers) - 1
            serialise = self._serialised if writes_rows else lambda item: item
            results = chained(lambda bucket: map(serialise, reducer(*bucket)), buckets, threads)
            return self._checked(
                reducer, map(serialise, reducer.with_hooks(results)), PreparedRows if writes_rows else Packet
            )

        with ExitStack() as shuffles:

            def regrouped(packets: Iterable[Packet]) -> Iterator[tuple[int, Iterator[Packet]]]:
                return shuffles.enter_context(closing(Shuffle())).regrouped(packets)

            buckets = self._buckets()
            if threads > 1:  # standard input has one reader, and a shuffle many
                buckets = regrouped(packet for _, packets in buckets for packet in packets)
            first, *others = self.plan.stages
            items = reduced(first, buckets)
            for place in others:
                items = reduced(place, regrouped(items))
            self._write_output(items)

    def _write_records(self, buckets: Iterable[tuple[int, Iterable[Packet]]], threads: int) -> None:
        held = ((bucket, list(packets)) for bucket, packets in buckets)
        for record in chained(lambda bucket: self._cipher.records(*bucket), held, threads):
            framing.write_record(self._stdout, *record)
        if self._counts:
            framing.write_record(self._stdout, COUNTS_BUCKET, self._cipher.encrypt(self._counts))

    def _serialised(self, item: Item) -> Packet | Count | PreparedRows:
        if not isinstance(item, pa.Table):
            return item
        if item.column_names != list(self.plan.job.header):
            raise JobError("The reducer yielded a table with other columns than the policy releases.")
        return PreparedRows(
            item.num_rows, self._csv.lines(item) if self.plan.csv else framing.to_line(0, self._cipher.encrypt(item))
        )

    def _buckets(self) -> Iterator[tuple[int, Iterator[Packet]]]:
        """The sorted records on standard input, by bucket. Counts among them are added to the task's totals."""
        return self._cipher.buckets(framing.read_records(self._stdin), self._counts)

    def _packets(self, stage: Stage, items: Iterable[Any]) -> Iterator[Packet]:
        return self._checked(stage, items, Packet)

    def _checked(self, stage: Stage, items: Iterable[Any], kind: type) -> Iterator[Any]:
        """The items of a stage, which must be of `kind`. Counts among them are added to the task's totals."""
        for item in without_counts(items, self._counts):
            if not isinstance(item, kind):
                wanted = "packets" if kind is Packet else "Arrow tables"
                raise JobError(f"The {stage.name} yielded a {type(item).__name__}. It may yield {wanted} and counts.")
            yield item

    def _write_output(self, items: Iterable[Packet | PreparedRows]) -> None:
        def packets() -> Iterator[Packet]:
            for item in items:
                if isinstance(item, Packet):
                    yield item
                else:
                    self._counts[ROWS] += item.number
                    if self.plan.csv:
                        self._counts[CHECKSUM] = zlib.crc32(item.content, self._counts[CHECKSUM])
                    self._write(item.content)

        for bucket, held in wire.gathered(packets()):
            for record in self._cipher.records(bucket, held):
                self._write(framing.to_line(*record))
        if not self.plan.is_last:
            passed_on, self._counts = self._counts, Counter({BYTES: self._counts.pop(BYTES, 0)})
            self._write(framing.to_line(COUNTS_BUCKET, self._cipher.encrypt(passed_on)))
        self._report()

    def _write(self, lines: bytes | memoryview) -> None:
        self._counts[BYTES] += len(lines)
        if self.plan.on_hadoop:
            framing.write_lines(self._stdout, lines)
        else:
            self._stdout.write(lines)

    def _report(self) -> None:
        """Give the driver the counts: as Hadoop's counters if they fit, and otherwise in a status note."""
        counters = {name: amount for name, amount in self._counts.items() if amount}
        if not self.plan.use_counters or len(counters) > MAX_COUNTERS or not all(map(_fits_counter, counters.items())):
            task_status.leave_counts(counters)
            counters = {task_status.NOTED: 1}
        counters[task_status.FINISHED] = 1
        for name, amount in counters.items():
            self._add_to_counter(task_status.COUNTER_GROUP, name, amount)


def _fits_counter(count: tuple[str, int]) -> bool:
    """Whether a count comes back unchanged from a counter, even when those of many tasks are added up."""
    name, amount = count
    plain = name.isascii() and name.isprintable() and name == name.strip() and "," not in name
    return plain and 0 < len(name) <= MAX_COUNTER_NAME and 0 <= amount < 1 << 48
