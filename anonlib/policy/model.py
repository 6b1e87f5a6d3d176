"""A validated policy, as plain picklable data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from anonlib.errors import PolicyError
from anonlib.policy.domain import Domain, Grid, fold
from anonlib.policy.hierarchy import Hierarchy
from anonlib.table.settings import InputSettings

ROW_RULES = ("merge", "first", "last", "random")
DOMAIN_KEYS = ("range", "step", "values", "hierarchy", "other", "blank", "REPLACE", "bottom_coded", "top_coded")


@dataclass(frozen=True)
class Column:
    """One `[columns.NAME]` table; docs/policy.md explains each key."""

    name: str
    role: str = "other"
    domain: Domain | None = None
    hierarchy: Hierarchy | None = None  # its paths are in the order of the domain's codes
    blank: bool = False  # missing is an outcome of the noise, with the code `domain.size`
    epsilons: tuple[float, ...] = ()  # one ε, or one per level of `Policy.epsilon_by`; empty without noise
    sensitivity: float | None = None  # in the column's own units
    mechanism: str = "laplace"
    weight: float = 1.0
    treat: str | None = None
    length: int | None = None  # truncate
    group: str | None = None  # slice
    level: int | None = None  # generalise
    sets: tuple[tuple[str, tuple[float, float, float, float]], ...] = ()  # fuzzy: label and trapezoid
    days: int | None = None  # shift
    # Not in the repr, which labels an aggregate's noise:
    from_data: bool = field(default=False, repr=False)  # REPLACE: the domain was read from the data
    bottom_coded: bool = field(default=False, repr=False)  # the range's low end is written as standing for all below
    top_coded: bool = field(default=False, repr=False)

    @property
    def epsilon(self) -> float | None:
        """The largest declared ε of this column, or None without noise."""
        return max(self.epsilons, default=None)

    @property
    def keeps_values(self) -> bool:
        """Whether its treatment leaves values of its own domain, if perhaps in other rows."""
        return self.treat in (None, "keep", "slice")

    @property
    def is_ordered(self) -> bool:
        """Whether it is released as numbers or dates along its range."""
        return isinstance(self.domain, Grid) and self.keeps_values


@dataclass(frozen=True)
class Budget:
    epsilon: float
    delta: float
    ledger: Path
    ledger_is_named: bool = True  # otherwise it follows from the policy's file name


@dataclass(frozen=True)
class Policy:
    columns: tuple[Column, ...]
    input: InputSettings = field(default_factory=InputSettings)
    rows_per_person: int | None = None  # None gives each person one row
    epsilon_by: str | None = None  # the kept column whose categories are the privacy levels
    slice_rows: int = 10
    budget: Budget | None = None
    document: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # self-contained, as JSON
    rows: str = "merge"  # how a person's rows become one, or which of them are kept: one of `ROW_RULES`
    files: tuple[Path, ...] = field(default=(), compare=False)  # its own, its hierarchies' and its ledger's
    is_manifest: bool = field(default=False, compare=False)  # read from one, and so without its budget

    @staticmethod
    def load(source: "PolicyLike") -> "Policy":
        """Read a policy from a TOML file, a release's manifest, or a dict of either's shape."""
        from anonlib.policy.loading import load

        return source if isinstance(source, Policy) else load(source)

    @property
    def id(self) -> Column | None:
        """The column that names the person; without one, each row is a person."""
        return next(iter(self.with_role("id")), None)

    @property
    def has_noise(self) -> bool:
        return any(column.epsilons for column in self.columns)

    @property
    def domains_from_data(self) -> list[str]:
        return [column.name for column in self.columns if column.from_data]

    def without_noise(self) -> "Policy":
        """The policy as k-anonymity reads it. An `other` column that relies on its ε becomes a quasi-identifier."""
        exposed = {column.name for column in self.with_role("other") if column.epsilons}
        columns = tuple(replace(c, role="quasi") if c.name in exposed else c for c in self.columns)
        entries = self.document.get("columns", {})
        entries = {name: entry | {"role": "quasi"} if name in exposed else entry for name, entry in entries.items()}
        return replace(self, columns=columns, document={**self.document, "columns": entries})

    def domains_of(self, names: Collection[str]) -> "Policy":
        """These columns alone, with no more than their roles and domains in the `document`."""
        entries = {
            name: {key: value for key, value in entry.items() if key in DOMAIN_KEYS or key == "role"}
            for name, entry in self.document["columns"].items()
            if name in names
        }
        columns = tuple(column for column in self.columns if column.name in names)
        return Policy(columns, document={"version": self.document["version"], "columns": entries})

    def with_role(self, *roles: str) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.role in roles)

    def column(self, name: str) -> Column:
        """The column that a user means by `name`."""
        found = [c for c in self.columns if c.name == name] or [c for c in self.columns if fold(c.name) == fold(name)]
        if not found:
            listed = ", ".join(f'"{column.name}"' for column in self.columns)
            raise PolicyError(f'The policy has no column "{name}". It lists {listed}.')
        return found[0]

    def named(self, names: "Names") -> list[Column]:
        """The columns in `names`, each of which is one name or several with commas between."""
        listed = {column.name for column in self.columns}
        words = [names] if isinstance(names, str) else map(str, names or ())
        return [self.column(name) for word in words for name in ([word] if word in listed else word.split(","))]


Names = str | Sequence[str]
PolicyLike = Policy | str | PathLike[str] | Mapping[str, Any]
