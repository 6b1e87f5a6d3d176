"""Measure k, l, entropy, t, class sizes, risk and information loss of any table, as JSON.

With -k, --l, --entropy or --t, the exit status is 1 if the table misses one of them.

example:
  spsv check --policy policy.toml -k 10 --l 2 release.csv
"""

from __future__ import annotations

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from mr.cli import flags as shared
from mr.cli.terminal import show

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("-k", "--k", type=int, help="fail unless every class holds this many people")
    shared.add_diversity(parser)
    parser.add_argument("--quasi", metavar="A,B", help="the columns that form classes (default: the policy's)")
    parser.add_argument("--original", action="append", metavar="T", help="the table before release, for the exact loss")
    parser.add_argument("--population", type=int, metavar="N", help="how many people the table is a sample of")
    parser.add_argument("--raw", action="store_true", help="the table is laid out as the policy's [input] says")


def run(options: Namespace, executor: Executor) -> Outcome:
    from anonlib.checking.run import run
    from anonlib.engine.job import Outcome
    from anonlib.privacy.criteria import CheckFailed

    report = run(
        executor,
        options.inputs,
        shared.policy(options),
        shared.criteria(options),
        quasi=options.quasi,
        original=options.original,
        population=options.population,
        raw=options.raw,
    )
    show(json.dumps(report.as_dict(), indent=2))
    if report.failures:
        raise CheckFailed(f"The table misses its criteria, counting {report.unit}: {'; '.join(report.failures)}.")
    return Outcome(report.as_dict(), report.summary())
