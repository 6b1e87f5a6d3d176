"""Release invented rows that keep the relations between columns, with differential privacy.

example:
  spsv synth --policy policy.toml --epsilon 1 patients.csv --output synthetic.csv
  spsv synth --linked --policy policies --epsilon 1 patients.csv visits.csv --output synthetic
"""

from argparse import Namespace
from pathlib import Path

from anonlib.engine.job import Executor, Outcome
from anonlib.engine.local import LocalExecutor
from anonlib.io.manifest import LINKED
from anonlib.io.readers import named_tables
from anonlib.io.writers import refuse_overwriting
from anonlib.synthesis.histories import run as histories
from anonlib.synthesis.histories.tables import linked_policies
from anonlib.synthesis.run import SynthOptions
from mr.cli import flags as shared
from mr.stores.inputs import expand


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    shared.add_output(parser)
    parser.add_argument(
        "--linked", action="store_true", help="each input is a table, and --policy and --output are folders"
    )
    shared.add_options(parser, SynthOptions)


def run(flags: Namespace, executor: Executor) -> Outcome:
    options = shared.options_from(flags, SynthOptions)
    if not flags.linked:
        return histories.run_one(executor, flags.inputs, shared.policy(flags), options.make_keys(), options)
    paths = named_tables(flags.args)
    policies = linked_policies(list(paths), flags.policy)
    written = [Path(flags.output) / name for name in (LINKED, *(f"{name}.csv" for name in paths))]
    refuse_overwriting(written, [flags.args, flags.key_file, *(policy.files for policy in policies.values())])
    is_here = isinstance(executor, LocalExecutor)  # a runner's executor finds the files of a URI itself
    inputs = {name: expand([path]) if is_here else [path] for name, path in paths.items()}
    return histories.run(executor, inputs, policies, options.make_keys(), options)
