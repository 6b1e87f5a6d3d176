"""What the user asks of every class: refused early where no grouping could meet it, and else turned into criteria."""

from dataclasses import dataclass

import numpy as np

from anonlib.anonymity.layout import EMPTY, KanonRows, Layout
from anonlib.anonymity.search.criteria import Closeness, Criterion, Distinct, Entropy, Members, People
from anonlib.anonymity.survey import Findings
from anonlib.checking import matching, tally
from anonlib.errors import InputError, PolicyError
from anonlib.policy import Policy
from anonlib.privacy.criteria import PrivacyCriteria
from anonlib.util.ragged import distinct


class Unattainable(InputError):
    """No grouping of this table meets the criteria."""


@dataclass
class Demands:
    k: int
    criteria: list[Criterion]
    values: list[np.ndarray]  # for entropy and t: each sensitive column's values in the whole table, in order

    def sensitive(self, layout: Layout, rows: KanonRows) -> np.ndarray:
        """The codes that the criteria read, [column, row]."""
        if len(self.criteria) == 1:
            return np.empty((0, len(rows)), np.int64)
        columns = layout.values(rows)
        known = self.values or [np.unique(column) for column in columns]
        codes = [np.searchsorted(values, column) for values, column in zip(known, columns, strict=True)]
        # Without tallies the codes differ from call to call, so `Distinct` is told that 0 is empty.
        return np.array(codes) if self.values else (np.array(codes) + 1) * (np.array(columns) != EMPTY)


def check_policy(policy: Policy, criteria: PrivacyCriteria) -> None:
    if criteria.k is None:
        raise PolicyError("k must be a whole number, 1 or above.")
    if not policy.with_role("quasi"):
        raise PolicyError('No column forms classes. Give at least one role = "quasi" in the policy.')


def settle(layout: Layout, criteria: PrivacyCriteria, found: Findings) -> Demands:
    """The criteria, once it is known that the whole table, as one class, would meet them."""
    k, sample = criteria.k or 1, found.sample
    person = np.arange(len(sample), dtype=np.uint64) if sample.person is None else sample.person
    if (people := len(distinct(person))) < k:
        what = "people" if layout.policy.id else "rows"
        raise Unattainable(f"The table holds {people:,} {what}, so no class can hold k = {k:,}. Lower k, or add data.")
    checks: list[Criterion] = [People(k)]
    for number, (field, values) in enumerate(zip(layout.sensitive.values(), layout.values(sample), strict=True)):
        column, asked = field.column, criteria.of_column(field.column.name)
        empty = int(np.searchsorted(found.values[number], EMPTY)) if found.values else 0
        if "l" in asked:
            if (most := _most_diverse(values[values != EMPTY], person[values != EMPTY])) < asked["l"]:
                raise Unattainable(
                    f'l = {asked["l"]} cannot be met: in column "{column.name}", the whole table has only {most} '
                    f"different values{' from different people' if layout.policy.id else ''}. "
                    "Empty cells do not count. Lower l, or give it for some columns only."
                )
            checks.append(Distinct(number, asked["l"], empty))
        if "entropy" in asked:
            checks.append(_entropy(number, column.name, asked["entropy"], found.counts[number], empty))
        if "t" in asked:
            checks.append(Closeness(number, asked["t"], found.counts[number] / found.rows, column.is_ordered))
    return Demands(k, checks, found.values)


def _most_diverse(values: np.ndarray, person: np.ndarray) -> int:
    if not len(values):
        return 0
    one_class = np.ones(len(values), np.uint64)
    edges = (one_class, one_class, values.astype(np.uint64), person, np.ones(len(values), np.int64))
    return matching.least_matching(tally.added(edges))


def _entropy(number: int, name: str, least: float, counts: np.ndarray, empty: int) -> Entropy:
    """The entropy criterion, or `Unattainable` if the whole table misses it: by concavity, some class then would too.

    Codes below `empty` are values.
    """
    table = Members(np.zeros(len(counts), int), 1, counts, None, np.tile(np.arange(len(counts)), (number + 1, 1)))
    criterion = Entropy(number, least, empty, empty)
    if criterion.shortfall(table).any():
        most = np.floor(1000 * criterion.measure(table)[0]) / 1000
        raise Unattainable(
            f'entropy = {least:g} cannot be met: in column "{name}", the whole table has only {abs(most):g}. Lower it.'
        )
    return criterion
