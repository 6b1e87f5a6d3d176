"""Greedy search that grows classes around random seeds. It suits any axes, and takes what `sweep` leaves."""

import math

import numpy as np

from anonlib.anonymity.search.nearby import batches, neighbourhoods
from anonlib.anonymity.search.problem import Problem
from anonlib.util.ragged import disjoint, firsts, ranks_of
from anonlib.util.threads import checkpoint

_NEIGHBOURHOOD_UNITS = 1024
_CANDIDATES_PER_K = 3  # a class is grown from the 3k units nearest its seed
_KEPT_SHARE = 0.25  # of a round's proposed classes, the cheapest
_MOST_STEPS = 16  # a class of more units than this takes in several at each step
_MOST_UNITS_AT_FULL_EFFORT = 50_000  # beyond this, there are half as many seeds and neighbourhoods are half as large


def grow(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Classes of k people, as the class of each unit; -1 for those that are left over.

    Each round proposes classes and keeps the cheapest. A proposal that lost none of its members stays for the next
    round, and those members need no new one.
    """
    labels, k = np.full(len(problem), -1), problem.k
    classes = 0
    effort = 1 if len(problem) > _MOST_UNITS_AT_FULL_EFFORT else 2
    members, costs = np.empty((0, k), np.intp), np.empty(0, np.float32)
    while len(free := np.flatnonzero(labels < 0)) >= k:
        intact = (labels[members] < 0).all(axis=1)
        wanted = min(len(free), max(16, effort * len(free) // k - int(intact.sum())))
        # New seeds are random, but come first from the units that the fewest standing proposals cover.
        covered = np.bincount(members[intact].ravel(), minlength=len(problem))[free]
        seeds = np.sort(np.argpartition(covered + rng.random(len(free)), wanted - 1)[:wanted])
        new_members, new_costs = _proposals(problem.subset(free), seeds, effort, rng)
        complete = np.isfinite(new_costs)
        members = np.concatenate([members[intact], free[new_members[complete]]])
        costs = np.concatenate([costs[intact], new_costs[complete]])
        if len(costs) <= wanted // 50:  # hardly any proposal found k people, so the rest belongs to a few
            break
        cheap = np.argsort(costs, kind="stable")[: math.ceil(_KEPT_SHARE * len(costs))]
        claimant = np.repeat(np.arange(len(cheap)), k)
        won = cheap[disjoint(members[cheap].ravel(), claimant, ranks_of(costs[cheap]), len(problem))]
        labels[members[won]] = classes + np.arange(len(won))[:, None]
        classes += len(won)
    return labels


def _proposals(
    problem: Problem, seeds: np.ndarray, effort: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The members [class, k] and the cost of a class around each seed. The cost is infinite if it lacks k people."""
    k, count = problem.k, len(problem)
    area = neighbourhoods(problem.axes, problem.codes, max(_NEIGHBOURHOOD_UNITS * effort // 2, 32 * k), rng)
    wanted = min(_CANDIDATES_PER_K * k, count)
    near = np.zeros((len(seeds), wanted), np.intp)  # each seed's candidates
    penalty = np.full((len(seeds), wanted), np.inf, np.float32)  # 0 for a candidate that is there and not yet taken
    for asking, offered in batches(area[seeds], area):
        nearest = _nearest(problem, seeds[asking], offered if len(offered) >= wanted else np.arange(count), wanted)
        near[asking, : nearest.shape[1]], penalty[asking, : nearest.shape[1]] = nearest, 0
    parts = np.array_split(np.arange(len(seeds)), min(len(seeds), math.ceil(len(seeds) * wanted / (1 << 15))))
    members, costs = zip(*(_grown(problem, seeds[part], near[part], penalty[part]) for part in parts), strict=True)
    enough = np.count_nonzero(penalty == 0, axis=1) >= k
    return np.concatenate(members), np.where(enough, np.concatenate(costs), np.inf)


def _nearest(problem: Problem, seeds: np.ndarray, offered: np.ndarray, count: int) -> np.ndarray:
    """For each seed, up to `count` of the units `offered` that lie nearest, each of another person."""
    if problem.people is not None:
        offered = offered[np.argsort(problem.people[offered], kind="stable")]
    # Non-negative floats sort like their bit patterns, so the lowest bits can carry each unit's position.
    low_bits = (1 << len(offered).bit_length()) - 1
    keys = problem.points.take(offered).cost_with(problem.codes.take(seeds, axis=1)).view(np.int32)
    keys &= ~low_bits
    keys |= np.arange(len(offered), dtype=np.int32)
    if problem.people is not None:
        keys = np.minimum.reduceat(keys, np.flatnonzero(firsts(problem.people[offered])), axis=1)
    if keys.shape[1] > count:
        keys.partition(count - 1)
    return offered.take(np.sort(keys[:, :count]) & low_bits)


def _cheapest(costs: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's lowest costs. `argpartition` would break ties differently on each kind of processor."""
    keys = costs.astype(np.float32, copy=False).view(np.int32).astype(np.int64) << 32 | np.arange(costs.shape[1])
    keys.partition(count - 1)
    return np.sort(keys[:, :count]) & 0xFFFFFFFF


def _grown(problem: Problem, seeds: np.ndarray, near: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Members and cost of each seed's class, whose box takes in the candidates that stretch it least."""
    checkpoint()
    k, candidates, box = problem.k, problem.points.take(near), problem.points.take(seeds[:, None])
    each, members = np.arange(len(seeds))[:, None], []
    for count in map(len, np.array_split(np.arange(k), min(k, _MOST_STEPS))):
        costs = box.join(candidates).cost() + penalty
        best = costs.argmin(axis=1)[:, None] if count == 1 else _cheapest(costs, count)
        penalty[each, best] = np.inf
        members.append(near[each, best])
        box = box.join(problem.points.take(members[-1]).merge_runs(np.zeros(1, np.intp)))
    return np.hstack(members), box.cost()[:, 0]
