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
from anonlib.attacks.tables.population import MIN_PEOPLE_TO_REPORT, Population
from anonlib.policy import Categories

# The excess is divided by 1 - baseline, but by no less than this. If nearly everyone has the same sensitive value, a
# smaller divisor would magnify sampling error.
MIN_HEADROOM = 0.2
EXPOSURE_RATES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)  # shares of the people whose quasi-identifiers an attacker holds
# Noise on each target's log odds of membership. Smaller differences give no real advantage, but without the noise the
# median would split the targets by them all the same.
MEMBERSHIP_JITTER = 0.02
GENERAL_PATTERN = 0.8  # Majeed and Hwang call a value a general pattern if at least this share of people have it
RARE_SHARE = 0.05  # of the people, below which a category is rare


def _successes(match: Match) -> np.ndarray:
    """For each target, the chance that the best row is theirs, or 0 if that row does not fit them."""
    return match.links.confidence * match.fits


def reidentification(context: AttackContext) -> Iterator[Trial]:
    """Point at one row as a person's own (V-F).

    A release does not say whose row is whose. A success is therefore the chance that the attacker's best row is the
    right one, given all the rows that compete with it. The attack is also tried with rows that are merely nearest, as
    those of a perturbed copy are.
    """
    for match in context.matches:
        is_blank = np.all([cells.is_suppressed[match.classes.example] for cells in match.columns], axis=0)
        # Rows that look alike cannot be told apart, so no success is above 1 / the size of the smallest class.
        ceiling = 1 / int(match.classes.sizes[~is_blank].min(initial=context.release.rows))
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
    described = population.quasi + population.sensitive
    incomplete = np.any([records[:, i] == missing_code(population.columns[i]) for i in described], axis=0)
    categories = [i for i in population.quasi if isinstance(population.columns[i].domain, Categories)]
    shares = [occurrences(records[:, i], everyone[:, i]) / len(everyone) for i in categories]
    unusual = [own < GENERAL_PATTERN for own in shares if own.max() >= GENERAL_PATTERN]
    if not unusual:
        unusual = [own < RARE_SHARE for own in shares]
    violating = ~incomplete & np.any(unusual, axis=0)
    return {"incomplete": incomplete, "privacy_violating": violating, "non_violating": ~incomplete & ~violating}


def reidentification_details(context: AttackContext) -> dict[str, Any]:
    targets = context.targets
    success = max(map(_successes, context.matches), key=np.sum)
    sides = {"success": targets.random & targets.member, "baseline": targets.random & ~targets.member}
    parts = {}
    for name, inside in _partitions(context.population, targets.codes).items():
        is_reportable = inside[targets.random_members].sum() >= MIN_PEOPLE_TO_REPORT
        rates = {side: share(success[inside & chosen]) if is_reportable else None for side, chosen in sides.items()}
        parts[name] = {"people": share(inside[targets.random_members]), **rates}
    return {"partitions": parts, "unique": float(np.mean(context.population.twins == 0))}


def inference(context: AttackContext) -> Iterator[Trial]:
    """Guess a sensitive value from the class that the target is linked to (V-C).

    A success is D_risk (Eq. 6): the share of that class that has the target's value.
    """
    for sensitive, match, d_risk in context.guesses():
        for group in context.targets.groups_for(sensitive):
            yield group.trial(_about(context, sensitive, match), d_risk[group.chosen], MIN_HEADROOM)


def inference_details(context: AttackContext) -> dict[str, Any]:
    """The linking attack, for an attacker who holds the quasi-identifiers of some share of the people."""
    people, typical = context.population.original.people, context.targets.random_members
    linking = []
    for sensitive in context.sensitive_columns():
        d_risk = context.sharing(context.matches[-1], sensitive, context.targets.codes[:, sensitive])
        for rate in EXPOSURE_RATES:
            exposed = d_risk[typical[: max(round(rate * people), MIN_PEOPLE_TO_REPORT)]]
            linking.append(
                {
                    "column": context.population.columns[sensitive].name,
                    "exposed": rate,
                    "d_risk": float(exposed.mean()),
                    "disclosed": rate * float(np.mean(exposed == 1)),  # share of all people whose whole class agrees
                }
            )
    return {"linking": linking}


def prediction(context: AttackContext) -> Iterator[Trial]:
    """Answer only where all rows of the target's class have the same sensitive value (V-E)."""
    for sensitive, match, d_risk in context.guesses():
        for group in context.targets.groups_for(sensitive):
            yield group.trial(_about(context, sensitive, match), d_risk[group.chosen] == 1, MIN_HEADROOM)


def prediction_details(context: AttackContext) -> dict[str, Any]:
    """Coverage and accuracy, which Majeed and Hwang's Table 6 gives as one figure."""
    match, typical = context.matches[0], context.targets.random_members
    classes, by_column = match.classes, []
    for sensitive in context.sensitive_columns():
        values = context.rebuilt[:, sensitive]
        is_uniform = np.bincount(classes.of_rows, values != values[classes.example][classes.of_rows]) == 0
        answered = typical[is_uniform[match.links.best[typical]]]
        right = context.sharing(match, sensitive, context.targets.codes[:, sensitive]) == 1
        by_column.append(
            {
                "column": context.population.columns[sensitive].name,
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
    whole = context.population.quasi + context.population.sensitive
    records, rows = (
        row_hashes(context.targets.codes, whole),
        row_hashes(context.release.filled, whole)[context.shows_quasi],
    )
    for match in context.matches:
        in_classes = rows + cell_hashes(match.classes.of_rows[context.shows_quasi], len(whole))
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
            # The few unique people of a dense table lie close together, so the same stray rows make them all likelier.
            # They are then no independent sample, and this trial would find leaks in pure noise.
            if not group.is_small:
                evidence = group.residuals_of(match.links.presence) + context.rng.normal(
                    0, MEMBERSHIP_JITTER, len(group.chosen)
                )
                yield group.trial(_phrase("by likelihood", match.how), evidence > np.median(evidence))


def membership_details(context: AttackContext) -> dict[str, Any]:
    targets, fits = context.targets, context.matches[-1].fits
    return {
        "members_with_a_row_that_fits": share(fits[targets.random_members]),
        "outsiders_with_a_row_that_fits": share(fits[targets.random & ~targets.member]),
    }


def _about(context: AttackContext, sensitive: int, match: Match) -> str:
    return _phrase(f"guessing {context.population.columns[sensitive].name}", match.how)


def _phrase(*parts: str) -> str:
    """A trial's label: the non-empty `parts`, joined by commas."""
    return ", ".join(filter(None, parts))
