"""An output folder on HDFS, or on another file system that Hadoop reaches."""

import posixpath
import secrets
from typing import Any

from anonlib.errors import OutputError
from anonlib.io import manifest as manifests
from mr.stores.hdfs import HadoopStore


class HadoopFolder:
    """Tasks write their parts to a hidden folder, and `publish` makes them visible in one of two ways.

    For a new output folder on HDFS, the hidden folder lies beside it, and one atomic rename publishes it.

    Otherwise the hidden folder lies inside the output folder. The parts move up one by one, and `_SUCCESS` is written
    last. That way an existing folder keeps its mode, ACLs, quota and encryption zone. An object store needs this way
    too, because it renames a folder file by file, and would show `_SUCCESS` first.
    """

    def __init__(self, store: HadoopStore, uri: str) -> None:
        self._store, self._uri = store, uri.rstrip("/")
        self._is_new = False
        self._staged: list[str] = []  # a hidden folder for each attempt
        self._shown: list[str] = []  # files already moved up, to remove if publishing fails

    def check(self) -> None:
        self._is_new = not self._exists()

    def _exists(self) -> bool:
        """Whether the output folder exists. Raises if it holds anything but our hidden folders."""
        names = self._store.names(self._uri)
        if any(f"{self._uri}/{name}" not in self._staged for name in names or ()):
            raise OutputError(f"The output folder {self._uri} is not empty. Name a new one, or empty it.")
        return names is not None

    def begin(self) -> str:
        parent, name = posixpath.split(self._uri)
        is_renamed = self._is_new and self._uri.startswith("hdfs://")
        self._staged.append(f"{parent if is_renamed else self._uri}/_{name}.unfinished-{secrets.token_hex(4)}")
        return self._staged[-1]

    def seal(self, manifest: dict[str, Any]) -> None:
        self._store.put(manifests.dumps(manifest), f"{self._staged[-1]}/_manifest.json")

    def publish(self) -> None:
        store, staged = self._store, self._staged[-1]
        if self._exists():
            for name in store.names(staged) or ():
                self._shown.append(f"{self._uri}/{name}")
                store.rename(f"{staged}/{name}", self._shown[-1])
            self._remove(self._staged)
            self._shown.append(f"{self._uri}/_SUCCESS")
            store.put(b"", self._shown[-1])
            self._shown.clear()
        else:
            store.put(b"", f"{staged}/_SUCCESS")
            store.rename(staged, self._uri)
            self._staged.pop()

    def close(self) -> None:
        we_made_it = self._is_new and any(uri.startswith(f"{self._uri}/") for uri in self._shown + self._staged)
        self._remove(self._shown)
        self._remove(self._staged)
        if we_made_it and self._store.names(self._uri) == []:
            self._store.remove(self._uri, recursive=False)

    def _remove(self, uris: list[str]) -> None:
        while uris:
            self._store.remove(uris[-1])
            uris.pop()
