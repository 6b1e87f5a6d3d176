"""Release counts, sums and means by group, with noise and 95% intervals.

With an id column, each person counts once, in one group, unless -n and --rows-per-group allow more.

example:
  spsv aggregate --policy policy.toml --by City,Disease --count --mean Age --epsilon 1 patients.csv
"""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from mr.commands import options as shared

if TYPE_CHECKING:
    from anonlib.aggregation.derive import Hook
    from anonlib.engine.job import Executor, Outcome


def configure(parser: shared.Parser) -> None:
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}
    bound: dict[str, Any] = {"type": int, "default": 1}
    add = parser.add_argument
    shared.add_policy(parser)
    add("--by", **names, help="columns to group by (default: one group)")
    add("--count", action="store_true", help="count each group (the default, without --sum or --mean)")
    add("--sum", **names, help="columns to add up; each needs a range")
    add("--mean", **names, help="columns to average; each needs a range")
    add("--epsilon", type=float, required=True, metavar="E", help="the privacy loss of the whole result")
    add("--delta", type=float, metavar="D", help="for --by columns with no domain: withhold small groups")
    add("-n", "--groups-per-person", **bound, metavar="n", help="the most groups a person is in (default: 1)")
    add("--rows-per-group", **bound, metavar="r", help="the most rows a person counts as in a group (default: 1)")
    add("-N", "--max-groups", type=int, metavar="N", help="release only the N groups with the largest noisy counts")
    shared.add_output(parser)
    shared.add_keys(parser)


def run(options: Namespace, executor: Executor, derive: Hook | None = None) -> Outcome:
    from anonlib.aggregation.query import AggregateQuery
    from anonlib.aggregation.run import run

    query = AggregateQuery(**{field.name: getattr(options, field.name) for field in fields(AggregateQuery)})
    return run(executor, options.inputs, shared.policy(options), shared.keys(options), query, derive)
