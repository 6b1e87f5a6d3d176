"""The plan of an aggregate: which totals get noise, and how much.

Two tables are neighbours if one is the other with all rows of one person added. After bounding, a person stands in at
most n groups and weighs at most r rows in each, so a total of rows has sensitivity n·r.

A row's value x in [low, high] is split into (x - low, high - x, 0), or (0, 0, high - low) if it is missing. The three
always add up to the width of the range, so together they have the sensitivity of one centred sum, n·r·width, yet
count, sum and mean all follow from their totals. Dividing ε among the three figures would cost twice the variance or
more (compare Kulesza, Suresh and Wang, "Mean estimation in the add-remove model of differential privacy", 2024).

For a variance, the width is split among four quadratic B-splines of x in place of the first two parts. They too add up
to the width, and both x and x² are weighted sums of them.

With a survey weight w in a range up to W, a row counts as the fraction w / W of a row in every total but the number of
people. It thus moves them no more than an unweighted row would, and counts and sums are multiplied by W afterwards.
"""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anonlib.policy import Column, Grid
from anonlib.privacy.noise import Share
from anonlib.reports.manifests import AggregateNoise, AggregateSelection

MAX_GROUPS = 5_000_000  # the last reducer holds them all
MASS_PER_ROW = 2**24  # a row's mass is w / W in fixed point; this is the mass of a row with the highest weight
# Let u = (x - low) / width. The parts of a split, times these coefficients, add up to u · width; and times
# SPLINE_SQUARES, to u² · width.
LINEAR_PARTS = (1.0, 0.0)
SPLINE_PARTS = (1.0, 0.75, 0.25, 0.0)
SPLINE_SQUARES = (1.0, 0.5, 0.0, 0.0)


@dataclass(frozen=True)
class Measure:
    """A column to add up. Its values are counted as whole ticks of 10 ** -places, starting at `origin`."""

    column: Column
    grid: Grid
    sum: bool
    mean: bool
    totals: int  # how many of the split's totals get noise; 1 is the plain sum, from origin 0
    origin: Decimal
    places: int
    width: int  # the most ticks that a value lies from the origin
    share: Share
    clamped: Share | None  # for the count of values outside the range; a rate has none
    variance: bool = False
    code: int | None = None  # for a rate: a row's value is 1 if it has this code, else 0

    @property
    def tick(self) -> float:
        return 10.0**-self.places

    @property
    def parts(self) -> tuple[float, ...]:
        """The coefficient of each part in the split of a value that is not missing."""
        return SPLINE_PARTS if self.variance else LINEAR_PARTS


@dataclass(frozen=True)
class Histogram:
    """A column whose quantiles are wanted. Its values are counted in bins of its range."""

    column: Column
    grid: Grid
    most_bins: int
    fractions: tuple[Decimal, ...]  # of the quantiles, in rising order
    epsilon: Fraction  # of each quantile

    @cached_property
    def edges(self) -> np.ndarray:
        """Bin i has the codes from edges[i] to below edges[i + 1]."""
        return self.grid.edges(self.most_bins)

    @property
    def bins(self) -> int:
        return len(self.edges) - 1


class Output(NamedTuple):
    """A figure of the result, which has a column for its value and one for each end of its interval."""

    name: str
    kind: str  # count, sum, mean, variance or quantile
    source: int = 0  # the index of its measure or histogram in the plan
    fraction: int = 0  # for a quantile, its index in the histogram's fractions


@dataclass(frozen=True)
class NoisePlan:
    """Everything that decides an aggregate's noise and the form of its result.

    Its repr keys the noise. So renaming or reordering a field here, or in a class that it holds, changes the results
    under a fixed key.
    """

    by: tuple[Column, ...]
    count: bool
    measures: tuple[Measure, ...]
    epsilon: Decimal
    delta: Decimal
    groups_per_person: int
    rows_per_group: int
    max_groups: int | None
    people: Share | None  # for the number of people, if a threshold or `min_count` needs it
    is_thresholded: bool  # whether the groups come from the data
    min_count: int | None
    weight: Column | None  # the survey weight
    rows: Share | None  # for the count, if there is no measure from which it follows
    outputs: tuple[Output, ...]
    histograms: tuple[Histogram, ...]
    totals: bool  # whether the result has margins
    choices: dict[str, Fraction]  # the ε of each bound that is `auto`
    # These change what is shown, and not what is measured, so they are no part of the label:
    known_others: tuple[str, ...] = field(default=(), repr=False)  # columns whose `other` is known to hold people
    shows_clamped: tuple[int, ...] = field(default=(), repr=False)  # the measures that get a column `clamped_…`

    @property
    def label(self) -> str:
        """Text that differs between any two plans, which keys the noise."""
        return repr(self)

    @property
    def used(self) -> tuple[Column, ...]:
        """The columns that the plan reads."""
        valued = *(one.column for one in self.measures), *(one.column for one in self.histograms)
        return *self.by, *valued, *filter(None, [self.weight])

    @property
    def top_weight(self) -> float:
        """How many people of the population a whole row stands for."""
        return float(self.weight.domain.high) if self.weight and isinstance(self.weight.domain, Grid) else 1.0

    @property
    def coded(self) -> tuple[Column, ...]:
        """The `by` columns that have a domain."""
        return tuple(column for column in self.by if column.domain)

    @property
    def uncoded(self) -> tuple[Column, ...]:
        """The `by` columns that have no domain, and travel as text."""
        return tuple(column for column in self.by if not column.domain)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(outcomes, self.coded))

    @property
    def codes(self) -> int:
        """How many groups the columns with a domain make."""
        return math.prod(self.shape)

    @property
    def slots(self) -> int:
        """How many records a group can have: one for its totals, and one for each bin."""
        return 1 + sum(histogram.bins for histogram in self.histograms)

    @property
    def threshold(self) -> int | None:
        """The noisy number of people that a group needs to be released, if the groups come from the data.

        A group that exists only because of one person must stay hidden. One person creates at most n such groups, so
        each may pass with probability δ / n. Gaussian noise needs half of δ for itself, which leaves δ / 2n.
        """
        if self.people is None or not self.is_thresholded:
            return None
        count_of_one_person = self.people.sensitivity // self.groups_per_person
        parts_of_delta = self.groups_per_person * (2 if self.people.rho else 1)
        return count_of_one_person + self.people.tail_start(math.log(self.delta) - math.log(parts_of_delta))

    @property
    def header(self) -> list[str]:
        ends = [output.name + end for output in self.outputs for end in ("", "_low", "_high")]
        clamped = [f"clamped_{self.measures[place].column.name}" for place in self.shows_clamped]
        return [column.name for column in self.by] + ends + clamped

    def describe_noise(self) -> list[AggregateNoise]:
        """The manifest's entry for each noisy total. Only privately chosen bounds depend on the data."""
        entries = []
        if self.people:
            entries.append(self.people.describe("people"))
        if self.rows:
            entries.append(self.rows.describe("rows", self.top_weight / MASS_PER_ROW if self.weight else 1))
        entries += [one.share.describe(one.column.name, one.tick * self.top_weight) for one in self.measures]
        entries += [one.clamped.describe(f"clamped {one.column.name}") for one in self.measures if one.clamped]
        return entries

    def describe_selections(self) -> list[AggregateSelection]:
        """The manifest's entry for each choice by permute-and-flip: the `auto` bounds, then the quantiles."""
        epsilons = list(self.choices.items())
        for histogram in self.histograms:
            epsilons += [(f"{histogram.column.name} at {q}", histogram.epsilon) for q in histogram.fractions]
        return [{"of": of, "epsilon": float(epsilon)} for of, epsilon in epsilons]


def outcomes(column: Column) -> int:
    """How many groups a column with a domain makes; with `blank`, missing is one of them."""
    assert column.domain is not None
    return column.domain.size + column.blank
