"""What an analyst asks for, and the plan that answers it: which totals get noise, and how much.

Two tables are neighbours if one is the other with all rows of one person added. After bounding, a person stands in at
most n groups and weighs at most r rows in each, so a total of rows has sensitivity n·r.

A row's value x in [low, high] is split into (x - low, high - x, 0), or (0, 0, high - low) if it is missing. The three
always add up to the width of the range, so together they have the sensitivity of one centred sum, n·r·width, yet
count, sum and mean all follow from their totals. Dividing ε among the three figures would cost twice the variance or
more (compare Kulesza, Suresh and Wang, "Mean estimation in the add-remove model of differential privacy", 2024).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from anonlib.aggregation import noise
from anonlib.errors import PolicyError
from anonlib.policy import Names, Policy
from anonlib.privacy import ledger, samplers
from anonlib.schema import Column, Grid
from anonlib.schema.section import Section, is_number
from anonlib.util.arguments import Argument

MAX_GROUPS = 5_000_000  # the last reducer holds them all
MAX_TICKS = 10**9  # in a column's range, so that one row's value fits 31 bits
MAX_SPREAD = 10**9  # the largest scale of noise on a count


@dataclass(frozen=True)
class AggregateQuery:
    """The analyst's options, as given."""

    epsilon: float
    by: Names = ()
    count: bool = False
    sum: Names = ()
    mean: Names = ()
    delta: float | None = None
    groups_per_person: int = 1
    rows_per_group: int = 1
    max_groups: int | None = None


@dataclass(frozen=True)
class Share:
    """A share of ε, spent on totals whose L1 sensitivity to one person is `sensitivity`."""

    epsilon: Fraction
    sensitivity: int

    @property
    def scale(self) -> Fraction:
        return samplers.usable(self.sensitivity / self.epsilon)

    def describe(self, of: str, unit: float = 1) -> dict[str, Any]:
        return {
            "of": of,
            "epsilon": float(self.epsilon),
            "sensitivity": self.sensitivity * unit,
            "scale": float(self.scale) * unit,
            "unit": unit,
        }


@dataclass(frozen=True)
class Measure:
    """A column to add up. Its values are counted in whole ticks of 10 ** -places from `origin`."""

    column: Column
    grid: Grid
    sum: bool
    mean: bool
    totals: int  # how many of the split's three totals get noise; 1 is the plain sum, from origin 0
    origin: Decimal
    places: int
    width: int  # the most ticks that a value lies from the origin
    share: Share

    @property
    def tick(self) -> float:
        return 10.0**-self.places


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
    people: Share | None  # for the threshold, where groups are not public
    rows: Share | None  # for the count, where it follows from nothing else

    @property
    def label(self) -> str:
        """Text that differs between any two plans. It keys the noise, so a change to it changes keyed results."""
        return "Plan" + repr(self).removeprefix(type(self).__name__)

    @property
    def used(self) -> tuple[Column, ...]:
        return *self.by, *(measure.column for measure in self.measures)

    @property
    def coded(self) -> tuple[Column, ...]:
        return tuple(column for column in self.by if column.domain)

    @property
    def uncoded(self) -> tuple[Column, ...]:
        return tuple(column for column in self.by if not column.domain)

    @property
    def codes(self) -> int:
        """How many groups the columns with a domain make."""
        return math.prod(map(outcomes, self.coded))

    @property
    def threshold(self) -> int | None:
        """The noisy number of people that a group needs. One person brings at most n new groups into being, and
        each passes with probability at most δ / n."""
        if self.people is None:
            return None
        alone = self.people.sensitivity // self.groups_per_person
        return alone + noise.tail_start(self.people.scale, math.log(self.delta) - math.log(self.groups_per_person))

    @property
    def header(self) -> list[str]:
        figures = ["count"] * self.count
        figures += [f"sum_{measure.column.name}" for measure in self.measures if measure.sum]
        figures += [f"mean_{measure.column.name}" for measure in self.measures if measure.mean]
        ends = [figure + end for figure in figures for end in ("", "_low", "_high")]
        return [column.name for column in self.by] + ends

    def describe(self) -> dict[str, Any]:
        """The plan, for the manifest. It depends on the policy and the query alone."""
        shares = [share.describe(of) for of, share in (("people", self.people), ("rows", self.rows)) if share]
        return {
            "by": [column.name for column in self.by],
            "epsilon": float(self.epsilon),
            "delta": float(self.delta),
            "neighbours": "add or remove all rows of one person",
            "groups_per_person": self.groups_per_person,
            "rows_per_group": self.rows_per_group,
            "max_groups": self.max_groups,
            "threshold": self.threshold,
            "mechanism": "discrete Laplace",
            "noise": shares + [measure.share.describe(measure.column.name, measure.tick) for measure in self.measures],
            "confidence": 1 - noise.MISS,
        }


def outcomes(column: Column) -> int:
    """How many groups a column with a domain makes; with `blank`, missing is one of them."""
    assert column.domain is not None
    return column.domain.size + column.blank


def make_plan(policy: Policy, query: AggregateQuery) -> NoisePlan:
    """Validate `query`, and divide its ε."""
    _check_numbers(query)
    by, summed, averaged = (_columns(policy, names) for names in (query.by, query.sum, query.mean))
    valued = list(dict.fromkeys(summed + averaged))
    count = bool(query.count) or not valued
    groups, rows = query.groups_per_person, query.rows_per_group
    heads = groups if policy.id else groups * rows  # with no id, each of a person's rows passes for a person
    thresholded = _needs_threshold(by, query.delta)
    needs_count = (count and rows > 1) if thresholded else (count or query.max_groups is not None)

    epsilon = Fraction(ledger.exact(query.epsilon))
    people = Share(epsilon / 2 if valued or needs_count else epsilon, heads) if thresholded else None
    each = (epsilon - (people.epsilon if people else 0)) / max(len(valued), 1) or epsilon
    if groups * rows / each > MAX_SPREAD:
        raise PolicyError("The noise would drown any table. Raise epsilon, or lower the bounds on each person.")
    plan = NoisePlan(
        by=by,
        count=count,
        measures=tuple(
            _measure(column, column in summed, column in averaged, needs_count, each, groups * rows)
            for column in valued
        ),
        epsilon=ledger.exact(query.epsilon),
        delta=ledger.exact(query.delta if query.delta and thresholded else 0),
        groups_per_person=groups,
        rows_per_group=rows,
        max_groups=query.max_groups,
        people=people,
        rows=Share(each, groups * rows) if needs_count and not valued else None,
    )
    if twice := [name for name in plan.header if plan.header.count(name) > 1]:
        raise PolicyError(f'The result would have two columns named "{twice[0]}". Rename the one in the input.')
    return plan


def _check_numbers(query: AggregateQuery) -> None:
    options = Section("The aggregate", vars(query))
    if options.positive("epsilon") is None:
        raise options.error("set epsilon, the privacy loss that it may cost.")
    if query.delta is not None and not (is_number(query.delta) and 0 <= query.delta < 1):
        raise options.error("delta must be below 1 and not negative; a usual value is 1e-8.")
    for name in ("groups_per_person", "rows_per_group"):
        if options.whole(name) is None:
            raise options.error(f"set {name}.")
    options.whole("max_groups")


def _columns(policy: Policy, names: Names) -> tuple[Column, ...]:
    columns = tuple(dict.fromkeys(policy.named(names)))
    if policy.id is not None and policy.id in columns:
        raise PolicyError(f'"{policy.id.name}" names the person, so it can be neither grouped by nor added up.')
    return columns


def _needs_threshold(by: Sequence[Column], delta: float | None) -> bool:
    codes = math.prod(outcomes(column) for column in by if column.domain)
    unlisted = [column.name for column in by if not column.domain]
    if codes >= 2**63:
        raise PolicyError(
            f"The domains of the {Argument('by')} columns make more than 2^63 groups. Group by fewer columns."
        )
    if unlisted and not delta:
        raise PolicyError(
            f'The policy gives "{unlisted[0]}" no range, values or hierarchy, so its groups would come from the data. '
            f"List them, or pass {Argument('delta')} (such as 1e-8) to release only groups with enough people."
        )
    if codes > MAX_GROUPS and not delta:
        raise PolicyError(
            f"The {Argument('by')} columns make {codes:,} groups, and at most {MAX_GROUPS:,} can be released. "
            f"Group by fewer "
            f"columns, or pass {Argument('delta')} (such as 1e-8) to release only groups with enough people."
        )
    return bool(unlisted) or codes > MAX_GROUPS


def _measure(column: Column, summed: bool, averaged: bool, counted: bool, epsilon: Fraction, rows: int) -> Measure:
    """The noise plan for one column. `rows` is the most that a person adds; with `counted` it also gives the count."""
    grid = column.domain
    if not isinstance(grid, Grid) or grid.is_date:
        raise PolicyError(f'A sum or mean of "{column.name}" needs numbers: set range = [min, max] in the policy.')
    totals = 3 if counted else 2 if averaged else 1
    origin = grid.low if totals > 1 else Decimal(0)
    span = max(abs(grid.high - origin), abs(grid.low - origin))
    most = min(MAX_TICKS, math.floor(samplers.MAX_SCALE * epsilon / rows))
    places = (most / span).adjusted()
    width = math.ceil(span.scaleb(places))
    return Measure(column, grid, summed, averaged, totals, origin, places, width, Share(epsilon, rows * width))
