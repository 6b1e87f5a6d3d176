"""The executor for inline, local, hadoop and emr: it runs each pass of an operation as one or more mrjob steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, Protocol, Self

from anonlib.engine import packets as packing
from anonlib.engine.job import Collected, Job, StagedOutput
from anonlib.engine.task_errors import SplitInQuotes
from anonlib.engine.wire import Cipher
from anonlib.io import checksums
from anonlib.io.readers import Source, open_inputs
from anonlib.io.writers import Destination, staged
from anonlib.policy import InputSettings
from anonlib.util.progress import Heartbeat, Progress
from anonlib.util.staging import writing
from mr.runtime import framing
from mr.runtime.plan import StepPlan
from mr.runtime.sizing import Size, weight_of
from mr.runtime.task import BYTES, CHECKSUM, ROWS

CHUNK_BYTES = 8 << 20
STARTING_AGAIN = "A split may have ended inside a quoted cell: starting again, with each file whole."


class RemoteFolder(Protocol):
    """An output folder that the tasks can write to, so that no row passes through the driver."""

    def check(self) -> None:
        """Refuse a folder that is not empty."""

    def begin(self) -> str:
        """Return a hidden folder for the last step's output."""

    def seal(self, manifest: dict[str, Any]) -> None:
        """Put the manifest in the hidden folder."""

    def publish(self) -> None: ...

    def close(self) -> None:
        """Remove what was not published."""


class StepRunner(ABC):
    """What the executor needs of a runner."""

    cipher: Cipher
    quiet: bool

    @abstractmethod
    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` with each URI replaced by its files."""

    @abstractmethod
    def size(self, input_bytes: int, buckets: int | None) -> Size: ...

    @abstractmethod
    def wants_combiner(self, size: Size, files: int) -> bool:
        """Whether the combiner is to be a task of its own."""

    @abstractmethod
    def run_step(
        self, plan: StepPlan, size: Size, previous: str | None, output: str | None, progress: Progress
    ) -> tuple[str, Counter[str]]:
        """Run one step on the plan's sources, or on the folder `previous`. Returns its output folder and its counts.

        The folder is `output` if that is given. A task's failure is raised as the task described it.
        """

    @abstractmethod
    def read(self, folder: str) -> IO[bytes]:
        """The parts that a step wrote, end to end."""

    @abstractmethod
    def parts(self, folder: str, header: Sequence[str]) -> list[Source]:
        """The CSV parts that a step wrote, as the sources of another."""

    @abstractmethod
    def say(self, message: str) -> None: ...


class StepExecutor:
    def __init__(self, runner: StepRunner, local: Destination | None, remote: RemoteFolder | None) -> None:
        self._runner, self._local, self._remote = runner, local, remote
        self._unpublished = ExitStack()
        self._whole_files = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unpublished.close()

    def open(self, inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
        sources = open_inputs(self._runner.expand(inputs), settings)
        if self._remote is not None:
            self._remote.check()
        return sources

    def collect(self, job: Job, sources: Sequence[Source]) -> Collected:
        folder, _, counts = self._run(job, sources, csv=False)
        return Collected(
            [packing.from_bytes(packet) for record in self._decrypted(folder) for packet in record], counts
        )

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        if self._remote is not None:
            self._unpublished.callback(self._remote.close)
            return self._parts_output(job, *self._run(job, sources, csv=True, to=self._remote), self._remote)
        assert self._local is not None
        output = self._unpublished.enter_context(closing(self._local.begin(job.header)))
        if isinstance(output, staged.CsvOutput):
            folder, rows, counts = self._run(job, sources, csv=True)
            self._download(folder, output)
            return self._parts_output(job, folder, rows, counts, output)
        folder, _, output.counts = self._run(job, sources, csv=False)  # Parquet keeps the tables' types
        with writing("the result"):
            for table in self._decrypted(folder):
                output.append(output.prepare(table))
            output.finish()
        return output

    def _parts_output(
        self, job: Job, folder: str, rows: int, counts: Counter[str], target: RemoteFolder | staged.CsvOutput
    ) -> PartsOutput:
        checksum = checksums.of_parts(counts.pop(CHECKSUM, 0))
        return PartsOutput(rows, counts, checksum, partial(self._runner.parts, folder, job.header), target)

    def _download(self, folder: str, output: staged.CsvOutput) -> None:
        """Copy CSV parts to this machine. This comes before the ledger is charged, so that a full disk costs no ε."""
        with self._runner.read(folder) as stream, writing("the result"):
            for chunk in whole_rows(stream):
                output.append(staged.PreparedRows(0, chunk))
            output.finish()

    def _decrypted(self, folder: str) -> Iterator[Any]:
        with self._runner.read(folder) as lines:
            for line in lines:
                yield self._runner.cipher.decrypt(framing.from_line(line)[1])

    def _run(
        self, job: Job, sources: Sequence[Source], csv: bool, to: RemoteFolder | None = None
    ) -> tuple[str, int, Counter[str]]:
        """The folder that the last step wrote, the number of rows in it, and the job's counts."""
        for source in sources:
            source.locate(job.columns_of(source))
        with Heartbeat(job.name, not self._runner.quiet) as progress:
            try:
                folder, counts = self._run_steps(job, sources, csv, to, progress)
            except SplitInQuotes:
                self._whole_files = True
                self._runner.say(STARTING_AGAIN)
                folder, counts = self._run_steps(job, sources, csv, to, progress)
        return folder, counts.pop(ROWS, 0), counts

    def _run_steps(
        self, job: Job, sources: Sequence[Source], csv: bool, to: RemoteFolder | None, progress: Progress
    ) -> tuple[str, Counter[str]]:
        weight = sum(map(weight_of, sources))
        size = self._runner.size(weight, job.buckets)
        stage, stages = 0, len(job.reducers())
        folder = None
        while True:
            # A lone reduce task holds every bucket, so it can run the remaining reducers without another step.
            plan = StepPlan(job, range(stage, stages if size.reducers == 1 else stage + 1), [], csv)
            if folder is None:
                plan.sources = [replace(source, chunk_bytes=size.block_bytes) for source in sources]
                plan.whole_files = self._whole_files
                plan.combiner = job.combines and self._runner.wants_combiner(size, len(sources))
            output = to.begin() if to is not None and plan.is_last else None
            folder, counts = self._runner.run_step(plan, size, folder, output, progress)
            written = counts.pop(BYTES, 0)
            if plan.is_last:
                return folder, counts
            # Packets are more compact than the input, so the next step has up to four times the work that they suggest.
            stage, size = stage + 1, self._runner.size(max(written, min(weight, written * 4)), None)


@dataclass
class PartsOutput:
    """CSV parts that a cluster's tasks wrote, staged for `target`."""

    rows: int
    counts: Counter[str]
    checksum: str  # a target on this machine replaces it with that of the files that it writes
    open_parts: Callable[[], list[Source]]
    target: RemoteFolder | staged.CsvOutput

    def sources(self) -> list[Source]:
        return self.open_parts()

    def seal(self, manifest: dict[str, Any]) -> None:
        self.target.seal(manifest | {"checksum": self.checksum})

    def publish(self) -> None:
        self.target.publish()

    def discard(self) -> None:
        self.target.close()


def whole_rows(stream: IO[bytes]) -> Iterator[bytes]:
    """Our own CSV in chunks that end with a row: at a line end, after an even number of quotes."""
    while chunk := stream.read(CHUNK_BYTES):
        pieces, quotes = [chunk], chunk.count(b'"') if b'"' in chunk else 0
        while line := stream.readline():
            pieces.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0:
                break
        yield b"".join(pieces)
