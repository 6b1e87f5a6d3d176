"""The app's names for roles, settings and errors. Its users have never seen a flag or a keyword."""

from anonlib.errors import SpsvError, fault
from anonlib.util.arguments import Argument

ROLES = {"quasi": "Could be known", "sensitive": "Sensitive", "other": "Harmless"}
FIXED_ROLES = {"id": "Names the person", "survey_weight": "Survey weight"}
_CONTROLS = {
    "epsilon": "ε",
    "k": "k",
    "l": "the demand for different sensitive values",
    "id": "“Each person is named by”",
    "no_id": "“Each row is a person”",
    "weight": "“Survey weight”",
    "no_weight": "“No survey weight”",
    "roles": "its role",
    "leave_out": "“Left out”",
    "min_people": "“People needed to list a value”",
    "missing": "“Cells that mean missing”",
}


def as_control(argument: Argument) -> str:
    """How a message of the library names one of its keywords on the app's pages."""
    return _CONTROLS.get(argument.name) or f"“{argument.name.replace('_', ' ').capitalize()}”"


def described(error: BaseException) -> str:
    """An error as a sentence. The text of an unexpected one is left out, since it may quote the data."""
    if isinstance(error, SpsvError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Use fewer rows or columns."
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot read or write a file: {error.strerror}."
    return f"SP-SV failed with {fault(error)}."
