"""Membership inference: is this person in the release?

The attacker says yes if some row could be the person's, or if the release makes them likelier than most targets. The
risk is the true positive rate minus the false positive rate (Yeom et al. 2018).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anonlib.attacks.attacker.attack_context import AttackContext, phrase
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.records import share

# In log odds. Smaller differences give no real advantage, but the median would split the targets by them all the same.
JITTER = 0.02


def trials(context: AttackContext) -> Iterator[Trial]:
    for match in context.matches:
        for group in context.targets.groups:
            yield group.trial(phrase("by a row that fits", match.how), match.fits[group.chosen])
            # The few who stand out in a dense table lie close together, and the same stray rows make them all likelier.
            # They are then no independent sample, and this rule would find leaks in pure noise.
            if not group.is_small:
                surprise = group.surprise(match.links.presence) + context.rng.normal(0, JITTER, len(group.chosen))
                yield group.trial(phrase("by likelihood", match.how), surprise > np.median(surprise))


def details(context: AttackContext) -> dict[str, Any]:
    targets, fits = context.targets, context.matches[-1].fits
    return {
        "members_with_a_row_that_fits": share(fits[targets.typical]),
        "outsiders_with_a_row_that_fits": share(fits[targets.random & ~targets.member]),
    }
