"""A validated policy, as plain picklable data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from anonlib.errors import PolicyError
from anonlib.policy.column import DOMAIN_KEYS, Column, parse_column
from anonlib.policy.domain import Categories, Grid, fold
from anonlib.policy.input_settings import InputSettings
from anonlib.policy.loading import DOMAIN_DELTA, DOMAIN_EPSILON, SLICE_ROWS, Budget, read_fields
from anonlib.policy.never import Rule, order_within, rules_within
from anonlib.policy.section import Section

# The keys of a column that a REPLACE mark covers. They were read from the raw data, so a private command learns only
# the column's kind from them (number, date or category), and chooses the domain again with noise.
CHOSEN_KEYS = ("range", "step", "values", "hierarchy", "other", "prefixes", "blank", "REPLACE")


@dataclass(frozen=True)
class Policy:
    columns: tuple[Column, ...]
    input: InputSettings = field(default_factory=InputSettings)
    rows_per_person: int | None = None  # None gives each person one row
    epsilon_by: str | None = None  # the kept column whose categories are the privacy levels
    slice_rows: int = SLICE_ROWS
    budget: Budget | None = None
    document: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # as a manifest holds it
    rows: str = "merge"  # how a person's rows become one, or which of them are kept: one of `ROW_RULES`
    files: tuple[Path, ...] = field(default=(), compare=False)  # the policy, hierarchy and ledger files
    is_manifest: bool = field(default=False, compare=False)  # read from a manifest, so it has no budget
    visit_number: str | None = None  # the column of dates by which `release` numbers each person's rows
    never: tuple[Rule, ...] = ()  # the rows that `synth` must not make
    order: tuple[tuple[str, ...], ...] = ()  # chains of columns whose values never fall within a synthetic row
    domain_epsilon: float = DOMAIN_EPSILON  # what `release` spends on choosing the domains marked REPLACE
    domain_delta: float = DOMAIN_DELTA

    @staticmethod
    def load(source: "PolicyLike") -> "Policy":
        """Read a policy from a TOML file, a release's manifest, a dict of either's shape, or a draft."""
        if isinstance(source, Draft):
            return source.as_policy()
        return source if isinstance(source, Policy) else Policy(**read_fields(source))

    @property
    def id(self) -> Column | None:
        """The column that names the person; without one, each row is a person."""
        return next(iter(self.with_role("id")), None)

    @property
    def survey_weight(self) -> Column | None:
        """The column that says how many people of the population each row stands for."""
        return next(iter(self.with_role("survey_weight")), None)

    @property
    def levels(self) -> tuple[str, ...]:
        """The privacy levels of `epsilon_by`."""
        domain = self.column(self.epsilon_by).domain if self.epsilon_by is not None else None
        return domain.values if isinstance(domain, Categories) else ()

    @property
    def has_noise(self) -> bool:
        return any(column.epsilons for column in self.columns)

    @property
    def domains_from_data(self) -> list[str]:
        return [column.name for column in self.columns if column.from_data]

    def without_noise(self) -> "Policy":
        """The policy as k-anonymity reads it.

        An `other` column that only noise protects becomes a quasi-identifier, and `kanon_step` replaces `step`.
        """
        exposed = {column.name for column in self.with_role("other") if column.epsilons}
        columns = tuple(_at_kanon_step(replace(c, role="quasi") if c.name in exposed else c) for c in self.columns)
        entries = self.document.get("columns", {})
        entries = {name: entry | {"role": "quasi"} if name in exposed else entry for name, entry in entries.items()}
        for column in columns:
            if column.kanon_step and isinstance(column.domain, Grid) and column.name in entries:
                kept = {key: value for key, value in entries[column.name].items() if key != "hierarchy"}
                entries[column.name] = kept | {"step": float(column.domain.step)}
        return replace(self, columns=columns, document={**self.document, "columns": entries})

    def without_survey_weight(self) -> "Policy":
        return self.with_domains({self.survey_weight.name: None}) if self.survey_weight else self

    def with_domains(self, domains: Mapping[str, Mapping[str, Any] | None]) -> "Policy":
        """The policy with new domain keys for each column in `domains`. A column that maps to None is dropped."""
        entries, columns = dict(self.document["columns"]), {column.name: column for column in self.columns}
        for name, domain in domains.items():
            if domain is None:
                del entries[name], columns[name]
            else:
                unchanged = {key: value for key, value in entries[name].items() if key not in CHOSEN_KEYS}
                entries[name] = unchanged | dict(domain)
                section = Section(f'The policy, column "{name}"', entries[name])
                columns[name] = parse_column(name, section, Path(), self.input, self.levels)
        kept = tuple(columns.values())
        return replace(
            self,
            columns=kept,
            never=rules_within(self.never, kept),
            order=order_within(self.order, kept),
            document={**self.document, "columns": entries},
        )

    def domains_of(self, names: Collection[str]) -> "Policy":
        """A policy of these columns only, whose `document` holds just their roles and domains."""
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
        """The column called `name`. If no name matches exactly, letter case and outer spaces are ignored."""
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


def _at_kanon_step(column: Column) -> Column:
    if not column.kanon_step or not isinstance(grid := column.domain, Grid):
        return column
    step = min(max(Decimal(str(column.kanon_step)).normalize(), grid.step), grid.high - grid.low)
    return replace(column, domain=replace(grid, step=step), hierarchy=None)


@runtime_checkable
class Draft(Protocol):
    """What `anonlib.init` returns."""

    def as_policy(self) -> Policy: ...


Names = str | Sequence[str]
PolicyLike = Policy | Draft | str | PathLike[str] | Mapping[str, Any]
