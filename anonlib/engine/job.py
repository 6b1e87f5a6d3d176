"""The interfaces of jobs and executors. Each operation is written once against these types."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from anonlib.io.readers import Block, Source
from anonlib.policy import Column, InputSettings

Cells: TypeAlias = np.ndarray | pa.Array


class Packet(NamedTuple):
    """Arrays on their way to the reducer of `bucket`. Packets arrive in any order."""

    bucket: int
    kind: str
    arrays: tuple[Cells, ...]
    origin: tuple[int, int] = (0, 0)  # `Block.origin`, for jobs to which input order matters


class Count(NamedTuple):
    """A figure for the summary. On a cluster it is a counter, so its name must hold no data."""

    name: str
    amount: int


Item: TypeAlias = Packet | pa.Table | Count
Reducer = Callable[[int, Iterable[Packet]], Iterable[Item]]


def without_counts(items: Iterable[Any], totals: Counter[str]) -> Iterator[Any]:
    """The packets and tables among a stage's items. Each `Count` is added to `totals` as it passes."""
    for item in items:
        if isinstance(item, Count):
            totals[item.name] += int(item.amount)
        else:
            yield item


class Job:
    """A mapper, an optional combiner and a chain of reducers.

    A job is pickled to reach its tasks, and its methods run on several threads at once. Any call may be repeated
    after a failure, so all randomness comes from its keys. A reducer is called once for each bucket that has packets,
    and its packets feed the next reducer. The last one yields tables (`Executor.stage`) or packets (`collect`).
    """

    name: str  # what the job does, for progress: "noising and merging"
    columns: Sequence[Column]  # what it reads
    buckets: int  # the mapper's packets have buckets from 0 to below this
    header: Sequence[str] = ()  # the columns of the tables it writes
    combines: bool = False  # whether a combiner may run on its mapper's packets
    command: str | None = None  # the command whose job script spells out its stages, if any does
    reads_input: bool = True  # if not, its source only lists pieces of work, and no job script's mapper sees it
    is_preliminary: bool = False  # whether it only prepares a later job of that command
    # Before a first pass, Spark stores a snapshot of the policy's columns. These two say that it needs less, or more.
    is_last_pass: bool = False  # whether no job reads its sources afterwards
    precedes_unlisted: bool = False  # whether a later job reads columns that the policy does not list

    def columns_of(self, source: Source) -> Sequence[Column]:
        """What it reads of one source. Only a job that joins different tables needs more than `columns`."""
        return self.columns

    def map(self, block: Block) -> Iterable[Packet | Count]:
        raise NotImplementedError

    def combine(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Runs zero, one or many times on any share of one bucket's packets from the mapper."""
        yield from packets

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterable[Item]:
        raise NotImplementedError

    def reducers(self) -> Sequence[Reducer]:
        """In order. The last is `reduce`."""
        return [self.reduce]


@dataclass
class Collected:
    packets: list[Packet]
    counts: Counter[str]


class StagedOutput(Protocol):
    """Rows that are written but not yet visible. Closing the executor discards them unless they were published."""

    rows: int
    counts: Counter[str]

    def sources(self) -> list[Source]:
        """The rows as written, to be read back by the same executor."""

    def seal(self, manifest: dict[str, Any]) -> None:
        """Write the manifest, and anything else that is left to write, where nobody can see it yet."""

    def publish(self) -> None:
        """Move the sealed rows and their manifest to their destination."""

    def discard(self) -> None:
        """Remove the rows now, so that other rows can be staged for the same destination."""


class Executor(Protocol):
    """Runs jobs, in this process or on a cluster, for one destination."""

    def open(self, inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
        """Look at the head of each input."""

    def collect(self, job: Job, sources: Sequence[Source]) -> Collected:
        """Run a job whose small result the driver needs."""

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        """Run a job whose result is rows."""


@dataclass
class Outcome:
    """A published result, as a command or a Python function reports it."""

    manifest: dict[str, Any]
    summary: str  # it holds exact figures, so it is for the data holder alone
    losses: Sequence[str] = ()  # its sentences about rows that were left out, which Python raises as warnings
