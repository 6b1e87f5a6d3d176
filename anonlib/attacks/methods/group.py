"""Group privacy (Majeed and Hwang, V-B): what a release shows of the groups that quasi-identifiers form.

It concerns groups and not individuals, so it is reported but is no part of the verdict.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from anonlib.attacks.attacker import closeness
from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.result import Trial
from anonlib.attacks.tables import nameable
from anonlib.schema import Categories

SUPER_MAJOR, MAJOR = 0.5, 0.05  # a value's least share of the people


def trials(context: AttackContext) -> Iterator[Trial]:
    tables = [group for size in (1, 2) for group in combinations(context.population.quasi, size)]
    yield closeness.trial(context, "sizes of groups", tables)


def details(context: AttackContext) -> dict[str, Any]:
    """Majeed and Hwang's Table 3: each dominant value, and whether the attacker's tables give it the same status."""
    population, dominant = context.population, []
    for i in population.quasi:
        if not isinstance(population.columns[i].domain, Categories):
            continue
        for code, label in nameable.common_values(population, i).items():
            people, synthetic, release = (
                float(np.mean(table[:, i] == code))
                for table in (population.original.records, context.background.table, context.rebuilt)
            )
            if people >= MAJOR:
                dominant.append(
                    {
                        "column": population.columns[i].name,
                        "value": label,
                        "status": _status(people),
                        "people": people,
                        "found_in_synthetic": _status(synthetic) == _status(people),
                        "found_in_release": _status(release) == _status(people),
                    }
                )
    return {"dominant": dominant}


def _status(share: float) -> str:
    return "super-major" if share >= SUPER_MAJOR else "major" if share >= MAJOR else "minor"
