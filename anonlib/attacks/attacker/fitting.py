"""Which rows of the original each class of a release could be: a join of values with the cells that cover them."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.records import row_hashes
from anonlib.util.ragged import order_of, renumber, spans

MOST_INDEXED = 6  # columns
CHUNK_PAIRS = 1 << 21


class Join:
    """Exact columns are joined by hash. Each class then looks through the rows within its narrowest other cell."""

    def __init__(self, columns: Sequence[ReleasedCells], codes: Sequence[np.ndarray], rows: np.ndarray) -> None:
        """`codes` are the original's in each of `columns`, and `rows` holds one released row of each class."""
        self._originals = size = len(codes[0])
        hashed, self._vague = [np.zeros(size + len(rows), np.int64)], []
        for cells, own in zip(columns, codes, strict=True):
            shown = cells.of_rows[rows]
            if cells.is_vague[shown].any():
                self._vague.append((cells, shown, np.ascontiguousarray(own)))
            else:
                hashed.append(np.concatenate([own, cells.first[shown]]))
        self._vague.sort(key=lambda column: column[0].held(np.sort(column[2]))[column[1]].sum())
        theirs, ours = np.split(renumber(row_hashes(np.array(hashed).T) >> np.uint64(1)), [size])
        indexes = [(theirs, ours, ours)]
        for cells, shown, own in self._vague[:MOST_INDEXED]:
            width = cells.coverage.codes
            indexes.append((theirs * width + own, ours * width + cells.first[shown], ours * width + cells.last[shown]))
        orders, starts, lengths = [], [], []
        for place, (keys, low, high) in enumerate(indexes):
            orders.append(order_of(keys))
            start, stop = np.searchsorted(keys[orders[-1]], [low, high + 1])
            starts.append(start + place * size)
            lengths.append(stop - start)
        self._order, self.costs = np.concatenate(orders), np.min(lengths, axis=0)
        self._starts = np.choose(np.argmin(lengths, axis=0), starts)

    def fits(self, classes: np.ndarray) -> sparse.csr_array:
        """[place in `classes`, row of the original]: 1 where every cell of the class covers the row."""
        counts, found = [np.zeros(1, np.int64)], [np.empty(0, np.int64)]
        for chunk in chunks(classes, self.costs[classes]):
            places, owner = spans(self._starts[chunk], self.costs[chunk])
            rows = self._order[places]
            for cells, shown, own in self._vague:
                kept = cells.likelihood(shown[chunk][owner], own[rows])
                owner, rows = owner[kept], rows[kept]
            counts.append(np.bincount(owner, minlength=len(chunk)))
            found.append(rows)
        rows = np.concatenate(found)
        entries = np.ones(len(rows), np.int32), rows, np.cumsum(np.concatenate(counts))
        return sparse.csr_array(entries, (len(classes), self._originals))


def chunks(items: np.ndarray, costs: np.ndarray) -> Iterator[np.ndarray]:
    """`items` in order, in parts that cost about `CHUNK_PAIRS` each."""
    if len(items):
        yield from np.split(items, 1 + np.flatnonzero(np.diff(np.cumsum(costs) // CHUNK_PAIRS)))


def tally(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """[a, b]: how often a stands in `first` beside b in `second`."""
    return sparse.csr_array((np.ones(len(first), np.int32), (first, second)))
