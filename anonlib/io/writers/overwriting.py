"""No output replaces anything that the run reads, under whatever name, link or redirection it comes."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from anonlib.errors import InputError, OutputError
from anonlib.io.readers import files

STDOUT = "Standard output"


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
                with suppress(InputError):  # the reader will say it
                    yield from _sources(files.expand([name]))


def _identity(place: Any) -> tuple[int, int] | None:
    """(device, inode), which all names of a file share. None if it is not an existing regular file."""
    stream = sys.stdout if place is STDOUT else sys.stdin if place == "-" else None
    try:
        status = os.fstat(stream.fileno()) if stream else Path(place).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
