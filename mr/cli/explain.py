"""Say in plain words what a policy releases, what it guarantees and how much error to expect.

examples:
  spsv explain --policy policy.toml --rows 50000
  spsv explain --policy policy.toml --rows 50000 --epsilon 1 --by City --median Age
"""

from argparse import Namespace

from anonlib.aggregation import AggregateOptions
from anonlib.errors import PolicyError
from anonlib.explaining import explain
from anonlib.policy import Policy
from anonlib.util.arguments import as_flag, naming
from anonlib.util.options import declared
from mr.cli import flags as shared
from mr.cli.terminal import show

# Those of `spsv aggregate`. A key is not needed, and --epsilon is optional here.
QUERY_FLAGS = {field.name for field in declared(AggregateOptions)} - {"epsilon", "key_file", "release_id"}


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("--rows", type=int, default=100_000, metavar="N", help="rows to release (default: 100000)")
    parser.add_argument("--epsilon", type=float, metavar="E", help="describe `spsv aggregate` and `spsv synth` at E")
    shared.add_options(parser, AggregateOptions, only=QUERY_FLAGS)


@naming(as_flag)
def run(flags: Namespace) -> int:
    if flags.epsilon is None and any(getattr(flags, name) is not None for name in QUERY_FLAGS):
        raise PolicyError("An aggregate's error depends on its epsilon. Give --epsilon.")
    query = None if flags.epsilon is None else shared.options_from(flags, AggregateOptions)
    show(explain(Policy.load(flags.policy), flags.rows, query))
    return 0
