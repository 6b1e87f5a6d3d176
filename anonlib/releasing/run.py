"""A whole release, on any executor: check the policy, run the job, charge the ledger, publish."""

from collections.abc import Sequence
from typing import Any

from anonlib import ledger, manifest_parts, remarks
from anonlib.arguments import Argument
from anonlib.engine.job import Draft, Executor, Outcome
from anonlib.keys import Keys
from anonlib.policy import Policy
from anonlib.releasing import description, selection
from anonlib.releasing.fields import in_input_order, released_columns
from anonlib.releasing.job import ReleaseJob
from anonlib.releasing.noise import EMPTY
from anonlib.releasing.sliced import SlicedReleaseJob


def run(executor: Executor, inputs: Sequence[Any], policy: Policy, keys: Keys) -> Outcome:
    description.check_releasable(policy)
    cost = max(description.person_epsilons(policy), default=0)
    ledger.ensure_affordable(policy, cost)
    sources = executor.open(inputs, policy.input)
    columns = in_input_order(released_columns(policy), sources)
    kind = SlicedReleaseJob if any(column.treat == "slice" for column in columns) else ReleaseJob
    job = kind(policy, keys.within(policy.document), columns, sum(source.estimated_rows for source in sources))
    draft = executor.stage(job, sources)

    account = description.describe(policy, columns)
    record = manifest_parts.head("release", policy, keys, job.header, draft.rows) | account
    ledger.charge(policy, "release", cost, 0, keys.release_id)
    draft.publish(record)
    read = draft.counts[selection.READ]
    losses = selection.losses(policy, read, draft.rows)
    lines = [selection.sentence(policy, read, draft.rows), *description.sentences(account), *losses]
    lines += [*_notes(job, draft, sources[0].names), *remarks.sentences(draft.counts, job.columns, sources)]
    return Outcome(record, "\n".join(lines), losses)


def _notes(job: ReleaseJob, draft: Draft, input_names: Sequence[str]) -> list[str]:
    """What the data holder should know. These counts are exact, so they stay out of the manifest."""
    notes = []
    if unreleased := len(input_names) - len(job.header):
        notes.append(f"Left out: {unreleased:,} of the input's {len(input_names):,} columns.")
    for place, field in enumerate(job.fields):
        if (empty := draft.counts[EMPTY.format(place)]) and not field.column.blank:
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
