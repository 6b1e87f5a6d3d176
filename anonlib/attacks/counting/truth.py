"""Which released columns are true of the original's people, and which of them are true of the same person in a row.

The audit does not know whose row is whose. But if cells are true, every class fits at least as many rows of the
original as it has rows itself. Rows beyond that number are the class's "surplus": nobody can own them.

Each column is judged by itself first, so a noised or shifted one never hides what the others show. A column that is not
true as it stands may still be true by rank.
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

# True columns may have this share of surplus, so that a few edited rows do not hide the rest. The rows of strangers
# from the same population have about 0.45.
MAX_SURPLUS_SHARE = 0.1
MIN_CLASSES_TO_EXCUSE_ONE = 6  # among so many classes, one may be wholly wrong, as when a small class was padded
CONVINCING_BITS = 20  # odds of a million to one against the rows being those of strangers
MAX_MATCHING_Z = 0.25  # a class matches the original if their sizes differ by at most so many standard deviations
LARGE_CLASS_ROWS = 30
MIN_SHUFFLED_RATIO = 4  # a column belongs to a group if shuffling it multiplies the surplus by this much
MIN_SHUFFLED_SURPLUS = 5  # a shuffle that leaves less has shown nothing
MAX_TESTED_CLASSES, MAX_TESTED_COMPARISONS = 5000, 3_000_000
MAX_GROUPS = 3  # in an unverified release. With two it has already lost the reason "classes"
RANK_BLOCKS = 10  # the parts of a column's order within which `_shuffled_nearby` shuffles
OWN_RANGE_ROWS = 5  # a column whose ranges mostly have fewer rows than this is also read by rank


class Fit(NamedTuple):
    """How the classes of some columns compare with the rows of the original that fit them."""

    surplus: float  # summed over the classes, each in standard deviations of its size and capped at 1
    tight_classes: int  # those with a surplus, or within one standard deviation of it. Only they could show a flaw
    bits: float  # the evidence that the rows are these people's, and not strangers'

    @classmethod
    def of(cls, rows: np.ndarray, fitting: np.ndarray) -> "Fit":
        """For each class, `rows` are its own rows, and `fitting` the rows of the original that fit it."""
        excess = (rows - fitting) / np.sqrt(rows)
        # Among strangers, a small class has a surplus about as often as it matches, so a match is worth one bit. A
        # large class matches far less often, so its match is worth three. A surplus counts two bits against.
        matches = np.abs(excess) <= MAX_MATCHING_Z
        bits = np.where(rows[matches] < LARGE_CLASS_ROWS, 1, 3).sum() - 2 * np.sum(excess > MAX_MATCHING_Z)
        return cls(float(excess.clip(0, 1).sum()), int(np.sum(excess > -1)), float(bits))

    @property
    def share(self) -> float:
        return self.surplus / max(1, self.tight_classes)

    @property
    def is_true(self) -> bool:
        return self.surplus <= MAX_SURPLUS_SHARE * self.tight_classes + (
            self.tight_classes >= MIN_CLASSES_TO_EXCUSE_ONE
        )


@dataclass(frozen=True)
class TrueGroup:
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
        # Only a private release is trusted to have its noise. In any other, a column that is found to be true has none,
        # whatever the policy says, so the attacker can use it.
        self.known = [*(release.known if release.is_private else population.known_with([])), *self.formulas]

    @cached_property
    def examined(self) -> list[int]:
        """The columns that are tested. In a verified release, only those that could single someone out."""
        release = self._release
        if release.is_synthetic and release.is_private:
            return []
        known = [i for i in self.known if not readings.holds_means(release, i)]
        known.sort(key=release.is_noised)  # the first column starts the first group
        rest = [i for i in range(len(release.literal)) if i not in known]
        return known if release.published.is_verified else known + rest

    @cached_property
    def groups(self) -> list[TrueGroup]:
        """The largest first. There are several if columns were shuffled apart."""
        clues = list(self.true_alone.values())
        if not clues:
            return [] if self.examined else [TrueGroup([], Fit(0, 0, 0))]
        if not (fit := self._fit(clues)).surplus:  # the usual case: all true columns are true of the same person
            return [self._grown(TrueGroup(clues, fit))]
        groups: list[TrueGroup] = []
        most = len(clues) if self._release.published.is_verified else MAX_GROUPS
        for seed in clues:
            if len(groups) < most and not any(seed.position in group.positions for group in groups):
                groups.append(self._grown(TrueGroup([seed], self._fit([seed]))))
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

    def is_linked(self, group: TrueGroup) -> bool:
        """Whether the group's columns are shown to belong together: shuffled apart, they no longer fit."""
        shuffled = self._fit([_shuffled(clue) for clue in group.clues])
        return shuffled.surplus >= max(MIN_SHUFFLED_SURPLUS, MIN_SHUFFLED_RATIO * group.fit.surplus)

    def is_known(self, clue: Clue) -> bool:
        return clue.position in self.known

    def join(self, clues: Sequence[Clue]) -> Join:
        """The last join is kept, as the count usually needs the one that was just tested."""
        if self._last_join is None or self._last_join[0] != clues:
            self._last_join = None  # frees its memory first
            self._last_join = clues, Join(clues, self._release.rows, len(self._population.original.rows))
        return self._last_join[1]

    def real_rows(self, sizes: np.ndarray) -> np.ndarray:
        """How many rows of the original classes of these `sizes` must fit. Rows that `harden` fuses in are nobody's."""
        manifest = self._release.published.verified_manifest
        if manifest.get("hardened", {}).get("fuse"):
            return np.minimum(sizes, manifest["criteria"]["k"])
        return sizes / self.repeats

    def _grown(self, group: TrueGroup) -> TrueGroup:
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
        if not self._release.published.is_verified:
            yield from readings.by_rank(self._release, self._population, position)

    def _with_first(self, group: TrueGroup, clues: Iterator[Clue]) -> TrueGroup:
        return next(filter(None, (self._with(group, clue) for clue in clues)), group)

    def _with(self, group: TrueGroup, clue: Clue) -> TrueGroup | None:
        """`group` with one more clue, or None if that clue is not shown to be true of the same people."""
        grown = TrueGroup([*group.clues, clue], self._fit([*group.clues, clue]))
        added_surplus = grown.fit.share - group.fit.share
        if not grown.fit.is_true:
            return None
        if clue.reading == "rank":
            # Any column fits by rank when it is alone, and roughly fits beside one that rises with it. So it must add
            # no surplus, and must stop fitting once its cells have changed places with nearby ones.
            is_exact = added_surplus <= 0 and not self._fit([*group.clues, _shuffled_nearby(clue)]).is_true
            return grown if is_exact else None
        if added_surplus <= 0:
            return grown
        # Any column nearly fits beside one that is nearly constant. So a fit with flaws counts only if it is much
        # better than that of the same cells in a random order.
        shuffled = self._fit([*group.clues, _shuffled(clue)])
        is_better = shuffled.share - group.fit.share > MIN_SHUFFLED_RATIO * added_surplus
        return grown if is_better and shuffled.surplus >= MIN_SHUFFLED_SURPLUS else None

    def _fit(self, clues: Sequence[Clue]) -> Fit:
        """How well the `clues` fit together. A single column is tested in full, and several on a sample of classes."""
        if len(clues) == 1:
            cells = clues[0].cells
            rows = np.bincount(cells.of_rows, minlength=cells.coverage.cells)
            return Fit.of(self.real_rows(rows[rows > 0]), cells.count_covered(np.sort(clues[0].codes))[rows > 0])
        join = self.join(clues)
        sizes = join.classes.sizes
        sample = np.random.default_rng(0).choice(len(sizes), min(len(sizes), MAX_TESTED_CLASSES), replace=False)
        fitting = np.concatenate([pairs.rows_per_class() for pairs in join.pairs(sample, MAX_TESTED_COMPARISONS)])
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
