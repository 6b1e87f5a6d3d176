"""Who hides among too few people, given columns that are true.

Each person must hide among `crowd` people in three ways: in one row, in all the rows under one pseudonym, and in the
rows that remain once the classes of their visits are intersected. A class is as large as the people who fit it,
however many rows it has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from anonlib.attacks.counting.join import Clue, Join
from anonlib.attacks.counting.truth import Fit, Truth
from anonlib.attacks.tables.codes import cell_hashes
from anonlib.attacks.tables.population import Population, Table
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.reports.audit import SingledOutBy
from anonlib.util.ragged import distinct, examples, renumber, tuple_numbers

# Limits on the work. A count that reaches one says that it is not complete.
MIN_COMPARISONS, COMPARISONS_PER_ROW = 10**9, 1000
MAX_STORED_PAIRS = 50_000_000  # of a class and a row, where people have several rows
MAX_PRODUCTS = 500_000_000  # multiplications of sparse matrices, in each attack on a person's rows together
CHUNK_PRODUCTS = 1 << 21
MIN_UNCHANGING_SHARE = 0.95  # of people with several rows, who must keep a value for an attacker to rely on that


@dataclass
class Crowds:
    """What the known columns of one group of true columns show."""

    exposed: dict[SingledOutBy, np.ndarray]  # for each way to single someone out: whether each person is
    smallest: int  # each person hides among at least this many
    is_exact: bool  # whether every class fits at least as many rows of the original as it has rows
    is_complete: bool  # false if a limit on the work was reached

    @property
    def people(self) -> int:
        return int(np.any([*self.exposed.values()], axis=0).sum())


class _Matches:
    """Every class joined with the people who fit it, as far as the limits on work allow."""

    def __init__(
        self, join: Join, class_rows: np.ndarray, is_blank: np.ndarray, original: Table, crowd: int, keep: bool
    ) -> None:
        """`is_blank` marks the classes that show nothing known. With `keep`, all pairs are kept for `matrix`."""
        # For each class: the rows of the original that fit it, and the people whose rows they are.
        self.rows, self.people = np.zeros((2, len(class_rows)), np.int64)
        self.in_small_class = np.zeros(original.people, bool)
        self.fitting_rows = np.zeros(len(original.rows))  # for each row of the original: the released rows that fit it
        self.is_described = np.zeros(len(original.rows), bool)  # whether any of those shows something known
        self.classes_done, self._kept = 0, []
        work = MIN_COMPARISONS + COMPARISONS_PER_ROW * len(original.rows)
        for pairs in join.pairs(np.arange(len(class_rows)), work):
            classes, person = pairs.classes[pairs.owner], original.person[pairs.rows]
            self.rows[pairs.classes] = self.people[pairs.classes] = pairs.rows_per_class()
            if original.people < len(original.rows):  # several rows of one person count once
                owners = distinct(pairs.owner * original.people + person) // original.people
                self.people[pairs.classes] = np.bincount(owners, minlength=len(pairs.classes))
            self.in_small_class[person[(self.people[classes] < crowd) & ~is_blank[classes]]] = True
            np.add.at(self.fitting_rows, pairs.rows, class_rows[classes].astype(float))
            self.is_described[pairs.rows[~is_blank[classes]]] = True
            self.classes_done += len(pairs.classes)
            if keep:
                self._kept.append(pairs.rows.astype(np.int32))
                if sum(map(len, self._kept)) > MAX_STORED_PAIRS:
                    break

    def matrix(self) -> sparse.csr_array:
        """[class, row of the original]: 1 where the row fits."""
        entries = np.ones(self.rows.sum(), np.int32), np.concatenate(self._kept), np.append(0, np.cumsum(self.rows))
        return sparse.csr_array(entries, (len(self.rows), len(self.fitting_rows)))


def count_crowds(
    clues: Sequence[Clue], truth: Truth, release: ParsedRelease, population: Population, crowd: int
) -> Crowds:
    """Who hides among too few people, for an attacker who knows the columns of `clues`."""
    original, join = population.original, truth.join(clues)
    has_everyone = release.rows >= len(original.rows)
    has_visits = original.people < len(original.rows)
    has_histories = release.pseudonyms is not None and release.pseudonyms.max() + 1 < release.rows
    class_rows = truth.real_rows(join.classes.sizes)
    is_blank = np.full(len(class_rows), True)
    for clue in clues:
        is_blank &= clue.cells.is_suppressed[join.classes.example]

    matches = _Matches(join, class_rows, is_blank, original, crowd, keep=has_histories or (has_visits and has_everyone))
    crowds = Crowds(
        exposed={"row": matches.in_small_class},
        smallest=int(matches.people[: matches.classes_done].min()),
        is_exact=not Fit.of(class_rows[: matches.classes_done], matches.rows[: matches.classes_done]).surplus,
        is_complete=matches.classes_done == len(class_rows),
    )
    if not crowds.is_complete:
        return crowds
    # If no row was left out, a person's own row is among those that fit them, so those rows must be many too.
    if has_everyone:
        crowds.exposed["row"][original.person[(matches.fitting_rows < crowd) & matches.is_described]] = True
    if has_histories:
        _by_pseudonym(crowds, matches.matrix(), join, release, population, crowd)
    if has_visits and has_everyone:
        _by_intersection(crowds, matches.matrix(), join, release, population, crowd)
    if has_histories or has_visits:  # those two attacks show only that the crowd is reached, and not by how much
        crowds.smallest = min(crowds.smallest, crowd)
    return crowds


def _by_pseudonym(
    crowds: Crowds, fits: sparse.csr_array, join: Join, release: ParsedRelease, population: Population, crowd: int
) -> None:
    """Add the people who are among too few that fit every row under some pseudonym. `fits` is [class, row]."""
    pseudonyms, person = release.pseudonyms, population.original.person
    assert pseudonyms is not None
    people_of_classes = (fits @ _cross_table(np.arange(len(person)), person)).sign()
    classes_of_pseudonyms = _cross_table(pseudonyms, join.classes.of_rows).sign()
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
    if not (unchanging := _unchanging_columns(release, population)):
        return
    both = [np.concatenate([release.literal[i].first_of_rows(), original.rows[:, i]]) for i in unchanging]
    released_values, true_values = np.split(tuple_numbers(both), [release.rows])
    values_of_classes, classes_of_rows = _cross_table(join.classes.of_rows, released_values), fits.T.tocsr()
    rows_of_people = _cross_table(original.person, np.arange(len(original.rows)))

    several = np.flatnonzero(visits > 1)
    costs = rows_of_people @ (classes_of_rows @ np.diff(values_of_classes.indptr).astype(np.int64))
    exposed = crowds.exposed["visits"] = np.zeros(original.people, bool)
    for people in _affordable(several, costs[several], crowds):
        rows, owner = rows_of_people[people].indices, np.repeat(np.arange(len(people)), visits[people])
        candidates = (
            classes_of_rows[rows] @ values_of_classes
        )  # [visit, value]: the released rows that could be the visit
        common = (
            _cross_table(owner, np.arange(len(rows))) @ candidates.sign()
        )  # [person, value]: the person's visits that the value appears for
        common.data = (common.data == np.repeat(visits[people], np.diff(common.indptr))).astype(np.int32)
        remaining = candidates.multiply(common[owner]).tocoo()
        is_right = (
            np.bincount(remaining.row, remaining.data * (remaining.col == true_values[rows][remaining.row]), len(rows))
            > 0
        )
        exposed[people[owner[is_right & (np.bincount(remaining.row, remaining.data, len(rows)) < crowd)]]] = True


def _unchanging_columns(release: ParsedRelease, population: Population) -> list[int]:
    """The exact columns that the attacker does not know, and that nearly everyone keeps from visit to visit."""
    original, found = population.original, []
    has_several = np.bincount(original.person) > 1
    for i, cells in enumerate(release.declared):
        if i in release.known or release.is_noised(i) or cells.column.treat == "slice" or cells.is_generalised.any():
            continue
        values_per_person = np.bincount(
            original.person[examples(tuple_numbers([original.person, original.rows[:, i]]))]
        )
        if np.mean(values_per_person[has_several] == 1) >= MIN_UNCHANGING_SHARE:
            found.append(i)
    return found


def _affordable(items: np.ndarray, costs: np.ndarray, crowds: Crowds) -> Iterator[np.ndarray]:
    """`items` in parts, cheapest first, as far as the limit on work allows. If it stops early, `crowds` says so."""
    cheapest = np.argsort(costs, kind="stable")
    spent = np.cumsum(costs[cheapest])
    afforded = int(np.searchsorted(spent, MAX_PRODUCTS, "right"))
    crowds.is_complete &= afforded == len(items)
    if afforded:
        borders = 1 + np.flatnonzero(np.diff(spent[:afforded] // CHUNK_PRODUCTS))
        yield from np.split(items[cheapest[:afforded]], borders)


def _cross_table(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """[a, b]: how often a stands in `first` beside b in `second`."""
    return sparse.csr_array((np.ones(len(first), np.int32), (first, second)))
