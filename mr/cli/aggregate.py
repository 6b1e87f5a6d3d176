"""Release counts, means, medians and other statistics by group, with noise and 95% intervals.

With an id column, each person counts once, in one group, unless -n and --rows-per-group allow more.
A sum with neither flag covers all rows, or the run stops.

example:
  spsv aggregate --policy policy.toml --by City,Disease --count --mean Age --epsilon 1 patients.csv
"""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from mr.cli import flags as shared

if TYPE_CHECKING:
    from anonlib.aggregation.derive import Hook
    from anonlib.aggregation.query import AggregateQuery
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument(
        "--epsilon", type=float, required=True, metavar="E", help="the privacy loss of the whole result"
    )
    add_query(parser)
    parser.add_argument("--output", metavar="F.csv", help="write a .csv, a .parquet or, for print, an .xlsx file")
    parser.set_defaults(for_print=True)
    shared.add_keys(parser)


def add_query(parser: shared.Parser) -> None:
    """The flags that `spsv explain` takes too."""
    many: dict[str, Any] = {"action": "append", "default": []}
    names: dict[str, Any] = many | {"metavar": "A,B"}
    bounds: dict[str, Any] = {"type": number_or_auto}
    add = parser.add_argument
    add("--by", **names, help="columns to group by (default: one group)")
    add("--totals", action="store_true", help="add every subtotal and the total; counts then add up, from 0")
    add("--count", action="store_true", help="count each group (the default, without another figure)")
    add("--sum", **names, help="columns to add up; each needs a range")
    add("--mean", **names, help="columns to average; each needs a range")
    add("--variance", **names, help="columns whose variance to give; each needs a range")
    add("--median", **names, help="columns whose median to give; each needs a range")
    add("--quantile", **many, metavar="A=0.25,0.75", help="quantiles of a column with a range")
    add("--rate", **many, metavar="A=VALUE", help="the share of rows that have this value, from 0 to 1")
    add("--delta", type=float, metavar="D", help="allow --by columns with no domain, and Gaussian noise if it is less")
    add("-n", "--groups-per-person", **bounds, metavar="n", help="the most groups a person is in, or auto (default: 1)")
    add("--rows-per-group", **bounds, metavar="r", help="the most rows of a person in a group, or auto (default: 1)")
    add("-N", "--max-groups", type=int, metavar="N", help="release only the N groups with the largest noisy counts")
    add(
        "--min-count",
        type=int,
        metavar="N",
        help="leave a group's figures empty if it has fewer people, by a noisy count",
    )


def number_or_auto(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else int(text)


def query_of(options: Namespace) -> AggregateQuery:
    from anonlib.aggregation.query import AggregateQuery

    given = {field.name: getattr(options, field.name) for field in fields(AggregateQuery)}
    return AggregateQuery(**{name: value for name, value in given.items() if value != []})


def run(options: Namespace, executor: Executor, derive: Hook | None = None) -> Outcome:
    from anonlib.aggregation.run import run

    return run(executor, options.inputs, shared.policy(options), shared.keys(options), query_of(options), derive)
