"""The options of an operation, each declared once: its type, default, help and check.

    @dataclass(frozen=True)
    class SynthOptions(Options):
        rows: Annotated[int | None, Option("rows to write", "N", check=Whole())] = None

A declaration gives the Python function its keyword (`anonlib.engine.functions`) and the command its flag
(`mr.cli.flags`). A field without an `Option` is for Python alone. Making the options runs every check.
"""

import math
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NamedTuple, Protocol, get_args, get_origin, get_type_hints

from anonlib.errors import PolicyError
from anonlib.util.arguments import Argument


class Check(Protocol):
    """A set of allowed values. Its text ends the sentence "--flag must be ..."."""

    def allows(self, value: Any) -> bool: ...


@dataclass(frozen=True)
class Whole:
    least: int = 1
    most: int | None = None

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, Integral):
            return False
        return self.least <= int(value) <= (math.inf if self.most is None else self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"a whole number of at least {self.least:,}"
        return f"a whole number from {self.least:,} to {self.most:,}"


@dataclass(frozen=True)
class Number:
    """A finite number. `above` and `below` exclude their bound; `least` and `most` include it."""

    above: float = -math.inf
    least: float = -math.inf
    below: float = math.inf
    most: float = math.inf

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        return self.above < float(value) < self.below and self.least <= float(value) <= self.most

    def __str__(self) -> str:
        bounds = {"above": self.above, "of at least": self.least, "below": self.below, "of at most": self.most}
        stated = [f"{words} {bound:g}" for words, bound in bounds.items() if math.isfinite(bound)]
        return f"a number {' and '.join(stated).replace('and of', 'and')}".rstrip()


@dataclass(frozen=True)
class OneOf:
    """The check of a field whose type is a `Literal`."""

    choices: tuple[str, ...]

    def allows(self, value: Any) -> bool:
        return value in self.choices

    def __str__(self) -> str:
        return " or ".join(f'"{choice}"' for choice in self.choices)


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    check: Check | None = None
    short: str | None = None  # a second, one-letter flag, such as "-k"
    # How the flag's text becomes a value, where the field's type does not say. It raises ValueError with the remedy.
    parse: Callable[[str], object] | None = None
    # If this is set, the flag may be repeated, and this turns the list of its values into the option.
    gather: Callable[[list[Any]], object] | None = None


class Declared(NamedTuple):
    """A field that has an `Option`."""

    name: str
    option: Option
    types: tuple[Any, ...]  # the members of its type, if that is a union
    default: Any  # `dataclasses.MISSING` if the option is required

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def check(self) -> Check | None:
        if self.option.check is None and get_origin(self.types[0]) is Literal:
            return OneOf(get_args(self.types[0]))
        return self.option.check


@dataclass(frozen=True)
class Options:
    """The base of every operation's options. A subclass adds the checks that span several of them."""

    def __post_init__(self) -> None:
        for field in declared(type(self)):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if field.check and not field.check.allows(value):
                raise PolicyError(f"{Argument(field.name)} must be {field.check}.")


def declared(kind: type[Options]) -> list[Declared]:
    """The fields of `kind` that have an `Option`: its own first, and then those that it inherits."""
    hints, found = get_type_hints(kind, include_extras=True), []
    for field in sorted(fields(kind), key=lambda field: field.name not in kind.__annotations__):
        if get_origin(hints[field.name]) is Annotated:
            hint, option = get_args(hints[field.name])
            types = (hint,) if get_origin(hint) is Literal else get_args(hint) or (hint,)
            found.append(Declared(field.name, option, types, field.default))
    return found
