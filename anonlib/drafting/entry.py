"""A column's entry in a draft: its range or its list of values, and the notes that go with it."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum

import numpy as np

from anonlib.drafting import domains, shapes
from anonlib.drafting.columns import (
    LEAST_COVERAGE,
    MOST_CODE_VALUES,
    MOST_UNKNOWN_VALUES,
    PREFIX_LENGTH,
    ColumnCandidate,
    LeftOut,
)
from anonlib.drafting.names import Kind
from anonlib.drafting.questions import Ambiguous
from anonlib.drafting.scan import ParseReport
from anonlib.drafting.values import YEARS, Parsed
from anonlib.policy import Categories, Domain, Grid
from anonlib.policy.domain import MAX_DIGITS, fold
from anonlib.util import arrays
from anonlib.util.arguments import Argument

# How many consecutive numbers without a repeat show a serial number. More are needed if the name suggests otherwise.
SERIAL_EVIDENCE, SERIAL_EVIDENCE_AGAINST_NAME = 20, 200
STRETCHED_RANGE_RATIO = 5  # a range this many times wider than the bulk of the values may hold a code for missing
OLDEST_AGE = 110
LIFETIME_YEARS = 80
# Words that always mean missing. "None" and "-" are not among them, as they may be the result of a test.
_UNKNOWN = (
    r"(?i)^(\?+|\.|n/?a|n\.a\.|nan|null|#n/a|unk|unknown|missing|refused|not (known|available|recorded|stated|given))$"
)
_NEGATIVE_ANSWER = r"(?i)^(0|n|no|none|false|never|neg(ative)?)$"


class Origin(Enum):
    """Where a domain came from. The value is the key that marks it in the policy."""

    DATA = "REPLACE"  # read from the data, so private commands ignore it and choose their own
    DECLARED = "declared_public"  # read from the data, and used as it stands
    RULE = ""  # fixed by a rule such as Safe Harbor, whatever the data


@dataclass
class Entry:
    name: str
    role: str
    domain: Domain
    blank: bool
    reason: str = ""  # why it has its role, as a sentence
    notes: list[str] = field(default_factory=list)  # further sentences on how the column is released
    markers: frozenset[str] = frozenset()  # what [input] missing must list for this column to be read
    length: int | None = None  # if set, cells are truncated to this many characters and get no noise
    is_code: bool = False  # hierarchical codes: a longer common prefix means closer values
    origin: Origin = Origin.DATA
    is_shifted: bool = False  # a date of a linked table, which is released without its domain
    kanon_step: Decimal | None = None  # the coarser step at which `kanon` releases a column that has noise
    bottom_coded: bool = False
    top_coded: bool = False


def entry_for(column: ColumnCandidate) -> Entry:
    """Raises `LeftOut` if the column is not to be released, and `Ambiguous` if it cannot be read yet."""
    column.check_anonymous()
    values = column.values
    if column.is_dates:
        return _range_entry(column, values.profile.dates, values.dates)
    if column.is_numbers:
        return _range_entry(column, values.profile.numbers, values.numbers)
    return _list_entry(column)


def weight_entry(column: ColumnCandidate) -> Entry:
    """The column's entry as the survey weight. Its range starts at 0, and its top bounds one person's contribution."""
    if not column.may_be_weights:
        advice = Argument("missing")
        raise LeftOut("does not hold numbers from 0 up. If some cells mean missing, name them with ", advice)
    grid = _number_grid(replace(column, has_given_role=True), is_stretched=False)
    from_zero = domains.number_grid(0, float(grid.high), column.values.decimals)
    return _entry_with_markers(column, "survey_weight", from_zero)


def _entry_with_markers(column: ColumnCandidate, role: str, grid: Grid) -> Entry:
    values, markers = column.values, column.markers()
    is_empty = ~values.is_filled | values.among(set(markers))
    return Entry(column.name, role, grid, blank=values.are_many(is_empty), markers=markers)


def _range_entry(column: ColumnCandidate, reading: ParseReport, parsed: Parsed) -> Entry:
    if reading.ambiguous:
        raise Ambiguous(reading.ambiguous(), "date_format" if column.is_dates else "decimal")
    column.check_enough_people(parsed.fits)
    ends = domains.Ends.of(parsed.values, parsed.people, column.values.min_people)
    bulk = np.unique(parsed.values[(parsed.values >= ends.low) & (parsed.values <= ends.high)])[2:-2]
    is_stretched = len(bulk) > MOST_CODE_VALUES and ends.high - ends.low > STRETCHED_RANGE_RATIO * np.ptp(bulk)
    grid = domains.date_grid(ends) if column.is_dates else _number_grid(column, is_stretched)
    entry = _entry_with_markers(column, column.meaning.role, grid)
    if entry.markers - reading.markers:
        entry.notes.append("Many cells hold words instead, which [input] missing lists so that they read as empty.")
    if is_stretched:
        entry.notes.append(
            "A few values stretch this range. If they mean missing, as 999 may, add them to [input] missing."
        )
    return _within_bounds(column, entry, grid, ends) if column.bounds else entry


def _number_grid(column: ColumnCandidate, is_stretched: bool) -> Grid:
    _check_not_ids_or_dates(column)
    kind, numbers = column.meaning.kind, column.values.distribution
    ends = numbers.ends
    if not ends.is_from_few_people:
        low, high = ends.widened(numbers.decimals)
        if not is_stretched and kind is not Kind.AGE:
            low, high = domains.with_long_tails(low, high, numbers.values, numbers.people, numbers.min_people)
    elif kind is Kind.TIME and ends.low >= YEARS[0]:
        low, high = ends.low - LIFETIME_YEARS, ends.high + LIFETIME_YEARS
    elif kind is Kind.AGE and ends.high < OLDEST_AGE:
        low, high = 0, OLDEST_AGE
    else:
        low, high = domains.magnitudes(ends)
    return domains.number_grid(low, high, numbers.decimals)


def _check_not_ids_or_dates(column: ColumnCandidate) -> None:
    kind, numbers = column.meaning.kind, column.values.distribution
    if max(-numbers.ends.low, numbers.ends.high) >= 10 ** (MAX_DIGITS - 3):
        raise LeftOut("holds numbers so long that they may be ids")
    if numbers.is_serial(SERIAL_EVIDENCE if column.has_unhelpful_name else SERIAL_EVIDENCE_AGAINST_NAME):
        column.suspect("holds serial numbers")
    if numbers.is_long_id and kind is not Kind.AMOUNT:
        column.suspect("holds long whole numbers that may be ids")
    if kind is Kind.TIME and numbers.may_be_day_numbers:
        advice = "holds numbers where dates were expected. For a spreadsheet's, give "
        column.suspect(advice, Argument("date_format", "excel"))


def _within_bounds(column: ColumnCandidate, entry: Entry, grid: Grid, ends: domains.Ends) -> Entry:
    """`entry` with a range that ends where cells such as `> 89` start, so that they can be read."""
    is_common = {side: column.values.are_many(column.rows_with_bound(side)) for side in column.bounds}
    limits = {}
    for side, bound in column.bounds.items():
        is_hipaa_age_limit = (column.meaning.kind, bound) == (Kind.AGE, 90)
        if is_common[side] or is_hipaa_age_limit:
            limits[side] = bound
        else:  # a bound that few people have must not show, so the range ends no further out than it would anyway
            limits[side] = min(bound, ends.high) if side > 0 else max(bound, ends.low)
    grid = domains.ending_at(grid, limits.get(-1), limits.get(1))
    if grid.low >= grid.high:
        raise LeftOut("holds hardly any number between its bounds")
    return replace(entry, domain=grid, bottom_coded=is_common.get(-1, False), top_coded=is_common.get(1, False))


def category_entry(
    column: ColumnCandidate, listed: list[str], other: str = "Other", length: int | None = None
) -> Entry:
    """An entry with these values. `other` is always set, or its presence would reveal that rare values exist."""
    other = next((value for value in listed if fold(value) == fold(other)), other)
    domain, blank = Categories(tuple(listed or [other]), other), column.values.are_many(~column.values.is_filled)
    return Entry(column.name, column.meaning.role, domain, blank, length=length, is_code=column.is_code)


def _list_entry(column: ColumnCandidate) -> Entry:
    values, common = column.values, column.values.common
    if column.meaning.kind is Kind.TIME and values.share(r"^\d+\W\w+\W\d\d\b") > 0.5:
        advice = ", or export them with four-digit years"
        column.suspect("holds dates that cannot be read. Give ", Argument("date_format"), advice)
    if common.coverage < LEAST_COVERAGE:
        return _mostly_rare_entry(column)
    if column.has_unhelpful_name and not column.is_code:
        if len(common.values) > MOST_UNKNOWN_VALUES:
            column.suspect("holds many different values, and its name does not say what they are")
        if values.share(shapes.LONG_NUMBER) > 0.5:
            column.suspect("holds long whole numbers that may be ids")
    is_constant = column.is_short_list(1) and not values.are_many(~values.is_filled)
    if is_constant and column.meaning.role == "sensitive" and values.share(_NEGATIVE_ANSWER) < 0.5:
        column.suspect("holds one sensitive value in nearly every row, which releasing it would give away")
    return category_entry(column, common.values)


def _mostly_rare_entry(column: ColumnCandidate) -> Entry:
    """The entry of a column whose cells would mostly go to `other`. Only codes are still of use, by their prefixes."""
    values, options = column.values, column.options
    if column.is_code and options.no_noise:
        prefixes = values.common_prefixes(PREFIX_LENGTH)
        if prefixes.coverage >= LEAST_COVERAGE:
            return category_entry(column, prefixes.values, length=PREFIX_LENGTH)
    entry = category_entry(column, values.common.values)
    if column.is_code and not options.no_noise and not options.public_domains:
        entry.notes.append(
            "Most of these codes are too rare to list. Private commands release their common prefixes instead. "
            "For `spsv kanon`, draft without noise."
        )
    elif not (column.has_given_role and values.common.values):
        raise LeftOut(
            f"holds mostly values that fewer than {values.min_people} people share (", Argument("min_people"), ")"
        )
    return entry


def without_unknowns(column: ColumnCandidate, entry: Entry) -> Entry:
    """A sensitive column's `entry` with words such as "unknown" read as missing, not as one more diagnosis."""
    values = column.values
    is_unknown = values.matching(_UNKNOWN)
    if not isinstance(entry.domain, Categories) or entry.length or not is_unknown.any():
        return entry
    words = frozenset(values.distinct.take(arrays.to_arrow(np.unique(values.codes[is_unknown]))).to_pylist())
    listed = tuple(value for value in entry.domain.values if value not in words) or entry.domain.values
    blank = values.are_many(is_unknown | ~values.is_filled)
    return replace(entry, domain=replace(entry.domain, values=listed), blank=blank, markers=words)
