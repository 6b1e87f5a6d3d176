"""One column of a draft."""

from dataclasses import dataclass, field

from anonlib.schema import Domain


@dataclass
class Entry:
    name: str
    role: str
    domain: Domain
    blank: bool
    notes: list[str] = field(default_factory=list)  # comments
    markers: frozenset[str] = frozenset()  # what [input] missing must list for this column to be read
    length: int | None = None  # truncated to so many characters, instead of noised
    is_code: bool = False  # hierarchical codes: a longer common prefix means closer values
    is_public: bool = False  # its domain owes nothing to the data
    is_shifted: bool = False  # a date of a linked table, which is released without its domain
    bottom_coded: bool = False
    top_coded: bool = False


class LeftOut(Exception):
    """A column is not to be released. The message says why, and holds none of its values.

    It is given in parts, so that an `Argument` among them is spelled only when the reason is shown.
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))


class Ambiguous(Exception):
    """A column cannot be read without the [input] key `setting`."""

    def __init__(self, name: str, place: str, setting: str) -> None:
        super().__init__(setting)
        self.name, self.place, self.setting = name, place, setting
