"""Show what has been charged to a policy's privacy budget, and what is left.

example:
  spsv budget --policy policy.toml
"""

from __future__ import annotations

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from anonlib.errors import PolicyError
from mr.cli import flags as shared
from mr.cli.terminal import show

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anonlib.policy import Budget
    from anonlib.privacy.ledger import Charge


def configure(parser: shared.Parser) -> None:
    shared.add_policy(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(options: Namespace) -> int:
    from anonlib.policy import Policy
    from anonlib.privacy import ledger

    budget = Policy.load(options.policy).budget
    if budget is None:
        raise PolicyError(f"{options.policy} has no [budget], so nothing is recorded. Add one, with epsilon = ...")
    show((_as_json if options.json else _as_table)(budget, ledger.charges_of(budget)))
    return 0


def _balance(budget: Budget, charges: Sequence[Charge]) -> dict[str, tuple]:
    from anonlib.privacy import ledger

    whole = (budget.epsilon, budget.delta)
    return {"budget": whole, "spent": ledger.spent(charges), "left": ledger.left(budget, charges)}


def _as_json(budget: Budget, charges: Sequence[Charge]) -> str:
    balance = {name: {"epsilon": pair[0], "delta": pair[1]} for name, pair in _balance(budget, charges).items()}
    document = {"ledger": str(budget.ledger), **balance, "charges": [vars(charge) for charge in charges]}
    return json.dumps(document, indent=2, default=float)


def _as_table(budget: Budget, charges: Sequence[Charge]) -> str:
    from anonlib.privacy.ledger import spell

    rows = [("time", "epsilon", "delta", "release id", "what")]
    rows += [(one.time, spell(one.epsilon), spell(one.delta), one.release_id, one.what) for one in charges]
    rows += [(name, spell(pair[0]), spell(pair[1]), "", "") for name, pair in _balance(budget, charges).items()]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"Ledger {budget.ledger}", *lines])
