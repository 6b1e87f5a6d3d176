"""The manifest that stands beside every result: what was done, and what is guaranteed."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from anonlib.errors import InputError, OutputError
from anonlib.io.readers import files
from anonlib.policy.section import is_number

VERSION = 1
SUFFIX = ".manifest.json"
LINKED = "manifest.json"  # the one manifest in a folder of linked tables
RESULT_SUFFIXES = (".csv", ".parquet")
END_BYTES = 1 << 20


def dumps(manifest: dict[str, Any]) -> bytes:
    """The manifest as a file's content, with the long policy last."""
    ordered = dict(sorted(manifest.items(), key=lambda entry: entry[0] == "policy"))
    return (json.dumps(ordered, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def fingerprint(result: Path) -> str:
    """The file's size and a hash of its first and last END_BYTES, so the cost does not grow with the file."""
    size = result.stat().st_size
    with result.open("rb") as file:
        digest = hashlib.sha256(file.read(END_BYTES))
        file.seek(max(END_BYTES, size - END_BYTES))
        digest.update(file.read())
    return f"{size}:{digest.hexdigest()[:32]}"


def places(result: Path) -> tuple[Path, Path]:
    """The two paths that the manifest of `r.csv` may have: `r.manifest.json`, or else `r.csv.manifest.json`."""
    return result.with_suffix(SUFFIX), result.with_name(result.name + SUFFIX)


def place_for(result: Path) -> Path:
    """Where to write the manifest of `result`. It never replaces the manifest of a file with another name."""
    taken = []
    for path in sorted(places(result), key=lambda path: not path.exists()):
        if not path.exists():
            return path
        with suppress(InputError):
            if (found := read_manifest(path)) and (_describes(found, result) or _file(found, "name") == result.name):
                return path
        taken.append(str(path))
    raise OutputError(f"{' and '.join(taken)} belong to other files. Give {result.name} another name.")


def places_of(inputs: Sequence[Any]) -> list[Path]:
    """Every path that `manifests_of` may read."""
    local = (item.path for item in inputs if isinstance(item, files.LocalFile))
    return [place for path in local for place in (*places(path), *map(path.with_name, (files.MANIFEST, LINKED)))]


def manifests_of(inputs: Sequence[Any]) -> list[dict[str, Any]]:
    """The manifests of `inputs`, as `files.expand` returns them: beside the files, or attached to the tables."""
    local = [item for item in inputs if isinstance(item, files.LocalFile)]
    folders = sorted({file.path.parent for file in local if file.header})
    found = [read_manifest(folder / files.MANIFEST) for folder in folders]
    found += [_beside(file.path) for file in local if not file.header]
    return list(filter(None, [*found, *map(_attached, inputs)]))


def read_manifest(path: Path) -> dict[str, Any] | None:
    """The manifest in this file. None if there is no such file, or if it holds something else, such as a policy."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise InputError(f"Cannot read the manifest {path}. Restore it, or move it away.") from None
    return _checked(document, f"The manifest {path}")


def linked_in(folder: Path) -> dict[str, Any] | None:
    """The manifest of the linked tables in `folder`, if it has one. Other programs use the same name."""
    with suppress(InputError):
        if (found := read_manifest(folder / LINKED)) and "tables" in found:
            return found
    return None


def of_table(linked: dict[str, Any], name: str) -> dict[str, Any]:
    """The manifest of linked tables as that of one of them, with its own rows, header and policy."""
    return linked | linked["tables"][name] | {"table": name}


def _beside(result: Path) -> dict[str, Any] | None:
    """The manifest that describes the file `result`, if its folder has one."""
    found = [*filter(None, map(read_manifest, places(result)))]
    if (linked := linked_in(result.parent)) and result.stem in linked["tables"]:
        found.append(of_table(linked, result.stem))
    return next((manifest for manifest in found if _describes(manifest, result)), None)


def _describes(manifest: dict[str, Any], result: Path) -> bool:
    """Whether this is `result`'s manifest. One that names no file counts only if no other result could claim it."""
    if "file" in manifest:
        return result.is_file() and _file(manifest, "fingerprint") == fingerprint(result)
    others = {result.with_suffix(suffix) for suffix in RESULT_SUFFIXES} - {result}
    return not any(other.exists() and not places(other)[1].exists() for other in others)


def _file(manifest: dict[str, Any], key: str) -> Any:
    return manifest.get("file", {}).get(key)


def _attached(table: Any) -> dict[str, Any] | None:
    """The manifest that a Python function attached to this table, if any."""
    document = getattr(table, "attrs", {}).get("manifest")
    if isinstance(table, pa.Table | pa.RecordBatch):
        with suppress(ValueError):  # some other program's use of the word
            document = json.loads((table.schema.metadata or {}).get(b"manifest", b"null"))
    return _checked(document, "The table's manifest")


def _checked(document: Any, place: str) -> dict[str, Any] | None:
    """`document` if it is a manifest, and otherwise None. Raises if one of its fields has the wrong type."""
    if not isinstance(document, dict) or "manifest_version" not in document:
        return None
    for key, fits in _FIELDS.items():
        if key in document and not fits(document[key]):
            raise InputError(f'{place} is damaged: "{key}" is not as SP-SV writes it. Restore it, or move it away.')
    if document["manifest_version"] > VERSION:
        raise InputError(f"{place} was written by a later SP-SV. Upgrade SP-SV.")
    document = _with_joined_guarantee(document)
    if isinstance(paper := document.get("paper"), dict):
        document = document | {"paper": _with_joined_guarantee(paper)}
    return document


def _with_joined_guarantee(entry: dict[str, Any]) -> dict[str, Any]:
    """Earlier versions of `kanon` wrote `guarantee` as a list of sentences."""
    return entry | {"guarantee": " ".join(entry["guarantee"])} if _are_texts(entry.get("guarantee")) else entry


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_column(entry: Any) -> bool:
    if not isinstance(entry, Mapping) or "declared_epsilon" not in entry:
        return isinstance(entry, Mapping)
    levels = entry.get("levels", {"": entry})
    return isinstance(levels, Mapping) and all(
        isinstance(level, Mapping) and is_number(epsilon := level.get("declared_epsilon")) and epsilon > 0
        for level in levels.values()
    )


def _is_table(entry: Any) -> bool:
    return isinstance(entry, dict) and all(fits(entry[key]) for key, fits in _FIELDS.items() if key in entry)


_FIELDS: dict[str, Callable[[Any], bool]] = {
    "manifest_version": _is_count,
    "kind": lambda value: isinstance(value, str),
    "release_id": lambda value: isinstance(value, str),
    "rows": _is_count,
    "header": _are_texts,
    "invented_keys": _are_texts,
    "file": lambda value: isinstance(value, Mapping),
    "epsilon": lambda value: value is None or is_number(value),
    "guarantee": lambda value: isinstance(value, str) or _are_texts(value),
    "tables": lambda value: isinstance(value, Mapping) and all(map(_is_table, value.values())),
    "columns": lambda value: isinstance(value, Mapping) and all(map(_is_column, value.values())),
}
