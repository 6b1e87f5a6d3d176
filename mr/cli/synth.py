"""Release invented rows that keep the relations between columns, with differential privacy.

example:
  spsv synth --policy policy.toml --epsilon 1 patients.csv --output synthetic.csv
"""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from mr.cli import flags as shared

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    add = parser.add_argument
    shared.add_policy(parser)
    add("--epsilon", type=float, required=True, metavar="E", help="the privacy loss of the whole table")
    add("--delta", type=float, default=1e-9, metavar="D", help="the guarantee's delta (default: 1e-9)")
    add("--outcome", metavar="COLUMN", help="measure this column against every other, for a study of it")
    add("--rows", type=int, metavar="N", help="rows to write (default: about as many as there are people)")
    shared.add_output(parser)
    shared.add_keys(parser)


def run(options: Namespace, executor: Executor) -> Outcome:
    from anonlib.synthesis.run import SynthOptions, run

    wanted = SynthOptions(options.epsilon, options.delta, options.outcome, options.rows)
    return run(executor, options.inputs, shared.policy(options), shared.keys(options), wanted)
