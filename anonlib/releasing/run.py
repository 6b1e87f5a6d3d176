"""A whole release, on any executor: check the policy, run the job, charge the ledger, publish."""

from collections.abc import Sequence
from typing import Any

from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome, StagedOutput
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.records import manifest_parts, selection
from anonlib.records.fields import in_input_order, released_columns
from anonlib.records.noise import EMPTY
from anonlib.releasing import description, signal
from anonlib.releasing.job import ReleaseJob
from anonlib.releasing.sliced import SlicedReleaseJob
from anonlib.util.arguments import Argument


def run(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys) -> Outcome:
    description.check_releasable(policy)
    cost = max(description.person_epsilons(policy), default=0)
    ledger.ensure_affordable(policy, cost)
    sources = executor.open(inputs, policy.input)
    columns = in_input_order(released_columns(policy), sources)
    kind = SlicedReleaseJob if any(column.treat == "slice" for column in columns) else ReleaseJob
    job = kind(policy, keys.within(policy.document), columns, sum(source.estimated_rows for source in sources))
    output = executor.stage(job, sources)

    account = description.describe(policy, columns)
    record = manifest_parts.head("release", policy, keys, job.header, output.rows) | account
    ledger.charge(policy, "release", cost, 0, keys.release_id)
    output.publish(record)
    read = output.counts[selection.READ]
    losses = selection.losses(policy, read, output.rows)
    lines = [selection.sentence(policy, read, output.rows), *description.sentences(account), *losses]
    lines += [*_notes(job, output, sources[0].names), *input_warnings.sentences(output.counts, job.columns, sources)]
    return Outcome(record, "\n".join(lines), losses)


def _notes(job: ReleaseJob, output: StagedOutput, input_names: Sequence[str]) -> list[str]:
    """What the data holder should know. These counts are exact, so they stay out of the manifest."""
    notes = []
    kept = [
        max((signal.kept_by(mechanism_for(column, level)) for level in range(len(column.epsilons))), default=1.0)
        for column in job.columns
        if column.epsilons or column.role == "quasi"
    ]
    if kept and signal.is_useless(kept, output.rows):
        notes.append(f"{signal.USELESS} Release fewer columns, each with a larger epsilon, or use kanon or aggregate.")
    if unreleased := len(input_names) - len(job.header):
        notes.append(f"Left out: {unreleased:,} of the input's {len(input_names):,} columns.")
    for place, field in enumerate(job.fields):
        if (empty := output.counts[EMPTY.format(place)]) and not field.column.blank:
            notes.append(
                f"{field.column.name} was empty in {empty:,} rows, which got a random value so that this stays hidden. "
                "Set blank = true to let estimates tell them apart."
            )
    if not job.keys.from_file and any(column.treat in ("pseudonym", "shift") for column in job.columns):
        notes.append(
            f"Pseudonyms and shifts used a fresh secret, so they match no other table. "
            f"{Argument('key_file')} keeps them."
        )
    return notes
