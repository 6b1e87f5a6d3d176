"""Reconstruction (Majeed and Hwang, V-D).

The attacker turns every released row into an exact record with the help of the synthetic table, and succeeds if a
person's whole record, quasi-identifiers and sensitive values, is among them.
"""

from collections.abc import Iterator
from typing import Any

from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.result import Trial


def trials(context: AttackContext) -> Iterator[Trial]:
    found = context.recovers(context.targets.codes)
    for group in context.targets.groups:
        yield group.trial("", found[group.chosen])


def details(context: AttackContext) -> dict[str, Any]:
    return {"recovered": float(context.recovered.mean())}
