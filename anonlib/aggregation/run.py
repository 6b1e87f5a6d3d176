"""A private aggregate from start to finish, on any executor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anonlib import domains
from anonlib.aggregation import description, job
from anonlib.aggregation.bounds import BoundsJob
from anonlib.aggregation.derive import Derivation
from anonlib.aggregation.domains import to_choose, with_rate_values
from anonlib.aggregation.figures import CLAMPED, HIDDEN
from anonlib.aggregation.plan import NoisePlan
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.query import AggregateOptions
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import InputError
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
    query: AggregateOptions,
) -> Outcome:
    derivation = Derivation.of(query.derive, policy)
    marked, allowance = to_choose(policy, query, derivation)
    plan = make_plan(policy, query, allowance)
    ledger.ensure_affordable(policy, plan.epsilon, description.total_delta(plan, allowance))
    sources = executor.open(inputs, policy.input)
    buckets = job.buckets_for(sum(source.estimated_rows for source in sources))

    draft, chosen = policy, None
    if allowance:
        chosen = domains.choose(executor, sources, policy, keys, marked, allowance, all_rows=True, tail_steps=2)
        chosen.require(chosen.left_out)
    policy = with_rate_values(chosen.policy if chosen else draft, draft, query)
    if policy is not draft:
        derivation, plan = Derivation.of(query.derive, policy), make_plan(policy, query, allowance)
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
    guarantee = [description.guarantee_of(plan, allowance, policy), *manifest_parts.declared_public(used)]
    delta = description.total_delta(plan, allowance)
    described = manifest_parts.head("aggregate", used, keys, plan.header, output.rows) | plan.describe()
    described |= {"delta": float(delta), "guarantee": " ".join(guarantee)}
    described |= {"person": policy.id.name if policy.id else None, "derived": derivation.describe()}
    if chosen:
        described["domains"] = chosen.describe()
    publish(output, described, policy, ledger.Cost(description.ledger_title(plan), plan.epsilon, delta))

    losses = description.rows_left_out(output.counts)
    only_rated = [column.name for column in draft.columns if column.from_data and column not in marked]
    notes = [
        *losses,
        *description.values_missing(policy, output.counts),
        *input_warnings.sentences(output.counts, policy.columns, sources, unmentioned=only_rated),
    ]
    exact = [
        f"Not for publication: {description.counted(output.counts[job.READ], 'row')} read.",
        *(f"  {note}" for note in notes),
    ]
    lines = [
        *description.summary(plan, delta, policy, output.rows, output.counts[HIDDEN]),
        *(chosen.sentences() if chosen else []),
        *guarantee[1:],
    ]
    return Outcome(described, "\n".join([*lines, *exact]), losses)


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
