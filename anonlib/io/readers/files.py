"""Where stored bytes come from: local files, folders, patterns and standard input."""

# This module uses os.path, because making a Path for each of many files is slow, and Path("") means the current folder.
# ruff: noqa: PTH109, PTH111, PTH112, PTH113, PTH117, PTH118, PTH120, PTH123, PTH207

import glob
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import folders
from anonlib.util.descriptors import read_at

MANIFEST = "_manifest.json"
_UNSUPPORTED = re.compile("(?i)not (yet )?(implemented|supported)|unsupported|support for codec|Map keys must")


class File(Protocol):
    """Stored bytes. A file may also have these attributes:

    `header`    the names of its columns, if it is a headerless part of SP-SV's own output
    `listed`    true if it was found in a folder or by a pattern
    `location`  its path or URI, which unlike `name` shows the values of its partition
    `listing`   if it is remote: something hashable whose `check()` raises if it is no longer as it was found
    `in_place`  true if its rows must not be copied, so that it is never gathered with other small files
    `members`   the small files for which it stands
    """

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int | None: ...

    def open(self) -> BinaryIO:
        """The bytes from the start; it may be a pipe."""

    def open_seekable(self) -> BinaryIO: ...


class Stamp(NamedTuple):
    """A file's status when it was found, to detect changes. `changed` is the ctime, which no program can reset."""

    size: int
    device: int
    inode: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        with suppress(OSError):
            found = path.stat()
            return cls(found.st_size, found.st_dev, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
        return None


@dataclass(frozen=True)
class LocalFile:
    path: Path
    name: str
    header: tuple[str, ...] | None = None
    listed: bool = False
    stamp: Stamp | None = field(default=None, compare=False)

    @classmethod
    def at(cls, path: str | PathLike[str], header: tuple[str, ...] | None = None, listed: bool = False) -> Self:
        absolute = Path(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
        return cls(absolute, os.fspath(path), header, listed, Stamp.of(absolute))

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else self.path.stat().st_size

    @property
    def location(self) -> str:
        return os.path.normpath(self.path)

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    open_seekable = open


class SpooledFile:
    """A temporary copy of a pipe, since a job may read its input twice.

    The copy has no name on disk, so a crash cannot leave it behind.
    """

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
        data = read_at(self._descriptor, len(buffer), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read `name` into an `InputError`. Arrow's own messages may quote cells, so they are dropped."""
    try:
        yield
    except UnicodeError:
        raise undecodable(name) from None
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (OSError, pa.ArrowException) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {reason}.") from None
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)):
            raise InputError(
                f"{name} uses a compression or a type of column that Arrow cannot read. Export it again with the "
                "usual compression, and without lists or maps."
            ) from None
        raise damaged(name) from None


@contextmanager
def unchanged(files: Iterable[Any]) -> Iterator[None]:
    """Raise if `files` have changed when the block ends. This replaces any other error, as it is the likely cause."""
    try:
        yield
    except Exception:
        _check_unchanged(files)
        raise
    _check_unchanged(files)


def _check_unchanged(files: Iterable[Any]) -> None:
    files = [member for file in files if is_file(file) for member in getattr(file, "members", [file])]
    for file in files:
        if isinstance(file, LocalFile) and file.stamp and Stamp.of(file.path) != file.stamp:
            raise changed(file.name) from None
    for listing in dict.fromkeys(filter(None, (getattr(file, "listing", None) for file in files))):
        listing.check()


def changed(name: str) -> InputError:
    return InputError(f"{name} changed during the run. Run again when nothing writes to it, or on a copy.")


def damaged(name: str) -> InputError:
    return InputError(f"{name} is cut short or damaged. Copy or export it again.")


def undecodable(place: str) -> InputError:
    return InputError(
        f"{place} is not text in the expected encoding, which by default is UTF-8 or UTF-16. Save the file as UTF-8, "
        'or name its code page: [input] encoding = "cp1252" for Western Windows.'
    )


def is_file(item: Any) -> bool:
    """Whether `item` is a `File`, and not a table in memory."""
    return hasattr(type(item), "open_seekable")


def manifest_header(content: bytes) -> tuple[str, ...] | None:
    """The columns of the headerless parts that stand beside a manifest; None if the manifest is not SP-SV's."""
    try:
        header = json.loads(content)["header"]
    except (ValueError, LookupError, TypeError):
        return None
    return tuple(header) if isinstance(header, list) and all(isinstance(name, str) for name in header) else None


def expand(inputs: Iterable[Any]) -> list[Any]:
    """`inputs` with each path replaced by its files. A pipe is copied here, so the result can be read many times."""
    items: list[Any] = []
    searched: set[str] = (
        set()
    )  # a shell may name thousands of files in one folder, which is searched for logs only once
    for item in inputs:
        if isinstance(item, str | PathLike):
            items += _named(os.fspath(item), searched)
        else:
            items += getattr(item, "members", [item]) if is_file(item) else [item]
    _refuse_uncommitted(item for item in items if isinstance(item, LocalFile))
    return items


def _refuse_uncommitted(files: Iterable[LocalFile]) -> None:
    written = {file.location: file.name for file in files if folders.is_from_databricks(file.path.name)}
    beside = (glob.iglob(f"{glob.escape(folder)}/_*") for folder in set(map(os.path.dirname, written)))
    with reading("the markers that Databricks left beside the input"):
        folders.refuse_uncommitted(written, chain.from_iterable(beside), lambda path: Path(path).read_bytes())


def _named(name: str, searched: set[str]) -> list[File]:
    """The files that `name` stands for, in the order in which their rows are read."""
    if name == "-":
        if sys.stdin.isatty():
            raise InputError("No input: name a file, or pipe a table to standard input.")
        with reading("standard input"):
            return [SpooledFile(sys.stdin.buffer, "standard input")]
    if "://" in name:
        raise InputError(
            f"Cannot read {name}: the commands and jobs take hdfs:// and s3://, and this only local paths."
        )
    name = os.path.expanduser(name)
    is_pattern = glob.has_magic(name) and not os.path.lexists(name)
    with reading(name):
        for log in set(folders.logs_above(_absolute(name if is_pattern else glob.escape(name)))) - searched:
            searched.add(log)
            folders.refuse_logs(name, glob.iglob(log))
        if not is_pattern and not os.path.isdir(name):
            return [_file_at(name, listed=False)]
        tops = [path + "/" * os.path.isdir(path) for path in sorted(glob.glob(name))] if is_pattern else [f"{name}/"]
        tops = [re.sub("/+$", "/", top) for top in tops if not is_pattern or folders.is_data_match(name, top)]
        found = [_file_at(path, listed=True) for top in tops for path in _data_files(name, top)]
    if not found:
        raise InputError(f"No file matches {name}." if is_pattern else f"The folder {name} holds no data files.")
    return [_renamed(file, folders.printable(name, file.name, number)) for number, file in enumerate(found, 1)]


def _absolute(pattern: str) -> str:
    return os.path.normpath(pattern if pattern.startswith("/") else f"{glob.escape(os.getcwd())}/{pattern}")


def _data_files(given: str, path: str) -> Iterator[str]:
    """`path` itself or, if it ends in a slash, the files below it."""
    if not path.endswith("/"):
        yield path
        return
    with os.scandir(path) as listing:
        names = [entry.name + "/" * entry.is_dir() for entry in sorted(listing, key=lambda entry: entry.name)]
    folders.refuse_logs(given, (path + name for name in names))
    for name in filter(folders.is_data_file, names):
        yield from _data_files(given, path + name)


def _file_at(name: str, listed: bool) -> File:
    folder, own_name = os.path.split(name)
    if os.path.isfile(name):
        is_part = own_name.startswith("part-") and os.path.isfile(manifest := os.path.join(folder, MANIFEST))
        return LocalFile.at(name, manifest_header(Path(manifest).read_bytes()) if is_part else None, listed)
    with open(name, "rb") as pipe:
        return SpooledFile(pipe, name)


def _renamed(file: File, name: str) -> File:
    return replace(file, name=name) if isinstance(file, LocalFile) and name != file.name else file
