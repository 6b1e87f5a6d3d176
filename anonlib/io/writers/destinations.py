"""Where a result goes.

A bad place is refused before any work is done. That includes any file that the run reads, whether it is reached by
another name, a link or a redirection.
"""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from anonlib.errors import InputError, OutputError
from anonlib.io.manifest import RESULT_SUFFIXES
from anonlib.io.readers import files
from anonlib.io.writers import staged
from anonlib.util.staging import writing

_OUTPUTS: dict[str, Callable[[Sequence[str], Path], staged.LocalOutput]] = {
    ".csv": staged.CsvFileOutput,
    ".parquet": staged.ParquetOutput,
    ".xlsx": staged.WorkbookOutput,
}

STDOUT = "Standard output"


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
            os.write(sys.stdout.fileno(), b"")  # fail now if it is closed, before the budget is charged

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


def refuse_overwriting(written: Iterable[Any], read: Iterable[Any]) -> None:
    """Raise if an output (a path or STDOUT) is also an input. `read` may nest lists, and either may hold None."""
    targets = {identity: target for target in filter(None, written) if (identity := _identity(target))}
    for source in _sources(read) if targets else ():
        if (identity := _identity(source)) and (target := targets.get(identity)):
            raise OutputError(f"{target} is also an input, and would be overwritten. Name another place.")


def _sources(read: Iterable[Any]) -> Iterator[Any]:
    """The files behind `read`. A pipe is left unread."""
    for item in read:
        if isinstance(item, list | tuple):
            yield from _sources(item)
        elif isinstance(item, files.LocalFile):
            yield item.path
        elif isinstance(item, str | os.PathLike):
            name = os.path.expanduser(os.fspath(item).removeprefix("file://"))  # noqa: PTH111
            if name == "-" or (Path(name).exists() and not Path(name).is_dir()):
                yield name
            else:
                with suppress(InputError):  # the reader reports it later
                    yield from _sources(files.expand([name]))


def _identity(place: Any) -> tuple[int, int] | None:
    """(device, inode), which all names of a file share. None if it is not an existing regular file."""
    stream = sys.stdout if place is STDOUT else sys.stdin if place == "-" else None
    try:
        status = os.fstat(stream.fileno()) if stream else Path(place).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
