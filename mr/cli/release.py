"""Release a table with noise on each person's values (SP-SV).

example:
  spsv release --policy policy.toml patients.csv --output release.csv
"""

from argparse import Namespace

from anonlib.engine.job import Executor, Outcome
from anonlib.releasing.run import ReleaseOptions, run_release
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_output(parser)
    shared.add_options(parser, ReleaseOptions)


def run(flags: Namespace, executor: Executor) -> Outcome:
    options = shared.options_from(flags, ReleaseOptions)
    return run_release(executor, flags.inputs, shared.policy(flags), options.make_keys(), options)
