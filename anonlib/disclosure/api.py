"""`anonlib.risk`."""

from typing import cast

from anonlib.disclosure.run import run
from anonlib.engine.frames import executor_for, inputs_of
from anonlib.policy import Policy, PolicyLike
from anonlib.typed import FilePath, Inputs, RiskDocument
from anonlib.util.arguments import as_keyword, naming
from anonlib.util.messages import log


@naming(as_keyword)
def risk(
    table: Inputs,
    policy: PolicyLike,
    *,
    max_risk: float = 0.09,
    out: FilePath | None = None,
    records: FilePath | None = None,
) -> RiskDocument:
    """Who in a raw table is unique, by which columns, and what each k would cost. The summary is logged.

    The result is the content of report.json, which a notebook shows as the page. `out` names a folder for both, and
    `records` a private CSV file for each row's risk.
    """
    with executor_for(table) as executor:
        report = run(
            executor,
            inputs_of(table, keep_spark=True),
            Policy.load(policy),
            max_risk=max_risk,
            out=out,
            records=records,
        )
    log.info(report.summary())
    return cast(RiskDocument, report)
