"""HDFS, and any other file system that Hadoop's client reaches."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError

from anonlib.errors import InputError
from anonlib.io.readers.folders import is_data_file, without_values
from mr.stores.jvm import HadoopError, Jvm, Pipe, asking_hadoop, py4j_jar
from mr.stores.ranges import ReadRange
from mr.stores.remote import ListedFile, root_of

Found = tuple[str, Any]  # a URI, and its FileStatus


class HadoopStore:
    """`settings` are added to the cluster's. Its JVM starts on first use, in each process that it is pickled to."""

    def __init__(self, hadoop: Sequence[str], settings: Mapping[str, str] | None = None, jar: str = "") -> None:
        self._arguments = self._hadoop, self._settings, self._jar = hadoop, settings or {}, jar
        self._starting = threading.Lock()
        self._jvm: Jvm | None = None
        self._systems: dict[str, Any] = {}
        self._idle_pipes: list[Pipe] = []

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return HadoopStore, self._arguments

    @property
    def jvm(self) -> Jvm:
        with self._starting:
            self._jvm = self._jvm or Jvm(self._hadoop, self._jar or py4j_jar())
            return self._jvm

    @cached_property
    def configuration(self) -> Any:
        return self.jvm.configuration(self._settings)

    @asking_hadoop()
    def version(self) -> str:
        return self.jvm[".util.VersionInfo"].getVersion()

    def close(self) -> None:
        """End the JVM. A later call starts another."""
        while self._idle_pipes:
            self._idle_pipes.pop().close()
        if self._jvm:
            self._jvm.close()
        self._jvm, self._systems = None, {}
        vars(self).pop("configuration", None)

    # Reading

    def files(self, pattern: str, others: Sequence[str] = ()) -> list[ListedFile]:
        with asking_hadoop():
            found = [file for match in self._matches(pattern) for file in self._below(*match)]
        for other in others:
            with suppress(HadoopError), asking_hadoop():  # a user may be allowed to list only the table
                found += [ListedFile(uri, 0) for uri, _ in self._matches(other)]
        return sorted(found)

    def _matches(self, pattern: str) -> Iterator[Found]:
        """Hadoop's own globber would enter hidden folders, which may be unreadable, and fail on a name with a colon."""
        root = root_of(pattern)
        for path in self.jvm[".fs.GlobExpander"].expand(pattern.removeprefix(root)).toArray():
            yield from self._matches_under(root, [name for name in path.split("/") if name])

    def _matches_under(self, folder: str, names: Sequence[str]) -> Iterator[Found]:
        if not names:
            yield from ((folder, status) for status in self._ask("getFileStatus", folder))
        elif not re.search(r"[*?[{]", re.sub(r"\\.", "", names[0])):
            yield from self._matches_under(folder + re.sub(r"\\(.)", r"\1", f"/{names[0]}"), names[1:])
        elif any(status.isDirectory() for status in self._ask("getFileStatus", folder)):
            glob = self.jvm[".fs.GlobPattern"](names[0])
            for uri, status in self._children(folder):
                if glob.matches(uri.removeprefix(f"{folder}/").rstrip("/")):
                    if len(names) == 1:
                        yield uri, status
                    elif not uri.endswith("/") and status.isDirectory():
                        yield from self._matches_under(uri, names[1:])

    def _below(self, uri: str, status: Any) -> Iterator[ListedFile]:
        if uri.endswith("/"):
            yield ListedFile(uri, 0)
        elif status.isDirectory():
            for child in self._children(uri):
                yield from self._below(*child)
        else:
            yield ListedFile(uri, status.getLen(), str(status.getModificationTime()))

    def _children(self, folder: str) -> Iterator[Found]:
        """What is in a folder. A hidden subfolder's URI ends in a slash, which tells callers not to enter it."""
        for statuses in self._ask("listStatus", folder):
            for status in map(statuses.__getitem__, range(len(statuses))):
                name = status.getPath().getName()
                yield f"{folder}/{name}" + "/" * (not is_data_file(f"{name}/") and status.isDirectory()), status

    def _ask(self, method: str, uri: str) -> list[Any]:
        """Call a method of the file system on a path. The list holds its result, or is empty for a missing path."""
        try:
            return [getattr(self._system(uri), method)(self._path(uri))]
        except Py4JJavaError as error:
            if error.java_exception.getClass().getName() != "java.io.FileNotFoundException":
                raise
            return []

    @contextmanager
    def open(self, uri: str) -> Iterator[ReadRange]:
        with _reading(uri):
            stream = self._system(uri).open(self._path(uri))
        try:
            yield partial(self._read, uri, stream)
        finally:
            with suppress(HadoopError), asking_hadoop():
                stream.close()

    def _read(self, uri: str, stream: Any, start: int, length: int) -> bytes:
        with _reading(uri):
            try:
                pipe = self._idle_pipes.pop()
            except IndexError:
                pipe = Pipe(self.jvm)
            try:
                data = pipe.read(stream, start, length)
            except BaseException:
                pipe.close()
                raise
        self._idle_pipes.append(pipe)
        return data

    @asking_hadoop()
    def qualified(self, path: str) -> str:
        """`path` as a URI. As for `hadoop fs`, it is on the default file system, and in the user's home if relative."""
        if "://" in path:
            return path
        home = self.jvm[".fs.FileSystem"].get(self.configuration).getHomeDirectory().toString()
        home = re.sub(r"^(\w+):/(?!/)", r"\1:///", home)
        return root_of(home) + path if path.startswith("/") else f"{home}/{path}"

    @asking_hadoop()
    def names(self, folder: str) -> list[str] | None:
        """What is in a folder, or a file's own name; None if there is neither."""
        listed = self._ask("listStatus", folder)
        return [status.getPath().getName() for status in listed[0]] if listed else None

    # Writing

    @asking_hadoop()
    def make_private_folder(self, uri: str) -> None:
        """Make a folder with mode 700, which also masks any ACL that it inherits."""
        self._system(uri).mkdirs(self._path(uri))
        self._system(uri).setPermission(self._path(uri), self.jvm[".fs.permission.FsPermission"]("700"))

    @asking_hadoop()
    def put(self, content: Path | bytes, uri: str) -> None:
        """Make a new file, and the folders above it."""
        is_path = isinstance(content, Path)
        kind = "java.io.FileInputStream" if is_path else "java.io.ByteArrayInputStream"
        source = self.jvm[kind](str(content) if is_path else content)
        self.jvm[".io.IOUtils"].copyBytes(source, self._system(uri).create(self._path(uri), False), 1 << 20, True)

    @asking_hadoop()
    def rename(self, uri: str, target: str) -> None:
        if not self._system(uri).rename(self._path(uri), self._path(target)):
            raise HadoopError(f"Hadoop could not rename {uri} to {target}.")

    @asking_hadoop()
    def remove(self, uri: str, recursive: bool = True) -> None:
        """Delete a path for good, without the trash. It need not exist."""
        if not self._system(uri).delete(self._path(uri), recursive) and self._ask("getFileStatus", uri):
            raise HadoopError(f"Hadoop could not remove {uri}.")

    def _path(self, uri: str) -> Any:
        return self.jvm[".fs.Path"](f"{uri}/" if uri == root_of(uri) else uri)

    def _system(self, uri: str) -> Any:
        if (root := root_of(uri)) not in self._systems:
            self._systems[root] = self._path(root).getFileSystem(self.configuration)
        return self._systems[root]


def _reading(uri: str) -> Any:
    return asking_hadoop(InputError, f"Cannot read {without_values(uri)}. ")
