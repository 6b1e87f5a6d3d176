"""One attacker, one release and one set of targets: the work that all attacks share."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from anonlib.attacks.attacker.background import Background
from anonlib.attacks.attacker.linking import Links, ReleasedClasses, link
from anonlib.attacks.attacker.rebuilding import rebuild
from anonlib.attacks.attacker.targets import Targets
from anonlib.attacks.result import CannotRun
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import count_between, missing_code, occurrences, row_hashes
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.schema import Grid
from anonlib.util.ragged import distinct

CLOSE = 0.025  # a guessed number counts as right if it is within this share of its column's spread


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
    earlier: "AttackContext | None" = None  # the same attack on fewer targets, whose links are not made again

    @property
    def population(self) -> Population:
        return self.targets.population

    @cached_property
    def rebuilt(self) -> np.ndarray:
        return rebuild(self.release, self.background, self.rng)

    @cached_property
    def filled(self) -> np.ndarray:
        """A record for each released row, as someone with nothing but the release would fill it in."""
        return np.array([cells.guess(self.rng) for cells in self.release.literal]).T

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


def about(context: AttackContext, secret: int, match: Match) -> str:
    return phrase(f"guessing {context.population.columns[secret].name}", match.how)


def phrase(*parts: str) -> str:
    """A trial's label: the non-empty `parts`, joined by commas."""
    return ", ".join(filter(None, parts))
