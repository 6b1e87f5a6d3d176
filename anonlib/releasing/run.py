"""A whole release, on any executor: choose any marked domains, run the job, charge the ledger, publish."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from anonlib import domains
from anonlib.engine import input_warnings
from anonlib.engine.job import Executor, Outcome, StagedOutput
from anonlib.engine.publishing import publish
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.privacy.options import KeyOptions
from anonlib.records import manifest_parts, selection
from anonlib.records.fields import in_input_order, released_columns
from anonlib.records.noise import EMPTY_CELLS
from anonlib.releasing import description, sequel
from anonlib.releasing.description import coarsened
from anonlib.releasing.job import ReleaseJob, SlicedReleaseJob
from anonlib.reports.manifests import ReleaseManifest
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument
from anonlib.util.options import Option


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(KeyOptions):
    after: Annotated[
        FilePath | Mapping[str, Any] | None,
        Option("the manifest of an earlier release; one that would not join it is refused", "MANIFEST"),
    ] = None


def run_release(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    keys: Keys,
    options: ReleaseOptions | None = None,
) -> Outcome:
    """Publish the release. `keys` stand apart from `options`, since `harden` brings its own."""
    description.check_releasable(policy)
    weight, policy = policy.survey_weight, policy.without_survey_weight()
    after = options.after if options else None
    earlier = None if after is None else sequel.checked_earlier(after, policy, keys)
    marked, allowance = description.domains_to_choose(policy)
    ledger.ensure_affordable(policy, *description.cost(coarsened(policy), allowance))
    sources = executor.open(inputs, policy.input)
    chosen = None
    if allowance:
        all_rows = policy.rows_per_person is not None
        chosen = domains.choose(
            executor,
            sources,
            policy,
            keys,
            marked,
            allowance,
            all_rows=all_rows,
            tail_steps=1,
            amounts=marked,
            always_other=False,
        )
    policy = coarsened(chosen.policy, chosen.names) if chosen else coarsened(policy)

    columns = in_input_order(released_columns(policy), sources)
    job_class = SlicedReleaseJob if any(column.treat == "slice" for column in columns) else ReleaseJob
    job = job_class(policy, keys.within(policy.document), columns, sum(source.estimated_rows for source in sources))
    output = executor.stage(job, sources)

    account = description.describe(policy, columns, allowance)
    manifest: ReleaseManifest = {
        **manifest_parts.head("release", policy, keys, job.header, output.rows),
        "kind": "release",
        **account,
    }
    if weight:
        manifest["left_out_weight"] = weight.name
    if chosen:
        manifest["domains"] = chosen.describe()
    if earlier is not None and manifest["epsilon"]:
        manifest["running_total"] = sequel.running_total(earlier, manifest)
        account["guarantee"] += f" {sequel.sentence(manifest['running_total'])}"  # the summary shows this too
        manifest["guarantee"] = account["guarantee"]
    record = dict(manifest)
    publish(output, record, policy, ledger.Cost("release", *description.cost(policy, allowance)))

    read = output.counts[selection.READ]
    losses = selection.losses(policy, read, output.rows) + (chosen.losses() if chosen else [])
    lines = [selection.sentence(policy, read, output.rows), *description.sentences(account)]
    lines += [*(chosen.sentences() if chosen else []), *losses]
    if weight:
        lines.append(
            f"The survey weight {weight.name} is left out, because it would give away each person's stratum. So these "
            "rows describe the sample. For figures about the population, use aggregate or synth."
        )
    lines += [*_notes(job, output, sources[0].names), *input_warnings.sentences(output.counts, job.columns, sources)]
    return Outcome(record, "\n".join(lines), losses)


def _notes(job: ReleaseJob, output: StagedOutput, input_names: Sequence[str]) -> list[str]:
    """What the data holder should know. These counts are exact, so they stay out of the manifest."""
    notes = []
    kept = [
        max(
            (description.kept_share(mechanism_for(column, level)) for level in range(len(column.epsilons))), default=1.0
        )
        for column in job.columns
        if column.epsilons or column.role == "quasi"
    ]
    if kept and description.is_useless(kept, output.rows):
        notes.append(
            f"{description.USELESS_WARNING} Release fewer columns, each with a larger epsilon, or use kanon or "
            "aggregate."
        )
    if unreleased := len(input_names) - len(released_columns(job.policy)):
        notes.append(f"Left out: {unreleased:,} of the input's {len(input_names):,} columns.")
    for place, field in enumerate(job.fields):
        if (empty := output.counts[EMPTY_CELLS.format(place)]) and not field.column.blank:
            notes.append(
                f"{field.column.name} was empty, or read as empty, in {empty:,} rows. They got a random value, so that "
                "this stays hidden. With a public domain, blank = true lets estimates tell them apart."
            )
    if not job.keys.from_file and any(column.treat in ("pseudonym", "shift") for column in job.columns):
        notes.append(
            f"Pseudonyms and shifts used a fresh secret, so they match no other table. "
            f"{Argument('key_file')} keeps them."
        )
    return notes
