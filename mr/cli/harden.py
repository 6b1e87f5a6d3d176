"""Tighten epsilon, or k and diversity, until the audit passes, and write release.csv with its report.

If nothing passes, only the report is written, and the exit status is 1.

example:
  spsv harden --policy policy.toml --max-risk 0.09 patients.csv --out hardened
"""

from argparse import Namespace
from pathlib import Path

from anonlib.util.arguments import as_flag, naming
from anonlib.util.messages import say
from mr.cli import audit
from mr.cli import flags as shared
from mr.runtime.process import tune_process


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    audit.add_attack_flags(parser)
    parser.add_argument(
        "--only", choices=("noise", "synth", "kanon"), help="default: noise and synth, or kanon with no epsilon"
    )
    parser.add_argument("--fuse", type=float, default=0.0, metavar="SHARE", help="add synthetic rows, outside k")
    parser.add_argument("--key-file", metavar="FILE", help="a secret from `spsv keygen`, for lasting pseudonyms")
    shared.add_inputs(parser)


@naming(as_flag)
def run(options: Namespace) -> int:
    tune_process()
    from anonlib.hardening.api import harden
    from anonlib.hardening.run import RELEASE
    from mr.stores.inputs import expand

    inputs, keywords = expand(options.inputs or ["-"]), audit.attack_keywords(options)
    result = harden(inputs, options.policy, only=options.only, fuse=options.fuse, key_file=options.key_file, **keywords)
    say(result.report.summary())
    if result.passed:
        say(f"Release: {Path(options.out, RELEASE)}")
    say(f"Report: {Path(options.out, 'report.html')}")
    return int(not result.passed)
