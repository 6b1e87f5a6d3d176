"""What `init` asks when a table leaves something open. Each question carries its answers as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anonlib.drafting.options import Options
from anonlib.errors import InputError
from anonlib.util.arguments import Argument

_ID, _NO_ID = Argument("id"), Argument("no_id", True)
# For each [input] key that a column may need: what its cells look like, and the label of each value of the key.
_SPELLINGS = {
    "decimal": (
        "numbers such as 1,234 whose mark may start decimals or thousands",
        {".": "A point starts the decimals", ",": "A comma starts the decimals"},
    ),
    "date_format": (
        "dates that may have the day or the month first",
        {"%d/%m/%Y": "The day comes first", "%m/%d/%Y": "The month comes first"},
    ),
}


@dataclass(frozen=True)
class Choice:
    """One answer to a `Question`."""

    label: str
    arguments: Mapping[str, Any]  # keywords of `anonlib.init`, which replace any of the same name in the last call


class Question(InputError):
    """`init` cannot go on without an answer. Call it again with the `arguments` of one of the `choices`.

    `question` names no flag or keyword. The error's message adds those, and neither holds a cell's value.
    """

    def __init__(self, question: str, advice: str, choices: Sequence[Choice]) -> None:
        super().__init__(question, advice, choices)
        self.question, self.choices = question, tuple(choices)

    def __str__(self) -> str:
        return str(InputError(f"{self.question} {self.args[1]}"))


class Ambiguous(Exception):
    """A column cannot be read without the [input] key `setting`. The user is asked if later rows do not settle it."""

    def __init__(self, place: str, setting: str) -> None:
        super().__init__(setting)
        self.place, self.setting = place, setting


def whose_rows(doubt: str, candidates: Sequence[str]) -> Question:
    advice = f"Name the column that says so with {_ID}, or give {_NO_ID} to count each row as a person."
    choices = [Choice(f'"{name}" says whose each row is', {"id": name, "no_id": False}) for name in candidates]
    choices.append(Choice("Each row is a different person", {"id": None, "no_id": True}))
    return Question(f"{doubt} Whose is each row?", advice, choices)


def whose_linked_rows(doubt: str, candidates: Sequence[str]) -> Question:
    advice = f"Give that column's name in one of the tables with {_ID}."
    choices = [Choice(f'"{name}" names the person', {"id": name}) for name in candidates]
    return Question(f"{doubt} Which column names the person?", advice, choices)


def which_weight(candidates: Sequence[str]) -> Question:
    quoted = [f'"{name}"' for name in candidates]
    if len(quoted) == 1:
        doubt = f"{quoted[0]} may be a survey weight, which says how many people each row stands for. Is it one?"
    else:
        doubt = f"{', '.join(quoted[:-1])} and {quoted[-1]} may be survey weights. Which one should weight the figures?"
    advice = f"Name the weight with {Argument('weight')}, or give {Argument('no_weight', True)} for unweighted figures."
    choices = [Choice(f'"{name}" is the survey weight', {"weight": name, "no_weight": False}) for name in candidates]
    choices.append(Choice("No column is a survey weight", {"weight": None, "no_weight": True}))
    return Question(doubt, advice, choices)


def is_header(table: str, names: Sequence[str]) -> Question:
    advice = (
        f"Name its {len(names)} columns in order, as in {Argument('columns', ['age', 'sex', 'city'])}. "
        "If the row is a header, give its own names."
    )
    numbered = [f"Column {place}" for place in range(1, len(names) + 1)]
    choices = [
        Choice("The first row names the columns", {"columns": list(names)}),
        Choice("The first row is data, so number the columns", {"columns": numbered}),
    ]
    return Question(f"The first row of {table} looks like a person's values. Is it a header?", advice, choices)


def how_spelled(place: str, name: str, setting: str) -> Question:
    """The question about a column's decimal mark or date order."""
    what, labels = _SPELLINGS[setting]
    first, second = (Argument(setting, value) for value in labels)
    choices = [Choice(label, {setting: value}) for value, label in labels.items()]
    return Question(f'{place}: column "{name}" holds {what}. Which is it?', f"Give {first} or {second}", choices)


def odd_cells(place: str, name: str, what: str, cells: Sequence[str], options: Options) -> Question:
    """The question about `cells` that would stop a release of a column of `what`, and are too rare to print."""
    advice = (
        f"Correct such cells, or give the text of each with {Argument('missing')}, "
        f"or drop the column with {Argument('leave_out', [name])}."
    )
    choices = [
        Choice("Read such cells as missing", {"missing": [*options.input.get("missing", ()), *cells]}),
        Choice(f'Leave out "{name}"', {"leave_out": [*options.leave_out, name]}),
    ]
    question = f'{place}: column "{name}" holds {what}, but this cell is something else. Does it mean "missing"?'
    return Question(question, advice, choices)
