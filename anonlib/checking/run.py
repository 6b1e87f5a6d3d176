"""Checking a table that a user names, and verifying a draft before it is published."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from anonlib import remarks
from anonlib.checking import report as reports
from anonlib.checking.figures import Figures, merged
from anonlib.checking.gate import CheckFailed, Gate
from anonlib.checking.job import SHOWN, SUPPRESSED, Check
from anonlib.checking.loss import Original, survey
from anonlib.checking.report import Report
from anonlib.checking.risk import risks
from anonlib.checking.rows import RowReader
from anonlib.checking.witness import Witness
from anonlib.engine.job import Collected, Draft, Executor
from anonlib.errors import InputError, PolicyError
from anonlib.keys import Keys
from anonlib.policy import Column, Policy
from anonlib.published import PublishedRelease
from anonlib.table import Source
from anonlib.table.cells import name_key


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    gate: Gate,
    *,
    quasi: Sequence[str] | None = None,
    original: Sequence[Any] | None = None,
    population: int | None = None,
    raw: bool = False,
) -> Report:
    """Measure `inputs`. With `raw` they are laid out as the policy's [input] says, and otherwise as a release is."""
    if population is not None and (not isinstance(population, Integral) or population < 1):
        raise PolicyError("The population must be a whole number of people, 1 or above.")
    if gate.asked().keys() - {"k"} and not policy.with_role("sensitive"):
        raise PolicyError('l, entropy and t need a sensitive column. Give one role = "sensitive" in the policy.')
    keys, policy = Keys.make(), policy.without_noise()
    reader = RowReader(policy, keys, quasi)
    sources = PublishedRelease(inputs, policy).open(executor.open, raw=raw)
    person = _person(policy, sources)
    before = survey(executor, executor.open(original, policy.input), reader.quasi) if original else None
    job = Check(reader, person, keys, sum(source.estimated_rows for source in sources), before)
    found = executor.collect(job, sources)
    notes = remarks.sentences(found.counts, job.columns, sources)
    if policy.id and not person:
        notes.append(f'The table has no column "{policy.id.name}", so k and l count rows, not people.')
    return replace(_report(job, found, gate, before, population), notes=notes)


def verify(
    executor: Executor,
    draft: Draft,
    policy: Policy,
    gate: Gate,
    quasi: Sequence[str] | None = None,
    original: Original | None = None,
    witness: Witness | None = None,
) -> Report:
    """Measure the rows of `draft` as they were written, and raise `CheckFailed` unless they meet `gate`.

    The suppressed rows must meet it too. A policy with an id needs `witness`, unless the draft holds the id.
    """
    keys, sources = Keys.make(), draft.sources()
    person = _person(policy, sources)
    if policy.id and not person and not witness:
        raise CheckFailed("The draft names no person, so k in people cannot be verified. Nothing was published.")
    job = Check(witness.reader if witness else RowReader(policy, keys, quasi), person, keys, draft.rows, original)
    found = executor.collect(job, sources)
    report = _report(job, found, gate, original, None)

    failures = list(report.failures)
    if report.suppressed_class and report.suppressed < report.rows:
        measured = {name: value for name, value in gate.asked().items() if report.suppressed_class[name] is not None}
        failures += [f"among suppressed rows {fault}" for fault in Gate(**measured).failures(report.suppressed_class)]
    if report.rows != draft.rows:
        failures.append(f"{draft.rows:,} rows were written and {report.rows:,} read back")
    if witness:
        failures += witness.failures(draft.counts, found.counts["fingerprint"])
    if failures:
        raise CheckFailed(f"The release failed its check, so nothing was published: {'; '.join(failures)}.")
    return report


def _person(policy: Policy, sources: Sequence[Source]) -> Column | None:
    """The id column, if the table has it. One file with it is enough for the others to be refused without it."""
    names = {name_key(name) for source in sources for name in source.names}
    return policy.id if policy.id and name_key(policy.id.name) in names else None


def _report(job: Check, found: Collected, gate: Gate, original: Original | None, population: int | None) -> Report:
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
        gate=gate.asked(),
        failures=gate.failures(measured),
    )


def _loss(job: Check, found: Collected, original: Original | None) -> dict[str, Any]:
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
