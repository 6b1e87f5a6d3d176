"""A whole risk report, on any executor: count the classes, find what makes people unique, and price each k."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import numpy as np

import anonlib
from anonlib.attacks.report.files import ReportFolder
from anonlib.checking.risk import risks
from anonlib.checking.tally import mix
from anonlib.disclosure import choices, suda
from anonlib.disclosure import records as record_file
from anonlib.disclosure.job import PEOPLE, ROWS, CountJob
from anonlib.disclosure.members import Members
from anonlib.disclosure.report import RiskReport
from anonlib.engine.job import Executor
from anonlib.engine.packets import join
from anonlib.errors import InputError, OutputError, PolicyError
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.schema.section import is_number
from anonlib.typed import FilePath, RiskColumn, RiskDocument, RiskGain
from anonlib.util.arguments import Argument
from anonlib.util.staging import staged, writing
from anonlib.util.threads import in_parallel

VERSION = 1
MOST_COMBINATIONS = 20
_RARE = 0.05  # of the people: categories that fewer hold are pooled


def run(
    executor: Executor,
    inputs: Sequence[Any],
    policy: Policy,
    *,
    max_risk: float,
    out: FilePath | None,
    records: FilePath | None,
) -> RiskReport:
    if not (is_number(max_risk) and 0.001 <= max_risk < 1):
        raise PolicyError(f"{Argument('max_risk')} must be at least 0.001 and below 1.")
    folder = None if out is None else ReportFolder(out)
    if records is not None and (Path(records).suffix.lower() != ".csv" or Path(records).is_dir()):
        raise OutputError(f"{Argument('records')} must name a local .csv file.")
    refuse_overwriting([*(folder.files if folder else []), records], [inputs, policy.files])
    policy, enough = policy.without_noise(), math.ceil(1 / max_risk - 1e-9)
    with ExitStack() as outputs:
        with writing(records):
            private = None if records is None else outputs.enter_context(staged(records))
        sources = executor.open(inputs, policy.input)
        job = CountJob(policy, Keys.make(), sum(source.estimated_rows for source in sources), max(enough, 2))
        counted = executor.collect(job, sources)
        if not counted.counts[ROWS]:
            raise InputError("The table has no rows, so there is nothing to measure.")
        *words, person, sizes = join(counted.packets)
        codes = [np.unique(word, return_inverse=True)[1] for word in words]
        people = np.unique(person, return_inverse=True)[1] if policy.id else None
        members = Members(codes[: len(job.quasi)], sizes, people, job.enough)
        found = suda.search(members)
        paths = [_path(item) for item in inputs]
        priced, share = choices.measure(executor, sources, policy, paths, job.enough)
        ranked = sorted(found.people.items(), key=lambda one: (len(one[0]), -one[1]))
        document: RiskDocument = {
            "risk_version": VERSION,
            "spsv": anonlib.__version__,
            "rows": counted.counts[ROWS],
            "people": counted.counts[PEOPLE if policy.id else ROWS],
            "classes": len(members.classes),
            **_exposed(members, members.columns),
            "max_risk": max_risk,
            "k_within_limit": job.enough,
            "average_risk": risks(*np.unique(sizes[members.classes], return_counts=True), None, 0)["marketer_risk"],
            "columns": _columns(job, members, dict(zip(job.coarser, codes[len(job.quasi) :], strict=True)), found),
            "combinations": [
                {"columns": [job.quasi[place].name for place in chosen], "people": count}
                for chosen, count in ranked[:MOST_COMBINATIONS]
            ],
            "largest_combination_tried": found.largest,
            "choices": priced,
            "choices_sampled": round(share, 4),
            "notes": [note for source in sources for note in source.notes],
        }
        report = RiskReport(document)
        if private:
            with writing(records):
                record_file.write(private, sources, job, mix(words[: len(job.quasi)]), members, found)
        if folder:
            folder.write(cast(Any, report))
    return report


def _path(item: Any) -> str:
    """An input as a command names it."""
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "INPUT"


def _exposed(members: Members, columns: Sequence[np.ndarray]) -> RiskGain:
    alike = members.alike(columns)
    return {"unique": members.count(alike == 1), "over_limit": members.count(alike < members.enough)}


def _columns(job: CountJob, members: Members, coarser: dict[int, np.ndarray], found: suda.Suda) -> list[RiskColumn]:
    def describe(place: int) -> RiskColumn:
        codes, others = members.columns[place], members.columns[:place] + members.columns[place + 1 :]
        held = np.bincount(codes, members.weights)
        how, coarse = None, codes
        if place in coarser:
            how, coarse = job.coarser[place].how, coarser[place]
        elif np.count_nonzero(rare := held < _RARE * held.sum()) > 1:
            how, coarse = f"values under {_RARE:.0%} pooled", np.where(rare[codes], len(held), codes)
        return {
            "name": job.quasi[place].name,
            "values": len(held),
            "contribution": round(100 * float(found.contributions[place]), 2),
            "dropped": _exposed(members, others),
            "coarsening": how,
            "coarsened": _exposed(members, [*others, coarse]) if how else None,
        }

    return sorted(in_parallel(describe, range(len(job.quasi))), key=lambda column: -column["contribution"])
