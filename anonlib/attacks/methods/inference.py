"""Inference of a sensitive value (Majeed and Hwang, V-C).

The attacker links a target to a class by the quasi-identifiers. D_risk (Eq. 6) is the share of that class that has
the target's value.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anonlib.attacks.attacker.attack_context import AttackContext, about
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.nameable import CROWD

# Floor on 1 - baseline, the excess's divisor. If nearly everyone has one value, it would magnify sampling error.
LEAST_ROOM = 0.2
EXPOSURE_RATES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)


def trials(context: AttackContext) -> Iterator[Trial]:
    for secret, match, d_risk in context.guesses():
        for group in context.targets.groups_for(secret):
            yield group.trial(about(context, secret, match), d_risk[group.chosen], LEAST_ROOM)


def details(context: AttackContext) -> dict[str, Any]:
    """The linking attack, for an attacker who holds the quasi-identifiers of some share of the people."""
    people, typical = context.population.original.people, context.targets.typical
    linking = []
    for secret in context.secrets():
        d_risk = context.sharing(context.matches[-1], secret, context.targets.codes[:, secret])
        for rate in EXPOSURE_RATES:
            exposed = d_risk[typical[: max(round(rate * people), CROWD)]]
            linking.append(
                {
                    "column": context.population.columns[secret].name,
                    "exposed": rate,
                    "d_risk": float(exposed.mean()),
                    "disclosed": rate * float(np.mean(exposed == 1)),  # share of all people whose whole class agrees
                }
            )
    return {"linking": linking}
