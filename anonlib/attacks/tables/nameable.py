"""Which values of the original a report may name: only those that many people share."""

import numpy as np

from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import spell

CROWD = 20  # no value, rule or share is reported for fewer people
MOST_VALUES = 16


def common_values(population: Population, position: int, most: int | None = MOST_VALUES) -> dict[int, str]:
    """The codes and spelling of a column's commonest values, most common first."""
    if position not in population.listed:
        return {}
    codes, counts = np.unique(population.original.records[:, position], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    common = codes[order[counts[order] >= CROWD]]
    return dict(zip(common.tolist(), spell(population.columns[position], common), strict=True))
