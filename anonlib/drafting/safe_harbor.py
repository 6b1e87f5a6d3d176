"""HIPAA's Safe Harbor rules for places, dates and ages, 45 CFR 164.514(b)(2)(i).

The rule forbids small places, parts of dates, ages over 89 and ids, and any of those can hide under an odd name. So a
column that is not a known place, date or age needs a reason to be released: values that cannot be such things, or a
known name with values that suit it.

A domain that enforces a rule is never marked REPLACE, because a private command would then choose another domain.
"""

import datetime
import re
from dataclasses import replace
from decimal import ROUND_CEILING, Decimal

import numpy as np

from anonlib.drafting import domains, questions, shapes
from anonlib.drafting.columns import (
    FULL_COVERAGE,
    LEAST_COVERAGE,
    LEAST_LONG_CODE,
    MOST_CODE_VALUES,
    ColumnCandidate,
    LeftOut,
)
from anonlib.drafting.entry import Entry, Origin, category_entry, entry_for
from anonlib.drafting.names import Kind, any_of, words
from anonlib.drafting.values import Distribution
from anonlib.io.readers.intervals import read_bands
from anonlib.policy import Categories, Grid
from anonlib.util import arrays
from anonlib.util.arguments import Argument

# The three-digit ZIP areas that had 20,000 people or fewer in 2020, or no ZIP Code Tabulation Area at all. Source: U.S.
# Census Bureau, 2020 Census Demographic and Housing Characteristics File, table P1, for all 33,774 tabulation areas,
# summed by their first three digits.
_SMALL_ZIP_AREAS = """
    000 001 002 003 004 005 008 036 055 059 090 091 092 093 094 095 096 097 098 099 102 192 202 203 204 205 213 269
    311 332 340 343 345 348 353 369 375 399 419 428 429 459 509 517 518 519 529 533 536 552 555 556 568 569 578 579
    589 621 632 642 643 649 659 663 682 692 694 695 696 697 698 699 702 709 715 732 733 742 753 771 772 817 818 819
    821 823 839 842 848 849 854 858 861 862 866 867 868 869 872 876 878 879 884 885 886 887 888 889 892 893 896 899
    901 909 929 938 942 962 963 964 965 966 969 987
"""
LARGE_ZIP_AREAS = sorted({f"{area:03}" for area in range(1000)} - set(_SMALL_ZIP_AREAS.split()))
TOP_AGE = 90
OLDEST_IN_YEARS = 200
YEARS_AHEAD = 10
MOST_DIAGNOSES = 20_000
CANNOT_CHECK = (
    "that you have no actual knowledge of a way to identify someone from what remains, as the rule also requires;",
    "that each listed column holds what it seems to, and no count of days starts from a known date;",
    "that no age together with a year shows someone to be over 89 today;",
    "that ZIP codes are American, and that 2020 is still the latest census;",
    "that this is still the year of the draft: the earliest year of each date must move with the calendar.",
)
PSEUDONYMS_NOTE = (
    "Safe Harbor allows no code that is derived from a person's id, as these pseudonyms are. They need an expert's "
    "determination, unless the ids are random codes that you made for this release."
)
_AGE_WORDS = any_of(
    "age ages age_(?:group|band|years) alter edad eta idade leeftijd years? yrs range mother father onset"
)
_DECLARED_NOTE = "This domain follows the table's own bands, and enforces the rule, so it is declared public. Check it."

MOST_STATES = 60  # a longer list of states must hold smaller places
YEAR_PARTS = (12, 31, 52, 53, 365, 366)  # months, days of the month, weeks and days of the year
SHORT_YEAR_PARTS = (4, 7)  # quarters and weekdays; only the name can tell them from grades
OLD_AGES = ((70, 120), (70 * 12, 120 * 12))  # a column of ages has its highest values here, in years or in months
EARLIEST_OFFSET = -1000  # lower numbers may be dates: days before 1960 are negative in SAS and Stata
_MONEY = "income salary wages? costs? charges? expenses? price payments? coverage"
# A name is harmless if it has one of these subjects, and each of its other words is a qualifier.
_HARMLESS_SUBJECTS = any_of(
    f"{_MONEY} sex gender male female race ethnicity ethnic marital relationship education language veteran religion "
    "employment work_class occupation country nationality citizenship state insurance payer blood height weight bmi "
    "icd dx diag diagnos[ie]s snomed cpt drg procedures? diseases? illness conditions? disorder disability "
    "medications? drugs? treatment hiv a_1_c insulin cancer diabetes diabetic mental pregnancy pregnant "
    "smok(?:er|es|ing) alcohol outcome status events? stage grade arm cause reason* readmitted readmissions? mortality "
    "died deceased severity specialty disposition admission discharge encounter_class lab tests? results? "
    "glucose cholesterol pressure temperature heart_rate dose stay los (?:fu|follow_up_|survival_)?time days visits? "
    "children household_size inpatient outpatient emergency"
)
_QUALIFIERS = any_of(
    r"\d\d? of in at to per and the has is patient primary secondary principal main total base medical health "
    "healthcare native highest type category class group level band code cd description name source id num number "
    "hospital death count score length hours kg cm lbs? systolic diastolic fasting annual ccs apr mdc risk typology"
)
# Values that show a list to be of diagnoses or outcomes, and values that show it to be of the places that treat them.
_CLINICAL = any_of(
    "*itis *osis *emia *pathy carcinoma lymphoma melanoma cancer neoplasm* diabet* asthma stroke failure infect* "
    "disease* disorder* syndrome injur* circulatory respiratory digestive hypertension alive dead died censored "
    "relapse remission placebo positive negative"
)
_FACILITY = any_of("hospital cent(?:er|re) clinic institute ward unit")
_YEAR = r"(19|20)\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_PART_OF_A_DATE = (
    rf"(?i)\b{_YEAR}[-/. ]?[qw]\d|\bq\d\W?{_YEAR}\b|\b{_YEAR}[-/.]\d\d?\b|\b\d\d?[-/.]{_YEAR}\b"
    rf"|\b\d\d?[-/]\d\d?[-/]\d\d|\b\d\d?\.\d\d?\.\d\d\b|\b{_MONTH}\W+\d|\d\W+{_MONTH}\b"
    r"|^(january|june|october|jan|jun|oct|monday|friday)$"
)
_NOT_HARMLESS = "is not recognised as harmless, and may be a place, a date, an age or an id (Safe Harbor)"
_DATE_PARTS = "holds what may be dates, or parts of them other than the year (Safe Harbor)"


def entry(candidate: ColumnCandidate, name: str) -> Entry:
    """The column's usual entry, tightened where a rule applies.

    A column that the rules would leave out stays if the user gave it a role, and gets a warning.
    """
    try:
        return _allowed(candidate, words(name))
    except LeftOut as reason:
        if not candidate.has_given_role:
            raise
        found = entry_for(candidate)
        return replace(found, notes=[*found.notes, f"The preset would leave this out: it {reason}."])


def _allowed(candidate: ColumnCandidate, name: str) -> Entry:
    kind, values = candidate.meaning.kind, candidate.values
    if kind is Kind.PLACE:
        raise LeftOut("may be a place smaller than a state (Safe Harbor)")
    if kind is Kind.POSTCODE:
        return _zip_area(candidate)
    if diagnoses := _all_diagnoses(candidate, name):
        return diagnoses
    usual = entry_for(candidate)
    if candidate.is_dates:
        return _year_of_date(usual)
    if kind is Kind.AGE:
        return _top_coded_age(candidate, usual, name)
    if kind is Kind.TIME:
        if values.share(r"^\d{4}(\.0)?$") < LEAST_COVERAGE or not values.distribution.is_years:
            raise LeftOut("holds parts of dates other than the year (Safe Harbor)")
        return _year(candidate, usual)
    _check_harmless(candidate, usual, name)
    return usual


def _all_diagnoses(candidate: ColumnCandidate, name: str) -> Entry | None:
    """The entry of a column of diagnoses without noise, or None. It lists rare diagnoses too, as the rule allows.

    A text that only one person has may be a note about them, so it still goes to `other`. A rare code is listed.
    """
    values, meaning = candidate.values, candidate.meaning
    is_clinical = meaning.kind is Kind.MEDICAL_CODE or (meaning.kind, meaning.role) == (Kind.LABEL, "sensitive")
    is_clinical = is_clinical or candidate.is_code or bool(re.fullmatch("events?|cause( of death)?", name))
    if not candidate.options.no_noise or not is_clinical or candidate.is_dates or candidate.is_numbers:
        return None
    candidate.check_anonymous()
    shared, every = (domains.common_values(values.profile.cells, values.people, n, MOST_DIAGNOSES) for n in (2, 1))
    # Codes that are nearly all different are ids, unless they crowd into some categories as a classification's do.
    if max(shared.coverage, values.common_prefixes(3).coverage * candidate.is_icd) < LEAST_COVERAGE:
        return None
    is_coded = candidate.is_code or values.share(r"^\d+$") > LEAST_COVERAGE
    rare_codes = [code for code in every.values if is_coded and re.fullmatch(r"[A-Z]?\d[\dA-Z.]*", code)]
    listed = {*shared.values, *rare_codes}
    found = category_entry(candidate, [value for value in every.values if value in listed])
    _check_harmless(candidate, category_entry(candidate, values.common.values or shared.values), name)
    assert isinstance(found.domain, Categories)
    undated = tuple(value for value in found.domain.values if not re.search(_PART_OF_A_DATE, value))
    note = "Safe Harbor does not hide rare values, so this list has them. Keep it as private as the release."
    return replace(found, domain=replace(found.domain, values=undated), notes=[note])


def _zip_area(candidate: ColumnCandidate) -> Entry:
    candidate.check_anonymous()
    values = candidate.values
    lengths = {3} if values.share(r"^\d{3}(\D|$)") > LEAST_COVERAGE else {5, 9}
    is_zip = values.matching("|".join(rf"^\d{{{length}}}(\D|$)" for length in lengths))
    if values.are_many(values.matching(r"^\d") & ~is_zip) or not values.are_many(is_zip):
        raise LeftOut("holds codes that are not ZIP codes, or that lost their leading zeros (Safe Harbor)")
    # Cut to three digits, 3601 for 03601 would name another area, and show a digit too many of its own.
    if odd := [found for length, found in values.profile.digits.items() if length not in lengths and found.place]:
        assert odd[0].place is not None
        cells = sorted(text for found in odd for text in found.texts)
        raise questions.odd_cells(odd[0].place(), candidate.name, "ZIP codes", cells, candidate.options)
    note = "Safe Harbor: three digits, for the areas of over 20,000 people in the 2020 census. All others become 000."
    found = category_entry(candidate, LARGE_ZIP_AREAS, "000", length=3)
    return _by_rule(replace(found, notes=[note], is_code=False))


def _by_rule(found: Entry) -> Entry:
    """`found` with no mark. Then even `blank` may not depend on the data, so it is always set."""
    return replace(found, origin=Origin.RULE, blank=True)


def _years() -> tuple[int, int]:
    """The first and the last year to release. Anyone born after the first is at most 89 throughout this year."""
    return datetime.date.today().year - TOP_AGE, datetime.date.today().year + YEARS_AHEAD


def _year_of_date(usual: Entry) -> Entry:
    note = f"Safe Harbor: the year only. <={_years()[0]} stands for all earlier years, so do not start before it."
    grid = domains.year_grid(*_years())
    return _by_rule(replace(usual, domain=grid, length=4, notes=[note], bottom_coded=True, top_coded=True))


def _year(candidate: ColumnCandidate, usual: Entry) -> Entry:
    first, last = map(Decimal, _years())
    earliest = usual.domain.low if isinstance(usual.domain, Grid) else candidate.values.distribution.ends.low
    if not candidate.options.no_noise and earliest > first:
        return usual  # hardly anyone has a year to hide, and noise is less on a narrow range
    note = f"Safe Harbor: <={first} stands for all earlier years, so do not start before it."
    found = replace(usual, markers=candidate.markers(), notes=[note], bottom_coded=True, top_coded=True)
    return _with_whole_range(candidate, found, first, last)


def _with_whole_range(candidate: ColumnCandidate, usual: Entry, low: Decimal, high: Decimal) -> Entry:
    """`usual` with the whole numbers from `low` to `high`, or to where the table's own cells such as `85+` start."""
    grid = Grid(low, high)
    if isinstance(usual.domain, Grid):
        low = max(low, usual.domain.low.to_integral_value(ROUND_CEILING)) if -1 in candidate.bounds else low
        high = min(high, usual.domain.high // 1) if 1 in candidate.bounds else high
    if low >= high:
        raise LeftOut("holds only values that Safe Harbor puts together")
    if Grid(low, high) == grid:
        return _by_rule(replace(usual, domain=grid))
    return replace(usual, domain=Grid(low, high), origin=Origin.DECLARED, notes=[*usual.notes, _DECLARED_NOTE])


def _top_coded_age(candidate: ColumnCandidate, usual: Entry, name: str) -> Entry:
    if _has_other_words(name, f"{_AGE_WORDS}|{_HARMLESS_SUBJECTS}") or re.search(r"\b(days|hours)\b", name):
        raise LeftOut("may be an age in less than years, which with a date gives the birthday (Safe Harbor)")
    if isinstance(usual.domain, Grid):
        if candidate.values.distribution.ends.high > OLDEST_IN_YEARS:
            advice = "holds numbers too large for ages in years. Name any code for missing with "
            raise LeftOut(advice, Argument("missing"))
        note = f"Safe Harbor: {TOP_AGE} stands for {TOP_AGE} or older, so do not end above it."
        return _with_whole_range(candidate, replace(usual, notes=[note]), Decimal(0), Decimal(TOP_AGE))
    if not (bands := _bands_to_list(usual.domain.values)):
        raise LeftOut("holds no band that is known to end before 90 (Safe Harbor)")
    note = f"Safe Harbor: all ages from {TOP_AGE} on must share one category. Bands that split them go to other."
    domain = replace(usual.domain, values=bands)
    return replace(usual, domain=domain, origin=Origin.DECLARED, notes=[note, _DECLARED_NOTE])


def _bands_to_list(bands: tuple[str, ...]) -> tuple[str, ...]:
    """The age bands that end before 90, plus one that holds all ages from 90 on if no other band may hold any."""
    ends = read_bands(bands)
    is_young = (ends.high < TOP_AGE) | ((ends.high == TOP_AGE) & ends.high_excluded)
    holds_all_old = (ends.high == np.inf) & (ends.low + ends.low_excluded <= TOP_AGE) & (np.sum(~is_young) == 1)
    return tuple(band for band, is_listed in zip(bands, is_young | holds_all_old, strict=True) if is_listed)


def _check_harmless(candidate: ColumnCandidate, entry: Entry, name: str) -> None:
    """Raise `LeftOut` unless the column is harmless. `name` is in lower-case words."""
    if candidate.values.share(shapes.ANSWER) >= FULL_COVERAGE:
        return
    if candidate.meaning.kind is Kind.IDENTIFIER:
        raise LeftOut(f"looks by its name like {candidate.meaning.what}")
    is_known = bool(re.search(_HARMLESS_SUBJECTS, name)) and not _has_other_words(name, _HARMLESS_SUBJECTS)
    if isinstance(entry.domain, Categories):
        _check_categories(candidate, entry.domain.values, name, is_known)
    else:
        _check_numbers(candidate.values.distribution, name, is_known)


def _check_categories(candidate: ColumnCandidate, listed: tuple[str, ...], name: str, is_known: bool) -> None:
    texts = arrays.texts(listed)
    if shapes.share(texts, _PART_OF_A_DATE) or _counts_parts_of_a_year(candidate, YEAR_PARTS):
        raise LeftOut(_DATE_PARTS)
    if candidate.is_icd or (is_known and candidate.meaning.role == "sensitive"):
        return
    if shapes.share(texts, r"\d{4}"):  # a geocode, or the number of a plan
        raise LeftOut(_NOT_HARMLESS)
    if is_known and ("state" not in name or len(listed) <= MOST_STATES):
        return
    are_grades = len(listed) <= MOST_CODE_VALUES and candidate.values.share(r"^-?\d(\.0)?$") >= FULL_COVERAGE
    are_grades = are_grades and not _counts_parts_of_a_year(candidate, SHORT_YEAR_PARTS)
    if not are_grades and not _are_conditions(listed):
        raise LeftOut(_NOT_HARMLESS)


def _has_other_words(name: str, known: str) -> bool:
    """Whether `name` has a word that neither matches the pattern `known` nor is a harmless qualifier."""
    return bool(re.sub(f"{known}|{_QUALIFIERS}", "", name).strip())


def _counts_parts_of_a_year(candidate: ColumnCandidate, periods: tuple[int, ...]) -> bool:
    values = candidate.values
    return values.share(r"^\d+(\.0)?$") >= FULL_COVERAGE and values.distribution.counts_evenly_to(periods)


def _are_conditions(listed: tuple[str, ...]) -> bool:
    """Whether the values look like diagnoses or outcomes, and none like the name of a hospital."""
    spoken = [words(value) for value in listed]
    count = sum(bool(re.search(_CLINICAL, value)) for value in spoken)
    return count >= len(listed) / 5 and not any(re.search(_FACILITY, value) for value in spoken)


def _check_numbers(numbers: Distribution, name: str, is_known: bool) -> None:
    # A sum of money that heaps like codes may be an area's average, which names the area.
    is_money = bool(re.search(any_of(_MONEY), name)) and (is_known or not numbers.heaps_like_codes)
    if numbers.is_narrow_band or numbers.counts_evenly_to(YEAR_PARTS):
        raise LeftOut(_DATE_PARTS)
    if numbers.is_long_id or (numbers.ends.high >= LEAST_LONG_CODE and not is_money):
        raise LeftOut("holds large numbers, which may be ids, geocodes or day numbers (Safe Harbor)")
    if is_known or is_money:
        return
    reaches_old_age = any(low <= numbers.ends.high <= high for low, high in OLD_AGES)
    may_be_age = name.startswith("age") or (numbers.ends.low >= 0 and reaches_old_age)
    may_be_degrees = numbers.decimals >= 3 and 10 < abs(numbers.median) <= 180
    is_measured = numbers.has_thin_tails and not numbers.heaps_like_codes and numbers.ends.low > EARLIEST_OFFSET
    if may_be_age or may_be_degrees or not is_measured:
        raise LeftOut(_NOT_HARMLESS)
