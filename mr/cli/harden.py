"""Tighten epsilon, or k and diversity, until the audit passes, and write release.csv with its report.

If nothing passes, only the report is written, and the exit status is 1.

example:
  spsv harden --policy policy.toml --max-risk 0.09 patients.csv --out hardened
"""

from argparse import Namespace
from pathlib import Path

from anonlib.hardening.options import HardenOptions
from anonlib.util.messages import say
from mr.cli import audit
from mr.cli import flags as shared
from mr.runtime.process import tune_process


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    audit.add_attack_options(parser, HardenOptions)
    shared.add_inputs(parser)


def run(flags: Namespace) -> int:
    tune_process()
    from anonlib.hardening.api import RELEASE_FILE
    from anonlib.hardening.api import run as harden
    from anonlib.policy import Policy
    from mr.stores.inputs import expand

    options = audit.attack_options(flags, HardenOptions)
    result = harden(expand(flags.inputs or ["-"]), Policy.load(flags.policy), options)
    say(result.report.summary())
    if result.passed:
        say(f"Release: {Path(flags.out, RELEASE_FILE)}")
    say(f"Report: {Path(flags.out, 'report.html')}")
    return int(not result.passed)
