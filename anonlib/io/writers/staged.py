"""Staged outputs: nothing is visible at the destination before `publish`, and `close` removes what is left."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from anonlib.errors import OutputError
from anonlib.io import checksums
from anonlib.io import manifest as manifests
from anonlib.io.readers import Source, open_inputs, written
from anonlib.io.readers.files import LocalFile
from anonlib.io.writers.csv_text import CsvText, header_line
from anonlib.io.writers.workbook import write_for_print
from anonlib.policy import InputSettings
from anonlib.policy.input_settings import OWN_CSV
from anonlib.util import arrays
from anonlib.util.messages import log, printable
from anonlib.util.staging import StagingFolder, writing

PART_BYTES = 128 << 20
ROW_GROUP = 1 << 19


class PreparedRows(NamedTuple):
    """Rows in the form that a staged output appends: CSV lines, or a table."""

    number: int
    content: Any


class LocalOutput(ABC):
    """A result that is being written. The calls come in this order: `append`, `finish`, `seal`, `publish`, `close`."""

    def __init__(self, header: Sequence[str]) -> None:
        self.header = list(header)
        self.rows = 0
        self.counts: Counter[str] = Counter()

    def prepare(self, table: pa.Table) -> PreparedRows:
        """Convert a table for `append`. This is the costly half of writing, and is thread-safe."""
        return PreparedRows(
            table.num_rows, pa.Table.from_arrays([_plain(cells) for cells in table.columns], self.header)
        )

    def append(self, rows: PreparedRows) -> None:
        self.rows += rows.number
        self._write(rows.content)

    @abstractmethod
    def _write(self, content: Any) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """All rows have been appended."""

    @abstractmethod
    def sources(self) -> list[Source]:
        """The finished rows as inputs, so that they can be checked before they are published."""

    def seal(self, manifest: dict[str, Any] | None) -> None:
        """Attach the manifest. All that needs disk space is written here, before the budget is charged."""
        self._manifest = manifest

    @abstractmethod
    def publish(self) -> None:
        """Make the result visible at its destination."""

    @abstractmethod
    def close(self) -> None:
        """Remove whatever was staged and not published."""

    def discard(self) -> None:
        self.close()

    def _no_rows(self) -> pa.Table:
        return pa.Table.from_arrays([arrays.texts([])] * len(self.header), self.header)


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(cells.type):
        return cells
    return pa.chunked_array([chunk.dictionary_decode() for chunk in cells.chunks], cells.type.value_type)


class MemoryOutput(LocalOutput):
    def __init__(self, header: Sequence[str], deliver: Callable[[pa.Table, dict[str, Any] | None], None]) -> None:
        super().__init__(header)
        self._tables: list[pa.Table] = []
        self._deliver = deliver

    def _write(self, content: pa.Table) -> None:
        self._tables.append(content)

    def finish(self) -> None:
        self._table = pa.concat_tables(self._tables or [self._no_rows()], promote_options="permissive")

    def sources(self) -> list[Source]:
        return open_inputs([self._table], InputSettings())

    def publish(self) -> None:
        self._deliver(self._table, self._manifest)

    def close(self) -> None:
        self._tables.clear()


def tie(staged: Path, target: Path) -> dict[str, Any]:
    """The fields by which a manifest knows the file that is about to become `target`."""
    file = {"name": target.name, "fingerprint": manifests.fingerprint(staged)}
    return {"checksum": checksums.of_files([LocalFile.at(staged).open]), "file": file}


class DiskOutput(LocalOutput):
    """Written in a private folder under `parent`, so that publishing is a rename."""

    def __init__(self, header: Sequence[str], parent: Path | None) -> None:
        super().__init__(header)
        self._stage = StagingFolder(parent)
        self._moves: dict[str, Path] = {}  # where each sealed file goes, in order

    def publish(self) -> None:
        for name, target in self._moves.items():
            with writing(target):
                self._stage.publish(name, target)

    def close(self) -> None:
        self._stage.close()

    def _seal_file(self, staged: Path, target: Path, manifest: dict[str, Any] | None) -> None:
        with writing(target):
            if manifest is not None:
                beside = manifests.place_for(target)
                (self._stage.path / "manifest").write_bytes(manifests.dumps(manifest | tie(staged, target)))
                self._moves["manifest"] = beside
                if beside != (usual := manifests.places(target)[0]):
                    log.info(f"The manifest is {beside}, since {usual} belongs to another file.")
        self._moves[staged.name] = target


class CsvOutput(DiskOutput):
    """Lines of CSV in part files."""

    def __init__(self, header: Sequence[str], parent: Path | None) -> None:
        super().__init__(header, parent)
        self._text = CsvText()
        self._parts: list[Path] = []
        self._file = self._next_part()

    def prepare(self, table: pa.Table) -> PreparedRows:
        return PreparedRows(table.num_rows, self._text.lines(table))

    def _next_part(self) -> IO[bytes]:
        self._parts.append(self._stage.path / f"part-{len(self._parts):05}")
        return self._parts[-1].open("wb")

    def _write(self, content: bytes) -> None:
        self._file.write(content)

    def finish(self) -> None:
        self._file.close()

    def sources(self) -> list[Source]:
        return [written(part, self.header, index) for index, part in enumerate(self._parts)]

    def close(self) -> None:
        with suppress(OSError):  # a disk that is still full
            self._file.close()
        super().close()


class StdoutOutput(CsvOutput):
    def __init__(self, header: Sequence[str]) -> None:
        super().__init__(header, None)

    def publish(self) -> None:
        with writing("to standard output"), self._parts[0].open("rb") as part:
            sys.stdout.flush()
            if sys.stdout.isatty():
                for lines in chain([[header_line(self.header)]], iter(lambda: part.readlines(1 << 20), [])):
                    sys.stdout.buffer.write(printable(b"".join(lines).decode()).encode())
            else:
                sys.stdout.buffer.write(header_line(self.header))
                shutil.copyfileobj(part, sys.stdout.buffer, 1 << 20)
            sys.stdout.buffer.flush()


class CsvFileOutput(CsvOutput):
    def __init__(self, header: Sequence[str], target: Path) -> None:
        super().__init__(header, target.parent)
        self._target = target
        self._file.write(header_line(header))

    def sources(self) -> list[Source]:
        return open_inputs(self._parts, OWN_CSV)

    def seal(self, manifest: dict[str, Any] | None) -> None:
        self._seal_file(self._parts[0], self._target, manifest)


class FolderOutput(CsvOutput):
    def __init__(self, header: Sequence[str], folder: Path) -> None:
        self._folder, self._made_folder = folder, not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(header, folder)

    def _write(self, content: bytes) -> None:
        if self._file.tell() >= PART_BYTES:
            self._file.close()
            self._file = self._next_part()
        super()._write(content)

    def seal(self, manifest: dict[str, Any] | None) -> None:
        with writing(self._folder):
            self._check_empty()
            manifest = (manifest or {}) | {
                "checksum": checksums.of_files(LocalFile.at(part).open for part in self._parts)
            }
            (self._stage.path / "_manifest.json").write_bytes(manifests.dumps(manifest))
            (self._stage.path / "_SUCCESS").touch()
        names = [*(part.name for part in self._parts), "_manifest.json", "_SUCCESS"]
        self._moves = {name: self._folder / name for name in names}

    def publish(self) -> None:
        with writing(self._folder):
            self._check_empty()  # again, as the charge may have waited for the ledger's lock
        super().publish()

    def _check_empty(self) -> None:
        if [path.name for path in self._folder.iterdir()] != [self._stage.path.name]:
            raise OutputError(f"Something else wrote to {self._folder} during the run. Name an empty folder.")

    def close(self) -> None:
        super().close()
        if self._made_folder:
            with suppress(OSError):  # it holds the result
                self._folder.rmdir()


class WorkbookOutput(DiskOutput):
    """An aggregate for print. The sheet quotes the manifest, so it is written only when that is known."""

    def __init__(self, header: Sequence[str], target: Path) -> None:
        super().__init__(header, target.parent)
        self._target = target
        self._tables: list[pa.Table] = []

    def _write(self, content: pa.Table) -> None:
        self._tables.append(content)

    def finish(self) -> None:
        self._table = pa.concat_tables(self._tables or [self._no_rows()])

    def sources(self) -> list[Source]:
        return open_inputs([self._table], InputSettings())

    def seal(self, manifest: dict[str, Any] | None) -> None:
        assert manifest is not None
        with writing(self._target):
            write_for_print(self._table, manifest, staged := self._stage.path / "table.xlsx")
        self._seal_file(staged, self._target, manifest)


class ParquetOutput(DiskOutput):
    def __init__(self, header: Sequence[str], target: Path) -> None:
        super().__init__(header, target.parent)
        self._target = target
        self._staged = self._stage.path / "rows.parquet"
        self._writer: Any = None
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0

    def _write(self, content: pa.Table) -> None:
        self._waiting.append(content)
        self._waiting_rows += content.num_rows
        if self._waiting_rows >= ROW_GROUP:
            self._flush()

    def _flush(self) -> None:
        from pyarrow.parquet import ParquetWriter

        table = pa.concat_tables(self._waiting or [self._no_rows()])
        self._writer = self._writer or ParquetWriter(self._staged, table.schema)
        self._writer.write_table(table)
        self._waiting, self._waiting_rows = [], 0

    def finish(self) -> None:
        if self._waiting or not self._writer:
            self._flush()
        self._writer.close()

    def sources(self) -> list[Source]:
        return open_inputs([self._staged], InputSettings())

    def seal(self, manifest: dict[str, Any] | None) -> None:
        self._seal_file(self._staged, self._target, manifest)
