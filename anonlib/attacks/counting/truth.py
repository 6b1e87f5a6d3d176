"""Which released columns are true of the original's people, and which of them are true of the same person in a row.

Cells are true if every class fits at least as many rows of the original as it has rows itself. Each column is judged by
itself first, so a noised or shifted one never hides what the others show. A column that is not true as it stands may
still be true by rank.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anonlib.attacks.counting import readings
from anonlib.attacks.counting.join import Clue, Join
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.util.ragged import order_of

# Up to this share of rows may be left over, so that a few edited rows do not hide the rest. Strangers leave about 0.45.
TOLERANCE = 0.1
SEVERAL_CLASSES = 6  # of so many, one more may be wholly wrong, as when a small class was padded
CONVINCING_BITS = 20  # odds of a million to one against the rows being those of strangers
CLOSE, LARGE_CLASS = 0.25, 30  # standard deviations; rows
SHUFFLED_WORSE = 4  # a column belongs to a group if shuffling it leaves this many times more rows over
LEAST_LEFT_OVER = 5  # classes, for a shuffle to have shown anything
TESTED_CLASSES, TESTED_COMPARISONS = 5000, 3_000_000
MOST_GROUPS = 3  # in a release that SP-SV did not make, which earns no reason once it has two
RANK_BLOCKS = 10  # of a column in its order, within which its cells are shuffled
OWN_RANGE_ROWS = 5  # a range that fewer rows show is tried by its rank too


class Fit(NamedTuple):
    """How the classes of some columns compare with the rows of the original that fit them."""

    left_over: float  # rows that nobody is left to own, in standard deviations of their class and at most 1 for each
    telling: int  # the classes that have rows left over, or would with one standard deviation more
    bits: float  # the evidence that the rows are these people's, and not strangers'

    @classmethod
    def of(cls, rows: np.ndarray, fitting: np.ndarray) -> "Fit":
        excess = (rows - fitting) / np.sqrt(rows)
        # Among strangers, a small class has rows left over about as often as it fits just as many people as it has
        # rows. A large one has them left over far more often.
        is_close = np.abs(excess) <= CLOSE
        bits = np.where(rows[is_close] < LARGE_CLASS, 1, 3).sum() - 2 * np.sum(excess > CLOSE)
        return cls(float(excess.clip(0, 1).sum()), int(np.sum(excess > -1)), float(bits))

    @property
    def share(self) -> float:
        return self.left_over / max(1, self.telling)

    @property
    def is_true(self) -> bool:
        return self.left_over <= TOLERANCE * self.telling + (self.telling >= SEVERAL_CLASSES)


@dataclass(frozen=True)
class Group:
    """Columns whose cells in one row are true of one person."""

    clues: list[Clue]
    fit: Fit

    @property
    def positions(self) -> set[int]:
        return {clue.position for clue in self.clues}


class Truth:
    """What is true in one release. Each part is worked out when it is first asked for."""

    def __init__(self, release: ParsedRelease, population: Population) -> None:
        self._release, self._population = release, population
        self._last_join: tuple[Sequence[Clue], Join] | None = None
        # A release with every row written m times is as true as one with each row once.
        self.repeats = max(1, release.rows / len(population.original.rows))
        self.formulas = {} if release.is_synthetic else readings.formulas(release, population)
        # A column that is found to be true has no noise, whatever the policy says, unless its noise is vouched for.
        self.known = [*(release.known if release.is_private else population.known_with([])), *self.formulas]

    @cached_property
    def examined(self) -> list[int]:
        """The columns that are tested. In SP-SV's own release, only those that could single someone out."""
        release = self._release
        if release.is_synthetic and release.is_private:
            return []
        known = [i for i in self.known if not readings.holds_means(release, i)]
        known.sort(key=release.is_noised)  # the first column starts the first group
        rest = [i for i in range(len(release.literal)) if i not in known]
        return known if release.published.is_as_made else known + rest

    @cached_property
    def groups(self) -> list[Group]:
        """The largest first. There are several if columns were shuffled apart."""
        clues = list(self.true_alone.values())
        if not clues:
            return [] if self.examined else [Group([], Fit(0, 0, 0))]
        if not (fit := self._fit(clues)).left_over:
            return [self._grown(Group(clues, fit))]
        groups: list[Group] = []
        most = len(clues) if self._release.published.is_as_made else MOST_GROUPS
        for seed in clues:
            if len(groups) < most and not any(seed.position in group.positions for group in groups):
                groups.append(self._grown(Group([seed], self._fit([seed]))))
        return sorted(groups, key=lambda group: -len(group.clues))

    @cached_property
    def true_alone(self) -> dict[int, Clue]:
        """For each column that could be true by itself, the most exact reading under which it could."""
        found = {}
        for i in self.examined:
            for clue in readings.as_written(self._release, self._population, i, self.formulas.get(i)):
                if self._fit([clue]).is_true:
                    found[i] = clue
                    break
        return found

    def is_linked(self, group: Group) -> bool:
        """Whether the group's columns are shown to belong together: shuffled apart, they no longer fit."""
        shuffled = self._fit([_shuffled(clue) for clue in group.clues])
        return shuffled.left_over >= max(LEAST_LEFT_OVER, SHUFFLED_WORSE * group.fit.left_over)

    def is_known(self, clue: Clue) -> bool:
        return clue.position in self.known

    def join(self, clues: Sequence[Clue]) -> Join:
        """The last join is kept, as the count usually needs the one that was just tested."""
        if self._last_join is None or self._last_join[0] != clues:
            self._last_join = None  # frees its memory first
            self._last_join = clues, Join(clues, self._release.rows, len(self._population.original.rows))
        return self._last_join[1]

    def real_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many rows of the original some classes must fit. Rows that `harden` adds on top of k are nobody's."""
        manifest = self._release.published.matching_manifest
        if manifest.get("hardened", {}).get("fuse"):
            return np.minimum(sizes, manifest["criteria"]["k"])
        return sizes / self.repeats

    def _grown(self, group: Group) -> Group:
        """`group`, with each further column that is true of the same people under some reading."""
        for i in self.examined:
            if i not in group.positions:
                group = self._with_first(group, self._readings(i))
            elif self._release.literal[i].has_own_ranges(OWN_RANGE_ROWS):  # a range may be centred on the true value
                group = self._with_first(group, self._by_rank(i))
        shifted = [clue.position for clue in group.clues if clue.reading == "shift"]
        gaps = readings.gaps(self._release, self._population, shifted)
        return (gaps and self._with(group, gaps)) or group

    def _readings(self, position: int) -> Iterator[Clue]:
        if position in self.true_alone:
            yield self.true_alone[position]
        yield from self._by_rank(position)

    def _by_rank(self, position: int) -> Iterator[Clue]:
        if not self._release.published.is_as_made:
            yield from readings.by_rank(self._release, self._population, position)

    def _with_first(self, group: Group, clues: Iterator[Clue]) -> Group:
        return next(filter(None, (self._with(group, clue) for clue in clues)), group)

    def _with(self, group: Group, clue: Clue) -> Group | None:
        """`group` with one more clue, or None if that clue is not shown to be true of the same people."""
        grown = Group([*group.clues, clue], self._fit([*group.clues, clue]))
        worse = grown.fit.share - group.fit.share
        if not grown.fit.is_true:
            return None
        if clue.reading == "rank":
            # Any column fits by rank when it is alone, and roughly fits beside one that rises with it. So it must fit
            # without a flaw, and no longer fit once its cells have changed places with nearby ones.
            return grown if worse <= 0 and not self._fit([*group.clues, _shuffled_nearby(clue)]).is_true else None
        if worse <= 0:
            return grown
        # Any column nearly fits beside one that is nearly constant. So a fit with flaws counts only if it is much
        # better than that of the same cells in a random order.
        shuffled = self._fit([*group.clues, _shuffled(clue)])
        is_better = shuffled.share - group.fit.share > SHUFFLED_WORSE * worse
        return grown if is_better and shuffled.left_over >= LEAST_LEFT_OVER else None

    def _fit(self, clues: Sequence[Clue]) -> Fit:
        """The fit of every cell of one column, or of a random sample of the classes of several."""
        if len(clues) == 1:
            cells = clues[0].cells
            rows = np.bincount(cells.of_rows, minlength=cells.coverage.cells)
            return Fit.of(self.real_rows(rows[rows > 0]), cells.held(np.sort(clues[0].codes))[rows > 0])
        join = self.join(clues)
        sizes = join.classes.sizes
        sample = np.random.default_rng(0).choice(len(sizes), min(len(sizes), TESTED_CLASSES), replace=False)
        fitting = np.concatenate([pairs.rows_per_class() for pairs in join.pairs(sample, TESTED_COMPARISONS)])
        return Fit.of(self.real_rows(sizes[sample[: len(fitting)]]), fitting)


def _shuffled(clue: Clue) -> Clue:
    of_rows = np.random.default_rng(clue.position).permutation(clue.cells.of_rows)
    return replace(clue, cells=replace(clue.cells, of_rows=of_rows))


def _shuffled_nearby(clue: Clue) -> Clue:
    """The clue with its cells shuffled within each tenth of their order."""
    cells, rng = clue.cells, np.random.default_rng(clue.position)
    of_rows = cells.of_rows.copy()
    for block in np.array_split(order_of(cells.first[of_rows]), RANK_BLOCKS):
        of_rows[block] = rng.permutation(of_rows[block])
    return replace(clue, cells=replace(cells, of_rows=of_rows))
