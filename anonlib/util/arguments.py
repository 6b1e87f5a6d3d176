"""How a message names an argument: as a flag on the command line, and as a keyword in Python.

A message holds `Argument("key_file")` where the name belongs. Finished text is never searched for flags, so a
column or a path that looks like one is left alone. Flags are the default; each Python function asks for keywords.
"""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_FLAGS = {"bins": "bin", "roles": "role"}  # where the flag is not simply the keyword with hyphens


@dataclass(frozen=True)
class Argument:
    """A keyword, and perhaps a value for it. It is spelled when it is turned into text."""

    name: str
    value: str | int | list[str] | None = None

    def __str__(self) -> str:
        return (_spelling.get() or as_flag)(self)

    @property
    def literal(self) -> str:
        """The value as Python source; empty if there is none."""
        if self.value is None:
            return ""
        return repr(self.value) if isinstance(self.value, int) else json.dumps(self.value)


Spelling = Callable[[Argument], str]
_spelling: ContextVar[Spelling | None] = ContextVar("spelling", default=None)


def as_flag(argument: Argument) -> str:
    flag, value = "--" + _FLAGS.get(argument.name, argument.name).replace("_", "-"), argument.value
    if value is None or value is True:
        return flag
    return f"{flag} {','.join(value) if isinstance(value, list) else value}"


def as_keyword(argument: Argument) -> str:
    return f"{argument.name}={argument.literal}"


def command_line(name: str, inputs: Sequence[str], **arguments: object) -> str:
    """An `spsv` command to paste into a shell, where every path stays one word and no flag."""

    def plain(word: str) -> str:
        return f"./{word}" if word.startswith("-") and word != "-" else word

    flags = [word for key, value in arguments.items() for word in (as_flag(Argument(key)), plain(str(value)))]
    return shlex.join(["spsv", name, *flags, *map(plain, inputs)])


@contextmanager
def naming(spelling: Spelling, force: bool = False) -> Iterator[None]:
    """Spell arguments this way in the calling thread, within a block or a decorated function.

    The outermost choice wins unless `force` is set, so a command that calls a Python function still names flags.
    """
    token = _spelling.set(spelling if force else _spelling.get() or spelling)
    try:
        yield
    finally:
        _spelling.reset(token)
