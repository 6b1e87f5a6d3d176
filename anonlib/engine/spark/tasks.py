"""What runs in Spark's Python workers: rows or records in, records out.

A record of packets is numbered by their bucket. A record of rows is numbered by its offset, which gives the rows their
order. Negative numbers mark what the driver needs to know of a step.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from anonlib.engine import input_order, task_errors, wire
from anonlib.engine.input_order import Unordered
from anonlib.engine.job import Count, Job, Packet, without_counts
from anonlib.engine.wire import COUNTS_BUCKET, Cipher, Record
from anonlib.io.readers import Block
from anonlib.io.readers.source import BLOCK_ROWS
from anonlib.util import arrays

SCHEMAS_BUCKET = -2
ROWS = "rows written"
OFFSET_BITS = 33  # an offset is the number of a partition or bucket, and then that of a row in it
COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
FAILURE_MARK = "SP-SV task failed:"

Batches = Iterable[pa.RecordBatch]
Work = Callable[[Batches], Iterable[Record]]
# Given a partition's batches and a function of a block, it yields what that function yields for each block.
Reader = Callable[[Batches, Callable[[Block], Iterable[Any]]], Iterable[Any]]


def run(load: Callable[[], Work], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Spark logs the text of a task's exception, which may quote data. So any is replaced by one that does not."""
    try:
        for record in load()(batches):
            yield as_batch([record])
    except Exception as error:
        note = task_errors.note_of(error, "spark.executor.memoryOverhead")
    else:
        return
    raise RuntimeError(f"{FAILURE_MARK} {json.dumps(note)}")  # outside `except`, so that no traceback links them


def map_partition(job: Job, read: Reader, cipher: Cipher, unordered: Unordered, batches: Batches) -> Iterator[Record]:
    input_order.set_unordered(unordered)
    return mapper_records(job, read(batches, job.map), cipher)


def mapper_records(job: Job, items: Iterable[Packet | Count], cipher: Cipher) -> Iterator[Record]:
    counts: Counter[str] = Counter()
    for bucket, packets in wire.gathered(without_counts(items, counts)):
        yield from cipher.records(bucket, without_counts(job.combine(packets), counts) if job.combines else packets)
    yield COUNTS_BUCKET, cipher.encrypt(counts)


def reduce_partition(
    job: Job, place: int, cipher: Cipher, rows_cipher: Cipher | None, unordered: Unordered, batches: Batches
) -> Iterator[Record]:
    """Run the job's reducer number `place`. It yields tables if there is a `rows_cipher` for them, or else packets."""
    input_order.set_unordered(unordered)
    reducer, counts = job.reducers()[place], Counter[str]()
    buckets = cipher.buckets(records_of(batches), counts)
    results = ((bucket, without_counts(reducer(bucket, packets), counts)) for bucket, packets in buckets)
    if rows_cipher:
        numbered = chain.from_iterable(with_offsets(bucket, tables) for bucket, tables in results)
        yield from table_records(numbered, rows_cipher, counts)
    else:
        for bucket, packets in wire.gathered(chain.from_iterable(items for _, items in results)):
            yield from cipher.records(bucket, packets)
        yield COUNTS_BUCKET, cipher.encrypt(counts)


def copy_partition(cipher: Cipher, batches: Batches) -> Iterator[Record]:
    return table_records(partition_tables(batches), cipher, Counter())


def block_results(work: Callable[[Block], Any], read: Reader, cipher: Cipher, batches: Batches) -> Iterable[Record]:
    return read(batches, lambda block: [(block.offset, cipher.encrypt(work(block)))])


# Rows as records


def partition_tables(batches: Batches) -> Iterator[tuple[int, pa.Table]]:
    """This task's rows, with their offsets. Spark's batches are too small to be worked on one by one."""
    from pyspark import TaskContext

    def joined() -> Iterator[pa.Table]:
        held, rows = list[pa.RecordBatch](), 0
        for batch in batches:
            if held and rows + batch.num_rows > BLOCK_ROWS:
                yield pa.Table.from_batches(held).combine_chunks()
                held, rows = [], 0
            held.append(batch)
            rows += batch.num_rows
        if held:
            yield pa.Table.from_batches(held).combine_chunks()

    context = TaskContext.get()
    assert context is not None
    return with_offsets(context.partitionId(), joined())


def with_offsets(number: int, tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """The rows of a partition or bucket in blocks. An empty table is kept, for the sake of its columns' types."""
    offset = number << OFFSET_BITS
    for table in tables:
        for first in range(0, table.num_rows or 1, BLOCK_ROWS):
            yield offset + first, table.slice(first, BLOCK_ROWS)
        offset += table.num_rows or 1


def table_records(tables: Iterable[tuple[int, pa.Table]], cipher: Cipher, counts: Counter[str]) -> Iterator[Record]:
    """A record for each table, in Arrow's own format, and then one of their schemas and one of `counts`."""
    schemas: list[pa.Schema] = []
    for offset, table in tables:
        counts[ROWS] += table.num_rows
        schemas += [table.schema] * (table.schema not in schemas)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=COMPRESSED) as writer:
            writer.write_table(table)
        yield offset, cipher.encrypt(sink.getvalue())
    yield SCHEMAS_BUCKET, cipher.encrypt(schemas)
    yield COUNTS_BUCKET, cipher.encrypt(counts)


def stored_tables(records: Iterable[Record], cipher: Cipher) -> Iterator[tuple[int, pa.Table]]:
    for offset, ciphertext in records:
        if offset >= 0:
            yield offset, pa.ipc.open_stream(cipher.decrypt(ciphertext)).read_all()


# Records as Spark's rows


def as_batch(records: Sequence[Record]) -> pa.RecordBatch:
    buckets = arrays.to_arrow(np.array([bucket for bucket, _ in records], np.int64))
    ends = np.cumsum([0, *(len(ciphertext) for _, ciphertext in records)], dtype=np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(ciphertext for _, ciphertext in records))]
    ciphertexts = pa.Array.from_buffers(pa.binary(), len(records), buffers)
    return pa.RecordBatch.from_arrays([buckets, ciphertexts], ["bucket", "ciphertext"])


def records_of(batches: Batches) -> Iterator[Record]:
    for batch in batches:
        for bucket, ciphertext in zip(*batch.columns, strict=True):
            yield bucket.as_py(), ciphertext.as_py()
