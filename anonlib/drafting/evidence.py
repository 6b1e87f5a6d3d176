"""Whether the rows that share a column's value are one person's, judged by stable traits such as sex and age."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anonlib.drafting.names import Clue
from anonlib.drafting.values import Values
from anonlib.util.ragged import order_of, tuple_numbers

MOST_PAIRS = 20_000
# Thresholds of kappa: agreement from chance (0) to always (1). Ages and spellings drift; sex and birth dates do not.
STEADY, DRIFTING, UNRELATED = 0.98, 0.8, 0.5
# Log-likelihood ratios against chance: 1 in 1,000 where the name suggests a person, and otherwise 1 in a million.
SOME_EVIDENCE, STRONG_EVIDENCE = 7.0, 14.0
LEAST_ODDS = 5  # times chance: namesakes are a little more often of an age, since names follow fashion
# Limits for an id that only its values suggest. With weak evidence, a column of few values is taken for a category.
LEAST_PEOPLE, LEAST_NAMES = 10, 4
# Groups that could be people: at least so many values, with at most so many rows each on average.
GROUPINGS = ((15, 50), (100, math.inf))
NEARLY_ALL = 0.8
LONGEST_STUDY = 20  # years by which one person's ages may differ


class Verdict(Enum):
    NO = auto()
    UNSURE = auto()
    YES = auto()


@dataclass(frozen=True, eq=False)
class Sample:
    """A column of the sample, as a number for each value."""

    name: str
    clue: Clue
    codes: np.ndarray  # -1 where missing
    slack: int = 0  # how far one person's codes may lie apart, as ages do
    is_label: bool = True  # False for what looks like dates or measurements

    @classmethod
    def of(cls, values: Values) -> "Sample":
        return cls(values.profile.name, Clue.NONE, np.where(values.is_filled, values.codes, -1))

    def take(self, rows: np.ndarray) -> "Sample":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @cached_property
    def pairs(self) -> np.ndarray:
        """[2, pair]: pairs of rows with the same value. They are random, as the file may be sorted by age."""
        rows = np.flatnonzero(self.codes >= 0)
        if self.distinct == len(rows):
            return np.empty((2, 0), np.int64)
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[order_of(self.codes[rows])]
        same = np.flatnonzero(np.diff(self.codes[rows]) == 0)
        return rows[[same, same + 1]]

    def chance(self, slack: int) -> float:
        """The probability that two random rows agree to within `slack`."""
        shares = self.counts / self.counts.sum()
        return float(shares @ np.convolve(shares, np.ones(2 * slack + 1))[slack : slack + len(shares)])


def together(name: str, clue: Clue, parts: Sequence[Sample]) -> Sample:
    """Several columns as one, missing where any is."""
    codes = np.array([part.codes for part in parts])
    return Sample(name, clue, np.where((codes >= 0).all(axis=0), tuple_numbers(codes + 1), -1))


class Agreement(NamedTuple):
    trait: Sample
    pairs: int
    share: float  # of the pairs, that agree
    chance: float

    @property
    def kappa(self) -> float:
        return (self.share - self.chance) / (1 - self.chance)

    @property
    def is_fixed(self) -> bool:
        return self.kappa >= (STEADY if self.trait.clue in (Clue.SEX, Clue.BIRTH) else DRIFTING)

    @property
    def evidence(self) -> float:
        terms = ((self.share, self.chance), (1 - self.share, 1 - self.chance))
        return self.pairs * sum(p * math.log(p / q) for p, q in terms if p) if self.share > self.chance else 0.0


def agreements(column: Sample, traits: Sequence[Sample]) -> list[Agreement]:
    """How far the rows that share a value of `column` agree in each trait that they hold and that varies."""
    found, pairs = [], column.pairs[:, :: column.pairs.shape[1] // MOST_PAIRS + 1]
    for trait in traits:
        first, second = trait.codes[pairs]
        held = (first >= 0) & (second >= 0)
        if held.any() and (chance := trait.chance(trait.slack)) < 0.9:
            found.append(Agreement(trait, int(held.sum()), np.mean(abs(first - second)[held] <= trait.slack), chance))
    return found


def determines(column: Sample, other: Sample) -> bool:
    """Whether rows that share a value of `column` nearly always agree in `other`, beyond any doubt."""
    if np.count_nonzero(column.counts > 1) < 2:  # one heap, such as the zeros among amounts, shows no rule
        return False
    return any(one.kappa >= STEADY and one.evidence >= STRONG_EVIDENCE for one in agreements(column, [other]))


def judge(column: Sample, others: Sequence[Sample]) -> Verdict:
    """Whether `column` shows that people have several rows. NO if none of its values repeats."""
    if not column.pairs.size:
        return Verdict.NO
    verdict = _by_traits(column, others)
    return Verdict.UNSURE if verdict is Verdict.NO and _groups_like_people(column, others) else verdict


def _by_traits(column: Sample, others: Sequence[Sample]) -> Verdict:
    """The verdict of sex, age and birth. The better the name suits an id, the less evidence is needed."""
    found = agreements(column, _traits(column, others))
    telling = [one for one in found if not _is_implied(one.trait, column)]
    if not telling and all(one.kappa >= UNRELATED for one in found):
        return _untested(column)
    if not all(one.is_fixed for one in found):
        return Verdict.UNSURE if _is_partly_people(column, found, telling) else Verdict.NO
    if column.clue in (Clue.PERSON, Clue.KEY, Clue.NATIONAL, Clue.CONTACT):
        return Verdict.YES
    evidence = sum(one.evidence for one in telling)
    if column.clue in (Clue.NAME, Clue.SERIAL):
        is_sure = evidence >= SOME_EVIDENCE and (column.clue is Clue.NAME or not _is_stratum(column, found))
        return Verdict.YES if is_sure else Verdict.UNSURE
    if evidence < STRONG_EVIDENCE or column.distinct < LEAST_PEOPLE:
        return Verdict.NO
    if len({one.trait.clue for one in found}) > 1 and not _is_stratum(column, found):
        return Verdict.YES if column.clue is Clue.NONE else Verdict.UNSURE
    return Verdict.NO


def _groups_like_people(column: Sample, others: Sequence[Sample]) -> bool:
    """Whether the column's groups of rows could be people, whatever it is called, and something suggests that they are.

    A category has rows all over the file, in numbers that vary, and they differ in other columns. A person's rows
    stand together, or are as many as everyone else's, or agree in something about the person.
    """
    rows_each = column.counts.sum() / column.distinct
    if not any(column.distinct >= least and rows_each <= most for least, most in GROUPINGS):
        return False
    traits = agreements(
        column, [one for one in _traits(column, others) if one.clue in (Clue.SEX, Clue.AGE, Clue.BIRTH)]
    )
    if any(_contradicts(one, column) for one in traits) or (traits and _is_stratum(column, traits)):
        return False
    sizes = np.bincount(column.counts[column.counts > 0])
    if sizes[2:].max() >= NEARLY_ALL * column.distinct:
        return True
    adjacent = np.count_nonzero((np.diff(column.codes) == 0) & (column.codes[1:] >= 0))
    stand_together = adjacent >= max(NEARLY_ALL * column.pairs.shape[1], column.distinct / 2)
    coarser = (one for one in others if one.distinct < column.distinct and not _is_implied(one, column))
    return column.is_label and bool(stand_together or any(determines(column, one) for one in coarser))


def _contradicts(found: Agreement, column: Sample) -> bool:
    """Whether the rows that share a value of `column` differ in a trait more than one person's can."""
    if found.trait.clue is not Clue.AGE:
        return found.kappa < DRIFTING
    if not found.trait.slack:  # bands, through which people move slowly
        return found.kappa < UNRELATED / 2
    first, second = found.trait.codes[column.pairs]
    return bool(np.mean(abs(first - second)[(first >= 0) & (second >= 0)] > LONGEST_STUDY) > 0.05)


def _traits(column: Sample, others: Sequence[Sample]) -> list[Sample]:
    """The traits to compare. Names and contacts change and are misspelt, so they count only without age or birth."""
    clues = {Clue.SEX, Clue.AGE, Clue.BIRTH}
    if not any(other.clue in (Clue.AGE, Clue.BIRTH) for other in others):
        clues |= {Clue.NAME, Clue.CONTACT}
    return [other for other in others if other.clue in clues and other.name != column.name]


def _is_implied(trait: Sample, column: Sample) -> bool:
    """Whether sharing `column` implies sharing `trait`, as a name implies a sex and a birth date an age."""
    return (column.clue, trait.clue) in ((Clue.NAME, Clue.SEX), (Clue.BIRTH, Clue.AGE), (Clue.BIRTH, Clue.BIRTH))


def _untested(column: Sample) -> Verdict:
    """The verdict of the name alone, when no known trait can test `column`."""
    if column.clue in (Clue.PERSON, Clue.KEY, Clue.NATIONAL, Clue.CONTACT):
        return Verdict.YES
    least = {Clue.NAME: LEAST_NAMES, Clue.SERIAL: LEAST_PEOPLE}.get(column.clue, math.inf)
    return Verdict.UNSURE if column.distinct >= least else Verdict.NO


def _is_partly_people(column: Sample, found: Sequence[Agreement], telling: Sequence[Agreement]) -> bool:
    """Whether some of the rows that share a value are one person's, or all are and their age moves on."""
    if column.clue in (Clue.NONE, Clue.OTHER_THING) or not telling:
        return False
    steady = all(one.kappa >= UNRELATED for one in found if one.trait.clue is not Clue.AGE)
    if steady and sum(one.evidence for one in telling if one.kappa >= UNRELATED) >= SOME_EVIDENCE:
        return True
    if column.clue in (Clue.SERIAL, Clue.BIRTH):
        return False
    first, second = together("", Clue.NONE, [one.trait for one in found]).codes[column.pairs]
    chance = together("", Clue.NONE, [one.trait for one in telling]).chance(0)
    alike = Agreement(column, len(first), np.mean((first == second) & (first >= 0)), chance)
    return alike.share >= LEAST_ODDS * chance > 0 and alike.evidence >= STRONG_EVIDENCE


def _is_stratum(column: Sample, found: Sequence[Agreement]) -> bool:
    """Whether age and sex determine the column, as for a stratum's code. Not so for an id: some people share both."""
    if any(one.trait.clue not in (Clue.AGE, Clue.SEX) for one in found):
        return False
    traits = [one.trait for one in found]
    return together("", Clue.NONE, [column, *traits]).distinct == together("", Clue.NONE, traits).distinct
