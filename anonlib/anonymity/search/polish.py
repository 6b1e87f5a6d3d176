"""Move and swap units between classes wherever that lowers the loss."""

import numpy as np

from anonlib.anonymity.search.axes import Boxes
from anonlib.anonymity.search.nearby import cheapest_hosts
from anonlib.anonymity.search.problem import Classes
from anonlib.util.ragged import (
    best_few,
    disjoint,
    examples,
    firsts,
    order_of,
    place_in_run,
    ranks_of,
    spans,
    tuple_numbers,
)

_HOSTS = 3  # tried for each unit
_PAIRS = 1 << 15  # swaps that are priced at once
_KINDS = 16  # the most combinations of sensitive values tried per class, as each trial reads the whole class
_GAIN = 1e-6


class Exchange:
    """One pass over valid classes, which leaves them valid."""

    def __init__(self, classes: Classes) -> None:
        self.classes, self.problem, self.labels = classes, classes.problem, classes.labels
        self.without = _without_each(classes)
        self.rest, own = self.without.cost(), classes.costs[self.labels]
        self.losses = classes.rows * classes.costs
        self.spare = (classes.sizes > self.problem.k)[self.labels] & (own > 0)
        self.tight = self.rest < own - _GAIN  # its class would shrink without it
        self.movers = np.flatnonzero(self.spare | self.tight) if len(classes) > 1 else np.empty(0, int)

    def run(self, movers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The labels after the best moves and swaps that `movers` can make."""
        guest, host = cheapest_hosts(self.classes, movers, _HOSTS, rng)
        unit, labels = movers[guest], self.labels.copy()
        going, to = self._moves(unit[self.spare[unit]], host[self.spare[unit]])
        labels[going] = to
        changed = np.zeros(len(self.classes), bool)
        changed[self.labels[going]] = changed[to] = True
        still = self.tight[unit] & ~changed[self.labels[unit]] & ~changed[host]
        ours, theirs = self._swaps(unit[still], host[still])
        labels[ours], labels[theirs] = labels[theirs], labels[ours]
        return labels

    def _moves(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Units, and the classes that they go to. A class may give and take many, each priced as if alone."""
        classes, problem, home, weight = self.classes, self.problem, self.labels[unit], self.problem.rows[unit]
        change = (classes.rows[home] - weight) * self.rest[unit] - self.losses[home] - self.losses[host]
        change += (classes.rows[host] + weight) * classes.boxes.take(host).join(problem.points.take(unit)).cost()
        kept = np.flatnonzero(change < -_GAIN)
        if not problem.size_suffices and len(kept):
            kept = kept[self._allowed(home[kept], unit[kept], leaving=True)]
            kept = kept[self._allowed(host[kept], unit[kept], leaving=False)]
        kept = kept[best_few(unit[kept], change[kept], 1)]
        kept = kept[best_few(home[kept], change[kept], (classes.sizes - problem.k)[home[kept]])]
        kept = kept if problem.size_suffices else kept[self._together(unit[kept], host[kept], change[kept])]
        return unit[kept], host[kept]

    def _together(self, unit: np.ndarray, host: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The moves that are valid together. A class that fails drops the worse half of its moves, until none fails."""
        kept, home, count = np.arange(len(unit)), self.labels[unit], len(self.classes)
        while len(kept):
            labels = self.labels.copy()
            labels[unit[kept]] = host[kept]
            failing = Classes(self.problem, labels).shortfall() > 0
            given, taken = (np.bincount(side[kept], minlength=count) for side in (home, host))
            if not (failing & (given + taken > 0)).any():
                break
            innocent = self.problem.only_counts & (given > 0)  # what such a class took in cannot be the cause
            for side, most in ((home, given >> failing), (host, taken >> (failing & ~innocent))):
                kept = kept[best_few(side[kept], change[kept], most[side[kept]])]
        return kept

    def _allowed(self, changed: np.ndarray, unit: np.ndarray, leaving: bool) -> np.ndarray:
        """A first guess at which classes can lose or gain a unit, from one trial for each class and kind of value."""
        if not len(unit) or (self.problem.only_counts and not leaving):
            return np.ones(len(unit), bool)
        kind = tuple_numbers([changed, *self.problem.sensitive[:, unit]])
        trial = examples(kind)
        allowed = np.ones(len(trial), bool)
        trial = trial[place_in_run(firsts(changed[trial])) < _KINDS]
        pair = unit[trial], np.full(len(trial), -1)
        allowed[kind[trial]] = self._holds(changed[trial], *(pair if leaving else pair[::-1]))
        return allowed[kind]

    def _swaps(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of units that trade places. A class takes part in one at most."""
        step = _PAIRS // self.problem.k + 1
        found = [self._priced(unit[at : at + step], host[at : at + step]) for at in range(0, len(unit) + 1, step)]
        ours, theirs, change = map(np.concatenate, zip(*found, strict=True))
        home, host = self.labels[ours], self.labels[theirs]
        kept = np.arange(len(ours))
        if not self.problem.size_suffices:
            alike = (self.problem.sensitive[:, ours] == self.problem.sensitive[:, theirs]).all(axis=0)
            kept = best_few(2 * home + alike, change, 2)
            kept = kept[best_few((2 * host + alike)[kept], change[kept], 4)]
            kept = kept[self._holds(home[kept], ours[kept], theirs[kept])]
            kept = kept[self._holds(host[kept], theirs[kept], ours[kept])]
        claims = np.column_stack([home[kept], host[kept]]).ravel()
        kept = kept[disjoint(claims, np.arange(len(claims)) // 2, ranks_of(change[kept]), len(self.classes))]
        return ours[kept], theirs[kept]

    def _priced(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The swaps of each unit with members of its host that lower the loss, and the change that each makes."""
        classes, problem = self.classes, self.problem
        positions, pair = spans(classes.starts[host], np.minimum(classes.sizes[host], 2 * problem.k))
        ours, theirs, home, host = unit[pair], classes.units[positions], self.labels[unit][pair], host[pair]
        shift = problem.rows[theirs] - problem.rows[ours]
        change = (classes.rows[home] + shift) * self.without.take(ours).join(problem.points.take(theirs)).cost()
        change += (classes.rows[host] - shift) * self.without.take(theirs).join(problem.points.take(ours)).cost()
        change -= self.losses[home] + self.losses[host]
        better = change < -_GAIN
        return ours[better], theirs[better], change[better]

    def _holds(self, changed: np.ndarray, leaving: np.ndarray, arriving: np.ndarray) -> np.ndarray:
        """Which classes stay valid when one unit leaves and one arrives; -1 stands for none."""
        holds = np.empty(len(changed), bool)
        for batch in self.classes.batches(self.classes.sizes[changed]):
            units, owner = self.classes.members(changed[batch])
            staying, new = units != leaving[batch][owner], np.flatnonzero(arriving[batch] >= 0)
            units, owner = np.append(units[staying], arriving[batch][new]), np.append(owner[staying], new)
            holds[batch] = self.problem.hold(units, owner, len(batch))
        return holds


def _without_each(classes: Classes) -> Boxes:
    """For each unit, the box around the rest of its class."""
    labels, extents = classes.labels, []
    for axis, point, box in zip(classes.boxes.axes, classes.problem.points.extents, classes.boxes.extents, strict=True):
        out = box.take(labels, axis=1)
        if axis.join is np.maximum:
            for side, result in zip(point, out, strict=True):
                on = np.flatnonzero(side == result)
                alone = on[np.bincount(labels[on])[labels[on]] == 1]
                others = side.copy()
                others[alone] = side.min()
                result[alone] = np.maximum.reduceat(others.take(classes.units), classes.starts)[labels[alone]]
        else:
            keys = labels << 6 | np.bitwise_count(point[0] - 1)
            order = order_of(keys)
            begins = firsts(keys[order])
            alone = order[begins & np.roll(begins, -1)]
            out[0, alone] ^= point[0, alone]
        extents.append(out)
    return Boxes(classes.boxes.axes, extents)
