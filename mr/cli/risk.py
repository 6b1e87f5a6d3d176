"""Report who in a raw table is unique, by which columns, and what each k would cost.

example:
  spsv risk --policy policy.toml patients.csv --out risk
"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mr.cli import flags as shared

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder for report.html and report.json")
    parser.add_argument("--max-risk", type=float, default=0.09, metavar="R", help="a person's limit (default: 0.09)")
    parser.add_argument("--population", type=int, metavar="N", help="how many people the table is a sample of")
    parser.add_argument("--records", metavar="F.csv", help="write each row's risk to this private file")


def run(options: Namespace, executor: Executor) -> Outcome:
    from anonlib.engine.job import Outcome
    from anonlib.raw_risk.run import run

    policy = shared.policy(options)
    progress = not getattr(options, "quiet", False)  # a job script has --quiet
    report = run(
        executor,
        options.inputs,
        policy,
        max_risk=options.max_risk,
        population=options.population,
        out=options.out,
        records=options.records,
        progress=progress,
    )
    lines = [report.summary(), f"Report: {Path(options.out) / 'report.html'}"]
    if options.records:
        lines.append(f"{options.records} points to the people at risk, so keep it as private as the table.")
    return Outcome(report, "\n".join(lines))
