"""HDFS, and whatever else `hadoop fs` reaches. Each call starts a JVM, so each does as much as it can."""

import io
import os
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from anonlib.errors import InputError, SpsvError
from anonlib.io.readers.folders import without_values
from anonlib.util.threads import in_parallel
from mr.stores.remote import HEAD_BYTES, ListedFile

QUICK_START = "-XX:TieredStopAtLevel=1"
READ_THROUGH_BYTES = 128 << 20  # reading past a file of this size costs less than another JVM
FILES_PER_CALL = 500
JVMS = 4  # at a time
LISTED = re.compile(r"([-dl])\S{9,10}\s+\S+\s+.*?\s(\d+) (\d{4}-\d\d-\d\d \d\d:\d\d) (.+)")
PRIVATE = ("-D", "fs.permissions.umask-mode=077")


class HadoopError(SpsvError):
    """A `hadoop` command failed."""


def find_hadoop() -> list[str]:
    """The user's own `hadoop`, where mrjob looks for it; else the one that `make hadoop-up` links beside Python."""
    homes = [os.environ.get(f"HADOOP_{name}") for name in ("PREFIX", "HOME", "INSTALL")]
    others = [path for name, path in sorted(os.environ.items()) if re.fullmatch("HADOOP_.*_HOME", name)]
    folders = [*(f"{home}/bin" for home in homes if home), *os.get_exec_path(), *(f"{home}/bin" for home in others)]
    found = shutil.which("hadoop", path=os.pathsep.join([*folders, str(Path(sys.executable).parent)]))
    if not found:
        raise HadoopError(
            "There is no `hadoop` command. Put yours on PATH or set HADOOP_HOME; `make hadoop-up` starts a small one."
        )
    return [found]


def start(command: Sequence[str], **streams: Any) -> subprocess.Popen[bytes]:
    """Start a Hadoop client. Ctrl-C does not reach it, so that the driver can still use it to clean up."""
    options = f"{QUICK_START} {os.environ.get('HADOOP_CLIENT_OPTS', '')}"
    environment = os.environ | {"HADOOP_CLIENT_OPTS": options, "HADOOP_ROOT_LOGGER": "INFO,console"}
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True, **streams)
    except OSError as error:
        raise HadoopError(f"Cannot run {command[0]}: {error.strerror}.") from None


def run(command: Sequence[str], harmless: str | None = None) -> str:
    """Run a Hadoop client, and return its output. A failure is ignored if every error line contains `harmless`."""
    with start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output, log = process.communicate()
        except BaseException:
            process.kill()
            raise
    if process.returncode and (grave := [line for line in complaints(log) if not harmless or harmless not in line]):
        raise HadoopError(f"Hadoop says: {grave[-1]}")
    return output.decode()


def complaints(log: bytes) -> list[str]:
    """The lines of a client's log that say what went wrong."""
    lines = [line for line in log.decode(errors="replace").splitlines() if line.strip() and not line[0].isspace()]
    own = [line for line in lines if re.match(r"-?\w+: ", line)]
    return own or lines[-1:] or ["nothing"]


def literal(uri: str) -> str:
    """`uri` as a glob that matches only itself."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", uri)


@dataclass(frozen=True)
class HadoopStore:
    command: Sequence[str]  # such as ["hadoop", "fs"]

    def call(self, *arguments: str) -> str:
        return run([*self.command, *arguments])

    def listing(self, pattern: str, *flags: str, others: Sequence[str] = ()) -> list[tuple[str, int | None, str]]:
        """The URI of each match, its size, which is None for a folder, and the minute of its last change."""
        lines = run([*self.command, "-ls", *flags, pattern, *others], harmless="No such file").splitlines()
        root = "/".join(pattern.split("/")[:3])
        found = filter(None, map(LISTED.fullmatch, lines))
        return [(m[4] if "://" in m[4] else root + m[4], None if m[1] == "d" else int(m[2]), m[3]) for m in found]

    def files(self, pattern: str, others: Sequence[str] = ()) -> list[ListedFile]:
        depth = len([name for name in pattern.split("/")[3:] if name])
        listed = self.listing(pattern, "-R", others=others)
        return sorted(
            ListedFile(uri, size, "/".join(uri.split("/")[3 + depth :]), time)
            for uri, size, time in listed
            if size is not None
        )

    def open(self, uri: str) -> BinaryIO:
        return self.cat(literal(uri))

    def cat(self, *patterns: str) -> BinaryIO:
        return io.BufferedReader(_Output([*self.command, "-cat", *patterns]), 1 << 20)

    def heads(self, entries: Sequence[ListedFile]) -> list[bytes]:
        found: dict[ListedFile, bytes] = {}
        if sum(entry.size for entry in entries[:-1]) > READ_THROUGH_BYTES:
            for heads in in_parallel(self._copied_heads, _namesakes_apart(entries), JVMS):
                found |= heads
        rest = [entry for entry in entries if entry not in found]
        found.update(zip(rest, chain.from_iterable(in_parallel(self._read_heads, _batches(rest), JVMS)), strict=True))
        return [found[entry] for entry in entries]

    def _copied_heads(self, entries: Sequence[ListedFile]) -> dict[ListedFile, bytes]:
        """The heads that one JVM gets, of any number of files. An older Hadoop, whose `cp` has no -t, gets none.

        `hadoop fs` cannot read a part of a file. So it copies them all under a limit on the size of a file, at which
        each copy fails and leaves its head behind. That must happen on a worker thread, so the queue must not fill.
        """
        limited = ["sh", "-c", f'ulimit -f {HEAD_BYTES // 512} && exec "$@"', "sh", *self.command]
        tops = dict.fromkeys(literal(entry.top) for entry in entries)
        heads = {}
        with tempfile.TemporaryDirectory(prefix="spsv-") as folder:
            with suppress(HadoopError):
                run([*limited, "-cp", "-d", "-t", "8", "-q", str(2**20), *tops, f"file://{literal(folder)}"])
            for entry in entries:
                with suppress(OSError), Path(folder, posixpath.basename(entry.top), entry.below).open("rb") as copy:
                    heads[entry] = copy.read(HEAD_BYTES)
        return {entry: head for entry, head in heads.items() if len(head) == min(entry.size, HEAD_BYTES)}

    def _read_heads(self, entries: Sequence[ListedFile]) -> list[bytes]:
        heads, rest = [], 0
        with self.cat(*(literal(entry.uri) for entry in entries)) as stream:
            for entry in entries:
                stream.read(rest)
                heads.append(stream.read(min(entry.size, HEAD_BYTES)))
                rest = entry.size - len(heads[-1])
        return heads

    def put(self, paths: Sequence[Path], folder: str, private: bool = False) -> None:
        """Copy local files or folders into `folder`, which is made if need be."""
        command = [*(PRIVATE if private else ()), "-put", "-d", *(path.absolute().as_uri() for path in paths)]
        try:
            self.call(*command, f"{literal(folder)}/")
        except HadoopError as error:
            if "No such file" not in str(error):
                raise
            self.call("-mkdir", "-p", folder)
            self.call(*command, f"{literal(folder)}/")

    def remove(self, *uris: str) -> None:
        self.call("-rm", "-R", "-f", "-skipTrash", *map(literal, uris))


def _namesakes_apart(entries: Sequence[ListedFile]) -> list[list[ListedFile]]:
    """Batches for one `cp` each, with no name twice in a batch, because `cp` copies everything into one folder."""
    calls: dict[tuple[int, int], list[ListedFile]] = defaultdict(list)
    namesakes: dict[str, dict[str, int]] = defaultdict(dict)
    places: dict[str, int] = {}
    for entry in entries:
        same_name = namesakes[posixpath.basename(entry.top)]
        turn = same_name.setdefault(entry.top, len(same_name))
        calls[turn, places.setdefault(entry.top, len(places)) // FILES_PER_CALL].append(entry)
    return list(calls.values())


def _batches(entries: Sequence[ListedFile]) -> Iterator[list[ListedFile]]:
    """Runs of files for one `cat` each, in which only the last may be large."""
    batch: list[ListedFile] = []
    for entry in entries:
        batch.append(entry)
        if entry.size > READ_THROUGH_BYTES or len(batch) == FILES_PER_CALL:
            yield batch
            batch = []
    if batch:
        yield batch


class _Output(io.RawIOBase):
    """A command's output, which ends in an error if the command does."""

    _process: Any = None

    def __init__(self, command: Sequence[str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = start(command, stdout=subprocess.PIPE, stderr=self._log, bufsize=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._process.stdout.readinto(buffer)
        if not count and self._process.wait():
            self._log.seek(0)
            said = without_values(complaints(self._log.read())[-1])
            raise InputError(f"Cannot read a file. Hadoop says: {said}")
        return count

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.stdout.close()
            self._process.wait()
        self._log.close()
        super().close()
