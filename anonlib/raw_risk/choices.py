"""What each k would cost: `kanon`'s own search on the table or on parts of it, measured by the checker.

A random sample would overstate the loss, by half or more, because its rows lie further apart than the table's. So a
large table is cut into neighbourhoods, and a few of those are searched with all their rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import KanonRows, Layout
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.search.criteria import People
from anonlib.anonymity.search.splitting import Cuts, neighbourhoods
from anonlib.anonymity.survey import Survey
from anonlib.checking.run import run as check
from anonlib.engine.job import Executor, Packet
from anonlib.engine.local import LocalExecutor
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.privacy.keys import Keys
from anonlib.reports.risk import RiskChoice
from anonlib.util.arguments import command_line
from anonlib.util.progress import Progress
from anonlib.util.ragged import distinct

KS = (2, 5, 10, 25, 50, 100)
SURVEYED_CELLS = 1 << 21  # of quasi-identifiers, which the driver holds and cuts into neighbourhoods
SEARCHED_CELLS = 1 << 16  # of those, which each k is priced on
LEAST_CLASSES = 10  # of the largest k, however wide the table is
NEIGHBOURHOODS = 8


class Choices(NamedTuple):
    priced: list[RiskChoice]
    sampled: float  # the share of the rows that were searched


def links_rows(policy: Policy) -> bool:
    """Whether a release shows which rows are one person's. Classes of k then hide each row, but not the person."""
    return (policy.rows_per_person or 1) > 1 and any(column.treat == "pseudonym" for column in policy.columns)


def measure(
    executor: Executor,
    sources: Sequence[Source],
    policy: Policy,
    paths: Sequence[str],
    *,
    rows: int,
    within: int,
    progress: bool,
) -> Choices:
    """A choice for each k, and for `within`. `rows` is the most that a release can have."""
    policy = replace(policy, columns=policy.with_role("id", "quasi"))
    # No draw here hides anything, and under fixed keys the figures are the same in every run.
    layout, ks = Layout(policy, Keys.public("risk"), sources, None, PrivacyCriteria()), sorted({*KS, within})
    width, least = len(layout.quasi), LEAST_CLASSES * ks[-1]
    survey = Survey(layout, PrivacyCriteria(ks[-1]), max(SURVEYED_CELLS // width, least) / rows)
    found = survey.findings(executor.collect(survey, sources))
    sample = _some_neighbourhoods(layout, found.sample, max(SEARCHED_CELLS // width, least))
    if _people(sample) < min(ks[-1], _people(found.sample)):  # a few people have most of the rows
        sample = found.sample
    ks, priced = [k for k in ks if k <= _people(sample)], list[RiskChoice]()
    with Progress("pricing each k", progress) as line:
        for k in ks:
            line.show(f"k = {k}, {len(priced) + 1} of {len(ks)}")
            priced.append(_price(layout, sample, k, paths))
    return Choices(priced, len(sample) / found.rows)


def _people(rows: KanonRows) -> int:
    return len(rows) if rows.person is None else len(distinct(rows.person))


def _some_neighbourhoods(layout: Layout, rows: KanonRows, wanted: int) -> KanonRows:
    """About `wanted` rows, in whole neighbourhoods that are spread evenly over the table."""
    if len(rows) <= wanted:
        return rows
    rng = np.random.default_rng(0)
    area = neighbourhoods(*layout.places(rows), wanted // NEIGHBOURHOODS, rng)
    # One at random from each stretch. Even steps would keep landing on the same side of the last cuts.
    chosen = [rng.choice(stretch) for stretch in np.array_split(distinct(area), NEIGHBOURHOODS) if len(stretch)]
    return rows.take(np.flatnonzero(np.isin(area, chosen)))


def _price(layout: Layout, rows: KanonRows, k: int, paths: Sequence[str]) -> RiskChoice:
    policy, whole = layout.policy, Regions(Cuts(), np.zeros(1, int), np.zeros(1), np.zeros(1))
    job = RecodeJob(layout, Demands(k, [People(k)], []), whole, None)
    tables = [item for item in job.reduce(0, [Packet(0, "rows", rows.pack())]) if isinstance(item, pa.Table)]
    with LocalExecutor() as here:
        report = check(here, tables, policy, PrivacyCriteria(k))
    average = None if policy.rows_per_person else round(report.marketer_risk, 6)  # the checker counted rows
    named = str(policy.files[0]) if policy.files and policy.files[0].suffix in (".toml", ".json") else "POLICY"
    command = command_line("kanon", paths, policy=named, k=k, output="release.csv")
    return {"k": k, "ncp": report.ncp, "highest_risk": 1 / k, "average_risk": average, "command": command}
