"""Checking a table that a user names, and verifying a staged output before it is published."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anonlib.checking import report as reports
from anonlib.checking.figures import Figures, merged
from anonlib.checking.job import SHOWN, SUPPRESSED, CheckJob
from anonlib.checking.loss import Original, survey
from anonlib.checking.person_count import PersonCountCheck
from anonlib.checking.privacy_criteria import CheckFailed, PrivacyCriteria
from anonlib.checking.report import Report
from anonlib.checking.risk import check_population, risks
from anonlib.checking.rows import RowReader
from anonlib.engine import input_warnings
from anonlib.engine.job import Collected, Executor, StagedOutput
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Source
from anonlib.io.readers.cells import name_key
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records.published import PublishedRelease
from anonlib.schema import Column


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
    if criteria.asked().keys() - {"k"} and not policy.with_role("sensitive"):
        raise PolicyError('l, entropy and t need a sensitive column. Give one role = "sensitive" in the policy.')
    keys, policy = Keys.make(), policy.without_noise()
    reader = RowReader(policy, keys, quasi)
    sources = PublishedRelease(inputs, policy).open(executor.open, raw=raw)
    person = _person(policy, sources)
    before = survey(executor, executor.open(original, policy.input), reader.quasi) if original else None
    job = CheckJob(reader, person, keys, sum(source.estimated_rows for source in sources), before)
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
    person = _person(policy, sources)
    if policy.id and not person and not person_check:
        raise CheckFailed("The release names no person, so k in people cannot be verified. Nothing was published.")
    job = CheckJob(
        person_check.reader if person_check else RowReader(policy, keys, quasi), person, keys, output.rows, original
    )
    found = executor.collect(job, sources)
    report = _report(job, found, criteria, original, None)

    failures = list(report.failures)
    if report.suppressed_class and report.suppressed < report.rows:
        measured = {
            name: value for name, value in criteria.asked().items() if report.suppressed_class[name] is not None
        }
        failures += [
            f"among suppressed rows {fault}" for fault in PrivacyCriteria(**measured).failures(report.suppressed_class)
        ]
    if report.rows != output.rows:
        failures.append(f"{output.rows:,} rows were written and {report.rows:,} read back")
    if person_check:
        failures += person_check.failures(output.counts, found.counts["fingerprint"])
    if failures:
        raise CheckFailed(f"The release failed its check, so nothing was published: {'; '.join(failures)}.")
    return report


def _person(policy: Policy, sources: Sequence[Source]) -> Column | None:
    """The id column, if any file has it. Files without it are then refused."""
    names = {name_key(name) for source in sources for name in source.names}
    return policy.id if policy.id and name_key(policy.id.name) in names else None


def _report(
    job: CheckJob, found: Collected, criteria: PrivacyCriteria, original: Original | None, population: int | None
) -> Report:
    rows, suppressed = found.counts["rows"], found.counts["suppressed rows"]
    if not rows:
        raise InputError("The table has no rows, so there is nothing to measure.")
    shown, hidden = (
        merged([Figures(*packet.arrays) for packet in found.packets if packet.kind == kind])
        for kind in (SHOWN, SUPPRESSED)
    )
    figures, apart = (shown, int(hidden.sizes.sum())) if suppressed < rows else (hidden, 0)
    measured = reports.criteria(figures)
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
        sensitive={c.name: reports.named(row) for c, row in zip(job.reader.sensitive, figures.diversity, strict=True)},
        suppressed_class=reports.criteria(hidden) if suppressed else None,
        gate=criteria.asked(),
        failures=criteria.failures(measured),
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
