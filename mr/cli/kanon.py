"""Generalise the quasi-identifiers until every row looks like those of at least k people.

example:
  spsv kanon --policy policy.toml -k 10 --l 2 patients.csv --output release.csv
"""

from argparse import Namespace

from anonlib.anonymity import KanonOptions, run_kanon
from anonlib.engine.job import Executor, Outcome
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_output(parser)
    shared.add_options(parser, KanonOptions)


def run(flags: Namespace, executor: Executor) -> Outcome:
    options = shared.options_from(flags, KanonOptions)
    progress = not getattr(flags, "quiet", False)  # a job script has --quiet
    return run_kanon(executor, flags.inputs, shared.policy(flags), options.make_keys(), options, progress)
