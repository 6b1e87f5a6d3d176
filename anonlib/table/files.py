"""Where stored bytes come from: local files, folders, patterns and standard input."""

import glob
import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Protocol, Self

import pyarrow as pa

from anonlib.errors import InputError

MANIFEST = "_manifest.json"


class File(Protocol):
    """Stored bytes. A headerless part of SP-SV's own output may also have `header`, the names of its columns."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int | None: ...

    def open(self) -> BinaryIO:
        """The bytes from the start; it may be a pipe."""

    def open_seekable(self) -> BinaryIO: ...


@dataclass(frozen=True)
class LocalFile:
    path: Path
    name: str
    header: tuple[str, ...] | None = None

    @classmethod
    def at(cls, path: str | PathLike[str], header: tuple[str, ...] | None = None) -> Self:
        return cls(Path(path).absolute(), os.fspath(path), header)

    @property
    def size(self) -> int:
        return Path(self.path).stat().st_size

    def open(self) -> BinaryIO:
        return Path(self.path).open("rb")

    open_seekable = open


class SpooledFile:
    """A copy of a pipe, which jobs may have to read twice. It has no name on disk, so no crash can leave it behind."""

    def __init__(self, pipe: BinaryIO, name: str) -> None:
        self.name = name
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(pipe, copy, 2**20)
            copy.flush()
            self.size = copy.tell()
            self._descriptor: int | None = os.dup(copy.fileno())

    def open(self) -> BinaryIO:
        if self._descriptor is None:
            raise InputError(f"{self.name} can be read only by the process that received it.")
        return io.BufferedReader(_Cursor(self, self._descriptor))

    open_seekable = open

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None}

    def __del__(self) -> None:
        if (descriptor := vars(self).get("_descriptor")) is not None:
            os.close(descriptor)


class _Cursor(io.RawIOBase):
    """One reader of a spooled file, with a position of its own."""

    def __init__(self, file: SpooledFile, descriptor: int) -> None:
        self._file, self._descriptor, self._position = file, descriptor, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read `name` into a message."""
    try:
        yield
    except UnicodeError:
        raise undecodable(name) from None
    except (OSError, pa.ArrowException) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {reason}.") from None
        raise damaged(name) from None


def damaged(name: str) -> InputError:
    return InputError(f"{name} is cut short or damaged. Copy or export it again.")


def undecodable(place: str) -> InputError:
    return InputError(
        f"{place} is not text in the expected encoding, which by default is UTF-8 or UTF-16. Save the file as UTF-8, "
        'or name its code page: [input] encoding = "cp1252" for Western Windows.'
    )


def is_data_file(relative_name: str) -> bool:
    """Whether a file in a folder is part of its table: markers, manifests, hidden files and Excel's locks are not."""
    parts = PurePosixPath(relative_name).parts
    return not any(part.startswith(("_", ".", "~$")) for part in parts) and not relative_name.endswith(".manifest.json")


def manifest_header(content: bytes) -> tuple[str, ...] | None:
    """The columns of the headerless parts that stand beside a manifest; None if the manifest is not SP-SV's."""
    try:
        header = json.loads(content)["header"]
    except (ValueError, LookupError, TypeError):
        return None
    return tuple(header) if isinstance(header, list) and all(isinstance(name, str) for name in header) else None


def expand(inputs: Iterable[Any]) -> list[Any]:
    """`inputs` with each path replaced by its files. A pipe is read here, so the result can be opened many times."""
    return [one for item in inputs for one in (_named(os.fspath(item)) if isinstance(item, str | PathLike) else [item])]


def _named(name: str) -> list[File]:
    """The files that a user means by `name`, in the order in which their rows count."""
    if name == "-":
        if sys.stdin.isatty():
            raise InputError("No input: name a file, or pipe a table to standard input.")
        with reading("standard input"):
            return [SpooledFile(sys.stdin.buffer, "standard input")]
    if "://" in name:
        raise InputError(
            f"Cannot read {name}: the commands and jobs take hdfs:// and s3://, and this only local paths."
        )
    name = os.path.expanduser(name)  # noqa: PTH111 - Path would turn "" into the current folder
    with reading(name):
        if os.path.lexists(name) or not glob.has_magic(name):
            return _files_at(name)
        found = [path for path in sorted(glob.glob(name)) if is_data_file(Path(path).name)]  # noqa: PTH207
        if not found:
            raise InputError(f"No file matches {name}.")
        return [file for path in found for file in _files_at(path)]


def _files_at(name: str) -> list[File]:
    path = Path(name)
    if name and path.is_dir():
        files = [file for inner in sorted(path.iterdir()) if is_data_file(inner.name) for file in _files_in(inner)]
        if not files:
            raise InputError(f"The folder {name} holds no data files.")
        return files
    if path.is_file():
        manifest = path.with_name(MANIFEST)
        is_part = path.name.startswith("part-") and manifest.is_file()
        return [LocalFile.at(name, manifest_header(manifest.read_bytes()) if is_part else None)]
    with open(name, "rb") as pipe:  # noqa: PTH123 - as above
        return [SpooledFile(pipe, name)]


def _files_in(path: Path) -> list[File]:
    """A folder within a folder may be empty."""
    is_empty = path.is_dir() and not any(is_data_file(inner.name) for inner in path.iterdir())
    return [] if is_empty else _files_at(str(path))
