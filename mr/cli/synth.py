"""Release invented rows that keep the relations between columns, with differential privacy.

example:
  spsv synth --policy policy.toml --epsilon 1 patients.csv --output synthetic.csv
"""

from argparse import Namespace

from anonlib.engine.job import Executor, Outcome
from anonlib.synthesis.run import SynthOptions
from anonlib.synthesis.run import run as synth
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_output(parser)
    shared.add_options(parser, SynthOptions)


def run(flags: Namespace, executor: Executor) -> Outcome:
    options = shared.options_from(flags, SynthOptions)
    return synth(executor, flags.inputs, shared.policy(flags), options.make_keys(), options)
