"""Fitting a chain, so that the histories which it draws have given tables of counts. This sees no data.

A relation that holds in one row is handed on to the next through the row before, and would pile up if each row added it
anew. So the factors are fitted to simulated histories, by iterative proportional fitting, in two stages. The first fits
rows that have no memory, which serves for first rows. The second adds the tables about the row before, and weakens the
other factors until later rows again have the tables that they had without memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anonlib.privacy.samplers import Stream
from anonlib.synthesis.curator import Columns
from anonlib.synthesis.histories.chain import LOG_UNIT, Chain, Factor, Options, Past, Place
from anonlib.synthesis.histories.joining import Histories, owners, positions
from anonlib.synthesis.histories.records import Records
from anonlib.synthesis.model import TINY

FIRST_SWEEPS, LATER_SWEEPS, RAKINGS = 5, 2, 6
MAX_RATIO = 30.0  # by which one step changes a factor
MAX_LOG = 12
TRACE = 1e-5  # the share of all records that is added to both counts of a ratio


@dataclass(frozen=True)
class Target:
    """A table that the chain must keep."""

    column: int  # the one of its columns that is drawn last
    given: Columns
    subject: int
    counts: np.ndarray  # for each bin of the subject and each cell of `given`
    slack: float = 0.0  # lets a noisy table give way where it contradicts others, or their factors would drift apart


class Fitter:
    def __init__(
        self, chain: Chain, person: Sequence[np.ndarray], sizes: np.ndarray, records: int, stream: Stream
    ) -> None:
        """`person` and `sizes` are of simulated people. Each fit uses about so many `records` of theirs."""
        self.chain, self.layout = chain, chain.layout
        self._person, self._sizes, self._records, self._stream = person, sizes, records, stream
        self._later: list[list[Target]] = [[] for _ in self.layout.values]  # one for each of the chain's later factors

    def fit_first(self, targets: Sequence[Target]) -> None:
        """`targets` are of all rows. Later rows start with the same factors."""
        chain, layout = self.chain, self.layout
        rows, weights = self._thinned(all_masses := layout.columns.masses(self._sizes))
        records = layout.given_records(self._person, self._sizes, rows)
        later, later_masses = layout.columns.later_rows(self._sizes)
        later_weights = weights * (np.bincount(later, later_masses, len(all_masses)) / all_masses)[rows]
        place = self._place(rows)
        for column in layout.columns.order:
            own = [target for target in targets if target.column == column]
            chain.first[column] = [_flat_factor(target) for target in own]
            options = chain.options(column, None, place, self._stream)
            fit = _Fit(chain, column, records, options, weights)
            fit.run(chain.first[column], own, FIRST_SWEEPS, 1.0)
            chain.later[column] = [replace(factor) for factor in chain.first[column]]
            self._later[column] = [
                replace(target, counts=fit.counts(target, later_weights) + TRACE * _shares(target.counts))
                for target in own
            ]
            chain.draw(column, records, None, place, self._stream)

    def set_moves(self, targets: Sequence[Target]) -> None:
        """Take these tables of moves and recalls, in place of any before. One that was there keeps its factor.

        They are fitted first, so that the tables of values have the last word.
        """
        for column, factors in enumerate(self.chain.later):
            values = len(self.chain.first[column])
            known = {(factor.subject, factor.given): factor for factor in factors}
            own = [target for target in targets if target.column == column]
            factors[:-values] = [known.get((one.subject, one.given), _flat_factor(one)) for one in own]
            self._later[column][:-values] = own

    def fit_later(self, simulations: int) -> None:
        for _ in range(simulations):
            histories, rows, records, weights = self._simulated()
            place, whose = self._place(rows), owners(self._sizes).take(rows)
            for column in self.layout.columns.changing if len(rows) else ():
                is_seen = self.layout.first_rows(column, histories).take(whose, axis=1) < rows
                past = Past(histories.codes[column].take(rows - 1), is_seen)
                options = self.chain.options(column, past, place, self._stream)
                gain = self._gain(column, records, place.rows_before, weights)
                fit = _Fit(self.chain, column, records, options, weights)
                fit.run(self.chain.later[column], self._later[column], LATER_SWEEPS, gain)
                self.chain.draw(column, records, past, place, self._stream)

    def _gain(self, column: int, records: Records, rows_before: np.ndarray, weights: np.ndarray) -> float:
        """How many times over a change to a column's values shows in the next histories, as each row hands it on.

        A fit to fixed records sees only the first effect. If it closed the whole gap, the histories would overshoot.
        """
        now, last = (records[slot].astype(float) for slot in (self.layout.value(column), self.layout.before(column)))
        if self.layout.values[column].axis.is_range:
            changes, by_chance = (now - last) ** 2, (now - last[::-1]) ** 2  # the reversed rows are other people's
        else:
            changes, by_chance = now != last, now != last[::-1]
        kept = np.clip(1 - np.average(changes, weights=weights) / max(by_chance.mean(), TRACE), 0, 1 - TRACE)
        return float(np.average((1 - kept**rows_before) / (1 - kept), weights=weights))

    def expected(self, tables: Sequence[Columns]) -> list[np.ndarray]:
        """The shares of each table's cells among the later rows of the chain's histories."""
        _, _, records, weights = self._simulated()
        return [_shares(self.layout.counts(records, weights, [table])) for table in tables]

    def _simulated(self) -> tuple[Histories, np.ndarray, Records, np.ndarray]:
        """Fresh histories, some of their later rows, and the records and weights of those."""
        histories = self.chain.simulate(self._person, self._sizes, self._stream)
        rows, their_masses = self.layout.columns.later_rows(self._sizes)
        kept, weights = self._thinned(their_masses)
        return histories, rows[kept], self.layout.later_records(self._person, histories, rows[kept]), weights

    def _place(self, rows: np.ndarray) -> Place:
        rows_before = positions(self._sizes).take(rows)
        return Place(rows_before, np.repeat(self._sizes, self._sizes).take(rows) - 1 - rows_before)

    def _thinned(self, their_masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A systematic sample of records by their mass, and the weight of each."""
        if len(their_masses) <= self._records:
            return np.arange(len(their_masses)), their_masses
        ends = np.cumsum(their_masses)
        points = (
            (np.arange(self._records) + self._stream.below(2**32, self._records) / 2**32) * ends[-1] / self._records
        )
        rows, times = np.unique(np.searchsorted(ends, points), return_counts=True)
        return rows, times * ends[-1] / self._records


class _Fit:
    """The chances of one column's options in some records, as its factors change."""

    def __init__(self, chain: Chain, column: int, records: Records, options: Options, weights: np.ndarray) -> None:
        self._layout, self._records, self._weights = chain.layout, records, _shares(weights)
        logs = chain.logs(column, records, options)
        self._chances = np.exp((logs - logs.max(axis=0)) / LOG_UNIT)
        self._chances /= self._chances.sum(axis=0)
        every = np.arange(len(logs))[:, None]
        self._value = self._layout.value(column)
        self._bins = {self._value: every if options.bins is None else options.bins, self._layout.move(column): every}
        if options.recalls is not None:
            self._bins[self._layout.recall(column)] = options.recalls

    def run(self, factors: Sequence[Factor], targets: Sequence[Target], sweeps: int, gain: float) -> None:
        """Change the factors, so as to close all the gap to each table of moves, and 1 / `gain` of any other."""
        cells = [self._cells(target) for target in targets]
        wanted = [self._raked(target) for target in targets]
        for target, shares in zip(targets, wanted, strict=True):
            if target.subject == self._value and gain > 1:
                shares += (self.counts(target, self._weights).reshape(-1) - shares) * (1 - 1 / gain)
        thetas = [factor.logs.reshape(-1) / LOG_UNIT for factor in factors]
        for _ in range(sweeps):
            for target, cell, shares, theta in zip(targets, cells, wanted, thetas, strict=True):
                now = np.bincount(cell.reshape(-1), (self._chances * self._weights).reshape(-1), shares.size)
                # A Newton step towards shares - now = slack × θ, as in `anonlib.synthesis.model`.
                ratios = 1 + (shares - now - target.slack * theta) / (now + target.slack + TRACE)
                step = np.clip(theta + np.log(ratios.clip(1 / MAX_RATIO, MAX_RATIO)), -MAX_LOG, MAX_LOG) - theta
                theta += step
                self._chances *= np.exp(step).take(cell)
                self._chances /= self._chances.sum(axis=0)
        for factor, theta in zip(factors, thetas, strict=True):
            factor.logs = np.rint(theta * LOG_UNIT).astype(np.int32).reshape(factor.logs.shape)

    def counts(self, target: Target, weights: np.ndarray) -> np.ndarray:
        """The shares of the target's cells that the chances give, under other weights."""
        cells, masses = self._cells(target).reshape(-1), (self._chances * _shares(weights)).reshape(-1)
        return np.bincount(cells, masses, target.counts.size).reshape(target.counts.shape)

    def _cells(self, target: Target) -> np.ndarray:
        given = self._layout.cells(self._records, target.given)
        return self._bins[target.subject].astype(np.intp) * target.counts.shape[1] + given

    def _raked(self, target: Target) -> np.ndarray:
        """The target's shares, scaled to the records' shares of what is given. A value also keeps its own shares."""
        given = np.bincount(self._layout.cells(self._records, target.given), self._weights, target.counts.shape[1])
        shares = _shares(target.counts) + TRACE**2
        own = shares.sum(axis=1, keepdims=True)
        for _ in range(RAKINGS if target.subject == self._value else 0):
            shares *= given / shares.sum(axis=0).clip(TINY)
            shares *= own / shares.sum(axis=1, keepdims=True).clip(TINY)
        return (shares * given / shares.sum(axis=0).clip(TINY)).reshape(-1)


def _flat_factor(target: Target) -> Factor:
    return Factor(target.given, target.subject, np.zeros(target.counts.shape, np.int32))


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / max(counts.sum(), TINY)
