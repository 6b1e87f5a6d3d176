"""Pack the libraries that tasks need, for a cluster whose nodes have only Python.

pip fetches them, from the index that it is set to use. The archive holds no data and no key: use it for every job.

example:
  spsv pack nodes.tar.gz --python 3.11
  spsv release -r hadoop --environment nodes.tar.gz --policy policy.toml hdfs:///data/patients
"""

import re
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from anonlib.util.messages import say
from mr.cli.flags import Parser
from mr.runtime import packing


def configure(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE.tar.gz", type=Path, help="where to write it")
    parser.add_argument(
        "--python", type=_version, default=packing.OWN_PYTHON, metavar="3.N", help="the nodes' (default: %(default)s)"
    )
    parser.add_argument(
        "--machine",
        default=packing.OWN_MACHINE,
        metavar="KIND",
        help="what `uname -m` prints on the nodes (default: %(default)s)",
    )


def run(options: Namespace) -> int:
    packing.pack(options.file, options.python, options.machine)
    say(
        f"Wrote {options.file} ({options.file.stat().st_size / 1e6:.0f} MB) for Python {options.python} on "
        f"{options.machine} Linux. Give a job --environment {options.file}."
    )
    return 0


def _version(text: str) -> str:
    found = re.fullmatch(r"3\.(\d+)(\.\d+)?", text)
    if not found or int(found[1]) < 11:
        raise ArgumentTypeError("give the version of the nodes' Python, which must be 3.11 or later")
    return f"3.{found[1]}"
