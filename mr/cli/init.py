"""Draft a commented policy from a table. It runs as it stands; read it before you publish.

example:
  spsv init patients.csv > policy.toml
  spsv init --linked patients.csv visits.csv --output policies
"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from anonlib.drafting import Options, draft, linked
from anonlib.drafting.options import INPUT_KEYS
from anonlib.errors import OutputError
from anonlib.util.arguments import as_flag, naming
from anonlib.util.messages import say
from mr.cli import flags as shared
from mr.cli.terminal import show


def configure(parser: ArgumentParser) -> None:
    shared.add_inputs(parser)
    parser.add_argument(
        "--linked", action="store_true", help="each input is a table: write policies that join to the folder --output"
    )
    shared.add_options(parser, Options, only=[field.name for field in fields(Options) if field.name not in INPUT_KEYS])
    group = parser.add_argument_group("what a file cannot say about itself; these go into [input]")
    shared.add_options(group, Options, only=INPUT_KEYS)


@naming(as_flag)
def run(flags: Namespace) -> int:
    from mr.stores.inputs import expand

    options = shared.options_from(flags, Options)
    if flags.linked:
        return _run_linked(flags.inputs, options)
    drafted = draft(expand(flags.inputs or ["-"]), options, progress=True)
    if options.output is None:
        show(drafted.text.removesuffix("\n"))
    say(drafted.summary)
    return 0


def _run_linked(paths: list[str], options: Options) -> int:
    if options.output_path is None:
        raise OutputError("--linked writes a policy for each table. Name their folder with --output.")
    summaries = [drafted.summary for drafted in linked.draft_linked(paths, options, progress=True).values()]
    say("\n".join([*summaries, linked.next_steps(paths, options.output_path, options)]))
    return 0
