"""A result of several linked tables: a folder with a CSV file for each, and one manifest for them all."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from anonlib.errors import OutputError
from anonlib.io import manifest as manifests
from anonlib.io.writers import staged
from anonlib.util.staging import writing


class OutputTables:
    """Tables must be staged, sealed and published in the order of `names`, and sealed with the manifest of all."""

    def __init__(self, path: str | os.PathLike[str], names: Sequence[str]) -> None:
        self.path = Path(path)
        self.files = {name: self.path / f"{name}.csv" for name in names}
        self.manifest = self.path / manifests.LINKED
        self.ties: dict[str, dict[str, Any]] = {}  # for each sealed table, the manifest's fields that identify its file
        self._waiting = list(names)
        if self.path.is_file() or self.path.suffix.lower() in manifests.RESULT_SUFFIXES:
            raise OutputError(f"Linked tables are written to a folder, and {path} names a file.")
        if not self.path.parent.is_dir():
            raise OutputError(f"Cannot write {path}: the folder {self.path.parent} does not exist.")
        if self.manifest.exists() and manifests.linked_in(self.path) is None:
            raise OutputError(f"{self.manifest} belongs to something else. Name another folder.")
        if folders := [file for file in self.files.values() if file.is_dir()]:
            raise OutputError(f"Cannot write {folders[0]}, which is a folder. Name another place.")

    def begin(self, header: Sequence[str]) -> staged.LocalOutput:
        with writing(self.path):
            return _TableOutput(header, self, self._waiting.pop(0))


class _TableOutput(staged.CsvFileOutput):
    def __init__(self, header: Sequence[str], tables: OutputTables, name: str) -> None:
        self._tables, self._name, self._made_folder = tables, name, not tables.path.exists()
        tables.path.mkdir(exist_ok=True)
        super().__init__(header, tables.files[name])

    def seal(self, manifest: dict[str, Any] | None) -> None:
        """The last table brings the manifest, so a folder with a new manifest has all its tables."""
        assert manifest is not None
        rows, ties = self._parts[0], self._tables.ties
        with writing(self._target):
            ties[self._name] = staged.tie(rows, self._target)
            self._moves[rows.name] = self._target
            if ties.keys() == self._tables.files.keys():
                entries = {name: entry | ties[name] for name, entry in manifest["tables"].items()}
                (self._stage.path / "manifest").write_bytes(manifests.dumps(manifest | {"tables": entries}))
                self._moves["manifest"] = self._tables.manifest

    def close(self) -> None:
        super().close()
        if self._made_folder:
            with suppress(OSError):  # it holds the result
                self._tables.path.rmdir()
