"""From a column's name and profile to its entry in the policy, or to the reason why it has none."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import domains, shapes
from anonlib.drafting.entry import Ambiguous, Entry, LeftOut
from anonlib.drafting.names import Kind, Meaning
from anonlib.drafting.options import Options
from anonlib.drafting.scan import Profile, Reading
from anonlib.io.readers import cells
from anonlib.io.readers.intervals import OpenEnds
from anonlib.policy.columns import MAX_DIGITS
from anonlib.schema import Categories, Column, Grid
from anonlib.schema.domain import fold
from anonlib.util import arrays
from anonlib.util.arguments import Argument, as_flag, naming

LEAST_COVERAGE = 0.5  # of the filled cells, by listed values
FEW_NUMBERS = 8  # whole numbers with no more values are codes
MOST_UNKNOWN_VALUES = 60  # a longer list under a name that says nothing may be a list of people or streets
NOISED_STEPS = 2000  # a finer grid would be lost in the noise
EXACT_STEPS = 10**9
OUTLYING, MOST_STRETCH = 5, 1000
PREFIX = 3  # characters: the area of a ZIP code, the category of an ICD code
YEARS = (1850, 2150)
OLDEST = 110
# Unlike "none" or "-", which may be the result of a test.
_UNKNOWN = (
    r"(?i)^(\?+|\.|n/?a|n\.a\.|nan|null|#n/a|unk|unknown|missing|refused|not (known|available|recorded|stated|given))$"
)
_CODES = (Kind.POSTCODE, Kind.MEDICAL_CODE)
_CATEGORIES = (*_CODES, Kind.PLACE)


@dataclass(frozen=True)
class ColumnCandidate:
    """A column that its name does not rule out."""

    profile: Profile
    meaning: Meaning
    people: np.ndarray  # a number for the person in each row of the sample
    options: Options

    def entry(self) -> Entry:
        self.check_anonymous()
        if self.is_dates:
            return self._ranged(self.profile.dates, "date_format")
        if self.is_numbers:
            return self._ranged(self.profile.numbers, "decimal")
        return self._listed()

    def check_anonymous(self) -> None:
        if self.profile.nested:
            raise LeftOut("holds lists, records or raw bytes")
        if not len(self.filled):
            raise LeftOut("is empty")
        if what := shapes.identifying(self.filled):
            raise LeftOut(f"holds {what}")
        if self.meaning.kind is Kind.UNKNOWN and shapes.are_names(self.filled):
            raise LeftOut("holds names")

    @cached_property
    def filled(self) -> pa.Array:
        return self.profile.cells.drop_null()

    @cached_property
    def is_dates(self) -> bool:
        """Whole numbers can spell dates too: 20200131 and, where [input] says so, a spreadsheet's day numbers."""
        numbers, kind = self.profile.numbers, self.meaning.kind
        if not self.profile.dates.holds:
            return False
        if not numbers.holds or (numbers.low > 10**7 and kind not in _CATEGORIES):
            return True
        return kind is Kind.TIME and numbers.high > YEARS[1]

    @cached_property
    def is_numbers(self) -> bool:
        """Whether the column measures something, and is not a code that is spelled in digits."""
        kind = self.meaning.kind
        if not self.profile.numbers.holds or kind in _CATEGORIES or not self._bounds_are_ends:
            return False
        if kind is Kind.AGE:
            return True
        if shapes.share(self.filled, r"^0\d") > 0:
            return False
        if self._decimals:
            return True
        is_few = len(self._distinct_numbers) <= FEW_NUMBERS and kind is not Kind.AMOUNT
        return not (kind is Kind.LABEL or (is_few and self.common().coverage > 0.95))

    def common(self, length: int | None = None) -> domains.Common:
        """The values that enough people share, whole or cut to `length`."""
        texts = self.profile.cells if length is None else pc.utf8_slice_codeunits(self.profile.cells, 0, length)
        return domains.common_values(texts, self.people, self.options.min_people)

    def categories(self, values: list[str], other: str = "Other", length: int | None = None) -> Entry:
        """An entry that lists `values`. `other` is always set, or its presence would reveal that rare values exist."""
        other = next((value for value in values if fold(value) == fold(other)), other)
        domain, empty = Categories(tuple(values), other), ~arrays.is_valid(self.profile.cells)
        is_code = self.meaning.kind in _CODES and shapes.share(arrays.texts(values), r"^\S*\d\S*( \w{3})?$") >= 0.5
        return Entry(
            self.profile.name, self.meaning.role, domain, self._are_many(empty), length=length, is_code=is_code
        )

    def without_unknowns(self, entry: Entry) -> Entry:
        """A sensitive column's `entry` with words such as "unknown" read as missing, not as one more diagnosis."""
        is_unknown = cells.matches(self.profile.cells, _UNKNOWN)
        if not isinstance(entry.domain, Categories) or entry.length or not is_unknown.any():
            return entry
        words = frozenset(pc.unique(self.profile.cells.filter(arrays.to_arrow(is_unknown))).to_pylist())
        values = tuple(value for value in entry.domain.values if value not in words) or entry.domain.values
        blank = self._are_many(is_unknown | ~arrays.is_valid(self.profile.cells))
        return replace(entry, domain=replace(entry.domain, values=values), blank=blank, markers=words)

    def _are_many(self, rows: np.ndarray) -> bool:
        """Whether these rows of the sample belong to enough people to show in a draft."""
        return domains.holders(self.people[rows]) >= self.options.min_people

    @cached_property
    def _bounds(self) -> dict[int, float]:
        """The innermost value that cells such as `> 89` stand for, by their side: 1 is above, and -1 below."""
        ends = OpenEnds.of(arrays.texts(sorted(self.profile.numbers.bounds)))
        values = ends.nearest(self._read(ends.texts).values, not self._decimals)
        return {side: side * float((side * values[ends.sides == side]).min()) for side in set(ends.sides.tolist())}

    @cached_property
    def _bounds_are_ends(self) -> bool:
        """Whether such cells stand at the ends of many numbers, unlike the grades `1+` and `2+` beside 0."""
        if not self.profile.numbers.bounds:
            return True
        values, people = self._values(as_dates=False)
        return len(self._distinct_numbers) > FEW_NUMBERS and all(
            domains.holders(people[side * values > side * bound]) < max(self._bounded(side), self.options.min_people)
            for side, bound in self._bounds.items()
        )

    def _bounded(self, side: int) -> int:
        """How many people of the sample have a bound on this side."""
        is_bound = OpenEnds.of(self._encoded.dictionary).sides == side
        return domains.holders(self.people[is_bound[arrays.to_numpy(self._encoded.indices)]])

    def _coded(self, entry: Entry, grid: Grid, ends: domains.Ends) -> Entry:
        """`entry`, top- or bottom-coded at its bounds. A rare bound must not show, unless it is HIPAA's `> 89`."""
        limits = {}
        for side, bound in self._bounds.items():
            is_known = self._bounded(side) >= self.options.min_people or (self.meaning.kind, bound) == (Kind.AGE, 90)
            limits[side] = bound if is_known else side * min(side * bound, side * (ends.high if side > 0 else ends.low))
        grid = domains.ending_at(grid, limits.get(-1), limits.get(1))
        if grid.low >= grid.high:
            raise LeftOut("holds one value in nearly every row, which a range around it would give away")
        return replace(entry, domain=grid, bottom_coded=-1 in limits, top_coded=1 in limits)

    @cached_property
    def _distinct_numbers(self) -> np.ndarray:
        return np.unique(self._values(as_dates=False)[0])

    @cached_property
    def _decimals(self) -> int:
        return domains.places(*self._values(as_dates=False), self.options.min_people)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.profile.cells.dictionary_encode(null_encoding="encode")

    def _attempt(self, as_dates: bool) -> encoding.Attempt:
        """The result of parsing each distinct cell as a date or a number."""
        return self._read(self._encoded.dictionary, as_dates)

    def _read(self, texts: pa.Array, as_dates: bool = False) -> encoding.Attempt:
        table = pa.Table.from_arrays([texts], [self.profile.name])
        assert self.profile.source is not None
        return encoding.attempt(self.profile.source.numbered(table, 0), Column(self.profile.name), as_dates)

    def _values(self, as_dates: bool) -> tuple[np.ndarray, np.ndarray]:
        """The sample's numbers or days, and the person of each."""
        values = self._attempt(as_dates).values[arrays.to_numpy(self._encoded.indices)]
        return values[~np.isnan(values)], self.people[~np.isnan(values)]

    def _ranged(self, reading: Reading, setting: str) -> Entry:
        if reading.ambiguous:
            raise Ambiguous(self.profile.name, reading.ambiguous(), setting)
        (values, people), least = self._values(self.is_dates), self.options.min_people
        if domains.holders(people) < least:
            raise LeftOut(f"is filled in for fewer than {least} people (", Argument("min_people"), ")")
        ends = domains.Ends.of(values, people, least)
        if reading.low == reading.high or (ends.low == ends.high and not ends.is_vague):
            raise LeftOut("holds one value in nearly every row, which a range around it would give away")
        bulk = np.unique(values[(values >= ends.low) & (values <= ends.high)])[2:-2]
        stretch = (ends.high - ends.low) / float(np.ptp(bulk)) if len(bulk) > FEW_NUMBERS else 1.0
        grid = domains.date_grid(ends) if self.is_dates else self._number_grid(reading, ends, stretch)
        empty = np.isnan(self._attempt(self.is_dates).values)[arrays.to_numpy(self._encoded.indices)]
        empty &= ~cells.among(self.profile.cells, sorted(reading.bounds))
        role = "quasi" if self.is_dates else self.meaning.role
        entry = Entry(self.profile.name, role, grid, self._are_many(empty), markers=frozenset(reading.markers))
        if stretch > OUTLYING:
            entry.notes.append(
                "A few values stretch this range, and the noise with it. Values outside a narrower one are clamped. "
                "If they are codes for missing, such as 999, add them to [input] missing."
            )
        return self._coded(entry, grid, ends) if reading.bounds else entry

    def _number_grid(self, reading: Reading, ends: domains.Ends, stretch: float) -> Grid:
        """A numeric column's grid. Any row may get the column left out, but only `ends` shape its range."""
        kind, largest, numbers = self.meaning.kind, max(-reading.low, reading.high), self._distinct_numbers
        if largest >= 10 ** (MAX_DIGITS - 3):
            raise LeftOut("holds numbers so long that they may be ids")
        if kind is Kind.TIME and reading.high > YEARS[1]:
            raise LeftOut(
                "holds numbers where dates were expected. For a spreadsheet's, give ", Argument("date_format", "excel")
            )
        if kind is Kind.UNKNOWN and not self._decimals:
            if reading.high >= 10_000 or (len(numbers) >= 20 and len(numbers) > 0.9 * len(self.filled)):
                raise LeftOut("holds whole numbers that may be ids or postcodes")
        elif kind is Kind.UNKNOWN and self._decimals >= 4 and 10 < largest <= 180:
            raise LeftOut("holds numbers that may be coordinates")
        steps = round(NOISED_STEPS * min(stretch, MOST_STRETCH))  # codes such as 999 must not coarsen the rest
        if self.options.no_noise and not self.options.hierarchies:
            steps = EXACT_STEPS
        if not ends.is_vague:
            low, high = ends.widened(self._decimals)
        elif kind is Kind.TIME and ends.low >= YEARS[0]:
            low, high = ends.low - 80, ends.high + 80
        else:
            low, high = (0, OLDEST) if kind is Kind.AGE and ends.high < OLDEST else domains.magnitudes(ends)
        decimals = min(self._decimals, MAX_DIGITS - 2 - len(str(int(max(-low, high)))))
        return domains.number_grid(low, high, decimals, steps)

    def _listed(self) -> Entry:
        strays = self._strays()
        if strays and self._attempt(as_dates=True).unread.mean() < 0.5:
            raise strays
        common, least = self.common(), self.options.min_people
        if common.coverage < LEAST_COVERAGE:
            rare = f"holds mostly values that fewer than {least} people share"
            return self._shortened(strays or LeftOut(rare, " (", Argument("min_people"), ")"))
        if len(common.values) == 1 and len(self.people) - common.coverage * len(self.filled) < least:
            raise LeftOut("holds one value in nearly every row, which listing it would give away")
        if self.meaning.kind is Kind.UNKNOWN and len(common.values) > MOST_UNKNOWN_VALUES:
            raise LeftOut(strays or "holds many different values, and its name does not say what they are")
        entry = self.categories(common.values)
        if strays:
            with naming(as_flag, force=True):  # as in the rest of the file
                entry.notes.append(f"Listed as categories because it {strays}.")
        return entry

    def _shortened(self, why: LeftOut) -> Entry:
        """An entry of rare codes' common prefixes, or raise `why`. Needs `no_noise`: ε does not cover truncation."""
        if self.meaning.kind not in _CODES or (prefixes := self.common(PREFIX)).coverage < LEAST_COVERAGE:
            raise why
        if not self.options.no_noise:
            raise LeftOut(why, ". A draft with ", Argument("no_noise", True), f" keeps its first {PREFIX} characters")
        return self.categories(prefixes.values, length=PREFIX)

    def _strays(self) -> LeftOut | None:
        """What is wrong with a column that is mostly dates or numbers."""
        if self.meaning.kind in (*_CATEGORIES, Kind.LABEL):
            return None
        for what, reading in (("dates", self.profile.dates), ("numbers", self.profile.numbers)):
            if reading.stray and self._attempt(as_dates=what == "dates").unread.mean() < 0.2:
                return LeftOut(
                    f"holds {what} and something else, first at {reading.stray()}. "
                    "Correct such cells or name them with ",
                    Argument("missing"),
                    ", and draft again",
                )
        if self.meaning.kind is Kind.TIME and shapes.share(self.filled, r"^\d+\W\w+\W\d\d\b") > 0.5:
            return LeftOut(
                "holds dates that cannot be read. Give ",
                Argument("date_format"),
                ", or export them with four-digit years",
            )
        return None
