"""Release a table with noise on each person's values (SP-SV).

example:
  spsv release --policy policy.toml patients.csv --output release.csv
"""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from mr.commands import options as shared

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_output(parser)
    shared.add_keys(parser)
    parser.add_argument("--after", metavar="MANIFEST", help="refuse a release that would not join this earlier one")


def run(options: Namespace, executor: Executor) -> Outcome:
    from anonlib.releasing.run import run

    return run(executor, options.inputs, shared.policy(options), shared.keys(options), options.after)
