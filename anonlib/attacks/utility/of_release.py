"""What a release is still good for: the `utility` part of the report."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from anonlib.attacks.attacker.context import AttackContext
from anonlib.attacks.counting.count import Count
from anonlib.attacks.tables.cells import NoisedCells
from anonlib.attacks.tables.codes import cell_hashes, missing_code, occurrences, row_hashes
from anonlib.attacks.tables.population import MIN_PEOPLE_TO_REPORT, Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility import columns, metrics, regression
from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid
from anonlib.releasing import MIN_KEPT_SHARE, is_useless, kept_share
from anonlib.reports.audit import BrokenRule, ModelComparison, SmallGroup, Utility
from anonlib.util.arguments import Argument
from anonlib.util.ragged import distinct

MAX_ROWS = 200_000
MAX_CELLS = 10_000_000  # rows times pairs of columns, for the distances
MAX_TEST_ROWS = 10_000
MIN_RULE_ROWS = 200  # in fewer, anything may hold by chance
MIN_BROKEN_SHARE = 0.01  # of the released rows, for a broken rule to be reported
MAX_SPREAD_RATIO = 5  # two numbers are compared only if their standard deviations are within this factor
SMALL_GROUP_SHARE = 0.1  # of the people
MIN_AUC_DROP = 0.05  # a smaller fall in AUC does not make a release useless
MIN_AUC_LEAD_KEPT = 0.15  # the share of AUC - 0.5 that a useful release keeps


def outcome_position(population: Population, name: str | None) -> int | None:
    if name is None:
        return None
    names = {column.name: i for i, column in zip(population.listed, population.pick(population.listed), strict=True)}
    with suppress(PolicyError, KeyError):
        return names[population.policy.column(name).name]
    raise PolicyError(
        f'{Argument("outcome")} names "{name}", which is no column that the policy lists and the release has.'
    )


def measure(context: AttackContext, count: Count, outcome: int | None) -> Utility:
    population, release, rng = context.population, context.release, context.rng
    real, released = (_sample(table, population, rng) for table in (population.original.rows, context.release.filled))
    distance = metrics.distances(real, released, population.pick(population.listed))
    loss, model = columns.cell_loss(release, population, count), _model(context, outcome)
    return {
        "useless": _is_useless(context, count, distance.two_way if loss is None else loss, model, outcome),
        "information_loss": distance.two_way if loss is None else loss,
        "loss_measure": "pairs" if loss is None else "cells",
        "distance": {"one_way": distance.one_way, "two_way": distance.two_way, "by_column": distance.by_column},
        "broken_rules": _broken_rules(real, released, context) if loss is None else [],
        "small_groups": _small_groups(context),
        "model": model,
        "regression": None if outcome is None else regression.compare(release, population, outcome, rng),
    }


def pair_distance(release: ParsedRelease, population: Population) -> float:
    """The two-way distance of the cells at face value. Invented rows belong to nobody, so this is their loss."""
    rng = np.random.default_rng(0)
    real, shown = (_sample(table, population, rng) for table in (population.original.rows, release.filled))
    return metrics.distances(real, shown, population.pick(population.listed)).two_way


def _sample(table: np.ndarray, population: Population, rng: np.random.Generator) -> np.ndarray:
    """The listed columns of as many rows as there is time to compare in all pairs of columns."""
    most = min(MAX_ROWS, 2 * MAX_CELLS // len(population.listed) ** 2, len(table))
    return table[np.sort(rng.choice(len(table), most, replace=False))][:, population.listed].astype(np.int64)


def _broken_rules(real: np.ndarray, released: np.ndarray, context: AttackContext) -> list[BrokenRule]:
    """What always holds between two columns of the original, and fails in many released rows. Worst first."""
    listed, broken = context.population.listed, list[BrokenRule]()
    exact = [place for place, i in enumerate(listed) if not context.release.literal[i].is_generalised.any()]
    for places in combinations(exact, 2):
        pair = context.population.pick([listed[place] for place in places])
        tables = [table[:, places] for table in (real, released)]
        tables = [table[(table < [missing_code(column) for column in pair]).all(axis=1)] for table in tables]
        if min(map(len, tables)) >= MIN_RULE_ROWS:
            broken += filter(None, [_broken_order(pair, *tables), _unseen_combinations(pair, *tables)])
    return sorted((rule for rule in broken if rule["share"] >= MIN_BROKEN_SHARE), key=lambda rule: -rule["share"])


def _broken_order(pair: Sequence[Column], real: np.ndarray, released: np.ndarray) -> BrokenRule | None:
    """One number is never above the other in the original, as an admission is never after its discharge."""
    one, other = (column.domain for column in pair)
    if not (isinstance(one, Grid) and isinstance(other, Grid)) or one.is_date != other.is_date:
        return None
    spreads = one.numbers(real[:, 0]).std(), other.numbers(real[:, 1]).std()
    if max(spreads) > MAX_SPREAD_RATIO * min(spreads):
        return None
    true_gaps, gaps = (other.numbers(table[:, 1]) - one.numbers(table[:, 0]) for table in (real, released))
    for sign in (1, -1):
        if (sign * true_gaps >= 0).all():
            names = [column.name for column in pair][::sign]
            return {"kind": "order", "columns": names, "is_date": one.is_date, "share": float(np.mean(sign * gaps < 0))}
    return None


def _unseen_combinations(pair: Sequence[Column], real: np.ndarray, released: np.ndarray) -> BrokenRule | None:
    """Two categories never go together if no real row has both, although chance would give many."""
    if not all(isinstance(column.domain, Categories) for column in pair):
        return None
    by_chance = occurrences(released[:, 0], real[:, 0]) * occurrences(released[:, 1], real[:, 1]) / len(real)
    is_unseen = (by_chance >= MIN_PEOPLE_TO_REPORT) & (occurrences(row_hashes(released), row_hashes(real)) == 0)
    names = [column.name for column in pair]
    return {"kind": "combination", "columns": names, "is_date": False, "share": float(is_unseen.mean())}


def _is_useless(
    context: AttackContext, count: Count, loss: float, model: ModelComparison | None, outcome: int | None
) -> bool:
    """Whether next to nothing is left of the cells, or of what predicts the outcome."""
    population, release = context.population, context.release
    noised = {i: cells for i, cells in enumerate(release.declared) if isinstance(cells, NoisedCells)}
    # Under noise, estimates may work although a model does not. So the model decides only for a named outcome.
    if model and (outcome is not None or not noised) and _model_is_ruined(model):
        return True
    if not noised:
        return 1 - loss < MIN_KEPT_SHARE
    kept = [max(map(kept_share, cells.mechanisms)) for cells in noised.values()]
    kept += [1 - (columns.loss(release, population, count, i) or 0) for i in population.quasi if i not in noised]
    return is_useless(kept, release.rows)


def _model_is_ruined(model: ModelComparison) -> bool:
    """Whether the AUC has clearly fallen, and nearly to that of guessing."""
    before, after = model["original"]["auc"] or 0.5, model["release"]["auc"] or 0.5
    has_fallen = before - max(after, 0.5) > max(MIN_AUC_DROP, 2 * model["auc_margin"])
    return has_fallen and after - 0.5 < MIN_AUC_LEAD_KEPT * (before - 0.5)


def _small_groups(context: AttackContext) -> list[SmallGroup]:
    """For each uncommon category that the report may name, the share of its people who keep the label. Worst first."""
    population, groups = context.population, list[SmallGroup]()
    for i in population.listed:
        cells, original = context.release.declared[i], population.original
        if not isinstance(cells.column.domain, Categories) or cells.column not in context.release.published:
            continue
        size = missing_code(cells.column) + 1
        labelled = np.bincount(cells.first[cells.of_rows][~cells.is_generalised[cells.of_rows]], minlength=size)
        rows, people = (np.bincount(table[:, i], minlength=size) for table in (original.rows, original.records))
        kept = np.minimum(1, labelled / np.maximum(rows, 1) * len(original.rows) / context.release.rows)
        if isinstance(cells, NoisedCells):
            kept[:-1] = np.max(
                [one.likelihood(np.arange(size - 1), np.arange(size - 1)) for one in cells.mechanisms], axis=0
            )
        groups += [
            {"column": cells.column.name, "value": label, "people": int(people[code]), "kept": float(kept[code])}
            for code, label in population.common_values(i, most=None).items()
            if people[code] < SMALL_GROUP_SHARE * original.people and code < size - 1
        ]
    quasi = {column.name for column in population.pick(population.quasi)}
    return sorted(groups, key=lambda group: (group["column"] not in quasi, group["kept"], -group["people"]))


def _model(context: AttackContext, outcome: int | None) -> ModelComparison | None:
    """Scores for predicting the outcome, from the release and, for reference, from the original.

    Without an outcome, it is the sensitive column with the fewest values.
    """
    population, listed = context.population, context.population.listed
    candidates = [i for i in population.sensitive if i in listed] if outcome is None else [outcome]
    target = min(candidates, key=lambda i: missing_code(population.columns[i]), default=None)
    if target is None:
        return None
    original, filled, rng = population.original, context.release.filled, context.rng
    trained = {"release": np.arange(len(filled)), "original": np.arange(len(original.rows))}
    if population.control:
        test = population.control.records[:MAX_TEST_ROWS]
    else:
        tested = context.targets.random_members[: original.people // 5]
        test = context.targets.codes[tested]
        trained["release"] = np.delete(trained["release"], _likeliest_rows(context, tested, target, filled[:, target]))
        trained["original"] = np.flatnonzero(~np.isin(original.person, context.targets.person[tested]))
    scores, column = {}, population.columns[target]
    for (name, rows), table in zip(trained.items(), (filled, original.rows), strict=True):
        rows = rng.choice(rows, min(len(rows), metrics.MAX_TRAINING_ROWS), replace=False)
        train = table[rows][:, listed].astype(np.int64)
        scores[name] = metrics.model_scores(train, test[:, listed], population.pick(listed), listed.index(target), rng)
    usual = np.bincount(metrics.binning(test[:, target], column, metrics.TARGET_BINS)(test[:, target])).max()
    return {
        "column": column.name,
        # The standard error of the Mann-Whitney statistic, for the commonest class against the rest.
        "auc_margin": regression.Z_95 * math.sqrt((1 / usual + 1 / max(1, len(test) - usual)) / 12),
        "tested_on": "the control" if population.control else "people whose likeliest rows were held out",
        "release": metrics.scores_entry(scores["release"]),
        "original": metrics.scores_entry(scores["original"]),
    }


def _likeliest_rows(context: AttackContext, tested: np.ndarray, target: int, released: np.ndarray) -> np.ndarray:
    """The released rows that are likeliest to be the `tested` people's own, so that training can leave them out.

    Each is a row of the person's class, with their value of the `target` column if the class has one. At least half
    of the rows remain.
    """
    match, width = context.matches[-1], missing_code(context.population.columns[target]) + 1
    keys = match.classes.of_rows * width + released
    order = np.argsort(keys)
    best = match.links.best[tested]
    last = np.searchsorted(keys[order], (best + 1) * width) - 1
    places = np.minimum(np.searchsorted(keys[order], best * width + context.targets.codes[tested, target]), last)
    # Their own row is among those of the class that also show all their other values, if there are any such.
    rest = [i for i in context.population.listed if i not in context.release.known]
    alike = row_hashes(context.release.filled, rest) + cell_hashes(match.classes.of_rows, len(rest))
    wanted = row_hashes(context.targets.codes[tested], rest) + cell_hashes(best, len(rest))
    ranked = np.argsort(alike)
    found = ranked[np.minimum(np.searchsorted(alike[ranked], wanted), len(alike) - 1)]
    return distinct(np.where(alike[found] == wanted, found, order[places]))[: len(keys) // 2]
