"""Text for the person who runs SP-SV. It quotes names from their files, which must not drive their terminal."""

import logging
import re
import sys
from contextlib import suppress

log = logging.getLogger("anonlib")

# Control characters other than tab and line feed, and those that reorder the text around them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with each control character spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    """A line on standard error."""
    write_stderr(printable(text) + "\n")


def write_stderr(text: str) -> None:
    """Nothing happens if it is closed or full. `print` would fall back on standard output, and so into the result."""
    if sys.stderr is not None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()
