"""From a query to its plan: check that it can be answered, and divide ε among its figures."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from anonlib.aggregation import margins
from anonlib.aggregation import query as wanted
from anonlib.aggregation.plan import LINE, MASS, MAX_GROUPS, SPLINES, Histogram, Measure, NoisePlan, Output, outcomes
from anonlib.aggregation.query import BOUNDS, AggregateOptions
from anonlib.domains import Allowance
from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.privacy import ledger, samplers, zcdp
from anonlib.privacy.noise import Share
from anonlib.util.arguments import Argument

MAX_TICKS = 10**9  # in a column's range, so that one row's value fits 31 bits
MAX_SPREAD = 10**9  # the largest scale of noise on a count
MASS_ROOM = 16  # weighted counts are in finer units, so their noise must be this much smaller to fit
CHOOSING = Fraction(1, 10)  # of ε, for the bounds that are `auto`
CLAMPED = Fraction(1, 25)  # of a column's ε, for the count of values outside its range
UNLISTED_GROUPS = 100  # how many values are assumed of columns with no domain, where the plan needs a figure
ALL_BINS, FEWEST_BINS, MOST_BINS = 2**18, 2**8, 2**16  # of a histogram: in all groups together, and in each
YES_OR_NO = Grid(Decimal(0), Decimal(1))


def make_plan(
    policy: Policy,
    query: AggregateOptions,
    for_domains: Allowance | None = None,
    chosen: Mapping[str, int] | None = None,
) -> NoisePlan:
    """The plan spends what `for_domains` leaves. A bound that is `auto` is taken from `chosen`, and is 1 until then."""
    query = query.with_default_bounds(policy)
    delta = query.delta and query.delta / (2 if for_domains else 1)
    by, summed, averaged, varied = (
        wanted.columns(policy, names) for names in (query.by, query.sum, query.mean, query.variance)
    )
    valued = list(dict.fromkeys(summed + averaged + varied))
    rates, quantiles = list(wanted.rates(policy, query)), list(wanted.quantiles(policy, query))
    fractions = {column: sorted({q for _, of, q in quantiles if of == column}) for _, column, _ in quantiles}
    count = bool(query.count) or not (valued or rates or quantiles)
    if query.auto_bounds and policy.id is None:
        raise PolicyError(f"{Argument(query.auto_bounds[0], 'auto')} needs an id column, to find each person's rows.")
    groups, rows = (
        (chosen or {}).get(name, 1) if name in query.auto_bounds else getattr(query, name) for name in BOUNDS
    )
    heads = groups if policy.id else groups * rows  # with no id, each of a person's rows passes for a person
    thresholded = _needs_threshold(by, delta)
    weight = policy.survey_weight
    counts_people = thresholded or query.min_count is not None
    people_are_the_count = counts_people and rows == 1 and weight is None
    needs_count = (count or query.max_groups is not None) and not people_are_the_count
    if query.totals:
        _check_totals(by, thresholded, query.max_groups)

    # A threshold takes half of what `auto` leaves. Measures, quantiles and counts of their own share the rest equally.
    whole = Fraction(ledger.exact(query.epsilon))
    choices = {name: whole * CHOOSING / len(query.auto_bounds) for name in query.auto_bounds}
    left = whole - sum(choices.values()) - (for_domains.epsilon if for_domains else 0)
    noised, selected = len(valued) + len(rates) or int(needs_count), sum(map(len, fractions.values()))
    for_people = left / (noised + selected + 1) * counts_people
    if thresholded:
        for_people = max(for_people, left / 2)
    each = (left - for_people) / max(noised + selected, 1) or left
    if groups * rows / each > MAX_SPREAD // (MASS_ROOM if weight else 1):
        raise PolicyError("The noise would drown any table. Raise epsilon, or lower the bounds on each person.")
    for_noise = left - selected * each
    rho = _rho(for_noise, (delta or 0) / (2 if thresholded else 1), groups, each)

    def share(epsilon: Fraction, sensitivity: int) -> Share:
        return Share(epsilon, sensitivity, rho and rho * epsilon / for_noise, groups)

    def measure(column: Column, code: int | None = None) -> Measure:
        asked = [column in some for some in (summed, averaged, varied)] if code is None else [False, True, False]
        grid = _grid(column, "A sum, mean or variance", dates=False) if code is None else YES_OR_NO
        parts = len(SPLINES if asked[2] else LINE)
        totals = parts + 1 if needs_count else parts if any(asked[1:]) else 1
        origin = grid.low if totals > 1 else Decimal(0)
        span = max(abs(grid.high - origin), abs(grid.low - origin))
        for_clamped = each * CLAMPED * (code is None)
        most_ticks = math.floor(samplers.MAX_SCALE * (each - for_clamped) / (groups * rows))
        places = (min(MAX_TICKS, most_ticks) / span).adjusted()
        width = math.ceil(span.scaleb(places))
        noise = share(each - for_clamped, groups * rows * width)
        clamped = share(for_clamped, groups * rows) if for_clamped else None
        return Measure(column, grid, asked[0], asked[1], totals, origin, places, width, noise, clamped, asked[2], code)

    outputs = [Output("count", "count")] * count
    for kind, some in (("sum", summed), ("mean", averaged), ("variance", varied)):
        outputs += [Output(f"{kind}_{one.name}", kind, place) for place, one in enumerate(valued) if one in some]
    outputs += [
        Output(name, "quantile", list(fractions).index(one), fractions[one].index(q)) for name, one, q in quantiles
    ]
    outputs += [Output(name, "mean", place) for place, (name, _, _) in enumerate(rates, len(valued))]
    bins = min(max(ALL_BINS // expected_groups(by, query.totals), FEWEST_BINS), MOST_BINS)
    plan = NoisePlan(
        by=by,
        count=count,
        measures=(*map(measure, valued), *(measure(column, code) for _, column, code in rates)),
        epsilon=ledger.exact(query.epsilon),
        delta=ledger.exact(delta if delta and (thresholded or rho) else 0),
        groups_per_person=groups,
        rows_per_group=rows,
        max_groups=query.max_groups,
        people=share(for_people, heads) if for_people else None,
        is_thresholded=thresholded,
        min_count=query.min_count,
        weight=weight,
        rows=share(each, groups * rows * (MASS if weight else 1)) if needs_count and not (valued or rates) else None,
        outputs=tuple(outputs),
        histograms=tuple(_histogram(column, bins, tuple(some), each) for column, some in fractions.items()),
        totals=bool(query.totals),
        choices=choices,
    )
    _check_size(plan)
    return plan


def expected_groups(by: Sequence[Column], totals: bool = False) -> int:
    """How many rows the result has; a guess from public facts if its groups come from the data."""
    listed = math.prod(outcomes(column) + totals for column in by if column.domain)
    return listed * (1 if all(column.domain for column in by) else UNLISTED_GROUPS)


def _rho(epsilon: Fraction, delta: float, groups: int, part: Fraction) -> Fraction | None:
    """The ρ that ε and δ allow, if Gaussian noise then has less variance than Laplace noise on a `part` of ε."""
    if not (epsilon and delta):
        return None
    rho = zcdp.rho_for(float(epsilon), delta)
    return rho if rho > 0 and groups / (2 * rho * part / epsilon) < 2 * (groups / part) ** 2 else None


def _grid(column: Column, figure: str, dates: bool) -> Grid:
    if not isinstance(column.domain, Grid) or (column.domain.is_date and not dates):
        raise PolicyError(f'{figure} of "{column.name}" needs numbers: set range = [min, max] in the policy.')
    return column.domain


def _histogram(column: Column, bins: int, fractions: tuple[Decimal, ...], epsilon: Fraction) -> Histogram:
    return Histogram(column, _grid(column, "A median or quantile", dates=True), bins, fractions, epsilon)


def _needs_threshold(by: Sequence[Column], delta: float | None) -> bool:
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


def _check_totals(by: Sequence[Column], thresholded: bool, max_groups: int | None) -> None:
    if thresholded or max_groups is not None:
        raise PolicyError(
            f"{Argument('totals', True)} needs every group, or the totals would be short. Give each {Argument('by')} "
            f"column a range or values, keep to {MAX_GROUPS:,} groups, and leave out {Argument('max_groups')}."
        )
    if len(by) > margins.MAX_COLUMNS:
        raise PolicyError(f"{Argument('totals', True)} takes at most {margins.MAX_COLUMNS} {Argument('by')} columns.")
    for column in by:
        if isinstance(column.domain, Categories) and margins.MARK in column.domain.values:
            raise PolicyError(f'"{column.name}" has the value {margins.MARK}, which marks a total. Rename the value.')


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
