"""From noisy counts to the chain that draws one table's rows, given the people.

Single rows are modelled as a plain table is: columns by themselves, their bins, then rounds of select, measure and fit.
The person's columns are in that model too, but they cost nothing here, since the model of people tells what they are.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations

import numpy as np

from anonlib.privacy.keys import Keys
from anonlib.privacy.samplers import Stream
from anonlib.privacy.zcdp import cost, scale_for
from anonlib.synthesis import denoising
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins, most_bins
from anonlib.synthesis.candidates import worth_counting
from anonlib.synthesis.columns import Survey, first_look
from anonlib.synthesis.counting import FULL_MASS, SingleCounts, histogram
from anonlib.synthesis.curator import Columns, Curator, Step
from anonlib.synthesis.histories.chain import Chain
from anonlib.synthesis.histories.fitting import Fitter, Target
from anonlib.synthesis.histories.joining import Passes, positions
from anonlib.synthesis.histories.moves import learn_moves, move_tables, typical_sigma
from anonlib.synthesis.histories.records import (
    Binned,
    Layout,
    RecordCounts,
    RowColumns,
    Viewed,
    whole_numbers,
)
from anonlib.synthesis.histories.room import Room
from anonlib.synthesis.histories.shapes import Course, length_edges
from anonlib.synthesis.learning import LAST_SWEEPS, Learned, Rounds
from anonlib.synthesis.model import Model
from anonlib.synthesis.pairs import pair_shares
from anonlib.util.ragged import renumber

MOVES = Fraction(25, 100)  # of a table's ρ, if all its columns change from row to row
SINGLES = Fraction(15, 100)  # of the rest
STEPS = Fraction(1, 6)  # of a rising column's part of MOVES, for its steps by themselves
OUTCOME_WEIGHT = 6  # a table of an outcome gets the ρ of so many rounds
FEW_CELLS = 12  # a range with no more cells keeps each as a bin, if it has enough people
MOST_BINS = 16  # of a range. The time to draw a row grows with them
CHANCE = 0.6  # times the root of a count: about how far it strays by chance, when a row is part of a person
ROUNDS_PER_COLUMN = 3  # and one more for each given column, up to as many again
GIVEN_PAIRS, GIVEN_CELLS = 2, 20_000  # for each given column, and the cells that all such pairs may add to the model
TIMES_MEASURED = 0, 1, 3  # without being selected: a pair of columns of which none, one or both are outcomes
PLACES = 3  # about so many bins at most for the number of rows before or after a row, besides that for 0
MAX_TRIPLES = 100
IMPLIED_PAIRS = 8  # of a column, that the chain keeps although they were not measured
# A fit uses enough simulated records that their chance matters less than the noise, or than that of the real rows.
RECORDS_PER_SIGMA, RECORDS_PER_PERSON, RECORDS = 400, 8, (8000, 60_000)
SIMULATED_PEOPLE, SIMULATED_ROWS = (200, 2**15), 4  # their bounds, and their rows for each record of a fit


@dataclass(frozen=True)
class RowScales(Scales):
    """The scales of a model whose given columns need rounds, and no counts by themselves."""

    given: int = 0

    @property
    def rounds(self) -> int:
        own = ROUNDS_PER_COLUMN * len(self.singles)
        return own + min(self.given, own)

    @property
    def of_required(self) -> Fraction:
        return scale_for(self._for_a_round * OUTCOME_WEIGHT)

    @property
    def _for_a_round(self) -> Fraction:
        return self.for_tables / (self.rounds + OUTCOME_WEIGHT * self.required)


class RowRounds(Rounds):
    def error_left(self, expected: np.ndarray, sigma: float) -> np.ndarray:
        """Real rows stray from any model by chance. With little noise, large tables would win every round by that."""
        return np.maximum(super().error_left(expected, sigma), CHANCE * np.sqrt(expected))


@dataclass(frozen=True)
class LearnedRows:
    chain: Chain
    scales: RowScales
    people: float  # who have rows
    rows_each: float  # of those, on average
    steps: Sequence[tuple[Sequence[Step], Sequence[str]]]  # in groups, each with the names of the places in its tables


class RowLearner:
    def __init__(self, passes: Passes, name: str, columns: RowColumns, keys: Keys, rho: Fraction) -> None:
        self._passes, self._name, self._columns, self._keys = passes, name, columns, keys
        changing, rising = len(columns.changing), len(columns.rising)
        for_moves = rho * MOVES * changing / len(columns.axes)
        for_steps = for_moves * STEPS * rising / max(changing, 1)
        self._rows, self._steps, self._moves = (
            Curator(keys.within(keys.scope, part), share, FULL_MASS)
            for part, share in (("rows", rho - for_moves), ("steps", for_steps), ("moves", for_moves - for_steps))
        )

    def learn(self, people: Learned, outcomes: Collection[int], stream: Stream) -> LearnedRows:
        """`outcomes` are slots of the `Layout`."""
        columns, given = self._columns, len(people.survey.axes)
        values, steps = self._survey()
        with_rows, surveyed = denoising.people(self._rows.steps), len(self._rows.steps)
        required = self._required(given, outcomes)
        scales = RowScales(self._rows.left, (Fraction(1),) * len(columns.axes), len(required), self._rows.left, given)
        sigma = float(scales.measure)
        move_sigma = typical_sigma(self._moves.left, len(columns.changing)) if columns.changing else sigma

        records = int(np.clip(min(RECORDS_PER_SIGMA / sigma, RECORDS_PER_PERSON) * with_rows, *RECORDS))
        simulated = _simulated_people(people, self._count_slot(people), records, stream)
        sizes = simulated[self._count_slot(people)].astype(np.int64)
        layout = Layout(
            _binned_people(people, sigma),
            _places(
                columns, sizes, people.survey.axes[self._count_slot(people)].field.domain.size - 1, with_rows, sigma
            ),
            columns,
            self._count_slot(people),
            _binned(values, sigma),
            _binned(steps, move_sigma) if steps else [],
        )
        person = layout.person_bins(simulated)
        model = _given_model(layout, person, sizes, values, with_rows, sigma)
        candidates = _candidates(layout, model, sigma, required)
        moves = move_tables(layout, with_rows, move_sigma)
        counts = RecordCounts(layout, candidates, False), RecordCounts(layout, moves, True)
        totals = self._passes.count("counting pairs of rows", counts, self._name)
        for curator, one, total in zip((self._rows, self._moves), counts, totals, strict=True):
            curator.hold(one.tables, one.sizes, total)

        if candidates:
            axes = [one.axis for one in (*layout.person, layout.places, layout.places, *layout.values)]
            for column, step in layout.steps.items():  # categories that rise are as smooth as a range is
                axes[layout.value(column)] = step.axis
            rounds = RowRounds(self._rows, model, axes, candidates, [*outcomes])
            for table in required:
                rounds.measure([candidates.index(table)], scales.of_required, pair_shares(model))
            rounds.run(scales)
        model.fit(LAST_SWEEPS)

        chain = Chain(layout, {n: Room.of(layout.values[n], step, sigma) for n, step in layout.steps.items()})
        fitter = Fitter(chain, person, sizes, records, stream)
        fitter.fit_first(_targets(layout, model))
        if moves:
            learn_moves(self._moves, moves, fitter)
        taken = [
            (self._rows.steps[:surveyed], [axis.name for axis in columns.axes]),
            (self._steps.steps, [axis.name for axis in columns.steps]),
            ([*self._rows.steps[surveyed:], *self._moves.steps], layout.names),
        ]
        return LearnedRows(chain, scales, with_rows, float(sizes.mean()), taken)

    def _count_slot(self, people: Learned) -> int:
        tables = sum(not table.is_people for table in self._passes.tables)
        return len(people.survey.axes) - tables + self._columns.place

    def _survey(self) -> tuple[Survey, Survey | None]:
        """The distribution of each column, and of the steps of each that rises."""
        columns = self._columns
        parts = [(self._rows, columns.axes, columns.all_rows, self._rows.left * SINGLES)]
        if columns.steps:
            parts.append((self._steps, columns.steps, columns.all_steps, self._steps.left))
        tallies = [Viewed(view, SingleCounts(self._keys, axes)) for _, axes, view, _ in parts]
        totals, found = self._passes.count("counting the columns of rows", tallies, self._name), []
        for (curator, axes, _, rho), tally, total in zip(parts, tallies, totals, strict=True):
            curator.hold(tally.counts.tables, tally.counts.sizes, total)
            usual = Scales.of(rho, tally.counts.sizes, 0)
            singles = tuple(scale_for(cost(one) * rho / sum(map(cost, usual.singles))) for one in usual.singles)
            found.append(first_look(curator, axes, replace(usual, singles=singles)))
        return found[0], found[1] if columns.steps else None

    def _required(self, person: int, outcomes: Collection[int]) -> list[Columns]:
        """Each outcome with every other column, but never two of the person's."""
        values = range(person + 2, person + 2 + len(self._columns.axes))
        pairs = combinations([*range(person), *values], 2)
        times = {pair: TIMES_MEASURED[len({*pair} & {*outcomes})] for pair in pairs if pair[1] in values}
        return [pair for pair in times for _ in range(times[pair])]


def _simulated_people(people: Learned, count_slot: int, records: int, stream: Stream) -> list[np.ndarray]:
    """The codes of some people from the model, all of whom have rows."""
    sampler = people.sampler()
    codes = sampler.sample(SIMULATED_PEOPLE[1], lambda _, count: stream.below(2**62, count).view(np.uint64))
    sizes = codes[count_slot].astype(np.int64)
    if not sizes.any():
        codes[count_slot] = sizes = sizes + 1
    kept = np.flatnonzero(sizes)
    enough = np.searchsorted(np.cumsum(sizes[kept]), SIMULATED_ROWS * records)
    return [column.take(kept[: max(enough, SIMULATED_PEOPLE[0])]) for column in codes]


def _binned(surveyed: Survey, sigma: float) -> list[Binned]:
    axes, counts = [one.axis for one in surveyed.singles], [one.counts for one in surveyed.estimates]
    most = most_bins(axes, counts, sigma)
    return [_in_bins(axis, one, sigma, most) for axis, one in zip(axes, counts, strict=True)]


def _in_bins(axis: Axis, counts: np.ndarray, sigma: float, most: int) -> Binned:
    fewest = axis.cells if axis.cells <= FEW_CELLS else 2
    return Binned(axis, Bins.of(axis, counts, sigma, min(most, MOST_BINS) if axis.is_range else most, fewest))


def _binned_people(people: Learned, sigma: float) -> list[Binned]:
    """The bins of the model of people, but for those of a range that has too many."""
    return [
        _in_bins(axis, estimate.counts, sigma, MOST_BINS)
        if axis.is_range and len(bins) > MOST_BINS
        else Binned(axis, bins)
        for axis, estimate, bins in zip(people.survey.axes, people.survey.estimates, people.bins, strict=True)
    ]


def _places(columns: RowColumns, sizes: np.ndarray, most: int, people: float, sigma: float) -> Binned:
    """Bins for the number of a person's rows before a row, which is distributed as the number after it is."""
    axis = whole_numbers("rows before or after", most)
    axis = replace(axis, edges=np.append(length_edges(most), most + 2))
    counts = histogram(axis.cells_of(positions(sizes)), columns.masses(sizes), axis.cells)
    bins = Bins.of(axis, counts := (counts / counts.sum() + denoising.FLOOR) * people, sigma, PLACES)
    of_cell = renumber(
        np.append(0, bins.of_cell[1:] + 1)
    )  # a first or last row is unlike the rest, however few they are
    return Binned(axis, replace(bins, of_cell=of_cell, counts=np.bincount(of_cell, counts)))


def _given_model(
    layout: Layout, person: Sequence[np.ndarray], sizes: np.ndarray, values: Survey, people: float, sigma: float
) -> Model:
    """A model in which the row's columns are unrelated, and what is given has the strongest relations of `person`."""
    records, weights = layout.given_records(person, sizes, slice(None)), layout.columns.masses(sizes)

    def counts(*table: int) -> np.ndarray:
        return (layout.counts(records, weights, [table]) / weights.sum() + denoising.FLOOR) * people

    given = [counts(slot) for slot in range(layout.given)]
    model = Model([*given, *(one.bins.counts for one in layout.values)], [])
    for slot, single in enumerate(given):
        model.anchor(slot, single, np.full(len(single), sigma**2))
    for column, (one, estimate) in enumerate(zip(layout.values, values.estimates, strict=True)):
        model.anchor(layout.value(column), one.bins.counts, np.bincount(one.bins.of_cell, estimate.variances))

    pairs = {pair: counts(*pair) for pair in combinations(range(layout.given), 2)}
    strengths = {pair: _dependence(pairs[pair].reshape(len(given[pair[0]]), -1)) for pair in pairs}
    strongest = sorted(pairs, key=lambda pair: -strengths[pair])[: GIVEN_PAIRS * layout.given]
    room = model.cells + GIVEN_CELLS
    for table in [(layout.count, layout.rows_before, layout.rows_after), *strongest]:
        if model.cells + model.growth()(table) <= room:
            model.add(table, counts(*table), (sigma / 4) ** 2, [np.ones((len(given[slot]), 1)) for slot in table])
            model.fit(1)
    model.fit(LAST_SWEEPS)
    return model


def _dependence(counts: np.ndarray) -> float:
    """The L1 distance of a two-way table's shares from those of unrelated columns."""
    shares = counts / counts.sum()
    return float(np.abs(shares - np.outer(shares.sum(axis=1), shares.sum(axis=0))).sum())


def _is_drawable(layout: Layout, table: Columns) -> bool:
    """Whether the table holds a column of the row. A constant column cannot depend on the row's place."""
    courses = [layout.columns.courses[slot - layout.given] for slot in table if slot >= layout.given]
    has_place = layout.rows_before in table or layout.rows_after in table
    return bool(courses) and not (has_place and all(course is Course.CONSTANT for course in courses))


def _candidates(layout: Layout, model: Model, sigma: float, required: Sequence[Columns]) -> list[Columns]:
    singles = [model.counts((slot,)) for slot in range(len(model.sizes))]
    lists = [layout.value(column) for column, one in enumerate(layout.values) if not one.axis.is_range]
    tables = [table for table in worth_counting(singles, sigma, required, lists) if _is_drawable(layout, table)]
    triples = sorted((table for table in tables if len(table) == 3), key=layout.size)
    return [*(table for table in tables if len(table) == 2), *triples[:MAX_TRIPLES]]


def _targets(layout: Layout, model: Model) -> list[Target]:
    """For each column, its tables with what is drawn before it: the strongest that the model implies, then those that
    were measured.
    """
    pairs, starts = pair_shares(model), np.cumsum([0, *model.sizes])
    targets, known = [], list(range(layout.given))
    for column in layout.columns.order:
        slot = layout.value(column)
        measured = [table for table in model.measured if slot in table and {*table} <= {slot, *known}]
        implied = {
            other: pairs[starts[slot] : starts[slot + 1], starts[other] : starts[other + 1]]
            for other in known
            if _is_drawable(layout, (other, slot)) and not any(other in table for table in measured)
        }
        for other in sorted(implied, key=lambda other: -_dependence(implied[other]))[:IMPLIED_PAIRS]:
            targets.append(Target(column, (other,), slot, implied[other]))
        for table in sorted(measured, key=len):
            counts = model.counts(table).reshape([model.sizes[one] for one in table])
            counts = np.moveaxis(counts, table.index(slot), 0).reshape(model.sizes[slot], -1)
            targets.append(Target(column, tuple(one for one in table if one != slot), slot, counts))
        known.append(slot)
    return targets
