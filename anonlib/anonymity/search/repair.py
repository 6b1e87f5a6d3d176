"""Merge classes that fall short into their neighbours, until every class meets the criteria."""

import numpy as np

from anonlib.anonymity.search.nearby import cheapest_hosts
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.util.ragged import best_few, disjoint, ranks_of, renumber

_HOSTS_TRIED = 8  # for each failing class
_PAIRWISE_ROUNDS = 150  # after these, a class takes in ever more neighbours at once
_MERGING_SHARE = 0.5  # of the failing classes: those with the cheapest merges may merge in one round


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
        if rounds <= _PAIRWISE_ROUNDS:
            labels = renumber(_merge_pairs(classes, failing, shortfall, rng)[labels])
        else:
            labels = renumber(_merge_many(classes, failing, 2 ** ((rounds - _PAIRWISE_ROUNDS) // 4), rng)[labels])


def _merge_pairs(classes: Classes, failing: np.ndarray, shortfall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The class that each class merges into. Merges are ranked by loss added / shortfall removed."""
    guest, host = cheapest_hosts(classes, classes.units[classes.starts[failing]], _HOSTS_TRIED, rng)
    guest = failing[guest]
    rows, loss = classes.rows, classes.rows * classes.costs
    added = (rows[guest] + rows[host]) * classes.boxes.take(guest).join(classes.boxes.take(host)).cost()
    added = np.maximum(added - loss[guest] - loss[host], 0) + 1e-9
    # With only k and l, a valid class stays valid whoever joins it, and so may take many guests at once.
    is_safe_host = (shortfall[host] == 0) & classes.problem.joining_is_safe
    remaining = np.zeros(len(guest))
    remaining[~is_safe_host] = _shortfall_together(classes, guest[~is_safe_host], host[~is_safe_host])
    removed = shortfall[guest] * rows[guest] + shortfall[host] * rows[host] - remaining * (rows[guest] + rows[host])
    price = added / np.maximum(np.maximum(removed, 1e-3 * (shortfall[guest] - remaining)), 1e-9)

    best = best_few(guest, price, 1)
    highest_price = np.sort(price[best])[min(int(_MERGING_SHARE * len(best)) + 4, len(best) - 1)]
    best = best[price[best] <= highest_price]
    guest, host = guest[best], host[best]
    # No two merges of a round may share a guest, nor a host unless it is a safe one.
    claims = np.column_stack([guest, np.where(is_safe_host[best], guest, host)]).ravel()
    won = disjoint(claims, np.arange(len(claims)) // 2, ranks_of(price[best]), len(classes))
    becomes = np.arange(len(classes))
    becomes[guest[won]] = host[won]
    return becomes


def _merge_many(classes: Classes, failing: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Like `_merge_pairs`, but each failing class absorbs its `count` nearest.

    If no more than `count` classes fail, they also merge with each other. So a growing `count` ends the repair.
    """
    guest, host = cheapest_hosts(classes, classes.units[classes.starts[failing]], count, rng)
    becomes = np.arange(len(classes))
    becomes[host] = failing[guest]
    becomes[failing] = failing[0] if len(failing) <= count else failing
    return becomes


def _shortfall_together(classes: Classes, guest: np.ndarray, host: np.ndarray) -> np.ndarray:
    remaining = np.empty(len(guest))
    for batch in classes.batches(classes.sizes[guest] + classes.sizes[host]):
        units, owner = classes.members(np.column_stack([guest[batch], host[batch]]).ravel())
        remaining[batch] = classes.problem.shortfall(units, owner // 2, len(batch))
    return remaining
