"""A synthetic table on any executor: count twice, learn in the driver, sample, charge the ledger, publish."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib import domains
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome
from anonlib.engine.publishing import publish
from anonlib.errors import PolicyError
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.records import manifest_parts, selection
from anonlib.records.fields import in_input_order
from anonlib.synthesis import description, weighting
from anonlib.synthesis.accounting import DELTA, Scales, rho_for, split_budget
from anonlib.synthesis.axes import axes_of, synthetic_columns
from anonlib.synthesis.counting import FULL_MASS, CountJob, CrossCounts, SingleCounts
from anonlib.synthesis.curator import Columns, Curator
from anonlib.synthesis.learning import learn
from anonlib.synthesis.sampling import SampleJob
from anonlib.util.arguments import Argument

MAX_ROWS = 10**10


@dataclass(frozen=True)
class SynthOptions:
    epsilon: float
    delta: float = DELTA
    outcome: str | None = None
    rows: int | None = None

    def __post_init__(self) -> None:
        rho_for(self.epsilon, self.delta)
        rows = 1 if self.rows is None else self.rows
        if isinstance(rows, bool) or not isinstance(rows, Integral) or not 1 <= int(rows) <= MAX_ROWS:
            raise PolicyError(f"{Argument('rows')} must be a whole number from 1 to {MAX_ROWS:,}.")


def run(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys, options: SynthOptions) -> Outcome:
    epsilon, delta = float(options.epsilon), float(options.delta)
    outcome = None if options.outcome is None else policy.column(str(options.outcome))
    weighting.check(policy, [outcome] if outcome else [])
    if outcome is not None and outcome not in synthetic_columns(policy):
        raise PolicyError(f'{Argument("outcome")} needs a range or values, and "{outcome.name}" has none.')
    read = [*synthetic_columns(policy), *policy.with_role("survey_weight")]
    marked = domains.marked_columns(policy, read)
    allowance, rho = split_budget(epsilon, delta, marked, len(read))
    ledger.ensure_affordable(policy, epsilon, delta)
    sources = executor.open(inputs, policy.input)
    without_domain = [column.name for column in policy.columns if column.role != "id" and not column.domain]
    policy, chosen = description.used(policy), None
    if allowance:
        chosen = domains.choose(executor, sources, policy, keys, marked, allowance, all_rows=False, tail_steps=2)
        chosen.require(column.name for column in (outcome, policy.survey_weight) if column)
        policy = description.used(chosen.policy)
    axes = axes_of(policy, in_input_order(synthetic_columns(policy), sources))
    header, cells = [axis.name for axis in axes], [axis.cells for axis in axes]
    place = None if outcome is None else header.index(outcome.name)
    for_weights = rho * weighting.SHARE if policy.survey_weight else Fraction(0)
    scales = Scales.of(rho - for_weights, cells, outcome is not None)
    keys = keys.within("synth", policy.document, header, epsilon, delta, place)
    estimated_rows = sum(source.estimated_rows for source in sources)

    weights = None
    if policy.survey_weight:
        weighing = CountJob(policy, keys, [], weighting.WeightCounts(), estimated_rows)
        exact = weighing.total(executor.collect(weighing, sources))
        weights = weighting.choose(policy.survey_weight, exact, keys, for_weights, float(scales.measure))
    counted_as, fields = weights.applied_to(policy) if weights else policy, [axis.field for axis in axes]

    curator = Curator(keys, scales.rho, FULL_MASS if weights else 1)
    singles = CountJob(counted_as, keys, fields, SingleCounts(keys, axes), estimated_rows)
    collected = executor.collect(singles, sources)
    curator.hold([(column,) for column in range(len(axes))], cells, singles.total(collected))

    def count(bin_of: Sequence[np.ndarray], tables: Sequence[Columns], sizes: Sequence[int]) -> None:
        crosses = CountJob(counted_as, keys, fields, CrossCounts(axes, bin_of, tables), estimated_rows)
        curator.hold(tables, sizes, crosses.total(executor.collect(crosses, sources)))

    with threadpool_limits(1, "blas"):  # the arrays are small, and sums must not depend on the number of cores
        model, bins = learn(curator, axes, scales, place, count)
        counted = round(model.people)  # with a survey weight, most people count as less than one
        people = weights.people if weights else counted
        rows = int(options.rows or people)
        answers = b"".join(step.noisy.astype("<i8").tobytes() for step in curator.steps if step.noisy is not None)
        job = SampleJob(axes, model, bins, rows, keys.prf("synth rows", rows, hashlib.sha256(answers).hexdigest()))
    output = executor.stage(job, [job.source()])

    guarantee = description.guarantee(policy, epsilon, delta)
    warnings = []
    if counted < scales.people_needed:
        warnings.append(description.too_small(counted, scales, epsilon) + (weights.too_small() if weights else ""))
    manifest = manifest_parts.head("synth", policy, keys, header, output.rows) | {
        "epsilon": epsilon,
        "delta": delta,
        "rho": float(rho + (allowance and allowance.rho or 0)),
        "guarantee": " ".join(guarantee),
        "neighbours": description.neighbours(policy),
        "person": policy.id.name if policy.id else None,
        "row_rule": policy.rows,
        "outcome": outcome.name if outcome else None,
        "survey_weight": weights.column.name if weights else None,
        "weight_cap": weights.cap if weights else None,
        "estimated_people": people,
        "too_small": bool(warnings),
        "steps": description.steps([*(weights.steps if weights else ()), *curator.steps], header),
    }
    if chosen:
        manifest["domains"] = chosen.describe()
        warnings += chosen.losses()
    publish(output, manifest, policy, ledger.Cost("synth", epsilon, delta))

    lines = [f"Released {output.rows:,} synthetic row{'s' * (output.rows != 1)}.", *description.one_row(policy)]
    if weights:
        lines.append(weights.sentence())
    if without_domain:
        lines.append(f"Left out, for want of a range or values: {', '.join(without_domain)}.")
    lines += chosen.sentences() if chosen else []
    lines += [*guarantee, *(f"warning: {warning}" for warning in warnings)]
    lines.append(f"Not for publication: {collected.counts[selection.READ]:,} rows read.")
    lines += [f"  {note}" for note in input_warnings.sentences(collected.counts, singles.columns, sources)]
    return Outcome(manifest, "\n".join(lines), warnings)
