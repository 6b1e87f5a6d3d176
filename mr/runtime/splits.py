"""A mapper's input: the lines that Hadoop feeds it, or the files and ranges that its splits name."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, TypeVar

from anonlib.engine.task_errors import SplitInQuotes
from anonlib.errors import InputError
from anonlib.io.readers import Block, Piece, Source
from anonlib.io.readers.records import UnclosedQuote
from anonlib.io.readers.streams import CHUNK_BYTES, MAX_ROW_BYTES, Rejoined
from anonlib.util.threads import chained
from mr.runtime.plan import InputSplit, StepPlan, path_of
from mr.runtime.sizing import weight_of

T = TypeVar("T")
Work = Callable[[Block], Iterable[T]]


def share_out(plan: StepPlan, sources: Mapping[int, Source], split_bytes: int, folder: Path) -> list[Path]:
    """Write a file of splits for each map task."""
    shares = shares_of(plan, sources, split_bytes)
    paths = [folder / f"splits-{number}" for number in range(len(shares))]
    for path, share in zip(paths, shares, strict=True):
        path.write_bytes(share)
    return paths


def shares_of(plan: StepPlan, sources: Mapping[int, Source], split_bytes: int) -> list[bytes]:
    """The lines of splits for each map task. A large source is shared among tasks, and small ones share one."""
    shares: list[list[InputSplit]] = []
    room = 0
    for place, source in sources.items():
        for split, weight in _cut(plan, place, source, split_bytes):
            if not shares or weight > room + split_bytes // 10:
                shares.append([])
                room = split_bytes
            shares[-1].append(split)
            room -= weight
    return [b"".join(split.line() for split in share) for share in shares]


def _cut(plan: StepPlan, place: int, source: Source, split_bytes: int) -> list[tuple[InputSplit, int]]:
    """A source's splits, with their weights."""
    size, weight, groups = source.size or 0, weight_of(source), len(source.groups)
    if (count := min(groups, -(-weight // split_bytes))) > 1:
        bounds = (groups * number // count for number in range(count + 1))
        return [(InputSplit(place, start, end), weight * (end - start) // groups) for start, end in pairwise(bounds)]
    if plan.splits(source) and size > split_bytes:
        step = max(split_bytes, source.start + 1)
        return [(InputSplit(place, at, at + step), min(step, size - at)) for at in range(0, size, step)]
    return [(InputSplit(place), weight)]


def map_input(plan: StepPlan, stdin: IO[bytes], work: Work[T]) -> Iterator[T]:
    """What `work` yields for each block of this task's input."""
    streamed = plan.streamed.get(path_of(os.environ.get("mapreduce_map_input_file", "")))  # noqa: SIM112
    if streamed is not None:
        start = int(os.environ["mapreduce_map_input_start"])  # noqa: SIM112
        yield from _map_split(plan, plan.sources[streamed], stdin, start, work)
        return
    for line in stdin:
        split = InputSplit(*map(int, line.split()))
        source = plan.sources[split.source]
        if split.end < 0 or source.groups:
            source = source if split.end < 0 else replace(source, groups=range(split.start, split.end))
            yield from chained(lambda piece: work(piece()), source.pieces(plan.job.columns_of(source)), plan.threads)
        else:
            assert source.file is not None
            with source.file.open_seekable() as file:
                yield from _map_split(plan, source, LineRange(file, split.start, split.end), split.start, work)


def map_shares(plan: StepPlan, shares: Sequence[bytes], batches: Iterable[Any], work: Work[T]) -> Iterator[T]:
    """`map_input` in a Spark task, whose Arrow batches hold the numbers of its shares."""
    for batch in batches:
        for number in batch.column(0).to_pylist():
            yield from map_input(plan, io.BytesIO(shares[number]), work)


def _map_split(plan: StepPlan, source: Source, lines: Any, start: int, work: Work[T]) -> Iterator[T]:
    """Map one split, and raise `SplitInQuotes` if a failure may come from where the file was cut.

    Splits are cut at line ends, and a line end may lie inside a quoted or escaped cell. The split before such a cut
    always fails with an unclosed quote. The split after it takes the cell's text for rows, so it may fail sooner, and
    in any way. That is only possible if a quote stands within one row's length of its start.
    """
    head = lines.read(MAX_ROW_BYTES) if start and plan.on_cluster else b""
    marks = filter(None, ('"', source.settings.quote, source.settings.escape))
    may_be_in_cell = any(mark.encode() in head for mark in marks)
    first = start and start + 1  # a line that begins exactly at `start` belongs to the split before
    pieces = source.pieces(plan.job.columns_of(source), stream=Rejoined(head, lines), start=first)  # type: ignore[arg-type]

    def counted() -> Iterator[Piece]:
        nonlocal may_be_in_cell
        for number, piece in enumerate(pieces):
            may_be_in_cell &= number * CHUNK_BYTES <= MAX_ROW_BYTES
            yield piece

    try:
        yield from chained(lambda piece: work(piece()), counted(), plan.threads)
    except InputError as error:
        if may_be_in_cell or isinstance(error, UnclosedQuote):
            raise SplitInQuotes(str(error)) from None
        raise


class LineRange(io.RawIOBase):
    """The lines of a file that Hadoop would give the split from `start` to `end`: those that start in (start, end]."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file = file
        file.seek(end)
        self._end = end + len(file.readline())
        file.seek(start)
        if start:
            file.readline()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = max(self._end - self._file.tell(), 0)
        return self._file.readinto(memoryview(buffer)[:left])  # type: ignore[attr-defined]
