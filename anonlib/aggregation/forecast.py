"""The error to expect of an aggregate, for `spsv explain`. It needs no data, and spends no ε."""

import math
from collections.abc import Iterator

import numpy as np

from anonlib.aggregation import quantiles
from anonlib.aggregation.domains import to_choose
from anonlib.aggregation.estimates import NoisyTotals
from anonlib.aggregation.plan import NoisePlan, Output
from anonlib.aggregation.planning import expected_groups, make_plan
from anonlib.aggregation.query import AggregateQuery
from anonlib.aggregation.run import guarantee_of, what_is_counted
from anonlib.policy import Policy
from anonlib.privacy.noise import MISS
from anonlib.util.arguments import Argument
from anonlib.util.messages import two_digits

EVEN_SPLITS = {2: (1 / 2, 1 / 2, 0), 4: (1 / 6, 1 / 3, 1 / 3, 1 / 6, 0)}  # of evenly spread values, by number of parts


def forecast(policy: Policy, query: AggregateQuery, rows: int) -> list[str]:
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
    assumed = " (a guess, as they come from the data)" * bool(plan.uncoded)
    among = f"{groups:,} groups{assumed} of {rows / groups:,.0f} rows" if plan.by else f"{rows:,} rows"
    if plan.weight:
        lines.append(f"That takes every weight to be {plan.top_weight:,g}. Lower weights make means less accurate.")
    lines.append(f"With {among}, and evenly spread values, the error is this or less 19 times in 20:")
    return lines + [f"  {line}" for line in _errors(plan, rows / groups, groups)]


def _errors(plan: NoisePlan, size: float, groups: int) -> Iterator[str]:
    """The intervals of a table whose noise came out as 0: of one group and, with totals, of the total."""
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
    histogram = plan.histograms[output.source]
    grid = histogram.grid
    scale, _ = quantiles.scale_and_margin(histogram, histogram.fractions[output.fraction], plan, is_total)
    ranks = scale / quantiles.ROW * -math.log(MISS)
    steps = min(ranks / rows, 0.5) * grid.size + int(np.diff(histogram.edges).max()) // 2
    return two_digits(math.ceil(steps) * float(grid.step)) + " days" * grid.is_date
