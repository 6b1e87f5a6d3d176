"""Tables with subtotals: counts that add up, and the suppression of cells that would reveal a suppressed one.

Both use noisy totals alone, so they cost no ε.
"""

import itertools
from collections.abc import Sequence

import numpy as np

TOTAL_LABEL = "*"  # stands in a key column on the rows that sum over it
MAX_COLUMNS = 6
MAX_SWEEPS = 60
SLACK = 2.0  # see `_nearest`
TOLERANCE = 0.05  # of the fit, in people

MAX_SUPPRESSION_CELLS = 100_000
CUBES_TRIED = 400  # roughly, for each suppressed cell


def extended(cells: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Add a total after the last position of each axis. `cells` has a row for each cell of a table of that shape."""
    table = cells.reshape((*shape, *cells.shape[1:]))
    for axis in range(len(shape)):
        table = np.concatenate([table, table.sum(axis, keepdims=True)], axis)
    return table.reshape(-1, *cells.shape[1:])


def is_total(shape: Sequence[int]) -> np.ndarray:
    """Which rows of an `extended` table are sums."""
    flags = np.ones([size + 1 for size in shape], bool)
    flags[tuple(map(slice, shape))] = False
    return flags.reshape(-1)


def consistent(noisy: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The `extended` table of whole counts that are not negative and add up, from the noisy counts of the cells.

    Raising negative cells to 0 would inflate every margin that has empty cells. So the margins are fitted first, each
    from the plain sum of its noisy cells: the total, then the margins of one column, then of two. Each table is the
    nearest one without negative counts that adds up to the tables before it.
    """
    table, axes = noisy.reshape(shape).astype(float), range(len(shape))
    fitted: dict[tuple[int, ...], np.ndarray] = {(): np.maximum(table.sum(keepdims=True), 0)}  # by the axes it keeps
    for size in range(1, len(shape) + 1):
        for kept in itertools.combinations(axes, size):
            sums = table.sum(tuple(axis for axis in axes if axis not in kept), keepdims=True)
            parents = [(fitted[some], SLACK * (size > 2)) for some in itertools.combinations(kept, size - 1)]
            fitted[kept] = _nearest(sums, parents + [(fitted[(axis,)], 0) for axis in kept if size > 2])
    fractions, whole = np.modf(np.round(np.atleast_1d(fitted[tuple(axes)]), 6))
    order = np.argsort(whole.shape, kind="stable")  # the longest axis is rounded in one step
    whole += _round_up(fractions.transpose(order), fractions.transpose(order) > 0).transpose(np.argsort(order))
    return extended(whole.reshape(-1).astype(np.int64), shape)


def _nearest(table: np.ndarray, targets: Sequence[tuple[np.ndarray, float]]) -> np.ndarray:
    """The least-squares fit to `table` that is not negative, and whose margins are the `targets`.

    It is max(table - shifts, 0), with a shift for each sum. Each sweep takes a Newton step on each target's shifts.
    Margins of two columns may contradict each other, so those have some slack: they may miss by slack · shift.
    """
    shifts = [np.zeros(target.shape) for target, _ in targets]
    for _ in range(MAX_SWEEPS):
        worst = 0.0
        for (target, slack), shift in zip(targets, shifts, strict=True):
            axes = tuple(axis for axis, size in enumerate(target.shape) if size == 1)
            excess = np.maximum(table, 0).sum(axes, keepdims=True) - target - slack * shift
            slope = np.count_nonzero(table > 0, axes, keepdims=True) + slack
            step = excess / np.maximum(slope, 1)
            if (stuck := (slope == 0) & (excess < 0)).any():  # first lift the largest cell to 0
                step += stuck * table.max(axes, keepdims=True)
            table = table - step
            shift += step
            worst = max(worst, float(np.abs(excess).max()))
        if worst < TOLERANCE / table.size**0.5:
            break
    return np.maximum(table, 0)


def _round_up(owed: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Controlled rounding: which `allowed` cells to round up, so that sums stay near those of the fractions `owed`.

    Each slice passes its rounding error on to the next.
    """
    ups = np.zeros(owed.shape, bool)
    if owed.ndim == 1:
        places = np.flatnonzero(allowed)
        ups[places[np.argsort(-owed[places], kind="stable")[: max(round(owed.sum()), 0)]]] = True
        return ups
    left = np.zeros(owed.shape[1:])
    for place, part in enumerate(owed):
        left += part
        ups[place] = _round_up(left, allowed[place])
        left -= ups[place]
    return ups


def with_complements(is_hidden: np.ndarray, counts: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Secondary suppression: `is_hidden`, plus the cells that would let a hidden count be worked out from the totals.

    This is the hypercube method. Along each axis, a hidden cell gets a partner position. The cells at all combinations
    of these positions are the corners of a cube. Adding 1 to some corners and taking 1 from the others gives another
    table that adds up, so if all corners are hidden, a reader cannot tell the two tables apart.

    The last position on each axis is the total.
    """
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
