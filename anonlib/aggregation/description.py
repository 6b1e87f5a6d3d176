"""An aggregate in words: its guarantee, the summary of a run, and the forecast that `spsv explain` prints."""

import math
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from anonlib.aggregation import job, quantiles
from anonlib.aggregation.domains import to_choose
from anonlib.aggregation.estimates import NoisyTotals
from anonlib.aggregation.plan import NoisePlan, Output
from anonlib.aggregation.planning import expected_groups, make_plan
from anonlib.aggregation.query import BOUNDS, AggregateOptions
from anonlib.domains import Allowance
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger
from anonlib.privacy.noise import MISS_RATE
from anonlib.util.arguments import Argument
from anonlib.util.messages import two_digits

# The average split (see `plan`) of evenly spread values, by its number of parts. The last entry is for missing.
EVEN_SPLITS = {2: (1 / 2, 1 / 2, 0), 4: (1 / 6, 1 / 3, 1 / 3, 1 / 6, 0)}


def guarantee_of(plan: NoisePlan, for_domains: Allowance | None, policy: Policy) -> str:
    delta = f" and delta {ledger.spell(spent)}" if (spent := total_delta(plan, for_domains)) else ""
    guarantee = (
        f"The figures are differentially private with epsilon {ledger.spell(plan.epsilon)}{delta}, for adding or "
        f"removing {'all rows of one person' if policy.id else 'one row, which counts as a person'}."
    )
    if plan.weight:
        guarantee += f" {_weighting(plan.weight)}"
    return guarantee


def _weighting(weight: Column) -> str:
    return f"Figures are weighted by {weight.name}. The intervals cover the noise, and not the survey's design."


def total_delta(plan: NoisePlan, for_domains: Allowance | None) -> Decimal:
    """The δ of the figures and of the choice of domains together."""
    return ledger.total([plan.delta, for_domains.delta if for_domains else 0])


def ledger_title(plan: NoisePlan) -> str:
    figures = ", ".join(output.name for output in plan.outputs)
    return f"aggregate: {figures}" + (f" by {', '.join(column.name for column in plan.by)}" if plan.by else "")


def summary(plan: NoisePlan, delta: Decimal, policy: Policy, groups: int, hidden: int) -> list[str]:
    released = f"{counted(groups, 'row')} of groups and their totals" if plan.totals else counted(groups, "group")
    with_delta = f", δ = {ledger.spell(delta)}" if delta else ""
    lines = [f"Released {released} at ε = {ledger.spell(plan.epsilon)}{with_delta}, with 95% intervals."]
    if plan.choices:
        bounds = " and ".join(str(Argument(name, getattr(plan, name))) for name in plan.choices)
        lines.append(f"Chose {bounds} with ε = {float(sum(plan.choices.values())):g} of that.")
    lines += what_is_counted(plan, policy)
    if plan.weight:
        lines.append(_weighting(plan.weight))
    if plan.max_groups == groups:
        lines.append(f"Only the {counted(groups, 'group')} with the largest noisy counts are shown.")
    if plan.min_count:
        complements = ", or that would let such a group be worked out from the totals" if plan.totals else ""
        lines.append(
            f"Left empty: the figures of {counted(hidden, 'row')} with a noisy count under {plan.min_count:,} people"
            f"{complements}."
        )
    for name in (plan.measures[place].column.name for place in plan.shows_clamped):
        lines.append(
            f"Values of {name} outside its range were clamped, which its intervals do not allow for. "
            f"clamped_{name} has a noisy count of them."
        )
    return lines


def what_is_counted(plan: NoisePlan, policy: Policy) -> list[str]:
    """Whether the figures count people or rows, and under which bounds."""
    groups = counted(plan.groups_per_person, "group")
    if policy.id is None:
        lines = ["The policy has no id column, so each row is protected and counted as one person."]
    elif plan.rows_per_group == 1:
        lines = [f"Figures are of people, not rows: each is in at most {groups}, where their rows weigh 1 together."]
    else:
        lines = [
            f"Figures are of rows: each person is in at most {groups}, "
            f"and counts as at most {plan.rows_per_group:,} rows there."
        ]
    if plan.totals and policy.id and plan.groups_per_person > 1 and plan.rows_per_group == 1:
        lines.append("A total counts a person once for each group that they are in.")
    if plan.threshold:
        lines.append(f"Groups with a noisy count below {plan.threshold:,} people are withheld.")
    return lines


def binding_bounds(plan: NoisePlan) -> list[str]:
    """The names of the bounds that can leave rows out. Without groups, nobody is in more than one."""
    return list(BOUNDS) if plan.by else ["rows_per_group"]


def rows_left_out(plan: NoisePlan, counts: Counter[str]) -> list[str]:
    """These figures are exact, and ε does not cover them. They are for the data holder, and never for the manifest."""
    read, ungrouped, lines = counts[job.READ], counts[job.UNGROUPED], []
    if beyond := job.rows_beyond_bounds(counts):
        lines.append(
            f"The bounds on each person left out {counted(beyond, 'row')} ({beyond / read:.1%}), or averaged them with "
            f"others. To count more, at the cost of more noise, {_how_to_raise_bounds(plan)}."
        )
    if ungrouped:
        lines.append(
            f"An empty key left out {counted(ungrouped, 'row')} ({ungrouped / read:.1%}). To give such rows a "
            "group, give the column a public domain with blank = true."
        )
    return lines


def _how_to_raise_bounds(plan: NoisePlan) -> str:
    """The advice names `auto` only for the bounds that were not `auto` already."""
    bounds = binding_bounds(plan)
    advice = "raise " + " or ".join(str(Argument(name)) for name in bounds)
    fixed = [name for name in bounds if name not in plan.choices]
    if not fixed:
        return f"{advice} above what was chosen"
    return f"{advice}, or give " + " and ".join(str(Argument(name, "auto")) for name in fixed)


def values_missing(policy: Policy, counts: Counter[str]) -> list[str]:
    """Exact counts of the missing values in each column, for the data holder alone."""
    return [
        f"{column.name}: {counted(missing, 'value')} missing, and in no figure"
        + ("." if column == policy.survey_weight else " but the count.")
        for position, column in enumerate(policy.columns)
        if (missing := counts[f"{job.MISSING} {position}"])
    ]


def counted(number: int, noun: str) -> str:
    """`number` with its noun, in the singular or the plural."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def forecast(policy: Policy, query: AggregateOptions, rows: int) -> list[str]:
    """The guarantee of an aggregate of `rows` rows, and the error to expect. It needs no data, and spends no ε."""
    marked, allowance = to_choose(policy, query)
    plan = make_plan(policy, query, allowance)
    groups = expected_groups(plan.by)
    lines = [guarantee_of(plan, allowance, policy), *what_is_counted(plan, policy)]
    if allowance:
        lines.append(
            f"Epsilon {float(allowance.epsilon):.2g} of that chooses the domain of "
            f"{', '.join(column.name for column in marked)}. The errors below assume the drafted one."
        )
    if plan.choices:
        names = " and ".join(str(Argument(name)) for name in plan.choices)
        lines.append(f"That takes 1 for {names}. The data will decide, and the error grows in proportion at most.")
    assumed = " (a guess, as they come from the data)" if plan.uncoded else ""
    among = f"{groups:,} groups{assumed} of {rows / groups:,.0f} rows" if plan.by else f"{rows:,} rows"
    if plan.weight:
        lines.append(f"That takes every weight to be {plan.top_weight:,g}. Lower weights make means less accurate.")
    lines.append(f"With {among}, and evenly spread values, the error is this or less 19 times in 20:")
    return lines + [f"  {line}" for line in _errors(plan, rows / groups, groups)]


def _errors(plan: NoisePlan, size: float, groups: int) -> Iterator[str]:
    """The half-width of each figure's interval if the noise came out as 0: in one group and, with totals, overall."""
    cells = np.array([1, groups] if plan.totals and plan.by else [1])
    sizes = size * cells
    splits = [
        [sizes * measure.width * part for part in EVEN_SPLITS[len(measure.parts)][: measure.totals]]
        for measure in plan.measures
    ]
    well_past_the_threshold = np.full(len(cells), 10.0 * (plan.threshold or 0))
    even = NoisyTotals(plan, cells, well_past_the_threshold, np.rint(sizes), splits, [])
    for output in plan.outputs:
        if output.kind == "quantile":
            errors = [_quantile_error(plan, output, rows, place > 0) for place, rows in enumerate(sizes)]
        else:
            figure = even.count() if output.kind == "count" else even.figure(output)
            assert figure is not None
            errors = [two_digits(error) for error in (figure.high - figure.low) / 2]
        yield f"{output.name}: {' in a group, and '.join(errors)}{' in the total' * (len(errors) > 1)}"


def _quantile_error(plan: NoisePlan, output: Output, rows: float, is_total: bool) -> str:
    """A quantile's error in rank, turned into the column's units for evenly spread values."""
    histogram = plan.histograms[output.source]
    grid = histogram.grid
    scale, _ = quantiles.scale_and_margin(histogram, histogram.fractions[output.fraction], plan, is_total)
    ranks = scale / quantiles.LOSS_PER_ROW * -math.log(MISS_RATE)
    steps = min(ranks / rows, 0.5) * grid.size + int(np.diff(histogram.edges).max()) // 2
    return two_digits(math.ceil(steps) * float(grid.step)) + " days" * grid.is_date
