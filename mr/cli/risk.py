"""Report who in a raw table is unique, by which columns, and what each k would cost.

example:
  spsv risk --policy policy.toml patients.csv --out risk
"""

from argparse import Namespace
from pathlib import Path

from anonlib.engine.job import Executor, Outcome
from anonlib.raw_risk import RiskOptions, run_risk
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_options(parser, RiskOptions, required=["out"])


def run(flags: Namespace, executor: Executor) -> Outcome:
    progress = not getattr(flags, "quiet", False)  # a job script has --quiet
    options = shared.options_from(flags, RiskOptions, progress=progress)
    report = run_risk(executor, flags.inputs, shared.policy(flags), options)
    lines = [report.summary(), f"Report: {Path(flags.out) / 'report.html'}"]
    if options.records:
        lines.append(f"{options.records} points to the people at risk, so keep it as private as the table.")
    return Outcome(report, "\n".join(lines))
