"""Files that are not on this machine, and what a file system must offer for them."""

from __future__ import annotations

import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple, Protocol

from anonlib.errors import InputError

HEAD_BYTES = 1 << 18  # more than the reader usually asks for


class ListedFile(NamedTuple):
    uri: str
    size: int
    below: str  # its path in the folder that was listed; empty if it was named, or matched, itself
    version: str = ""  # what else the listing shows that changes with the file

    @property
    def top(self) -> str:
        """The file or folder that was named, or matched."""
        return self.uri.removesuffix(f"/{self.below}") if self.below else self.uri


class Store(Protocol):
    """A remote file system. It is pickled along with its files."""

    def files(self, pattern: str, others: Sequence[str] = ()) -> list[ListedFile]:
        """The files that a path or a glob matches, and those in the folders that it matches, by name.

        `others` are globs that usually match nothing. What they do match is among the result, in some form.
        """

    def open(self, uri: str) -> BinaryIO:
        """A stream that raises `InputError`, and never just ends, if the file cannot be read whole."""

    def heads(self, entries: Sequence[ListedFile]) -> list[bytes]:
        """The first HEAD_BYTES of each file."""


@dataclass(frozen=True, eq=False)
class Listing:
    """The files of one input as they were found."""

    store: Store
    pattern: str
    names: dict[ListedFile, str]

    def check(self) -> None:
        from anonlib.io.readers.files import changed

        now = set(self.store.files(self.pattern))
        if name := next((name for entry, name in self.names.items() if entry not in now), None):
            raise changed(name) from None


@dataclass
class RemoteFile:
    store: Store
    uri: str
    name: str
    size: int | None
    header: Sequence[str] | None = None  # for a headerless part of one of our own output folders
    head: bytes = field(default=b"", repr=False)  # read ahead, because each request may start a JVM
    listed: bool = False
    in_place: bool = False
    listing: Listing | None = field(default=None, repr=False)

    @property
    def location(self) -> str:
        return self.uri

    def open(self) -> BinaryIO:
        return io.BufferedReader(_AfterHead(self)) if self.head else self.store.open(self.uri)

    def open_seekable(self) -> BinaryIO:
        copy = tempfile.TemporaryFile(prefix="spsv-")  # noqa: SIM115
        with self.open() as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"head": b"", "listing": None}


class _AfterHead(io.RawIOBase):
    """A file's head from memory; the store is asked only if the reader wants more."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._stream: Any = io.BytesIO(file.head)
        self._more = len(file.head) != file.size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (count := self._stream.readinto(buffer)) or not self._more:
            return count
        self._stream, self._more = replace(self._file, head=b"").open(), False
        self._stream.read(len(self._file.head))
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


def end_to_end(streams: Iterator[Any]) -> BinaryIO:
    """One stream of many, each opened only when the one before has ended."""
    return io.BufferedReader(_Chain(streams), 1 << 20)


class _Chain(io.RawIOBase):
    def __init__(self, streams: Iterator[Any]) -> None:
        self._streams = streams
        self._current: Any = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)) and (following := next(self._streams, None)):
            self._current.close()
            self._current = following
        return count

    def close(self) -> None:
        self._current.close()
        super().close()


def is_uri(name: object) -> bool:
    return isinstance(name, str) and "://" in name


def remote_files(store: Store, pattern: str, header: Sequence[str] | None = None) -> list[RemoteFile]:
    """The data files that `pattern` names. With a `header`, they are this run's own, private parts."""
    from anonlib.io.readers import folders, manifest_header

    listed = store.files(pattern, [] if header else folders.logs_above(pattern))
    folders.refuse_logs(pattern, [] if header else (entry.uri for entry in listed))
    entries = [entry for entry in listed if folders.is_data_match(pattern, entry.uri)]
    if not entries:
        raise InputError(f"{pattern} {'holds no data files' if listed else 'does not exist, or is empty'}.")
    headers = {}
    for entry in listed:
        folder, _, name = entry.uri.rpartition("/")
        if name == "_manifest.json":
            with store.open(entry.uri) as manifest:
                headers[folder] = manifest_header(manifest.read())
    names = {entry: folders.printable(pattern, entry.uri, number) for number, entry in enumerate(entries, 1)}
    listing = None if header else Listing(store, pattern, names)
    return [
        RemoteFile(
            store,
            entry.uri,
            names[entry],
            entry.size,
            header or headers.get(entry.uri.rpartition("/part-")[0]),
            head,
            listed=entry.uri != pattern,
            listing=listing,
        )
        for entry, head in zip(entries, store.heads(entries), strict=True)
    ]
