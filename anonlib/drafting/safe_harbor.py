"""HIPAA's Safe Harbor rules, 45 CFR 164.514(b)(2)(i). A column is released only if it is recognised as harmless."""

import datetime
import re
from dataclasses import replace
from decimal import ROUND_CEILING, Decimal

import numpy as np

from anonlib.drafting import domains, shapes
from anonlib.drafting.columns import YEARS, ColumnCandidate
from anonlib.drafting.entry import Entry, LeftOut
from anonlib.drafting.names import Kind, any_of, words
from anonlib.io.readers.intervals import read_bands
from anonlib.schema import Categories, Grid
from anonlib.util import arrays
from anonlib.util.arguments import Argument

# Three-digit ZIP areas of 20,000 people or fewer in the 2000 census, then those that the 2010 census added.
SMALL_ZIP_AREAS = frozenset(
    ("036", "059", "063", "102", "203", "556", "692", "790", "821", "823", "830", "831", "878", "879", "884", "890")
    + ("893", "205", "369")
)
TOP_AGE = 90
YEARS_AHEAD = 10
MOST_STATES = 60
CANNOT_CHECK = (
    "that you have no actual knowledge of a way to identify someone from what remains, as the rule also requires;",
    "that each listed column holds what its name says;",
    "that no age together with a year shows someone to be over 89 today;",
    "that ZIP codes are American, and that the current census has no small ZIP area beyond those of 2000 and 2010;",
    "that this is still the year of the draft: the earliest year of each date must move with the calendar.",
)
PSEUDONYMS = (
    "Safe Harbor allows no code that is derived from a person's id, as these pseudonyms are. They need an expert's "
    "determination, unless the ids are random codes that you made for this release."
)
# A harmless name has a word of the first list, and no word that is in neither.
_SUBJECTS = any_of(
    "sex gender race ethnicity ethnic marital relationship education language veteran religion employment work_class "
    "occupation country nationality citizenship state insurance payer blood height weight bmi icd dx diag diagnos[ie]s "
    "snomed cpt drg procedures? diseases? illness conditions? disorder disability medications? drugs? treatment hiv "
    "a_1_c insulin coverage cancer diabetes diabetic mental pregnancy pregnant smok(?:er|es|ing) alcohol outcome "
    "readmitted readmissions? mortality died deceased severity specialty disposition admission discharge "
    "encounter_class lab tests? results? "
    "glucose cholesterol pressure temperature heart_rate dose income salary costs? charges? expenses? price payments? "
    "stay los time_in_hospital visits? children household_size inpatient outpatient emergency"
)
_QUALIFIERS = any_of(
    r"\d\d? of in at per and the has is patient primary secondary principal main total base medical health healthcare "
    "native highest type status category class group level band stage code cd description name source id num number "
    "count score length days hours kg cm lbs? systolic diastolic fasting annual ccs apr mdc risk typology"
)
_AGE_QUALIFIERS = any_of(
    "age ages age_(?:group|band|years) alter edad eta idade leeftijd years? yrs range mother father"
)
_YEAR = r"(19|20)\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_PART_OF_A_DATE = (
    rf"(?i)\b{_YEAR}[-/. ]?[qw]\d|\bq\d\W?{_YEAR}\b|\b{_YEAR}[-/.]\d\d?\b|\b\d\d?[-/.]{_YEAR}\b"
    rf"|\b\d\d?[-/]\d\d?[-/]\d\d|\b\d\d?\.\d\d?\.\d\d\b|\b{_MONTH}\W+\d|\d\W+{_MONTH}\b"
    r"|^(january|june|october|jan|jun|oct|monday|friday)$"
)


def entry(candidate: ColumnCandidate, name: str) -> Entry:
    """The column's usual entry, tightened where a rule applies."""
    kind, name = candidate.meaning.kind, words(name)
    if kind is Kind.PLACE:
        raise LeftOut("may be a place smaller than a state (Safe Harbor)")
    if kind is Kind.POSTCODE:
        return _zip_area(candidate)
    usual = candidate.entry()
    if candidate.is_dates:
        return _year_of_date(usual)
    if kind is Kind.AGE:
        return _top_coded_age(usual, name)
    if kind is Kind.TIME:
        return _year(candidate, usual)
    if isinstance(usual.domain, Categories) and shapes.share(arrays.texts(usual.domain.values), _PART_OF_A_DATE):
        raise LeftOut("holds parts of dates other than the year (Safe Harbor)")
    if not re.search(_SUBJECTS, name) or _other_words(name, _SUBJECTS) or not _fits_its_name(usual, kind, name):
        raise LeftOut("is not recognised as harmless, and may be a place, a date, an age or an id (Safe Harbor)")
    return usual


def _other_words(name: str, known: str) -> bool:
    return bool(re.sub(f"{known}|{_QUALIFIERS}", "", name).strip())


def _fits_its_name(usual: Entry, kind: Kind, name: str) -> bool:
    """Whether the values suit the name. Long numbers may be geocodes or ids, except in a medical code or amount."""
    if kind in (Kind.MEDICAL_CODE, Kind.AMOUNT):
        return True
    if isinstance(usual.domain, Grid):
        return usual.domain.high <= 1000
    values = usual.domain.values
    return not shapes.share(arrays.texts(values), r"\d{4}") and ("state" not in name or len(values) <= MOST_STATES)


def _zip_area(candidate: ColumnCandidate) -> Entry:
    candidate.check_anonymous()
    digits = candidate.profile.digits
    if not digits or not (digits <= {5, 9} or digits == {3}):
        raise LeftOut("holds codes that are not ZIP codes, or that lost their leading zeros (Safe Harbor)")
    areas = [area for area in candidate.common(3).values if re.fullmatch("[0-9]{3}", area)]
    found = candidate.categories([area for area in areas if area not in SMALL_ZIP_AREAS] or ["000"], "000", length=3)
    found.notes.append("Safe Harbor: three digits, and 000 for an area of 20,000 people or fewer. List no such area.")
    return found


def _years() -> tuple[int, int]:
    """The first and last year to release. Whoever was born after the first is at most 89 throughout this year."""
    return datetime.date.today().year - TOP_AGE, datetime.date.today().year + YEARS_AHEAD


def _year_of_date(usual: Entry) -> Entry:
    note = f"Safe Harbor: the year only. <={_years()[0]} stands for all earlier years, so do not start before it."
    grid = domains.year_grid(*_years())
    return replace(usual, domain=grid, length=4, notes=[note], is_public=True, bottom_coded=True, top_coded=True)


def _year(candidate: ColumnCandidate, usual: Entry) -> Entry:
    numbers = candidate.profile.numbers
    if not (numbers.holds and YEARS[0] <= numbers.low and numbers.high <= YEARS[1]):
        raise LeftOut("holds parts of dates other than the year (Safe Harbor)")
    first, last = map(Decimal, _years())
    note = f"Safe Harbor: <={first} stands for all earlier years, so do not start before it."
    is_public = candidate.options.no_noise or not isinstance(usual.domain, Grid)
    if isinstance(usual.domain, Grid) and not is_public:  # noise is less on a narrower range
        first = max(first, usual.domain.low // 1)
        last = max(first + 1, usual.domain.high // 1)
    grid = _within_codes(usual, first, last)
    found = replace(usual, domain=grid, markers=frozenset(numbers.markers), notes=[note], bottom_coded=True)
    return replace(found, is_public=is_public and grid == Grid(first, last), top_coded=is_public or usual.top_coded)


def _within_codes(usual: Entry, low: Decimal, high: Decimal) -> Grid:
    """Whole numbers from `low` to `high`, or to where the table's own cells such as `85+` start."""
    if isinstance(usual.domain, Grid):
        low = max(low, usual.domain.low.to_integral_value(ROUND_CEILING)) if usual.bottom_coded else low
        high = min(high, usual.domain.high // 1) if usual.top_coded else high
    if low >= high:
        raise LeftOut("holds only values that Safe Harbor puts together")
    return Grid(low, high)


def _top_coded_age(usual: Entry, name: str) -> Entry:
    if _other_words(name, f"{_AGE_QUALIFIERS}|{_SUBJECTS}|death|onset") or re.search(r"\b(days|hours)\b", name):
        raise LeftOut("may be an age in less than years, which with a date gives the birthday (Safe Harbor)")
    if isinstance(usual.domain, Grid):
        if usual.domain.high > 200:
            raise LeftOut(
                "holds numbers too large for ages in years. Name any code for missing with ", Argument("missing")
            )
        note = f"Safe Harbor: {TOP_AGE} stands for {TOP_AGE} or older, so do not end above it."
        grid = _within_codes(usual, Decimal(0), Decimal(TOP_AGE))
        return replace(usual, domain=grid, notes=[note], is_public=(grid.low, grid.high) == (0, TOP_AGE))
    if not (bands := _bands_to_list(usual.domain.values)):
        raise LeftOut("holds no band that is known to end before 90 (Safe Harbor)")
    note = f"Safe Harbor: all ages from {TOP_AGE} on must share one category. Bands that split them go to other."
    return replace(usual, domain=replace(usual.domain, values=bands), notes=[*usual.notes, note])


def _bands_to_list(bands: tuple[str, ...]) -> tuple[str, ...]:
    """The age bands that end before 90, plus one that holds all ages from 90 on if no other band may hold any."""
    ends = read_bands(bands)
    is_young = (ends.high < TOP_AGE) | ((ends.high == TOP_AGE) & ends.high_excluded)
    holds_all_old = (ends.high == np.inf) & (ends.low + ends.low_excluded <= TOP_AGE) & (np.sum(~is_young) == 1)
    return tuple(band for band, is_listed in zip(bands, is_young | holds_all_old, strict=True) if is_listed)
