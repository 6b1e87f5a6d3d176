"""Writing a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anonlib.errors import OutputError

PREFIX = ".spsv-"  # of the private folders that hold what is not yet published


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Report a full disk, and the like, as an error for the user."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror or error}.") from None


@contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A private path to write to. It becomes `target` if the block ends without an error, and is removed if not."""
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=Path(target).parent) as folder:
        draft = Path(folder, Path(target).name)
        yield draft
        draft.replace(target)
