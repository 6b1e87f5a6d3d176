"""Errors meant for the user. A message names the place and the remedy, and never holds a cell's value."""

from anonlib.messages import printable


class SpsvError(Exception):
    """Something the user can put right; commands print the message alone and exit non-zero."""

    def __str__(self) -> str:
        return printable(super().__str__())


class PolicyError(SpsvError):
    """The policy, or an option, is invalid or does not suit the command."""


class InputError(SpsvError):
    """An input file cannot be read as the policy describes it."""


class OutputError(SpsvError):
    """The result cannot be written where it was asked for."""
