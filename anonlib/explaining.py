"""What a policy releases, what it guarantees and what error to expect, in plain words. It needs no key and no data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce

import numpy as np

from anonlib.aggregation import AggregateOptions, people_per_value
from anonlib.aggregation import forecast as aggregate_forecast
from anonlib.domains import Allowance
from anonlib.errors import PolicyError
from anonlib.estimation import (
    Dimension,
    UnbiasedSums,
    Z,
    default_bin_width,
    even_release,
    even_sample,
    is_too_large,
    noise_variances,
)
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy import ledger
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.records import selection
from anonlib.releasing import coarsened, description
from anonlib.synthesis import DELTA
from anonlib.synthesis import forecast as synth_forecast
from anonlib.util.arguments import Argument, as_keyword, naming
from anonlib.util.messages import two_digits

MAX_ROWS = 10**15
MAX_UNBINNED = 25
BINS = 10  # at most, for a longer range
MAX_PAIRS = 2_000_000


@dataclass(frozen=True)
class Explanation:
    """What to expect of one result. As text, it is what `spsv explain` prints."""

    sections: dict[str, list[str]]  # lines under each title
    gist: list[str]  # the error in a line or two, by which to compare settings
    epsilon: Decimal  # what the result costs, with any choice of domains
    is_mostly_noise: bool = False
    people_per_value: int = 0  # that an aggregate needs to list a value, if it chooses a list privately

    def __str__(self) -> str:
        return "\n\n".join("\n  ".join([title, *body]) for title, body in self.sections.items())


@naming(as_keyword)
def explain(policy: Policy, rows: int, query: AggregateOptions | None = None) -> str:
    """The text of `spsv explain`, for a release of `rows` rows.

    With a `query`, it is about that aggregate; and about `synth` too, if the query holds no more than ε and δ.
    """
    if not 1 <= rows <= MAX_ROWS:
        raise PolicyError(
            f"{Argument('rows')} is the number of rows that you expect to release, from 1 to {MAX_ROWS:,}."
        )
    if query is not None:
        return "\n\n".join(map(str, _from_counts(policy, rows, query)))
    try:
        description.check_releasable(policy)
    except PolicyError as error:
        raise PolicyError(
            f"`spsv explain` describes `spsv release`, which would refuse this policy. {error} "
            f"For `spsv aggregate` or `spsv synth`, give {Argument('epsilon')}."
        ) from None
    return str(of_release(policy, rows))


def of_release(policy: Policy, rows: int) -> Explanation:
    """What `release` would make of `rows` rows."""
    description.check_releasable(policy)
    weight, policy = policy.survey_weight, coarsened(policy.without_survey_weight())
    marked, allowance = description.domains_to_choose(policy)
    account = description.describe(policy, allowance=allowance)
    lines, columns = description.sentences(account), len(account["columns"])
    levels = list(account.get("epsilon_by_level", ()))
    sections = {
        "What is released": [_rows(policy), *lines[:columns]],
        "What is not released": [_left_out(policy, list(account["columns"])), *_weight(weight)],
        "What is guaranteed": [*lines[columns:], *_odds(account["epsilon"]), *_cost(policy, allowance)],
        f"What error to expect from {rows:,} rows": [*_errors(policy, levels, rows), *_drafted(marked)],
    }
    cost, error = description.cost(policy, allowance)[0], _typical_error(policy, rows)
    if error is None:
        return Explanation(sections, [], cost)
    if error >= 1:
        return Explanation(sections, ["The error of a typical count is larger than the count."], cost, True)
    return Explanation(sections, [f"A typical count can be estimated to within {max(error, 0.01):.0%}."], cost)


def of_aggregate(policy: Policy, rows: int, query: AggregateOptions) -> Explanation:
    """What `aggregate` would make of `rows` rows."""
    lines = aggregate_forecast(policy, query, rows)
    errors = [line.strip() for line in lines if line.startswith(" ")]
    sections, needed = {"What `spsv aggregate` would release": lines}, people_per_value(policy, query)
    return Explanation(sections, errors, ledger.exact(query.epsilon), people_per_value=needed)


def of_synth(policy: Policy, people: int, epsilon: float, delta: float = DELTA) -> Explanation:
    """What `synth` would make of so many people."""
    lines = synth_forecast(policy, people, epsilon, delta)
    noise = [line for line in lines if line.startswith("Each measured count")]
    is_too_small = any(line.startswith("The table is too small") for line in lines)
    return Explanation({_synth_title(people): lines}, noise, ledger.exact(epsilon), is_too_small)


def _synth_title(people: int) -> str:
    return f"What `spsv synth` would release from {people:,} people"


def _from_counts(policy: Policy, rows: int, query: AggregateOptions) -> Iterator[Explanation]:
    yield of_aggregate(policy, rows, query)
    if query == AggregateOptions(epsilon=query.epsilon, delta=query.delta):
        try:
            yield of_synth(policy, rows, query.epsilon, query.delta or DELTA)
        except PolicyError as error:
            yield Explanation({_synth_title(rows): [f"Nothing. {error}"]}, [], Decimal(0))


def _typical_error(policy: Policy, rows: int) -> float | None:
    """The margin of a count as a share of the average count, in the median noised column. None without noise."""
    shares = []
    for column in (column for column in policy.columns if column.epsilons):
        axis = _axis(column)
        margin = _margin([axis], int(np.argmin(column.epsilons)), rows)
        shares.append(math.inf if margin is None else margin * axis.groups / rows)
    return float(np.median(shares)) if shares else None


def _rows(policy: Policy) -> str:
    if policy.id is None:
        return "Every row, in random order, with these columns:"
    many = "One row" if policy.rows_per_person is None else f"Up to {policy.rows_per_person:,} rows"
    return f"{many} for each {policy.id.name} ({selection.rule(policy)}), in random order, with these columns:"


def _left_out(policy: Policy, released: Sequence[str]) -> str:
    if policy.id is None or policy.id.name in released:
        return "Any column that the policy does not list."
    return f"{policy.id.name}, and any column that the policy does not list."


def _weight(weight: Column | None) -> Iterator[str]:
    if weight:
        yield (
            f"The survey weight {weight.name}, which would give away each person's stratum. So the released rows "
            "describe the sample, and not the population."
        )


def _odds(epsilon: float | None) -> Iterator[str]:
    if epsilon is None:
        return
    sure = math.ceil(1000 / (1 + math.exp(-epsilon))) / 10
    if sure >= 100:
        yield "At so large a total, someone who finds a person's row may become practically sure of some true values."
    else:
        yield (
            f"Someone who is 50% sure of a fact about a person, and then sees those cells, becomes at most {sure:g}% "
            "sure through them. What the whole table says about people in general is not hidden."
        )


def _cost(policy: Policy, allowance: Allowance | None) -> Iterator[str]:
    if not policy.has_noise:
        return
    yield "Each further release of the same people adds its epsilon to this one."
    if policy.budget is not None:
        cost, budget = ledger.spell(description.cost(policy, allowance)[0]), ledger.spell(policy.budget.epsilon)
        yield f"A release costs {cost} of a budget of {budget}; `spsv budget` shows what is left."


def _drafted(marked: Sequence[Column]) -> list[str]:
    return [
        "These errors assume the drafted domains. The run chooses those marked REPLACE privately, so rare values will "
        "be merged and ranges will differ."
    ] * bool(marked)


def _errors(policy: Policy, levels: Sequence[str], rows: int) -> Iterator[str]:
    noised = [column for column in policy.columns if column.epsilons]
    if not noised:
        yield "No column has noise, so the released rows can be counted as they are."
        return
    yield "Do not count the noised columns directly: `spsv estimate` takes the noise back out of the totals."
    yield "These are its 95% intervals for values that are spread evenly. Four times the rows halves most of them."
    for column in noised:
        cases = [f", if all rows are {name}" for name in levels] if len(set(column.epsilons)) > 1 else [""]
        for level, case in enumerate(cases):
            yield f"  {column.name}{case}: {_change(column, level)}."
            yield from (f"    {line}" for line in _column_errors(column, level, rows))
    if len(noised) > 1:
        pair = [_axis(column) for column in sorted(noised, key=lambda column: column.role != "sensitive")[:2]]
        level = int(np.argmin(np.sum([axis.column.epsilons for axis in pair], axis=0)))
        if pair[0].codes * pair[1].codes <= MAX_PAIRS and (margin := _margin(pair, level, rows)) is not None:
            names, cells = " by ".join(axis.column.name for axis in pair), pair[0].groups * pair[1].groups
            yield f"  A cross-tab is noisier. Each cell of {names}: {_count(margin, rows, cells)}."


def _change(column: Column, level: int) -> str:
    """What the noise does to one cell."""
    mechanism, grid = mechanism_for(column, level), column.domain
    true = even_sample(mechanism)
    same = mechanism.likelihood(true, true).mean()
    share = "under 1%" if same < 0.01 else "over 99%" if same > 0.99 else f"{same:.0%}"
    words = f"{share} of values are released unchanged"
    if not isinstance(grid, Grid):
        return words
    codes = np.arange(grid.size)
    chances = mechanism.likelihood(true[:, None], codes)
    move = (chances * np.abs(codes - true[:, None])).sum() / chances.sum() * float(grid.step)
    return f"{words}, and the average value moves by {_amount(move, grid)}"


def _column_errors(column: Column, level: int, rows: int) -> Iterator[str]:
    axis, grid = _axis(column), column.domain
    margin = _margin([axis], level, rows)
    if margin is not None:
        what = f"in each bin of {axis.width_in_words}" if axis.width else "of each value"
        yield f"The count {what}: {_count(margin, rows, axis.groups)}."
    if isinstance(grid, Grid):
        mechanism = mechanism_for(column, level)
        variance = noise_variances(mechanism, grid, even_sample(mechanism)).mean()
        reach = Z * math.sqrt(variance / rows)
        yield "The mean: " + (f"within {_amount(reach, grid)}." if reach < (grid.high - grid.low) / 2 else "no use.")
    if column.mechanism == "laplace" and column.sensitivity is None and (margin is None or margin >= 1):
        better = _margin([_axis(replace(column, mechanism="optimal"))], level, rows)
        if better is not None and better < min(rows, margin or rows) / 1.5:
            yield f'With mechanism = "optimal", at the same epsilon, counts would be within {better:,.0f}.'


def _axis(column: Column) -> Dimension:
    grid = column.domain
    if isinstance(grid, Grid) and grid.size > MAX_UNBINNED:
        return Dimension.of(column, default_bin_width(grid, BINS))
    return Dimension.of(column)


def _margin(axes: Sequence[Dimension], level: int, rows: int) -> float | None:
    """Half the typical interval that `spsv estimate` would give; None where it would refuse."""
    if any(is_too_large(axis, level) for axis in axes):
        return None
    shares = [even_release(mechanism_for(axis.column, level)) for axis in axes]
    low, high = UnbiasedSums.of(axes, level, rows * reduce(np.multiply.outer, shares)).bounds()
    return float(np.median(high - low)) / 2


def _count(margin: float, rows: int, groups: int) -> str:
    average = rows / groups
    verdict = ", so it is of little use" if margin > average else ""
    reach = f"within {margin:,.0f}" if margin < rows else "unknown"
    return f"{reach}, where the average is {average:,.0f}{verdict}"


def _amount(number: float, grid: Grid) -> str:
    return two_digits(round(number, grid.places + 4)) + " days" * grid.is_date
