"""The fields and sentences that the manifests of all commands share."""

import datetime
import platform
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

import anonlib
from anonlib.io.manifest import VERSION
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.reports.manifests import ManifestHead


def head(kind: str, policy: Policy, keys: Keys, header: Sequence[str], rows: int) -> ManifestHead:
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
        "policy": dict(policy.document),
    }


def domain_caveat(policy: Policy) -> list[str]:
    """The sentences that must follow a guarantee under `policy`, if some of its domains were read from the data."""
    if not (names := ", ".join(policy.domains_from_data)):
        return declared_public(policy)
    marked = f"The range or values of {names} came from the data (REPLACE), and no guarantee covers them."
    return [marked, *declared_public(policy)]


def declared_public(policy: Policy) -> list[str]:
    """The caveat for drafted domains that the policy's author has declared public; empty if there are none."""
    if not (names := ", ".join(column.name for column in policy.columns if column.declared_public)):
        return []
    return [
        f"The range or values of {names} were read from the data. The guarantee rests on the word of the policy's "
        "author that they are public."
    ]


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
    """What the domain can do to a value. Whether it changed any value is private, so that is not said."""
    if isinstance(grid := column.domain, Grid):
        low, high = grid.decode(np.array([0, grid.size - 1])).cast(pa.string()).to_pylist()
        return f"without noise, but clamped to {low}..{high} in steps of {grid.step:f}{' day' * grid.is_date}"
    if isinstance(column.domain, Categories) and (other := column.domain.other) is not None:
        return "without noise, but with unlisted values " + (f'as "{other}"' if other else "left empty")
    return "kept as it is"
