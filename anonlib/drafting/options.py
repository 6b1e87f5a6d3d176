"""The options of `anonlib.init`, `draft` and `spsv init`."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from anonlib.errors import PolicyError
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument, naming
from anonlib.util.options import Number, OneOf, Option, Whole
from anonlib.util.options import Options as BaseOptions

SAFE_HARBOR = "safe-harbor"
PRESETS = (SAFE_HARBOR,)
ROLES = ("quasi", "sensitive", "other")  # those that `roles` can give; the id and the weight have options of their own
# The options that go into the policy's [input], in the order in which they are written.
INPUT_KEYS = (
    *("columns", "missing", "amounts", "delimiter", "quote", "escape", "encoding"),
    *("decimal", "date_format", "skip_lines", "header_rows", "sheet"),
)
_LISTS = ("only", "leave_out", "columns", "missing", "amounts")
_EXCLUSIVE = (("epsilon", "no_noise"), ("id", "no_id"), ("weight", "no_weight"))


def as_option(argument: Argument) -> str:
    """How a message names an option to someone who calls `draft`."""
    return f"Options({argument.name}={argument.literal or '...'})"


def _parse_names(text: str) -> list[str]:
    """Names between commas. A name that holds a comma stands in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def _parse_role(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")
    if not name:
        raise ValueError("write the column, = and its role, as in Income=sensitive")
    return name, role.strip()


def _concatenate(lists: list[list[str]]) -> list[str]:
    return list(chain.from_iterable(lists))


@dataclass(frozen=True)
class Options(BaseOptions):
    """What the user can tell the drafter. An option that takes a list also takes a single text."""

    # The keys of the policy's [input], as one mapping. The options from `columns` on are merged into it.
    input: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    output: Annotated[FilePath | None, Option("write the policy to this new file", "F.toml")] = None
    only: Annotated[
        Sequence[str], Option("consider only these columns, the id and the weight", "A,B", parse=_parse_names)
    ] = ()
    leave_out: Annotated[
        Sequence[str], Option("do not release these columns", "A,B", parse=_parse_names, gather=_concatenate)
    ] = ()
    roles: Annotated[
        Mapping[str, str] | None,
        Option(
            "quasi, sensitive or other; this also puts back a column that would be left out",
            "COLUMN=ROLE",
            parse=_parse_role,
            gather=dict,
        ),
    ] = None
    id: Annotated[str | None, Option("the column that says whose each row is (default: a guess)", "COLUMN")] = None
    no_id: Annotated[bool, Option("count each row as a person")] = False
    weight: Annotated[
        str | None, Option("the survey weight: how many people each row stands for (default: a guess)", "COLUMN")
    ] = None
    no_weight: Annotated[bool, Option("no column is a survey weight")] = False
    epsilon: Annotated[
        float | None, Option("shared by all columns (default: 1 each, at most 8 in all)", "E", Number(least=0.001))
    ] = None
    no_noise: Annotated[bool, Option("write no epsilon: for kanon only, or plain Safe Harbor")] = False
    public_domains: Annotated[bool, Option("declare that the ranges and lists in the draft are public")] = False
    min_people: Annotated[int, Option("list only values that at least this many people share", "N", Whole())] = 10
    preset: Annotated[
        str | None, Option("apply HIPAA's rules for places, dates and ages", SAFE_HARBOR, OneOf(PRESETS))
    ] = None
    hierarchies: Annotated[
        FilePath | None, Option("write hierarchies for numbers, dates and codes to this folder", "DIR")
    ] = None

    # The keys of [input]. `InputSettings` checks them, as it does in a policy.
    columns: Annotated[
        Sequence[str] | None, Option("the column names of a file without a header", "A,B", parse=_parse_names)
    ] = None
    missing: Annotated[
        Sequence[str] | None, Option("a cell that means missing; may be repeated", "TEXT", gather=list)
    ] = None
    amounts: Annotated[
        Sequence[str] | None,
        Option("a labelled code that is a real amount; may be repeated", "LABEL", gather=list),
    ] = None
    delimiter: Annotated[str | None, Option("the character between cells, or tab", "C")] = None
    quote: Annotated[str | None, Option("the character around cells, or none", "C")] = None
    escape: Annotated[str | None, Option("what escapes a quote, such as a backslash, or none", "C")] = None
    encoding: Annotated[str | None, Option("the file's encoding, such as cp1252", "NAME")] = None
    decimal: Annotated[str | None, Option("the decimal mark: a point or a comma", "MARK")] = None
    date_format: Annotated[str | None, Option("such as %d/%m/%Y, or excel for day numbers", "F")] = None
    skip_lines: Annotated[int | None, Option("how many lines stand above the table", "N")] = None
    header_rows: Annotated[int | None, Option("the rows of the header; the first holds the names", "N")] = None
    sheet: Annotated[str | None, Option("the sheet to read, if the file is a workbook", "NAME")] = None

    @naming(as_option)
    def __post_init__(self) -> None:
        super().__post_init__()
        for name, opposite in _EXCLUSIVE:
            if getattr(self, name) is not None and getattr(self, opposite):
                raise PolicyError(f"Give {Argument(name)} or {Argument(opposite, True)}, not both.")
        if not isinstance(self.given_roles, Mapping) or any(role not in ROLES for role in self.given_roles.values()):
            raise PolicyError(
                f"{Argument('roles')} must give each column one of the roles {', '.join(ROLES)}. "
                f"Name the id with {Argument('id')} and a survey weight with {Argument('weight')}, "
                f"and drop a column with {Argument('leave_out')}."
            )
        for name in _LISTS:
            if (texts := getattr(self, name)) is None:
                object.__setattr__(self, name, getattr(Options, name))  # the default
            else:
                object.__setattr__(self, name, (texts,) if isinstance(texts, str) else tuple(texts))
        given = {key: value for key in INPUT_KEYS if (value := getattr(self, key)) is not None}
        object.__setattr__(self, "input", {**self.input, **given})

    @property
    def given_roles(self) -> Mapping[str, str]:
        return self.roles or {}

    @property
    def safe_harbor(self) -> bool:
        return self.preset == SAFE_HARBOR

    @property
    def output_path(self) -> Path | None:
        """The policy's file or, for linked tables, the folder of their policies."""
        return None if self.output is None else Path(self.output)

    @property
    def hierarchy_folder(self) -> Path | None:
        return None if self.hierarchies is None else Path(self.hierarchies)
