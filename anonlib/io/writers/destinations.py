"""Where a result goes. A destination refuses a bad place when it is made, before any work is done."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from anonlib.errors import OutputError
from anonlib.io.manifest import RESULT_SUFFIXES
from anonlib.io.writers import staged
from anonlib.util.staging import writing

_OUTPUTS: dict[str, Callable[[Sequence[str], Path], staged.LocalOutput]] = {
    ".csv": staged.CsvFileOutput,
    ".parquet": staged.ParquetOutput,
    ".xlsx": staged.WorkbookOutput,
}


class Destination(Protocol):
    def begin(self, header: Sequence[str]) -> staged.LocalOutput: ...


class Memory:
    """Keeps the published table and its manifest."""

    table: pa.Table
    manifest: dict[str, Any] | None

    def __init__(self) -> None:
        self.published: list[pa.Table] = []  # every table, for a result that has several

    def begin(self, header: Sequence[str]) -> staged.LocalOutput:
        return staged.MemoryOutput(header, self._deliver)

    def _deliver(self, table: pa.Table, manifest: dict[str, Any] | None) -> None:
        self.table, self.manifest = table, manifest
        self.published.append(table)


class Stdout:
    """One CSV with a header, and no manifest."""

    def __init__(self) -> None:
        with writing("to standard output"), suppress(io.UnsupportedOperation):
            os.write(sys.stdout.fileno(), b"")  # one that is closed must not cost a charge to the budget

    def begin(self, header: Sequence[str]) -> staged.LocalOutput:
        return staged.StdoutOutput(header)


class OutputFile:
    """One CSV or Parquet file, and its manifest beside it. With `for_print`, it may be an aggregate's workbook."""

    def __init__(self, path: str | os.PathLike[str], for_print: bool = False) -> None:
        self.path = Path(path)
        suffixes = (*RESULT_SUFFIXES, ".xlsx") if for_print else RESULT_SUFFIXES
        if self.path.suffix.lower() not in suffixes or self.path.is_dir():
            raise OutputError(
                f"The output {path} must be a {' or '.join(suffixes)} file. For a folder, use --output-dir."
            )
        if not self.path.parent.is_dir():
            raise OutputError(f"Cannot write {path}: the folder {self.path.parent} does not exist.")

    def begin(self, header: Sequence[str]) -> staged.LocalOutput:
        kind = _OUTPUTS[self.path.suffix.lower()]
        with writing(self.path):
            return kind(header, self.path)


class OutputFolder:
    """Headerless CSV parts, `_manifest.json` and `_SUCCESS`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with writing(path):
            if self.path.exists() and any(self.path.iterdir()):
                raise OutputError(f"The output folder {path} is not empty. Name a new one, or empty it.")

    def begin(self, header: Sequence[str]) -> staged.LocalOutput:
        with writing(self.path):
            return staged.FolderOutput(header, self.path)


def write_table(table: pa.Table, path: str | os.PathLike[str] | None, manifest: dict[str, Any] | None = None) -> None:
    """Write a table that is already in memory to a file, or to standard output."""
    destination = Stdout() if path is None else OutputFile(path)
    with writing(path or "to standard output"), closing(destination.begin(table.column_names)) as output:
        for start in range(0, max(table.num_rows, 1), staged.ROW_GROUP):
            output.append(output.prepare(table.slice(start, staged.ROW_GROUP)))
        output.finish()
        output.seal(manifest)
        output.publish()
