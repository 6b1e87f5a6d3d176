"""Checking a table that a user names, and verifying a staged output before it is published."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anonlib.checking import report as reports
from anonlib.checking.figures import Figures, merged
from anonlib.checking.job import SHOWN, SUPPRESSED, CheckJob
from anonlib.checking.loss import Original, survey
from anonlib.checking.person_count import PersonCountCheck
from anonlib.checking.report import Report
from anonlib.checking.rows import RowReader
from anonlib.engine import input_warnings
from anonlib.engine.job import Collected, Executor, StagedOutput
from anonlib.errors import InputError
from anonlib.io.readers import Source
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column, Policy
from anonlib.privacy.criteria import CheckFailed, PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import check_population, risks
from anonlib.records.published import PublishedRelease


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    criteria: PrivacyCriteria,
    *,
    quasi: Sequence[str] | None = None,
    original: Sequence[Any] | None = None,
    population: int | None = None,
    raw: bool = False,
) -> Report:
    """Measure `inputs`. With `raw` they are laid out as the policy's [input] says, and otherwise as a release is."""
    check_population(population)
    keys, policy, criteria = Keys.make(), policy.without_noise(), criteria.under(policy)
    reader = RowReader(policy, keys, quasi)
    sources = PublishedRelease(inputs, policy).open(executor.open, raw=raw)
    person, weight = _if_present(policy.id, sources), _if_present(policy.survey_weight, sources)
    before = survey(executor, executor.open(original, policy.input), reader.quasi) if original else None
    job = CheckJob(reader, person, weight, keys, sum(source.estimated_rows for source in sources), before)
    found = executor.collect(job, sources)
    notes = input_warnings.sentences(found.counts, job.columns, sources)
    if policy.id and not person:
        notes.append(f'The table has no column "{policy.id.name}", so k and l count rows, not people.')
    return replace(_report(job, found, criteria, before, population), notes=notes)


def verify(
    executor: Executor,
    output: StagedOutput,
    policy: Policy,
    criteria: PrivacyCriteria,
    quasi: Sequence[str] | None = None,
    original: Original | None = None,
    person_check: PersonCountCheck | None = None,
) -> Report:
    """Measure the rows of `output` as they were written, and raise `CheckFailed` unless they meet `criteria`.

    The suppressed rows must meet them too. A policy with an id needs `person_check`, unless the output holds the id.
    """
    keys, sources = Keys.make(), output.sources()
    person, weight = _if_present(policy.id, sources), _if_present(policy.survey_weight, sources)
    if policy.id and not person and not person_check:
        raise CheckFailed("The release names no person, so k in people cannot be verified. Nothing was published.")
    reader = person_check.reader if person_check else RowReader(policy, keys, quasi)
    job = CheckJob(reader, person, weight, keys, output.rows, original)
    found = executor.collect(job, sources)
    report = _report(job, found, criteria, original, None)

    failures = list(report.failures)
    if report.suppressed_class and report.suppressed < report.rows:
        hidden = report.suppressed_class | {
            "sensitive": reports.by_column(_figures(found, SUPPRESSED), reader.sensitive)
        }
        failures += [f"among suppressed rows {fault}" for fault in criteria.failures(hidden, skip_unmeasured=True)]
    if report.rows != output.rows:
        failures.append(f"{output.rows:,} rows were written and {report.rows:,} read back")
    if person_check:
        failures += person_check.failures(output.counts, found.counts["fingerprint"])
    if failures:
        raise CheckFailed(f"The release failed its check, so nothing was published: {'; '.join(failures)}.")
    return report


def _if_present(column: Column | None, sources: Sequence[Source]) -> Column | None:
    """The column, if any file has it. Files without it are then refused."""
    names = {name_key(name) for source in sources for name in source.names}
    return column if column and name_key(column.name) in names else None


def _figures(found: Collected, kind: str) -> Figures:
    return merged([Figures(*packet.arrays) for packet in found.packets if packet.kind == kind])


def _report(
    job: CheckJob, found: Collected, criteria: PrivacyCriteria, original: Original | None, population: int | None
) -> Report:
    rows, suppressed = found.counts["rows"], found.counts["suppressed rows"]
    if not rows:
        raise InputError("The table has no rows, so there is nothing to measure.")
    shown, hidden = _figures(found, SHOWN), _figures(found, SUPPRESSED)
    figures, apart = (shown, int(hidden.sizes.sum())) if suppressed < rows else (hidden, 0)
    measured = reports.criteria(figures)
    measured["sensitive"] = reports.by_column(figures, job.reader.sensitive)
    failures = criteria.failures(measured)
    # A weight gives away the stratum, so one that few rows of a class share would pick them out of it.
    weight_group = min([*shown.weight_group.tolist(), *hidden.weight_group.tolist()], default=None)
    if weight_group is not None and weight_group < (criteria.k or 0):
        failures.append(f"with the survey weight, k is {weight_group}, below {criteria.k}")
    return Report(
        **measured,
        **risks(figures.sizes, figures.classes, population, apart),
        **_loss(job, found, original),
        rows=rows,
        suppressed=suppressed,
        classes=int(figures.classes.sum()),
        unit="people" if job.person else "rows",
        class_sizes=reports.class_sizes(figures),
        quasi=[column.name for column in job.reader.quasi],
        single_value=dict(zip(measured["sensitive"], (shown.single_value + hidden.single_value).tolist(), strict=True)),
        weight_group=weight_group,
        suppressed_class=reports.criteria(hidden) if suppressed else None,
        gate=criteria.asked(),
        failures=failures,
    )


def _loss(job: CheckJob, found: Collected, original: Original | None) -> dict[str, Any]:
    """The report's fields about loss. A row of the original that the table lacks costs 1 in every column."""
    rows = found.counts["rows"]
    absent = original.rows - rows if original else 0
    if absent < 0:
        raise InputError(
            f"The table has {-absent:,} more rows than the original. Name the table that it was made from."
        )
    [totals] = next(packet.arrays[0] for packet in found.packets if packet.kind == "loss")
    percent, unreadable = {}, {}
    for column, penalty, (cost, cells) in zip(job.reader.quasi, job.penalties, totals, strict=True):
        if penalty.applies:
            percent[column.name] = float(100 * (cost + absent) / (rows + absent))
        if cells:
            unreadable[column.name] = int(cells)
    return {
        "ncp": round(sum(percent.values()) / len(percent), 2) if percent else None,
        "ncp_by_column": dict.fromkeys(column.name for column in job.reader.quasi)
        | {name: round(loss, 2) for name, loss in percent.items()},
        "unreadable_cells": unreadable,
    }
