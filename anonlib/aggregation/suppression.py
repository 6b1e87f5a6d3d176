"""Secondary suppression: hiding further cells of a table with totals, so that no hidden count follows from the rest.

This is the hypercube method. Along each axis, a hidden cell gets a partner position. The cells at all combinations of
these positions are the corners of a cube. Adding 1 to some corners and taking 1 from the others gives another table
that adds up, so if all corners are hidden, a reader cannot tell the two tables apart. It uses noisy counts alone.
"""

import itertools
from collections.abc import Sequence

import numpy as np

MAX_CELLS = 100_000
CUBES_TRIED = 400  # for each hidden cell, about


def with_complements(is_hidden: np.ndarray, counts: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`is_hidden`, and the cells that must be hidden with them. The last position on each axis is the total."""
    if not shape:
        return is_hidden
    hidden, counts = is_hidden.reshape(shape).copy(), np.maximum(counts, 0).reshape(shape)
    # Hiding a cell costs its count, so small cells go first. A total costs more than any cell within it.
    totals = sum(place == size - 1 for place, size in zip(np.indices(shape), shape, strict=True))
    costs = np.where(hidden, 0.0, (counts + 1.0) * (1 + totals))
    is_safe = np.zeros(shape, bool)
    corners = np.array([*itertools.product((False, True), repeat=len(shape))])  # true where the partner is taken
    for cell in np.argwhere(hidden):
        if not is_safe[tuple(cell)]:
            cube = _cheapest_cube(cell, corners, costs, counts)
            hidden[cube], is_safe[cube], costs[cube] = True, True, 0
    return hidden.reshape(-1)


def _cheapest_cube(
    cell: np.ndarray, corners: np.ndarray, costs: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The corners, as an index, of the cheapest cube along which the counts could move by 1 and stay 0 or above."""
    last = np.array(costs.shape) - 1
    options = [_partners(cell, axis, costs) for axis in range(len(cell))]
    partners = np.array([*itertools.product(*options)])
    cubes = np.where(corners, partners[:, None, :], cell)  # by cube, corner and axis
    index = tuple(np.moveaxis(cubes, -1, 0))
    # Two cells of one line move in opposite directions, and a cell and its total in the same direction.
    is_opposite = (partners != last) & (cell != last)
    falls = (corners & is_opposite[:, None, :]).sum(axis=2) % 2 == 1
    is_zero = counts[index] < 1
    can_move = ~(is_zero & falls).any(axis=1) | ~(is_zero & ~falls).any(axis=1)
    best = np.where(can_move, costs[index].sum(axis=1), np.inf).argmin()
    return tuple(positions[best] for positions in index)


def _partners(cell: np.ndarray, axis: int, costs: np.ndarray) -> list[int]:
    """The cheapest positions on the cell's line along `axis`. The total is among them, as that cube can always move."""
    line = costs[(*cell[:axis], slice(None), *cell[axis + 1 :])]
    others = [place for place in np.argsort(line[:-1], kind="stable").tolist() if place != cell[axis]]
    few = max(round(CUBES_TRIED ** (1 / len(cell))) - 1, 1)
    return others[:few] + [len(line) - 1] * int(cell[axis] != len(line) - 1)
