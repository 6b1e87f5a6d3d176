"""The manifest that stands beside every result: what was done, and what is guaranteed."""

import datetime
import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import anonlib
from anonlib.errors import InputError
from anonlib.policy import Policy
from anonlib.table import files

VERSION = 1


def head(kind: str, policy: Policy, release_id: str, header: Sequence[str], rows: int) -> dict[str, Any]:
    """The fields that all manifests share. `Policy.load` reads the policy back out of it."""
    return {
        "manifest_version": VERSION,
        "kind": kind,
        "release_id": release_id,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {
            "spsv": anonlib.__version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "pyarrow": pa.__version__,
        },
        "rows": rows,
        "header": list(header),
        "policy": policy.document,
    }


def dumps(manifest: dict[str, Any]) -> bytes:
    """The manifest as a file's content, with the long policy last."""
    ordered = dict(sorted(manifest.items(), key=lambda entry: entry[0] == "policy"))
    return (json.dumps(ordered, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def manifest_path(output: Path) -> Path:
    """Where the manifest of a file, or of a folder of parts, stands."""
    return output / files.MANIFEST if output.is_dir() else output.with_suffix(".manifest.json")


def manifests_of(inputs: Sequence[Any]) -> list[dict[str, Any]]:
    """Those beside the files among `inputs`, which `files.expand` gave, and those attached to its tables."""
    local = (item for item in inputs if isinstance(item, files.LocalFile))
    beside = {manifest_path(file.path.parent if file.header else file.path) for file in local}
    return list(filter(None, [*map(read_manifest, sorted(beside)), *map(_attached, inputs)]))


def read_manifest(path: Path) -> dict[str, Any] | None:
    """None if there is no such file, or it is something else, such as a policy."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"Cannot read the manifest {path}. Restore it, or move it away.") from None
    return manifest if isinstance(manifest, dict) and "manifest_version" in manifest else None


def _attached(table: Any) -> dict[str, Any] | None:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return json.loads((table.schema.metadata or {}).get(b"manifest", b"null"))
    return getattr(table, "attrs", {}).get("manifest")
