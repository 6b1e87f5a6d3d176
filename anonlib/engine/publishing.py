"""The last step of every operation: write the manifest, charge the ledger, and only then show the result."""

from typing import Any

from anonlib.engine.job import StagedOutput
from anonlib.policy import Policy
from anonlib.privacy import ledger


def publish(output: StagedOutput, manifest: dict[str, Any], policy: Policy, cost: ledger.Cost | None) -> None:
    """Publish staged rows. A result without noise has no `cost`.

    The order is a privacy rule. Nothing may be visible before its charge is on disk, or a crash would leave a result
    that the budget does not count. And all that needs space is written first, so that a full disk spends no ε.
    """
    output.seal(manifest)
    if cost is not None:
        ledger.charge(policy, cost, manifest["release_id"])
    output.publish()
