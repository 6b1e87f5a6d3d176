"""The app's names for roles, settings and errors. Its users have never seen a flag or a keyword."""

import re

from anonlib.domains import NothingClear
from anonlib.errors import SpsvError, fault
from anonlib.privacy.ledger import Overspending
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
MORE_PER_VALUE = "Choose a larger ε or fewer columns. Or, if the possible values are public, say so under Columns."
# The last sentence of these errors tells how to edit a policy file. The app has controls for that.
_REMEDIES: dict[type, str] = {
    NothingClear: MORE_PER_VALUE,
    Overspending: "Under Purpose, choose a smaller ε or true rows, or raise the study's limit.",
}


def as_control(argument: Argument) -> str:
    """How a message of the library names one of its keywords on the app's pages."""
    return _CONTROLS.get(argument.name) or f"“{argument.name.replace('_', ' ').capitalize()}”"


def has_controls(step: str) -> bool:
    """Whether a step of a report's advice can be taken in the app. The others need a command or a policy file."""
    return not re.search(r"spsv| --| = |the policy|treatment|entropy", step)


def described(error: BaseException) -> str:
    """An error as a sentence. The text of an unexpected one is left out, since it may quote the data."""
    if remedy := _REMEDIES.get(type(error)):
        return f"{str(error).rpartition('. ')[0]}. {remedy}"
    if isinstance(error, SpsvError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Use fewer rows or columns."
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot read or write a file: {error.strerror}."
    return f"SP-SV failed with {fault(error)}."
