"""One module per `spsv` command; the job scripts take their flags from the same modules."""

import argparse
from types import ModuleType

from mr.commands import options as shared

# With -r, these commands are their job scripts.
JOBS = {
    "release": "mr.job",
    "aggregate": "mr.aggregate",
    "kanon": "mr.kanon",
    "check": "mr.check",
    "risk": "mr.risk",
    "synth": "mr.synth",
}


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
