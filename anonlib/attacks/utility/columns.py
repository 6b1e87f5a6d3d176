"""What was done to each column of a release, how much of it was lost, and how much it still gives away."""

import numpy as np

from anonlib.attacks.counting.count import Count
from anonlib.attacks.counting.readings import holds_means
from anonlib.attacks.tables.cells import NoisedCells, ReleasedCells
from anonlib.attacks.tables.codes import is_derived
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.checking import Penalty
from anonlib.policy import Categories
from anonlib.records.manifest_parts import treatment
from anonlib.reports.audit import AuditedColumn


def describe(release: ParsedRelease, population: Population, count: Count) -> list[AuditedColumn]:
    entries: list[AuditedColumn] = []
    rng = np.random.default_rng(0)
    for i, cells in enumerate(release.declared):
        column, codes = cells.column, population.original.rows[:, i]
        prior, formula = np.sort(codes), count.formulas.get(i)
        entries.append(
            {
                "name": column.name,
                "role": "unlisted" if i in population.unlisted and column.role != "id" else column.role,
                "known": i in release.known,
                "done": _what_was_done(release, population, count, i),
                "loss": loss(release, population, count, i),
                "follows_from": [one.name for one in population.pick(formula.sources)] if formula else [],
                "bits_before": ReleasedCells.exact(column, codes).bits(prior, rng),
                "bits": cells.bits(prior, rng),
            }
        )
    return entries


def cell_loss(release: ParsedRelease, population: Population, count: Count) -> float | None:
    """The mean loss of the quasi-identifiers, and of any noised or shuffled sensitive columns, if it can be measured.

    For true cells this is the normalised certainty penalty, as `kanon` and `check` report it.
    """
    checked = release.published.verified_manifest.get("check", {})
    if checked.get("ncp") is not None:
        return checked["ncp"] / 100
    changed = [i for i in population.sensitive if release.is_noised(i) or _is_shuffled(release, count, i)]
    losses = [loss(release, population, count, i) for i in population.quasi + changed]
    measured = [one for one in losses if one is not None]
    return sum(measured) / len(measured) if len(measured) == len(losses) else None


def loss(release: ParsedRelease, population: Population, count: Count, position: int) -> float | None:
    """From 0 for true values, to 1 for cells that say nothing about the person in their row."""
    cells = release.declared[position]
    if isinstance(cells, NoisedCells):
        return cells.loss(population.original.rows[:, position], np.random.default_rng(0))
    if _is_shuffled(release, count, position) or cells.column not in release.published:
        return 1.0
    if not _comes_from_true_values(release, count, position):
        return None
    column = cells.column
    # The last category of a domain that the audit derived stands for no real value.
    seen = column.domain.values[:-1] if isinstance(column.domain, Categories) and is_derived(column) else None
    return float(Penalty(column, seen).of(cells.coverage)[cells.of_rows].mean())


def _is_shuffled(release: ParsedRelease, count: Count, position: int) -> bool:
    return position in count.apart or release.published.treatment_of(release.literal[position].column.name) == "slice"


def _comes_from_true_values(release: ParsedRelease, count: Count, position: int) -> bool:
    if release.published.is_verified:
        return not release.is_synthetic
    return count.readings.get(position) in ("value", "shift")


def _what_was_done(release: ParsedRelease, population: Population, count: Count, position: int) -> str:
    """The column's entry under "In the release" in the report."""
    cells = release.declared[position]
    column, source = cells.column, "" if release.published.is_verified else " (says the policy)"
    if column not in release.published:
        return "left out"
    if release.is_synthetic:
        return "invented"
    if isinstance(cells, NoisedCells):
        return f"{column.mechanism} noise, ε = {max(mechanism.epsilon for mechanism in cells.mechanisms):.3g}{source}"
    if _is_shuffled(release, count, position):
        return "shuffled apart from the other columns"
    if count.readings.get(position) == "rank":
        return "changed, but in a way that keeps the order of its values or their counts"
    if not _comes_from_true_values(release, count, position):
        return "changed or invented"
    if holds_means(release, position):
        return "the mean of each class"
    generalised, suppressed = cells.is_generalised[cells.of_rows].mean(), cells.is_suppressed.mean()
    if generalised and column.treat in ("truncate", "generalise", "fuzzy", "shift"):
        return treatment(column) + source * (column.treat == "shift")
    if not generalised and position in population.coarsened:
        return "true values, but some are rounded, clamped or grouped"
    if not generalised:
        return "exact values"
    shares = {"generalised": generalised - suppressed, "suppressed": suppressed}
    return ", ".join(f"{how} in {max(share, 0.001):.1%} of rows" for how, share in shares.items() if share > 0)
