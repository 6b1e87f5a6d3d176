"""Each column's role, and the guards on what is released without noise or generalisation.

`kanon` keeps a sensitive column as it is. Whoever knows a person's exact income could find their row by it, and whoever
knows their height and weight could find it by their BMI. Either would undo k, so neither is left exact.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anonlib.drafting import domains
from anonlib.drafting.columns import MOST_UNKNOWN_VALUES, ColumnCandidate
from anonlib.drafting.entry import Entry
from anonlib.drafting.evidence import CodedColumn, determines
from anonlib.drafting.names import UNSURE
from anonlib.drafting.values import RARE_IN_A_CLASS, Rarity, Values
from anonlib.policy import Grid
from anonlib.util.toml_text import spell

DERIVED_R_SQUARED = 0.98  # a column that the quasi-identifiers explain this well is computed from them
MOST_FITTED_ROWS, LEAST_ROWS_PER_TERM = 3000, 5
RIDGE = 1e-6
_BY_NAME = {
    "quasi": "Its name suggests something that a stranger could know.",
    "sensitive": "Its name suggests something that a stranger must not learn.",
    UNSURE: "The name suggests no role. If no stranger could know this, make it sensitive.",
}

Candidates = Mapping[str, ColumnCandidate]


def settle(
    entries: Sequence[Entry], candidates: Candidates, given: Mapping[str, str], never_exact: Collection[str]
) -> None:
    """Set each entry's role and reason. `given` holds the roles that the user set, which are never changed.

    If no column is sensitive, one is chosen as the outcome. It is never one of `never_exact`, because `kanon` would
    then release it as it is.
    """
    unsure = []
    for entry in entries:
        if entry.name in given:
            entry.role, entry.reason = given[entry.name], "You gave it this role."
        elif candidates[entry.name].is_dates:
            entry.role, entry.reason = "quasi", "It holds dates, which a stranger could know."
        else:
            entry.reason = _BY_NAME[entry.role]
        if entry.role == UNSURE:  # when in doubt, assume that a stranger could know it
            entry.role = "quasi"
            if entry.name not in never_exact:
                unsure.append(entry)
    for entry in entries:
        if entry.role == "sensitive" and entry.name not in given and _is_computed(entry, entries, candidates):
            entry.role = "quasi"
            entry.reason = "It can be computed from quasi columns, and would give them back if it were kept as it is."
    if not any(entry.role == "sensitive" for entry in entries):
        for entry in _outcome(unsure, entries, candidates):
            entry.role = "sensitive"
            entry.reason = "No name suggests a sensitive column, so the last that can be kept as it is was taken."


def round_if_identifying(entry: Entry, values: Values, rarity: Rarity, has_noise: bool) -> None:
    """Coarsen a column of numbers that would be released as it is, until it no longer tells people apart.

    A column with noise keeps its precision, since only `kanon` would release it exactly.
    """
    grid = entry.domain
    if not isinstance(grid, Grid) or grid.is_date or not values.distribution.tells_apart(grid.step, rarity):
        return
    step = values.distribution.shared_step(grid.step, rarity)
    coarser = domains.with_step(grid, step, inwards=bool(values.profile.numbers.bounds))
    rounded = "`spsv kanon` rounds them" if has_noise else "they are rounded"
    entry.notes.append(f"Its exact values would tell people apart, so {rounded} to multiples of {spell(coarser.step)}.")
    if has_noise:
        entry.domain, entry.kanon_step = replace(coarser, step=grid.step), coarser.step
    else:
        entry.domain = coarser


def _outcome(unsure: Sequence[Entry], entries: Sequence[Entry], candidates: Candidates) -> list[Entry]:
    """The last of `unsure` that is safe to release as it is, with any columns that say the same, as its label does.

    `audit` and `harden` need a sensitive column, and a table's outcome often comes last.
    """
    samples = {entry.name: CodedColumn.of(candidates[entry.name].values) for entry in entries}
    for entry in (one for one in reversed(unsure) if _may_stay_exact(one, entries, candidates)):
        own = samples[entry.name]
        sources = [one for one in entries if one is not entry and determines(samples[one.name], own)]
        are_twins = all(one in unsure and determines(own, samples[one.name]) for one in sources)
        if are_twins and len(sources) + 1 < len(entries):
            return [entry, *sources]
    return []


def _may_stay_exact(entry: Entry, entries: Sequence[Entry], candidates: Candidates) -> bool:
    values = candidates[entry.name].values
    if not isinstance(entry.domain, Grid):
        return 1 < len(values.common.values) <= MOST_UNKNOWN_VALUES
    identifies_people = values.distribution.tells_apart(entry.domain.step, RARE_IN_A_CLASS)
    return not identifies_people and not _is_computed(entry, entries, candidates)


def _is_computed(entry: Entry, entries: Sequence[Entry], candidates: Candidates) -> bool:
    """Whether a column of numbers is a sum, product, ratio or power of the quasi columns of numbers and dates.

    Each of those is linear in the columns or in their logarithms, so one least-squares fit on both finds them all.
    """
    if not isinstance(entry.domain, Grid) or candidates[entry.name].is_dates:
        return False
    target = candidates[entry.name].measured
    rows = np.flatnonzero(~np.isnan(target))
    rows = rows[:: len(rows) // MOST_FITTED_ROWS + 1]
    quasi = [one for one in entries if one is not entry and one.role == "quasi" and isinstance(one.domain, Grid)]
    terms = [term for one in quasi for term in _with_logarithm(candidates[one.name].measured[rows])]
    if not terms or len(rows) < LEAST_ROWS_PER_TERM * (len(terms) + 1):
        return False
    # Each pattern of missing values gets an indicator column, so that gaps do not spoil the fit.
    gaps = {gap.tobytes(): gap for gap in map(np.isnan, terms) if gap.any()}
    design = np.column_stack([np.ones(len(rows)), *(_standardised(term) for term in terms), *gaps.values()])
    return any(_r_squared(design, one) >= DERIVED_R_SQUARED for one in _with_logarithm(target[rows]))


def _with_logarithm(numbers: np.ndarray) -> list[np.ndarray]:
    """`numbers` and their logarithms, leaving out either if it is constant. The logarithm of 0 or less is NaN."""
    both = numbers, np.log(np.where(numbers > 0, numbers, np.nan))
    return [one for one in both if len(np.unique(one[~np.isnan(one)])) > 1]


def _standardised(numbers: np.ndarray) -> np.ndarray:
    return np.nan_to_num((numbers - np.nanmean(numbers)) / np.nanstd(numbers))


def _r_squared(design: np.ndarray, target: np.ndarray) -> float:
    """R² of a linear fit that a few odd cells cannot spoil.

    It is fitted to the middle 98% of `target`, and then again without the worst 2% of the residuals.
    """
    low, high = np.nanquantile(target, [0.01, 0.99])
    rows = np.flatnonzero((target >= low) & (target <= high))
    if len(rows) < LEAST_ROWS_PER_TERM * design.shape[1] or low == high:
        return 0.0
    for _ in range(2):
        # The normal equations, with a tiny ridge for terms that repeat each other. `einsum` starts no BLAS threads.
        terms = design[rows]
        square = np.einsum("ij,ik->jk", terms, terms) + RIDGE * np.eye(design.shape[1])
        weights = np.linalg.solve(square, np.einsum("ij,i", terms, target[rows]))
        residuals = target[rows] - np.einsum("ij,j", terms, weights)
        variance, unexplained = target[rows].var(), residuals.var()
        rows = rows[np.abs(residuals) <= np.quantile(np.abs(residuals), 0.98)]
    return float(1 - unexplained / variance) if variance else 0.0
