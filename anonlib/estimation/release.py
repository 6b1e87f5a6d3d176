"""Opening a release: its rows, and the policy that made it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from anonlib.errors import PolicyError
from anonlib.manifest import manifests_of, read_manifest
from anonlib.policy import Column, Policy, PolicyLike
from anonlib.table import Source, files, open_inputs


@dataclass
class Release:
    inputs: Sequence[Any]
    manifests: list[dict[str, Any]]  # those that came with the inputs
    policy: Policy

    @classmethod
    def find(cls, inputs: Sequence[Any], policy: PolicyLike | None) -> Self:
        """Without `policy`, it comes from the manifest beside a file, or attached to a table."""
        items = files.expand(inputs)
        manifests = manifests_of(items)
        named = read_manifest(Path(policy)) if isinstance(policy, str | os.PathLike) else policy
        for manifest in [*manifests, named]:
            if isinstance(manifest, Mapping) and (kind := manifest.get("kind", "release")) != "release":
                raise PolicyError(f"The manifest is that of `spsv {kind}`. Estimates need the result of a release.")
        if policy is None and not manifests:
            raise PolicyError(
                "No manifest came with the release, or the one beside it was written for other content. "
                "Name its manifest, or its policy, with --policy."
            )
        return cls(items, manifests, Policy.load(manifests[0] if policy is None else policy))

    def open(self, columns: Sequence[Column]) -> list[Source]:
        """The rows, if `columns` were released as the policy says; the wrong noise would give wrong figures."""
        for manifest in self.manifests:
            made = {column.name: _settings(column) for column in Policy.load(manifest).columns}
            for column in columns:
                if made.get(column.name) != _settings(column):
                    raise PolicyError(
                        f'The manifest that came with the release has other settings for "{column.name}". Leave out '
                        "--policy and estimate one release at a time, or remove the manifest if it is out of date."
                    )
        return open_inputs(self.inputs, self.policy.input.for_release())

    @property
    def rows(self) -> int | None:
        """As many as were released, where the manifests say."""
        return sum(manifest.get("rows", 0) for manifest in self.manifests) or None


def _settings(column: Column) -> tuple[Any, ...]:
    if not column.epsilons:
        return column.domain, column.treat or "keep", column.group
    return column.domain, column.blank, column.epsilons, column.sensitivity, column.mechanism
