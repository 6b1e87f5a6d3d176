"""From a query to its plan: check that it can be answered, and divide ε among its figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from anonlib.aggregation import margins
from anonlib.aggregation import query as queries
from anonlib.aggregation.plan import (
    LINEAR_PARTS,
    MASS_PER_ROW,
    MAX_GROUPS,
    SPLINE_PARTS,
    Histogram,
    Measure,
    NoisePlan,
    Output,
    outcomes,
)
from anonlib.aggregation.query import BOUNDS, AggregateOptions
from anonlib.domains import Allowance
from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.privacy import ledger, samplers, zcdp
from anonlib.privacy.noise import Share
from anonlib.util.arguments import Argument

MAX_TICKS = 10**9  # in a column's range, so that one row's value fits 31 bits
MAX_COUNT_SCALE = 10**9  # the largest scale of noise on a count
MAX_WEIGHTED_COUNT_SCALE = MAX_COUNT_SCALE // 16  # weighted counts are in finer units, which must still fit the sampler
AUTO_BOUNDS_SHARE = Fraction(1, 10)  # of ε, for choosing the bounds that are `auto`
CLAMPED_COUNT_SHARE = Fraction(1, 25)  # of a column's ε, for the count of values outside its range
ASSUMED_UNLISTED_GROUPS = 100  # the number of groups that the columns with no domain are assumed to make
ALL_BINS = 2**18  # of a histogram, in all groups together
FEWEST_BINS, MOST_BINS = 2**8, 2**16  # of a histogram, in each group
YES_OR_NO = Grid(Decimal(0), Decimal(1))  # a rate is the mean of a value in this range


class _Request:
    """The figures that a query asks for, with their columns looked up in the policy."""

    def __init__(self, policy: Policy, query: AggregateOptions) -> None:
        self.by = queries.columns(policy, query.by)
        self.summed = queries.columns(policy, query.sum)
        self.averaged = queries.columns(policy, query.mean)
        self.with_variance = queries.columns(policy, query.variance)
        self.added_up = list(dict.fromkeys(self.summed + self.averaged + self.with_variance))
        self.rates = list(queries.rates(policy, query))
        self.quantiles = list(queries.quantiles(policy, query))
        self.fractions = {
            column: sorted({fraction for _, other, fraction in self.quantiles if other == column})
            for _, column, _ in self.quantiles
        }
        self.measure_count = len(self.added_up) + len(self.rates)
        self.quantile_count = sum(map(len, self.fractions.values()))
        self.count = bool(query.count) or not (self.measure_count or self.quantile_count)

    def outputs(self) -> Iterator[Output]:
        """The figures of the result, in the order of its columns."""
        if self.count:
            yield Output("count", "count")
        for kind, columns in (("sum", self.summed), ("mean", self.averaged), ("variance", self.with_variance)):
            for place, column in enumerate(self.added_up):
                if column in columns:
                    yield Output(f"{kind}_{column.name}", kind, place)
        for name, column, fraction in self.quantiles:
            yield Output(name, "quantile", list(self.fractions).index(column), self.fractions[column].index(fraction))
        for place, (name, _, _) in enumerate(self.rates, len(self.added_up)):
            yield Output(name, "mean", place)


@dataclass(frozen=True)
class _Budget:
    """How ε is divided among the mechanisms. They compose sequentially, so their parts add up to at most the whole."""

    groups_per_person: int
    rows_per_person: int  # n·r, the most that one person weighs in all groups together
    per_figure: Fraction  # each measure, each quantile, or the count of rows
    for_noise: Fraction  # all parts that buy additive noise, which is all but the quantiles'
    rho: Fraction | None  # what `for_noise` is worth under zCDP, if the noise is Gaussian

    def share(self, epsilon: Fraction, sensitivity: int) -> Share:
        """The noise that `epsilon` buys. Gaussian noise gets the same fraction of ρ as `epsilon` is of `for_noise`."""
        rho = self.rho and self.rho * epsilon / self.for_noise
        return Share(epsilon, sensitivity, rho, self.groups_per_person)


def make_plan(
    policy: Policy,
    query: AggregateOptions,
    for_domains: Allowance | None = None,
    chosen_bounds: Mapping[str, int] | None = None,
) -> NoisePlan:
    """Plan how to spend the ε and δ that `for_domains` leaves.

    A bound that is `auto` is taken from `chosen_bounds`, and counts as 1 until it has been chosen.
    """
    query = query.with_default_bounds(policy)
    request, weight = _Request(policy, query), policy.survey_weight
    groups, rows = _bounds(policy, query, chosen_bounds or {})
    delta = float(query.delta or 0) / (2 if for_domains else 1)  # choosing the domains takes the other half
    if query.totals:  # before the check below, which advises a delta that would not help a table with totals
        _check_totals(request.by, query.max_groups)
    is_thresholded = _needs_threshold(request.by, delta)

    # The number of people is also the count if each person is one unweighted row of a group.
    counts_people = is_thresholded or query.min_count is not None
    people_are_the_count = counts_people and rows == 1 and weight is None
    needs_count = (request.count or query.max_groups is not None) and not people_are_the_count
    # A count follows from any measure's totals, so it needs noise of its own only if there is no measure.
    counts_rows = needs_count and not request.measure_count

    # The choices that come before the totals are paid for first.
    epsilon = Fraction(ledger.exact(query.epsilon))
    for_bounds = {name: epsilon * AUTO_BOUNDS_SHARE / len(query.auto_bounds) for name in query.auto_bounds}
    left = epsilon - sum(for_bounds.values()) - (for_domains.epsilon if for_domains else 0)
    figures = request.measure_count + counts_rows + request.quantile_count
    for_people, per_figure = _divide(left, figures, counts_people, is_thresholded)
    if groups * rows / per_figure > (MAX_WEIGHTED_COUNT_SCALE if weight else MAX_COUNT_SCALE):
        raise PolicyError("The noise would drown any table. Raise epsilon, or lower the bounds on each person.")
    for_noise = left - request.quantile_count * per_figure
    rho = _rho_if_better(for_noise, delta / (2 if is_thresholded else 1), groups, per_figure)
    budget = _Budget(groups, groups * rows, per_figure, for_noise, rho)

    # With no id, each of a person's rows is counted as a person.
    people_sensitivity = groups if policy.id else groups * rows
    rows_sensitivity = groups * rows * (MASS_PER_ROW if weight else 1)
    measures = [_measure(column, None, request, budget, needs_count) for column in request.added_up]
    measures += [_measure(column, code, request, budget, needs_count) for _, column, code in request.rates]
    bins = min(max(ALL_BINS // expected_groups(request.by, query.totals), FEWEST_BINS), MOST_BINS)
    histograms = [
        Histogram(column, _grid(column, "A median or quantile", dates=True), bins, tuple(fractions), per_figure)
        for column, fractions in request.fractions.items()
    ]
    plan = NoisePlan(
        by=request.by,
        count=request.count,
        measures=tuple(measures),
        epsilon=ledger.exact(query.epsilon),
        delta=ledger.exact(delta if delta and (is_thresholded or rho) else 0),
        groups_per_person=groups,
        rows_per_group=rows,
        max_groups=query.max_groups and int(query.max_groups),  # a numpy integer would change the plan's label
        people=budget.share(for_people, people_sensitivity) if for_people else None,
        is_thresholded=is_thresholded,
        min_count=query.min_count and int(query.min_count),
        weight=weight,
        rows=budget.share(per_figure, rows_sensitivity) if counts_rows else None,
        outputs=tuple(request.outputs()),
        histograms=tuple(histograms),
        totals=bool(query.totals),
        choices=for_bounds,
    )
    _check_size(plan)
    return plan


def _bounds(policy: Policy, query: AggregateOptions, chosen: Mapping[str, int]) -> list[int]:
    """n and r: the most groups of a person, and the most rows of a person in a group."""
    if query.auto_bounds and policy.id is None:
        raise PolicyError(
            f"{Argument(query.auto_bounds[0], 'auto')} needs an id column, to find each person's rows. Give a number, "
            'or give a column role = "id".'
        )
    return [chosen.get(name, 1) if name in query.auto_bounds else int(getattr(query, name)) for name in BOUNDS]


def _divide(epsilon: Fraction, figures: int, counts_people: bool, is_thresholded: bool) -> tuple[Fraction, Fraction]:
    """The ε of the number of people, and that of each figure.

    They get equal parts. But a threshold gets at least half, because its noise decides which groups are shown at all.
    """
    for_people = epsilon / (figures + 1) if counts_people else Fraction(0)
    if is_thresholded:
        for_people = max(for_people, epsilon / 2)
    return for_people, (epsilon - for_people) / figures if figures else epsilon


def _measure(column: Column, code: int | None, request: _Request, budget: _Budget, needs_count: bool) -> Measure:
    """How to add up `column`; or, with a `code`, how to count the rows that have that value, for a rate."""
    is_rate = code is not None
    grid = YES_OR_NO if is_rate else _grid(column, "A sum, mean or variance", dates=False)
    has_sum = not is_rate and column in request.summed
    has_mean = is_rate or column in request.averaged
    has_variance = not is_rate and column in request.with_variance

    parts = len(SPLINE_PARTS if has_variance else LINEAR_PARTS)
    if needs_count:
        totals = parts + 1  # the last one counts the missing values
    elif has_mean or has_variance:
        totals = parts
    else:
        totals = 1  # the plain sum
    origin = grid.low if totals > 1 else Decimal(0)

    for_clamped = Fraction(0) if is_rate else budget.per_figure * CLAMPED_COUNT_SHARE
    for_totals = budget.per_figure - for_clamped
    # A tick is the finest power of ten at which both a value and the scale of the noise fit their integer types.
    span = max(abs(grid.high - origin), abs(grid.low - origin))
    most_ticks = math.floor(samplers.MAX_SCALE * for_totals / budget.rows_per_person)
    places = (min(MAX_TICKS, most_ticks) / span).adjusted()
    width = math.ceil(span.scaleb(places))
    return Measure(
        column=column,
        grid=grid,
        sum=has_sum,
        mean=has_mean,
        totals=totals,
        origin=origin,
        places=places,
        width=width,
        share=budget.share(for_totals, budget.rows_per_person * width),
        clamped=None if is_rate else budget.share(for_clamped, budget.rows_per_person),
        variance=has_variance,
        code=code,
    )


def expected_groups(by: Sequence[Column], totals: bool = False) -> int:
    """How many rows the result has. If its groups come from the data, this is a guess that uses no data."""
    listed = math.prod(outcomes(column) + totals for column in by if column.domain)
    return listed * (1 if all(column.domain for column in by) else ASSUMED_UNLISTED_GROUPS)


def _rho_if_better(epsilon: Fraction, delta: float, groups: int, per_figure: Fraction) -> Fraction | None:
    """The ρ that (ε, δ) allows, if Gaussian noise then has less variance on a figure than Laplace noise."""
    if not (epsilon and delta):
        return None
    rho = zcdp.rho_for(float(epsilon), delta)
    if rho <= 0:
        return None
    gaussian_variance = groups / (2 * rho * per_figure / epsilon)  # the L2 sensitivity is √n
    laplace_variance = 2 * (groups / per_figure) ** 2  # the L1 sensitivity is n
    return rho if gaussian_variance < laplace_variance else None


def _grid(column: Column, figure: str, dates: bool) -> Grid:
    if not isinstance(column.domain, Grid) or (column.domain.is_date and not dates):
        raise PolicyError(f'{figure} of "{column.name}" needs numbers: set range = [min, max] in the policy.')
    return column.domain


def _needs_threshold(by: Sequence[Column], delta: float | None) -> bool:
    """Whether only groups that pass a noisy threshold can be released, because not all can be listed."""
    codes = math.prod(outcomes(column) for column in by if column.domain)
    unlisted = [column.name for column in by if not column.domain]
    if unlisted and not delta:
        raise PolicyError(
            f'The policy gives "{unlisted[0]}" no range, values or hierarchy, so its groups would come from the data. '
            f"List them, or pass {Argument('delta')} (such as 1e-8) to release only groups with enough people."
        )
    if codes > MAX_GROUPS and not delta:
        raise PolicyError(
            f"The {Argument('by')} columns make {codes:,} groups, and at most {MAX_GROUPS:,} can be released. "
            f"Group by fewer columns, or pass {Argument('delta')} (such as 1e-8) to release only groups with enough "
            "people."
        )
    return bool(unlisted) or codes > MAX_GROUPS


def _check_totals(by: Sequence[Column], max_groups: int | None) -> None:
    is_listed = all(column.domain for column in by) and expected_groups(by) <= MAX_GROUPS
    if not is_listed or max_groups is not None:
        raise PolicyError(
            f"{Argument('totals', True)} needs every group, or the totals would be short. Give each {Argument('by')} "
            f"column a range or values, keep to {MAX_GROUPS:,} groups, and leave out {Argument('max_groups')}."
        )
    if len(by) > margins.MAX_COLUMNS:
        raise PolicyError(f"{Argument('totals', True)} takes at most {margins.MAX_COLUMNS} {Argument('by')} columns.")
    for column in by:
        if isinstance(column.domain, Categories) and margins.TOTAL_LABEL in column.domain.values:
            raise PolicyError(
                f'"{column.name}" has the value {margins.TOTAL_LABEL}, which marks a total. Rename the value.'
            )


def _check_size(plan: NoisePlan) -> None:
    if plan.codes * plan.slots >= 2**63:
        raise PolicyError(
            f"The domains of the {Argument('by')} columns make more than 2^63 groups. Group by fewer columns."
        )
    if plan.totals and plan.min_count and expected_groups(plan.by, totals=True) > margins.MAX_SUPPRESSION_CELLS:
        raise PolicyError(
            f"With {Argument('totals', True)} and {Argument('min_count')}, a table has at most "
            f"{margins.MAX_SUPPRESSION_CELLS:,} rows. Group by fewer or coarser columns."
        )
    if not plan.is_thresholded and (groups := expected_groups(plan.by, plan.totals)) * plan.slots > MAX_GROUPS:
        raise PolicyError(
            f"The result would have {groups:,} rows, and at most {MAX_GROUPS // plan.slots:,} can be released with "
            "these figures. Group by fewer or coarser columns."
        )
    if twice := [name for name in plan.header if plan.header.count(name) > 1]:
        raise PolicyError(f'The result would have two columns named "{twice[0]}". Rename the one in the input.')
