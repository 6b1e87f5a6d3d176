"""Files that are not on this machine, and what a file system must offer for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from anonlib.errors import InputError
from anonlib.util.threads import in_parallel
from mr.stores.ranges import LEAST_BYTES, RangedStream, ReadRange, end_to_end

HEAD_BYTES = 1 << 18  # more than the reader usually asks for of a text
TAIL_BYTES = 1 << 16  # what Arrow first reads of a footer
REQUESTS = 8  # at a time


class ListedFile(NamedTuple):
    uri: str
    size: int
    version: str = ""  # what else the listing shows that changes with the file


class Store(Protocol):
    """A remote file system. It is pickled along with its files."""

    def files(self, pattern: str, others: Sequence[str] = ()) -> list[ListedFile]:
        """The files that a path or a glob matches, and those in the folders that it matches, by name.

        A hidden subfolder may be there as its own URI and a slash, in place of its files.
        `others` are globs for marker files, such as a Delta table's log. Their matches are added to the result, with no
        promise about their sizes, and one that may not be listed is skipped.
        """

    def open(self, uri: str) -> AbstractContextManager[ReadRange]: ...


@dataclass(frozen=True, eq=False)
class Listing:
    """The files of one input as they were first listed. `check` raises if any has changed since."""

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
    size: int
    header: Sequence[str] | None = None  # for a headerless part of one of our own output folders
    head: bytes = field(default=b"", repr=False)  # read ahead, along with those of other files
    tail: bytes = field(default=b"", repr=False)
    listed: bool = False  # whether it was found in a folder or by a glob, and not named by the user
    in_place: bool = False  # whether its rows must not be copied to another place
    listing: Listing | None = field(default=None, repr=False)

    @property
    def location(self) -> str:
        return self.uri

    def open(self) -> BinaryIO:
        return cast(BinaryIO, RangedStream(partial(self.store.open, self.uri), self.size, self.head, self.tail))

    open_seekable = open

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"head": b"", "tail": b"", "listing": None}


def joined(store: Store, entries: Iterable[ListedFile]) -> BinaryIO:
    """Files end to end."""
    return end_to_end(RemoteFile(store, entry.uri, entry.uri, entry.size).open() for entry in entries)


def root_of(uri: str) -> str:
    """The scheme and the host."""
    return "/".join(uri.split("/")[:3])


def literal(uri: str) -> str:
    """`uri` as a glob of Hadoop's that matches only itself."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", uri)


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
            with joined(store, [entry]) as manifest:
                headers[folder] = manifest_header(manifest.read())
    names = {entry: folders.printable(pattern, entry.uri, number) for number, entry in enumerate(entries, 1)}
    _refuse_uncommitted(store, pattern, listed, names)
    listing = None if header else Listing(store, pattern, names)
    return [
        RemoteFile(
            store,
            entry.uri,
            names[entry],
            entry.size,
            header or headers.get(entry.uri.rpartition("/part-")[0]),
            head,
            tail,
            listed=entry.uri != pattern,
            listing=listing,
        )
        for entry, (head, tail) in zip(entries, in_parallel(partial(_ends, store), entries, REQUESTS), strict=True)
    ]


def _refuse_uncommitted(store: Store, pattern: str, listed: list[ListedFile], names: dict[ListedFile, str]) -> None:
    from anonlib.io.readers import folders

    written = {entry.uri: name for entry, name in names.items() if folders.is_from_databricks(entry.uri)}
    above = pattern.rstrip("/").rpartition("/")[0]
    if any(
        uri.count("/") == above.count("/") + 1 for uri in written
    ):  # it names files, so their markers are not listed
        listed = [*listed, *store.files(f"{above}/_*")]
    beside = {entry.uri: entry for entry in listed} if written else {}

    def read(uri: str) -> bytes:
        with joined(store, [beside[uri]]) as marker:
            return marker.read()

    folders.refuse_uncommitted(written, beside, read)


def _ends(store: Store, entry: ListedFile) -> tuple[bytes, bytes]:
    """The head and the tail by which the reader knows a file. Only Parquet and ORC need a tail, and a short head."""
    if not entry.size:
        return b"", b""
    with store.open(entry.uri) as read:
        if entry.size <= HEAD_BYTES:
            return read(0, entry.size), b""
        if (head := read(0, LEAST_BYTES)).startswith((b"PAR1", b"ORC")):
            return head, read(entry.size - TAIL_BYTES, TAIL_BYTES)
        return head + read(LEAST_BYTES, HEAD_BYTES - LEAST_BYTES), b""
