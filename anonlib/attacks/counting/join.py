"""Which rows of the original each class of a release could be: a join of values with the cells that cover them.

A class is a box, with one side for each column. The original's rows are sorted so that neighbours are alike, and packed
into a tree of bounding boxes (an R-tree), down which many classes move at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.attacks.tables.cells import ReleasedCells, ReleasedClasses
from anonlib.attacks.tables.codes import column_hashes
from anonlib.util.ragged import order_of, renumber

FANOUT = 16
CHUNK_PAIRS = 1 << 14  # of a class and a node, that are compared at once, so that they stay in the processor's cache
SPARE_BITS = 4  # of the sort key, beyond those that number the rows
_EMPTY_BOX_LOW = np.iinfo(np.int32).max  # pads a node: a box with this lower end overlaps no class


@dataclass(frozen=True, eq=False)
class Clue:
    """A released column under one reading, paired with the original's codes that its cells would then cover."""

    position: int  # of the column
    reading: str  # "value", "rank", "shift" or "gaps"
    cells: ReleasedCells
    codes: np.ndarray  # of each row of the original


class Pairs(NamedTuple):
    """Some classes, and every row of the original that fits one. Row `rows[i]` fits class `classes[owner[i]]`."""

    classes: np.ndarray
    owner: np.ndarray  # ascending
    rows: np.ndarray

    def rows_per_class(self) -> np.ndarray:
        return np.bincount(self.owner, minlength=len(self.classes))


class _Side(NamedTuple):
    """One dimension of the boxes."""

    points: np.ndarray  # of the original's rows
    low: np.ndarray  # of each class
    high: np.ndarray


class Join:
    def __init__(self, clues: Sequence[Clue], released_rows: int, original_rows: int) -> None:
        """With no clue, all released rows are one class, which everyone fits."""
        self.classes = ReleasedClasses.of([clue.cells for clue in clues], released_rows)
        exact, sides, self._sets = [], [], []
        for clue in clues:
            cells, shown = clue.cells, clue.cells.of_rows[self.classes.example]
            if not cells.is_generalised.any():
                exact.append(np.concatenate([clue.codes, cells.first[shown]], dtype=np.int32))
                continue
            sides.append(_Side(clue.codes, cells.first[shown].astype(np.int32), cells.last[shown].astype(np.int32)))
            if len(cells.coverage.cell) > cells.coverage.cells:  # a set has holes, which its box does not show
                self._sets.append((cells, shown, clue.codes))
        if exact or not sides:  # all exact columns together make one side
            numbers = renumber(column_hashes(exact, original_rows + len(self.classes.sizes)) >> np.uint64(1))
            true_keys, class_keys = np.split(numbers.astype(np.int32), [original_rows])
            sides.append(_Side(true_keys, class_keys, class_keys))
        self._order = _nearby_order(sides)
        self._boxes = [(side.low, side.high) for side in sides]
        self._levels = _tree([side.points[self._order].astype(np.int32) for side in sides])

    def pairs(self, classes: np.ndarray, max_comparisons: float) -> Iterator[Pairs]:
        """The pairs of `classes`, in parts and in order. It stops between two classes once the work is used up."""
        waiting = [(0, classes, np.arange(len(classes)), np.zeros(len(classes), np.int64))]
        has_yielded = False
        while waiting and (max_comparisons > 0 or not has_yielded):
            depth, classes, owner, nodes = waiting.pop()
            if len(owner) > CHUNK_PAIRS and len(classes) > 1:
                half = len(classes) // 2
                middle = np.searchsorted(owner, half)
                waiting.append((depth, classes[half:], owner[middle:] - half, nodes[middle:]))
                waiting.append((depth, classes[:half], owner[:middle], nodes[:middle]))
                continue
            max_comparisons -= FANOUT * len(owner)
            pair, child = np.divmod(np.flatnonzero(self._overlaps(depth, classes[owner], nodes)), FANOUT)
            owner, nodes = owner[pair], nodes[pair] * FANOUT + child
            if depth + 1 < len(self._levels):
                waiting.append((depth + 1, classes, owner, nodes))
                continue
            rows = self._order[nodes]
            for cells, shown, codes in self._sets:
                kept = cells.coverage.covers(shown[classes[owner]], codes[rows])
                owner, rows = owner[kept], rows[kept]
            has_yielded = True
            yield Pairs(classes, owner, rows)

    def _overlaps(self, depth: int, classes: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """[pair, child]: whether the box of that child of the pair's node overlaps the box of its class."""
        overlaps = np.ones((len(nodes), FANOUT), bool)
        for (low, high), (lowest, highest) in zip(self._boxes, self._levels[depth], strict=True):
            starts = lowest.take(nodes, axis=0)
            overlaps &= starts <= high[classes, None]
            overlaps &= (starts if highest is lowest else highest.take(nodes, axis=0)) >= low[classes, None]
        return overlaps


def _nearby_order(sides: Sequence[_Side]) -> np.ndarray:
    """The original's rows along a Z-order curve, so that rows which fit the same classes lie close together.

    Each bit of the sort key halves the side that is still widest, compared with the width of a typical class.
    """
    if len(sides) == 1:
        return order_of(sides[0].points)
    rows = len(sides[0].points)
    quantiles, widths = [], []
    for side in sides:
        values = renumber(side.points)
        counts = np.bincount(values)
        quantiles.append(((np.cumsum(counts) - counts / 2) / rows * 2**32).astype(np.uint32)[values])
        sample = np.sort(side.points[:: 1 + rows // 20_000])
        low, high = (ends[:: 1 + len(ends) // 2000] for ends in (side.low, side.high))
        covered = np.searchsorted(sample, high, "right") - np.searchsorted(sample, low)
        widths.append((covered.mean() + 0.1) / len(sample))
    key, halvings = np.zeros(rows, np.uint32), np.zeros(len(sides), int)
    for _ in range(min(rows.bit_length() + SPARE_BITS, 32)):
        widest = int(np.argmin(np.array(widths) * 2.0**halvings))
        halvings[widest] += 1
        key <<= 1
        key |= quantiles[widest] >> 31
        quantiles[widest] <<= 1
    return order_of(key)


def _tree(points: Sequence[np.ndarray]) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """From the root down to the rows, for each side: the lowest and the highest point of each [node, child]."""

    def packed(ends: np.ndarray, padding: int) -> np.ndarray:
        return np.pad(ends, (0, -len(ends) % FANOUT), constant_values=padding).reshape(-1, FANOUT)

    leaves = [packed(side, _EMPTY_BOX_LOW) for side in points]
    levels = [[(side, side) for side in leaves]]
    while len(levels[-1][0][0]) > 1:
        levels.append(
            [(packed(low.min(axis=1), _EMPTY_BOX_LOW), packed(high.max(axis=1), 0)) for low, high in levels[-1]]
        )
    return levels[::-1]
