"""The executor behind `spsv` without `-r`, and behind the Python functions.

It calls a job's `map` and `reducers` itself, and does not go through the mrjob classes in `mr`, because importing mrjob
and passing encrypted records between tasks would take longer than a small job. Those classes call the same steps, and
`tests/mr/test_simulated.py` checks that both ways give the same result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

import pyarrow as pa

from anonlib.engine.job import Collected, Count, Item, Job, Packet, Reducer, StagedOutput, without_counts
from anonlib.engine.packets import Shuffle
from anonlib.errors import OutputError
from anonlib.io.readers import Source, map_blocks, open_inputs
from anonlib.io.writers import Destination, Memory
from anonlib.policy import InputSettings
from anonlib.util.progress import Heartbeat, Progress
from anonlib.util.threads import in_parallel


class LocalExecutor:
    """Runs jobs on all cores of this process. It never runs a combiner, as there is no network traffic to save."""

    def __init__(self, destination: Destination | None = None, progress: bool = False) -> None:
        self.destination = destination or Memory()
        self._progress = progress
        self._outputs = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._outputs.close()

    def open(self, inputs: Sequence[Any], settings: InputSettings) -> list[Source]:
        return open_inputs(inputs, settings)

    def collect(self, job: Job, sources: Sequence[Source]) -> Collected:
        counts: Counter[str] = Counter()
        return Collected(list(self._run(job, sources, counts, lambda item: item)), counts)

    def stage(self, job: Job, sources: Sequence[Source]) -> StagedOutput:
        try:
            output = self._outputs.enter_context(closing(self.destination.begin(job.header)))
            for rows in self._run(job, sources, output.counts, output.prepare):
                output.append(rows)
            output.finish()
        except OSError as error:
            raise OutputError(f"Cannot write the result or its temporary files: {error.strerror or error}.") from None
        return output

    def _run(
        self, job: Job, sources: Sequence[Source], counts: Counter[str], prepare: Callable[[pa.Table], Any]
    ) -> Iterator[Any]:
        """What the last reducer yields, in order of bucket. Its tables go through `prepare` on the worker's thread."""
        for source in sources:
            source.locate(job.columns_of(source))

        with Heartbeat(job.name, self._progress) as progress, ExitStack() as shuffles:
            items = without_counts(_mapped(job, sources, progress), counts)
            for reducer in job.reducers():
                shuffle = shuffles.enter_context(closing(Shuffle()))
                for packet in items:
                    shuffle.add(packet)
                items = without_counts(_reduced(reducer, shuffle, prepare, progress), counts)
            yield from items


def _mapped(job: Job, sources: Sequence[Source], progress: Progress) -> Iterator[Packet | Count]:
    rows = 0
    for more, items in map_blocks(lambda block: (len(block), list(job.map(block))), sources, job.columns_of):
        rows += more
        progress.show(f"{rows:,} rows read")
        yield from items


def _reduced(
    reducer: Reducer, shuffle: Shuffle, prepare: Callable[[pa.Table], Any], progress: Progress
) -> Iterator[Any]:
    def work(bucket: int) -> list[Any]:
        items: Iterable[Item] = reducer(bucket, shuffle.drain(bucket))
        return [prepare(item) if isinstance(item, pa.Table) else item for item in items]

    buckets = shuffle.buckets()
    progress.show(f"0 of {len(buckets):,} buckets done")
    for done, items in enumerate(in_parallel(work, buckets), 1):
        progress.show(f"{done:,} of {len(buckets):,} buckets done")
        yield from items
