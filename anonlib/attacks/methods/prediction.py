"""Prediction from classes with no diversity (Majeed and Hwang, V-E).

The attacker answers only where all rows of the target's class agree, and succeeds if that answer is right.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anonlib.attacks.attacker.attack_context import AttackContext, about
from anonlib.attacks.methods.inference import LEAST_ROOM
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.records import share


def trials(context: AttackContext) -> Iterator[Trial]:
    for secret, match, d_risk in context.guesses():
        for group in context.targets.groups_for(secret):
            yield group.trial(about(context, secret, match), d_risk[group.chosen] == 1, LEAST_ROOM)


def details(context: AttackContext) -> dict[str, Any]:
    """Coverage and accuracy, which Majeed and Hwang's Table 6 gives as one figure."""
    match, typical = context.matches[0], context.targets.typical
    classes, by_column = match.classes, []
    for secret in context.secrets():
        values = context.rebuilt[:, secret]
        is_uniform = np.bincount(classes.of_rows, values != values[classes.example][classes.of_rows]) == 0
        answered = typical[is_uniform[match.links.best[typical]]]
        right = context.sharing(match, secret, context.targets.codes[:, secret]) == 1
        by_column.append(
            {
                "column": context.population.columns[secret].name,
                "classes": len(is_uniform),
                "zero_diverse_classes": int(is_uniform.sum()),
                "coverage": len(answered) / len(typical),
                "accuracy": share(right[answered]),
            }
        )
    return {"columns": by_column}
