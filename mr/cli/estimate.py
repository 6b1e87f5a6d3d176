"""Recover true counts, cross-tabs and means from a release, with 95% intervals or, after kanon, bounds.

example:
  spsv estimate release.csv --by City,Disease --mean Age --plot figures.png
"""

import os
from argparse import Namespace
from pathlib import Path

from anonlib.errors import SpsvError
from anonlib.util.messages import say
from mr.cli import flags as shared


def configure(parser: shared.Parser) -> None:
    # The matrices are small, so starting threads costs more than it saves. This must be set before numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from anonlib.estimation.query import EstimateOptions

    parser.add_argument(
        "--policy", metavar="P", help="the release's policy or manifest (default: the manifest beside it)"
    )
    shared.add_options(parser, EstimateOptions)
    parser.add_argument("--output", metavar="F.csv", help="write a .csv or .parquet file (default: standard output)")
    shared.add_inputs(parser, "RELEASE")


def run(flags: Namespace) -> int:
    from anonlib.estimation.api import estimate_and_plot
    from anonlib.estimation.query import EstimateOptions
    from anonlib.io.writers import STDOUT, refuse_overwriting, write_table
    from anonlib.policy import Policy
    from mr.stores.inputs import expand

    inputs = flags.inputs or ["-"]
    policy_files = Policy.load(flags.policy).files if flags.policy else ()
    refuse_overwriting([flags.output or STDOUT, flags.plot], [inputs, flags.original, policy_files])
    options = shared.options_from(flags, EstimateOptions, original=flags.original and expand(flags.original))
    result = estimate_and_plot(expand(inputs), flags.policy, options, progress=True)
    try:
        write_table(result.table(), flags.output)
    except SpsvError:
        if options.plot:
            Path(options.plot).unlink()
        raise
    say(result.summary())
    if options.original:
        say(f"{options.plot} shows the original's exact figures, so keep it as private as they are.")
    return 0
