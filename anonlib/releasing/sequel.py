"""`release --after`: refusing a release that would not join an earlier one, or would undo its date shifts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anonlib.errors import PolicyError
from anonlib.io.manifest import read_manifest
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.schema import Column, Grid
from anonlib.schema.domain import fold
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument


def check_follows(earlier: FilePath | Mapping[str, Any], policy: Policy, keys: Keys) -> None:
    """`earlier` is the manifest of the same table's last release, or its path."""
    manifest = earlier if isinstance(earlier, Mapping) else read_manifest(Path(earlier))
    if not manifest or manifest.get("kind") != "release":
        raise PolicyError(f"{Argument('after')} must name the manifest of an earlier `spsv release` of this table.")
    if not manifest.get("key_fingerprint"):
        raise PolicyError(
            f"The earlier manifest records no key file, so no join can be promised. Leave out {Argument('after')}."
        )
    if manifest["key_fingerprint"] != keys.fingerprint:
        raise PolicyError(
            f"The earlier release had another key, so no row would join. Give its {Argument('key_file')}."
        )
    if changes := list(_changes(Policy.load(manifest), policy)):
        raise PolicyError(
            f"This release would not match the earlier one: {'; '.join(changes)}. Restore those settings."
        )


def _changes(before: Policy, now: Policy) -> Iterator[str]:
    if len({policy.id and fold(policy.id.name) for policy in (before, now)}) > 1:
        yield "another column is the id"
    if len({column.days for column in (*before.columns, *now.columns) if column.treat == "shift"}) > 1:
        yield "dates are shifted by other days"
    columns = {fold(column.name): column for column in now.columns}
    for old in before.columns:
        new = columns.get(fold(old.name))
        if new is None and old.treat == "pseudonym":
            yield f'the key "{old.name}" is left out'
        elif new is not None and (_is_joined_on(old) or _is_joined_on(new)) and _form(old) != _form(new):
            yield f'"{old.name}" is treated in another way'


def _is_joined_on(column: Column) -> bool:
    return column.treat in ("pseudonym", "shift") or (isinstance(column.domain, Grid) and column.domain.is_date)


def _form(column: Column) -> tuple[object, ...]:
    return column.treat or "keep", bool(column.epsilons), column.scope, column.length, column.level
