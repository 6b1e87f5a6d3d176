"""A synthetic table on any executor: count, learn in the driver, sample, charge the ledger, publish."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from typing import Annotated, Any

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib import domains
from anonlib.engine import input_warnings
from anonlib.engine.job import Collected, Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import PolicyError
from anonlib.policy import Policy
from anonlib.policy.domain import fold
from anonlib.policy.model import Names
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.options import KeyOptions
from anonlib.records import manifest_parts, selection
from anonlib.records.fields import in_input_order
from anonlib.synthesis import description, weighting
from anonlib.synthesis.accounting import DELTA, Scales, rho_for, split_budget
from anonlib.synthesis.axes import axes_of, synthetic_columns
from anonlib.synthesis.counting import FULL_MASS, CountJob, SingleCounts, TableCounts
from anonlib.synthesis.curator import Curator, Step
from anonlib.synthesis.learning import Learned, learn
from anonlib.synthesis.sampling import COPY, SampleJob
from anonlib.util.arguments import Argument
from anonlib.util.options import Option, Whole

MAX_ROWS, MAX_COPIES = 10**10, 100
TAIL_STEPS = 3  # of a privately chosen range. One that is too long costs next to nothing, and one that is short clamps


@dataclass(frozen=True, kw_only=True)
class SynthOptions(KeyOptions):
    epsilon: Annotated[float, Option("the privacy loss of the whole table", "E")]
    delta: Annotated[float, Option("the guarantee's delta", "D")] = DELTA
    outcome: Annotated[
        Names | None,
        Option("measure this column against every other, for a study of it; may be repeated", "COLUMN", gather=tuple),
    ] = None
    rows: Annotated[
        int | None, Option("rows to write (default: about as many as there are people)", "N", Whole(most=MAX_ROWS))
    ] = None
    copies: Annotated[
        int, Option("write so many tables, which differ as the noise allows", "M", Whole(most=MAX_COPIES))
    ] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        rho_for(self.epsilon, self.delta)


def run_synth(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys, options: SynthOptions) -> Outcome:
    epsilon, delta, copies = float(options.epsilon), float(options.delta), int(options.copies)
    outcomes = _outcomes(policy, options.outcome)
    if copies > 1 and any(fold(column.name) == COPY for column in synthetic_columns(policy)):
        raise PolicyError(
            f'{Argument("copies")} adds a column "{COPY}", and the policy lists one. Rename or remove it.'
        )
    read = [*synthetic_columns(policy), *policy.with_role("survey_weight")]
    marked = domains.marked_columns(policy, read)
    allowance, rho = split_budget(epsilon, delta, marked, len(read))
    ledger.ensure_affordable(policy, epsilon, delta)
    sources = executor.open(inputs, policy.input)
    without_domain = [column.name for column in policy.columns if column.role != "id" and not column.domain]
    policy, chosen = description.used(policy), None
    if allowance:
        chosen = domains.choose(
            executor, sources, policy, keys, marked, allowance, all_rows=False, tail_steps=TAIL_STEPS
        )
        chosen.require([*outcomes, *(column.name for column in policy.with_role("survey_weight"))])
        policy = description.used(chosen.policy)
    axes = axes_of(policy, in_input_order(synthetic_columns(policy), sources))
    header, cells = [axis.name for axis in axes], [axis.cells for axis in axes]
    places = [header.index(name) for name in outcomes]
    required = [pair for pair in combinations(range(len(axes)), 2) if pair[0] in places or pair[1] in places]
    for_weights = rho * weighting.SHARE if policy.survey_weight else Fraction(0)
    scales = Scales.of(rho - for_weights, cells, len(required))
    keys = keys.within("synth", policy.document, header, epsilon, delta, places)
    estimated_rows = sum(source.estimated_rows for source in sources)

    weights = None
    if policy.survey_weight:
        weighing = CountJob(policy, keys, [], weighting.WeightCounts(), estimated_rows)
        exact = weighing.total(executor.collect(weighing, sources))
        weights = weighting.choose(policy.survey_weight, exact, keys, for_weights, float(scales.measure))
    counted_as, fields = weights.applied_to(policy) if weights else policy, [axis.field for axis in axes]

    curator = Curator(keys, scales.rho, FULL_MASS if weights else 1)

    def count(counts: TableCounts) -> Collected:
        job = CountJob(counted_as, keys, fields, counts, estimated_rows)
        collected = executor.collect(job, sources)
        curator.hold(counts.tables, counts.sizes, job.total(collected))
        return collected

    collected = count(SingleCounts(keys, axes))
    with threadpool_limits(1, "blas"):  # the arrays are small, and sums must not depend on the number of cores
        chains = [[header.index(name) for name in chain] for chain in policy.order]
        learned = learn(curator, axes, scales, required, count, chains, places)
        counted = round(learned.model.people)  # with a survey weight, most people count as less than one
        people = weights.people if weights else counted
        job = _sample_job(learned, curator.steps, keys, int(options.rows or people), copies)
    output = executor.stage(job, [job.source()])

    guarantee = description.guarantee(policy, epsilon, delta)
    warnings = []
    if counted < scales.people_needed:
        warnings.append(description.too_small(counted, scales, epsilon) + (weights.too_small() if weights else ""))
    is_too_small, noisy_columns = bool(warnings), description.mostly_noise(learned.survey)
    if noisy_columns and not is_too_small:
        warnings.append(description.noise_warning(noisy_columns))
    manifest = manifest_parts.head("synth", policy, keys, job.header, output.rows) | {
        "epsilon": epsilon,
        "delta": delta,
        "rho": float(rho + (allowance and allowance.rho or 0)),
        "guarantee": " ".join(guarantee),
        "neighbours": description.neighbours(policy),
        "person": policy.id.name if policy.id else None,
        "row_rule": policy.rows,
        "outcome": outcomes[0] if outcomes else None,
        "outcomes": outcomes,
        "copies": copies,
        "survey_weight": weights.column.name if weights else None,
        "weight_cap": weights.cap if weights else None,
        "estimated_people": people,
        "too_small": is_too_small,
        "mostly_noise": noisy_columns,
        "order": description.order(learned.survey),
        "steps": description.steps([*(weights.steps if weights else ()), *curator.steps], header),
    }
    if chosen:
        manifest["domains"] = chosen.describe()
        warnings += chosen.losses()
    publish(output, manifest, policy, ledger.Cost("synth", epsilon, delta))

    lines = [description.released(job.rows, copies), *description.one_row(policy)]
    if weights:
        lines.append(weights.sentence())
    if without_domain:
        lines.append(f"Left out, for want of a range or values: {', '.join(without_domain)}.")
    lines += chosen.sentences() if chosen else []
    lines += description.order_found(description.order(learned.survey))
    lines += [*guarantee, *(f"warning: {warning}" for warning in warnings)]
    counted_columns = [*policy.with_role("id"), *(field.column for field in fields), *policy.with_role("survey_weight")]
    lines.append(f"Not for publication: {collected.counts[selection.READ]:,} rows read.")
    lines += [f"  {note}" for note in input_warnings.sentences(collected.counts, counted_columns, sources)]
    return Outcome(manifest, "\n".join(lines), warnings)


def _outcomes(policy: Policy, names: Names | None) -> list[str]:
    columns = policy.named(names if isinstance(names, str | Sequence) else [] if names is None else [str(names)])
    weighting.check(policy, columns)
    if lacking := [column.name for column in columns if column not in synthetic_columns(policy)]:
        raise PolicyError(f'{Argument("outcome")} needs a range or values, and "{lacking[0]}" has none.')
    return list(dict.fromkeys(column.name for column in columns))


def _sample_job(learned: Learned, steps: Sequence[Step], keys: Keys, rows: int, copies: int) -> SampleJob:
    """All of its randomness follows from the key and the noisy answers."""
    answers = hashlib.sha256(b"".join(step.noisy.astype("<f8").tobytes() for step in steps if step.noisy is not None))
    seed = keys.prf("synth copies", answers.hexdigest()).blocks(np.zeros((1, 2), np.uint64))
    random = np.random.default_rng(seed.reshape(-1))
    results = (learned if copies == 1 else learned.perturbed(random) for _ in range(copies))
    samplers = [one.sampler() for one in results]
    return SampleJob(learned.survey.axes, samplers, rows, keys.prf("synth rows", rows, answers.hexdigest()))
