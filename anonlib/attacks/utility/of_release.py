"""What a release is still good for, and what each of its columns gives away."""

from dataclasses import asdict
from typing import Any

import numpy as np

from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.tables.cells import NoisedCells, ReleasedCells
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import missing_code
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import metrics
from anonlib.records.manifest_parts import treatment

MOST_ROWS = 200_000
MOST_TEST_ROWS = 10_000


def information_loss(release: ParsedRelease, population: Population) -> float:
    """The weighted mean loss of the quasi-identifiers and of the sensitive columns that were changed, from 0 to 1."""
    losses = {i: _loss(release, population, i) for i in population.quasi + population.secrets}
    counted = [i for i, loss in losses.items() if loss or i in population.quasi]
    return float(np.average([losses[i] for i in counted], weights=[c.weight for c in population.pick(counted)]))


def _loss(release: ParsedRelease, population: Population, position: int) -> float:
    return release.declared[position].loss(population.original.rows[:, position], np.random.default_rng(0))


def measure(context: AttackContext) -> dict[str, Any]:
    population, release, rng = context.population, context.release, context.rng
    listed = population.listed
    filled = np.array([release.literal[i].guess(rng) for i in listed]).T
    real, released = (
        table[rng.permutation(len(table))[:MOST_ROWS]] for table in (population.original.rows[:, listed], filled)
    )
    return {
        "information_loss": information_loss(release, population),
        "distance": asdict(metrics.distances(real, released, population.pick(listed))),
        "model": _model(context, filled),
    }


def _model(context: AttackContext, filled: np.ndarray) -> dict[str, Any] | None:
    """Scores for predicting the first sensitive column, from the release and, for reference, from the original."""
    population, listed = context.population, context.population.listed
    secret = next((i for i in population.secrets if i in listed), None)
    if secret is None:
        return None
    original, target = population.original, listed.index(secret)
    if population.control:
        test, trained = (
            population.control.records[:MOST_TEST_ROWS],
            {"release": filled, "original": original.rows[:, listed]},
        )
    else:
        tested = context.targets.typical[: original.people // 5]
        test, others = context.targets.codes[tested], ~np.isin(original.person, context.targets.person[tested])
        theirs = _likeliest_rows(context, tested, secret, filled[:, target])
        trained = {"release": np.delete(filled, theirs, axis=0), "original": original.rows[others][:, listed]}
    columns = population.pick(listed)
    scores = {
        name: metrics.model_scores(rows, test[:, listed], columns, target, context.rng)
        for name, rows in trained.items()
    }
    return {
        "column": columns[target].name,
        "tested_on": "the control" if population.control else "people whose likeliest rows were held out",
        **{name: asdict(score) for name, score in scores.items()},
    }


def _likeliest_rows(context: AttackContext, tested: np.ndarray, secret: int, released: np.ndarray) -> np.ndarray:
    """For each tested target, a row of their class, with their secret if it has one. At least half the rows remain."""
    match, width = context.matches[-1], missing_code(context.population.columns[secret]) + 1
    keys = match.classes.of_rows * width + released
    order = np.argsort(keys)
    best = match.links.best[tested]
    last = np.searchsorted(keys[order], (best + 1) * width) - 1
    places = np.minimum(np.searchsorted(keys[order], best * width + context.targets.codes[tested, secret]), last)
    return order[np.unique(places)][: len(keys) // 2]


def columns(context: AttackContext, before: ParsedRelease, has_manifest: bool) -> list[dict[str, Any]]:
    """For each column: what was done to it, and the bits that it tells about a person before and after."""
    population, entries = context.population, []
    for i, cells in enumerate(context.release.declared):
        prior = np.sort(population.original.rows[:, i])
        entries.append(
            {
                "name": cells.column.name,
                "role": "unlisted" if i in population.unlisted and cells.column.role != "id" else cells.column.role,
                "known": i in population.known,
                "done": _what_was_done(cells, "" if has_manifest else " (says the policy)"),
                "loss": _loss(context.release, population, i),
                "bits_before": before.literal[i].bits(prior, context.rng),
                "bits": cells.bits(prior, context.rng),
            }
        )
    return entries


def _what_was_done(cells: ReleasedCells, source: str) -> str:
    """A column's protection in words. Noise, slicing and shifts do not show in cells, so they cite `source`."""
    column = cells.column
    vague = cells.is_vague[cells.of_rows].mean()
    if isinstance(cells, NoisedCells):
        return f"{column.mechanism} noise, ε = {max(mechanism.epsilon for mechanism in cells.mechanisms):.3g}{source}"
    if column.treat in ("slice", "shift"):
        return treatment(column) + source
    if vague and column.treat in ("truncate", "generalise", "fuzzy"):
        return treatment(column)
    if not vague:
        return "exact values"
    hidden = cells.hidden.mean()
    shares = {"generalised": vague - hidden, "suppressed": hidden}
    return ", ".join(f"{how} in {share:.1%} of rows" for how, share in shares.items() if share > 0)
