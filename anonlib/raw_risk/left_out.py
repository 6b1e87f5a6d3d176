"""The risk in the columns that the policy leaves out. They are never released, but the raw file still holds them."""

from collections.abc import Sequence
from typing import NamedTuple

from anonlib.engine.job import Executor
from anonlib.errors import InputError
from anonlib.io.readers import Source
from anonlib.policy import Column, Policy
from anonlib.policy.domain import fold
from anonlib.raw_risk import exposure
from anonlib.raw_risk.exposure import ColumnSet
from anonlib.reports.risk import RiskGain, RiskLeftOut

IDENTIFIER_SHARE = 0.5  # of the people: a column that singles out more by itself is a plain identifier, like a name


class LeftOut(NamedTuple):
    columns: list[RiskLeftOut]  # those that expose the most people come first
    together: RiskGain  # in the quasi-identifiers and all these columns, apart from plain identifiers
    notes: list[str]  # about columns that could not be counted


def measure(
    executor: Executor, sources: Sequence[Source], policy: Policy, person: Column | None, own: RiskGain, enough: int
) -> LeftOut:
    """`own` is the exposure in the quasi-identifiers alone. `person` is the id, if anyone has several rows."""
    names, notes = _names(sources, policy)
    if not names:
        return LeftOut([], own, notes)
    quasi = policy.with_role("quasi")
    sets = [ColumnSet(with_quasi, (name,)) for name in names for with_quasi in (False, True)]
    found = exposure.count(executor, sources, quasi, person, sets, enough)
    columns: list[RiskLeftOut] = []
    for name in names:
        if name in found.unreadable:
            notes.append(f'The left-out column "{name}" was not counted, because it holds no text, numbers or dates.')
            continue
        alone, added = (found.of_set[ColumnSet(with_quasi, (name,))] for with_quasi in (False, True))
        is_identifier = alone["unique"] > IDENTIFIER_SHARE * found.people
        columns.append({"name": name, "is_identifier": is_identifier, "alone": alone, "added": added})
    columns.sort(key=lambda column: (-column["added"]["unique"], -column["added"]["over_limit"]))

    # With a name among them, everyone would be unique, and the figure would say nothing about the other columns.
    rest = [column for column in columns if not column["is_identifier"]]
    together = rest[0]["added"] if rest else own
    if len(rest) > 1 and together["unique"] < found.people:
        whole = ColumnSet(True, tuple(column["name"] for column in rest))
        together = exposure.count(executor, sources, quasi, person, [whole], enough).of_set[whole]
    return LeftOut(columns, together, notes)


def _names(sources: Sequence[Source], policy: Policy) -> tuple[list[str], list[str]]:
    """The columns that the policy does not list and every input can give; and a note on each of the others."""
    unlisted: dict[str, str] = {}
    for source in sources:
        taken = {place for column in policy.columns for place in source.find(column.name)}
        unlisted |= {fold(name): name for place, name in enumerate(source.names) if name and place not in taken}
    names, notes = [], []
    for name in unlisted.values():
        try:
            for source in sources:
                source.locate([name])
        except InputError as error:
            notes.append(f'The left-out column "{name}" was not counted. {error}')
        else:
            names.append(name)
    return names, notes
