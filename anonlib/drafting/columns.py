"""What a column holds: dates, measurements, codes or categories, or something that identifies people.

The values decide what a column is. The name settles only what they leave open, such as whether five digits are an
income or a postcode. Fewer than `min_people` people can neither change a column's kind nor get it left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anonlib.drafting import domains, questions, shapes
from anonlib.drafting.names import COORDINATES, NAMES, SERIAL_NUMBER, UNSURE, Kind, Meaning, words
from anonlib.drafting.options import Options
from anonlib.drafting.scan import OddCells, ParseReport
from anonlib.drafting.values import YEARS, Parsed, Values
from anonlib.io.readers.intervals import OpenEnds
from anonlib.util import arrays
from anonlib.util.arguments import Argument

LEAST_COVERAGE = 0.5  # the share of the filled cells that a list of values must cover
FULL_COVERAGE = 0.9  # a share that counts as all of the cells
MOST_CODE_VALUES = 8  # whole numbers with at most this many different values are codes
SHORT_LIST_VALUES = 30  # a list of at most this many common values identifies nobody
MOST_UNKNOWN_VALUES = 60  # a longer list under an unhelpful name may be a list of people or streets
LEAST_LONG_CODE = 10_000  # whole numbers of this size or more are codes if they heap
ENOUGH_TO_SEE_HEAPS = 500  # how many numbers it takes to trust that there are no heaps
PREFIX_LENGTH = 3  # the area of a ZIP code, or the category of an ICD code
_CODES = (Kind.POSTCODE, Kind.MEDICAL_CODE)
_CATEGORIES = (*_CODES, Kind.PLACE, Kind.LABEL)


class LeftOut(Exception):
    """A column is not to be released. The message says why, and holds none of its values.

    The message is given in parts, so that an `Argument` among them is spelled only when the reason is shown.
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))


@dataclass(frozen=True)
class ColumnCandidate:
    """A column that the draft may release: its values, and what its name means."""

    values: Values
    meaning: Meaning
    options: Options
    has_given_role: bool = False  # the user gave it a role, so no suspicion leaves it out

    @property
    def name(self) -> str:
        return self.values.profile.name

    def check_anonymous(self) -> None:
        """Raise unless the column holds something, and seems to identify nobody by itself."""
        values = self.values
        if values.profile.nested:
            raise LeftOut("holds lists, records or raw bytes")
        if self.meaning.kind is Kind.IDENTIFIER and not self._values_contradict_name:
            self.suspect(f"looks by its name like {self.meaning.what}")
        self.check_enough_people(values.is_filled)
        for what, shape in shapes.suspected(values.filled, with_names=self.has_unhelpful_name).items():
            if values.are_many(values.matching(shape)):
                self.suspect(f"holds {what}")

    def check_enough_people(self, rows: np.ndarray) -> None:
        if not self.values.are_many(rows):
            raise LeftOut(f"is filled in for fewer than {self.values.min_people} people (", Argument("min_people"), ")")

    def suspect(self, *reason: object) -> None:
        """Leave the column out on a suspicion, unless the user gave it a role."""
        if not self.has_given_role:
            raise LeftOut(*reason)

    @property
    def has_unhelpful_name(self) -> bool:
        """Whether the name gives no clue to what the column holds, or a clue that the values contradict."""
        return self.meaning.kind in (Kind.UNKNOWN, Kind.IDENTIFIER) and self.meaning.role == UNSURE

    @property
    def _values_contradict_name(self) -> bool:
        """Whether a column that is named like an identifier holds answers or measurements, as `has_email` does."""
        values = self.values
        is_numeric = self._fits(values.profile.numbers, values.numbers) and len(values.numbers.values) > 0
        if is_numeric and values.decimals:
            is_degrees = self.meaning is COORDINATES and abs(values.distribution.median) <= 360
            return not is_degrees and values.distribution.has_thin_tails
        may_be_names = self.meaning in NAMES or (
            self.meaning is SERIAL_NUMBER and values.share(shapes.PROPER_NOUN) > 0.5
        )
        if may_be_names and not is_numeric and values.share(shapes.ANSWER) < LEAST_COVERAGE:
            return False
        return 0 < len(values.common.values) <= SHORT_LIST_VALUES and values.common.coverage >= FULL_COVERAGE

    @cached_property
    def is_dates(self) -> bool:
        """Whether the column holds dates. Whole numbers can be dates too: 20200131, or a spreadsheet's day numbers."""
        values, kind = self.values, self.meaning.kind
        if not self._fits(values.profile.dates, values.dates):
            return False
        if not self._fits(values.profile.numbers, values.numbers) or not len(values.numbers.values):
            return True
        if values.dates.fits.sum() < FULL_COVERAGE * values.numbers.fits.sum():
            return False
        # The cells can be read both ways. Under a date's name they are dates, unless they are small enough for years.
        median = values.distribution.median
        if kind is Kind.TIME:
            return median > YEARS[1]
        has_eight_digits = median > 10**7
        return has_eight_digits and kind not in (*_CODES, Kind.PLACE)

    @cached_property
    def is_numbers(self) -> bool:
        """Whether the column measures something, and is not a code that is spelled in digits."""
        values, kind = self.values, self.meaning.kind
        if kind is Kind.POSTCODE or not self._fits(values.profile.numbers, values.numbers):
            return False
        if not len(values.numbers.values):
            return True  # all are ambiguous, and the user will be asked about them
        numbers, strays = values.distribution, values.among(self._stray_cells(values.profile.numbers).texts)
        if values.are_many(strays) and not self._are_gaps_among_measurements(strays):
            return False
        if numbers.ends.low == numbers.ends.high and not numbers.ends.is_from_few_people:
            return False  # one value in nearly every row
        if kind is Kind.AGE:
            return True
        if values.are_many(values.matching(r"^0\d")):  # codes keep their leading zeros, and measurements have none
            return False
        if kind in _CATEGORIES:
            return (values.decimals > 0 and kind not in _CODES) or self._is_plainly_measured
        if values.decimals or kind is Kind.AMOUNT:
            return True
        return not self.is_short_list(MOST_CODE_VALUES) and not (
            numbers.median >= LEAST_LONG_CODE and numbers.heaps_like_codes
        )

    @property
    def measured(self) -> np.ndarray:
        """Each row's number or day, for a column of numbers or dates. Any other cell is NaN."""
        return (self.values.dates if self.is_dates else self.values.numbers).by_row

    def _fits(self, reading: ParseReport, parsed: Parsed) -> bool:
        """Whether most filled cells can be read as numbers, or as dates."""
        if reading.is_ruled_out:
            return False
        return bool(parsed.fits.sum() > self.values.among(reading.odd.texts).sum())

    def _are_gaps_among_measurements(self, strays: np.ndarray) -> bool:
        """Whether these common non-numbers stand for missing numbers.

        `V57` among codes does not, nor `5+` beside 0 to 4.
        """
        values = self.values
        are_words = not (strays & values.matching(r"\d")).any()
        return values.distribution.distinct > SHORT_LIST_VALUES and (
            are_words or values.common.coverage < FULL_COVERAGE
        )

    def is_short_list(self, most: int) -> bool:
        """Whether the column has from 1 to `most` common values, and only a few people hold any other."""
        common = self.values.common
        return 0 < len(common.values) <= most and not self.values.are_many(common.is_unlisted)

    @property
    def _is_plainly_measured(self) -> bool:
        """Whether the values overrule a name that suggests codes, as those of `Lot area` or `Years smoked` do."""
        if words(self.name).endswith("code"):  # codes that were numbered in order can look just like measurements
            return False
        numbers = self.values.distribution
        is_smooth = len(numbers.values) >= ENOUGH_TO_SEE_HEAPS and not numbers.heaps_like_codes
        return is_smooth and numbers.distinct > SHORT_LIST_VALUES and numbers.has_thin_tails and not numbers.is_long_id

    @cached_property
    def may_be_weights(self) -> bool:
        """Whether the column holds numbers from 0 up. It may hold just one for each stratum, or one for everyone."""
        values, numbers = self.values, self.values.numbers
        if not self._fits(values.profile.numbers, numbers) or not len(numbers.values) or self.is_dates:
            return False
        return not values.are_many(numbers.by_row < 0) and bool(numbers.values.max() > 0)

    def _stray_cells(self, reading: ParseReport) -> OddCells:
        """The cells that cannot be read as values of a range, apart from the usual words for missing."""
        strays = OddCells(set(reading.odd.texts), reading.odd.place)
        for side, found in reading.bounds.items():
            if side not in self.bounds:
                strays.add(found)
        return strays

    def markers(self) -> frozenset[str]:
        """The texts that [input] missing must list so that the column can be read as a range.

        A stray text is listed only if many people hold it, because the draft prints it. Otherwise the user is asked.
        """
        reading = self.values.profile.dates if self.is_dates else self.values.profile.numbers
        strays = self._stray_cells(reading)
        if strays.place and any(not self.values.are_many(self.values.among({text})) for text in strays.texts):
            what = "dates" if self.is_dates else "numbers"
            raise questions.odd_cells(strays.place(), self.name, what, sorted(strays.texts), self.options)
        return frozenset(reading.markers | strays.texts)

    @cached_property
    def bounds(self) -> dict[int, float]:
        """The open ends of a column of numbers: for `> 89`, this is {1: 90}. Side 1 is the top, and -1 the bottom.

        Such cells count as an end only among many different numbers, so the grades `1+` and `2+` beside 0 do not. A
        privately chosen range can read them only with `top_coded` or `bottom_coded`, which it publishes. In that case
        many people must hold them.
        """
        values, options, found = self.values, self.options, {}
        if not values.profile.numbers.bounds or self.is_dates or values.distribution.distinct <= MOST_CODE_VALUES:
            return {}
        is_fixed_by_rule = options.safe_harbor and self.meaning.kind is Kind.AGE
        needed = 0 if options.no_noise or options.public_domains or is_fixed_by_rule else values.min_people
        for side, cells in values.profile.numbers.bounds.items():
            ends = OpenEnds.of(arrays.texts(sorted(cells.texts)))
            bound = side * float((side * ends.nearest(values.read(ends.texts).values, not values.decimals)).min())
            with_bound = domains.count_people(values.people[self.rows_with_bound(side)])
            beyond = domains.count_people(values.numbers.people[side * values.numbers.values > side * bound])
            if with_bound >= needed and beyond < max(with_bound, values.min_people):
                found[side] = bound
        return found

    def rows_with_bound(self, side: int) -> np.ndarray:
        return self.values.among(self.values.profile.numbers.bounds[side].texts)

    @cached_property
    def is_icd(self) -> bool:
        """Whether the values are ICD-10 codes, whatever the name."""
        values = self.values
        return values.share(shapes.ICD) > 0.8 and len(values.common_prefixes(1).values) >= shapes.LEAST_ICD_CHAPTERS

    @cached_property
    def is_code(self) -> bool:
        """Whether the values are hierarchical codes, in which a longer common prefix means a closer meaning."""
        values = self.values
        if self.meaning.kind not in _CODES:
            return self.is_icd
        if self.meaning.kind is Kind.MEDICAL_CODE and not values.are_many(values.matching(r"\d\.\d|^\pL+\d")):
            # Whole numbers of many lengths are serial, as SNOMED's are, and their first digits mean nothing.
            return max(values.share(rf"^\d{{{length}}}$") for length in range(PREFIX_LENGTH, 8)) > FULL_COVERAGE
        return values.share(r"^\S*\d\S*( \w{3})?$") >= 0.5 and values.share(rf"^.{{{PREFIX_LENGTH}}}") >= 0.5
