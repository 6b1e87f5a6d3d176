"""Measure k, l, entropy, t, class sizes, risk and information loss of any table, as JSON.

With -k, --l, --entropy or --t, the exit status is 1 if the table misses one of them.

example:
  spsv check --policy policy.toml -k 10 --l 2 release.csv
"""

import json
from argparse import Namespace

from anonlib.checking import CheckOptions, run_check, summarise
from anonlib.engine.job import Executor, Outcome
from anonlib.privacy.criteria import CheckFailed
from mr.cli import flags as shared
from mr.cli.terminal import show


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_options(parser, CheckOptions)


def run(flags: Namespace, executor: Executor) -> Outcome:
    report = run_check(executor, flags.inputs, shared.policy(flags), shared.options_from(flags, CheckOptions))
    show(json.dumps(report, indent=2))
    if failures := report["failures"]:
        raise CheckFailed(f"The table misses its criteria, counting {report['unit']}: {'; '.join(failures)}.")
    return Outcome(dict(report), summarise(report))
