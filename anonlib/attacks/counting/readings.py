"""The ways in which an attacker can read a released column: as written, by rank, by gaps, or as a formula's result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from anonlib.attacks.counting.join import Clue
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import missing_code, row_hashes
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.io.readers.intervals import read_intervals
from anonlib.policy import Grid
from anonlib.records.notation import merged
from anonlib.util import arrays
from anonlib.util.ragged import order_of, renumber, spans, tuple_keys

FORMULA_PEOPLE = 20_000  # the sample in which formulas are looked for
MAX_PAIRED_COLUMNS = 24  # of the known columns, every pair of so many is tried as the key of a lookup table
MAX_LOOKUP_PAIRS = 2000  # of people who share a key, on whom a lookup table is tested
MAX_LOOKUP_ERROR_RATIO = 0.02  # how often such pairs may differ, relative to random pairs
MIN_CHANCE_ERRORS = 30  # random pairs must differ this often, or the column is too nearly constant to tell
MAX_FORMULA_ERROR = 0.1  # that a formula may have in nine rows of ten, as a share of the column's interquartile range
ROUNDING_ERROR = 0.5  # in steps of the column. A formula may always have this much
MIN_SPREAD = 2  # steps of interquartile range. In a narrower column, anything would be within the rounding error
MAX_REGRESSED_PEOPLE = 2000
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]  # of each run of codes: its cell, its first code and its last


class Formula(NamedTuple):
    """How known columns give a column that the attacker is not meant to know."""

    sources: list[int]
    error: int  # in steps of that column


def holds_means(release: ParsedRelease, position: int) -> bool:
    """Whether `kanon` is known to have put the mean of each class in this column."""
    column = release.literal[position].column
    manifest = release.published.verified_manifest
    return manifest.get("recoding") == "means" and column.is_ordered and column.name in manifest["check"]["quasi"]


def as_written(
    release: ParsedRelease, population: Population, position: int, formula: Formula | None
) -> Iterator[Clue]:
    """A column at face value and then, if it is a shifted date, as any date within the reach of the shift."""
    literal, codes = release.literal[position], population.original.rows[:, position]
    if release.published.treatment_of(literal.column.name) != "shift":
        cells = _with_blanks(literal, codes)
        yield Clue(position, "value", cells.widened(formula.error if formula else 0), codes)
    if literal.column.treat == "shift":
        yield Clue(position, "shift", _with_blanks(release.declared[position], codes), codes)


def _with_blanks(cells: ReleasedCells, codes: np.ndarray) -> ReleasedCells:
    """`cells`, with empty ones read as `*` if the original has fewer of them. Many tools suppress a cell that way."""
    is_empty = cells.first == missing_code(cells.column)
    if not is_empty.any() or is_empty[cells.of_rows].sum() <= np.sum(codes == missing_code(cells.column)):
        return cells
    first = np.where(is_empty[cells.coverage.cell], 0, cells.coverage.first)
    return replace(cells, coverage=replace(cells.coverage, first=first))


def by_rank(release: ParsedRelease, population: Population, position: int) -> Iterator[Clue]:
    """The column as it would be after undoing any change that keeps its order, or that only renames its categories.

    It is read from its text, since a changed value may lie outside the policy's domain.
    """
    column, codes = population.columns[position], population.original.rows[:, position]
    if column not in release.published:
        return
    texts = release.published[column]
    of_rows, is_filled = arrays.to_numpy(texts.indices).astype(np.int64), arrays.is_valid(texts.dictionary)
    counts, filled = np.bincount(of_rows, minlength=len(is_filled)) * is_filled, codes[codes < missing_code(column)]
    if np.count_nonzero(counts) < 2 or not len(filled):
        return
    coverages: list[Runs | None]
    if isinstance(column.domain, Grid):
        ends = read_intervals(texts.dictionary, column.domain.is_date)
        values = np.where(np.isfinite(ends.low), ends.low, ends.high)  # ">=90" has its place in the order too
        if np.isnan(values[is_filled]).any():  # dates in another spelling
            values = np.zeros(len(counts))
            values[of_rows] = release.literal[position].first[release.literal[position].of_rows]
        coverages = [_same_quantiles(sign * values, counts, np.sort(filled)) for sign in (1, -1)]
    else:
        coverages = [_same_frequency(counts, np.bincount(filled))]
    empty, missing = np.flatnonzero(counts == 0), missing_code(column)
    for cell, first, last in filter(None, coverages):
        runs = (np.append(ends, np.full(len(empty), missing)) for ends in (first, last))
        coverage = merged(len(counts), missing + 1, np.append(cell, empty), *runs)
        yield Clue(position, "rank", ReleasedCells(column, of_rows, coverage), codes)


def _same_quantiles(values: np.ndarray, counts: np.ndarray, ordered: np.ndarray) -> Runs:
    """For each released value, the original's codes that take up the same ranks."""
    cells = np.flatnonzero(counts)
    _, tie = np.unique(values[cells], return_inverse=True)
    rows = np.bincount(tie, counts[cells]).astype(np.int64)
    after, total = np.cumsum(rows), rows.sum()
    first, last = (after - rows) * len(ordered) // total, (after * len(ordered) - 1) // total
    return cells, ordered[first][tie], ordered[last][tie]


def _same_frequency(counts: np.ndarray, true_counts: np.ndarray) -> Runs | None:
    """For each released label, the true categories that have as many rows. None if the two sets of counts differ."""
    cells, by_count = np.flatnonzero(counts), np.argsort(true_counts, kind="stable")
    if not np.array_equal(np.sort(counts[cells]), np.sort(true_counts[true_counts > 0])):
        return None
    start, stop = np.searchsorted(true_counts[by_count], [counts[cells], counts[cells] + 1])
    if np.sum(stop - start) > 10 * counts.sum():  # nearly all are equally rare, so frequency says nothing
        return None
    places, cell = spans(start, stop - start)
    return cells[cell], by_count[places], by_count[places]


def gaps(release: ParsedRelease, population: Population, shifted: Sequence[int]) -> Clue | None:
    """The days from each person's first shifted date to each of their others, which a shift leaves true."""
    grids = [grid for i in shifted if isinstance(grid := population.columns[i].domain, Grid)]
    if not shifted or len(grids) < len(shifted):
        return None

    def hashed(table: np.ndarray, person: np.ndarray | None) -> np.ndarray:
        person = np.arange(len(table)) if person is None else person
        is_date = table < [grid.size for grid in grids]
        days = table * [int(grid.step) for grid in grids] + [int(grid.low) for grid in grids]
        first = np.full(person.max() + 1, days.max())
        np.minimum.at(first, person, np.where(is_date, days, days.max()).min(axis=1))
        return row_hashes(np.where(is_date, days - first[person, None] + 1, 0)) >> np.uint64(1)

    original = population.original
    true_gaps = hashed(original.rows[:, shifted], None if release.pseudonyms is None else original.person)
    shown = np.array([release.literal[i].first[release.literal[i].of_rows] for i in shifted]).T
    codes = renumber(np.concatenate([true_gaps, hashed(shown, release.pseudonyms)]))
    column = replace(population.columns[shifted[0]], domain=replace(grids[0], high=grids[0].low + len(codes)))
    return Clue(shifted[0], "gaps", ReleasedCells.exact(column, codes[len(true_gaps) :]), codes[: len(true_gaps)])


def formulas(release: ParsedRelease, population: Population) -> dict[int, Formula]:
    """The released columns that follow from known ones, as BMI does from height and weight.

    Whoever knows those can work such a column out, and look for it among the rows of a class.
    """
    known = [i for i in population.known_with([]) if i not in population.identifiers]
    sample = population.original.records[:: 1 + population.original.people // FORMULA_PEOPLE]
    kept = [i for i, column in enumerate(population.columns) if column in release.published]
    targets = [
        i for i in kept if i not in population.known_with([]) and not (release.is_private and release.is_noised(i))
    ]
    found = {i: formula for i in targets if (formula := _arithmetic(population, sample, known, i))}
    return found | _lookups(sample, known, targets)


def _lookups(sample: np.ndarray, known: list[int], targets: list[int]) -> dict[int, Formula]:
    """The target columns on which two people nearly always agree if they share one or two known values."""
    found: dict[int, Formula] = {}
    whole, rng = row_hashes(sample, known), np.random.default_rng(0)
    values = sample[:, targets]
    for sources in [*combinations(known, 1), *combinations(known[:MAX_PAIRED_COLUMNS], 2)] if targets else ():
        keys = tuple_keys([sample[:, i] for i in sources])
        order = order_of(keys)
        is_pair = keys[order[1:]] == keys[order[:-1]]
        if len(sources) < len(known):  # rows that agree in everything may be one person twice
            is_pair &= whole[order[1:]] != whole[order[:-1]]
        pairs = rng.permutation(np.flatnonzero(is_pair))[:MAX_LOOKUP_PAIRS]
        one, other = values[order[pairs]], values[order[pairs + 1]]
        errors, by_chance = (np.sum(one != partners, axis=0) for partners in (other, np.roll(other, 1, axis=0)))
        for place in np.flatnonzero((by_chance >= MIN_CHANCE_ERRORS) & (errors <= MAX_LOOKUP_ERROR_RATIO * by_chance)):
            found.setdefault(targets[place], Formula(list(sources), 0))
    return found


def _arithmetic(population: Population, sample: np.ndarray, known: list[int], target: int) -> Formula | None:
    """A sum or a product of known numbers that gives the target, found by regression on values and on logarithms."""
    grids = {i: grid for i in (*known, target) if isinstance(grid := population.columns[i].domain, Grid)}
    if target not in grids:
        return None
    sample = sample[sample[:, target] < grids[target].size][:MAX_REGRESSED_PEOPLE]
    if not len(sample) or (spread := np.ptp(np.quantile(sample[:, target], [0.25, 0.75]))) < MIN_SPREAD:
        return None
    numbers = {i: np.where(sample[:, i] < grid.size, grid.numbers(sample[:, i]), np.nan) for i, grid in grids.items()}
    for scale, unscale in ((np.positive, np.positive), (np.log, np.exp)):
        with np.errstate(all="ignore"):
            scaled = {i: scale(values) for i, values in numbers.items()}
        sources = [i for i in grids if i != target and np.isfinite(scaled[i]).mean() >= 0.9]
        table = np.column_stack([scaled[i] for i in (target, *sources)])
        table = table[np.isfinite(table).all(axis=1)]
        if not sources or len(table) < 10 * table.shape[1]:
            continue
        mean, centred = table[:, 0].mean(), table - table.mean(axis=0)
        design, inliers = np.column_stack([centred[:, 1:], np.ones(len(table))]), np.full(len(table), True)
        for _ in range(3):  # clamped values break any formula, so each fit leaves out the worst tenth of the last
            weights = np.linalg.lstsq(design[inliers], centred[inliers, 0])[0]
            errors = np.abs(unscale(mean + design @ weights) - unscale(table[:, 0])) / float(grids[target].step)
            inliers = errors <= np.quantile(errors, 0.9)
        if (error := errors[inliers].max()) <= max(MAX_FORMULA_ERROR * spread, ROUNDING_ERROR):
            is_used = np.abs(weights[:-1]) * centred[:, 1:].std(axis=0) > 0.05 * centred[:, 0].std()
            return Formula(np.array(sources)[is_used].tolist(), int(error))
    return None
