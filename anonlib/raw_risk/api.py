"""`anonlib.risk` and `anonlib.risk_counts`."""

from typing import cast

from anonlib.engine.frames import executor_for, inputs_of
from anonlib.policy import Policy, PolicyLike
from anonlib.raw_risk.run import counts, run
from anonlib.reports.risk import RiskCounts, RiskDocument
from anonlib.typed import FilePath, Inputs
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.messages import log


@naming(as_keyword)
def risk(
    table: Inputs,
    policy: PolicyLike,
    *,
    max_risk: float = 0.09,
    population: int | None = None,
    out: FilePath | None = None,
    records: FilePath | None = None,
    progress: bool = False,
) -> RiskDocument:
    """Who in a raw table is unique, by which columns, and what each k would cost. The summary is logged.

    The result is the content of report.json, which a notebook shows as the page. `out` names a folder for both, and
    `records` a private CSV file for each row's risk. With `progress`, long steps report on standard error.

    The risk in the population is given if the policy has a survey weight, or `population` is its number of people.
    """
    with executor_for(table, progress=progress) as executor:
        report = run(
            executor,
            inputs_of(table, keep_spark=True),
            Policy.load(policy),
            max_risk=max_risk,
            population=population,
            out=out,
            records=records,
            progress=progress,
        )
    log.info(report.summary())
    return cast(RiskDocument, report)


@naming(as_keyword)
def risk_counts(table: Inputs, policy: PolicyLike, *, max_risk: float = 0.09) -> RiskCounts:
    """How many people are unique in the policy's quasi-identifiers, and how many are over the limit.

    These are the first figures of `risk`, without its ranking and pricing, so they are quick enough to ask for again
    after each change to a policy. A policy with no quasi-identifier puts everyone in one class.
    """
    with executor_for(table) as executor:
        return counts(executor, inputs_of(table, keep_spark=True), Policy.load(policy), max_risk)
