"""Say in plain words what a policy releases, what it guarantees and how much error to expect.

example:
  spsv explain --policy policy.toml --rows 50000
"""

from argparse import Namespace

from anonlib.util.arguments import as_flag, naming
from mr.commands import options as shared
from mr.commands.terminal import show


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("--rows", type=int, default=100_000, metavar="N", help="rows to release (default: 100000)")
    parser.add_argument("--epsilon", type=float, metavar="E", help="describe `spsv synth` at E, for --rows people")


@naming(as_flag)
def run(options: Namespace) -> int:
    from anonlib.explaining import explain
    from anonlib.policy import Policy

    show(explain(Policy.load(options.policy), options.rows, options.epsilon))
    return 0
