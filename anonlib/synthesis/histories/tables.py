"""The linked tables as their policies describe them: which one holds the people, and what is made of each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

from anonlib import domains
from anonlib.engine.job import Executor
from anonlib.errors import PolicyError
from anonlib.io.readers import Source
from anonlib.policy import Column, Names, Policy, PolicyLike
from anonlib.policy.domain import fold
from anonlib.privacy.keys import Keys
from anonlib.records.fields import in_input_order
from anonlib.synthesis import description
from anonlib.synthesis.axes import MAX_COLUMNS, Axis, axes_of
from anonlib.synthesis.run import TAIL_STEPS
from anonlib.typed import FilePath
from anonlib.util.arguments import Argument

Policies = Mapping[str, PolicyLike] | FilePath  # by the name of their table, or the folder with each NAME.toml

# A date that `release` would shift has no range. It gets a marked one, which tells `anonlib.domains` only its kind.
ANY_DATE = {"range": ["1900-01-01", "2100-01-01"], "REPLACE": True}


@dataclass(frozen=True)
class Table:
    name: str
    policy: Policy  # with the id, the key of its rows if it has one, and the columns that have a domain
    is_people: bool
    left_out: tuple[str, ...]  # the columns that have no domain
    header: tuple[str, ...] = ()  # in the order of the input, once that is open

    @classmethod
    def of(cls, name: str, policy: Policy, is_people: bool) -> Self:
        entries = dict(policy.document["columns"])
        for column in policy.columns:
            if column.treat == "shift":
                entries[column.name] = {"role": column.role, **ANY_DATE}
            elif (
                column.scope == f"{name}.{column.name}"
            ):  # as the drafts of linked tables mark the key of a table's own rows
                entries[column.name] = {"role": "other", "treat": "pseudonym", "scope": column.scope}
        rules = {key: value for key, value in description.used(policy).document.items() if key == "synth"}
        dated = Policy.load({"version": policy.document["version"], "columns": entries, **rules})
        keys = [column for column in dated.columns if column.scope == f"{name}.{column.name}"]
        used = description.used(replace(dated, input=policy.input, rows=policy.rows))
        listed = used.document["columns"] | {key.name: entries[key.name] for key in keys}
        most = {} if is_people else {"rows_per_person": policy.rows_per_person}
        document = {**used.document, "release": used.document["release"] | most, "columns": listed}
        used = replace(
            used, columns=(*used.columns, *keys), document=document, rows_per_person=most.get("rows_per_person")
        )
        return cls(name, used, is_people, tuple(one for one in entries if one not in listed))

    @property
    def id(self) -> Column:
        assert self.policy.id is not None
        return self.policy.id

    @property
    def columns(self) -> list[Column]:
        """Those whose values are modelled."""
        modelled = [column for column in self.policy.columns if column.domain]
        return sorted(modelled, key=lambda column: self.header.index(column.name)) if self.header else modelled

    def axes(self) -> list[Axis]:
        return axes_of(self.policy, self.columns)

    def read_from(self, sources: Sequence[Source]) -> Self:
        return replace(self, header=tuple(column.name for column in in_input_order(self.policy.columns, sources)))

    def with_domains(
        self, executor: Executor, sources: Sequence[Source], keys: Keys, allowance: domains.Allowance
    ) -> tuple[Self, domains.Chosen]:
        """The table with private domains in place of its marked ones. One with no rows may be left with only keys."""
        marked, keys = domains.marked_columns(self.policy, self.columns), keys.within("histories", self.name)
        try:
            chosen = domains.choose(
                executor,
                sources,
                self.policy,
                keys,
                marked,
                allowance,
                all_rows=not self.is_people,
                tail_steps=TAIL_STEPS,
            )
        except domains.NothingClear:
            names = [column.name for column in marked]
            chosen = domains.Chosen(self.policy.with_domains(dict.fromkeys(names)), allowance, [], {}, names)
        header = tuple(name for name in self.header if name not in chosen.left_out)
        return replace(self, policy=chosen.policy, header=header), chosen


def linked_policies(names: Sequence[str], given: object) -> dict[str, Policy]:
    """The policy of each table, from `Policies`."""
    if not names or not all(isinstance(name, str) for name in names):
        raise PolicyError("Linked tables are a dict of one table or more, each under its name.")
    if isinstance(given, str | PathLike) and Path(given).is_dir():
        given = {name: Path(given) / f"{name}.toml" for name in names}
    if not isinstance(given, Mapping):
        raise PolicyError(f"For linked tables, {Argument('policy')} is the folder with each table's NAME.toml.")
    if lacking := [name for name in names if name not in given]:
        raise PolicyError(f'There is no policy for the table "{lacking[0]}". Give one under each table\'s name.')
    return {name: Policy.load(given[name]) for name in names}


def tables_of(policies: Mapping[str, Policy]) -> list[Table]:
    """The tables in the order given. Without a table of people, a person is any id that has a row."""
    people = _table_of_people(policies)
    for name, policy in policies.items():
        if policy.id is None:
            raise PolicyError(f'The policy of "{name}" needs a column with role = "id", to say whose each row is.')
        if weight := policy.survey_weight:
            raise PolicyError(
                f'Synthetic histories cannot be weighted yet, and "{weight.name}" is a survey weight. Remove it from '
                f'the policy of "{name}", and the result describes those who were surveyed.'
            )
        if (policy.never or policy.order) and name != people:
            raise PolicyError(
                f'The rules of [synth] hold only in a table with one row a person. Remove them from that of "{name}".'
            )
    _refuse_deeper_links(policies)
    tables = [Table.of(name, policy, name == people) for name, policy in policies.items()]
    if not 0 < sum(len(table.columns) for table in tables) <= MAX_COLUMNS:
        raise PolicyError(f"The policies must give 1 to {MAX_COLUMNS} columns in all a range, values or hierarchy.")
    return tables


def _table_of_people(policies: Mapping[str, Policy]) -> str | None:
    found = [name for name, policy in policies.items() if (policy.rows_per_person or 1) == 1]
    if len(found) > 1:
        raise PolicyError(
            f'Both "{found[0]}" and "{found[1]}" have one row a person, and only one can be the table of people. In '
            "the policy of the other, set rows_per_person under [release] to the most rows of a person, 2 or more."
        )
    return next(iter(found), None)


def _refuse_deeper_links(policies: Mapping[str, Policy]) -> None:
    """A key that several tables share, besides the person's, would no longer join them."""
    keys = [(name, column) for name, policy in policies.items() for column in policy.columns if column.scope]
    holders = Counter(scope for _, scope in {(name, column.scope) for name, column in keys})
    for name, column in keys:
        if holders[column.scope] > 1 and column.role != "id" and column.scope != f"{name}.{column.name}":
            raise PolicyError(
                f'"{column.name}" ties each row of "{name}" to a row of another table, and synthetic rows can belong '
                f'only to people. Remove that column from the policy of "{name}", or leave the table out.'
            )


def outcomes_in(tables: Sequence[Table], names: Names | None) -> list[tuple[str, str]]:
    """The tables and columns that a user means by `COLUMN` or `TABLE.COLUMN`, perhaps with commas between."""
    listed = {column.name for table in tables for column in table.columns}
    words = [names] if isinstance(names, str) else map(str, names or ())
    each = [name for word in words for name in ([word] if word in listed else word.split(","))]
    return list(dict.fromkeys(_outcome_in(tables, name) for name in each))


def _outcome_in(tables: Sequence[Table], word: str) -> tuple[str, str]:
    found = [
        (table.name, column.name)
        for table in tables
        for column in table.columns
        if fold(word) in (fold(column.name), fold(f"{table.name}.{column.name}"))
    ]
    if not found:
        raise PolicyError(f'{Argument("outcome")}: no table has a column "{word}" with a range or values.')
    if len(found) > 1:
        raise PolicyError(f'{Argument("outcome")}: several tables have "{word}". Write it as {".".join(found[0])}.')
    return found[0]
