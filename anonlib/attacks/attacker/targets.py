"""The attacks' targets: members of the release and outsiders, sampled in the same way."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anonlib.attacks.result import Contrast
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import cell_hashes, commonest, occurrences, row_hashes
from anonlib.attacks.utility.metrics import binning

LEAST_GROUP = 10
MOST_TRAIT_COLUMNS = 16
BIG_CROWD = 100
EVERYONE, ALONE = "everyone", "people who stand out"


@dataclass(frozen=True, eq=False)
class Targets:
    """A random sample of the people, plus extra people who "stand out": their quasi-identifiers are unique.

    An average over everyone would hide these few, who are the first that a release harms.
    """

    population: Population
    codes: np.ndarray
    member: np.ndarray  # whether each is in the original
    random: np.ndarray  # whether each is in the random sample
    twins: np.ndarray  # how many other people of the original have their quasi-identifiers
    person: np.ndarray  # a member's number in the original

    @cached_property
    def typical(self) -> np.ndarray:
        """The members in the random sample, in random order."""
        return np.flatnonzero(self.member & self.random)

    @cached_property
    def groups(self) -> list[Contrast]:
        return self._contrasts({EVERYONE: self.random, ALONE: self.twins == 0}, self._crowds)

    def groups_for(self, secret: int) -> list[Contrast]:
        """The groups for guessing a secret. Those with a less common value have the most to lose."""
        if secret not in self._by_secret:
            usual = commonest(self.population.original.records[:, secret])
            unusual = self.random & (self.codes[:, secret] != usual)
            groups = {EVERYONE: self.random, ALONE: self.twins == 0, "people with a less common value": unusual}
            self._by_secret[secret] = self._contrasts(groups, np.column_stack([self._crowds, *self._odds(secret)]))
        return self._by_secret[secret]

    @cached_property
    def _by_secret(self) -> dict[int, list[Contrast]]:
        return {}

    def _contrasts(self, groups: dict[str, np.ndarray], traits: np.ndarray) -> list[Contrast]:
        return [
            Contrast(name, chosen, self.member, traits, is_part=name != EVERYONE)
            for name, chosen in groups.items()
            if name == EVERYONE or min(np.sum(chosen & self.member), np.sum(chosen & ~self.member)) >= LEAST_GROUP
        ]

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The quasi-identifiers in broad classes, for the original's people and for the targets."""
        return [self._classify(i) for i in self.population.quasi[:MOST_TRAIT_COLUMNS]]

    def _classify(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        everyone = self.population.original.records[:, position]
        classify = binning(everyone, self.population.columns[position], 10)
        return classify(everyone), classify(self.codes[:, position])

    def _others(self, everyone: np.ndarray, own: np.ndarray) -> np.ndarray:
        """How many of the original's people share each target's key, leaving out the target."""
        return occurrences(own, everyone) - self.member

    @cached_property
    def _crowds(self) -> np.ndarray:
        """How ordinary each target is: how many others match them in one column, in all but one, and in all."""
        quasi = self.population.quasi
        tables = self.population.original.records[:, quasi], self.codes[:, quasi]
        whole = [row_hashes(table) for table in tables]
        near = np.array(
            [
                self._others(*(row - cell_hashes(table[:, i], i) for row, table in zip(whole, tables, strict=True)))
                for i in range(len(self._classes))
            ]
        )
        # These counts include the target, as the attacker's priors do. Otherwise the difference would mark members.
        broad = [10 + occurrences(own, everyone) for everyone, own in self._classes]
        # The others are capped: in a few big crowds, being one fewer would mark members too.
        counts = [*np.minimum([self.twins, near.sum(axis=0), *near], BIG_CROWD), *broad]
        return np.column_stack([*np.log1p(counts), self.twins > 0, near.any(axis=0)])

    def _odds(self, secret: int) -> list[np.ndarray]:
        """How well other people's values predict each target's secret, from each column and from all (naive Bayes)."""
        everyone, own = self._classify(secret)
        overall = (self._others(everyone, own) + 0.5) / (len(everyone) + 1)
        width = max(everyone.max(), own.max()) + 1
        chances = [
            (self._others(theirs * width + everyone, ours * width + own) + 5 * overall)
            / (self._others(theirs, ours) + 5)
            for theirs, ours in self._classes
        ]
        prior = np.log(overall / (1 - overall))
        evidence = sum(np.log(chance / (1 - chance)) - prior for chance in chances)
        return [overall, *chances, *(np.tanh((prior + weight * evidence) / 2) for weight in (0.5, 1.0))]


def choose(
    population: Population, members: np.ndarray, outsiders: np.ndarray, count: int, rng: np.random.Generator
) -> Targets:
    """Up to `count` random and `count` unique targets each from `members` (numbers) and `outsiders` (records)."""
    sides = []
    for is_member, codes, twins in (
        (True, population.original.records[members], population.twins[members]),
        (False, outsiders, population.twins_of(outsiders)),
    ):
        order = rng.permutation(len(codes))
        twins = twins[order]
        kept = np.flatnonzero((np.arange(len(order)) < count) | ((twins == 0) & (np.cumsum(twins == 0) <= count)))
        person = members[order[kept]] if is_member else np.full(len(kept), -1)
        sides.append((codes[order[kept]], np.full(len(kept), is_member), kept < count, twins[kept], person))
    return Targets(population, *(np.concatenate(parts) for parts in zip(*sides, strict=True)))
