"""A private aggregate from start to finish, on any executor."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from anonlib.aggregation import job
from anonlib.aggregation.bounds import BoundsJob
from anonlib.aggregation.derive import Derivation, Hook
from anonlib.aggregation.plan import NoisePlan
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.query import AggregateQuery
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome
from anonlib.policy import Policy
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
    plan = make_plan(policy, query)
    derivation = Derivation.of(derive, policy)
    ledger.ensure_affordable(policy, plan.epsilon, plan.delta)
    sources = executor.open(inputs, policy.input)
    buckets = job.buckets_for(sum(source.estimated_rows for source in sources))
    if plan.choices:
        choosing = BoundsJob(policy, plan, derivation, keys, buckets)
        plan = make_plan(policy, query, choosing.choose(executor.collect(choosing, sources).packets))
    output = executor.stage(job.AggregateJob(policy, plan, derivation, keys, buckets), sources)

    used = policy.domains_of({column.name for column in (*policy.with_role("id"), *plan.used, *derivation.reads)})
    guarantee = [guarantee_of(plan, policy), *manifest_parts.domain_caveat(used)]
    described = manifest_parts.head("aggregate", used, keys, plan.header, output.rows) | plan.describe()
    described |= {"guarantee": " ".join(guarantee)}
    described |= {"person": policy.id.name if policy.id else None, "derived": derivation.describe()}
    ledger.charge(policy, _title(plan), plan.epsilon, plan.delta, keys.release_id)
    output.publish(described)
    losses = _losses(output.counts)
    notes = [
        *losses,
        *_missing(policy, output.counts),
        *input_warnings.sentences(output.counts, policy.columns, sources),
    ]
    exact = [f"Not for publication: {_many(output.counts[job.READ], 'row')} read.", *(f"  {note}" for note in notes)]
    return Outcome(described, "\n".join([*_summary(plan, policy, output.rows), *guarantee[1:], *exact]), losses)


def guarantee_of(plan: NoisePlan, policy: Policy) -> str:
    delta = f" and delta {ledger.spell(plan.delta)}" if plan.delta else ""
    return (
        f"The figures are differentially private with epsilon {ledger.spell(plan.epsilon)}{delta}, for adding or "
        f"removing {'all rows of one person' if policy.id else 'one row, which counts as a person'}."
    )


def _title(plan: NoisePlan) -> str:
    figures = ", ".join(output.name for output in plan.outputs)
    return f"aggregate: {figures}" + (f" by {', '.join(column.name for column in plan.by)}" if plan.by else "")


def _summary(plan: NoisePlan, policy: Policy, groups: int) -> list[str]:
    delta = f", δ = {ledger.spell(plan.delta)}" if plan.delta else ""
    released = _many(plan.codes if plan.totals else groups, "group") + " and their totals" * plan.totals
    lines = [f"Released {released} at ε = {ledger.spell(plan.epsilon)}{delta}, with 95% intervals."]
    if plan.choices:
        bounds = " and ".join(str(Argument(name, getattr(plan, name))) for name in plan.choices)
        lines.append(f"Chose {bounds} with ε = {float(sum(plan.choices.values())):g} of that.")
    lines += what_is_counted(plan, policy)
    if plan.max_groups == groups:
        lines.append(f"Only the {_many(groups, 'group')} with the largest noisy counts are shown.")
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
            "group, set blank = true on the column."
        )
    return lines


def _missing(policy: Policy, counts: Counter[str]) -> list[str]:
    return [
        f"{column.name}: {_many(missing, 'value')} missing, and in no figure but the count."
        for position, column in enumerate(policy.columns)
        if (missing := counts[f"{job.MISSING} {position}"])
    ]


def _many(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
