"""The last step of every operation: write the manifest, charge the ledger, and only then show the result."""

from collections.abc import Sequence
from typing import Any

from anonlib.engine.job import StagedOutput
from anonlib.policy import Policy
from anonlib.privacy import ledger


def publish(output: StagedOutput, manifest: dict[str, Any], policy: Policy, cost: ledger.Cost | None) -> None:
    """Publish staged rows. A result without noise has no `cost`."""
    publish_together([output], manifest, [policy], cost)


def publish_together(
    outputs: Sequence[StagedOutput], manifest: dict[str, Any], policies: Sequence[Policy], cost: ledger.Cost | None
) -> None:
    """Publish the tables of one result. Each ledger that their policies name is charged once.

    The order is a privacy rule. Nothing may be visible before its charge is on disk, or a crash would leave a result
    that the budget does not count. And all that needs space is written first, so that a full disk spends no ε.
    """
    for output in outputs:
        output.seal(manifest)
    if cost is not None:
        for policy in {one.budget.ledger.resolve(): one for one in policies if one.budget}.values():
            ledger.charge(policy, cost, manifest["release_id"])
    for output in outputs:
        output.publish()
