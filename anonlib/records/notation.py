"""What a released cell says: which codes of its column's domain it covers.

A cell is a value, a range, a label of the hierarchy, a prefix such as `021*`, a set `{a|b}` of these, `*` (anything,
missing included), or empty (missing). In a set, a backslash escapes the next character and an empty member means
missing.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.errors import PolicyError
from anonlib.io.readers.intervals import Intervals, read_bands, read_intervals
from anonlib.policy import Categories, Column, Grid
from anonlib.policy.domain import SUPPRESSED, fold
from anonlib.util import arrays

_ROUNDING = 1e-6  # the error of floats that is forgiven, in steps
_HALF = 0.5 + 1e-9  # halves round up, also where floats make 0.15 / 0.1 a little less than 1.5


@dataclass(frozen=True)
class Coverage:
    """The codes that each of some cells covers, as runs: `cell[r]` covers the codes from `first[r]` to `last[r]`.

    Runs are disjoint, and ordered by cell and code. A cell that could not be read has none.
    """

    cells: int
    codes: int  # the domain's size, and one for missing
    cell: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """Which cells could be read."""
        return self.sizes() > 0

    def sizes(self) -> np.ndarray:
        """How many codes each cell covers."""
        return self.total(self.last - self.first + 1).astype(np.int64)

    def total(self, of_runs: np.ndarray) -> np.ndarray:
        """For each cell, the sum of `of_runs` over its runs."""
        return np.bincount(self.cell, of_runs, self.cells)

    def covers(self, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Whether each of `cells` (their positions) covers the code beside it; the two are broadcast."""
        places = np.asarray(cells, np.int64) * self.codes + np.asarray(codes, np.int64)
        starts, ends = (self.cell * self.codes + end for end in (self.first, self.last))
        return np.searchsorted(starts, places, "right") > np.searchsorted(ends, places, "left")

    def matrix(self) -> np.ndarray:
        """bool[cell, code], for small domains."""
        return self.covers(np.arange(self.cells)[:, None], np.arange(self.codes))

    def draw(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of `cells`, which must be known, one of its codes at random."""
        sizes = self.sizes()
        if len(self.cell) == np.count_nonzero(sizes):  # each is one run
            return self.first[(np.cumsum(sizes > 0) - 1)[cells]] + rng.integers(sizes[cells])
        places = (np.cumsum(sizes) - sizes)[cells] + rng.integers(sizes[cells])
        ends = np.cumsum(self.last - self.first + 1)
        runs = np.searchsorted(ends, places, "right")
        return self.last[runs] - (ends[runs] - 1 - places)


def read_cells(cells: pa.Array, column: Column) -> Coverage:
    """What each cell covers. `cells` is as `encoding.text` gives them; pass each distinct cell once."""
    if column.domain is None:
        raise PolicyError(f'Column "{column.name}" needs range, values or hierarchy for its cells to be read.')
    vocabulary = _vocabulary(column)
    cell, members = members_of(cells, vocabulary.braced)
    distinct = pc.dictionary_encode(members)
    member = arrays.to_numpy(distinct.indices)
    meanings = vocabulary.read(distinct.dictionary)

    runs = np.bincount(meanings.cell, minlength=meanings.cells)
    starts, lengths = (np.cumsum(runs) - runs)[member], runs[member]
    lengths[np.isin(cell, cell[lengths == 0])] = 0  # a set with an unknown member is unknown
    picked = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    return merged(len(cells), meanings.codes, np.repeat(cell, lengths), meanings.first[picked], meanings.last[picked])


def members_of(cells: pa.Array, braced: list[str]) -> tuple[np.ndarray, pa.Array]:
    """The members of all cells, and for each the index of its cell. A cell that is not a set is its own only member.

    `braced` lists the policy's values that merely look like sets.
    """
    cells = cells.fill_null(arrays.text(""))
    is_set = pc.and_(pc.starts_with(cells, "{"), pc.ends_with(cells, "}"))
    is_set = arrays.to_numpy(pc.and_not(is_set, pc.is_in(cells, arrays.texts(braced))))
    sets, plain = np.flatnonzero(is_set), np.flatnonzero(~is_set)
    if not len(sets):
        return plain, cells
    inside = pc.utf8_slice_codeunits(cells.take(arrays.to_arrow(sets)), 1, -1)
    members = _split(inside)
    owners = sets[arrays.to_numpy(pc.list_parent_indices(members))]
    return np.concatenate([plain, owners]), pa.concat_arrays([cells.take(arrays.to_arrow(plain)), members.flatten()])


def _split(sets: pa.Array) -> pa.ListArray:
    """The members inside each set. While it is split, bytes that no UTF-8 text holds stand for escaped characters."""
    if not pc.any(pc.match_substring(sets, "\\")).as_py():
        return pc.split_pattern(sets, "|")
    hidden = pc.replace_substring(pc.replace_substring(sets.cast(pa.binary()), b"\\\\", b"\xfe"), b"\\|", b"\xff")
    lists = pc.split_pattern(pc.replace_substring(hidden, b"\\", b""), b"|")
    members = pc.replace_substring(pc.replace_substring(lists.values, b"\xfe", b"\\"), b"\xff", b"|")
    return pa.ListArray.from_arrays(lists.offsets, members.cast(pa.string()))


def merged(cells: int, codes: int, cell: np.ndarray, first: np.ndarray, last: np.ndarray) -> Coverage:
    """Order runs, and join those that overlap or touch."""
    base = cell.astype(np.int64) * (codes + 1)
    order = np.argsort(base + first, kind="stable")
    starts, ends = (base + first)[order], np.maximum.accumulate((base + last)[order])
    opens = np.ones(len(starts) + 1, bool)
    opens[1:-1] = starts[1:] > ends[:-1] + 1
    starts, ends = starts[opens[:-1]], ends[opens[1:]]
    return Coverage(cells, codes, starts // (codes + 1), starts % (codes + 1), ends % (codes + 1))


class _Vocabulary:
    """The meaning of a single member in one column."""

    def __init__(self, column: Column) -> None:
        assert column.domain is not None
        self._domain = domain = column.domain
        names: dict[str, set[int]] = defaultdict(set)
        for code, value in enumerate(domain.values if isinstance(domain, Categories) else ()):
            names[value].add(code)
        for code, path in enumerate(column.hierarchy.paths if column.hierarchy else ()):
            for label in path[:-1]:
                names[label].add(code)
        self._names = {name: [(code, code) for code in codes] for name, codes in names.items()}
        self._names |= {"": [(domain.size, domain.size)], SUPPRESSED: [(0, domain.size)]}
        self.braced = [name for name in names if name.startswith("{")]

    def read(self, members: pa.Array) -> Coverage:
        """A name means what the policy says, even if it looks like a range."""
        if isinstance(self._domain, Grid):
            named = arrays.to_numpy(pc.is_in(members, arrays.texts(list(self._names))))
            intervals = read_intervals(members, self._domain.is_date)
            is_empty = (intervals.low == intervals.high) & (intervals.low_excluded | intervals.high_excluded)
            rows = np.flatnonzero(intervals.known & ~is_empty & ~named)
            ranges = np.column_stack([rows, *_on_grid(intervals, rows, self._domain)])
        else:
            named, ranges = np.ones(len(members), bool), np.empty((0, 3), np.int64)
        texts = zip(np.flatnonzero(named).tolist(), members.filter(arrays.to_arrow(named)).to_pylist(), strict=True)
        labels = np.array([(row, *run) for row, text in texts for run in self._runs(text)], np.int64).reshape(-1, 3)
        return merged(len(members), self._domain.size + 1, *np.concatenate([ranges, labels]).T)

    def _runs(self, text: str) -> list[tuple[int, int]]:
        return self._names.get(text) or self._folded.get(fold(text)) or self._prefixed(text) or self._numbered(text)

    def _prefixed(self, text: str) -> list[tuple[int, int]]:
        """The categories under a code that is cut short, such as `021*` or `021**`."""
        if not text.endswith("*") or not (prefix := fold(text.rstrip("*"))):
            return []
        assert isinstance(self._domain, Categories)
        return [(code, code) for code, value in enumerate(self._domain.values) if fold(value).startswith(prefix)]

    @cached_property
    def _folded(self) -> dict[str, list[tuple[int, int]]]:
        return {fold(name): runs for name, runs in self._names.items()}

    @cached_property
    def _bands(self) -> Intervals:
        assert isinstance(self._domain, Categories)
        return read_bands(self._domain.values)

    def _numbered(self, text: str) -> list[tuple[int, int]]:
        """A range over categories that are numbers or bands."""
        if not re.search(r"\d", text) or not self._bands.known.any():
            return []
        inside = self._bands.inside(read_intervals(arrays.texts([text])))
        return [(code, code) for code in np.flatnonzero(inside).tolist()]


_vocabulary = lru_cache(maxsize=256)(_Vocabulary)


def _on_grid(intervals: Intervals, rows: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The first and last code of some intervals. An included end goes to the nearest code, as a true value does."""
    low, high = ((ends[rows] - float(grid.low)) / float(grid.step) for ends in (intervals.low, intervals.high))
    first = np.where(intervals.low_excluded[rows], np.floor(low + _ROUNDING) + 1, np.floor(low + _HALF))
    last = np.where(intervals.high_excluded[rows], np.ceil(high - _ROUNDING) - 1, np.floor(high + _HALF))
    first = np.clip(first, 0, grid.size - 1)
    return first.astype(np.int64), np.clip(last, first, grid.size - 1).astype(np.int64)
