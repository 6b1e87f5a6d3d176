"""Distinct l, entropy and t of classes, from their counts of each sensitive value.

Time and memory grow with the number of (class, value) pairs that occur, not with classes × values.
"""

import numpy as np

from anonlib.checking.tally import EMPTY, Tally, changes, numbered, select


def measure(pairs: Tally, overall: Tally, ordered: bool) -> tuple[int, float, float, int]:
    """The least l, the least entropy, the greatest t, and the rows in classes that have a single value.

    `pairs` counts rows by class and value, and `overall` the table's rows by value; each holds a key once.
    An empty or suppressed cell adds nothing to l or entropy.
    """
    overall = select(overall, np.argsort(overall[0]))
    *words, values, rows = pairs
    table = overall[1] / overall[1].sum()
    classes, ranks = numbered(words), np.searchsorted(overall[0], values)
    sizes = np.bincount(classes, rows)
    shares = rows / sizes[classes]

    is_value = values < EMPTY
    holders, held = classes[is_value], rows[is_value]
    among_values = held / np.bincount(holders, held)[holders]
    entropy = np.bincount(holders, -among_values * np.log(among_values), len(sizes))
    entropy = entropy / np.log(max(int((overall[0] < EMPTY).sum()), 2))
    if ordered:
        t = _ordered_distance(classes, ranks, rows, sizes, table)
    else:
        t = np.bincount(classes, np.maximum(shares - table[ranks], 0))
    distinct = np.bincount(holders, minlength=len(sizes))
    return int(distinct.min()), _tidy(entropy.min()), _tidy(t.max()), int(sizes[distinct == 1].sum())


def _tidy(figure: float) -> float:
    """`figure` rounded to 12 places, since its last bits depend on the order of a sum."""
    return abs(round(float(figure), 12))


def _ordered_distance(
    classes: np.ndarray, ranks: np.ndarray, rows: np.ndarray, sizes: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """The earth mover's distance along ranks: the area between the two cumulative distributions.

    A class's curve is level between its values, and the table's rises, so they cross once at most on each stretch.
    """
    order = np.argsort(classes * len(table) + ranks)
    classes, start, rows = classes[order], ranks[order], rows[order]
    is_first = changes([classes])
    end = np.where(np.roll(is_first, -1), len(table), np.roll(start, -1))
    level = (np.cumsum(rows) - (np.cumsum(sizes) - sizes)[classes]) / sizes[classes]

    curve = np.cumsum(table)
    area = np.concatenate([[0], np.cumsum(curve)])  # under the table's curve, before each rank
    cross = np.clip(np.searchsorted(curve, level), start, end)
    between = level * (2 * cross - start - end) + area[start] + area[end] - 2 * area[cross]
    return (np.bincount(classes, between) + area[start[is_first]]) / max(len(table) - 1, 1)
