"""Say in plain words what a policy releases, what it guarantees and how much error to expect.

examples:
  spsv explain --policy policy.toml --rows 50000
  spsv explain --policy policy.toml --rows 50000 --epsilon 1 --by City --median Age
"""

from argparse import Namespace

from anonlib.util.arguments import as_flag, naming
from mr.cli import aggregate
from mr.cli import flags as shared
from mr.cli.terminal import show


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("--rows", type=int, default=100_000, metavar="N", help="rows to release (default: 100000)")
    parser.add_argument("--epsilon", type=float, metavar="E", help="describe `spsv aggregate` and `spsv synth` at E")
    aggregate.add_query(parser)


@naming(as_flag)
def run(options: Namespace) -> int:
    from anonlib.aggregation.query import AggregateQuery
    from anonlib.errors import PolicyError
    from anonlib.explaining import explain
    from anonlib.policy import Policy

    query = aggregate.query_of(
        Namespace(**vars(options) | {"epsilon": 1 if options.epsilon is None else options.epsilon})
    )
    if options.epsilon is None and query != AggregateQuery(1):
        raise PolicyError("An aggregate's error depends on its epsilon. Give --epsilon.")
    show(explain(Policy.load(options.policy), options.rows, None if options.epsilon is None else query))
    return 0
