"""The count, over everyone, of the people whom true cells pick out with a chance above the limit.

The sampled attacks give averages, in which a few people vanish. Here a person is picked out if they hide among too few
others: in one row, in all the rows under one pseudonym, or in the rows that are left once the classes of their visits
are intersected. Only cells that are true of their people count, because a noised or invented row can fit by chance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from anonlib.attacks.attacker.fitting import Join, chunks, tally
from anonlib.attacks.attacker.linking import ReleasedClasses
from anonlib.attacks.tables.cells import NoisedCells, ReleasedCells
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import cell_hashes, missing_code, occurrences, row_hashes
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.checking.risk import least_crowd
from anonlib.schema import Grid
from anonlib.util.ragged import distinct, examples, renumber, tuple_numbers

MOST_PAIRS = 30_000_000  # of a class and a row; past this, the count stops if it has found someone
LARGE_CLASSES = 200  # checked for truth, beside all the small ones
# A class of n true rows fits at least n of the original's. Of other people's rows, about 0.5 * sqrt(n) are left over.
LEFT_OVER = 0.1
LASTING = 0.95  # the share of people with several rows who must keep a value for an attacker to rely on that
Evidence = list[tuple[ReleasedCells, np.ndarray]]  # released columns, each with the original's codes


@dataclass(frozen=True)
class WorstOff:
    people: int = 0
    how: str = ""  # what picks out most of them: a key of `words.PICKED_OUT`
    is_complete: bool = True  # otherwise there may be more


def count(release: ParsedRelease, population: Population, max_risk: float) -> WorstOff:
    crowd = least_crowd(max_risk)
    found = [_named(release, population, crowd)]
    for readings in _readings(release, population):
        counts = (_picked_out(evidence, release, population, crowd) for evidence in readings if evidence)
        true = next((one for one in counts if one is not None), None)
        found.append(_copied(release, population, crowd) if true is None else true)
    worst = max(found, key=lambda one: one.people)
    return worst if worst.people else WorstOff()


def _named(release: ParsedRelease, population: Population, crowd: int) -> WorstOff:
    """The people whose own identifier was released, whatever was done to the rest of the row."""
    original, named = population.original, np.zeros(population.original.people, bool)
    for i in set(population.identifiers) & set(population.unlisted):
        cells, own = release.literal[i], original.rows[:, i]
        holders = own[examples(tuple_numbers([own, original.person]))]
        is_shown = np.isin(own, cells.first[~cells.is_vague]) & (own < missing_code(cells.column))
        named[original.person[is_shown & (occurrences(own, holders) < crowd)]] = True
    return WorstOff(int(named.sum()), "identifier")


def _readings(release: ParsedRelease, population: Population) -> Iterator[list[Evidence]]:
    """For each part of a row that stays together: its known cells at face value, and then as they are declared."""
    rows = population.original.rows
    parts = [column.group or column.name if column.treat == "slice" else None for column in population.columns]
    known = population.known_with([])
    for part in dict.fromkeys([None, *(parts[i] for i in population.secrets)]):
        chosen = [i for i in known if parts[i] == part]
        readings = [[(_with_blanks(release.literal[i], rows[:, i]), rows[:, i]) for i in chosen]]
        if any(release.literal[i] is not release.declared[i] for i in chosen):
            plain = [i for i in chosen if not isinstance(release.declared[i], NoisedCells)]
            declared = [(_with_blanks(release.declared[i], rows[:, i]), rows[:, i]) for i in plain]
            gaps = _gaps(release, population, plain)
            readings += [declared + gaps, declared] if gaps else [declared]
        yield readings


def _with_blanks(cells: ReleasedCells, codes: np.ndarray) -> ReleasedCells:
    """`cells`, with an empty one read as `*` if the release has more of them than the original."""
    missing, first = missing_code(cells.column), cells.coverage.first
    if np.sum((cells.first == missing)[cells.of_rows]) <= np.sum(codes == missing):
        return cells
    is_blank = (cells.first == missing)[cells.coverage.cell]
    return replace(cells, coverage=replace(cells.coverage, first=np.where(is_blank, 0, first)))


def _gaps(release: ParsedRelease, population: Population, positions: Sequence[int]) -> Evidence:
    """The days from each person's first shifted date to each of their others, which a shift leaves true."""
    shifted = [i for i in positions if population.columns[i].treat == "shift"]
    grids = [grid for i in shifted if isinstance(grid := population.columns[i].domain, Grid)]
    if not shifted or len(grids) < len(shifted):
        return []

    def gaps(table: np.ndarray, person: np.ndarray | None) -> np.ndarray:
        person = np.arange(len(table)) if person is None else person
        is_date = table < [grid.size for grid in grids]
        days = table * [int(grid.step) for grid in grids] + [int(grid.low) for grid in grids]
        first = np.full(person.max() + 1, days.max())
        np.minimum.at(first, person, np.where(is_date, days, days.max()).min(axis=1))
        return row_hashes(np.where(is_date, days - first[person, None] + 1, 0)) >> np.uint64(1)

    original, shown = population.original, np.array([c.first[c.of_rows] for c in (release.literal[i] for i in shifted)])
    theirs = gaps(original.rows[:, shifted], None if release.pseudonyms is None else original.person)
    codes = renumber(np.concatenate([theirs, gaps(shown.T, release.pseudonyms)]))
    column = replace(population.columns[shifted[0]], domain=replace(grids[0], high=grids[0].low + len(codes)))
    return [(ReleasedCells.exact(column, codes[len(theirs) :]), codes[: len(theirs)])]


def _picked_out(evidence: Evidence, release: ParsedRelease, population: Population, crowd: int) -> WorstOff | None:
    """The count for these columns; None if their cells are not true."""
    columns, codes = zip(*evidence, strict=True)
    original, classes = population.original, ReleasedClasses.of(columns)
    is_blank = np.all([cells.hidden[classes.example] for cells in columns], axis=0)
    has_visits = original.people < len(original.rows)
    is_small = np.full(len(is_blank), True) if has_visits else (classes.sizes < crowd) & ~is_blank
    if not is_small.any():
        return WorstOff()
    join, whose = Join(columns, codes, classes.example), tally(np.arange(len(original.rows)), original.person)
    order = np.random.default_rng(0).permutation(len(is_small))
    wanted = order[is_small[order] | (np.cumsum(~is_small[order]) <= LARGE_CLASSES)]
    affordable = wanted[: 1 + np.searchsorted(np.cumsum(join.costs[wanted]), MOST_PAIRS)]
    for chosen in (affordable, wanted):
        fits, sizes = join.fits(chosen), classes.sizes[chosen]
        left_over = sizes - np.diff(fits.indptr) * max(1, release.rows / len(original.rows))
        if left_over.clip(0).sum() > LEFT_OVER * np.sqrt(sizes).sum():
            return None
        people = (fits @ whose).sign()
        exposed = np.zeros(original.people, bool)
        exposed[people[np.flatnonzero((np.diff(people.indptr) < crowd) & ~is_blank[chosen])].indices] = True
        if len(chosen) == len(wanted):
            break
        if exposed.any():
            return WorstOff(int(exposed.sum()), "row", is_complete=False)
    found = {"row": exposed}
    is_whole = release.rows >= len(original.rows)  # so a person is sure to be among the rows that fit them
    if is_whole:
        rivals = fits.T @ sizes
        is_open = (rivals < crowd) & (fits.T @ ~is_blank[chosen] > 0) & ~exposed[original.person]
        doubtful, rest = np.flatnonzero(is_open), np.setdiff1d(order, chosen)
        if len(doubtful) and len(rest):
            further = Join(columns, [own[doubtful] for own in codes], classes.example).fits(rest)
            doubtful = doubtful[rivals[doubtful] + further.T @ classes.sizes[rest] < crowd]
        exposed[original.person[doubtful]] = True
    if has_visits:
        class_of_rows = np.argsort(chosen)[classes.of_rows]
        if release.pseudonyms is not None:
            found["pseudonym"] = _by_pseudonym(people, class_of_rows, release.pseudonyms, original.person, crowd)
        if is_whole:
            found["visits"] = _by_intersection(fits, class_of_rows, release, population, crowd)
    return WorstOff(int(np.any([*found.values()], axis=0).sum()), max(found, key=lambda how: found[how].sum()))


def _by_pseudonym(
    people: sparse.csr_array, class_of_rows: np.ndarray, pseudonyms: np.ndarray, person: np.ndarray, crowd: int
) -> np.ndarray:
    """Whether each person is one of too few who fit all the classes of some pseudonym. `people` is [class, person]."""
    lengths, own_lengths = np.bincount(pseudonyms), np.bincount(person)
    patterns = np.zeros(len(lengths), np.uint64)
    np.add.at(patterns, pseudonyms, cell_hashes(class_of_rows, 0))
    patterns = renumber(patterns >> np.uint64(1))
    rare = examples(patterns)[np.bincount(patterns) < crowd]
    shown = tally(pseudonyms, class_of_rows).sign()
    shows_length = np.array_equal(np.sort(lengths), np.sort(own_lengths))  # no row of anyone was left out
    exposed = np.zeros(len(own_lengths), bool)
    for chunk in chunks(rare, (shown @ np.diff(people.indptr).astype(np.int64))[rare]):
        met = (shown[chunk] @ people).tocoo()
        is_fit = met.data == np.diff(shown.indptr)[chunk][met.row]
        pattern, who = met.row[is_fit], met.col[is_fit]
        if shows_length:
            is_fit = lengths[chunk][pattern] == own_lengths[who]
            pattern, who = pattern[is_fit], who[is_fit]
        exposed[who[np.bincount(pattern)[pattern] < crowd]] = True
    return exposed


def _by_intersection(
    fits: sparse.csr_array, class_of_rows: np.ndarray, release: ParsedRelease, population: Population, crowd: int
) -> np.ndarray:
    """Whether too few rows are left for a visit, of those whose lasting values occur beside all the person's visits."""
    original, visits = population.original, np.bincount(population.original.person)
    exposed, lasting = np.zeros(original.people, bool), []
    for i, cells in enumerate(release.declared):
        if i not in release.known and not isinstance(cells, NoisedCells) and cells.column.treat != "slice":
            values = np.bincount(original.person[examples(tuple_numbers([original.person, original.rows[:, i]]))])
            if not cells.is_vague.any() and np.mean(values[visits > 1] == 1) >= LASTING:
                lasting.append(i)
    if not lasting:
        return exposed
    shown = (release.declared[i].first[release.declared[i].of_rows] for i in lasting)
    both = [np.concatenate([cells, original.rows[:, i]]) for i, cells in zip(lasting, shown, strict=True)]
    released, true = np.split(tuple_numbers(both), [release.rows])
    held, classes_of = tally(class_of_rows, released), fits.T.tocsr()
    rows_of = tally(original.person, np.arange(len(original.rows)))
    several = np.flatnonzero(visits > 1)
    for chunk in chunks(several, (rows_of @ (classes_of @ np.diff(held.indptr).astype(np.int64)))[several]):
        rows, owner = rows_of[chunk].indices, np.repeat(np.arange(len(chunk)), visits[chunk])
        beside = classes_of[rows] @ held  # [visit, value]: released rows
        common = tally(owner, np.arange(len(rows))) @ beside.sign()
        common.data = (common.data == np.repeat(visits[chunk], np.diff(common.indptr))).astype(np.int32)
        left = beside.multiply(common[owner]).tocoo()
        is_right = np.bincount(left.row, left.data * (left.col == true[rows][left.row]), len(rows)) > 0
        exposed[chunk[owner[is_right & (np.bincount(left.row, left.data, len(rows)) < crowd)]]] = True
    return exposed


def _copied(release: ParsedRelease, population: Population, crowd: int) -> WorstOff:
    """The people whose whole row stands among invented ones, if far more do than chance explains.

    A stranger has a row of the original as often as one of its own people has another's (Good and Turing).
    """
    if any(isinstance(cells, NoisedCells) for cells in release.declared):
        return WorstOff()
    original, columns = population.original, [release.literal[i] for i in population.listed]
    is_exact = ~np.any([cells.is_vague[cells.of_rows] for cells in columns], axis=0)
    shown = row_hashes(np.array([cells.first[cells.of_rows[is_exact]] for cells in columns]).T)
    own = row_hashes(original.rows, population.listed)
    holders = original.holders(own)
    expected = len(shown) * np.mean(occurrences(holders, holders) > 1)
    if np.sum(occurrences(shown, holders) > 0) < 2 * expected + 5 * math.sqrt(expected) + 7:
        return WorstOff()
    known = row_hashes(original.rows, release.known)
    is_copied = (occurrences(own, shown) > 0) & (occurrences(known, original.holders(known)) < crowd)
    return WorstOff(len(distinct(original.person[is_copied])), "copy")
