"""What a release is still good for, and what each of its columns gives away."""

import math
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from anonlib.attacks.attacker.attack_context import AttackContext
from anonlib.attacks.tables import nameable
from anonlib.attacks.tables.cells import NoisedCells, ReleasedCells
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import cell_hashes, missing_code, row_hashes
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import metrics, regression
from anonlib.errors import PolicyError
from anonlib.records.manifest_parts import treatment
from anonlib.releasing import signal
from anonlib.schema import Categories
from anonlib.util.arguments import Argument
from anonlib.util.ragged import distinct

MOST_ROWS = 200_000
MOST_CELLS = 10_000_000  # rows times pairs of columns, for the distances
MOST_TEST_ROWS = 10_000
SMALL_GROUP = 0.1  # of the people
CLEAR_LEAD, LEAST_LEAD_KEPT = 0.05, 0.15  # an AUC's lead over chance that matters, and the share of it that must stay


def outcome_position(population: Population, name: str | None) -> int | None:
    if name is None:
        return None
    names = {column.name: i for i, column in zip(population.listed, population.pick(population.listed), strict=True)}
    with suppress(PolicyError, KeyError):
        return names[population.policy.column(name).name]
    raise PolicyError(
        f'{Argument("outcome")} names "{name}", which is no column that the policy lists and the release has.'
    )


def information_loss(release: ParsedRelease, population: Population) -> float:
    """The weighted mean loss of the quasi-identifiers and of the sensitive columns that were changed, from 0 to 1."""
    if release.is_synthetic:
        return pair_distance(release, population)
    losses = {i: _loss(release, population, i) for i in population.quasi + population.secrets}
    counted = [i for i, loss in losses.items() if loss or i in population.quasi]
    return float(np.average([losses[i] for i in counted], weights=[c.weight for c in population.pick(counted)]))


def pair_distance(release: ParsedRelease, population: Population) -> float:
    """The two-way distance of the cells at face value. Invented rows belong to nobody, so this is their loss."""
    listed, rng = population.listed, np.random.default_rng(0)
    shown = np.array([release.literal[i].first[release.literal[i].of_rows] for i in listed]).T
    real, shown = (rng.permutation(table)[:MOST_ROWS] for table in (population.original.rows[:, listed], shown))
    return metrics.distances(real, shown, population.pick(listed)).two_way


def _loss(release: ParsedRelease, population: Population, position: int) -> float:
    return release.declared[position].loss(population.original.rows[:, position], np.random.default_rng(0))


def measure(context: AttackContext, outcome: int | None) -> dict[str, Any]:
    population, release, rng = context.population, context.release, context.rng
    listed = population.listed
    filled, most = context.filled[:, listed], min(MOST_ROWS, 2 * MOST_CELLS // len(listed) ** 2)
    real, released = (
        table[rng.permutation(len(table))[:most]] for table in (population.original.rows[:, listed], filled)
    )
    loss, model = information_loss(release, population), _model(context, filled, outcome)
    return {
        "useless": _is_useless(context, loss, model, outcome),
        "information_loss": loss,
        "distance": asdict(metrics.distances(real, released, population.pick(listed))),
        "small_groups": _small_groups(context),
        "model": model,
        "regression": None if outcome is None else regression.compare(release, population, outcome, rng),
    }


def _is_useless(context: AttackContext, loss: float, model: dict[str, Any] | None, outcome: int | None) -> bool:
    """Whether next to nothing is left of the cells, or of what predicts the outcome."""
    population, release = context.population, context.release
    noised = {i: cells for i, cells in enumerate(release.declared) if isinstance(cells, NoisedCells)}
    if model and (outcome is not None or not noised):  # under noise, estimates may work although a model does not
        before, after = (model[table]["auc"] or 0.5 for table in ("original", "release"))
        if before - max(after, 0.5) > max(CLEAR_LEAD, 2 * model["auc_margin"]) and after - 0.5 < LEAST_LEAD_KEPT * (
            before - 0.5
        ):
            return True
    if not noised:
        return 1 - loss < signal.NEXT_TO_NOTHING
    kept = [max(map(signal.kept_by, cells.mechanisms)) for cells in noised.values()]
    kept += [1 - _loss(release, population, i) for i in population.quasi if i not in noised]
    return signal.is_useless(kept, release.rows)


def _small_groups(context: AttackContext) -> list[dict[str, Any]]:
    """For each uncommon category that may be named, the share of its people who still carry it. Worst first."""
    population, groups = context.population, []
    for i in population.listed:
        cells, original = context.release.declared[i], population.original
        if not isinstance(cells.column.domain, Categories):
            continue
        size = missing_code(cells.column) + 1
        labelled = np.bincount(cells.first[cells.of_rows][~cells.is_vague[cells.of_rows]], minlength=size)
        rows, people = (np.bincount(table[:, i], minlength=size) for table in (original.rows, original.records))
        kept = np.minimum(1, labelled / np.maximum(rows, 1) * len(original.rows) / context.release.rows)
        if isinstance(cells, NoisedCells):
            kept[:-1] = np.max(
                [one.likelihood(np.arange(size - 1), np.arange(size - 1)) for one in cells.mechanisms], axis=0
            )
        groups += [
            {"column": cells.column.name, "value": label, "people": int(people[code]), "kept": float(kept[code])}
            for code, label in nameable.common_values(population, i, most=None).items()
            if people[code] < SMALL_GROUP * original.people and code < size - 1
        ]
    quasi = {column.name for column in population.pick(population.quasi)}
    return sorted(groups, key=lambda group: (group["column"] not in quasi, group["kept"], -group["people"]))


def _model(context: AttackContext, filled: np.ndarray, outcome: int | None) -> dict[str, Any] | None:
    """Scores for predicting the outcome, from the release and, for reference, from the original.

    Without an outcome, it is the sensitive column with the fewest values.
    """
    population, listed = context.population, context.population.listed
    secrets = [i for i in population.secrets if i in listed] if outcome is None else [outcome]
    secret = min(secrets, key=lambda i: missing_code(population.columns[i]), default=None)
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
    usual = np.bincount(metrics.binning(test[:, secret], columns[target], metrics.TARGET_BINS)(test[:, secret])).max()
    return {
        "column": columns[target].name,
        "auc_margin": regression.Z * math.sqrt((1 / usual + 1 / max(1, len(test) - usual)) / 12),  # Mann and Whitney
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
    # Their own row is among those of the class that also show all their other values, if there are any such.
    rest = [i for i in context.population.listed if i not in context.release.known]
    alike = row_hashes(context.filled, rest) + cell_hashes(match.classes.of_rows, len(rest))
    wanted = row_hashes(context.targets.codes[tested], rest) + cell_hashes(best, len(rest))
    ranked = np.argsort(alike)
    found = ranked[np.minimum(np.searchsorted(alike[ranked], wanted), len(alike) - 1)]
    return distinct(np.where(alike[found] == wanted, found, order[places]))[: len(keys) // 2]


def columns(context: AttackContext, before: ParsedRelease, has_manifest: bool) -> list[dict[str, Any]]:
    """For each column: what was done to it, and the bits that it tells about a person before and after."""
    population, entries, source = context.population, [], "" if has_manifest else " (says the policy)"
    for i, cells in enumerate(context.release.declared):
        prior = np.sort(population.original.rows[:, i])
        entries.append(
            {
                "name": cells.column.name,
                "role": "unlisted" if i in population.unlisted and cells.column.role != "id" else cells.column.role,
                "known": i in context.release.known,
                "done": "invented" if context.release.is_synthetic else _what_was_done(cells, source),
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
    return ", ".join(f"{how} in {max(share, 0.001):.1%} of rows" for how, share in shares.items() if share > 0)
