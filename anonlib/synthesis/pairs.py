"""A model's exact shares for all pairs of columns at once, in one walk up its tree."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anonlib.synthesis import tree
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.model import TINY, Model


class _Branch(NamedTuple):
    """Columns that depend on the rest of a clique only through its columns `given`."""

    given: Columns
    chances: np.ndarray  # for each cell of `given`, the chance of each bin of those columns
    bins: np.ndarray  # the places of those bins among the bins of all columns


def pair_shares(model: Model) -> np.ndarray:
    """A square array with a row and a column for each bin of each column. A column's block with itself is 0."""
    starts = np.cumsum([0, *model.sizes])
    shares = np.zeros((starts[-1], starts[-1]))
    below: list[list[_Branch]] = [[] for _ in model.cliques]
    for place, (columns, parent, shared) in reversed(list(enumerate(model.cliques))):
        table = model.shares[place]
        own = [column for column in columns if column not in shared]
        branches = [_Branch((one,), np.eye(model.sizes[one]), np.arange(*starts[one : one + 2])) for one in own]
        branches += below[place]
        for number, branch in enumerate(branches):
            for other in branches[:number]:
                block = branch.chances.T @ _joint(table, columns, model.sizes, branch.given, other)
                shares[branch.bins[:, None], other.bins] = block
        if place:
            joint = np.hstack([_joint(table, columns, model.sizes, shared, branch) for branch in branches])
            joint /= np.maximum(tree.summed(table, columns, shared).reshape(-1, 1), TINY)
            below[parent].append(_Branch(shared, joint, np.concatenate([branch.bins for branch in branches])))
    return shares + shares.T


def _joint(table: np.ndarray, columns: Columns, sizes: Sequence[int], rows: Columns, branch: _Branch) -> np.ndarray:
    """The share of each cell of `rows` together with each bin of `branch`."""
    both = [column for column in rows if column in branch.given]
    left, right = ([column for column in side if column not in both] for side in (rows, branch.given))

    def grouped(array: np.ndarray, axes: Sequence[int], *groups: Sequence[int]) -> np.ndarray:
        order = [axes.index(column) for group in groups for column in group]
        array = array.reshape([*(sizes[column] for column in axes), -1]).transpose([*order, len(axes)])
        return array.reshape([*(math.prod([sizes[column] for column in group]) for group in groups), -1])

    union = tuple(sorted({*rows, *right}))
    shares = grouped(tree.summed(table, columns, union), union, both, left, right)[..., 0]
    return grouped(shares @ grouped(branch.chances, branch.given, both, right), both + left, rows)
