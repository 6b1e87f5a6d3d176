"""Text for the person who runs SP-SV. It quotes names from their files, which must not drive their terminal."""

import logging
import sys
from contextlib import suppress

from anonlib.errors import printable

log = logging.getLogger("anonlib")


def say(text: str) -> None:
    """A line on standard error."""
    write_stderr(printable(text) + "\n")


def write_stderr(text: str) -> None:
    """Nothing happens if it is closed or full. `print` would fall back on standard output, and so into the result."""
    if sys.stderr is not None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()
