"""Release counts, means, medians and other statistics by group, with noise and 95% intervals.

With an id column, each person counts once, in one group, unless -n and --rows-per-group allow more.
A sum with neither flag covers all rows, or the run stops.

example:
  spsv aggregate --policy policy.toml --by City,Disease --count --mean Age --epsilon 1 patients.csv
"""

from argparse import Namespace

from anonlib.aggregation.derive import Hook
from anonlib.aggregation.query import AggregateOptions
from anonlib.aggregation.run import run as aggregate
from anonlib.engine.job import Executor, Outcome
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_options(parser, AggregateOptions)
    parser.add_argument("--output", metavar="F.csv", help="write a .csv, a .parquet or, for print, an .xlsx file")
    parser.set_defaults(for_print=True)


def run(flags: Namespace, executor: Executor, derive: Hook | None = None) -> Outcome:
    options = shared.options_from(flags, AggregateOptions, derive=derive)
    return aggregate(executor, flags.inputs, shared.policy(flags), options.make_keys(), options)
