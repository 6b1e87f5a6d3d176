"""Errors meant for the user. A message names the place and the remedy, and never holds a cell's value."""

import re
import traceback
from pathlib import Path

# Control characters other than tab and line feed, and those that reorder the text around them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with each control character spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class SpsvError(Exception):
    """Something the user can put right; commands print the message alone and exit non-zero."""

    def __str__(self) -> str:
        return printable(super().__str__())


class PolicyError(SpsvError):
    """The policy, or an option, is invalid or does not suit the command."""


class InputError(SpsvError):
    """An input file cannot be read as the policy describes it."""


class JobError(SpsvError):
    """A subclass of a job asks for something that its runners cannot do, or uses a stage in the wrong place."""


class OutputError(SpsvError):
    """The result cannot be written where it was asked for."""


class SparkError(SpsvError):
    """Spark could not run a job."""


def fault(error: BaseException) -> str:
    """The kind and place of an error that nobody expected, without its text."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{type(error).__name__} at {' > '.join(f'{Path(frame.filename).name}:{frame.lineno}' for frame in frames)}"
