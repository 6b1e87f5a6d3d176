"""One attacker, one release and one set of targets: the work that all the sampled attacks share.

The targets are members (people of the original) and outsiders, who are sampled in the same way. A target is "unique" if
no other person of the original has their quasi-identifiers.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from anonlib.attacks.attacker.background import Background, rebuild
from anonlib.attacks.attacker.linking import Links, link
from anonlib.attacks.result import CannotRun, Contrast
from anonlib.attacks.tables.cells import ReleasedCells, ReleasedClasses
from anonlib.attacks.tables.codes import cell_hashes, commonest, count_between, missing_code, occurrences, row_hashes
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility.metrics import binning
from anonlib.policy import Grid
from anonlib.util.ragged import distinct

MIN_GROUP = 10  # members, and as many outsiders, for a subgroup to be attacked by itself
MAX_TRAIT_COLUMNS = 16
MAX_TRAIT_COUNT = 100  # counts of similar people are capped here
MAX_PEOPLE_FOR_BINS = 200_000  # the sample whose quantiles cut a number into bins
GUESS_TOLERANCE = 0.025  # a guessed number counts as right if it is within this share of its column's spread
EVERYONE, UNIQUE_PEOPLE = "everyone", "people who stand out"  # the groups' names in the report


class Pool:
    """The people from whom targets are taken, in a random order, with their traits.

    A trait says how easy a person is to attack in any release, whether or not they are in it (see `Contrast`). Traits
    take passes over the whole original, so they are worked out once for samples of all sizes up to `max_targets`.
    """

    def __init__(
        self,
        population: Population,
        members: np.ndarray,
        outsiders: np.ndarray,
        max_targets: int,
        rng: np.random.Generator,
    ) -> None:
        """`members` are numbers of the original's people, and `outsiders` are records."""
        self.population, sides = population, []
        for is_member, twins in ((True, population.twins[members]), (False, population.twins_of(outsiders))):
            order = rng.permutation(len(twins))
            is_unique = twins[order] == 0
            # A sample of n holds the first n people and the first n unique ones. This is the least n that holds each.
            needed = np.where(is_unique, np.cumsum(is_unique), np.arange(1, len(order) + 1))
            places = np.flatnonzero(needed <= max_targets)
            kept = order[places]
            codes = population.original.records[members[kept]] if is_member else outsiders[kept]
            person = members[kept] if is_member else np.full(len(kept), -1)
            sides.append((codes.astype(np.int64), person, twins[kept], places, needed[places]))
        self.codes, self.person, self.twins, self._places, self._needed = map(np.concatenate, zip(*sides, strict=True))
        self._predictability: dict[int, np.ndarray] = {}

    def targets(self, count: int) -> "Targets":
        """Up to `count` random and `count` unique targets each from the members and the outsiders."""
        chosen = np.flatnonzero(self._needed <= count)
        person = self.person[chosen]
        return Targets(self, chosen, self.codes[chosen], person >= 0, self._places[chosen] < count, person)

    @cached_property
    def ordinariness(self) -> np.ndarray:
        """Traits, [person, trait]: how many others share their quasi-identifiers in all, in all but one, and in one."""
        quasi, tables = self.population.quasi, (self.population.original.records, self.codes)
        whole = [row_hashes(table, quasi) for table in tables]
        near = np.array(
            [
                self._others(*(row - cell_hashes(table[:, i], place) for row, table in zip(whole, tables, strict=True)))
                for place, i in enumerate(quasi[:MAX_TRAIT_COLUMNS])
            ]
        )
        # These counts include the target, as the attacker's priors do. A count without the target would be one lower
        # for members than for outsiders, and a trait must not reveal membership.
        broad = [10 + occurrences(own, everyone) for everyone, own in self._binned_quasi]
        # The other counts leave the target out, and are capped: in a few large groups, one fewer would reveal it too.
        counts = [*np.minimum([self.twins, near.sum(axis=0), *near], MAX_TRAIT_COUNT), *broad]
        return np.column_stack([*np.log1p(counts), self.twins > 0, near.any(axis=0)])

    def predictability(self, sensitive: int) -> np.ndarray:
        """Traits, [person, trait]: how well other people predict their sensitive value, by naive Bayes."""
        if sensitive not in self._predictability:
            everyone, own = (classes.astype(np.int64) for classes in self._binned(sensitive))
            overall = (self._others(everyone, own) + 0.5) / (len(everyone) + 1)
            width = max(everyone.max(), own.max()) + 1
            chances = [
                (self._others(theirs * width + everyone, ours * width + own) + 5 * overall)
                / (self._others(theirs, ours) + 5)
                for theirs, ours in self._binned_quasi
            ]
            prior = np.log(overall / (1 - overall))
            evidence = sum(np.log(chance / (1 - chance)) - prior for chance in chances)
            together = [np.tanh((prior + weight * evidence) / 2) for weight in (0.5, 1.0)]
            self._predictability[sensitive] = np.column_stack([overall, *chances, *together])
        return self._predictability[sensitive]

    @cached_property
    def _binned_quasi(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each quasi-identifier in a few bins, for the original's people and for the pool."""
        return [self._binned(i) for i in self.population.quasi[:MAX_TRAIT_COLUMNS]]

    def _binned(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        everyone = self.population.original.records[:, position]
        classify = binning(everyone[:: 1 + len(everyone) // MAX_PEOPLE_FOR_BINS], self.population.columns[position], 10)
        return classify(everyone).astype(np.int32), classify(self.codes[:, position])

    def _others(self, everyone: np.ndarray, own: np.ndarray) -> np.ndarray:
        """For each key in `own`, which are the pool's: how many other people of the original have it."""
        return occurrences(own, everyone) - (self.person >= 0)


@dataclass(frozen=True, eq=False)
class Targets:
    """A random sample of the people, plus a sample of the unique ones.

    An average over everyone would hide the unique few, who are the first that a release harms.
    """

    pool: Pool
    chosen: np.ndarray  # their places in the pool
    codes: np.ndarray
    member: np.ndarray  # whether each is in the original
    random: np.ndarray  # whether each is in the random sample
    person: np.ndarray  # a member's number in the original
    _groups_by_column: dict[int, list[Contrast]] = field(default_factory=dict)

    @cached_property
    def random_members(self) -> np.ndarray:
        """The members in the random sample, in random order."""
        return np.flatnonzero(self.member & self.random)

    @cached_property
    def groups(self) -> list[Contrast]:
        return self._contrasts({}, self.pool.ordinariness)

    def groups_for(self, sensitive: int) -> list[Contrast]:
        """The groups in which a `sensitive` column is guessed. People with a less common value have most to lose."""
        if sensitive not in self._groups_by_column:
            usual = commonest(self.pool.population.original.records[:, sensitive])
            unusual = {"people with a less common value": self.random & (self.codes[:, sensitive] != usual)}
            self._groups_by_column[sensitive] = self._contrasts(
                unusual, np.hstack([self.pool.ordinariness, self.pool.predictability(sensitive)])
            )
        return self._groups_by_column[sensitive]

    def _contrasts(self, further: dict[str, np.ndarray], traits: np.ndarray) -> list[Contrast]:
        groups = {EVERYONE: self.random, UNIQUE_PEOPLE: self.pool.twins[self.chosen] == 0, **further}
        return [
            Contrast(name, inside, self.member, traits[self.chosen], is_subgroup=name != EVERYONE)
            for name, inside in groups.items()
            if name == EVERYONE or min(np.sum(inside & self.member), np.sum(inside & ~self.member)) >= MIN_GROUP
        ]


@dataclass(frozen=True, eq=False)
class Match:
    """The class that each target is linked to, under one reading of the release."""

    how: str  # the reading's name, a key of `ParsedRelease.readings`
    columns: list[ReleasedCells]
    classes: ReleasedClasses
    links: Links
    fits: np.ndarray  # whether every known cell of that class could be the target's

    @property
    def sizes(self) -> np.ndarray:
        return self.classes.sizes[self.links.best]


@dataclass(frozen=True, eq=False)
class AttackContext:
    targets: Targets
    release: ParsedRelease
    background: Background
    rng: np.random.Generator
    earlier: "AttackContext | None" = None  # the same attack on fewer targets, whose work is not done again

    @property
    def population(self) -> Population:
        return self.targets.pool.population

    @cached_property
    def rebuilt(self) -> np.ndarray:
        """A record for each released row, filled in with the help of the synthetic table."""
        return self.earlier.rebuilt if self.earlier else rebuild(self.release, self.background, self.rng)

    @cached_property
    def shows_quasi(self) -> np.ndarray:
        """Whether each released row has any quasi-identifier left."""
        return ~np.all([self.release.literal[i].is_suppressed for i in self.population.quasi], axis=0)

    @cached_property
    def recovered(self) -> np.ndarray:
        """Whether each person's quasi-identifiers and sensitive values stand together in any rebuilt row.

        A row with no quasi-identifier left is skipped: any match would be due to the synthetic table alone.
        """
        whole, records = self.population.quasi + self.population.sensitive, self.population.original.records
        return occurrences(row_hashes(records, whole), row_hashes(self.rebuilt, whole)[self.shows_quasi]) > 0

    @cached_property
    def matches(self) -> list[Match]:
        """Each target's link to a class, for each reading of the release."""
        known = self.targets.codes[:, self.release.known]
        priors = [self.background.priors[i] for i in self.release.known]
        matches = []
        # Linking is slow, so it is done once for each distinct set of known values, and not for those of `earlier`.
        done = known[:0] if self.earlier is None else self.earlier.targets.codes[:, self.release.known]
        _, first, places = np.unique(row_hashes(np.concatenate([done, known])), return_index=True, return_inverse=True)
        source = first[places[len(done) :]]  # for each target, the first with the same known values
        new = distinct(source[source >= len(done)])
        source = np.where(source < len(done), source, len(done) + np.searchsorted(new, source))
        for place, (how, (columns, classes)) in enumerate(self.release.readings.items()):
            parts = [] if self.earlier is None else [self.earlier.matches[place].links]
            parts += [link(known[new - len(done)], columns, priors, classes)] if len(new) else []
            links = Links(*(np.concatenate(figures)[source] for figures in zip(*map(astuple, parts), strict=True)))
            rows = classes.example[links.best]
            fits = [cells.fits(cells.of_rows[rows], codes) for cells, codes in zip(columns, known.T, strict=True)]
            matches.append(Match(how, columns, classes, links, np.all(fits, axis=0)))
        return matches

    def sensitive_columns(self) -> list[int]:
        if not self.population.sensitive:
            raise CannotRun('The policy names no secret to attack. Give a column role = "sensitive".')
        return self.population.sensitive

    def guesses(self) -> Iterator[tuple[int, Match, np.ndarray]]:
        """For each sensitive column and reading: the share of each target's class that has the target's value.

        This is Majeed and Hwang's D_risk (Eq. 6).
        """
        for sensitive in self.sensitive_columns():
            truth = self.targets.codes[:, sensitive]
            for match in self.matches:
                yield sensitive, match, self.sharing(match, sensitive, truth)

    def sharing(self, match: Match, sensitive: int, values: np.ndarray) -> np.ndarray:
        """The share of each target's class whose `sensitive` value is that target's entry in `values`, or near it."""
        column = self.population.columns[sensitive]
        missing, prior = missing_code(column), self.population.original.records[:, sensitive]
        tolerance = 0
        if isinstance(column.domain, Grid) and (prior < missing).any():
            tolerance = int(GUESS_TOLERANCE * np.ptp(np.quantile(prior[prior < missing], [0.01, 0.99])))
        low = np.where(values < missing, np.maximum(values - tolerance, 0), missing)
        high = np.where(values < missing, np.minimum(values + tolerance, missing - 1), missing)
        keys = np.sort(match.classes.of_rows * (missing + 1) + self.rebuilt[:, sensitive])
        start = match.links.best * (missing + 1)
        return count_between(keys, start + low, start + high) / match.sizes
