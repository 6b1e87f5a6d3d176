"""Columns of linked tables that would undo the protection of others, under the same pseudonym.

A person has one offset for all their dates, so one date whose true value can be guessed gives away the rest. And noise
in one table is worthless if another table holds the same fact without it.
"""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from anonlib.drafting import domains
from anonlib.drafting.columns import ColumnCandidate
from anonlib.drafting.entry import LeftOut, Origin
from anonlib.drafting.evidence import Sample, determines
from anonlib.drafting.names import Clue, Kind, clue_of, words
from anonlib.drafting.survey import TableSurvey
from anonlib.drafting.values import Values
from anonlib.util import arrays
from anonlib.util.ragged import examples, renumber, tuple_numbers

# A day is a heap if it holds this share of the dates, and HEAP times as many as the days around it do on average.
DAY_OF_YEAR_SHARE, DAY_OF_MONTH_SHARE, HEAP = 0.05, 0.15, 4
BIRTH_YEARS = (1900, 2100)
SAME_FACT = 0.9  # the correlation from which two columns of numbers or dates say the same


def shift_dates(found: TableSurvey) -> None:
    """Have the table's dates shifted, and leave out or cut whatever would show how far."""
    for entry in list(found.entries):
        candidate = found.candidates[entry.name]
        if not candidate.is_dates:
            if _is_part_of_a_date(candidate) and not candidate.is_wanted:
                found.leave_out(entry, LeftOut("is part of a date, and would show how far the dates moved"))
        elif not _heaps_on_the_calendar(candidate.values):
            entry.is_shifted, entry.notes = True, []
        elif clue_of(entry.name) is Clue.BIRTH or candidate.is_wanted:
            note = "The year only: many of these dates fall on one day of the calendar, and would show a shift."
            year = replace(entry, domain=domains.year_grid(*BIRTH_YEARS), length=4, origin=Origin.RULE, blank=True)
            found.entries[found.entries.index(entry)] = replace(year, notes=[note])
        else:  # even its true year, beside a shifted date of the same event, would narrow the offset
            reason = "holds dates that often fall on one day of the calendar, and would show how far the dates moved"
            found.leave_out(entry, LeftOut(reason))


def _is_part_of_a_date(candidate: ColumnCandidate) -> bool:
    if candidate.meaning.kind is Kind.UNKNOWN and candidate.values.share(r"^\d+(\.0)?$") > 0.5:
        return candidate.values.distribution.is_narrow_band
    return candidate.meaning.kind is Kind.TIME


def _heaps_on_the_calendar(values: Values) -> bool:
    """Whether many people's dates fall on one day of the year or of the month, such as 1 January or the last day."""
    parsed = values.dates
    once = examples(tuple_numbers([np.unique(parsed.values, return_inverse=True)[1], parsed.people]))
    days, people = parsed.values[once].astype("datetime64[D]"), parsed.people[once]
    months = days.astype("datetime64[M]")
    day_of_month = np.where((days + 1).astype("datetime64[M]") > months, 30, (days - months).astype(np.int64))
    day_of_year = months.astype(np.int64) % 12 * 31 + day_of_month
    for day, period, share in ((day_of_year, 12 * 31, DAY_OF_YEAR_SHARE), (day_of_month, 31, DAY_OF_MONTH_SHARE)):
        counts = np.bincount(day, minlength=period)
        around = np.mean([np.roll(counts, by) for by in (-3, -2, -1, 1, 2, 3)], axis=0)
        is_heap = ((counts >= HEAP * around) & (counts >= 0.01 * len(day)))[day]
        if is_heap.mean() >= share and domains.holders(people[is_heap]) >= values.least * len(set(day[is_heap])):
            return True
    return False


def drop_repeats(found: TableSurvey, register: TableSurvey) -> None:
    """Leave out of a table without noise each column that repeats a noised column of the `register` of people."""
    assert found.ids is not None and register.ids is not None and register.linking is not None
    owners = pc.index_in(found.ids, register.ids)
    joined = np.flatnonzero(arrays.is_valid(owners))
    own_rows = joined[examples(renumber(arrays.to_numpy(owners)[joined]))] if len(joined) else joined  # one each
    their_rows = arrays.to_numpy(owners)[own_rows]
    noised = [register.candidates[one.name] for one in register.entries if not one.is_shifted and one.length is None]
    for entry in list(found.entries):
        own = found.candidates[entry.name]
        for theirs in noised:
            if not own.is_wanted and _repeats(own, own_rows, theirs, their_rows):
                reason = f'would undo the noise on "{theirs.name}" in the table "{register.linking.table}"'
                found.leave_out(entry, LeftOut(reason))
                break


def _repeats(own: ColumnCandidate, own_rows: np.ndarray, theirs: ColumnCandidate, their_rows: np.ndarray) -> bool:
    """Whether two columns tell the same about a person, judged on one row of each person who is in both samples."""
    clue = clue_of(own.name)
    if clue in (Clue.SEX, Clue.AGE) and clue is clue_of(theirs.name):
        return True
    if len(own_rows) < 5 * own.values.least:  # too few to judge by
        return words(own.name) == words(theirs.name)
    if all(one.is_numbers or one.is_dates for one in (own, theirs)):
        first, second = own.measured[own_rows], theirs.measured[their_rows]
        both = ~np.isnan(first + second)
        first, second = first[both], second[both]
        both_vary = len(first) >= own.values.least and first.std() * second.std() > 0
        if both_vary and abs(np.corrcoef(first, second)[0, 1]) >= SAME_FACT:
            return True
    ours, others = (Sample.of(one.values).take(rows) for one, rows in ((own, own_rows), (theirs, their_rows)))
    return determines(ours, others) or determines(others, ours)
