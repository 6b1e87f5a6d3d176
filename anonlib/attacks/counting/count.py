"""The count, over everyone, of the people whom a release singles out with a chance above the limit.

The sampled attacks give averages, in which a few people vanish. Here each person must hide among `crowd` people: in
one row, in all the rows under one pseudonym, and in the rows that are left once the classes of their visits are
intersected. A class is as large as the people who fit it, however many rows it has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from anonlib.attacks.counting import copies, order
from anonlib.attacks.counting.join import Clue, Join
from anonlib.attacks.counting.readings import Formula
from anonlib.attacks.counting.truth import CONVINCING_BITS, Fit, Group, Truth
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import cell_hashes, missing_code, occurrences
from anonlib.attacks.tables.population import Population, Table
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.audit import SingledOutBy
from anonlib.util.ragged import distinct, examples, renumber, tuple_numbers

# Limits on the work. A count that reaches one says that it is not complete.
LEAST_COMPARISONS, COMPARISONS_PER_ROW = 10**9, 1000
MOST_STORED_PAIRS = 50_000_000  # of a class and a row, where people have several rows
MOST_PRODUCTS = 500_000_000  # multiplications of sparse matrices, in each attack on a person's rows together
CHUNK_PRODUCTS = 1 << 21
LASTING = 0.95  # the share of people with several rows who must keep a value for an attacker to rely on that


@dataclass
class Crowds:
    """What the known columns of one group of true columns show."""

    exposed: dict[SingledOutBy, np.ndarray]  # for each way to single someone out: whether each person is
    smallest: int  # each person hides among at least this many
    is_exact: bool  # whether every class fits as many rows as it has
    is_complete: bool

    @property
    def people(self) -> int:
        return int(np.any([*self.exposed.values()], axis=0).sum())


@dataclass(frozen=True)
class Count:
    people: int = 0
    how: SingledOutBy | None = None  # what singles out most of them
    is_complete: bool = True  # otherwise there may be more
    readings: dict[int, str] = field(default_factory=dict)  # how each true column was read
    apart: Sequence[int] = ()  # the columns that hold everyone's true values, but in other people's rows
    untrue: Sequence[int] = ()  # the columns that were tested, and are not true as written in every row
    smallest_crowd: int | None = None  # each person hides among at least this many, in the true cells
    has_small_crowds: bool = False  # whether too few people fit some row, though perhaps by chance
    has_rare_values: bool = False  # whether that is so in columns that otherwise follow the original closely
    formulas: dict[int, Formula] = field(default_factory=dict)
    order_leak: order.Leak | None = None
    restored: dict[int, ReleasedCells] = field(default_factory=dict)  # the columns that are true by rank, read so
    repeats: int = 1  # how many times each true row was written


def count(release: ParsedRelease, population: Population, max_risk: float) -> Count:
    crowd, truth = least_crowd(max_risk), Truth(release, population)

    # 1. Identifiers.
    found: dict[SingledOutBy, int] = {"identifier": _named(release, population, crowd)}

    # 2. True cells that too few people fit.
    counted, has_small_crowds, has_rare_values = [], False, False
    apart, has_everyone = _apart(truth), release.rows >= len(population.original.rows)
    for group in truth.groups:
        crowds = _crowds([clue for clue in group.clues if truth.is_known(clue)], truth, release, population, crowd)
        counted.append(crowds)
        if crowds.people and _is_convincing(group, truth, release, population):
            how = max(crowds.exposed, key=lambda how: crowds.exposed[how].sum())
            found[how] = max(crowds.people, found.get(how, 0))
        is_covered = release.is_private and bool(group.clues) and all(map(release.is_noised, group.positions))
        if crowds.people and not is_covered:
            has_small_crowds = True
            # A few large classes are too little evidence for a fail. But if they match, the small ones are likely real.
            has_rare_values |= has_everyone and not apart and group.fit.bits >= CONVINCING_BITS / 2

    # 3. The order of the rows. SP-SV writes its own in a keyed random order.
    true = truth.groups[0].clues if truth.groups else []
    if 0 < len(true) < len(truth.examined) and not _is_convincing(truth.groups[0], truth, release, population):
        true = []  # a few columns of an invented table may fit by chance
    leak = None if release.published.is_as_made else order.leak(release, population, truth, true)
    if leak and leak.share > max_risk:
        found["position"] = round(min(leak.share, 1) * min(release.rows, population.original.people))

    # 4. Real rows among others. This gives only an estimate, so it is made only if nothing else was found.
    if not any(found.values()):
        found["copy"] = copies.count(release, population, max_risk)

    how = max(found, key=lambda how: found[how])
    return Count(
        people=found[how],
        how=how if found[how] else None,
        is_complete=all(crowds.is_complete for crowds in counted),
        readings={clue.position: clue.reading for clue in reversed(true)},  # a column's first reading wins
        apart=apart,
        untrue=_untrue(truth, counted, release),
        smallest_crowd=min((crowds.smallest for crowds in counted), default=None),
        has_small_crowds=has_small_crowds,
        has_rare_values=has_rare_values,
        formulas=truth.formulas,
        order_leak=leak,
        restored={clue.position: clue.cells for clue in true if clue.reading == "rank"},
        repeats=int(truth.repeats) if true and not release.published.is_as_made else 1,
    )


def _named(release: ParsedRelease, population: Population, crowd: int) -> int:
    """The people whose own identifier was released, whatever was done to the rest of the row."""
    original, named = population.original, np.zeros(population.original.people, bool)
    for i in set(population.identifiers) & set(population.unlisted):
        cells, own = release.literal[i], original.rows[:, i]
        holders = own[examples(tuple_numbers([own, original.person]))]
        is_shown = np.isin(own, cells.first[~cells.is_vague]) & (own < missing_code(cells.column))
        named[original.person[is_shown & (occurrences(own, holders) < crowd)]] = True
    return int(named.sum())


def _is_convincing(group: Group, truth: Truth, release: ParsedRelease, population: Population) -> bool:
    """Whether the group's cells are surely real people's, and tell something about whoever they fit.

    An invented row may fit one person by chance, and a column that was shuffled apart says nothing about its row.
    """
    if release.published.is_as_made and not release.is_synthetic and not any(map(release.is_noised, group.positions)):
        with_secrets = {column.group for column in population.pick(population.secrets)}
        return all(clue.cells.column.group in (None, *with_secrets) for clue in group.clues)
    return group.fit.bits >= CONVINCING_BITS and (len(truth.groups) == 1 or truth.is_linked(group))


def _apart(truth: Truth) -> list[int]:
    """The columns that hold exactly the original's values, but are not true together with the largest group."""
    if len(truth.groups) < 2:
        return []
    together = truth.groups[0].positions if len(truth.groups[0].clues) > 1 else set()
    alone = {i: clue for i, clue in truth.true_alone.items() if i not in together}
    return [i for i, clue in alone.items() if np.array_equal(np.sort(clue.codes), np.sort(_shown(clue.cells)))]


def _shown(cells: ReleasedCells) -> np.ndarray:
    return cells.first[cells.of_rows]


def _untrue(truth: Truth, counted: Sequence[Crowds], release: ParsedRelease) -> list[int]:
    """Only SP-SV's own release may have columns that are shifted, or that are true in separate groups."""
    is_as_made, true = release.published.is_as_made, set()
    for group, crowds in list(zip(truth.groups, counted, strict=True))[: None if is_as_made else 1]:
        if crowds.is_exact and not group.fit.left_over:
            true |= {clue.position for clue in group.clues if is_as_made or _is_plain(clue, truth)}
    return [i for i in truth.examined if i not in true]


def _is_plain(clue: Clue, truth: Truth) -> bool:
    """Whether a column is true as written, or is a secret that was only rounded or rescaled."""
    return clue.reading == "value" or (clue.reading == "rank" and not truth.is_known(clue) and bool(clue.cells.bands()))


class _Matches:
    """Every class joined with the people who fit it, as far as the limits on work allow."""

    def __init__(
        self, join: Join, class_rows: np.ndarray, is_blank: np.ndarray, original: Table, crowd: int, keep: bool
    ) -> None:
        """`is_blank` marks the classes that show nothing known. With `keep`, all pairs are kept for `matrix`."""
        self.rows, self.people = np.zeros((2, len(class_rows)), np.int64)  # of the original, that fit each class
        self.in_small_class = np.zeros(original.people, bool)
        self.rivals = np.zeros(len(original.rows))  # for each row of the original: the released rows that fit it
        self.is_described = np.zeros(len(original.rows), bool)  # whether any of those shows something known
        self.done, self._kept = 0, []
        work = LEAST_COMPARISONS + COMPARISONS_PER_ROW * len(original.rows)
        for pairs in join.pairs(np.arange(len(class_rows)), work):
            classes, person = pairs.classes[pairs.owner], original.person[pairs.rows]
            self.rows[pairs.classes] = self.people[pairs.classes] = pairs.rows_per_class()
            if original.people < len(original.rows):  # several rows of one person count once
                owners = distinct(pairs.owner * original.people + person) // original.people
                self.people[pairs.classes] = np.bincount(owners, minlength=len(pairs.classes))
            self.in_small_class[person[(self.people[classes] < crowd) & ~is_blank[classes]]] = True
            np.add.at(self.rivals, pairs.rows, class_rows[classes].astype(float))
            self.is_described[pairs.rows[~is_blank[classes]]] = True
            self.done += len(pairs.classes)
            if keep:
                self._kept.append(pairs.rows.astype(np.int32))
                if sum(map(len, self._kept)) > MOST_STORED_PAIRS:
                    break

    def matrix(self) -> sparse.csr_array:
        """[class, row of the original]: 1 where the row fits."""
        entries = np.ones(self.rows.sum(), np.int32), np.concatenate(self._kept), np.append(0, np.cumsum(self.rows))
        return sparse.csr_array(entries, (len(self.rows), len(self.rivals)))


def _crowds(clues: Sequence[Clue], truth: Truth, release: ParsedRelease, population: Population, crowd: int) -> Crowds:
    """Who hides among too few people, for an attacker who knows the columns of `clues`."""
    original, join = population.original, truth.join(clues)
    has_everyone = release.rows >= len(original.rows)
    has_visits = original.people < len(original.rows)
    has_histories = release.pseudonyms is not None and release.pseudonyms.max() + 1 < release.rows
    class_rows = truth.real_rows(join.classes.sizes)
    is_blank = np.full(len(class_rows), True)
    for clue in clues:
        is_blank &= clue.cells.hidden[join.classes.example]

    matches = _Matches(join, class_rows, is_blank, original, crowd, keep=has_histories or (has_visits and has_everyone))
    crowds = Crowds(
        exposed={"row": matches.in_small_class},
        smallest=int(matches.people[: matches.done].min()),
        is_exact=not Fit.of(class_rows[: matches.done], matches.rows[: matches.done]).left_over,
        is_complete=matches.done == len(class_rows),
    )
    if not crowds.is_complete:
        return crowds
    if has_everyone:  # then a person's own row is among those that fit them, and those must be many too
        crowds.exposed["row"][original.person[(matches.rivals < crowd) & matches.is_described]] = True
    if has_histories:
        _by_pseudonym(crowds, matches.matrix(), join, release, population, crowd)
    if has_visits and has_everyone:
        _by_intersection(crowds, matches.matrix(), join, release, population, crowd)
    if has_histories or has_visits:  # for a person's rows together, no more than `crowd` is shown
        crowds.smallest = min(crowds.smallest, crowd)
    return crowds


def _by_pseudonym(
    crowds: Crowds, fits: sparse.csr_array, join: Join, release: ParsedRelease, population: Population, crowd: int
) -> None:
    """Add the people who are among too few that fit every row under some pseudonym. `fits` is [class, row]."""
    pseudonyms, person = release.pseudonyms, population.original.person
    assert pseudonyms is not None
    people_of_classes = (fits @ _tally(np.arange(len(person)), person)).sign()
    classes_of_pseudonyms = _tally(pseudonyms, join.classes.of_rows).sign()
    # If no row was left out, the number of rows under a pseudonym is one more thing to match.
    lengths, own_lengths = np.bincount(pseudonyms), np.bincount(person)
    shows_length = np.array_equal(np.sort(lengths), np.sort(own_lengths))

    # Pseudonyms with the same classes fit the same people, so one of them is enough.
    histories = np.zeros(len(lengths), np.uint64)
    np.add.at(histories, pseudonyms, cell_hashes(join.classes.of_rows, 0))
    tried = examples(renumber(histories >> np.uint64(1)))
    costs = classes_of_pseudonyms @ np.diff(people_of_classes.indptr).astype(np.int64)
    exposed = crowds.exposed["pseudonym"] = np.zeros(len(own_lengths), bool)
    for chunk in _affordable(tried, costs[tried], crowds):
        met = (classes_of_pseudonyms[chunk] @ people_of_classes).tocoo()  # [pseudonym, person]: classes that they fit
        fits_all = met.data == np.diff(classes_of_pseudonyms.indptr)[chunk][met.row]
        if shows_length:
            fits_all &= lengths[chunk][met.row] == own_lengths[met.col]
        pseudonym, candidate = met.row[fits_all], met.col[fits_all]
        exposed[candidate[np.bincount(pseudonym)[pseudonym] < crowd]] = True


def _by_intersection(
    crowds: Crowds, fits: sparse.csr_array, join: Join, release: ParsedRelease, population: Population, crowd: int
) -> None:
    """Add the people whom an intersection attack exposes.

    For each of a person's visits, keep the rows whose unchanging values appear in a class of every one of their visits.
    The person is exposed if fewer than `crowd` rows remain for some visit, and their own values are among them.
    """
    original, visits = population.original, np.bincount(population.original.person)
    if not (lasting := _unchanging_columns(release, population)):
        return
    both = [np.concatenate([_shown(release.literal[i]), original.rows[:, i]]) for i in lasting]
    released_values, true_values = np.split(tuple_numbers(both), [release.rows])
    values_of_classes, classes_of_rows = _tally(join.classes.of_rows, released_values), fits.T.tocsr()
    rows_of_people = _tally(original.person, np.arange(len(original.rows)))

    several = np.flatnonzero(visits > 1)
    costs = rows_of_people @ (classes_of_rows @ np.diff(values_of_classes.indptr).astype(np.int64))
    exposed = crowds.exposed["visits"] = np.zeros(original.people, bool)
    for people in _affordable(several, costs[several], crowds):
        rows, owner = rows_of_people[people].indices, np.repeat(np.arange(len(people)), visits[people])
        beside = classes_of_rows[rows] @ values_of_classes  # [visit, value]: the released rows that could be the visit
        common = _tally(owner, np.arange(len(rows))) @ beside.sign()  # [person, value]: visits that it stands beside
        common.data = (common.data == np.repeat(visits[people], np.diff(common.indptr))).astype(np.int32)
        left = beside.multiply(common[owner]).tocoo()
        is_right = np.bincount(left.row, left.data * (left.col == true_values[rows][left.row]), len(rows)) > 0
        exposed[people[owner[is_right & (np.bincount(left.row, left.data, len(rows)) < crowd)]]] = True


def _unchanging_columns(release: ParsedRelease, population: Population) -> list[int]:
    """The exact columns that the attacker does not know, and that nearly everyone keeps from visit to visit."""
    original, found = population.original, []
    has_several = np.bincount(original.person) > 1
    for i, cells in enumerate(release.declared):
        if i in release.known or release.is_noised(i) or cells.column.treat == "slice" or cells.is_vague.any():
            continue
        values_per_person = np.bincount(
            original.person[examples(tuple_numbers([original.person, original.rows[:, i]]))]
        )
        if np.mean(values_per_person[has_several] == 1) >= LASTING:
            found.append(i)
    return found


def _affordable(items: np.ndarray, costs: np.ndarray, crowds: Crowds) -> Iterator[np.ndarray]:
    """`items` in parts, cheapest first, as far as the limit on work allows. If it stops early, `crowds` says so."""
    cheapest = np.argsort(costs, kind="stable")
    spent = np.cumsum(costs[cheapest])
    afforded = int(np.searchsorted(spent, MOST_PRODUCTS, "right"))
    crowds.is_complete &= afforded == len(items)
    if afforded:
        borders = 1 + np.flatnonzero(np.diff(spent[:afforded] // CHUNK_PRODUCTS))
        yield from np.split(items[cheapest[:afforded]], borders)


def _tally(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """[a, b]: how often a stands in `first` beside b in `second`."""
    return sparse.csr_array((np.ones(len(first), np.int32), (first, second)))
