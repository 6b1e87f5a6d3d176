"""Disclosure of the sensitive values' distribution (Majeed and Hwang, V-A), by one or two quasi-identifiers.

A useful release is meant to show distributions, so this is reported but is no part of the verdict.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from anonlib.attacks.attacker import closeness
from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.result import Trial
from anonlib.attacks.tables import nameable
from anonlib.attacks.utility.metrics import distances


def trials(context: AttackContext) -> Iterator[Trial]:
    groups = [group for size in (1, 2) for group in combinations(context.population.quasi, size)]
    tables = [(secret, *group) for secret in context.secrets() for group in groups]
    yield closeness.trial(context, "sensitive values, within groups", tables)


def details(context: AttackContext) -> dict[str, Any]:
    """Majeed and Hwang's Figure 8: each sensitive column in the original, the release and the synthetic table."""
    population, by_column = context.population, []
    tables = {"original": population.original.rows, "release": context.rebuilt, "synthetic": context.background.table}
    for secret in context.secrets():
        column, real = population.columns[secret], tables["original"][:, [secret]]
        values = [
            {"value": label, **{name: float(np.mean(table[:, secret] == code)) for name, table in tables.items()}}
            for code, label in nameable.common_values(population, secret).items()
        ]
        apart = {
            name: distances(real, tables[name][:, [secret]], [column]).one_way for name in ("release", "synthetic")
        }
        by_column.append({"column": column.name, "distance": apart, "values": values})
    return {"columns": by_column}
