"""The five attacks on individuals. Each yields trials, and has details that the report gives beside its risk.

All but membership come from Majeed and Hwang, whose sections the docstrings name.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anonlib.attacks.attacker.context import AttackContext, Match
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.codes import cell_hashes, missing_code, occurrences, row_hashes, share
from anonlib.attacks.tables.population import NAMEABLE, Population
from anonlib.policy import Categories

# Floor on 1 - baseline, the excess's divisor. If nearly everyone has one value, it would magnify sampling error.
LEAST_ROOM = 0.2
EXPOSURE_RATES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)
# In log odds. Smaller differences give no real advantage, but the median would split the targets by them all the same.
JITTER = 0.02
GENERAL_PATTERN = 0.8  # Majeed and Hwang call a value a general pattern if at least this share of people have it
RARE = 0.05


def _successes(match: Match) -> np.ndarray:
    return match.links.confidence * match.fits


def reidentification(context: AttackContext) -> Iterator[Trial]:
    """Point at one row as a person's own (V-F).

    A release does not say whose row is whose. A success is therefore the chance that the attacker's best row is the
    right one, given all the rows that compete with it. The attack is also tried with rows that are merely nearest, as
    those of a perturbed copy are.
    """
    for match in context.matches:
        is_blank = np.all([cells.hidden[match.classes.example] for cells in match.columns], axis=0)
        ceiling = 1 / int(match.classes.sizes[~is_blank].min(initial=context.release.rows))  # rows that look alike
        repeats = context.release.repeats  # each copy of a person's row is their own
        for group in context.targets.groups:
            for how, success in (
                ("by a row that fits", _successes(match)),
                ("by the nearest row", match.links.confidence),
            ):
                trial = group.trial(_phrase(how, match.how), (repeats * success[group.chosen]).clip(0, 1))
                yield replace(trial, ceiling=min(1, repeats * ceiling))


def _partitions(population: Population, records: np.ndarray) -> dict[str, np.ndarray]:
    """A mask over `records` for each of Majeed and Hwang's three partitions of a table.

    A complete record is privacy-violating if it departs from a general pattern or, in a table with no such pattern,
    has a rare category.
    """
    everyone = population.original.records
    described = population.quasi + population.secrets
    incomplete = np.any([records[:, i] == missing_code(population.columns[i]) for i in described], axis=0)
    categories = [i for i in population.quasi if isinstance(population.columns[i].domain, Categories)]
    shares = [occurrences(records[:, i], everyone[:, i]) / len(everyone) for i in categories]
    unusual = [own < GENERAL_PATTERN for own in shares if own.max() >= GENERAL_PATTERN] or [
        own < RARE for own in shares
    ]
    violating = ~incomplete & np.any(unusual, axis=0)
    return {"incomplete": incomplete, "privacy_violating": violating, "non_violating": ~incomplete & ~violating}


def reidentification_details(context: AttackContext) -> dict[str, Any]:
    targets = context.targets
    success = max(map(_successes, context.matches), key=np.sum)
    sides = {"success": targets.random & targets.member, "baseline": targets.random & ~targets.member}
    parts = {}
    for name, inside in _partitions(context.population, targets.codes).items():
        is_crowd = inside[targets.typical].sum() >= NAMEABLE
        rates = {side: share(success[inside & chosen]) if is_crowd else None for side, chosen in sides.items()}
        parts[name] = {"people": share(inside[targets.typical]), **rates}
    return {"partitions": parts, "unique": float(np.mean(context.population.twins == 0))}


def inference(context: AttackContext) -> Iterator[Trial]:
    """Guess a sensitive value from the class that the target is linked to (V-C).

    A success is D_risk (Eq. 6): the share of that class that has the target's value.
    """
    for secret, match, d_risk in context.guesses():
        for group in context.targets.groups_for(secret):
            yield group.trial(_about(context, secret, match), d_risk[group.chosen], LEAST_ROOM)


def inference_details(context: AttackContext) -> dict[str, Any]:
    """The linking attack, for an attacker who holds the quasi-identifiers of some share of the people."""
    people, typical = context.population.original.people, context.targets.typical
    linking = []
    for secret in context.secrets():
        d_risk = context.sharing(context.matches[-1], secret, context.targets.codes[:, secret])
        for rate in EXPOSURE_RATES:
            exposed = d_risk[typical[: max(round(rate * people), NAMEABLE)]]
            linking.append(
                {
                    "column": context.population.columns[secret].name,
                    "exposed": rate,
                    "d_risk": float(exposed.mean()),
                    "disclosed": rate * float(np.mean(exposed == 1)),  # share of all people whose whole class agrees
                }
            )
    return {"linking": linking}


def prediction(context: AttackContext) -> Iterator[Trial]:
    """Answer only where all rows of the target's class have the same sensitive value (V-E)."""
    for secret, match, d_risk in context.guesses():
        for group in context.targets.groups_for(secret):
            yield group.trial(_about(context, secret, match), d_risk[group.chosen] == 1, LEAST_ROOM)


def prediction_details(context: AttackContext) -> dict[str, Any]:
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


def reconstruction(context: AttackContext) -> Iterator[Trial]:
    """Take a row of the target's class, fill in its ranges and sets, and get their whole record (V-D).

    The filling uses the release alone. The synthetic table was learnt from these very people, so it would earn
    successes against any release.
    """
    whole = context.population.quasi + context.population.secrets
    records, rows = row_hashes(context.targets.codes, whole), row_hashes(context.release.filled, whole)[context.shown]
    for match in context.matches:
        in_classes = rows + cell_hashes(match.classes.of_rows[context.shown], len(whole))
        right = occurrences(records + cell_hashes(match.links.best, len(whole)), in_classes) / match.sizes
        for group in context.targets.groups:
            yield group.trial(match.how, right[group.chosen])


def reconstruction_details(context: AttackContext) -> dict[str, Any]:
    """The paper's own figure: the records that turn up anywhere when the synthetic table fills in the release.

    Nobody can tell which of those are real, or whose, so it is no risk.
    """
    return {"recovered": float(context.recovered.mean())}


def membership(context: AttackContext) -> Iterator[Trial]:
    """Say that a person is in the release if a row could be theirs, or if it makes them likelier than most targets.

    The risk is the true positive rate minus the false positive rate (Yeom et al. 2018).
    """
    for match in context.matches:
        for group in context.targets.groups:
            yield group.trial(_phrase("by a row that fits", match.how), match.fits[group.chosen])
            # The few who stand out in a dense table lie close together, and the same stray rows make them all likelier.
            # They are then no independent sample, and this rule would find leaks in pure noise.
            if not group.is_small:
                surprise = group.surprise(match.links.presence) + context.rng.normal(0, JITTER, len(group.chosen))
                yield group.trial(_phrase("by likelihood", match.how), surprise > np.median(surprise))


def membership_details(context: AttackContext) -> dict[str, Any]:
    targets, fits = context.targets, context.matches[-1].fits
    return {
        "members_with_a_row_that_fits": share(fits[targets.typical]),
        "outsiders_with_a_row_that_fits": share(fits[targets.random & ~targets.member]),
    }


def _about(context: AttackContext, secret: int, match: Match) -> str:
    return _phrase(f"guessing {context.population.columns[secret].name}", match.how)


def _phrase(*parts: str) -> str:
    """A trial's label: the non-empty `parts`, joined by commas."""
    return ", ".join(filter(None, parts))
