"""The fields and sentences that the manifests of all commands share."""

import datetime
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import anonlib
from anonlib.io.manifest import VERSION
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.privacy.keys import Keys


def head(kind: str, policy: Policy, keys: Keys, header: Sequence[str], rows: int) -> dict[str, Any]:
    """The fields that all manifests share. `policy` holds the columns that the run used, and no others."""
    return {
        "manifest_version": VERSION,
        "kind": kind,
        "release_id": keys.release_id,
        "key_fingerprint": keys.fingerprint,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {
            "spsv": anonlib.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "pyarrow": pa.__version__,
        },
        "rows": rows,
        "header": list(header),
        "domains_from_data": policy.domains_from_data,
        "policy": policy.document,
    }


def domain_caveat(policy: Policy) -> list[str]:
    """What must follow any guarantee under `policy`, if some of its domains were read from the data."""
    names = ", ".join(policy.domains_from_data)
    marked = [f"The range or values of {names} came from the data (REPLACE), and no guarantee covers them."]
    return marked * bool(names) + declared_public(policy)


def declared_public(policy: Policy) -> list[str]:
    names = ", ".join(column.name for column in policy.columns if column.declared_public)
    return [
        f"The range or values of {names} were read from the data. The guarantee rests on the word of the policy's "
        "author that they are public."
    ] * bool(names)


def treatment(column: Column) -> str:
    """What is done to a column that has no noise."""
    return {
        "truncate": f"cut to its first {column.length} characters",
        "slice": "shuffled within small buckets of rows",
        "generalise": f"generalised to level {column.level} of its hierarchy",
        "fuzzy": "replaced by the label of its fuzzy set",
        "pseudonym": "replaced by a keyed pseudonym",
        "shift": f"shifted by a secret offset of up to {column.days} days for each person",
    }.get(column.treat or "keep") or _kept(column)


def _kept(column: Column) -> str:
    """This says what the domain does to any value, and not whether some value needed it, which is private."""
    if isinstance(grid := column.domain, Grid):
        low, high = grid.decode(np.array([0, grid.size - 1])).cast(pa.string()).to_pylist()
        return f"without noise, but clamped to {low}..{high} in steps of {grid.step:f}{' day' * grid.is_date}"
    if isinstance(column.domain, Categories) and (other := column.domain.other) is not None:
        return "without noise, but with unlisted values " + (f'as "{other}"' if other else "left empty")
    return "kept as it is"
