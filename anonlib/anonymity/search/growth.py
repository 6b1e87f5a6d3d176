"""Greedy search that grows classes around random seeds, for problems with too many generalisations for `sweep`."""

import math

import numpy as np

from anonlib.anonymity.search.nearby import batches
from anonlib.anonymity.search.problem import Problem
from anonlib.anonymity.search.splitting import neighbourhoods
from anonlib.util.ragged import disjoint, firsts, ranks_of
from anonlib.util.threads import checkpoint

_NEIGHBOURHOOD = 1024  # units
_CANDIDATES = 3  # times k: the units nearest a seed, from which its class is grown
_KEPT = 0.25  # the share of a round's classes that is cheap enough to keep
_STEPS = 16  # a class of more units takes in several at a time
_MANY = 50_000  # units, beyond which growth makes do with half the seeds and half the neighbourhood


def grow(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Classes of k people, as the class of each unit; -1 for those that are left over.

    Each round proposes classes and keeps the cheapest. A proposal that lost none of its members stays for the next
    round, and those members need no new one.
    """
    labels, k, classes = np.full(len(problem), -1), problem.k, 0
    effort = 1 if len(problem) > _MANY else 2
    members, costs = np.empty((0, k), np.intp), np.empty(0, np.float32)
    while len(free := np.flatnonzero(labels < 0)) >= k:
        intact = (labels[members] < 0).all(axis=1)
        wanted = min(len(free), max(16, effort * len(free) // k - int(intact.sum())))
        covered = np.bincount(members[intact].ravel(), minlength=len(problem))[free]
        seeds = np.argpartition(covered + rng.random(len(free)), wanted - 1)[:wanted]
        new_members, new_costs = _proposals(problem.subset(free), seeds, effort, rng)
        complete = np.isfinite(new_costs)
        members = np.concatenate([members[intact], free[new_members[complete]]])
        costs = np.concatenate([costs[intact], new_costs[complete]])
        if len(costs) <= wanted // 50:  # what is left belongs to a few people
            break
        cheap = np.argsort(costs)[: math.ceil(_KEPT * len(costs))]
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
    area = neighbourhoods(problem.axes, problem.codes, max(_NEIGHBOURHOOD * effort // 2, 32 * k), rng)
    wanted = min(_CANDIDATES * k, count)
    near, barred = np.zeros((len(seeds), wanted), np.intp), np.full((len(seeds), wanted), np.inf, np.float32)
    for asking, offered in batches(area[seeds], area):
        nearest = _nearest(problem, seeds[asking], offered if len(offered) >= wanted else np.arange(count), wanted)
        near[asking, : nearest.shape[1]], barred[asking, : nearest.shape[1]] = nearest, 0
    parts = np.array_split(np.arange(len(seeds)), min(len(seeds), math.ceil(len(seeds) * wanted / (1 << 15))))
    members, costs = zip(*(_grown(problem, seeds[part], near[part], barred[part]) for part in parts), strict=True)
    enough = np.count_nonzero(barred == 0, axis=1) >= k
    return np.concatenate(members), np.where(enough, np.concatenate(costs), np.inf)


def _nearest(problem: Problem, seeds: np.ndarray, offered: np.ndarray, count: int) -> np.ndarray:
    """For each seed, up to `count` of the units `offered` that lie nearest, each of another person."""
    if problem.people is not None:
        offered = offered[np.argsort(problem.people[offered])]
    # Non-negative floats sort like their bit patterns, so the lowest bits can carry each unit's position.
    low_bits = (1 << len(offered).bit_length()) - 1
    keys = problem.points.take(offered).cost_with(problem.codes.take(seeds, axis=1)).view(np.int32)
    keys &= ~low_bits
    keys |= np.arange(len(offered), dtype=np.int32)
    if problem.people is not None:
        keys = np.minimum.reduceat(keys, np.flatnonzero(firsts(problem.people[offered])), axis=1)
    if keys.shape[1] > count:
        keys.partition(count - 1)
    return offered.take(keys[:, :count] & low_bits)


def _grown(problem: Problem, seeds: np.ndarray, near: np.ndarray, barred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each box takes in the candidates that stretch it least, until it holds k."""
    checkpoint()
    k, candidates, box = problem.k, problem.points.take(near), problem.points.take(seeds[:, None])
    each, members = np.arange(len(seeds))[:, None], []
    for count in map(len, np.array_split(np.arange(k), min(k, _STEPS))):
        costs = box.join(candidates).cost() + barred
        best = costs.argmin(axis=1)[:, None] if count == 1 else np.argpartition(costs, count - 1)[:, :count]
        barred[each, best] = np.inf
        members.append(near[each, best])
        box = box.join(problem.points.take(members[-1]).merge_runs(np.zeros(1, np.intp)))
    return np.hstack(members), box.cost()[:, 0]
