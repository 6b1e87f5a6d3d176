"""`release --after`: a further release of the same table.

It is refused if it would not join the earlier release, or would undo its date shifts. Otherwise its manifest adds up
what all the releases tell about a person.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from anonlib.errors import PolicyError
from anonlib.io.manifest import read_manifest
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.reports.manifests import RunningTotal
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument


def checked_earlier(earlier: FilePath | Mapping[str, Any], policy: Policy, keys: Keys) -> Mapping[str, Any]:
    """The `earlier` manifest, read from its path if need be. Refuses a release that cannot follow that one."""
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
    if policy.visit_number:
        raise PolicyError(
            "visit_number would start again at 1 for people who are in the earlier release. Delete visit_number from "
            f"the policy, or release each person's whole history and leave out {Argument('after')}."
        )
    return manifest


def running_total(earlier: Mapping[str, Any], manifest: Mapping[str, Any]) -> RunningTotal:
    """What this release and all before it have spent. Each has fresh noise, so their ε add up."""
    before, now = earlier.get("running_total") or _spent(earlier), _spent(manifest)
    return {
        "releases": before["releases"] + 1,
        "epsilon": float(ledger.total([before["epsilon"], now["epsilon"]])),
        "domain_epsilon": float(ledger.total([before["domain_epsilon"], now["domain_epsilon"]])),
        "domain_delta": float(ledger.total([before["domain_delta"], now["domain_delta"]])),
    }


def sentence(total: RunningTotal) -> str:
    domains = f", and their domains epsilon {ledger.spell(total['domain_epsilon'])}" if total["domain_epsilon"] else ""
    return (
        f"For a person who is in all {total['releases']:,} releases so far, the noised cells have epsilon "
        f"{ledger.spell(total['epsilon'])} in total{domains}."
    )


def _spent(manifest: Mapping[str, Any]) -> RunningTotal:
    domains = manifest.get("domains", {})
    return {
        "releases": 1,
        "epsilon": manifest.get("epsilon") or 0,
        "domain_epsilon": domains.get("epsilon", 0),
        "domain_delta": domains.get("delta", 0),
    }


def _changes(before: Policy, now: Policy) -> Iterator[str]:
    """The reasons why a release under `now` would not join one under `before`, or would reveal its shifts."""
    if len({policy.id and name_key(policy.id.name) for policy in (before, now)}) > 1:
        yield "another column is the id"
    if len({column.days for column in (*before.columns, *now.columns) if column.treat == "shift"}) > 1:
        yield "dates are shifted by other days"
    old, new = ({name_key(column.name): column for column in policy.columns} for policy in (before, now))
    for key, column in old.items():
        if key not in new and column.treat == "pseudonym":
            yield f'the key "{column.name}" is left out'
        elif key in new and (_is_joined_on(column) or _is_joined_on(new[key])) and _form(column) != _form(new[key]):
            yield f'"{column.name}" is treated in another way'

    yield from _undone_shifts(old, new)


def _undone_shifts(old: Mapping[str, Column], new: Mapping[str, Column]) -> Iterator[str]:
    """A true date beside a shifted one of the same person shows their offset, whichever release holds which."""
    added = [column for key, column in new.items() if key not in old]
    had_shifts = any(column.treat == "shift" for column in old.values())
    if had_shifts:
        for column in filter(_may_show_true_dates, added):
            yield (
                f'the new column "{column.name}" is not shifted, and true dates would undo the shifts (if it holds '
                "no dates, give it values or a range of numbers)"
            )
    if any(column.treat == "shift" for column in added):
        for key, column in old.items():
            if _may_show_true_dates(column) and not (had_shifts and key in new):
                yield f'dates are newly shifted, and the earlier release showed "{column.name}" as it was'


def _has_dates(column: Column) -> bool:
    return isinstance(column.domain, Grid) and column.domain.is_date


def _may_show_true_dates(column: Column) -> bool:
    """Whether the column holds unshifted dates, or has no domain and so may hold anything."""
    is_text = column.domain is None and column.role != "id" and column.treat not in ("pseudonym", "shift", "fuzzy")
    return is_text or _has_dates(column)


def _is_joined_on(column: Column) -> bool:
    return column.treat in ("pseudonym", "shift") or _has_dates(column)


def _form(column: Column) -> tuple[object, ...]:
    """The settings that decide how a column's values are written in a release."""
    return column.treat or "keep", bool(column.epsilons), column.scope, column.as_id, column.length, column.level
