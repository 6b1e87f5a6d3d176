"""Whether the rows that share a column's value are one person's.

The test compares pairs of such rows. If they are one person's, they agree in traits that do not change, such as sex and
date of birth, far more often than two random rows do.
"""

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

MOST_PAIRS = 20_000  # of rows that are compared
# Thresholds of Cohen's kappa, which is 0 for chance agreement and 1 for full agreement.
CONSTANT_KAPPA = 0.98  # a person's sex and birth date do not change
DRIFTING_KAPPA = 0.8  # their age, and the spelling of their name, do
UNRELATED_KAPPA = 0.5
# Log-likelihood ratios against chance.
SOME_EVIDENCE = 7.0  # about 1,000 to 1, which is enough if the column's name suggests a person
STRONG_EVIDENCE = 14.0  # about a million to 1
LEAST_TIMES_CHANCE = 5  # namesakes agree in age a little more often than chance, since names follow fashion
# Where the evidence is weak, a column with fewer different values than this is a category, not an id or a name.
LEAST_PEOPLE, LEAST_NAMES = 10, 4
# A column's groups of rows could be people if it meets one of these: (fewest values, most rows per value on average).
GROUPINGS = ((15, 50), (100, math.inf))
NEARLY_ALL_SHARE = 0.8
LONGEST_STUDY_YEARS = 20  # one person's ages may differ by this much
_NAMED_LIKE_IDS = (Clue.PERSON, Clue.KEY, Clue.NATIONAL, Clue.CONTACT)


class Verdict(Enum):
    NO = auto()
    UNSURE = auto()
    YES = auto()


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """One column of the sample, with an integer code for each different value."""

    name: str
    clue: Clue
    codes: np.ndarray  # -1 where missing
    tolerance: int = 0  # one person's codes may differ by this much, as their ages do
    is_label: bool = True  # False if it looks like dates or measurements, which are no ids

    @classmethod
    def of(cls, values: Values) -> "CodedColumn":
        return cls(values.profile.name, Clue.NONE, np.where(values.is_filled, values.codes, -1))

    def take(self, rows: np.ndarray) -> "CodedColumn":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @cached_property
    def pairs(self) -> np.ndarray:
        """Pairs of rows with the same value, in an array of shape (2, pairs).

        They are drawn at random, because the file may be sorted by a trait.
        """
        rows = np.flatnonzero(self.codes >= 0)
        if self.distinct == len(rows):
            return np.empty((2, 0), np.int64)
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[order_of(self.codes[rows])]
        same = np.flatnonzero(np.diff(self.codes[rows]) == 0)
        return rows[[same, same + 1]]

    def chance(self, tolerance: int) -> float:
        """The probability that two random rows agree to within `tolerance`."""
        shares = self.counts / self.counts.sum()
        return float(shares @ np.convolve(shares, np.ones(2 * tolerance + 1))[tolerance : tolerance + len(shares)])


def combined(name: str, clue: Clue, parts: Sequence[CodedColumn]) -> CodedColumn:
    """Several columns as one, whose value is missing where that of any part is."""
    codes = np.array([part.codes for part in parts])
    return CodedColumn(name, clue, np.where((codes >= 0).all(axis=0), tuple_numbers(codes + 1), -1))


class Agreement(NamedTuple):
    """How often the pairs of rows agree in one trait."""

    trait: CodedColumn
    pairs: int
    share: float  # of the pairs, that agree
    chance: float

    @property
    def kappa(self) -> float:
        return (self.share - self.chance) / (1 - self.chance)

    @property
    def is_fixed(self) -> bool:
        """Whether the trait agrees as often as it does within one person."""
        return self.kappa >= (CONSTANT_KAPPA if self.trait.clue in (Clue.SEX, Clue.BIRTH) else DRIFTING_KAPPA)

    @property
    def evidence(self) -> float:
        """The log-likelihood ratio of the observed agreement against chance: pairs * KL(share || chance)."""
        terms = ((self.share, self.chance), (1 - self.share, 1 - self.chance))
        return self.pairs * sum(p * math.log(p / q) for p, q in terms if p) if self.share > self.chance else 0.0


def agreements(column: CodedColumn, traits: Sequence[CodedColumn]) -> list[Agreement]:
    """How often rows that share a value of `column` agree in each trait. Nearly constant traits are skipped."""
    found, pairs = [], column.pairs[:, :: column.pairs.shape[1] // MOST_PAIRS + 1]
    for trait in traits:
        first, second = trait.codes[pairs]
        held = (first >= 0) & (second >= 0)
        if held.any() and (chance := trait.chance(trait.tolerance)) < 0.9:
            found.append(
                Agreement(trait, int(held.sum()), np.mean(abs(first - second)[held] <= trait.tolerance), chance)
            )
    return found


def determines(column: CodedColumn, other: CodedColumn) -> bool:
    """Whether rows that share a value of `column` nearly always agree in `other`, beyond any doubt."""
    if np.count_nonzero(column.counts > 1) < 2:  # one heap, such as the zeros among amounts, shows no rule
        return False
    return any(one.kappa >= CONSTANT_KAPPA and one.evidence >= STRONG_EVIDENCE for one in agreements(column, [other]))


def judge(column: CodedColumn, others: Sequence[CodedColumn]) -> Verdict:
    """Whether `column` shows that people have several rows. NO if none of its values repeats."""
    if not column.pairs.size:
        return Verdict.NO
    verdict = _by_traits(column, others)
    return Verdict.UNSURE if verdict is Verdict.NO and _groups_like_people(column, others) else verdict


def _by_traits(column: CodedColumn, others: Sequence[CodedColumn]) -> Verdict:
    """The verdict from sex, age and birth. The more the column's name suggests an id, the less evidence is needed."""
    found = agreements(column, _traits(column, others))
    informative = [one for one in found if not _is_implied(one.trait, column)]
    if not informative and all(one.kappa >= UNRELATED_KAPPA for one in found):
        return _by_name_alone(column)
    # Some trait varies among the rows of one value, so those rows are not all one person's.
    if not all(one.is_fixed for one in found):
        return Verdict.UNSURE if _is_partly_people(column, found, informative) else Verdict.NO
    # From here on the traits agree. That confirms a column that is named like an id. Others must also beat chance.
    if column.clue in _NAMED_LIKE_IDS:
        return Verdict.YES
    evidence = sum(one.evidence for one in informative)
    if column.clue in (Clue.NAME, Clue.SERIAL):
        is_sure = evidence >= SOME_EVIDENCE and (column.clue is Clue.NAME or not _is_stratum(column, found))
        return Verdict.YES if is_sure else Verdict.UNSURE
    if evidence < STRONG_EVIDENCE or column.distinct < LEAST_PEOPLE:
        return Verdict.NO
    # A mere category can go with one trait, as a ward does with a sex. So it takes two kinds of trait.
    if len({one.trait.clue for one in found}) > 1 and not _is_stratum(column, found):
        return Verdict.YES if column.clue is Clue.NONE else Verdict.UNSURE
    return Verdict.NO


def _groups_like_people(column: CodedColumn, others: Sequence[CodedColumn]) -> bool:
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
    values_by_group_size = np.bincount(column.counts[column.counts > 0])
    have_one_size = values_by_group_size[2:].max() >= NEARLY_ALL_SHARE * column.distinct
    if have_one_size:
        return True
    adjacent = np.count_nonzero((np.diff(column.codes) == 0) & (column.codes[1:] >= 0))
    stand_together = adjacent >= max(NEARLY_ALL_SHARE * column.pairs.shape[1], column.distinct / 2)
    coarser = (one for one in others if one.distinct < column.distinct and not _is_implied(one, column))
    return column.is_label and bool(stand_together or any(determines(column, one) for one in coarser))


def _contradicts(found: Agreement, column: CodedColumn) -> bool:
    """Whether the rows that share a value of `column` differ in a trait more than one person's can."""
    if found.trait.clue is not Clue.AGE:
        return found.kappa < DRIFTING_KAPPA
    if not found.trait.tolerance:  # bands, through which people move slowly
        return found.kappa < UNRELATED_KAPPA / 2
    first, second = found.trait.codes[column.pairs]
    return bool(np.mean(abs(first - second)[(first >= 0) & (second >= 0)] > LONGEST_STUDY_YEARS) > 0.05)


def _traits(column: CodedColumn, others: Sequence[CodedColumn]) -> list[CodedColumn]:
    """The traits to compare. Names and contacts change and are misspelt, so they count only without age or birth."""
    clues = {Clue.SEX, Clue.AGE, Clue.BIRTH}
    if not any(other.clue in (Clue.AGE, Clue.BIRTH) for other in others):
        clues |= {Clue.NAME, Clue.CONTACT}
    return [other for other in others if other.clue in clues and other.name != column.name]


def _is_implied(trait: CodedColumn, column: CodedColumn) -> bool:
    """Whether sharing `column` implies sharing `trait`, as a name implies a sex and a birth date an age."""
    return (column.clue, trait.clue) in ((Clue.NAME, Clue.SEX), (Clue.BIRTH, Clue.AGE), (Clue.BIRTH, Clue.BIRTH))


def _by_name_alone(column: CodedColumn) -> Verdict:
    """The verdict of the name alone, when no known trait can test `column`."""
    if column.clue in _NAMED_LIKE_IDS:
        return Verdict.YES
    least = {Clue.NAME: LEAST_NAMES, Clue.SERIAL: LEAST_PEOPLE}.get(column.clue, math.inf)
    return Verdict.UNSURE if column.distinct >= least else Verdict.NO


def _is_partly_people(column: CodedColumn, found: Sequence[Agreement], informative: Sequence[Agreement]) -> bool:
    """For a column whose traits disagree: whether some of its groups are still one person's, or only ages differ."""
    if column.clue in (Clue.NONE, Clue.OTHER_THING) or not informative:
        return False
    steady = all(one.kappa >= UNRELATED_KAPPA for one in found if one.trait.clue is not Clue.AGE)
    if steady and sum(one.evidence for one in informative if one.kappa >= UNRELATED_KAPPA) >= SOME_EVIDENCE:
        return True
    if column.clue in (Clue.SERIAL, Clue.BIRTH):
        return False
    first, second = combined("", Clue.NONE, [one.trait for one in found]).codes[column.pairs]
    chance = combined("", Clue.NONE, [one.trait for one in informative]).chance(0)
    alike = Agreement(column, len(first), np.mean((first == second) & (first >= 0)), chance)
    return alike.share >= LEAST_TIMES_CHANCE * chance > 0 and alike.evidence >= STRONG_EVIDENCE


def _is_stratum(column: CodedColumn, found: Sequence[Agreement]) -> bool:
    """Whether age and sex determine the column, as they do a stratum's code.

    They never determine an id, because some people share both.
    """
    if any(one.trait.clue not in (Clue.AGE, Clue.SEX) for one in found):
        return False
    traits = [one.trait for one in found]
    return combined("", Clue.NONE, [column, *traits]).distinct == combined("", Clue.NONE, traits).distinct
