"""Calling a job's mapper, combiner or reducer by hand, as a unit test does."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from anonlib.engine.job import Collected, Item, Job, Packet, StagedOutput
from anonlib.engine.local import LocalExecutor
from anonlib.io.readers import Block, Source, map_blocks
from mr.base import BlockJob


def prepare(job: BlockJob) -> list[Block]:
    """Set `job.stages` as a task would find it, and return the blocks of the input that its arguments name.

    Any earlier pass runs in this process. Nothing is written, and no budget is charged.
    """
    job.options.inputs = job.options.args
    with _StopAtMainPass(job.COMMAND) as executor, suppress(_Reached):
        job.operate(executor)
    job.stages, sources = executor.main_pass
    return list(map_blocks(lambda block: block, sources, job.stages.columns))


def shuffle(job: BlockJob, items: Iterable[Item]) -> dict[int, list[Packet]]:
    """What `job.reducer` gets for each bucket, if the mappers yielded `items`."""
    buckets = _by_bucket(items)
    for reducer in job.stages.reducers()[:-1]:
        buckets = _by_bucket(item for bucket in buckets.items() for item in reducer(*bucket))
    return buckets


def _by_bucket(items: Iterable[Item]) -> dict[int, list[Packet]]:
    buckets: dict[int, list[Packet]] = {}
    for item in items:
        if isinstance(item, Packet):
            buckets.setdefault(item.bucket, []).append(item)
    return buckets


class _Reached(Exception):
    pass


class _StopAtMainPass(LocalExecutor):
    main_pass: tuple[Job, Sequence[Source]]

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def collect(self, job: Job, sources: Sequence[Source]) -> Collected:
        self._stop_at(job, sources)
        return super().collect(job, sources)

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        self._stop_at(job, sources)
        return super().stage(job, sources)

    def _stop_at(self, job: Job, sources: Sequence[Source]) -> None:
        if job.command == self._command and not job.is_preliminary:
            self.main_pass = job, sources
            raise _Reached
