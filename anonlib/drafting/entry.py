"""One column of a draft."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum

from anonlib.policy import Domain


class Origin(Enum):
    """Where a domain came from. The value is the key that marks it in the policy."""

    DATA = "REPLACE"  # private commands ignore it, and choose their own
    DECLARED = "declared_public"  # read from the data, and used as it stands
    RULE = ""  # owes nothing to the data


@dataclass
class Entry:
    name: str
    role: str
    domain: Domain
    blank: bool
    reason: str = ""  # for the role, as a sentence
    notes: list[str] = field(default_factory=list)  # further sentences on how the column is released
    markers: frozenset[str] = frozenset()  # what [input] missing must list for this column to be read
    length: int | None = None  # truncated to so many characters, instead of noised
    is_code: bool = False  # hierarchical codes: a longer common prefix means closer values
    origin: Origin = Origin.DATA
    is_shifted: bool = False  # a date of a linked table, which is released without its domain
    kanon_step: Decimal | None = None  # the coarser step at which `kanon` releases a column that has noise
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

    def __init__(self, place: str, setting: str) -> None:
        super().__init__(setting)
        self.place, self.setting = place, setting
