"""Attack a release, and write report.html and report.json for a privacy officer.

The exit status is 1 unless the release passes.

example:
  spsv audit --policy policy.toml --original patients.csv --release release.csv --out audit
"""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TypeVar

from anonlib.attacks.options import AttackOptions, AuditOptions
from anonlib.util.messages import say
from mr.cli import flags as shared
from mr.runtime.process import tune_process

AttackOptionsT = TypeVar("AttackOptionsT", bound=AttackOptions)


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    add_tables = partial(parser.add_argument, action="extend", nargs="+", required=True)
    add_tables("--original", metavar="T", help="the table that the release was made from")
    add_tables("--release", metavar="R", help="the release, from SP-SV or any other tool")
    add_attack_options(parser, AuditOptions)


def add_attack_options(parser: shared.Parser, kind: type[AttackOptions]) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write to")
    shared.add_options(parser, kind)


def attack_options(flags: Namespace, kind: type[AttackOptionsT]) -> AttackOptionsT:
    """The options that the flags give, with any URIs of tables opened."""
    from mr.stores.inputs import expand

    tables = {name: expand(paths) for name in ("control", "synthetic") if (paths := getattr(flags, name))}
    return shared.options_from(flags, kind, out=flags.out, progress=True, **tables)


def run(flags: Namespace) -> int:
    tune_process()
    from anonlib.attacks.api import run as audit
    from anonlib.policy import Policy
    from mr.stores.inputs import expand

    options = attack_options(flags, AuditOptions)
    report = audit(expand(flags.original), expand(flags.release), Policy.load(flags.policy), options)
    say(f"{report.summary()}\nReport: {Path(flags.out, 'report.html')}")
    return int(not report.passed)
