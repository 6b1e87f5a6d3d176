"""Write a secret key that only you can read.

A key file repeats a release, and keeps pseudonyms and date shifts the same across tables.
Whoever holds it can undo the noise: guard it like the raw data.

example:
  spsv keygen hospital.key
"""

from argparse import Namespace
from pathlib import Path

from anonlib.util.messages import say
from mr.cli.flags import Parser


def configure(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="where to write it; an existing file is refused")


def run(options: Namespace) -> int:
    from anonlib.privacy.keys import write_key

    write_key(options.file)
    say(f"Wrote {options.file}. Guard it like the raw data.")
    return 0
