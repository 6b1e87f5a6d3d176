"""The fields and sentences that the manifests of all commands share."""

import datetime
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import anonlib
from anonlib.io.manifest import VERSION
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.schema import Column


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
    """What must follow any guarantee under `policy`: one sentence, or none."""
    if not (names := policy.domains_from_data):
        return []
    return [f"The range or values of {', '.join(names)} came from the data (REPLACE), and no guarantee covers them."]


def treatment(column: Column) -> str:
    """What is done to a column that has no noise."""
    return {
        "truncate": f"cut to its first {column.length} characters",
        "slice": "shuffled within small buckets of rows",
        "generalise": f"generalised to level {column.level} of its hierarchy",
        "fuzzy": "replaced by the label of its fuzzy set",
        "pseudonym": "replaced by a keyed pseudonym",
        "shift": f"shifted by a secret offset of up to {column.days} days for each person",
    }.get(column.treat or "keep", "kept as it is")
