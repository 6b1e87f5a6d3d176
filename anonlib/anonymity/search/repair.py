"""Merge classes that fall short into their neighbours, until every class meets the criteria."""

import numpy as np

from anonlib.anonymity.search.nearby import cheapest_hosts
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.util.ragged import best_few, disjoint, ranks_of, renumber

_PARTNERS = 8
_PATIENCE = 150  # rounds of merging in pairs, after which a class takes in ever more neighbours at once
_EAGERNESS = 0.5  # the share of failing classes, those with the best partner, that may merge in one round


def repair(problem: Problem, labels: np.ndarray, rng: np.random.Generator) -> Classes:
    """`labels`, with -1 for a unit that has no class, made valid. At worst one class is left: the whole problem."""
    alone = labels < 0
    labels = renumber(np.where(alone, labels.max(initial=0) + np.cumsum(alone), labels))
    rounds = 0
    while True:
        classes = Classes(problem, labels)
        shortfall = classes.shortfall()
        failing = np.flatnonzero(shortfall)
        if not len(failing) or len(classes) == 1:
            return classes
        rounds += 1
        if rounds <= _PATIENCE:
            labels = renumber(_merges(classes, failing, shortfall, rng)[labels])
        else:
            labels = renumber(_gathered(classes, failing, 2 ** ((rounds - _PATIENCE) // 4), rng)[labels])


def _merges(classes: Classes, failing: np.ndarray, shortfall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The class that each class merges into. Merges are ranked by loss added / shortfall removed."""
    guest, host = cheapest_hosts(classes, classes.units[classes.starts[failing]], _PARTNERS, rng)
    guest = failing[guest]
    rows, loss = classes.rows, classes.rows * classes.costs
    added = (rows[guest] + rows[host]) * classes.boxes.take(guest).join(classes.boxes.take(host)).cost()
    added = np.maximum(added - loss[guest] - loss[host], 0) + 1e-9
    # Where criteria only count, a valid class stays valid whoever joins it, and may take many guests at once.
    roomy = (shortfall[host] == 0) & classes.problem.only_counts
    left = np.zeros(len(guest))
    left[~roomy] = _shortfall_together(classes, guest[~roomy], host[~roomy])
    ended = shortfall[guest] * rows[guest] + shortfall[host] * rows[host] - left * (rows[guest] + rows[host])
    price = added / np.maximum(np.maximum(ended, 1e-3 * (shortfall[guest] - left)), 1e-9)

    best = best_few(guest, price, 1)
    fair = np.sort(price[best])[min(int(_EAGERNESS * len(best)) + 4, len(best) - 1)]
    best = best[price[best] <= fair]
    guest, host = guest[best], host[best]
    claims = np.column_stack([guest, np.where(roomy[best], guest, host)]).ravel()
    won = disjoint(claims, np.arange(len(claims)) // 2, ranks_of(price[best]), len(classes))
    becomes = np.arange(len(classes))
    becomes[guest[won]] = host[won]
    return becomes


def _gathered(classes: Classes, failing: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Like `_merges`, but each failing class absorbs its `count` nearest, and up to `count` failing classes unite. A
    growing `count` therefore ends the repair.
    """
    guest, host = cheapest_hosts(classes, classes.units[classes.starts[failing]], count, rng)
    becomes = np.arange(len(classes))
    becomes[host] = failing[guest]
    becomes[failing] = failing[0] if len(failing) <= count else failing
    return becomes


def _shortfall_together(classes: Classes, guest: np.ndarray, host: np.ndarray) -> np.ndarray:
    left = np.empty(len(guest))
    for batch in classes.batches(classes.sizes[guest] + classes.sizes[host]):
        units, owner = classes.members(np.column_stack([guest[batch], host[batch]]).ravel())
        left[batch] = classes.problem.shortfall(units, owner // 2, len(batch))
    return left
