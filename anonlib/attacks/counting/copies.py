"""Real people's rows, or near copies of them, among rows that are invented or noised.

Both tables are sorted together in several ways, and neighbours are compared on the known columns. A pair's score is
the sum over the columns of -log(share of rows that lie between its two values), so agreeing on a rare value counts for
much, and chance is judged for each row.

The baseline needs no model. If the released rows were drawn without regard to the original's people, from any
distribution at all, the Cauchy-Schwarz inequality bounds the close pairs across the two tables by those within them:

    across <= 2 * sqrt(within the original * within the release)

Only copies put a released row closer to one real person than that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from anonlib.attacks.counting import readings
from anonlib.attacks.tables.cells import ReleasedCells, ReleasedClasses
from anonlib.attacks.tables.codes import column_hashes, occurrences
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.policy import Grid
from anonlib.privacy.reidentification import least_crowd
from anonlib.util.ragged import examples, firsts, order_of, renumber

MAX_SORTS = 24
MAX_SORTED_CELLS = 30_000_000  # over all sorts, so a large table is sorted fewer times
COARSE_BINS = 8  # of a number in a sort key, so that a small change seldom moves the row
MAX_PAIRS = 200_000  # that one sort keeps, best first
FALSE_ALARM_RATE = 1e-6  # at any one threshold
RARE_ROWS = 8  # a value that fewer rows have is rare
MOVED_SHARE = 0.05  # to make decoys, rare values are moved past this share of the rows
TAIL_SCORES = 50  # the best scores within the tables, from which the chance of higher ones is extrapolated


class _Column(NamedTuple):
    """One column of both tables, the original's rows first."""

    values: np.ndarray  # numbered from 0 in their order; the last number stands for cells that show no exact value
    below: np.ndarray  # for each number, and one past the last: the share of all rows with a lower one
    is_ordered: bool

    def evidence(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The score of each pair of values."""
        low, high = np.minimum(one, other), np.maximum(one, other)
        counts = high < len(self.below) - 2
        if not self.is_ordered:
            return (-np.log(np.maximum(np.diff(self.below), 1e-12))).astype(np.float32)[low] * (counts & (low == high))
        return -np.log((self.below[1:][high] - self.below[low]).astype(np.float32)) * counts


class _Pairs(NamedTuple):
    """Pairs of rows, numbered as in `_Column`, and how alike each pair is."""

    first: np.ndarray  # the lower row; across the tables, that of the original
    second: np.ndarray
    scores: np.ndarray

    def take(self, places: np.ndarray) -> "_Pairs":
        return _Pairs(*(part[places] for part in self))


class _Scores(NamedTuple):
    """The scores of the close pairs: within the original, across the two tables, and within the release."""

    in_original: np.ndarray
    across: np.ndarray
    in_release: np.ndarray


def count(release: ParsedRelease, population: Population, max_risk: float) -> int:
    """About how many people have a released row that is recognisably theirs."""
    known = [i for i in population.known_with([]) if i not in population.identifiers]
    as_written = {i: release.literal[i] for i in known if not release.literal[i].is_suppressed.all()}
    eligible = _outside_large_classes(release, least_crowd(max_risk))
    if not as_written or not len(eligible):
        return 0
    found = _copies(as_written, eligible, release, population, max_risk)
    if found or release.published.is_verified:
        return found
    ranked = {}
    for i, cells in as_written.items():
        is_number = isinstance(cells.column.domain, Grid) and not cells.is_generalised.any()
        if is_number and (clue := next(readings.by_rank(release, population, i), None)):
            ranked[i] = _middles(clue.cells)
    return _copies(as_written | ranked, eligible, release, population, max_risk) if ranked else 0


def _middles(cells: ReleasedCells) -> ReleasedCells:
    return ReleasedCells.exact(cells.column, ((cells.first + cells.last) // 2)[cells.of_rows])


def _outside_large_classes(release: ParsedRelease, crowd: int) -> np.ndarray:
    """The rows that could be copies. Those that share their known cells with many other people's rows could not.

    The mean of a class lies closer to its people than they do to each other, and would be taken for a near copy.
    """
    classes = ReleasedClasses.of([release.literal[i] for i in release.known], release.rows)
    if classes.sizes.max() < crowd:
        return np.arange(release.rows)
    whole = column_hashes([cells.of_rows for cells in release.literal], release.rows)
    is_mixed = np.bincount(classes.of_rows, whole != whole[classes.example][classes.of_rows]) > 0
    return np.flatnonzero(~(is_mixed & (classes.sizes >= crowd))[classes.of_rows])


def _copies(
    known: dict[int, ReleasedCells], rows: np.ndarray, release: ParsedRelease, population: Population, max_risk: float
) -> int:
    """The number of copies among the released `rows`, when the `known` columns are read as given."""
    original, size = population.original, len(rows) / len(population.original.rows)
    columns = [_pooled(cells, rows, original.rows[:, i]) for i, cells in known.items()]
    rest = [i for i in range(len(release.literal)) if i not in known and i not in population.identifiers]
    # A copy of someone who is like many others in all that the attacker knows singles nobody out.
    alike = column_hashes([column.values[: len(original.rows)] for column in columns], len(original.rows))

    def scores(columns: Sequence[_Column]) -> list[_Scores]:
        """The scores of all close pairs, and then of only those pairs whose other columns agree too.

        Where known values often match by chance, the other columns show which matches are real.
        """
        in_original, across, in_release = _neighbours(columns, original.person)
        across = _best_of_each(across, original.person)
        across = across.take(occurrences(alike[across.first], original.once_per_person(alike)) < least_crowd(max_risk))
        kinds = in_original, across, in_release
        agree = _agreement((_pooled(release.literal[i], rows, original.rows[:, i]) for i in rest), kinds)
        confirmed = (pairs.scores[agrees] for pairs, agrees in zip(kinds, agree, strict=True))
        return [_Scores(*(pairs.scores for pairs in kinds)), _Scores(*confirmed)]

    tests = scores(columns)
    links, no_decoys = tests[0].across, np.empty(0, np.float32)
    found = max(_beyond_chance(test, no_decoys, links, size, max_risk) for test in tests)
    # A generator may hand real people's rare values to invented rows, and so does reading a column by rank. That gives
    # matches which are no copies. These "decoys" survive when such values are moved to other rows, and copies do not.
    moved = [_with_rare_values_moved(column, len(original.rows)) for column in columns] if found else columns
    if all(one is other for one, other in zip(moved, columns, strict=True)):
        return found
    decoys = (test.across for test in scores(moved))
    return max(_beyond_chance(test, decoy, links, size, max_risk) for test, decoy in zip(tests, decoys, strict=True))


def _with_rare_values_moved(column: _Column, original_rows: int) -> _Column:
    """If most values are rare, each released row gets one from a little further along their order."""
    true_values, released_values = np.split(column.values, [original_rows])
    if np.median(np.bincount(true_values)[true_values]) >= RARE_ROWS:
        return column
    order, moved = order_of(released_values), np.empty_like(released_values)
    moved[order] = np.roll(released_values[order], -max(1, int(MOVED_SHARE * len(released_values))))
    return column._replace(values=np.concatenate([true_values, moved]))


def _pooled(cells: ReleasedCells, rows: np.ndarray, codes: np.ndarray) -> _Column:
    """One column of both tables. If its cells are bands that do not overlap, the original is put into those bands."""
    shown, is_exact = cells.first, ~cells.is_generalised
    if not is_exact.all() and (bands := cells.bands()) and len(bands.cell):
        run = np.maximum(np.searchsorted(bands.first, codes, "right") - 1, 0)
        codes = np.where((bands.first[run] <= codes) & (codes <= bands.last[run]), shown[bands.cell[run]], codes)
        is_exact = cells.coverage.sizes() < cells.coverage.codes
    unknown = cells.coverage.codes
    values = renumber(np.concatenate([codes, np.where(is_exact, shown, unknown)[cells.of_rows[rows]], [unknown]]))
    counts = np.bincount(values)
    counts[-1] -= 1
    below = np.cumsum(np.append(0, counts)) / (len(values) - 1)
    return _Column(values[:-1].astype(np.int32), below, isinstance(cells.column.domain, Grid))


def _neighbours(columns: Sequence[_Column], person: np.ndarray) -> list[_Pairs]:
    """The closest pairs of neighbours: within the original, across the tables, and within the release."""
    rows, rng = len(columns[0].values), np.random.default_rng(0)
    found: list[list[_Pairs]] = [[], [], []]
    for sort in range(int(np.clip(MAX_SORTED_CELLS // (rows * len(columns)), 1, MAX_SORTS))):
        order = _sorted_rows(columns, rng, is_coarse=sort > 0)
        scores = np.zeros(rows - 1, np.float32)
        for column in columns:
            values = column.values[order]
            scores += column.evidence(values[:-1], values[1:])
        pairs = _Pairs(np.minimum(order[:-1], order[1:]), np.maximum(order[:-1], order[1:]), scores)
        if len(scores) > MAX_PAIRS:  # ties at the edge are left out, so that all kinds are cut alike
            pairs = pairs.take(np.flatnonzero(scores > np.partition(scores, -MAX_PAIRS)[-MAX_PAIRS]))
        released = (pairs.first >= len(person)).astype(int) + (pairs.second >= len(person))
        is_one_person = person.take(pairs.first, mode="clip") == person.take(pairs.second, mode="clip")
        for kind, chosen in enumerate([(released == 0) & ~is_one_person, released == 1, released == 2]):
            found[kind].append(pairs.take(chosen))
    merged = [_Pairs(*map(np.concatenate, zip(*parts, strict=True))) for parts in found]
    return [pairs.take(examples(renumber(pairs.first * rows + pairs.second))) for pairs in merged]


def _sorted_rows(columns: Sequence[_Column], rng: np.random.Generator, is_coarse: bool) -> np.ndarray:
    """The rows, sorted by their columns in a random order of columns.

    A changed cell separates a copy from its person only if that column comes early, so several orders are tried.
    """
    rows = len(columns[0].values)

    def keys() -> Iterator[tuple[np.ndarray, int]]:
        chosen = [columns[i] for i in rng.permutation(len(columns))]
        for column in chosen:
            if column.is_ordered and (not is_coarse or rng.random() < 0.75):
                yield (column.below[:-1] * COARSE_BINS + rng.random()).astype(np.uint8)[column.values], COARSE_BINS + 1
            else:
                yield column.values, len(column.below)
        yield from ((column.values, len(column.below)) for column in chosen if column.is_ordered)

    key, span = np.zeros(rows, np.int64), 1
    room = 2 ** (63 - rows.bit_length())
    for values, size in keys():
        if span * size > room:
            key = renumber(key)
            span = int(key.max()) + 1
            if span > 0.99 * rows or span * size > room:
                break
        key *= size
        key += values
        span *= size
    shuffled = rng.permutation(rows)  # equal rows of the two tables must be mixed, not one table before the other
    return shuffled[order_of(key[shuffled])]


def _best_of_each(across: _Pairs, person: np.ndarray) -> _Pairs:
    """Each person's closest released row. The choice rests on known columns alone."""
    order = np.lexsort((-across.scores, person[across.first]))
    return across.take(order[firsts(person[across.first[order]])])


def _agreement(columns: Iterator[_Column], kinds: Sequence[_Pairs]) -> list[np.ndarray]:
    """For each pair, whether these columns score at least half of what they would if the two rows were equal."""
    margins = [np.zeros(len(pairs.scores)) for pairs in kinds]
    for column in columns:
        for pairs, margin in zip(kinds, margins, strict=True):
            one, other = column.values[pairs.first], column.values[pairs.second]
            margin += column.evidence(one, other) - (column.evidence(one, one) + column.evidence(other, other)) / 4
    return [margin > 0 for margin in margins]


def _beyond_chance(scores: _Scores, decoys: np.ndarray, links: np.ndarray, size: float, max_risk: float) -> int:
    """The most pairs across the tables, above any one score, that chance cannot explain.

    At that score they must be twice as many as chance allows, and more than `max_risk` of all the `links` that the
    attacker would make. `size` is the number of released rows for each of the original's, and `decoys` are the
    scores across the tables if the release held no copy.
    """
    in_original, across, in_release = scores
    thresholds = np.unique(across)

    def above(scores: np.ndarray) -> np.ndarray:
        return len(scores) - np.searchsorted(np.sort(scores), thresholds)

    # Past the best pair within the tables, the chance of a score falls off exponentially, at the rate seen before it.
    best = np.sort(np.concatenate([in_original, in_release]))[-TAIL_SCORES:]
    tail_chance = (
        np.exp(-(thresholds - best[-1]).clip(0) / max(1, np.mean(best - best[0]))) if len(best) == TAIL_SCORES else 1
    )
    # Some generators spread their rows more evenly than chance would. Real rows set a floor for their close pairs.
    seen = above(in_original), np.maximum(above(in_release), above(in_original) * size**2)
    # Upper confidence bounds on the two counts, which then give the Cauchy-Schwarz bound of the module's docstring.
    at_most = [pairs + 2 * np.sqrt(pairs) + 1.5 * tail_chance for pairs in seen]
    chance = np.maximum(2 * np.sqrt(at_most[0] * at_most[1]), above(decoys) + 2 * np.sqrt(above(decoys)))
    found = above(across)
    excess = found - np.maximum(2 * np.sqrt(seen[0] * seen[1]), above(decoys))
    is_significant = gammainc(found, chance) < FALSE_ALARM_RATE  # P(Poisson(chance) >= found)
    is_mostly_copies = excess >= found / 2
    is_over_limit = excess > max_risk * above(links)
    return round(float(excess[is_significant & is_mostly_copies & is_over_limit].max(initial=0)))
