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
from anonlib.synthesis.histories.chain import LOG_UNIT, Chain, Factor, Options
from anonlib.synthesis.histories.joining import Histories
from anonlib.synthesis.histories.records import Records, later_rows, masses
from anonlib.synthesis.model import TINY

FIRST_SWEEPS, LATER_SWEEPS, RAKINGS = 5, 2, 6
MAX_RATIO = 30.0  # by which one step changes a factor
MAX_LOG = 12
TRACE = 1e-5  # the share of all records that is added to both counts of a ratio
DAMPING = 0.7  # of the changes after the first simulation, whose records a change makes out of date


@dataclass(frozen=True)
class Target:
    """A table that the chain must keep."""

    column: int  # the one of its columns that is drawn last
    given: Columns
    subject: int
    counts: np.ndarray  # for each bin of the subject and each cell of `given`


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
        rows, weights = self._thinned(masses(self._sizes))
        records = layout.given_records(self._person, self._sizes, rows)
        sizes, positions = np.repeat(self._sizes, self._sizes)[rows], Histories(self._sizes, []).positions()[rows]
        later_weights = weights * (positions > 0) * sizes / np.maximum(sizes - 1, 1)
        for column in layout.columns.order:
            own = [target for target in targets if target.column == column]
            chain.first[column] = [_flat_factor(target) for target in own]
            options = chain.options(column, None, sizes - 1 - positions, self._stream)
            fit = _Fit(chain, column, records, options, weights)
            fit.run(chain.first[column], own, FIRST_SWEEPS, 1.0)
            chain.later[column] = [replace(factor) for factor in chain.first[column]]
            self._later[column] = [
                replace(target, counts=fit.counts(target, later_weights) + TRACE * _shares(target.counts))
                for target in own
            ]
            chain.draw(column, records, None, sizes - 1 - positions, self._stream)

    def add_moves(self, targets: Sequence[Target]) -> None:
        """Tables of later rows, whose subject is a move. They are fitted first, so the values have the last word."""
        for target in targets:
            self._later[target.column].insert(0, target)
            self.chain.later[target.column].insert(0, _flat_factor(target))

    def fit_later(self, simulations: int, is_first_fit: bool = False) -> None:
        for simulation in range(simulations):
            histories, rows, records, weights = self.simulated()
            rows_after = np.repeat(self._sizes, self._sizes)[rows] - 1 - histories.positions()[rows]
            damping = 1.0 if is_first_fit and not simulation else DAMPING
            for column in self.layout.columns.changing if len(rows) else ():
                before = histories.codes[column].take(rows - 1).astype(np.int64)
                options = self.chain.options(column, before, rows_after, self._stream)
                fit = _Fit(self.chain, column, records, options, weights)
                fit.run(self.chain.later[column], self._later[column], LATER_SWEEPS, damping)
                self.chain.draw(column, records, before, rows_after, self._stream)

    def simulated(self) -> tuple[Histories, np.ndarray, Records, np.ndarray]:
        """Fresh histories, some of their later rows, and the records and weights of those."""
        histories = self.chain.simulate(self._person, self._sizes, self._stream)
        rows, their_masses = later_rows(histories)
        kept, weights = self._thinned(their_masses)
        return histories, rows[kept], self.layout.later_records(self._person, histories, rows[kept]), weights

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

    def run(self, factors: Sequence[Factor], targets: Sequence[Target], sweeps: int, damping: float) -> None:
        cells = [self._cells(target) for target in targets]
        wanted = [self._raked(target) for target in targets]
        changes = [np.zeros(counts.size) for counts in wanted]
        for _ in range(sweeps):
            for cell, counts, change in zip(cells, wanted, changes, strict=True):
                now = np.bincount(cell.reshape(-1), (self._chances * self._weights).reshape(-1), counts.size)
                ratios = np.clip((counts + TRACE) / (now + TRACE), 1 / MAX_RATIO, MAX_RATIO)
                change += np.log(ratios)
                self._chances *= ratios.take(cell)
                self._chances /= self._chances.sum(axis=0)
        for factor, change in zip(factors, changes, strict=True):
            logs = factor.logs + damping * LOG_UNIT * change.reshape(factor.logs.shape)
            factor.logs = np.rint(np.maximum(logs - logs.max(axis=0), -2 * MAX_LOG * LOG_UNIT)).astype(np.int32)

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
