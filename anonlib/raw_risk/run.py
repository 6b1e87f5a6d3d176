"""`anonlib.risk`, `anonlib.risk_counts` and `spsv risk`: their options, and a whole report on any executor."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import anonlib
from anonlib.engine.frames import executor_for, inputs_of
from anonlib.engine.functions import returns_report
from anonlib.engine.job import Executor
from anonlib.errors import InputError, OutputError
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import least_crowd, risks
from anonlib.raw_risk.choices import Choices, links_rows, price_each_k
from anonlib.raw_risk.exposure import ColumnSet, count_exposed, measure_left_out
from anonlib.raw_risk.job import PEOPLE, ROWS, CountJob
from anonlib.raw_risk.members import Members
from anonlib.raw_risk.population import measure_in_population
from anonlib.raw_risk.report import RiskReport
from anonlib.raw_risk.row_risks import write_row_risks
from anonlib.raw_risk.suda import Suda, find_minimal_uniques, rank_columns
from anonlib.reports.pages import ReportFolder
from anonlib.reports.risk import RiskCombination, RiskCounts, RiskDocument
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import Argument
from anonlib.util.messages import log
from anonlib.util.options import Number, Option, Options, Whole
from anonlib.util.staging import staged, writing

VERSION = 1
MOST_COMBINATIONS_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class RiskLimit(Options):
    """The one option of `risk_counts`."""

    max_risk: Annotated[
        float,
        Option("the highest chance of re-identification that a person may have", "R", Number(least=0.001, below=1)),
    ] = 0.09

    @property
    def safe_k(self) -> int:
        """The smallest class that is within the limit, by the audit's rule. A unique person is over any limit."""
        return max(least_crowd(self.max_risk), 2)


@dataclass(frozen=True, kw_only=True)
class RiskOptions(RiskLimit):
    out: Annotated[FilePath | None, Option("a folder for report.html and report.json", "DIR")] = None
    population: Annotated[int | None, Option("how many people the table is a sample of", "N", Whole())] = None
    records: Annotated[FilePath | None, Option("write each row's risk to this private file", "F.csv")] = None
    l: Annotated[int | None, Option("price each k with N sensitive values in a class", "N", Whole())] = None  # noqa: E741
    progress: bool = False


@returns_report(RiskOptions)
def risk(table: Inputs, policy: PolicyLike, *, options: RiskOptions) -> RiskDocument:
    """Who in a raw table is unique, by which columns, and what each k would cost. The summary is logged.

    The result is the content of report.json, which a notebook shows as the page. It also gives the risk in the
    population, if the policy has a survey weight or `population` is set. With `progress`, long steps report on
    standard error.
    """
    with executor_for(table, progress=options.progress) as executor:
        report = run_risk(executor, inputs_of(table, keep_spark=True), Policy.load(policy), options)
    log.info(report.summary())
    return report.document


@returns_report(RiskLimit)
def risk_counts(table: Inputs, policy: PolicyLike, *, options: RiskLimit) -> RiskCounts:
    """How many people are unique in the policy's quasi-identifiers, and how many are over the limit.

    These are the first figures of `risk`, without its ranking and pricing, so they are quick enough to ask for again
    after each change to a policy. A policy with no quasi-identifier puts everyone in one class.
    """
    policy, quasi_alone = Policy.load(policy).without_noise(), ColumnSet(with_quasi=True)
    with executor_for(table) as executor:
        sources = executor.open(inputs_of(table, keep_spark=True), policy.input)
        found = count_exposed(executor, sources, policy.with_role("quasi"), policy.id, [quasi_alone], options.safe_k)
    _require_rows(found.rows)
    return {
        "rows": found.rows,
        "people": found.people,
        **found.of_set[quasi_alone],
        "max_risk": options.max_risk,
        "k_within_limit": options.safe_k,
    }


def run_risk(executor: Executor, inputs: Sequence[Any], policy: Policy, options: RiskOptions) -> RiskReport:
    """Measure the table, and write the files that `options` name. Their places are checked before any work is done."""
    policy, records = policy.without_noise(), options.records
    folder = None if options.out is None else ReportFolder(options.out)
    if records is not None and (Path(records).suffix.lower() != ".csv" or Path(records).is_dir()):
        raise OutputError(f"{Argument('records')} must name a local .csv file.")
    refuse_overwriting([*(folder.files if folder else []), records], [inputs, policy.files])
    with ExitStack() as outputs:
        with writing(records):
            staged_records = None if records is None else outputs.enter_context(staged(records))
        report = RiskReport(_measure(executor, inputs, policy, options, staged_records))
        if folder:
            folder.write(report)
    return report


def _measure(
    executor: Executor, inputs: Sequence[Any], policy: Policy, options: RiskOptions, staged_records: Path | None
) -> RiskDocument:
    safe_k, progress = options.safe_k, options.progress
    sources = executor.open(inputs, policy.input)
    job = CountJob(policy, Keys.make(), sum(source.estimated_rows for source in sources), safe_k)
    counted = executor.collect(job, sources)
    rows, people = counted.counts[ROWS], counted.counts[PEOPLE if policy.id else ROWS]
    _require_rows(rows)
    person = policy.id if people < rows else None  # if each row is a person, later passes can skip the id

    members = Members.counted_by(job, counted.packets, progress)
    exposed = members.exposed(members.columns)
    uniques = find_minimal_uniques(members, progress)
    left_out = measure_left_out(executor, sources, policy, person, exposed, safe_k)
    population = None
    if policy.survey_weight or options.population:
        population = measure_in_population(
            executor, sources, job, person, policy.survey_weight, options.population, options.max_risk
        )

    rows_are_linked = person is not None and links_rows(policy)
    choices = Choices([], 0.0)
    if not rows_are_linked:
        paths, most_rows = list(map(_path, inputs)), min(rows, people * (policy.rows_per_person or 1))
        choices = price_each_k(
            executor, sources, policy, paths, most_rows=most_rows, safe_k=safe_k, l=options.l, progress=progress
        )
    columns = rank_columns(job, members, uniques, progress)

    if staged_records:
        with writing(options.records):
            write_row_risks(staged_records, sources, job, members, uniques, population, progress)
    sizes, classes_of_size = np.unique(members.sizes[members.classes], return_counts=True)
    return {
        "risk_version": VERSION,
        "spsv": anonlib.__version__,
        "rows": rows,
        "people": people,
        "classes": len(members.classes),
        **exposed,
        "max_risk": options.max_risk,
        "k_within_limit": safe_k,
        "average_risk": risks(sizes, classes_of_size).marketer,
        "population": population.figures if population else None,
        "columns": columns,
        "combinations": _riskiest_combinations(job, uniques),
        "largest_combination_tried": uniques.largest,
        "left_out": left_out.columns,
        "with_left_out": left_out.together,
        "rows_are_linked": rows_are_linked,
        "choices": choices.priced,
        "choices_sampled": round(choices.sampled, 4),
        "notes": [note for part in (*sources, left_out, population) if part is not None for note in part.notes],
    }


def _riskiest_combinations(job: CountJob, uniques: Suda) -> list[RiskCombination]:
    """Those with the fewest columns, and among them those that single out the most people."""
    ranked = sorted(uniques.people.items(), key=lambda one: (len(one[0]), -one[1]))
    return [
        {"columns": [job.quasi[index].name for index in combination], "people": people}
        for combination, people in ranked[:MOST_COMBINATIONS_LISTED]
    ]


def _require_rows(rows: int) -> None:
    if not rows:
        raise InputError("The table has no rows, so there is nothing to measure.")


def _path(item: Any) -> str:
    """An input as a command names it."""
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "INPUT"
