"""Small tools for tables of codes: rows by columns, int64, with `domain.size` for missing."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from anonlib.schema import Column
from anonlib.util import arrays

CACHED_ROWS = 1 << 14


def missing_code(column: Column) -> int:
    assert column.domain is not None  # the audit gives every column a domain
    return column.domain.size


def cell_hashes(codes: np.ndarray, position: int) -> np.ndarray:
    """64 well-mixed bits for each code (SplitMix64). A row's hash is their sum, so a column can be taken out again."""
    mixed = codes.astype(np.uint64)
    mixed += np.uint64((position + 1) << 40)
    for odd, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        mixed *= np.uint64(odd)
        mixed ^= mixed >> np.uint64(shift)
    return mixed


def row_hashes(table: np.ndarray, columns: Sequence[int] | None = None) -> np.ndarray:
    """A hash of each row, or of its cells in `columns`."""
    hashes = np.zeros(len(table), np.uint64)
    for start in range(0, len(table), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        for position, column in enumerate(range(table.shape[1]) if columns is None else columns):
            hashes[rows] += cell_hashes(table[rows, column], position)
    return hashes


def count_between(ordered: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How many of `ordered` lie from each `low` to its `high`, both included."""
    return np.searchsorted(ordered, high, "right") - np.searchsorted(ordered, low, "left")


def occurrences(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """How often each of `values` occurs in `among`."""
    if values.dtype.kind == "i" and len(values) and len(among) and values.max() < len(among) > among.max():
        return np.bincount(among, minlength=values.max() + 1)[values]  # codes, which are never negative
    distinct = pc.dictionary_encode(arrays.to_arrow(values))
    found = pc.index_in(arrays.to_arrow(among), distinct.dictionary).drop_null()
    return np.bincount(arrays.to_numpy(found), minlength=len(distinct.dictionary))[arrays.to_numpy(distinct.indices)]


def commonest(codes: np.ndarray) -> int:
    values, counts = np.unique(codes, return_counts=True)
    return int(values[counts.argmax()])


def share(flags: np.ndarray) -> float | None:
    """The mean, or None if `flags` is empty."""
    return float(flags.mean()) if len(flags) else None


def spell(column: Column, codes: np.ndarray) -> list[str]:
    assert column.domain is not None
    return ["(missing)" if value is None else str(value) for value in column.domain.decode(codes).to_pylist()]
