"""Opening a published release: its rows, its manifests, and the policy that made it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from anonlib.errors import PolicyError
from anonlib.io.manifest import manifests_of, read_manifest
from anonlib.io.readers import Source, files, open_inputs
from anonlib.policy import Column, InputSettings, Policy, PolicyLike
from anonlib.policy.domain import fold
from anonlib.util.arguments import Argument

Opener = Callable[[Sequence[Any], InputSettings], list[Source]]


@dataclass
class PublishedRelease:
    inputs: Sequence[Any]
    policy: Policy
    made_as: Mapping[str, Any] = field(default_factory=dict)  # a manifest that came with it, or was named for it

    @classmethod
    def find(cls, inputs: Sequence[Any], policy: PolicyLike | None, kinds: Sequence[str] = ()) -> Self:
        """Open a release. Without `policy`, use the manifest that lies beside its file or is attached to its table.

        `kinds` names the operations whose results are accepted. By default all are.
        """
        items = files.expand(inputs)
        manifests = manifests_of(items)
        named = read_manifest(Path(policy)) if isinstance(policy, str | os.PathLike) else policy
        described = [one for one in (*manifests, named) if isinstance(one, Mapping) and "kind" in one]
        for manifest in described if kinds else ():
            if (found := manifest["kind"]) not in kinds:
                wanted = " or ".join(kinds)
                raise PolicyError(f"The manifest is that of `spsv {found}`. This needs the result of a {wanted}.")
            if any(manifest.get(key) != described[0].get(key) for key in ("kind", "method", "recoding")):
                raise PolicyError("These manifests are those of different kinds of release. Name one release.")
        if policy is None and not manifests:
            raise PolicyError(
                "No manifest came with the release, or the one beside it was written for other content. "
                f"Give its manifest, or its policy, as {Argument('policy')}."
            )
        release = cls(items, Policy.load(manifests[0] if policy is None else policy))
        release.manifests, release.made_as = manifests, next(iter(described), {})
        return release

    @cached_property
    def manifests(self) -> list[dict[str, Any]]:
        """The manifests that came with the inputs."""
        return manifests_of(self.inputs)

    @property
    def rows(self) -> int | None:
        """How many rows were released, if the manifests say."""
        return sum(manifest.get("rows", 0) for manifest in self.manifests) or None

    def manifest_for(self, rows: int) -> dict[str, Any] | None:
        """The first manifest, if it counts this many rows."""
        return next((manifest for manifest in self.manifests[:1] if manifest.get("rows") == rows), None)

    def check_settings(self, columns: Sequence[Column]) -> None:
        """Refuse a policy that treats `columns` otherwise than the manifests say they were treated."""
        for manifest in self.manifests:
            made = {column.name: _settings(column) for column in Policy.load(manifest).columns}
            for column in columns:
                if made.get(column.name) != _settings(column):
                    raise PolicyError(
                        f'The manifest that came with the release has other settings for "{column.name}". Leave out '
                        f"{Argument('policy')} and estimate one release at a time, or remove the manifest if it is "
                        "out of date."
                    )

    def open(self, opener: Opener = open_inputs, *, raw: bool = False, expected: Sequence[Column] = ()) -> list[Source]:
        """The rows, read as SP-SV writes them or, with `raw`, as the policy's [input] describes the original.

        If the original has no header and the first row names none of `expected`, the release has no header either.
        """
        settings = self.policy.input
        sources = opener(self.inputs, settings if raw else settings.for_release())
        if expected and settings.columns and not {fold(c.name) for c in expected} & {*map(fold, sources[0].names)}:
            return opener(self.inputs, settings)
        return sources


def _settings(column: Column) -> tuple[Any, ...]:
    if not column.epsilons:
        return column.domain, column.treat or "keep", column.group
    return column.domain, column.blank, column.epsilons, column.sensitivity, column.mechanism
