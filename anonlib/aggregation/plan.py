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
from typing import Any, NamedTuple

import numpy as np

from anonlib.policy import Column, Grid
from anonlib.privacy.noise import MISS, Share

MAX_GROUPS = 5_000_000  # the last reducer holds them all
MASS = 2**24  # the fixed-point weight of a row whose survey weight is the highest of its range
# With u = (x - low) / width, the parts of a split, weighted by these, add up to u and to u².
LINE = (1.0, 0.0)
SPLINES, SPLINE_SQUARES = (1.0, 0.75, 0.25, 0.0), (1.0, 0.5, 0.0, 0.0)


@dataclass(frozen=True)
class Measure:
    """A column to add up. Its values are counted in whole ticks of 10 ** -places from `origin`."""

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
        """The split of a value that is not missing."""
        return SPLINES if self.variance else LINE


@dataclass(frozen=True)
class Histogram:
    """A column whose quantiles are wanted. Its values are weighed in bins of its range."""

    column: Column
    grid: Grid
    most_bins: int
    fractions: tuple[Decimal, ...]  # rising
    epsilon: Fraction  # of each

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
    source: int = 0  # the place of its measure or histogram
    fraction: int = 0  # the place of a quantile among the histogram's


@dataclass(frozen=True)
class NoisePlan:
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
    rows: Share | None  # for the count, where it follows from nothing else
    outputs: tuple[Output, ...]
    histograms: tuple[Histogram, ...]
    totals: bool  # whether the result has margins
    choices: dict[str, Fraction]  # the ε of each bound that is `auto`
    # These change what is shown, and not what is measured, so they are no part of the label:
    known_others: tuple[str, ...] = field(default=(), repr=False)  # columns whose `other` is known to hold people
    shows_clamped: tuple[int, ...] = field(default=(), repr=False)  # the measures that get a column `clamped_…`

    @property
    def label(self) -> str:
        """Text that differs between any two plans. It keys the noise, so a change to it changes keyed results."""
        return repr(self)

    @property
    def used(self) -> tuple[Column, ...]:
        valued = *(one.column for one in self.measures), *(one.column for one in self.histograms)
        return *self.by, *valued, *filter(None, [self.weight])

    @property
    def top_weight(self) -> float:
        """How many people of the population a whole row stands for."""
        return float(self.weight.domain.high) if self.weight and isinstance(self.weight.domain, Grid) else 1.0

    @property
    def coded(self) -> tuple[Column, ...]:
        return tuple(column for column in self.by if column.domain)

    @property
    def uncoded(self) -> tuple[Column, ...]:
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
        """The noisy number of people that a group needs. One person brings at most n new groups into being, and
        each passes with probability at most δ / n. Gaussian noise takes half of δ for itself."""
        if self.people is None or not self.is_thresholded:
            return None
        alone = self.people.sensitivity // self.groups_per_person
        chances = self.groups_per_person * (2 if self.people.rho else 1)
        return alone + self.people.tail_start(math.log(self.delta) - math.log(chances))

    @property
    def header(self) -> list[str]:
        ends = [output.name + end for output in self.outputs for end in ("", "_low", "_high")]
        clamped = [f"clamped_{self.measures[place].column.name}" for place in self.shows_clamped]
        return [column.name for column in self.by] + ends + clamped

    def describe(self) -> dict[str, Any]:
        """The plan, for the manifest. It depends on the policy, the query and privately chosen bounds alone."""
        shares = [self.people.describe("people")] if self.people else []
        shares += [self.rows.describe("rows", self.top_weight / MASS if self.weight else 1)] if self.rows else []
        shares += [one.share.describe(one.column.name, one.tick * self.top_weight) for one in self.measures]
        shares += [one.clamped.describe(f"clamped {one.column.name}") for one in self.measures if one.clamped]
        choices = [
            *self.choices.items(),
            *((f"{one.column.name} at {share}", one.epsilon) for one in self.histograms for share in one.fractions),
        ]
        return {
            "by": [column.name for column in self.by],
            "totals": self.totals,
            "epsilon": float(self.epsilon),
            "neighbours": "add or remove all rows of one person",
            "groups_per_person": self.groups_per_person,
            "rows_per_group": self.rows_per_group,
            "max_groups": self.max_groups,
            "min_count": self.min_count,
            "survey_weight": self.weight.name if self.weight else None,
            "threshold": self.threshold,
            "mechanism": shares[0]["mechanism"] if shares else "permute-and-flip",
            "noise": shares,
            "selections": [{"of": of, "epsilon": float(epsilon)} for of, epsilon in choices],
            "confidence": 1 - MISS,
        }


def outcomes(column: Column) -> int:
    """How many groups a column with a domain makes; with `blank`, missing is one of them."""
    assert column.domain is not None
    return column.domain.size + column.blank
