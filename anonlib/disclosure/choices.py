"""What each k would cost: `kanon`'s own search on the table or a sample of it, measured by the checker."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from anonlib.anonymity.demands import Demands
from anonlib.anonymity.job import RecodeJob
from anonlib.anonymity.layout import Layout
from anonlib.anonymity.regions import Regions
from anonlib.anonymity.search.criteria import People
from anonlib.anonymity.search.splitting import Cuts
from anonlib.anonymity.survey import Survey
from anonlib.checking import PrivacyCriteria
from anonlib.checking.run import run as check
from anonlib.engine.job import Executor, Packet
from anonlib.engine.local import LocalExecutor
from anonlib.io.readers import Source
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.typed import RiskChoice
from anonlib.util.arguments import command_line
from anonlib.util.ragged import distinct
from anonlib.util.threads import in_parallel

KS = (2, 5, 10, 25, 50, 100)
SAMPLE_ROWS = 100_000


def measure(
    executor: Executor, sources: Sequence[Source], policy: Policy, paths: Sequence[str], within: int
) -> tuple[list[RiskChoice], float]:
    """A choice for each k, and for `within`; and the share of the rows that they were measured on."""
    policy = replace(policy, columns=policy.with_role("id", "quasi"))
    layout, estimate = Layout(policy, Keys.make(), sources, None), sum(source.estimated_rows for source in sources)
    ks = sorted({*KS, within} - {1})
    survey = Survey(layout, PrivacyCriteria(ks[-1]), SAMPLE_ROWS / max(estimate, 1))
    found = survey.findings(executor.collect(survey, sources))
    sample = found.sample
    people = len(sample) if sample.person is None else len(distinct(sample.person))
    whole = Regions(Cuts(), np.zeros(1, int), np.zeros(1), np.zeros(1))

    def search(k: int) -> list[pa.Table]:
        job = RecodeJob(layout, Demands(k, [People(k)], []), whole, None)
        job.shares_cores = True
        return [item for item in job.reduce(0, [Packet(0, "rows", sample.pack())]) if isinstance(item, pa.Table)]

    ks, choices = [k for k in ks if k <= people], list[RiskChoice]()
    for k, tables in zip(ks, in_parallel(search, ks), strict=True):
        with LocalExecutor() as here:
            report = check(here, tables, policy, PrivacyCriteria(k))
        average = None if policy.rows_per_person else round(report.marketer_risk, 6)  # the checker counted rows
        command = _command(policy, k, paths)
        choices.append({"k": k, "ncp": report.ncp, "highest_risk": 1 / k, "average_risk": average, "command": command})
    return choices, len(sample) / found.rows


def _command(policy: Policy, k: int, paths: Sequence[str]) -> str:
    named = str(policy.files[0]) if policy.files and policy.files[0].suffix in (".toml", ".json") else "POLICY"
    return command_line("kanon", paths, policy=named, k=k, output="release.csv")
