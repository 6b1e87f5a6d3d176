"""Lowering the loss of valid classes: by moving and swapping units between them, and by halving them."""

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
    renumber,
    spans,
    tuple_numbers,
)

_HOSTS_TRIED = 3  # for each unit
_BATCH_SWAPS = 1 << 15  # that are priced at once
_MOST_TRIALS_PER_CLASS = 16  # each trial is of one combination of sensitive values, and reads the whole class
_LEAST_GAIN = 1e-6  # a smaller fall in the loss may be a rounding error


class Exchange:
    """One pass of moves and swaps between valid classes, which leaves them valid."""

    def __init__(self, classes: Classes) -> None:
        self.classes, self.problem, self.labels = classes, classes.problem, classes.labels
        self.without = _without_each(classes)
        self.cost_without, own = self.without.cost(), classes.costs[self.labels]
        self.losses = classes.rows * classes.costs
        self.is_spare = (classes.sizes > self.problem.k)[self.labels] & (own > 0)  # its class could do without it
        self.is_on_edge = self.cost_without < own - _LEAST_GAIN  # its class would shrink without it
        self.movers = np.flatnonzero(self.is_spare | self.is_on_edge) if len(classes) > 1 else np.empty(0, int)

    def run(self, movers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The labels after the best moves and swaps that `movers` can make."""
        guest, host = cheapest_hosts(self.classes, movers, _HOSTS_TRIED, rng)
        unit, labels = movers[guest], self.labels.copy()
        going, to = self._moves(unit[self.is_spare[unit]], host[self.is_spare[unit]])
        labels[going] = to
        changed = np.zeros(len(self.classes), bool)
        changed[self.labels[going]] = changed[to] = True
        # The prices of swaps hold only for classes that no move has changed.
        still = self.is_on_edge[unit] & ~changed[self.labels[unit]] & ~changed[host]
        ours, theirs = self._swaps(unit[still], host[still])
        labels[ours], labels[theirs] = labels[theirs], labels[ours]
        return labels

    def _moves(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Units, and the classes that they go to. A class may give and take many, each priced as if alone."""
        classes, problem, home, weight = self.classes, self.problem, self.labels[unit], self.problem.rows[unit]
        change = (classes.rows[home] - weight) * self.cost_without[unit] - self.losses[home] - self.losses[host]
        change += (classes.rows[host] + weight) * classes.boxes.take(host).join(problem.points.take(unit)).cost()
        kept = np.flatnonzero(change < -_LEAST_GAIN)
        if not problem.any_k_units_suffice and len(kept):
            kept = kept[self._likely_valid(home[kept], unit[kept], leaving=True)]
            kept = kept[self._likely_valid(host[kept], unit[kept], leaving=False)]
        kept = kept[best_few(unit[kept], change[kept], 1)]  # each unit's best move
        can_spare = classes.sizes - problem.k
        kept = kept[best_few(home[kept], change[kept], can_spare[home[kept]])]
        kept = kept if problem.any_k_units_suffice else kept[self._valid_together(unit[kept], host[kept], change[kept])]
        return unit[kept], host[kept]

    def _valid_together(self, unit: np.ndarray, host: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The moves that are valid together. A class that fails drops the worse half of its moves, until none fails."""
        kept, home, count = np.arange(len(unit)), self.labels[unit], len(self.classes)
        while len(kept):
            labels = self.labels.copy()
            labels[unit[kept]] = host[kept]
            failing = Classes(self.problem, labels).shortfall() > 0
            given, taken = (np.bincount(side[kept], minlength=count) for side in (home, host))
            if not (failing & (given + taken > 0)).any():
                break
            guests_are_harmless = self.problem.joining_is_safe & (given > 0)  # then it failed by what it gave
            # Shifting by a flag halves the count where the flag is set.
            for side, most in ((home, given >> failing), (host, taken >> (failing & ~guests_are_harmless))):
                kept = kept[best_few(side[kept], change[kept], most[side[kept]])]
        return kept

    def _likely_valid(self, changed: np.ndarray, unit: np.ndarray, leaving: bool) -> np.ndarray:
        """A first guess at which classes can lose or gain a unit, from one trial for each class and kind of value."""
        if not len(unit) or (self.problem.joining_is_safe and not leaving):
            return np.ones(len(unit), bool)
        kind = tuple_numbers([changed, *self.problem.sensitive[:, unit]])
        trial = examples(kind)
        allowed = np.ones(len(trial), bool)
        trial = trial[place_in_run(firsts(changed[trial])) < _MOST_TRIALS_PER_CLASS]
        pair = unit[trial], np.full(len(trial), -1)
        allowed[kind[trial]] = self._stay_valid(changed[trial], *(pair if leaving else pair[::-1]))
        return allowed[kind]

    def _swaps(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of units that trade places. A class takes part in one at most."""
        step = _BATCH_SWAPS // self.problem.k + 1
        found = [self._price_swaps(unit[at : at + step], host[at : at + step]) for at in range(0, len(unit) + 1, step)]
        ours, theirs, change = map(np.concatenate, zip(*found, strict=True))
        home, host = self.labels[ours], self.labels[theirs]
        kept = np.arange(len(ours))
        if not self.problem.any_k_units_suffice:
            # Testing a swap reads both classes, so only each class's best few are tested. Swaps of equal sensitive
            # values nearly always pass, and are ranked apart so that the others cannot crowd them out.
            alike = (self.problem.sensitive[:, ours] == self.problem.sensitive[:, theirs]).all(axis=0)
            kept = best_few(2 * home + alike, change, 2)
            kept = kept[best_few((2 * host + alike)[kept], change[kept], 4)]
            kept = kept[self._stay_valid(home[kept], ours[kept], theirs[kept])]
            kept = kept[self._stay_valid(host[kept], theirs[kept], ours[kept])]
        claims = np.column_stack([home[kept], host[kept]]).ravel()
        kept = kept[disjoint(claims, np.arange(len(claims)) // 2, ranks_of(change[kept]), len(self.classes))]
        return ours[kept], theirs[kept]

    def _price_swaps(self, unit: np.ndarray, host: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The swaps of each unit with members of its host that lower the loss, and the change that each makes."""
        classes, problem = self.classes, self.problem
        positions, pair = spans(classes.starts[host], np.minimum(classes.sizes[host], 2 * problem.k))
        ours, theirs, home, host = unit[pair], classes.units[positions], self.labels[unit][pair], host[pair]
        shift = problem.rows[theirs] - problem.rows[ours]
        change = (classes.rows[home] + shift) * self.without.take(ours).join(problem.points.take(theirs)).cost()
        change += (classes.rows[host] - shift) * self.without.take(theirs).join(problem.points.take(ours)).cost()
        change -= self.losses[home] + self.losses[host]
        better = change < -_LEAST_GAIN
        return ours[better], theirs[better], change[better]

    def _stay_valid(self, changed: np.ndarray, leaving: np.ndarray, arriving: np.ndarray) -> np.ndarray:
        """Which classes stay valid when one unit leaves and one arrives; -1 stands for none."""
        holds = np.empty(len(changed), bool)
        for batch in self.classes.batches(self.classes.sizes[changed]):
            units, owner = self.classes.members(changed[batch])
            staying, new = units != leaving[batch][owner], np.flatnonzero(arriving[batch] >= 0)
            units, owner = np.append(units[staying], arriving[batch][new]), np.append(owner[staying], new)
            holds[batch] = self.problem.meets_criteria(units, owner, len(batch))
        return holds


def _without_each(classes: Classes) -> Boxes:
    """For each unit, the box around the rest of its class."""
    labels, extents = classes.labels, []
    for axis, point, box in zip(classes.boxes.axes, classes.problem.points.extents, classes.boxes.extents, strict=True):
        out = box.take(labels, axis=1)
        if axis.join is np.maximum:  # a side moves in only without a unit that is alone on it
            for side, result in zip(point, out, strict=True):
                on = np.flatnonzero(side == result)
                alone = on[np.bincount(labels[on])[labels[on]] == 1]
                others = side.copy()
                others[alone] = side.min()
                result[alone] = np.maximum.reduceat(others.take(classes.units), classes.starts)[labels[alone]]
        else:  # a set loses a bit only without a unit that alone has that value
            keys = labels << 6 | np.bitwise_count(point[0] - 1)
            order = order_of(keys)
            begins = firsts(keys[order])
            alone = order[begins & np.roll(begins, -1)]
            out[0, alone] ^= point[0, alone]
        extents.append(out)
    return Boxes(classes.boxes.axes, extents)


def stratified_split(classes: Classes) -> Classes:
    """Valid classes, halved for as long as both halves stay valid and lose less.

    A straight cut often fails because one side would lack the mix of sensitive values. Here the rows with each
    sensitive value, a stratum, are halved separately, so both halves keep the mix of the whole.
    """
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
    best_loss = whole.rows * whole.costs * (1 - 1e-6)
    side, is_halved = np.zeros(len(problem), bool), np.zeros(len(whole), bool)
    for codes in problem.codes:
        share = _middle_border(whole, codes)
        # The rarest stratum can be divided in few ways, so the others follow it.
        share = np.where(rarest > 1, np.clip(np.rint(share * rarest), 1, rarest - 1) / rarest, share)
        order, before, own = _cumulative_shares(stratum, codes, problem.rows)
        second = np.empty(len(problem), bool)
        second[order] = before + own / 2 > share[labels[order]]
        halves = Classes(problem, renumber(2 * labels + second))
        owner = labels[halves.units[halves.starts]]
        losses = np.bincount(owner, halves.rows * halves.costs)
        better = (losses < best_loss) & (np.bincount(owner, halves.shortfall()) == 0)
        best_loss[better], is_halved[better] = losses[better], True
        side = np.where(better[labels], second, side)
    return side, is_halved


def _middle_border(whole: Classes, codes: np.ndarray) -> np.ndarray:
    """The share of each class that lies before its most even border between two codes; a half if it has none."""
    order, before, _ = _cumulative_shares(whole.labels, codes, whole.problem.rows)
    borders = np.flatnonzero(firsts(codes[order]) & ~firsts(whole.labels[order]))
    owner = whole.labels[order[borders]]
    best = best_few(owner, np.abs(before[borders] - 0.5), 1)
    shares = np.full(len(whole), 0.5)
    shares[owner[best]] = before[borders[best]]
    return shares


def _cumulative_shares(
    group: np.ndarray, codes: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Units in order of group and code; and for each in turn, the share of its group's rows before it, and its own."""
    order = order_of(group * (int(codes.max()) + 1) + codes)
    own = (rows / np.bincount(group, rows)[group])[order]
    return order, np.cumsum(own) - own - group[order], own
