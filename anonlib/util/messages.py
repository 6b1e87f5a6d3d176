"""Messages to the user. They quote names from input files, so terminal control characters are made harmless."""

import logging
import sys
from contextlib import suppress
from decimal import Decimal
from typing import TextIO

from anonlib.errors import printable

log = logging.getLogger("anonlib")


def say(text: str) -> None:
    """A line on standard error."""
    write_stderr(printable(text) + "\n")


def write_stderr(text: str, stream: TextIO | None = None) -> None:
    """Write to standard error, unless it is closed or full. `print` would fall back on stdout, into the result."""
    if (stream := stream or sys.stderr) is not None:
        with suppress(OSError):
            stream.write(text)
            stream.flush()


def two_digits(number: float) -> str:
    """`number` to two significant digits, with no exponent."""
    return f"{Decimal(f'{number:.2g}'):,f}"
