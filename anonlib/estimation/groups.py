"""The groups of one column of a k-anonymous release, and which of them each released cell touches."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.errors import InputError, PolicyError
from anonlib.estimation.query import Dimension
from anonlib.policy import Categories, Column
from anonlib.policy.domain import SUPPRESSED
from anonlib.records.notation import Coverage, members_of, read_cells
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.ragged import spans

UNSEEN = "(not shown)"  # the group of values that stand only under `*`
_MOST_PAIRS = 20_000_000
_ROUNDS = 50


@dataclass
class Groups:
    """Pair i says that `cell[i]` covers the share `part[i]` of `group[i]`. Pairs are in order of cell."""

    labels: pa.Array
    cell: np.ndarray
    group: np.ndarray
    part: np.ndarray

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """For each pair, the share of the cell's `rows` that is likeliest to lie in the group (by EM)."""
        sizes: np.ndarray = np.ones(len(self.labels))
        for _ in range(_ROUNDS):
            odds = self.part * (sizes[self.group] + 1e-9)
            shares = odds / np.bincount(self.cell, odds)[self.cell]
            sizes = np.bincount(self.group, shares * rows[self.cell], len(sizes))
        return shares


def coverage_of(cells: pa.Array, column: Column) -> Coverage:
    covered = read_cells(cells, column)
    if not covered.known.all():
        raise InputError(f'Column "{column.name}" holds a cell that its policy does not explain. Use the manifest.')
    return covered


def groups_of(axis: Dimension, cells: pa.Array, own_labels: bool) -> Groups:
    """The groups under the distinct `cells`. With `own_labels`, they do not overlap and are the groups themselves."""
    column = axis.column
    if axis.is_text and column.role != "quasi":
        each = np.arange(len(cells))
        order = arrays.to_numpy(pc.array_sort_indices(cells)).astype(int)
        return Groups(cells.take(arrays.to_arrow(order)), each, np.argsort(order), np.ones(len(cells)))
    if column.treat == "generalise" and column.hierarchy and column.level:
        paths = [*column.hierarchy.labels(column.level), None]
        labels = {label: place for place, label in enumerate(dict.fromkeys(paths))}
        starts, group = np.arange(len(paths) + 1), np.array([labels[label] for label in paths])
        return _touched(coverage_of(cells, column), arrays.texts(list(labels)), starts, group)
    if axis.is_text:
        seen = {*members_of(cells, [])[1].to_pylist(), UNSEEN} - {"", SUPPRESSED}
        axis = Dimension.of(Column(column.name, "quasi", Categories(tuple(sorted(seen)))))
    covered = coverage_of(cells, axis.column)
    if own_labels and column.role == "quasi":
        return _as_labelled(covered, cells)
    return _touched(covered, axis.labels, axis.edges, np.arange(axis.groups))


def _as_labelled(covered: Coverage, cells: pa.Array) -> Groups:
    missing = covered.codes - 1
    is_label = (covered.sizes() < covered.codes)[covered.cell] & (covered.first < missing)
    order = np.flatnonzero(is_label)[np.argsort(covered.first[is_label])]
    cell, first, last = covered.cell[order], covered.first[order], covered.last[order]
    if (first[1:] <= last[:-1]).any():
        raise InputError("The labels of these releases overlap. Estimate one release at a time.")
    shown = cell[np.sort(np.unique(cell, return_index=True)[1])]
    place = np.zeros(len(cells), int)
    place[shown] = np.arange(len(shown))
    starts = np.unique(np.concatenate([[0, missing, missing + 1], first, last + 1]))
    group = np.full(len(starts) - 1, len(shown))
    group[np.searchsorted(starts, first)], group[-1] = place[cell], len(shown) + 1
    labels = pa.concat_arrays([cells.take(arrays.to_arrow(shown)), arrays.texts([UNSEEN, None])])
    return _touched(covered, labels, starts, group)


def _touched(covered: Coverage, labels: pa.Array, starts: np.ndarray, group: np.ndarray) -> Groups:
    """The codes from `starts[i]` up to the next start lie in `group[i]`."""
    first, last = (np.searchsorted(starts, end, "right") - 1 for end in (covered.first, covered.last))
    if (last - first + 1).sum() > _MOST_PAIRS:
        raise PolicyError(f"That is too many groups. Give a wider {Argument('bins')}.")
    stretch, run = spans(first, last - first + 1)
    codes = np.minimum(covered.last[run] + 1, starts[stretch + 1]) - np.maximum(covered.first[run], starts[stretch])
    pairs, pair = np.unique(covered.cell[run] * len(labels) + group[stretch], return_inverse=True)
    cell, touched = np.divmod(pairs, len(labels))
    return Groups(labels, cell, touched, np.bincount(pair, codes) / np.bincount(group, np.diff(starts))[touched])
