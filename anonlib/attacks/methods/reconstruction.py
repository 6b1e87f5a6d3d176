"""Reconstruction (Majeed and Hwang, V-D).

The attacker links a person to a class, takes one of its rows, and fills in its ranges and sets. They succeed if that
gives the person's whole record, quasi-identifiers and sensitive values. The filling uses the release alone: the
synthetic table was learnt from these very people, so it would earn successes against any release.

The paper's own figure, `recovered`, fills in from the synthetic table and asks only that the record is somewhere among
the results. Nobody can tell which of those are real, or whose, so it is reported but is no risk.
"""

from collections.abc import Iterator
from typing import Any

from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.result import Trial
from anonlib.attacks.tables.records import cell_hashes, occurrences, row_hashes


def trials(context: AttackContext) -> Iterator[Trial]:
    whole = context.population.quasi + context.population.secrets
    records, rows = row_hashes(context.targets.codes, whole), row_hashes(context.filled, whole)[context.shown]
    for match in context.matches:
        in_classes = rows + cell_hashes(match.classes.of_rows[context.shown], len(whole))
        right = occurrences(records + cell_hashes(match.links.best, len(whole)), in_classes) / match.sizes
        for group in context.targets.groups:
            yield group.trial(match.how, right[group.chosen])


def details(context: AttackContext) -> dict[str, Any]:
    return {"recovered": float(context.recovered.mean())}
