"""A private aggregate from start to finish, on any executor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from anonlib import domains
from anonlib.aggregation import job
from anonlib.aggregation.bounds import BoundsJob
from anonlib.aggregation.derive import Derivation, Hook
from anonlib.aggregation.domains import to_choose, with_rate_values
from anonlib.aggregation.figures import CLAMPED, HIDDEN
from anonlib.aggregation.plan import NoisePlan
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.query import AggregateQuery
from anonlib.domains import Allowance
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import InputError
from anonlib.policy import Column, Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.records import manifest_parts
from anonlib.util.arguments import Argument


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    keys: Keys,
    query: AggregateQuery,
    derive: Hook | None = None,
) -> Outcome:
    derivation = Derivation.of(derive, policy)
    marked, allowance = to_choose(policy, query, derivation)
    plan = make_plan(policy, query, allowance)
    ledger.ensure_affordable(policy, plan.epsilon, _delta(plan, allowance))
    sources = executor.open(inputs, policy.input)
    buckets = job.buckets_for(sum(source.estimated_rows for source in sources))

    draft, chosen = policy, None
    if allowance:
        chosen = domains.choose(executor, sources, policy, keys, marked, allowance, all_rows=True, tail_steps=2)
        chosen.require(chosen.left_out)
    policy = with_rate_values(chosen.policy if chosen else draft, draft, query)
    if policy is not draft:
        derivation, plan = Derivation.of(derive, policy), make_plan(policy, query, allowance)
    if plan.choices:
        choosing = BoundsJob(policy, plan, derivation, keys, buckets)
        plan = make_plan(policy, query, allowance, choosing.choose(executor.collect(choosing, sources).packets))
    plan = replace(plan, known_others=tuple(chosen.names if chosen else ()))

    output = executor.stage(job.AggregateJob(policy, plan, derivation, keys, buckets), sources)
    if query.sums_all_rows:
        _check_all_rows_are_summed(plan, output.counts)
    if clamped := tuple(place for place in range(len(plan.measures)) if output.counts[f"{CLAMPED} {place}"]):
        # A header is fixed before its job starts, so the job runs again. It draws the same noise, at no more cost.
        output.discard()
        plan = replace(plan, shows_clamped=clamped)
        output = executor.stage(job.AggregateJob(policy, plan, derivation, keys, buckets), sources)

    used = policy.domains_of({column.name for column in (*policy.with_role("id"), *plan.used, *derivation.reads)})
    guarantee = [guarantee_of(plan, allowance, policy), *manifest_parts.declared_public(used)]
    delta = _delta(plan, allowance)
    described = manifest_parts.head("aggregate", used, keys, plan.header, output.rows) | plan.describe()
    described |= {"delta": float(delta), "guarantee": " ".join(guarantee)}
    described |= {"person": policy.id.name if policy.id else None, "derived": derivation.describe()}
    if chosen:
        described["domains"] = chosen.describe()
    publish(output, described, policy, ledger.Cost(_title(plan), plan.epsilon, delta))

    losses = _losses(output.counts)
    only_rated = [column.name for column in draft.columns if column.from_data and column not in marked]
    notes = [
        *losses,
        *_missing(policy, output.counts),
        *input_warnings.sentences(output.counts, policy.columns, sources, unmentioned=only_rated),
    ]
    exact = [f"Not for publication: {_many(output.counts[job.READ], 'row')} read.", *(f"  {note}" for note in notes)]
    lines = [
        *_summary(plan, delta, policy, output.rows, output.counts[HIDDEN]),
        *(chosen.sentences() if chosen else []),
        *guarantee[1:],
    ]
    return Outcome(described, "\n".join([*lines, *exact]), losses)


def guarantee_of(plan: NoisePlan, for_domains: Allowance | None, policy: Policy) -> str:
    delta = f" and delta {ledger.spell(spent)}" if (spent := _delta(plan, for_domains)) else ""
    guarantee = (
        f"The figures are differentially private with epsilon {ledger.spell(plan.epsilon)}{delta}, for adding or "
        f"removing {'all rows of one person' if policy.id else 'one row, which counts as a person'}."
    )
    if plan.weight:
        guarantee += f" {_weighting(plan.weight)}"
    return guarantee


def _weighting(weight: Column) -> str:
    return f"Figures are weighted by {weight.name}. The intervals cover the noise, and not the survey's design."


def _delta(plan: NoisePlan, for_domains: Allowance | None) -> Decimal:
    return ledger.total([plan.delta, for_domains.delta if for_domains else 0])


def _check_all_rows_are_summed(plan: NoisePlan, counts: Counter[str]) -> None:
    """Stop if the bounds on a person took more rows out of the sums than their noise hides."""
    beyond = counts[job.READ] - counts[job.UNGROUPED] - counts[job.KEPT]
    if beyond > plan.groups_per_person * plan.rows_per_group / plan.epsilon:
        flags = [Argument("groups_per_person")] * bool(plan.by) + [Argument("rows_per_group")]
        raise InputError(
            f"People have several rows, and this sum would leave out {beyond / counts[job.READ]:.1%} of the rows. Set "
            f"{' and '.join(map(str, flags))} to the most that one person should add, or to auto. With 1, each "
            "person's rows count as their average."
        )


def _title(plan: NoisePlan) -> str:
    figures = ", ".join(output.name for output in plan.outputs)
    return f"aggregate: {figures}" + (f" by {', '.join(column.name for column in plan.by)}" if plan.by else "")


def _summary(plan: NoisePlan, delta: Decimal, policy: Policy, groups: int, hidden: int) -> list[str]:
    released = f"{_many(groups, 'row')} of groups and their totals" if plan.totals else _many(groups, "group")
    with_delta = f", δ = {ledger.spell(delta)}" if delta else ""
    lines = [f"Released {released} at ε = {ledger.spell(plan.epsilon)}{with_delta}, with 95% intervals."]
    if plan.choices:
        bounds = " and ".join(str(Argument(name, getattr(plan, name))) for name in plan.choices)
        lines.append(f"Chose {bounds} with ε = {float(sum(plan.choices.values())):g} of that.")
    lines += what_is_counted(plan, policy)
    if plan.weight:
        lines.append(_weighting(plan.weight))
    if plan.max_groups == groups:
        lines.append(f"Only the {_many(groups, 'group')} with the largest noisy counts are shown.")
    if plan.min_count:
        complements = ", or that would let such a group be worked out from the totals" * plan.totals
        lines.append(
            f"Left empty: the figures of {_many(hidden, 'row')} with a noisy count under {plan.min_count:,} people"
            f"{complements}."
        )
    for name in (plan.measures[place].column.name for place in plan.shows_clamped):
        lines.append(
            f"Values of {name} outside its range were clamped, which its intervals do not allow for. "
            f"clamped_{name} has a noisy count of them."
        )
    return lines


def what_is_counted(plan: NoisePlan, policy: Policy) -> list[str]:
    groups = _many(plan.groups_per_person, "group")
    if policy.id is None:
        lines = ["The policy has no id column, so each row is protected and counted as one person."]
    elif plan.rows_per_group == 1:
        lines = [f"Figures are of people, not rows: each is in at most {groups}, where their rows weigh 1 together."]
    else:
        lines = [
            f"Figures are of rows: each person is in at most {groups}, "
            f"and counts as at most {plan.rows_per_group:,} rows there."
        ]
    if plan.totals and policy.id and plan.groups_per_person > 1 == plan.rows_per_group:
        lines.append("A total counts a person once for each group that they are in.")
    if plan.threshold:
        lines.append(f"Groups with a noisy count below {plan.threshold:,} people are withheld.")
    return lines


def _losses(counts: Counter[str]) -> list[str]:
    """Exact figures, which ε does not cover: they go to the person who holds the data, and not into the manifest."""
    read, ungrouped, lines = counts[job.READ], counts[job.UNGROUPED], []
    if beyond := read - ungrouped - counts[job.KEPT]:
        lines.append(
            f"The bounds on each person left out {_many(beyond, 'row')} ({beyond / read:.1%}), or averaged them with "
            f"others. To count more, at the cost of more noise, raise {Argument('groups_per_person')} or "
            f"{Argument('rows_per_group')}, or set them to auto."
        )
    if ungrouped:
        lines.append(
            f"An empty key left out {_many(ungrouped, 'row')} ({ungrouped / read:.1%}). To give such rows a "
            "group, give the column a public domain with blank = true."
        )
    return lines


def _missing(policy: Policy, counts: Counter[str]) -> list[str]:
    return [
        f"{column.name}: {_many(missing, 'value')} missing, and in no figure"
        + ("." if column == policy.survey_weight else " but the count.")
        for position, column in enumerate(policy.columns)
        if (missing := counts[f"{job.MISSING} {position}"])
    ]


def _many(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
