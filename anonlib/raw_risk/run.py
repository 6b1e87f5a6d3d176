"""A whole risk report, on any executor: who is unique, by which columns of the file, and what each k would cost."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import numpy as np

import anonlib
from anonlib.checking.tally import mix
from anonlib.engine.job import Executor, Packet
from anonlib.engine.packets import join
from anonlib.errors import InputError, OutputError, PolicyError
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy
from anonlib.policy.section import is_number
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import check_population, least_crowd, risks
from anonlib.raw_risk import choices, exposure, left_out, ranking, suda
from anonlib.raw_risk import population as weighting
from anonlib.raw_risk import records as record_file
from anonlib.raw_risk.job import PEOPLE, ROWS, CountJob
from anonlib.raw_risk.members import Members
from anonlib.raw_risk.report import RiskReport
from anonlib.reports.pages import ReportFolder
from anonlib.reports.risk import RiskCounts, RiskDocument
from anonlib.typed import FilePath
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.progress import Progress
from anonlib.util.staging import staged, writing

VERSION = 1
MOST_COMBINATIONS = 20


def counts(executor: Executor, inputs: Sequence[Any], policy: Policy, max_risk: float) -> RiskCounts:
    """The report's first figures alone, in one pass that reads only the id and the quasi-identifiers."""
    enough, policy, quasi_alone = _least_crowd(max_risk), policy.without_noise(), exposure.ColumnSet(with_quasi=True)
    sources = executor.open(inputs, policy.input)
    found = exposure.count(executor, sources, policy.with_role("quasi"), policy.id, [quasi_alone], enough)
    _check_rows(found.rows)
    limit = {"max_risk": max_risk, "k_within_limit": enough}
    return cast(RiskCounts, {"rows": found.rows, "people": found.people, **found.of_set[quasi_alone], **limit})


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    *,
    max_risk: float,
    population: int | None,
    out: FilePath | None,
    records: FilePath | None,
    progress: bool,
) -> RiskReport:
    enough, policy = _least_crowd(max_risk), policy.without_noise()
    check_population(population)
    folder = None if out is None else ReportFolder(out)
    if records is not None and (Path(records).suffix.lower() != ".csv" or Path(records).is_dir()):
        raise OutputError(f"{Argument('records')} must name a local .csv file.")
    refuse_overwriting([*(folder.files if folder else []), records], [inputs, policy.files])
    with ExitStack() as outputs:
        with writing(records):
            private = None if records is None else outputs.enter_context(staged(records))
        sources = executor.open(inputs, policy.input)
        job = CountJob(policy, Keys.make(), sum(source.estimated_rows for source in sources), enough)
        counted = executor.collect(job, sources)
        rows, people = counted.counts[ROWS], counted.counts[PEOPLE if policy.id else ROWS]
        _check_rows(rows)
        person_id = policy.id if people < rows else None  # it is quicker to count rows, where they are the people
        members, coarser, keys = _members(job, counted.packets, progress)
        own = members.exposed(members.columns)
        found = suda.search(members, progress)
        ranked = sorted(found.people.items(), key=lambda one: (len(one[0]), -one[1]))
        unlisted = left_out.measure(executor, sources, policy, person_id, own, enough)
        weight, weighted = policy.survey_weight, None
        if weight or population:
            weighted = weighting.measure(executor, sources, job, person_id, weight, population, max_risk)

        is_linked = person_id is not None and choices.links_rows(policy)
        priced = choices.Choices([], 0.0)
        if not is_linked:
            paths, released = list(map(_path, inputs)), min(rows, people * (policy.rows_per_person or 1))
            priced = choices.measure(executor, sources, policy, paths, rows=released, within=enough, progress=progress)
        class_sizes = np.unique(members.sizes[members.classes], return_counts=True)
        notes = [note for part in (*sources, unlisted, weighted) if part is not None for note in part.notes]
        document: RiskDocument = {
            "risk_version": VERSION,
            "spsv": anonlib.__version__,
            "rows": rows,
            "people": people,
            "classes": len(members.classes),
            **own,
            "max_risk": max_risk,
            "k_within_limit": enough,
            "average_risk": risks(*class_sizes, None, 0)["marketer_risk"],
            "population": weighted.figures if weighted else None,
            "columns": ranking.columns(job, members, coarser, found, progress),
            "combinations": [
                {"columns": [job.quasi[place].name for place in chosen], "people": count}
                for chosen, count in ranked[:MOST_COMBINATIONS]
            ],
            "largest_combination_tried": found.largest,
            "left_out": unlisted.columns,
            "with_left_out": unlisted.together,
            "rows_are_linked": is_linked,
            "choices": priced.priced,
            "choices_sampled": round(priced.sampled, 4),
            "notes": notes,
        }
        report = RiskReport(document)
        if private:
            with writing(records):
                record_file.write(private, sources, job, keys, members, found, weighted, progress)
        if folder:
            folder.write(report)
    return report


def _least_crowd(max_risk: float) -> int:
    """The audit's rule. A person who is unique is over any limit."""
    if not (is_number(max_risk) and 0.001 <= max_risk < 1):
        raise PolicyError(f"{Argument('max_risk')} must be at least 0.001 and below 1.")
    return max(least_crowd(max_risk), 2)


def _check_rows(rows: int) -> None:
    if not rows:
        raise InputError("The table has no rows, so there is nothing to measure.")


def _members(job: CountJob, packets: list[Packet], progress: bool) -> tuple[Members, dict[int, np.ndarray], np.ndarray]:
    """What the job counted; the codes of the coarser forms, by quasi-identifier; and a key for each entry's class."""
    *words, person, sizes = join(packets)
    codes, count = [], len(job.quasi)
    with Progress("numbering the values", progress) as line:
        for word in words:
            codes.append(_numbered(word))
            line.show(f"column {len(codes):,} of {len(words):,}")
    members = Members(codes[:count], sizes, _numbered(person) if job.person else None, job.enough)
    return members, dict(zip(job.coarser, codes[count:], strict=True)), mix(words[:count])


def _numbered(words: np.ndarray) -> np.ndarray:
    return arrays.to_numpy(arrays.to_arrow(words).dictionary_encode().indices)


def _path(item: Any) -> str:
    """An input as a command names it."""
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "INPUT"
