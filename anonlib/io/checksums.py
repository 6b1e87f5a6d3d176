"""Checksums that tie a manifest to every cell of its result, so that an audit notices a later change.

A manifest is not signed, so whoever edits a result can also edit its checksum. The checksum guards against mistakes,
for which CRC-32 is enough, and it costs a third of what SHA-256 would.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from anonlib.util import arrays

CHUNK_BYTES = 1 << 20


def of_files(files: Iterable[Callable[[], IO[bytes]]]) -> str:
    """The checksum of the files that these functions open."""
    total = 0
    for open_file in files:
        checksum = 0
        with open_file() as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        total += checksum
    return of_parts(total)


def of_parts(total: int) -> str:
    """The checksum of files whose CRCs add up to `total`. It is a sum so that each task can supply its own part's."""
    return f"{total % 2**32:08x}"


def of_table(table: pa.Table) -> str:
    """The checksum of a table's cells. It is the same after the table has passed through pandas or polars."""
    checksum = 0
    for content in _contents(table):
        checksum = zlib.crc32(content, checksum)
    return f"{checksum:08x}"


def _contents(table: pa.Table) -> Iterator[memoryview]:
    """Each column's name and then its cells, as bytes."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        yield memoryview(name.encode())
        if column.null_count == len(column):  # pandas forgets the type of an empty column
            continue
        for cells in column.chunks:
            yield _cell_bytes(cells, has_gaps=column.null_count > 0).data


def _cell_bytes(cells: pa.Array, has_gaps: bool) -> np.ndarray:
    if pa.types.is_date32(cells.type):
        cells = cells.view(pa.int32())
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = arrays.to_numpy(cells)  # pandas turns whole numbers into floats if some are missing
        return np.where(arrays.is_valid(cells), numbers, np.nan) if has_gaps else numbers
    offsets, data = arrays.text_buffers(cells.cast(pa.string()))
    return data[offsets[0] : offsets[-1]]
