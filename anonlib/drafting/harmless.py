"""Whether Safe Harbor may release a column that is not a known place, date or age.

The rule forbids small places, parts of dates, ages over 89 and ids, and any of those can hide under an odd name. So a
column needs a reason to be released: values that cannot be such things, or a known name with values that suit it.
"""

import re

from anonlib.drafting import shapes
from anonlib.drafting.columns import FEW_NUMBERS, FULL_COVERAGE, LONG_CODE, ColumnCandidate
from anonlib.drafting.distribution import Distribution
from anonlib.drafting.entry import Entry, LeftOut
from anonlib.drafting.names import Kind, any_of, words
from anonlib.policy import Categories
from anonlib.util import arrays

MOST_STATES = 60
YEAR_PARTS = (12, 31, 52, 53, 365, 366)  # months, days of the month, weeks and days of the year
SHORT_YEAR_PARTS = (4, 7)  # quarters and weekdays, which only a name tells from grades
OLD_AGES = ((70, 120), (70 * 12, 120 * 12))  # where the top of a column of ages lies: in years, and in months
EARLIEST_OFFSET = -1000  # days before 1960 are negative in SAS and Stata
_MONEY = "income salary wages? costs? charges? expenses? price payments? coverage"
# A harmless name has a word of the first list, and no word that is in neither.
SUBJECTS = any_of(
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
PART_OF_A_DATE = (
    rf"(?i)\b{_YEAR}[-/. ]?[qw]\d|\bq\d\W?{_YEAR}\b|\b{_YEAR}[-/.]\d\d?\b|\b\d\d?[-/.]{_YEAR}\b"
    rf"|\b\d\d?[-/]\d\d?[-/]\d\d|\b\d\d?\.\d\d?\.\d\d\b|\b{_MONTH}\W+\d|\d\W+{_MONTH}\b"
    r"|^(january|june|october|jan|jun|oct|monday|friday)$"
)
_DOUBTFUL = "is not recognised as harmless, and may be a place, a date, an age or an id (Safe Harbor)"
_DATE_PARTS = "holds what may be dates, or parts of them other than the year (Safe Harbor)"


def check(candidate: ColumnCandidate, entry: Entry, name: str) -> None:
    """Raise `LeftOut` unless the column is harmless. `name` is in lower-case words."""
    if candidate.values.share(shapes.ANSWER) >= FULL_COVERAGE:
        return
    if candidate.meaning.kind is Kind.IDENTIFIER:
        raise LeftOut(f"looks by its name like {candidate.meaning.what}")
    is_known = bool(re.search(SUBJECTS, name)) and not has_other_words(name, SUBJECTS)
    if isinstance(entry.domain, Categories):
        _check_categories(candidate, entry.domain.values, name, is_known)
    else:
        _check_numbers(candidate.values.distribution, name, is_known)


def _check_categories(candidate: ColumnCandidate, listed: tuple[str, ...], name: str, is_known: bool) -> None:
    texts = arrays.texts(listed)
    if shapes.share(texts, PART_OF_A_DATE) or _counts_parts_of_a_year(candidate, YEAR_PARTS):
        raise LeftOut(_DATE_PARTS)
    if candidate.is_icd or (is_known and candidate.meaning.role == "sensitive"):
        return
    if shapes.share(texts, r"\d{4}"):  # a geocode, or the number of a plan
        raise LeftOut(_DOUBTFUL)
    if is_known and ("state" not in name or len(listed) <= MOST_STATES):
        return
    are_grades = len(listed) <= FEW_NUMBERS and candidate.values.share(r"^-?\d(\.0)?$") >= FULL_COVERAGE
    if not (are_grades and not _counts_parts_of_a_year(candidate, SHORT_YEAR_PARTS)) and not _name_conditions(listed):
        raise LeftOut(_DOUBTFUL)


def has_other_words(name: str, known: str) -> bool:
    return bool(re.sub(f"{known}|{_QUALIFIERS}", "", name).strip())


def _counts_parts_of_a_year(candidate: ColumnCandidate, periods: tuple[int, ...]) -> bool:
    values = candidate.values
    return values.share(r"^\d+(\.0)?$") >= FULL_COVERAGE and values.distribution.counts_evenly_to(periods)


def _name_conditions(listed: tuple[str, ...]) -> bool:
    spoken = [words(value) for value in listed]
    count = sum(bool(re.search(_CLINICAL, value)) for value in spoken)
    return count >= len(listed) / 5 and not any(re.search(_FACILITY, value) for value in spoken)


def _check_numbers(numbers: Distribution, name: str, is_known: bool) -> None:
    # A sum of money that heaps like codes may be an area's average, which names the area.
    is_money = bool(re.search(any_of(_MONEY), name)) and (is_known or not numbers.heaps_like_codes)
    if numbers.is_narrow_band or numbers.counts_evenly_to(YEAR_PARTS):
        raise LeftOut(_DATE_PARTS)
    if numbers.is_long_id or (numbers.ends.high >= LONG_CODE and not is_money):
        raise LeftOut("holds large numbers, which may be ids, geocodes or day numbers (Safe Harbor)")
    if is_known or is_money:
        return
    reaches_old_age = any(low <= numbers.ends.high <= high for low, high in OLD_AGES)
    may_be_age = name.startswith("age") or (numbers.ends.low >= 0 and reaches_old_age)
    may_be_degrees = numbers.decimals >= 3 and 10 < abs(numbers.median) <= 180
    is_measured = numbers.has_thin_tails and not numbers.heaps_like_codes and numbers.ends.low > EARLIEST_OFFSET
    if may_be_age or may_be_degrees or not is_measured:
        raise LeftOut(_DOUBTFUL)
