"""From a curator's noisy answers to a model: single columns, their bins, then rounds of select, measure and fit."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from anonlib.errors import PolicyError
from anonlib.privacy.zcdp import cost, scale_for
from anonlib.synthesis import denoising, tree, trends
from anonlib.synthesis.accounting import Scales
from anonlib.synthesis.axes import Axis
from anonlib.synthesis.bins import Bins, most_bins
from anonlib.synthesis.candidates import Expectations, worth_counting
from anonlib.synthesis.columns import Count, Survey, closer_look, first_look
from anonlib.synthesis.counting import CrossCounts
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.model import MAX_CELLS, Model
from anonlib.synthesis.order import Pair, difference_of
from anonlib.synthesis.pairs import pair_shares
from anonlib.synthesis.sampling import Sampler
from anonlib.synthesis.values import Ordering
from anonlib.util.arguments import Argument

MODEL_CELLS = 400_000  # what the rounds may add to the model. Each frees an equal part, so that none is starved
MAX_OUTCOME_CELLS = MAX_CELLS // 2  # of the model with the tables of all outcomes, which form one clique
ORDER_CELLS = 150_000  # what the orders between columns may add
NOISE_LEFT = 0.5  # of σ: about a cell's error after it is measured and shrunk, if it was σ before
COLUMNS_PER_PICK = 10  # for so many columns, one more table is selected before the model is fitted again
MANY_CODES, SHORT_LIST = 30, 3  # bins
TABLES_PER_CODE, ROUNDS_PER_CODE_TABLE = 2, 4  # such a table gets the budget of several rounds, to show its empty cells
SWEEPS, LAST_SWEEPS, COPY_SWEEPS = 2, 30, 20


@dataclass(frozen=True)
class Learned:
    model: Model
    bins: list[Bins]
    survey: Survey

    def sampler(self) -> Sampler:
        survey = self.survey
        return Sampler(
            survey.axes, self.model, self.bins, Ordering(survey.axes, self.bins, survey.order, survey.loose_order)
        )

    def perturbed(self, random: np.random.Generator) -> "Learned":
        """Another result that the same noisy answers allow. It asks the curator nothing, so it costs no privacy."""
        estimates = [single.estimate(self.model.people, random) for single in self.survey.singles]
        bins = [one.with_counts(estimate.counts) for one, estimate in zip(self.bins, estimates, strict=True)]
        model = self.model.perturbed([one.counts for one in bins], random)
        model.fit(COPY_SWEEPS)
        return replace(self, model=model, bins=bins)


def learn(
    curator: Curator,
    axes: Sequence[Axis],
    scales: Scales,
    required: Sequence[Columns],
    count: Count,
    order: Sequence[Sequence[int]] = (),
    outcomes: Sequence[int] = (),
) -> Learned:
    """`curator` must hold the `SingleCounts`. The `required` tables are measured whatever the data.

    `order` lists the chains of columns that are known to rise.
    """
    survey = closer_look(curator, first_look(curator, axes, scales), scales, count, order, outcomes)
    scales = scales.within(curator.left, survey.people)
    learned, sigma = independent(survey, scales), float(scales.measure)
    axes, model, bins = survey.axes, learned.model, learned.bins
    if required and model.cells + model.growth(required)(required[0]) > MAX_OUTCOME_CELLS:
        raise PolicyError(f"{Argument('outcome')} names more columns than can be crossed with all others. Name fewer.")
    lists = {column for column, axis in enumerate(axes) if not axis.is_range}
    # A difference is crossed with its other column, or their sum would not be distributed as it should.
    based = [tuple(sorted((gap.low, gap.high))) for axis in axes if (gap := axis.difference)]
    if candidates := worth_counting([one.counts for one in bins], sigma, [*required, *based], lists):
        rounds, pairs = Rounds(curator, model, axes, candidates, outcomes), pair_shares(model)
        count(CrossCounts(axes, [one.of_cell for one in bins], candidates))
        for table in range(len(required)):
            rounds.measure([table], scales.of_required, pairs)
        rounds.measure([candidates.index(columns) for columns in based], scales.measure, pairs)
        rounds.run(scales, done=len(based) + rounds.for_codes(scales, (scales.rounds - len(based)) // 4))
    model.fit(LAST_SWEEPS)
    return learned


def independent(survey: Survey, scales: Scales) -> Learned:
    """Bins, and a model in which the columns are as unrelated as the `never` rules and their order allow."""
    axes, counts, sigma = survey.axes, [estimate.counts for estimate in survey.estimates], float(scales.measure)
    most = most_bins(axes, counts, sigma)
    bins = [Bins.of(axis, one, sigma, most) for axis, one in zip(axes, counts, strict=True)]
    sizes, possible = [*map(len, bins)], []
    for rule in sorted({rule for axis in axes for rule in axis.banned}):
        columns = tuple(column for column, axis in enumerate(axes) if rule in axis.banned)
        if tree.cells_in(sizes, [columns]) > MAX_CELLS:
            raise PolicyError(f"Rule {rule + 1} of [synth] never names too many columns. Shorten it.")
        marks = [bins[column].marked(axes[column].banned[rule]) for column in columns]
        possible.append((columns, ~reduce(np.logical_and.outer, marks)))

    def cells_with(*more: Columns) -> int:
        return tree.cells_in(sizes, tree.cliques_of(sizes, [*(columns for columns, _ in possible), *more]))

    room = min(cells_with() + ORDER_CELLS, MAX_CELLS)
    for pair in survey.order:  # an order for which there is no room is restored in the rows
        if not any(axes[column].difference for column in pair) and cells_with(columns := tuple(sorted(pair))) <= room:
            in_order = _in_order(axes, bins, pair)
            possible.append((columns, in_order if pair == columns else in_order.T))

    model = Model([one.counts for one in bins], possible)
    for column, (one, estimate) in enumerate(zip(bins, survey.estimates, strict=True)):
        model.anchor(column, one.counts, np.bincount(one.of_cell, estimate.variances))
    model.fit(LAST_SWEEPS if possible else 0)
    return Learned(model, bins, survey)


def _in_order(axes: Sequence[Axis], bins: Sequence[Bins], pair: Pair) -> np.ndarray:
    """For each bin of the low column and each of the high one, whether a row in both can be in order."""
    lowest, highest = bins[pair.low].spans(axes[pair.low])[0], bins[pair.high].spans(axes[pair.high])[1]
    difference = replace(difference_of(axes, *pair), low=0, high=1)
    gaps, has_both = difference.gaps([lowest[:, None], highest])
    return ~has_both | (gaps >= 0)


class Rounds:
    def __init__(
        self,
        curator: Curator,
        model: Model,
        axes: Sequence[Axis],
        candidates: Sequence[Columns],
        outcomes: Sequence[int],
    ) -> None:
        self.outcomes = frozenset(outcomes)
        self.curator, self.model, self.axes, self.candidates = curator, model, axes, candidates
        self.expectations = Expectations(model.sizes, candidates)

    def run(self, scales: Scales, done: int = 0) -> None:
        """Each round selects a table and measures it. On a wide table, several rounds share one look at the model."""
        first, picks = self.model.cells, max(len(self.axes) // COLUMNS_PER_PICK, 1)
        while done < scales.rounds:
            rounds = min(picks, scales.rounds - done)
            room = first + MODEL_CELLS * (done + rounds) // scales.rounds - self.model.cells
            pairs = pair_shares(self.model)
            selected = self._select(rounds, room, scales, pairs)
            self.measure(selected, scales.measure, pairs)
            done += max(len(selected), 1)

    def for_codes(self, scales: Scales, most: int) -> int:
        """Cross each column of many codes with the short lists that it depends on most. Returns the rounds spent.

        Such a table has too many cells to win a round, yet it shows which codes a sex or a status rules out. The
        rounds are about `most` at the most.
        """
        sizes, done = self.model.sizes, 0
        coded = [column for column, axis in enumerate(self.axes) if axis.hierarchy and sizes[column] >= MANY_CODES]
        for column in (coded * TABLES_PER_CODE)[: round(most / ROUNDS_PER_CODE_TABLE)]:
            short = {tuple(sorted((column, other))) for other, size in enumerate(sizes) if size <= SHORT_LIST}
            pairs = pair_shares(self.model)
            selected = self._select(1, MODEL_CELLS, scales, pairs, among=short - self.model.measured.keys())
            self.measure(selected, scale_for(cost(scales.measure) * ROUNDS_PER_CODE_TABLE), pairs)
            done += len(selected) * ROUNDS_PER_CODE_TABLE
        return done

    def measure(self, tables: Sequence[int], sigma: Fraction, pairs: np.ndarray) -> None:
        if not tables:
            return
        self.model.make_room([self.candidates[table] for table in tables])
        answers = [self.curator.measure(table, sigma) for table in tables]
        self.model.people = denoising.people(self.curator.steps)
        for table, noisy in zip(tables, answers, strict=True):
            columns = self.candidates[table]
            traits = [trends.traits(pairs, self.model.sizes, one, self.axes[one].is_range) for one in columns]
            coded = [place for place, column in enumerate(columns) if self.axes[column].hierarchy]
            self.model.add(
                columns, noisy.astype(float), float(sigma) ** 2, traits, coded, not self.outcomes.isdisjoint(columns)
            )
        self.model.fit(SWEEPS)

    def error_left(self, expected: np.ndarray, sigma: float) -> np.ndarray:
        """The error that measuring would leave in each cell. Noise in a nearly empty cell is mostly fitted away."""
        return np.minimum(NOISE_LEFT * sigma, expected + 0.5)

    def _select(
        self, rounds: int, room: int, scales: Scales, pairs: np.ndarray, among: Set[Columns] | None = None
    ) -> list[int]:
        """Up to so many tables that the model fits badly, and that add at most `room` cells to it.

        Each has at most one column of those before it, since measuring them may mend a table with two.
        """
        expected = self.expectations.of(self.model, pairs)
        penalties = np.add.reduceat(self.error_left(expected, float(scales.measure)), self.expectations.starts[:-1])
        selected: list[int] = []
        taken: set[int] = set()
        alone = together = self.model.growth()

        def fits(table: int) -> bool:
            """Working out a growth is slow. That of the table alone is remembered, and rules most tables out."""
            columns = self.candidates[table]
            if len(taken.intersection(columns)) > 1 or (among is not None and columns not in among):
                return False
            return self.model.holds(columns) or (alone(columns) <= room and together(columns) <= room)

        while len(selected) < rounds and any(map(fits, range(len(self.candidates)))):
            selected.append(self.curator.select(expected, penalties, scales.select, fits))
            taken.update(self.candidates[selected[-1]])
            together = self.model.growth([self.candidates[table] for table in selected])
        return selected
