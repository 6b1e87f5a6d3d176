"""From a column's values and name to its entry in the policy, or to the reason why it has none.

The values decide what a column is. The name settles only what they leave open, such as whether five digits are an
income or a postcode. Fewer than --min-people people never change a column's kind, or get it left out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anonlib.drafting import domains, questions, shapes
from anonlib.drafting.distribution import YEARS
from anonlib.drafting.entry import Ambiguous, Entry, LeftOut
from anonlib.drafting.names import COORDINATES, NAMES, SERIAL_NUMBER, UNSURE, Kind, Meaning
from anonlib.drafting.options import Options
from anonlib.drafting.scan import Oddities, Reading
from anonlib.drafting.values import Parsed, Values
from anonlib.io.readers.intervals import OpenEnds
from anonlib.policy import Categories, Grid
from anonlib.policy.domain import MAX_DIGITS, fold
from anonlib.util import arrays
from anonlib.util.arguments import Argument

LEAST_COVERAGE = 0.5  # of the filled cells, by listed values
FULL_COVERAGE = 0.9
FEW_NUMBERS = 8  # whole numbers with no more values are codes
SHORT_LIST = 30  # so few values, each shared by many, identify nobody
MOST_UNKNOWN_VALUES = 60  # a longer list under a name that says nothing may be a list of people or streets
LONG_CODE = 10_000  # from here on, whole numbers that heap are codes and not counts
ENOUGH_TO_SEE_HEAPS = 500  # numbers
# How many consecutive numbers without a repeat make a serial number: where the name says nothing, and against the name.
SERIAL_EVIDENCE, SERIAL_EVIDENCE_AGAINST_NAME = 20, 200
OUTLYING = 5  # a range so many times wider than the bulk of the values may hold a code for missing
PREFIX = 3  # characters: the area of a ZIP code, the category of an ICD code
OLDEST = 110
# Unlike "none" or "-", which may be the result of a test.
_UNKNOWN = (
    r"(?i)^(\?+|\.|n/?a|n\.a\.|nan|null|#n/a|unk|unknown|missing|refused|not (known|available|recorded|stated|given))$"
)
_NO = r"(?i)^(0|n|no|none|false|never|neg(ative)?)$"
_CODES = (Kind.POSTCODE, Kind.MEDICAL_CODE)
_CATEGORIES = (*_CODES, Kind.PLACE, Kind.LABEL)


@dataclass(frozen=True)
class ColumnCandidate:
    values: Values
    meaning: Meaning
    options: Options
    is_wanted: bool = False  # the user gave it a role, so no suspicion leaves it out

    @property
    def name(self) -> str:
        return self.values.profile.name

    def entry(self) -> Entry:
        self.check_anonymous()
        if self.is_dates:
            return self._ranged(self.values.profile.dates, self.values.dates)
        if self.is_numbers:
            return self._ranged(self.values.profile.numbers, self.values.numbers)
        return self._listed()

    def check_anonymous(self) -> None:
        """Raise unless the column holds something, and seems to identify nobody by itself."""
        values = self.values
        if values.profile.nested:
            raise LeftOut("holds lists, records or raw bytes")
        if self.meaning.kind is Kind.IDENTIFIER and not self._belies_its_name:
            self._suspect(f"looks by its name like {self.meaning.what}")
        if not values.are_many(values.is_filled):
            raise LeftOut(f"is filled in for fewer than {values.least} people (", Argument("min_people"), ")")
        for what, shape in shapes.suspected(values.filled, with_names=self._says_nothing).items():
            if values.are_many(values.matching(shape)):
                self._suspect(f"holds {what}")

    def _suspect(self, *reason: object) -> None:
        if not self.is_wanted:
            raise LeftOut(*reason)

    @property
    def _says_nothing(self) -> bool:
        """Whether the name gives no clue to what the column holds, or a clue that the values belie."""
        return self.meaning.kind in (Kind.UNKNOWN, Kind.IDENTIFIER) and self.meaning.role == UNSURE

    @property
    def _belies_its_name(self) -> bool:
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
        return 0 < len(values.common.values) <= SHORT_LIST and values.common.coverage >= FULL_COVERAGE

    # The kind of column

    @cached_property
    def is_dates(self) -> bool:
        """Whole numbers can spell dates too: 20200131 and, where [input] says so, a spreadsheet's day numbers."""
        values, kind = self.values, self.meaning.kind
        if not self._fits(values.profile.dates, values.dates):
            return False
        if not self._fits(values.profile.numbers, values.numbers) or not len(values.numbers.values):
            return True
        if values.dates.fits.sum() < FULL_COVERAGE * values.numbers.fits.sum():
            return False
        middle = values.distribution.median
        return middle > YEARS[1] if kind is Kind.TIME else middle > 10**7 and kind not in (*_CODES, Kind.PLACE)

    @cached_property
    def is_numbers(self) -> bool:
        """Whether the column measures something, and is not a code that is spelled in digits."""
        values, kind = self.values, self.meaning.kind
        if kind is Kind.POSTCODE or not self._fits(values.profile.numbers, values.numbers):
            return False
        if not len(values.numbers.values):
            return True  # all are ambiguous, and `_ranged` asks about them
        numbers, strays = values.distribution, values.among(self._strays(values.profile.numbers).texts)
        if values.are_many(strays) and not self._are_gaps_among_measurements(strays):
            return False
        if numbers.ends.low == numbers.ends.high and not numbers.ends.is_vague:
            return False  # one value in nearly every row
        if kind is Kind.AGE:
            return True
        if values.are_many(values.matching(r"^0\d")):
            return False
        if kind in _CATEGORIES:
            return (values.decimals > 0 and kind not in _CODES) or self._is_plainly_measured
        if values.decimals or kind is Kind.AMOUNT:
            return True
        return not self._is_short_list(FEW_NUMBERS) and not (numbers.median >= LONG_CODE and numbers.heaps_like_codes)

    @property
    def measured(self) -> np.ndarray:
        """Of a column of numbers or dates, each row's number or day. NaN stands for any other cell."""
        return (self.values.dates if self.is_dates else self.values.numbers).by_row

    def _fits(self, reading: Reading, parsed: Parsed) -> bool:
        """Whether most filled cells can be read as numbers, or as dates."""
        if reading.is_ruled_out:
            return False
        return bool(parsed.fits.sum() > self.values.among(reading.odd.texts).sum())

    def _are_gaps_among_measurements(self, strays: np.ndarray) -> bool:
        """Whether the many strays stand for missing numbers, unlike `V57` among codes or `5+` beside 0 to 4."""
        values = self.values
        are_words = not (strays & values.matching(r"\d")).any()
        return values.distribution.distinct > SHORT_LIST and (are_words or values.common.coverage < FULL_COVERAGE)

    def _is_short_list(self, most: int) -> bool:
        common = self.values.common
        return 0 < len(common.values) <= most and not self.values.are_many(common.is_unlisted)

    @property
    def _is_plainly_measured(self) -> bool:
        """Whether the values overrule a name that suggests codes, as those of `Lot area` or `Years smoked` do."""
        numbers = self.values.distribution
        is_smooth = len(numbers.values) >= ENOUGH_TO_SEE_HEAPS and not numbers.heaps_like_codes
        return is_smooth and numbers.distinct > SHORT_LIST and numbers.has_thin_tails and not numbers.is_long_id

    # The survey weight

    @cached_property
    def may_be_weights(self) -> bool:
        """Whether the column holds numbers from 0 up. One number for each stratum, or even for everyone, will do."""
        values, numbers = self.values, self.values.numbers
        if not self._fits(values.profile.numbers, numbers) or not len(numbers.values) or self.is_dates:
            return False
        return not values.are_many(numbers.by_row < 0) and bool(numbers.values.max() > 0)

    def weight_entry(self) -> Entry:
        """The column's entry as the survey weight. Its range starts at 0, and its top bounds one person's part."""
        values = self.values
        if not self.may_be_weights:
            advice = Argument("missing")
            raise LeftOut("does not hold numbers from 0 up. If some cells mean missing, name them with ", advice)
        grid = replace(self, is_wanted=True)._number_grid(is_stretched=False)
        markers = self.markers()
        empty = ~values.is_filled | values.among(set(markers))
        from_zero = domains.number_grid(0, float(grid.high), values.decimals)
        return Entry(self.name, "survey_weight", from_zero, values.are_many(empty), markers=markers)

    # Numbers and dates

    def _ranged(self, reading: Reading, parsed: Parsed) -> Entry:
        values = self.values
        if reading.ambiguous:
            raise Ambiguous(reading.ambiguous(), "date_format" if self.is_dates else "decimal")
        if not values.are_many(parsed.fits):
            raise LeftOut(f"is filled in for fewer than {values.least} people (", Argument("min_people"), ")")
        ends = domains.Ends.of(parsed.values, parsed.people, values.least)
        bulk = np.unique(parsed.values[(parsed.values >= ends.low) & (parsed.values <= ends.high)])[2:-2]
        is_stretched = len(bulk) > FEW_NUMBERS and ends.high - ends.low > OUTLYING * np.ptp(bulk)
        grid = domains.date_grid(ends) if self.is_dates else self._number_grid(is_stretched)
        markers = self.markers()
        empty = ~values.is_filled | values.among(set(markers))
        entry = Entry(self.name, self.meaning.role, grid, values.are_many(empty), markers=markers)
        if markers - reading.markers:
            entry.notes.append("Many cells hold words instead, which [input] missing lists so that they read as empty.")
        if is_stretched:
            entry.notes.append(
                "A few values stretch this range. If they mean missing, as 999 may, add them to [input] missing."
            )
        return self._within_bounds(entry, grid, ends) if self.bounds else entry

    def _number_grid(self, is_stretched: bool) -> Grid:
        kind, numbers = self.meaning.kind, self.values.distribution
        ends = numbers.ends
        if max(-ends.low, ends.high) >= 10 ** (MAX_DIGITS - 3):
            raise LeftOut("holds numbers so long that they may be ids")
        if numbers.is_serial(SERIAL_EVIDENCE if self._says_nothing else SERIAL_EVIDENCE_AGAINST_NAME):
            self._suspect("holds serial numbers")
        if numbers.is_long_id and kind is not Kind.AMOUNT:
            self._suspect("holds long whole numbers that may be ids")
        if kind is Kind.TIME and numbers.may_be_day_numbers:
            advice = "holds numbers where dates were expected. For a spreadsheet's, give "
            self._suspect(advice, Argument("date_format", "excel"))
        if not ends.is_vague:
            low, high = ends.widened(numbers.decimals)
            if not is_stretched and kind is not Kind.AGE:
                low, high = domains.with_long_tails(low, high, numbers.values, numbers.people, numbers.least)
        elif kind is Kind.TIME and ends.low >= YEARS[0]:
            low, high = ends.low - 80, ends.high + 80
        else:
            low, high = (0, OLDEST) if kind is Kind.AGE and ends.high < OLDEST else domains.magnitudes(ends)
        return domains.number_grid(low, high, numbers.decimals)

    def _strays(self, reading: Reading) -> Oddities:
        """The cells that a range cannot read, apart from the usual words for "missing"."""
        strays = Oddities(set(reading.odd.texts), reading.odd.place)
        for side, found in reading.bounds.items():
            if side not in self.bounds:
                strays.add(found)
        return strays

    def markers(self) -> frozenset[str]:
        """What [input] missing must list for a range to read the column.

        A stray is listed only if it is so common that a draft may print it. Otherwise the user is asked about it.
        """
        reading = self.values.profile.dates if self.is_dates else self.values.profile.numbers
        strays = self._strays(reading)
        if strays.place and any(not self.values.are_many(self.values.among({text})) for text in strays.texts):
            what = "dates" if self.is_dates else "numbers"
            raise questions.odd_cells(strays.place(), self.name, what, sorted(strays.texts), self.options)
        return frozenset(reading.markers | strays.texts)

    @cached_property
    def bounds(self) -> dict[int, float]:
        """The innermost value that cells such as `> 89` stand for, by their side: 1 is above, and -1 below.

        Such cells count only at an end of many numbers, unlike the grades `1+` and `2+` beside 0. A private range can
        read them only with `top_coded`, which it publishes, so they must also be common if the range is to be private.
        """
        values, options, found = self.values, self.options, {}
        if not values.profile.numbers.bounds or self.is_dates or values.distribution.distinct <= FEW_NUMBERS:
            return {}
        is_fixed_by_rule = options.safe_harbor and self.meaning.kind is Kind.AGE
        needed = 0 if options.no_noise or options.public_domains or is_fixed_by_rule else values.least
        for side, cells in values.profile.numbers.bounds.items():
            ends = OpenEnds.of(arrays.texts(sorted(cells.texts)))
            bound = side * float((side * ends.nearest(values.read(ends.texts).values, not values.decimals)).min())
            holders = domains.holders(values.people[self._with_bound(side)])
            beyond = domains.holders(values.numbers.people[side * values.numbers.values > side * bound])
            if holders >= needed and beyond < max(holders, values.least):
                found[side] = bound
        return found

    def _with_bound(self, side: int) -> np.ndarray:
        return self.values.among(self.values.profile.numbers.bounds[side].texts)

    def _within_bounds(self, entry: Entry, grid: Grid, ends: domains.Ends) -> Entry:
        """`entry`, with a range that ends where cells such as `> 89` start, so that they can be read.

        A bound that few people have sets no `top_coded`, and moves inwards to hide, unless it is HIPAA's `> 89`.
        """
        is_common = {side: self.values.are_many(self._with_bound(side)) for side in self.bounds}
        limits = {}
        for side, bound in self.bounds.items():
            may_show = is_common[side] or (self.meaning.kind, bound) == (Kind.AGE, 90)
            limits[side] = bound if may_show else min(bound, ends.high) if side > 0 else max(bound, ends.low)
        grid = domains.ending_at(grid, limits.get(-1), limits.get(1))
        if grid.low >= grid.high:
            raise LeftOut("holds hardly any number between its bounds")
        return replace(entry, domain=grid, bottom_coded=is_common.get(-1, False), top_coded=is_common.get(1, False))

    # Categories

    def categories(self, listed: list[str], other: str = "Other", length: int | None = None) -> Entry:
        """An entry with these values. `other` is always set, or its presence would reveal that rare values exist."""
        other = next((value for value in listed if fold(value) == fold(other)), other)
        domain, blank = Categories(tuple(listed or [other]), other), self.values.are_many(~self.values.is_filled)
        return Entry(self.name, self.meaning.role, domain, blank, length=length, is_code=self.is_code)

    def without_unknowns(self, entry: Entry) -> Entry:
        """A sensitive column's `entry` with words such as "unknown" read as missing, not as one more diagnosis."""
        values = self.values
        is_unknown = values.matching(_UNKNOWN)
        if not isinstance(entry.domain, Categories) or entry.length or not is_unknown.any():
            return entry
        words = frozenset(values.distinct.take(arrays.to_arrow(np.unique(values.codes[is_unknown]))).to_pylist())
        listed = tuple(value for value in entry.domain.values if value not in words) or entry.domain.values
        blank = values.are_many(is_unknown | ~values.is_filled)
        return replace(entry, domain=replace(entry.domain, values=listed), blank=blank, markers=words)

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
            return max(values.share(rf"^\d{{{length}}}$") for length in range(PREFIX, 8)) > FULL_COVERAGE
        return values.share(r"^\S*\d\S*( \w{3})?$") >= 0.5 and values.share(rf"^.{{{PREFIX}}}") >= 0.5

    def _listed(self) -> Entry:
        values, common = self.values, self.values.common
        if self.meaning.kind is Kind.TIME and values.share(r"^\d+\W\w+\W\d\d\b") > 0.5:
            advice = ", or export them with four-digit years"
            self._suspect("holds dates that cannot be read. Give ", Argument("date_format"), advice)
        if common.coverage < LEAST_COVERAGE:
            return self._mostly_rare()
        if self._says_nothing and not self.is_code:
            if len(common.values) > MOST_UNKNOWN_VALUES:
                self._suspect("holds many different values, and its name does not say what they are")
            if values.share(shapes.LONG_NUMBER) > 0.5:
                self._suspect("holds long whole numbers that may be ids")
        is_constant = self._is_short_list(1) and not values.are_many(~values.is_filled)
        if is_constant and self.meaning.role == "sensitive" and values.share(_NO) < 0.5:
            self._suspect("holds one sensitive value in nearly every row, which releasing it would give away")
        return self.categories(common.values)

    def _mostly_rare(self) -> Entry:
        """The entry of a column that would mostly go to `other`. Only codes are of use then, by their prefixes."""
        values, options = self.values, self.options
        if (
            self.is_code
            and options.no_noise
            and (prefixes := values.common_prefixes(PREFIX)).coverage >= LEAST_COVERAGE
        ):
            return self.categories(prefixes.values, length=PREFIX)
        entry = self.categories(values.common.values)
        if self.is_code and not options.no_noise and not options.public_domains:
            entry.notes.append(
                "Most of these codes are too rare to list. Private commands release their common prefixes instead. "
                "For `spsv kanon`, draft without noise."
            )
        elif not (self.is_wanted and values.common.values):
            raise LeftOut(
                f"holds mostly values that fewer than {values.least} people share (", Argument("min_people"), ")"
            )
        return entry
