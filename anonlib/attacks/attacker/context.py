"""One attacker, one release and one set of targets: the work that all sampled attacks share.

The targets are members of the release and outsiders, sampled in the same way.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from anonlib.attacks.attacker.background import Background, rebuild
from anonlib.attacks.attacker.linking import Links, ReleasedClasses, link
from anonlib.attacks.result import CannotRun, Contrast
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.codes import cell_hashes, commonest, count_between, missing_code, occurrences, row_hashes
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.attacks.utility.metrics import binning
from anonlib.policy import Grid
from anonlib.util.ragged import distinct

LEAST_GROUP = 10
MOST_TRAIT_COLUMNS = 16
BIG_CROWD = 100
BINNED_PEOPLE = 200_000  # a sample, whose quantiles cut a number into broad classes
CLOSE = 0.025  # a guessed number counts as right if it is within this share of its column's spread
EVERYONE, ALONE = "everyone", "people who stand out"


class Pool:
    """The people from whom targets are taken, in a random order, and how easy each is to attack in any release.

    Working that out takes passes over the whole original, so it is done once for samples of all sizes up to `most`.
    """

    def __init__(
        self, population: Population, members: np.ndarray, outsiders: np.ndarray, most: int, rng: np.random.Generator
    ) -> None:
        """`members` are numbers of the original's people, and `outsiders` are records."""
        self.population, sides = population, []
        for is_member, twins in ((True, population.twins[members]), (False, population.twins_of(outsiders))):
            order = rng.permutation(len(twins))
            is_alone = twins[order] == 0
            # The smallest sample that holds each one: as one of the first few, or of the first few who stand out.
            needed = np.where(is_alone, np.cumsum(is_alone), np.arange(1, len(order) + 1))
            places = np.flatnonzero(needed <= most)
            kept = order[places]
            codes = population.original.records[members[kept]] if is_member else outsiders[kept]
            person = members[kept] if is_member else np.full(len(kept), -1)
            sides.append((codes.astype(np.int64), person, twins[kept], places, needed[places]))
        self.codes, self.person, self.twins, self._places, self._needed = map(np.concatenate, zip(*sides, strict=True))
        self._odds: dict[int, np.ndarray] = {}

    def targets(self, count: int) -> "Targets":
        """Up to `count` random and `count` unique targets each from the members and the outsiders."""
        chosen = np.flatnonzero(self._needed <= count)
        person = self.person[chosen]
        return Targets(self, chosen, self.codes[chosen], person >= 0, self._places[chosen] < count, person)

    @cached_property
    def crowds(self) -> np.ndarray:
        """How ordinary each one is: how many others match them in one column, in all but one, and in all."""
        quasi, tables = self.population.quasi, (self.population.original.records, self.codes)
        whole = [row_hashes(table, quasi) for table in tables]
        near = np.array(
            [
                self._others(*(row - cell_hashes(table[:, i], place) for row, table in zip(whole, tables, strict=True)))
                for place, i in enumerate(quasi[:MOST_TRAIT_COLUMNS])
            ]
        )
        # These counts include the target, as the attacker's priors do. Otherwise the difference would mark members.
        broad = [10 + occurrences(own, everyone) for everyone, own in self._classes]
        # The others are capped: in a few big crowds, being one fewer would mark members too.
        counts = [*np.minimum([self.twins, near.sum(axis=0), *near], BIG_CROWD), *broad]
        return np.column_stack([*np.log1p(counts), self.twins > 0, near.any(axis=0)])

    def odds(self, secret: int) -> np.ndarray:
        """How well other people's values predict each one's secret, from each column and from all (naive Bayes)."""
        if secret not in self._odds:
            everyone, own = (classes.astype(np.int64) for classes in self._classify(secret))
            overall = (self._others(everyone, own) + 0.5) / (len(everyone) + 1)
            width = max(everyone.max(), own.max()) + 1
            chances = [
                (self._others(theirs * width + everyone, ours * width + own) + 5 * overall)
                / (self._others(theirs, ours) + 5)
                for theirs, ours in self._classes
            ]
            prior = np.log(overall / (1 - overall))
            evidence = sum(np.log(chance / (1 - chance)) - prior for chance in chances)
            together = [np.tanh((prior + weight * evidence) / 2) for weight in (0.5, 1.0)]
            self._odds[secret] = np.column_stack([overall, *chances, *together])
        return self._odds[secret]

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The quasi-identifiers in broad classes, for the original's people and for the pool."""
        return [self._classify(i) for i in self.population.quasi[:MOST_TRAIT_COLUMNS]]

    def _classify(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        everyone = self.population.original.records[:, position]
        classify = binning(everyone[:: 1 + len(everyone) // BINNED_PEOPLE], self.population.columns[position], 10)
        return classify(everyone).astype(np.int32), classify(self.codes[:, position])

    def _others(self, everyone: np.ndarray, own: np.ndarray) -> np.ndarray:
        """How many of the original's people share each one's key, leaving out that one."""
        return occurrences(own, everyone) - (self.person >= 0)


@dataclass(frozen=True, eq=False)
class Targets:
    """A random sample of the people, plus extra people who "stand out": their quasi-identifiers are unique.

    An average over everyone would hide these few, who are the first that a release harms.
    """

    pool: Pool
    chosen: np.ndarray  # their places in the pool
    codes: np.ndarray
    member: np.ndarray  # whether each is in the original
    random: np.ndarray  # whether each is in the random sample
    person: np.ndarray  # a member's number in the original
    _by_secret: dict[int, list[Contrast]] = field(default_factory=dict)

    @cached_property
    def typical(self) -> np.ndarray:
        """The members in the random sample, in random order."""
        return np.flatnonzero(self.member & self.random)

    @cached_property
    def groups(self) -> list[Contrast]:
        return self._contrasts({}, self.pool.crowds)

    def groups_for(self, secret: int) -> list[Contrast]:
        """The groups for guessing a secret. Those with a less common value have the most to lose."""
        if secret not in self._by_secret:
            usual = commonest(self.pool.population.original.records[:, secret])
            unusual = {"people with a less common value": self.random & (self.codes[:, secret] != usual)}
            self._by_secret[secret] = self._contrasts(unusual, np.hstack([self.pool.crowds, self.pool.odds(secret)]))
        return self._by_secret[secret]

    def _contrasts(self, further: dict[str, np.ndarray], traits: np.ndarray) -> list[Contrast]:
        groups = {EVERYONE: self.random, ALONE: self.pool.twins[self.chosen] == 0, **further}
        return [
            Contrast(name, inside, self.member, traits[self.chosen], is_part=name != EVERYONE)
            for name, inside in groups.items()
            if name == EVERYONE or min(np.sum(inside & self.member), np.sum(inside & ~self.member)) >= LEAST_GROUP
        ]


@dataclass(frozen=True, eq=False)
class Match:
    """The class that each target is linked to, under one reading of the release."""

    how: str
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
    def shown(self) -> np.ndarray:
        """Whether each released row has any quasi-identifier left."""
        return ~np.all([self.release.literal[i].hidden for i in self.population.quasi], axis=0)

    @cached_property
    def recovered(self) -> np.ndarray:
        """Whether each person's record, their quasi-identifiers and secrets, is anywhere among the rebuilt rows.

        A row with no quasi-identifier left is skipped: any match would be due to the synthetic table alone.
        """
        whole, records = self.population.quasi + self.population.secrets, self.population.original.records
        return occurrences(row_hashes(records, whole), row_hashes(self.rebuilt, whole)[self.shown]) > 0

    @cached_property
    def matches(self) -> list[Match]:
        known = self.targets.codes[:, self.release.known]
        priors = [self.background.priors[i] for i in self.release.known]
        matches = []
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

    def secrets(self) -> list[int]:
        if not self.population.secrets:
            raise CannotRun('The policy names no secret to attack. Give a column role = "sensitive".')
        return self.population.secrets

    def guesses(self) -> Iterator[tuple[int, Match, np.ndarray]]:
        """For each secret and reading, the share of each target's class with their value (Majeed and Hwang, Eq. 6)."""
        for secret in self.secrets():
            truth = self.targets.codes[:, secret]
            for match in self.matches:
                yield secret, match, self.sharing(match, secret, truth)

    def sharing(self, match: Match, secret: int, values: np.ndarray) -> np.ndarray:
        """The share of each target's class whose secret is the value given for that target, or close to it."""
        column = self.population.columns[secret]
        missing, prior = missing_code(column), self.population.original.records[:, secret]
        slack = 0
        if isinstance(column.domain, Grid) and (prior < missing).any():
            slack = int(CLOSE * np.ptp(np.quantile(prior[prior < missing], [0.01, 0.99])))
        low = np.where(values < missing, np.maximum(values - slack, 0), missing)
        high = np.where(values < missing, np.minimum(values + slack, missing - 1), missing)
        keys = np.sort(match.classes.of_rows * (missing + 1) + self.rebuilt[:, secret])
        start = match.links.best * (missing + 1)
        return count_between(keys, start + low, start + high) / match.sizes
