"""What is asked of every class, as objects that the search can use. What no grouping could meet is refused first."""

from dataclasses import dataclass

import numpy as np

from anonlib.anonymity.layout import KanonRows, Layout
from anonlib.anonymity.sampling import Findings
from anonlib.anonymity.search.criteria import Closeness, Criterion, Distinct, Entropy, Members, People
from anonlib.errors import InputError
from anonlib.privacy.criteria import EMPTY_VALUE, PrivacyCriteria
from anonlib.util.grouping import group_by_hash
from anonlib.util.matching import smallest_maximum_matching
from anonlib.util.ragged import distinct


class Unattainable(InputError):
    """No grouping of this table meets the criteria."""


@dataclass
class Demands:
    k: int
    criteria: list[Criterion]  # `People` first
    values: list[np.ndarray]  # only with entropy or t: each sensitive column's values in the whole table, in order

    def sensitive_codes(self, layout: Layout, rows: KanonRows) -> np.ndarray:
        """The small codes that the criteria read, as [column, row]."""
        if len(self.criteria) == 1:
            return np.empty((0, len(rows)), np.int64)
        columns = layout.sensitive_values(rows)
        if self.values:
            return np.array([np.searchsorted(*pair) for pair in zip(self.values, columns, strict=True)])
        # l alone needs no list of the table's values. Codes then differ from call to call, but 0 always means empty.
        codes = np.array([np.searchsorted(np.unique(column), column) for column in columns])
        return (codes + 1) * (np.array(columns) != EMPTY_VALUE)


def attainable_demands(layout: Layout, criteria: PrivacyCriteria, found: Findings) -> Demands:
    """Raises `Unattainable` unless the whole table, as one class, meets the criteria.

    Classes that meet a criterion still do when merged. So if the whole table fails, every grouping of it fails.
    The whole table always meets t.
    """
    k, sample = criteria.k or 1, found.sample
    person = np.arange(len(sample), dtype=np.uint64) if sample.person is None else sample.person
    if (people := len(distinct(person))) < k:
        what = "people" if layout.policy.id else "rows"
        raise Unattainable(f"The table holds {people:,} {what}, so no class can hold k = {k:,}. Lower k, or add data.")
    demanded: list[Criterion] = [People(k)]
    sensitive = zip(layout.sensitive.values(), layout.sensitive_values(sample), strict=True)
    for number, (field, values) in enumerate(sensitive):
        column, asked = field.column, criteria.of_column(field.column.name)
        empty = int(np.searchsorted(found.values[number], EMPTY_VALUE)) if found.values else 0  # its code
        if "l" in asked:
            if (most := _greatest_l(values, person)) < asked["l"]:
                raise Unattainable(
                    f'l = {asked["l"]} cannot be met: in column "{column.name}", the whole table has only {most} '
                    f"different values{' from different people' if layout.policy.id else ''}. "
                    "Empty cells do not count. Lower l, or give it for some columns only."
                )
            demanded.append(Distinct(number, asked["l"], empty))
        if "entropy" in asked:
            entropy = Entropy(number, asked["entropy"], values=empty, empty=empty)  # the empty cell's code comes last
            _require_entropy(entropy, column.name, found.counts[number])
            demanded.append(entropy)
        if "t" in asked:
            demanded.append(Closeness(number, asked["t"], found.counts[number] / found.rows, column.is_ordered))
    return Demands(k, demanded, found.values)


def _greatest_l(values: np.ndarray, person: np.ndarray) -> int:
    """The most distinct values that different people can supply."""
    is_value = values != EMPTY_VALUE
    if not is_value.any():
        return 0
    values, person = values[is_value].astype(np.uint64), person[is_value]
    edges = group_by_hash(values, person).examples  # each pair once, and in random order
    value_numbers, person_numbers = (np.unique(ends[edges], return_inverse=True)[1] for ends in (values, person))
    return smallest_maximum_matching(np.zeros(len(edges), np.int64), value_numbers, person_numbers)


def _require_entropy(criterion: Entropy, name: str, counts: np.ndarray) -> None:
    """`counts` has the rows of the whole table that hold each value."""
    codes = np.tile(np.arange(len(counts)), (criterion.column + 1, 1))
    whole_table = Members(np.zeros(len(counts), int), 1, counts, None, codes)
    if criterion.shortfall(whole_table).any():
        most = np.floor(1000 * criterion.measure(whole_table)[0]) / 1000  # rounded down, so that it can be asked for
        raise Unattainable(
            f'entropy = {criterion.least:g} cannot be met: in column "{name}", the whole table has only {abs(most):g}. '
            "Lower it."
        )
