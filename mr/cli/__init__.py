"""The `spsv` command. Each of its commands has a module here, from which the job scripts take their flags too."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

import anonlib
from anonlib.util.messages import say
from mr.cli import flags as shared
from mr.cli.terminal import exit_status, reserve_streams
from mr.runtime.process import tune_process

COMMANDS = {
    "app": "do it all in the browser, step by step",
    "init": "draft a policy from a table",
    "risk": "report who in a raw table is unique, and why",
    "explain": "say what a policy releases and guarantees",
    "release": "release each person's row with noise",
    "estimate": "recover counts and means from a release",
    "aggregate": "release private statistics by group",
    "synth": "release private synthetic rows",
    "kanon": "release a k-anonymous table",
    "check": "measure k, l, entropy, t and risk of any table",
    "audit": "attack a release, and report on it",
    "harden": "tighten a release until the attacks fail",
    "budget": "show the privacy budget spent so far",
    "keygen": "write a secret key",
    "pack": "pack an environment for a cluster's nodes",
}
# With -r, these commands are their job scripts.
JOBS = {
    "release": "mr.job",
    "aggregate": "mr.aggregate",
    "kanon": "mr.kanon",
    "check": "mr.check",
    "risk": "mr.risk",
    "synth": "mr.synth",
}
EXAMPLE = """example:
  spsv init patients.csv > policy.toml
  spsv release --policy policy.toml patients.csv --output release.csv

`spsv COMMAND --help` gives a command's flags."""


def main(argv: Sequence[str] | None = None) -> int:
    reserve_streams()
    return exit_status(lambda: _run(list(sys.argv[1:] if argv is None else argv)))


def _run(arguments: list[str]) -> int:
    name = _top_parser().parse_args(arguments[:1]).command
    if name in JOBS:
        tune_process()
        if _names_runner(arguments[1:]):
            return import_module(JOBS[name]).JOB.main(arguments[1:])
    command = import_module(f"mr.cli.{name}")
    options = command_parser(name, command).parse_intermixed_args(arguments[1:])
    return _run_here(command, options) if name in JOBS else command.run(options)


def command_parser(name: str, command: ModuleType) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"spsv {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    if name in JOBS:
        if name not in ("check", "risk"):
            parser.add_argument("-o", "--output-dir", metavar="D", help="write part files and _manifest.json")
        parser.add_argument(
            "-r", "--runner", metavar="R", help="inline, local, hadoop, emr or spark (default: this process)"
        )
        shared.add_inputs(parser)
    return parser


def _top_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "spsv",
        description=f"Release a table about people, and show that the release is safe.\n\ncommands:\n{listing}",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"spsv {anonlib.__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    return parser


def _names_runner(arguments: Sequence[str]) -> bool:
    return any(word.startswith("-r") or word.partition("=")[0] == "--runner" for word in arguments)


def _run_here(command: ModuleType, options: argparse.Namespace) -> int:
    from anonlib.engine.local import LocalExecutor
    from mr.stores.inputs import expand

    options.args = options.inputs = options.inputs or ["-"]  # as in a job, `args` keeps them as they were given
    with LocalExecutor(shared.destination(options), progress=True) as executor:
        options.inputs = expand(options.inputs)
        outcome = command.run(options, executor)
    say(outcome.summary)
    return 0
