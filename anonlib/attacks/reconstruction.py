"""Reconstruction (the paper's V-D).

The attacker turns every released row into an exact record with the help of the synthetic table, and succeeds if a
person's whole record, quasi-identifiers and sensitive values, is among them.
"""

from collections.abc import Iterator
from typing import Any

from anonlib.attacks.result import Trial
from anonlib.attacks.scene import Scene


def trials(scene: Scene) -> Iterator[Trial]:
    found = scene.recovers(scene.targets.codes)
    for group in scene.targets.groups:
        yield group.trial("", found[group.chosen])


def details(scene: Scene) -> dict[str, Any]:
    return {"recovered": float(scene.recovered.mean())}
