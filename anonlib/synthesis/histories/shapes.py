"""The shape of a table's histories, from noisy counts of people: how long they get, and how each column behaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from itertools import combinations
from typing import Self

import numpy as np

from anonlib.policy import Grid
from anonlib.privacy.keys import Keys
from anonlib.privacy.zcdp import cost, scale_for
from anonlib.records.fields import Coded
from anonlib.synthesis.curator import Curator
from anonlib.synthesis.histories.joining import Histories, Joined, is_date, owners, positions

NOISE_SIGMAS = 3  # a noisy count below this may be of nobody
CLEAR_SIGMAS = 4.5  # noise alone passes this in one of 300,000 cells
MANY_SIGMAS = 20  # a rule needs so many people who follow it, so that those whom the noise may hide are few beside them
BREAKING = 0.1  # for each person who keeps the order of two dates, so many may break it in some row
SLIPS = 0.02  # for each person whose values rise, so many may have one that falls
CONFIRMING = Fraction(1, 2)  # the most that one constant column may take again, as a share of the first look at all
AMPLE_SIGMAS = 1000  # with so many people, the typical number of rows is their mean
LENGTH_SHARE = Fraction(1, 4)  # of the budget, for the histogram of lengths


class Course(Enum):
    """How a column runs along one person's rows. Categories rise in the order of their list, and across empty cells."""

    CONSTANT = "constant"
    RISING = "rising"  # it never falls
    STRICT = "strictly rising"
    FREE = "free"


UNCLEAR = len(Course)  # the cell of people who have one value and empty cells. They rule out only a constant column


def length_edges(most: int) -> np.ndarray:
    """0, 1, 2, 3, 4, 6, 8, 12, 16 and so on, and last `most` + 1."""
    doublings = 2 ** np.arange(most.bit_length() + 1)
    edges = np.unique([0, *doublings, *(3 * doublings)])
    return np.append(edges[edges <= most], most + 1)


def days(field: Coded, codes: np.ndarray) -> np.ndarray:
    assert isinstance(field.domain, Grid)
    return field.domain.units(codes)


class ShapeCounts:
    """Histograms of the people who have rows in one table. A person is in one cell of each at most.

    They are: the number of rows; each column's `Course`, among people with several rows; and for each pair of dates,
    whether the second is ever before the first in one row, and whether it is ever after.
    """

    def __init__(self, place: int, fields: Sequence[Coded], most: int) -> None:
        self._place, self.fields, self.edges = place, fields, length_edges(most)
        self.dates = [column for column, field in enumerate(fields) if is_date(field)]
        self.pairs = list(combinations(self.dates, 2))
        self.tables = [(), *((column,) for column in range(len(fields))), *self.pairs]
        self.sizes = [len(self.edges) - 1, *[UNCLEAR + 1] * len(fields), *[4] * len(self.pairs)]
        self.length = sum(self.sizes)

    def of(self, joined: Joined) -> np.ndarray:
        histories = joined.histories[self._place]
        sizes = histories.sizes[histories.sizes > 0]
        starts = np.cumsum(sizes) - sizes
        cells = [np.searchsorted(self.edges, sizes, "right") - 1]
        cells += [
            _courses(field, codes, sizes)[sizes > 1] for field, codes in zip(self.fields, histories.codes, strict=True)
        ]
        cells += [self._sides(histories, starts, *pair) for pair in self.pairs]
        return np.concatenate([np.bincount(one, minlength=size) for one, size in zip(cells, self.sizes, strict=True)])

    def _sides(self, histories: Histories, starts: np.ndarray, first: int, second: int) -> np.ndarray:
        """1 for ever before, plus 2 for ever after, of the people who have the second date in some row.

        Someone who never has the first date beside it counts as both.
        """
        (one, own), (other, theirs) = ((self.fields[column], histories.codes[column]) for column in (first, second))
        gaps, has_both = days(other, theirs) - days(one, own), one.present(own) & other.present(theirs)
        sides = np.bitwise_or.reduceat(has_both * ((gaps < 0) + 2 * (gaps > 0)), starts)
        sides[~np.logical_or.reduceat(has_both, starts)] = 3
        return sides[np.logical_or.reduceat(other.present(theirs), starts)]


def _courses(field: Coded, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each person's place in `Course`, or UNCLEAR."""
    whose, is_there = owners(sizes), field.present(codes)
    whose, codes = whose[is_there], codes[is_there]
    is_same_person = whose[1:] == whose[:-1]

    def ever(compare: np.ufunc) -> np.ndarray:
        found = np.zeros(len(sizes), bool)
        found[whose[1:][is_same_person & compare(codes[1:], codes[:-1])]] = True
        return found

    falls, rises, stays = map(ever, (np.less, np.greater, np.equal))
    has_gaps = np.add.reduceat(is_there, np.cumsum(sizes) - sizes, dtype=np.int64) % sizes > 0
    free, constant, rising, strict = map([*Course].index, (Course.FREE, Course.CONSTANT, Course.RISING, Course.STRICT))
    return np.select([falls, ~rises & has_gaps, ~rises, stays], [free, UNCLEAR, constant, rising], strict)


class Checksum:
    """A keyed checksum of all that is modelled, whatever the order of the people. It only labels the draws of noise."""

    length = 2

    def __init__(self, keys: Keys) -> None:
        self._prf = keys.prf("histories checksum")

    def of(self, joined: Joined) -> np.ndarray:
        of_people = self._mixed([*joined.own, *(one.sizes for one in joined.histories)])
        for histories in joined.histories:
            of_rows = self._mixed([positions(histories.sizes), *histories.codes])
            sums = np.append(np.uint64(0), np.cumsum(of_rows))[np.append(0, np.cumsum(histories.sizes))]
            of_people = self._mixed([of_people, np.diff(sums)])
        return of_people.view(np.uint32).reshape(-1, 2).sum(axis=0, dtype=np.int64)

    def _mixed(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        factors = self._prf.draws(np.zeros((len(columns), 2), np.uint64), np.arange(len(columns))) | 1
        mixed = sum(
            (codes.astype(np.uint64) * factor for codes, factor in zip(columns, factors, strict=True)), np.uint64(0)
        )
        return np.ascontiguousarray(self._prf.blocks(np.column_stack([mixed, mixed]))[:, 0])


@dataclass(frozen=True)
class Shape:
    most: int  # rows of a person
    typical: int  # rows of a person who has any
    courses: list[Course]
    leader: int | None  # the column of dates that orders the rows
    followers: list[int]  # the dates that are never before the leader in one row
    forerunners: list[int]  # and those that are never after it

    @classmethod
    def measured(cls, curator: Curator, rho: Fraction, counts: ShapeCounts) -> Self:
        """Spend up to `rho` on the `counts`, which the curator holds. What else it has may confirm constant columns."""
        length_sigma = scale_for(rho * LENGTH_SHARE)
        most, typical = _lengths(curator.measure(0, length_sigma) / float(length_sigma), counts.edges)
        sigma = scale_for(rho * (1 - LENGTH_SHARE) / max(len(counts.fields) + len(counts.dates[1:]), 1))

        def in_sigmas(*table: int) -> np.ndarray:
            return curator.measure(counts.tables.index(table), sigma) / float(sigma)

        courses = [_course(in_sigmas(column)) for column in range(len(counts.fields))]
        constant = [column for column, course in enumerate(courses) if course is Course.CONSTANT]
        spare = curator.left - cost(sigma) * len(counts.dates[1:])
        for column in constant:  # one such as being married changes for too few to show at first, and must not freeze
            sharp = scale_for(min(spare / len(constant), rho * CONFIRMING))
            _, changes = curator.measure(counts.tables.index((column,)), sharp, np.array([0, 1]))
            if changes > NOISE_SIGMAS * sharp:
                courses[column] = Course.FREE

        changing = [column for column in counts.dates if courses[column] is not Course.CONSTANT]
        leader, followers, forerunners = next(iter(changing), None), list[int](), list[int]()
        if leader is not None:
            if courses[leader] is Course.FREE:  # the rows were sorted by it, so too few people show that it rises
                courses[leader] = Course.RISING
            for column in changing[1:]:
                same, before, after, both = in_sigmas(leader, column)
                for found, keeping, breaking in ((followers, after, before), (forerunners, before, after)):
                    if _is_rule(same + keeping, breaking + both):
                        courses[column] = Course.FREE  # what is modelled is its distance from the leader
                        found.append(column)
                        break
        return cls(most, typical, courses, leader, followers, forerunners)


def _is_rule(keeping: float, breaking: float) -> bool:
    """From people, in units of σ. A few may break it, as two dates drawn apart are far worse than a few mended."""
    return breaking < NOISE_SIGMAS + BREAKING * keeping and keeping > 2 * NOISE_SIGMAS


def _lengths(in_sigmas: np.ndarray, edges: np.ndarray) -> tuple[int, int]:
    """The most rows of a person, and the typical number.

    The most is the end of the last cell that is likely to hold people. Beyond it, noise would invent more long
    histories than there are real ones, and each of those has many rows.

    A low typical number gives people more weight against the noise, but tilts the tables towards short histories. So it
    is below the mean where people are few beside the noise, and above it where they are many.
    """
    clear = np.flatnonzero(in_sigmas > CLEAR_SIGMAS)
    last = int(clear[-1]) if len(clear) else min(2, len(in_sigmas) - 1)
    while last + 1 < len(in_sigmas) and in_sigmas[last + 1] > NOISE_SIGMAS / 2:
        last += 1
    middles, people = (edges[:-1] + edges[1:] - 1)[1 : last + 1] / 2, in_sigmas[1 : last + 1].clip(1e-9)
    mean = middles @ people / people.sum() if last else 1
    typical = mean * np.clip((people.sum() / AMPLE_SIGMAS) ** (1 / 4), 1 / 2, 2)
    return max(int(edges[last + 1]) - 1, 1), max(round(typical), 1)


def _course(cells: np.ndarray) -> Course:
    """The strictest rule that many people follow, and that no more people break than noise or slips would explain."""
    in_sigmas = dict(zip(Course, cells[:UNCLEAR], strict=True))
    rising = in_sigmas[Course.RISING] + in_sigmas[Course.STRICT]
    if in_sigmas[Course.FREE] >= NOISE_SIGMAS + SLIPS * rising:
        return Course.FREE
    if rising < NOISE_SIGMAS * 2**0.5:
        is_constant = in_sigmas[Course.CONSTANT] > MANY_SIGMAS and cells[UNCLEAR] < NOISE_SIGMAS
        return Course.CONSTANT if is_constant else Course.FREE
    if rising < MANY_SIGMAS / 2:
        return Course.FREE
    has_ties = in_sigmas[Course.CONSTANT] + in_sigmas[Course.RISING] >= NOISE_SIGMAS * 2**0.5
    return Course.RISING if has_ties or rising < MANY_SIGMAS else Course.STRICT
