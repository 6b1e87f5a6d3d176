"""What it costs to release several values of one column as one cell.

An axis is one quasi-identifier. An *extent* says which of its values a class covers, in a form that a single ufunc,
`join`, can merge with another. `cost` is the share of the column's domain that an extent covers, times the column's
weight. Arrays of extents have one extra leading dimension, which holds the one or two numbers of each.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from anonlib.util.ragged import firsts

_MOST_TABLED_LEAVES = 512  # up to this size, a tree looks up the cost of each pair of leaves in a table


class Axis(Protocol):
    size: int  # codes run from 0 to `size`, which means missing
    weight: float
    join: np.ufunc

    def extent(self, codes: np.ndarray) -> np.ndarray: ...

    def cost(self, extent: np.ndarray) -> np.ndarray: ...


class Line:
    """Ordered values, released as a range. Missing lies a whole range beyond the last of them.

    An extent is (highest, -lowest), so that `np.maximum` joins both ends.
    """

    join: np.ufunc = np.maximum

    def __init__(self, size: int, weight: float = 1.0) -> None:
        self.size, self.weight = size, weight

    def position(self, codes: np.ndarray) -> np.ndarray:
        position = codes.astype(np.float32) * np.float32(self.weight / max(self.size - 1, 1))
        position[codes == self.size] = 2 * self.weight
        return position

    def extent(self, codes: np.ndarray) -> np.ndarray:
        position = self.position(codes)
        return np.stack([position, -position])

    def cost(self, extent: np.ndarray) -> np.ndarray:
        width = extent[0] + extent[1]
        return np.minimum(width, np.float32(self.weight), out=width)


class Tree:
    """Leaves of a hierarchy in depth-first order, so the first and last of a class decide their common ancestor.

    An extent is (last × stride, size - first). `np.maximum` joins both, and their sum is an index into `_table`.
    """

    join: np.ufunc = np.maximum

    def __init__(self, nodes: np.ndarray, weight: float = 1.0) -> None:
        """`nodes[level, code]` numbers the nodes of each level from left to right; the last level is the root."""
        self.nodes, self.size, self.weight = nodes, nodes.shape[1] - 1, weight
        leaves = np.stack([np.bincount(level)[level] for level in nodes])
        self.costs = (weight * np.where(leaves > 1, np.minimum(leaves / self.size, 1), 0)).astype(np.float32)
        self._stride = self.size + 1 if self.size <= _MOST_TABLED_LEAVES else 1
        # For each level between the leaves and the root: the last leaf under the same node as each leaf.
        self._ends = [(np.cumsum(np.bincount(level)) - 1)[level].astype(np.int32) for level in nodes[1:-1]]

    @classmethod
    def flat(cls, size: int, weight: float = 1.0) -> "Tree":
        return cls(np.stack([np.arange(size + 1), np.zeros(size + 1, int)]), weight)

    def extent(self, codes: np.ndarray) -> np.ndarray:
        codes = codes.astype(np.int32, copy=False)
        return np.stack([codes * self._stride, self.size - codes])

    def cost(self, extent: np.ndarray) -> np.ndarray:
        if self._stride == 1:
            return self._cost(self.size - extent[1], extent[0])
        return self._table.take(extent[0] + extent[1])

    def node(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The lowest node above both leaves, as a flat index into an array [level, leaf]."""
        first = first.astype(np.intp)
        levels = (last > first).astype(np.uint8)
        for ends in self._ends:
            levels += last > ends.take(first)
        first += levels * np.intp(self.size + 1)
        return first

    def _cost(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return self.costs.take(self.node(first, last))

    @cached_property
    def _table(self) -> np.ndarray:
        last, first = np.indices((self.size + 1, self.size + 1))
        return self._cost(self.size - first, last).ravel()


class Bag:
    """Unordered values, released as a set.

    An extent has a bit for each value. Past 64 values some share a bit, which blurs the costs but never the cells.
    """

    join: np.ufunc = np.bitwise_or

    def __init__(self, size: int, weight: float = 1.0) -> None:
        self.size, self.weight = size, weight
        members = np.arange(65)
        self._costs = (weight * np.where(members > 1, np.minimum(members / max(size, 1), 1), 0)).astype(np.float32)

    def extent(self, codes: np.ndarray) -> np.ndarray:
        kind = np.uint32 if self.size < 32 else np.uint64
        return (kind(1) << (codes & 63).astype(kind))[None]

    def cost(self, extent: np.ndarray) -> np.ndarray:
        return self._costs.take(np.bitwise_count(extent[0]))


class Boxes:
    """Bounding boxes, for many units or classes at once: each has an extent on every axis."""

    def __init__(self, axes: Sequence[Axis], extents: list[np.ndarray]) -> None:
        self.axes, self.extents = axes, extents

    @classmethod
    def of(cls, axes: Sequence[Axis], codes: np.ndarray) -> "Boxes":
        return cls(axes, [axis.extent(column) for axis, column in zip(axes, codes, strict=True)])

    def take(self, index: np.ndarray) -> "Boxes":
        return Boxes(self.axes, [extent.take(index, axis=1) for extent in self.extents])

    def join(self, other: "Boxes") -> "Boxes":
        pairs = zip(self.axes, self.extents, other.extents, strict=True)
        return Boxes(self.axes, [axis.join(ours, theirs) for axis, ours, theirs in pairs])

    def merge_runs(self, starts: np.ndarray) -> "Boxes":
        """One box around each run of boxes."""
        pairs = zip(self.axes, self.extents, strict=True)
        return Boxes(self.axes, [axis.join.reduceat(extent, starts, axis=-1) for axis, extent in pairs])

    def cost(self) -> np.ndarray:
        """What each row in a box loses."""
        costs = (axis.cost(extent) for axis, extent in zip(self.axes, self.extents, strict=True))
        total = next(costs)
        for cost in costs:
            total += cost
        return total

    def cost_with(self, codes: np.ndarray) -> np.ndarray:
        """The cost of every box once it is stretched to each of the points `codes`, as [point, box]."""
        total = np.zeros((codes.shape[1], self.extents[0].shape[1]), np.float32)
        for axis, extent, column in zip(self.axes, self.extents, codes, strict=True):
            values = np.sort(column)
            values = values[firsts(values)]
            few = len(values) < len(column) // 2  # then it pays to work out the costs once for each distinct value
            costs = axis.cost(axis.join(axis.extent(values if few else column)[:, :, None], extent[:, None, :]))
            total += costs.take(np.searchsorted(values, column), axis=0) if few and len(values) > 1 else costs
        return total
