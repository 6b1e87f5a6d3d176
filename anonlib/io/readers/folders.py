"""Which files in a folder are its table, and what the names of its subfolders add to their rows.

Paths are text with slashes, so that the same rules serve this machine, HDFS and S3.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import unquote

from anonlib.errors import InputError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(r"(^|/)(\.|~\$|_(?![^/]*=[^/]*/))|(\.manifest\.json|_\$folder\$)$")
_WILDCARD = re.compile(r"(?<!\\)[*?[{]")

# Tables with a transaction log. Only the log says which files are current; the others hold old or deleted rows.
_LOGS = {
    "a Delta Lake table": r"_delta_log",
    "a Hudi table": r"\.hoodie(?:_partition_metadata[^/]*)?",
    "an Iceberg table": r"metadata/v?\d[^/]*\.metadata\.json[^/]*",
    "a transactional Hive table": r"(?:base|(?:delete_)?delta_0\d{6})_0\d{6}(?:_v?\d+)*",
    "the output of a Spark stream": r"_spark_metadata",
}
_LOG = re.compile("(?:^|/)(?:" + "|".join(f"({pattern})" for pattern in _LOGS.values()) + ")(?:/|$)")
_IN_TABLE = re.compile(r"=|^part-|\.(parquet|orc)$|^\w\w$")  # Delta may name its folders by two random letters
_LOGS_BESIDE_DATA = ("_delta_log", "_spark_metadata", ".hoodie", ".hoodie_partition_metadata")
_LOGS_ABOVE_DATA = ("metadata/v[0-9]*.metadata.json*", "metadata/[0-9]*.metadata.json*")

# Databricks puts the number of each write into the names of its files, and leaves markers beside them.
_WRITE = re.compile(r"-tid-(\d+)-[^/]*$")
_WRITE_MARKER = re.compile(r"/_(started|committed)_(\w+)$")


def is_data_file(relative_name: str) -> bool:
    """Whether a file in a folder is part of its table. Markers, manifests, hidden files and Excel's locks are not.

    The name of a folder ends in a slash. As in Spark, a partition's folder counts even if its key starts with _.
    """
    return not _HIDDEN.search(relative_name)


def is_data_match(pattern: str, path: str) -> bool:
    """Whether `path` is a data file. Only the path components that `pattern` does not give literally are tested."""
    given, found = re.findall("[^/]+", pattern), re.findall("[^/]+/?", path)
    return all(
        is_data_file(name) for depth, name in enumerate(found) if depth >= len(given) or _WILDCARD.search(given[depth])
    )


def logs_above(pattern: str) -> list[str]:
    """Globs for the transaction log (Delta, Iceberg, ...) of a table of which `pattern` may name only a part."""
    names, found = pattern.rstrip("/").split("/"), []
    while len(names) > (3 if "://" in pattern else 1):
        name = names.pop()
        is_wild = _WILDCARD.search(name) is not None
        logs = _LOGS_BESIDE_DATA * (is_wild or _IN_TABLE.search(name) is not None)
        logs += _LOGS_ABOVE_DATA * (is_wild or name == "data")
        if not logs:
            break
        found += ["/".join([*names, log]) for log in logs]
    return found


def refuse_logs(name: str, paths: Iterable[str]) -> None:
    """Raise if a table's transaction log is among `paths`, which were found in and above the input `name`."""
    for path in paths:
        if found := _LOG.search(path):
            raise InputError(
                f"{name} is, holds or is part of {list(_LOGS)[(found.lastindex or 1) - 1]}, where a log says which "
                "files count: the others hold old and deleted rows. Read it with Spark, and give the DataFrame to "
                'the Python function, as in anonlib.release(spark.table("NAME"), policy); see docs/clusters.md. '
                'Or export its current rows with spark.table("NAME").write.parquet("FOLDER"), and name that folder.'
            )


def is_from_databricks(path: str) -> bool:
    return _WRITE.search(path) is not None


def refuse_uncommitted(names: Mapping[str, str], beside: Iterable[str], read: Callable[[str], bytes]) -> None:
    """Raise if a file is left from a Databricks write that failed, is still running or has been replaced.

    `names` gives each file's name by its path, and `beside` holds at least the markers in their folders. A write begins
    with `_started_N`, and ends with `_committed_N`, which lists the files that it added and removed. With neither
    marker, its files count.
    """
    writes: set[tuple[str, str]] = set()
    added, removed = set[str](), set[str]()
    for marker in beside:
        if found := _WRITE_MARKER.search(marker):
            folder = marker[: found.start()]
            writes.add((folder, found[2]))
            if found[1] == "committed":
                changes = _changes(read(marker))
                added.update(f"{folder}/{file}" for file in changes.get("added", ()))
                removed.update(f"{folder}/{file}" for file in changes.get("removed", ()))
    for path, name in names.items():
        folder, write = path.rpartition("/")[0], _WRITE.search(path)
        if path in removed or (write and (folder, write[1]) in writes and path not in added):
            raise InputError(
                f"{name} is left from a Databricks write that failed, is still running or was "
                "replaced, so its rows are not part of the table. Export the table's current rows to a new folder, as "
                'with spark.read.parquet("OLD").write.parquet("NEW"), and name that.'
            )


def _changes(marker: bytes) -> dict[str, list[str]]:
    """The files that a commit marker adds and removes. A marker that cannot be read commits nothing."""
    try:
        changes = json.loads(marker)
        return {key: list(changes.get(key, ())) for key in ("added", "removed")}
    except (ValueError, AttributeError, TypeError):
        return {}


def partition(path: str) -> dict[str, str | None]:
    """The keys and values of the `key=value` folders on a file's path."""
    pairs = re.findall(r"([^/=]+)=([^/]*)/", path) if "=" in path else []
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def without_values(text: str) -> str:
    """Mask the partition values in any paths in `text`, such as a store's error message. They are data."""
    return re.sub(r"(?<=/)([^/=\s]+)=[^/]*(?=/)", r"\1=*", text)


def printable(given: str, path: str, number: int) -> str:
    """A name for messages for file `number` of the input `given`. Partition values are data, so they are masked."""
    name = re.sub("=[^/]*/", lambda value: value[0] if given.startswith(path[: value.end() - 1]) else "=*/", path)
    return path if name == path else f"{name} (file {number})"
