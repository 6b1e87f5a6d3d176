"""Attack a release, and write report.html and report.json for a privacy officer.

The exit status is 1 unless the release passes.

example:
  spsv audit --policy policy.toml --original patients.csv --release release.csv --out audit
"""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from anonlib.util.arguments import as_flag, naming
from anonlib.util.messages import say
from mr.cli import flags as shared
from mr.runtime.process import tune_process


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    add = partial(parser.add_argument, action="extend", nargs="+", required=True)
    add("--original", metavar="T", help="the table that the release was made from")
    add("--release", metavar="R", help="the release, from SP-SV or any other tool")
    parser.add_argument("--key-file", metavar="FILE", help="vouches for the pseudonyms that were made with it")
    add_attack_flags(parser)


def add_attack_flags(parser: shared.Parser) -> None:
    """The flags that `harden` shares."""
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the folder to write to")
    add("--max-risk", type=float, metavar="R", help="limit on a person's risk (default: 0.09)")
    add(
        "--recipient", choices=("public", "controlled"), help="controlled: under a data-use agreement (default: public)"
    )
    add("--outcome", metavar="COLUMN", help="what the recipients will study; compares a regression and a model of it")
    add("--control", action="append", metavar="C", help="other people of the same population (default: stand-ins)")
    add("--generator", choices=("cart", "ctgan"), help="makes the attacker's synthetic table (default: cart)")
    add("--epochs", type=int, metavar="N", help="of CTGAN's training (default: 100)")
    add("--save-generator", metavar="F.npz", help="keep the trained generator; it is as private as the original")
    add("--load-generator", metavar="F.npz", help="reuse a saved generator")
    add("--synthetic", action="append", metavar="S", help="give the attacker this table, and train nothing")
    add("--rules", metavar="F.toml", help="rules that the attacker knows (default: mined from the synthetic table)")
    add("--targets", type=int, metavar="N", help="people attacked in each group (default: 2000, or more if needed)")
    add("--seed", type=int, metavar="N", help="for the attacks' random choices (default: 0)")


def attack_keywords(options: Namespace) -> dict[str, Any]:
    """The shared flags that were given, as the Python functions take them."""
    from mr.stores.inputs import expand

    plain: tuple[str, ...] = (
        "out",
        "max_risk",
        "generator",
        "epochs",
        "save_generator",
        "load_generator",
        "rules",
        "targets",
        "seed",
    )
    plain += ("recipient", "outcome")
    keywords = {name: getattr(options, name) for name in plain if getattr(options, name) is not None}
    tables = {name: expand(getattr(options, name)) for name in ("control", "synthetic") if getattr(options, name)}
    return keywords | tables | {"progress": True}


@naming(as_flag)
def run(options: Namespace) -> int:
    tune_process()
    from anonlib.attacks.api import audit
    from mr.stores.inputs import expand

    tables = expand(options.original), expand(options.release)
    report = audit(*tables, options.policy, key_file=options.key_file, **attack_keywords(options))
    say(f"{report.summary()}\nReport: {Path(options.out, 'report.html')}")
    return int(not report.passed)
