"""Greedy search that finds the cheapest classes exactly. It suits hierarchies beside at most one range.

A *mix* is a choice of one level in each hierarchy. A *bin* holds the units that look alike under one mix, sorted along
the range. A *window* is a run of k people in a bin, and so a possible class. The sweep raises a limit on the cost step
by step. At each step it sorts the free units into the bins of the mixes that have become affordable, and makes classes
of the windows that are within the limit.
"""

import math
from typing import NamedTuple

import numpy as np

from anonlib.anonymity.search.axes import Axis, Line, Tree
from anonlib.anonymity.search.problem import Problem
from anonlib.util.arrays import packed_sort
from anonlib.util.ragged import disjoint, firsts, order_of, ranks_of, spans
from anonlib.util.threads import checkpoint

_MOST_MIXES = 4000
_MOST_ENTRIES = 1 << 22  # past this the sweep stops, and leaves the free units to be grouped another way
_LIMIT_GROWTH = 1.12  # the factor by which the cost limit rises in each round
_LARGEST_K_WITH_IDS = 32  # finding windows of k different people takes k passes
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Entries(NamedTuple):
    """Free units, once for each mix in play. A bin's units stand together, in order along the ordered column."""

    unit: np.ndarray
    bin: np.ndarray

    def where(self, index: np.ndarray) -> "Entries":
        return Entries(self.unit.take(index), self.bin.take(index))


def suits(problem: Problem) -> bool:
    """Whether `sweep` applies: all axes but one range are hierarchies or binary, and the mixes are few enough."""
    line = _longest_line(problem)
    others = {i: axis for i, axis in enumerate(problem.axes) if i != line}
    if not all(isinstance(axis, Tree) or _is_binary(axis, problem.codes[i]) for i, axis in others.items()):
        return False
    trees = [_as_tree(axis) for axis in others.values()]
    bits = sum(int(branch.max()).bit_length() for tree in trees for branch in _branches(tree))
    few_mixes = math.prod(len(tree.nodes) for tree in trees) <= _MOST_MIXES
    return few_mixes and bits < 64 and (problem.people is None or problem.k <= _LARGEST_K_WITH_IDS)


def sweep(problem: Problem) -> np.ndarray:
    """Classes of k people, as the class of each unit; -1 for those that are left over."""
    line = _longest_line(problem)
    order = np.arange(len(problem)) if line is None else order_of(problem.codes[line])
    labels = np.empty(len(problem), np.int64)
    labels[order] = _Sweep(problem.subset(order), line).run()
    return labels


def _longest_line(problem: Problem) -> int | None:
    """The range along which windows run."""
    lines = [i for i, axis in enumerate(problem.axes) if isinstance(axis, Line)]
    return max(lines, key=lambda i: problem.axes[i].size, default=None)


def _is_binary(axis: Axis, codes: np.ndarray) -> bool:
    """A range or set of two values is either exact or covers both, as in a flat tree."""
    return axis.size <= 4 and len(np.flatnonzero(np.bincount(codes))) <= 2


def _as_tree(axis: Axis) -> Tree:
    return axis if isinstance(axis, Tree) else Tree.flat(axis.size, axis.weight)


class _Sweep:
    def __init__(self, problem: Problem, line: int | None) -> None:
        self.problem = problem
        others = [i for i in range(len(problem.axes)) if i != line]
        self.trees, self.codes = [_as_tree(problem.axes[i]) for i in others], problem.codes[others]
        self.position = np.zeros(len(problem), np.float32) if line is None else problem.points.extents[line][0]
        self.line_weight = 0.0 if line is None else problem.axes[line].weight
        self.labels = np.full(len(problem), -1)
        self.free = np.ones(len(problem), bool)  # the units that have no class yet
        self.classes = 0
        self.entries = Entries(np.empty(0, np.int32), np.empty(0, np.int32))
        self.bin_costs = np.empty(0, np.float32)
        # A unit's key packs its path in every tree into bits, so that a mix of levels is one bit mask.
        self.keys = np.zeros(len(problem), np.uint64)
        self.mixes = np.zeros((0, 1), int)  # the level, as [tree, mix]
        self.masks = np.zeros(1, np.uint64)
        self.least_costs = np.zeros(1)  # that a bin of each mix can have
        shift = 0
        for tree, codes in zip(self.trees, self.codes, strict=True):
            shift = self._add_tree(tree, codes, shift)

    def _add_tree(self, tree: Tree, codes: np.ndarray, shift: int) -> int:
        """Combine each mix so far with each useful level of `tree`. Its bits begin at `shift`; returns their end."""
        paths, ends = _paths(tree)
        self.keys |= (paths << np.uint64(shift))[codes]
        present = np.bincount(codes, minlength=tree.size + 1) > 0
        distinct = [len(set(nodes[present])) for nodes in tree.nodes]
        # A level that joins none of the values present adds nothing to the one below it.
        levels = np.array([0, *(i for i in range(1, len(distinct)) if distinct[i] < distinct[i - 1])])
        masks = np.array([((1 << ends[-1]) - (1 << ends[level])) << shift for level in levels], np.uint64)
        raised = [tree.costs[level][present & (tree.costs[level] > tree.costs[level - 1])] for level in levels[1:]]
        least_costs = np.array([0, *(costs.min() if len(costs) else 0 for costs in raised)])
        self.mixes = np.vstack([np.repeat(self.mixes, len(levels), axis=1), np.tile(levels, len(self.masks))])
        self.masks = (self.masks[:, None] | masks).ravel()
        self.least_costs = (self.least_costs[:, None] + least_costs).ravel()
        return shift + ends[-1]

    def run(self) -> np.ndarray:
        ceiling = sum(axis.weight for axis in self.problem.axes)
        limit, waiting = 0.0, np.ones(len(self.masks), bool)
        while np.count_nonzero(self.free) >= self.problem.k and limit <= ceiling * _LIMIT_GROWTH:
            self.entries = self.entries.where(np.flatnonzero(self.free.take(self.entries.unit)))
            due = waiting & (self.least_costs <= limit)
            waiting &= ~due
            if due.any() and not self._add_bins(np.flatnonzero(due)):
                break
            cheapest = min(self._round(limit), self.least_costs[waiting].min(initial=np.inf))
            limit = max(limit * _LIMIT_GROWTH, cheapest * 1.0001, ceiling * 1e-6)
        return self.labels

    def _add_bins(self, mixes: np.ndarray) -> bool:
        """Sort the free units into the bins of more mixes, and keep those with k units. False if there is no room."""
        free = np.flatnonzero(self.free)
        bits, k = np.uint64(len(self.free).bit_length()), self.problem.k
        keys, parts, costs = self.keys[free], [self.entries], [self.bin_costs]
        for batch in np.array_split(mixes, min(len(mixes), math.ceil(len(mixes) * len(free) / 65536))):
            checkpoint()
            # Bins whose hashes collide are taken for one. That can cost a little quality and nothing else.
            words = keys & self.masks[batch, None]
            words *= _HASH_MULTIPLIER
            words >>= bits
            words <<= bits
            units, hashes = (part.ravel() for part in packed_sort(words, int(bits), free.view(np.uint64)))
            begins = firsts(hashes)
            begins[:: len(free)] = True
            # The first positions of the bins that have at least k units.
            full = np.flatnonzero(begins[: len(begins) - k + 1] & (hashes[k - 1 :] == hashes[: len(hashes) - k + 1]))
            starts = np.append(np.flatnonzero(begins), len(begins))
            positions, bin_of = spans(full, starts[np.searchsorted(starts, full) + 1] - full)
            parts.append(Entries(units[positions].astype(np.int32), (bin_of + sum(map(len, costs))).astype(np.int32)))
            cost, levels = np.zeros(len(full), np.float32), self.mixes[:, batch[full // len(free)]]
            for tree, level, codes in zip(self.trees, levels, self.codes[:, units[full]], strict=True):
                cost += tree.costs[level, codes]
            costs.append(cost)
            if sum(len(part.unit) for part in parts) > _MOST_ENTRIES:
                return False
        self.entries = Entries(*map(np.concatenate, zip(*parts, strict=True)))
        self.bin_costs = np.concatenate(costs)
        return True

    def _round(self, limit: float) -> float:
        """Form classes that cost at most `limit` until there are none. Returns the least that a later one can cost."""
        starts, ends, costs = self._windows(self.entries)
        cheap = costs <= limit
        cheapest = float(costs[~cheap].min(initial=np.inf))
        entries = self._bins_of(self.entries, starts[cheap])
        self.entries = self._bins_of(self.entries, starts)
        while len(entries.unit):
            starts, ends, costs = self._windows(entries)
            cheap = costs <= limit
            if not cheap.any():
                break
            self._make_classes(entries, starts[cheap], ends[cheap], costs[cheap])
            entries = self._bins_of(entries, starts[cheap], self.free)
        return cheapest

    def _bins_of(self, entries: Entries, positions: np.ndarray, free: np.ndarray | None = None) -> Entries:
        """The entries of the bins that hold any of `positions`; with `free`, only those of free units."""
        wanted = np.zeros(len(self.bin_costs), bool)
        wanted[entries.bin.take(positions)] = True
        kept = wanted.take(entries.bin)
        return entries.where(np.flatnonzero(kept if free is None else kept & free.take(entries.unit)))

    def _windows(self, entries: Entries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """First entry, last entry and cost of the shortest window from each entry that holds k people."""
        checkpoint()
        unit, bin_of = entries
        problem, k = self.problem, self.problem.k
        starts = np.flatnonzero(bin_of[k - 1 :] == bin_of[: max(len(bin_of) - k + 1, 0)])
        ends = starts + (k - 1)
        if problem.people is not None:
            ends = _window_ends(problem.people.take(unit), k)[starts]
            inside = np.append(bin_of, -1)[ends] == bin_of[starts]
            starts, ends = starts[inside], ends[inside]
        position = self.position.take(unit)
        width = np.minimum(position.take(ends) - position.take(starts), np.float32(self.line_weight))
        return starts, ends, self.bin_costs.take(bin_of.take(starts)) + width

    def _make_classes(self, entries: Entries, starts: np.ndarray, ends: np.ndarray, costs: np.ndarray) -> None:
        """Make classes of as many of these windows as share no unit, cheapest first."""
        # A window takes in its neighbours at the same position, which it covers at no cost.
        position = self.position.take(entries.unit)
        ties = firsts(entries.bin) | firsts(position)
        tie, borders = np.cumsum(ties) - 1, np.append(np.flatnonzero(ties), len(ties))
        starts, ends = borders[tie[starts]], borders[tie[ends] + 1]
        # Windows that start close together overlap: only the best of them need compete.
        rank = ranks_of(costs)
        stretch = firsts(starts // max(1, self.problem.k // 2)) | firsts(entries.bin[starts])
        best = np.flatnonzero(rank == np.minimum.reduceat(rank, np.flatnonzero(stretch))[np.cumsum(stretch) - 1])
        positions, window = spans(starts[best], (ends - starts)[best])
        units = entries.unit.take(positions).astype(np.intp)
        number = np.full(len(best), -1)
        won = disjoint(units, window, rank[best], len(self.free))
        number[won] = self.classes + np.arange(len(won))
        self.classes += len(won)
        taken = number[window] >= 0
        self.labels[units[taken]], self.free[units[taken]] = number[window[taken]], False


def _branches(tree: Tree) -> list[np.ndarray]:
    """For each level below the root, which child of its parent each leaf lies under."""
    return [nodes - nodes[firsts(above)][above] for nodes, above in zip(tree.nodes, tree.nodes[1:], strict=False)]


def _paths(tree: Tree) -> tuple[np.ndarray, list[int]]:
    """Each leaf's path as bits, and the bit at which each level's part of it begins."""
    paths, ends = np.zeros(tree.size + 1, np.uint64), [0]
    for child in _branches(tree):
        paths |= child.astype(np.uint64) << np.uint64(ends[-1])
        ends.append(ends[-1] + int(child.max()).bit_length())
    return paths, ends


def _window_ends(values: np.ndarray, distinct: int) -> np.ndarray:
    """For each start, the end of the shortest window with `distinct` different values; len(values) if there is none."""
    count = len(values)
    order = order_of(values)
    again = np.empty(count, np.int64)  # where each value next occurs
    again[order] = np.where(np.roll(firsts(values[order]), -1), count, np.roll(order, -1))
    window_end = np.arange(count + 1)
    for _ in range(distinct - 1):
        # Where this value is new to the shorter window from the next position, that window will do.
        window_end[:-1] = np.minimum.accumulate(np.where(again > window_end[1:], window_end[1:], count)[::-1])[::-1]
    return window_end[:-1]
