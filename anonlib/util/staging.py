"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from anonlib.errors import OutputError


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Report a full disk, and the like, as an error for the user."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror or error}.") from None


class StagingFolder:
    """A private folder from which finished files are renamed into place. Closing it removes the rest."""

    def __init__(self, parent: Path | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=".spsv-", dir=parent))

    def publish(self, name: str, target: Path) -> None:
        (self.path / name).replace(target)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A private path to write to. It becomes `target` if the block ends without an error, and is removed if not."""
    target = Path(target)
    with closing(StagingFolder(target.parent)) as folder:
        yield folder.path / target.name
        folder.publish(target.name, target)
