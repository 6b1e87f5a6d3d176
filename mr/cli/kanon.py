"""Generalise the quasi-identifiers until every row looks like those of at least k people.

example:
  spsv kanon --policy policy.toml -k 10 --l 2 patients.csv --output release.csv
"""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from mr.cli import flags as shared

if TYPE_CHECKING:
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("-k", "--k", type=int, required=True, help="the fewest people in a class")
    shared.add_diversity(parser)
    parser.add_argument("--bands", action="store_true", help="one set of labels for each column, and * where k fails")
    parser.add_argument("--microaggregate", action="store_true", help="release a class's mean in place of its range")
    parser.add_argument("--regions", type=int, metavar="N", help="search at least N regions apart (default: by size)")
    parser.add_argument("--method", choices=("local", "paper"), default="local", help="local, the default, loses least")
    parser.add_argument("--no-clean", action="store_true", help="paper: keep duplicates, outliers and empty cells")
    parser.add_argument("--epsilon", type=float, help="paper: Laplace noise for numeric quasi-identifiers")
    shared.add_output(parser)
    shared.add_keys(parser)


def run(options: Namespace, executor: Executor) -> Outcome:
    from anonlib.anonymity.run import run

    return run(
        executor,
        options.inputs,
        shared.policy(options),
        shared.keys(options),
        shared.criteria(options),
        method=options.method,
        bands=options.bands,
        microaggregate=options.microaggregate,
        regions=options.regions,
        clean=not options.no_clean,
        epsilon=options.epsilon,
        progress=not getattr(options, "quiet", False),  # a job script has --quiet
    )
