"""Recover true counts, cross-tabs and means from a release, with 95% intervals or, after kanon, bounds.

example:
  spsv estimate release.csv --by City,Disease --mean Age --plot figures.png
"""

import os
from argparse import Namespace
from pathlib import Path

from anonlib.errors import PolicyError, SpsvError
from anonlib.util.messages import say
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    add = parser.add_argument
    add("--policy", metavar="P", help="the release's policy or manifest (default: the manifest beside it)")
    add("--by", action="append", default=[], metavar="A,B", help="count each combination of these columns")
    add("--mean", action="append", default=[], metavar="C", help="add the mean of this column")
    add("--bin", action="append", default=[], metavar="A=10", help="group numbers by width, dates by month or year")
    add("--output", metavar="F.csv", help="write a .csv or .parquet file (default: standard output)")
    add("--plot", metavar="F.png", help="draw the result, as .png, .svg or .pdf")
    add("--original", action="append", metavar="T", help="draw this table and the release above the estimate")
    shared.add_inputs(parser, "RELEASE")


def run(options: Namespace) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and starting threads is not
    from anonlib.estimation.api import estimate_and_plot
    from anonlib.io.writers import STDOUT, refuse_overwriting, write_table
    from anonlib.policy import Policy
    from mr.stores.inputs import expand

    inputs, widths = options.inputs or ["-"], dict(map(_width, options.bin))
    policy_files = Policy.load(options.policy).files if options.policy else ()
    refuse_overwriting([options.output or STDOUT, options.plot], [inputs, options.original, policy_files])
    original = options.original and expand(options.original)
    result = estimate_and_plot(
        expand(inputs), options.policy, options.by, options.mean, widths, options.plot, original, progress=True
    )
    try:
        write_table(result.table(), options.output)
    except SpsvError:
        if options.plot:
            Path(options.plot).unlink()
        raise
    say(result.summary())
    if options.original:
        say(f"{options.plot} shows the original's exact figures, so keep it as private as they are.")
    return 0


def _width(setting: str) -> tuple[str, str]:
    name, _, width = setting.rpartition("=")
    if not name:
        raise PolicyError(f'--bin takes a column and a width, such as Age=10 or Born=year; not "{setting}".')
    return name, width
