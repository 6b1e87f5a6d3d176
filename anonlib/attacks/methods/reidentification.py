"""Re-identification (Majeed and Hwang, V-F): pointing at one row as a person's own.

A release does not say whose row is whose. A success is therefore the chance that the attacker's best row is the right
one, given all the rows that compete with it, and in the figures by partition it counts only if that row is true of
the person. The attack is also tried with rows that are merely nearest, as those of a perturbed copy are.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anonlib.attacks import uniqueness
from anonlib.attacks.attacker.attack_context import AttackContext, Match, phrase
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.nameable import CROWD
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import missing_code, occurrences, share
from anonlib.schema import Categories

GENERAL_PATTERN = 0.8  # Majeed and Hwang call a value a general pattern if at least this share of people have it
RARE = 0.05
SAMPLE, LEAST_SAMPLE = 0.01, 300


def successes(match: Match) -> np.ndarray:
    return match.links.confidence * match.fits


def trials(context: AttackContext) -> Iterator[Trial]:
    for match in context.matches:
        is_blank = np.all([cells.hidden[match.classes.example] for cells in match.columns], axis=0)
        ceiling = 1 / int(match.classes.sizes[~is_blank].min(initial=context.release.rows))  # rows that look alike
        for group in context.targets.groups:
            for how, success in (
                ("by a row that fits", successes(match)),
                ("by the nearest row", match.links.confidence),
            ):
                yield replace(group.trial(phrase(how, match.how), success[group.chosen]), ceiling=ceiling)


def partitions(population: Population, records: np.ndarray) -> dict[str, np.ndarray]:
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


def details(context: AttackContext) -> dict[str, Any]:
    targets = context.targets
    success = max(map(successes, context.matches), key=np.sum)
    sides = {"success": targets.random & targets.member, "baseline": targets.random & ~targets.member}
    parts = {}
    for name, inside in partitions(context.population, targets.codes).items():
        is_crowd = inside[targets.typical].sum() >= CROWD
        rates = {side: share(success[inside & chosen]) if is_crowd else None for side, chosen in sides.items()}
        parts[name] = {"people": share(inside[targets.typical]), **rates}
    return {"partitions": parts, "uniqueness": _uniqueness(context)}


def _uniqueness(context: AttackContext) -> dict[str, Any]:
    """How well someone with a small sample can tell who is unique, and so which of their matches to trust."""
    population, targets = context.population, context.targets
    quasi = [i for i in population.quasi if i in population.listed]
    records, typical = population.original.records, targets.typical
    size = min(max(round(SAMPLE * len(records)), LEAST_SAMPLE), len(records) // 2)
    sample = context.rng.choice(len(records), size, replace=False)
    model = uniqueness.fit(records[sample][:, quasi], population.pick(quasi), context.rng)
    judged = typical[~np.isin(targets.person[typical], sample)]
    scores, is_alone = model.uniqueness(targets.codes[judged][:, quasi], len(records)), targets.twins[judged] == 0
    return {
        "sample": size,
        "unique": share(is_alone),
        "predicted": share(scores),
        "auc": uniqueness.auc(scores, is_alone),
    }
