"""Halving classes that no straight cut can split, because one side would lack the mix of sensitive values.

The rows with each sensitive value (a stratum) are halved separately, so both halves keep the mix of the whole.
"""

import numpy as np

from anonlib.anonymity.search.problem import Classes
from anonlib.util.ragged import best_few, firsts, order_of, renumber, tuple_numbers


def stratified_split(classes: Classes) -> Classes:
    """Valid classes, halved for as long as both halves stay valid and lose less."""
    problem, labels = classes.problem, classes.labels.copy()
    units = np.arange(len(problem))
    while len(units := units[np.bincount(labels[units])[labels[units]] >= 2 * problem.k]):
        whole = Classes(problem.subset(units), renumber(labels[units]))
        side, is_halved = _best_halves(whole)
        labels[units[side]] = labels.max() + 1 + whole.labels[side]
        units = units[is_halved[whole.labels]]
    return Classes(problem, renumber(labels))


def _best_halves(whole: Classes) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the units that move to a second half, and a mask of the classes that are halved."""
    problem, labels = whole.problem, whole.labels
    stratum = tuple_numbers([labels, *problem.sensitive])
    rarest = np.minimum.reduceat(np.bincount(stratum)[stratum[whole.units]], whole.starts)
    least = whole.rows * whole.costs * (1 - 1e-6)
    side, is_halved = np.zeros(len(problem), bool), np.zeros(len(whole), bool)
    for codes in problem.codes:
        share = _middle_border(whole, codes)
        # The rarest stratum can be divided in few ways, so the others follow it.
        share = np.where(rarest > 1, np.clip(np.rint(share * rarest), 1, rarest - 1) / rarest, share)
        order, before, own = _along(stratum, codes, problem.rows)
        second = np.empty(len(problem), bool)
        second[order] = before + own / 2 > share[labels[order]]
        halves = Classes(problem, renumber(2 * labels + second))
        owner = labels[halves.units[halves.starts]]
        losses = np.bincount(owner, halves.rows * halves.costs)
        better = (losses < least) & (np.bincount(owner, halves.shortfall()) == 0)
        least[better], is_halved[better] = losses[better], True
        side = np.where(better[labels], second, side)
    return side, is_halved


def _middle_border(whole: Classes, codes: np.ndarray) -> np.ndarray:
    """The share of each class that lies before its most even border between two codes; a half if it has none."""
    order, before, _ = _along(whole.labels, codes, whole.problem.rows)
    borders = np.flatnonzero(firsts(codes[order]) & ~firsts(whole.labels[order]))
    owner = whole.labels[order[borders]]
    best = best_few(owner, np.abs(before[borders] - 0.5), 1)
    shares = np.full(len(whole), 0.5)
    shares[owner[best]] = before[borders[best]]
    return shares


def _along(group: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Units in order of group and code; and for each in turn, the share of its group's rows before it, and its own."""
    order = order_of(group * (int(codes.max()) + 1) + codes)
    own = (rows / np.bincount(group, rows)[group])[order]
    return order, np.cumsum(own) - own - group[order], own
