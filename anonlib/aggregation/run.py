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
from anonlib.aggregation.figures import CLAMPED, SUPPRESSED_ROWS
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
from anonlib.privacy.noise import MISS_RATE
from anonlib.records import manifest_parts
from anonlib.reports.manifests import AggregateManifest
from anonlib.util.arguments import Argument


def run(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys, query: AggregateOptions) -> Outcome:
    """Choose what the query leaves open, compute the noisy table, charge the ledger and publish."""
    # A first plan, made before any data is read, refuses a query that cannot be answered or paid for.
    derivation = Derivation.of(query.derive, policy)
    marked, allowance = to_choose(policy, query, derivation)
    plan = make_plan(policy, query, allowance)
    ledger.ensure_affordable(policy, plan.epsilon, description.total_delta(plan, allowance))
    sources = executor.open(inputs, policy.input)
    buckets = job.buckets_for(sum(source.estimated_rows for source in sources))

    # The domains and then the bounds are chosen privately. The plan is made again after each choice.
    draft, chosen = policy, None
    if allowance:
        amounts = [measure.column for measure in plan.measures if measure.code is None]
        chosen = domains.choose(
            executor, sources, policy, keys, marked, allowance, all_rows=True, tail_steps=2, amounts=amounts
        )
        chosen.require(chosen.left_out)
    policy = with_rate_values(chosen.policy if chosen else draft, draft, query)
    if policy is not draft:
        derivation, plan = Derivation.of(query.derive, policy), make_plan(policy, query, allowance)
    if plan.choices:
        bounds_job = BoundsJob(policy, plan, derivation, keys, buckets)
        bounds = bounds_job.choose(executor.collect(bounds_job, sources).packets)
        plan = make_plan(policy, query, allowance, bounds)
    if chosen:
        plan = replace(plan, known_others=tuple(name for name, one in chosen.lists.items() if one["other_share"]))

    output = executor.stage(job.AggregateJob(policy, plan, derivation, keys, buckets), sources)
    if query.sums_all_rows:
        _check_all_rows_are_summed(plan, output.counts)
    if clamped := tuple(place for place in range(len(plan.measures)) if output.counts[f"{CLAMPED} {place}"]):
        # The result needs more columns, but a header is fixed before its job starts, so the job runs again. It draws
        # the same noise, and the first result is never shown, so this costs no further ε.
        output.discard()
        plan = replace(plan, shows_clamped=clamped)
        output = executor.stage(job.AggregateJob(policy, plan, derivation, keys, buckets), sources)

    used = policy.domains_of({column.name for column in (*policy.with_role("id"), *plan.used, *derivation.reads)})
    manifest = dict(_manifest(plan, used, keys, derivation, chosen, output.rows))
    delta = description.total_delta(plan, allowance)
    publish(output, manifest, policy, ledger.Cost(description.ledger_title(plan), plan.epsilon, delta))

    losses = description.rows_left_out(plan, output.counts)
    only_rated = [column.name for column in draft.columns if column.from_data and column not in marked]
    exact_notes = [
        *losses,
        *description.values_missing(policy, output.counts),
        *input_warnings.sentences(output.counts, policy.columns, sources, unmentioned=only_rated),
    ]
    lines = [
        *description.summary(plan, delta, policy, output.rows, output.counts[SUPPRESSED_ROWS]),
        *(chosen.sentences() if chosen else []),
        *manifest_parts.declared_public(used),
        f"Not for publication: {description.counted(output.counts[job.READ], 'row')} read.",
        *(f"  {note}" for note in exact_notes),
    ]
    return Outcome(manifest, "\n".join(lines), losses)


def _manifest(
    plan: NoisePlan, policy: Policy, keys: Keys, derivation: Derivation, chosen: domains.Chosen | None, rows: int
) -> AggregateManifest:
    """The manifest. `policy` holds only the columns that the run used."""
    allowance = chosen.allowance if chosen else None
    guarantee = [description.guarantee_of(plan, allowance, policy), *manifest_parts.declared_public(policy)]
    noise = plan.describe_noise()
    manifest: AggregateManifest = {
        **manifest_parts.head("aggregate", policy, keys, plan.header, rows),
        "kind": "aggregate",
        "by": [column.name for column in plan.by],
        "totals": plan.totals,
        "epsilon": float(plan.epsilon),
        "neighbours": "add or remove all rows of one person",
        "groups_per_person": plan.groups_per_person,
        "rows_per_group": plan.rows_per_group,
        "max_groups": plan.max_groups,
        "min_count": plan.min_count,
        "survey_weight": plan.weight.name if plan.weight else None,
        "threshold": plan.threshold,
        "mechanism": noise[0]["mechanism"] if noise else "permute-and-flip",
        "noise": noise,
        "selections": plan.describe_selections(),
        "confidence": 1 - MISS_RATE,
        "delta": float(description.total_delta(plan, allowance)),
        "guarantee": " ".join(guarantee),
        "person": policy.id.name if policy.id else None,
        "derived": derivation.describe(),
    }
    if chosen:
        manifest["domains"] = chosen.describe()
    return manifest


def _check_all_rows_are_summed(plan: NoisePlan, counts: Counter[str]) -> None:
    """Stop if the bounds on each person left more rows out of the sums than the scale of the noise on a count."""
    beyond = job.rows_beyond_bounds(counts)
    if beyond > plan.groups_per_person * plan.rows_per_group / plan.epsilon:
        flags = " and ".join(str(Argument(name)) for name in description.binding_bounds(plan))
        or_auto = "" if plan.choices else ", or to auto"
        raise InputError(
            f"People have several rows, and this sum would leave out {beyond / counts[job.READ]:.1%} of the rows. Set "
            f"{flags} to the most that one person should add{or_auto}. With 1, each person's rows count as their "
            "average."
        )
