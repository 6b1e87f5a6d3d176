"""`spsv init --linked`: a policy for each of several tables, under which their releases still join.

Once tables join, one column can undo the protection of another. A person has one offset for all their dates, so one
date whose true value can be guessed gives away the rest. And noise in one table is worthless if another table holds
the same fact without noise. Such columns are left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from anonlib.drafting import document, domains, links, safe_harbor
from anonlib.drafting.columns import ColumnCandidate, LeftOut
from anonlib.drafting.entry import Origin
from anonlib.drafting.evidence import CodedColumn, determines
from anonlib.drafting.inspection import Inspection, Linking
from anonlib.drafting.names import Clue, Kind, clue_of, words
from anonlib.drafting.options import Options, as_option
from anonlib.drafting.run import (
    PolicyDraft,
    files_of,
    inspect_until_settled,
    open_tables,
    refuse_existing,
    result_of,
    write_all,
)
from anonlib.drafting.values import Values
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Source, named_tables
from anonlib.policy.domain import fold
from anonlib.policy.loading import MOST_ROWS_PER_PERSON, VISIT_NUMBER
from anonlib.typed import FilePath
from anonlib.util import arrays
from anonlib.util.arguments import Argument, as_flag, command_line, naming
from anonlib.util.ragged import examples, renumber, tuple_numbers

# A day is a heap if it has HEAP_RATIO times as many dates as the days around it. A column is heaped if its heaps hold
# these shares of its dates.
DAY_OF_YEAR_SHARE, DAY_OF_MONTH_SHARE, HEAP_RATIO = 0.05, 0.15, 4
BIRTH_YEARS = (1900, 2100)
SAME_FACT_CORRELATION = 0.9  # the correlation from which two columns of numbers or dates say the same


@naming(as_option)
def draft_linked(paths: Sequence[FilePath], options: Options, progress: bool = False) -> dict[str, PolicyDraft]:
    """A draft for each table, by its name. They are written as NAME.toml if `options.output` names a folder."""
    for name in ("no_id", "only", "hierarchies"):
        if getattr(options, name):
            raise PolicyError(f"Linked tables are drafted without {Argument(name)}. Edit the drafts instead.")
    tables = named_tables(paths)
    targets = {table: options.output_path / f"{table}.toml" for table in tables} if options.output_path else {}
    refuse_existing(list(targets.values()))
    opened = {table: open_tables([path], options) for table, path in tables.items()}
    _check_named_columns(opened, options)
    person, keys = links.find_keys(opened, options.id)
    # The register is the table of people: the largest table that has one row for each person.
    register = max((column for column in person if column.is_unique), key=lambda one: len(one.values), default=None)

    inspections = {}
    for table, path in tables.items():
        own_id, *other_ids = _person_columns(table, person, register)
        scopes = dict.fromkeys(column.name for column in other_ids) | _key_scopes(table, keys)
        scopes = {name: scope for name, scope in scopes.items() if fold(name) not in map(fold, options.leave_out)}
        linking = Linking(table, own_id.table_subject, scopes, 1 if own_id is register else MOST_ROWS_PER_PERSON)
        own_options = replace(_for_table(options, opened[table][0]), id=own_id.name, output=targets.get(table))
        if own_id is not register:  # a person may have any number of rows here, so their ε would have no useful bound
            own_options = replace(own_options, no_noise=True, epsilon=None)
        inspections[table] = inspect_until_settled([path], opened[table], own_options, progress, linking)
        if not options.safe_harbor:
            _shift_dates(inspections[table][0])

    drafts, is_weighted = {}, any(found.weight for found, _, _ in inspections.values())
    has_shifts = any(entry.is_shifted for found, _, _ in inspections.values() for entry in found.entries)
    for table, (found, sources, own_options) in inspections.items():
        if has_shifts:
            _drop_parts_of_dates(found)
        found.leave_out_design(is_weighted)
        if register is not None and table != register.table and not options.no_noise:
            _drop_repeats(found, inspections[register.table][0])
        _number_visits(found, own_options)
        text, _ = files_of(found, sources, own_options)
        drafts[table] = result_of(found, text, _summary(table, found, own_options), own_options)
    write_all({target: drafts[table].text for table, target in targets.items()})
    return drafts


def _check_named_columns(opened: Mapping[str, Sequence[Source]], options: Options) -> None:
    headers = {fold(name) for sources in opened.values() for name in sources[0].names}
    named = [*options.given_roles, *options.leave_out, *filter(None, [options.weight])]
    if unknown := [name for name in named if fold(name) not in headers]:
        raise InputError(f'None of the tables has a column "{unknown[0]}".')


def _person_columns(table: str, person: links.Key, register: links.KeyColumn | None) -> list[links.KeyColumn]:
    """The table's columns that hold people's ids. The first is best suited to be the table's id."""
    own = (column for column in person if column.table == table)
    return sorted(own, key=lambda column: (column is not register, not column.is_personal))


def _key_scopes(table: str, keys: Sequence[links.Key]) -> dict[str, str | None]:
    """The pseudonym scope of each of the table's other keys. It is named after the column where the key is unique."""
    scopes: dict[str, str | None] = {}
    for key in keys:
        home = next(column for column in key if column.is_unique)
        scopes |= {column.name: f"{home.table}.{home.name}" for column in key if column.table == table}
    return scopes


def _for_table(options: Options, source: Source) -> Options:
    """`options` without the columns of other tables."""
    own = set(map(fold, source.names))
    roles = {name: role for name, role in options.given_roles.items() if fold(name) in own}
    if options.weight is not None and fold(options.weight) not in own:
        options = replace(options, weight=None, no_weight=True)
    return replace(options, roles=roles, leave_out=[name for name in options.leave_out if fold(name) in own])


def next_steps(paths: Sequence[str], folder: Path, options: Options) -> str:
    """What holds for all the drafts, and the commands that release them."""
    lines = [document.LINKED_NOTE]
    if options.safe_harbor:
        lines += ["Safe Harbor: SP-SV cannot check", *(f"  {point}" for point in safe_harbor.CANNOT_CHECK)]
        lines.append(safe_harbor.PSEUDONYMS_NOTE)
    lines += [f"{document.what_to_check(options)} Then:", "  spsv keygen secret.key"]
    for table, path in named_tables(paths).items():
        named = {"policy": folder / f"{table}.toml", "key_file": "secret.key", "output": f"{table}-release.csv"}
        lines.append(f"  {command_line('release', [path], **named)}")
    invented = command_line("synth", paths, policy=folder, epsilon=1, output="synthetic")
    lines += [
        "Or invent people and their rows, with differential privacy:",
        f"  {invented} {as_flag(Argument('linked'))}",
    ]
    return "\n".join(lines)


def _number_visits(found: Inspection, options: Options) -> None:
    """Release the order of each person's visits under Safe Harbor, where dates keep only their year."""
    assert found.linking is not None
    dates = [found.candidates[entry.name] for entry in found.entries if found.candidates[entry.name].is_dates]
    is_free = VISIT_NUMBER not in (fold(entry.name) for entry in found.entries)
    if dates and is_free and options.safe_harbor and found.linking.rows_per_person > 1:
        found.linking.visit_number = min(dates, key=lambda one: one.values.are_many(~one.values.dates.fits)).name


def _summary(table: str, found: Inspection, options: Options) -> str:
    assert found.linking is not None
    keys = ", ".join([f"{found.id} (the person)", *found.linking.scopes])
    lines = [f"{table}: keys {keys}.", f"  released: {', '.join(entry.name for entry in found.entries) or 'the keys'}"]
    if found.weight:
        lines.append(f"  survey weight: {found.weight.name}")
    if found.left_out:
        lines.append(f"  left out: {', '.join(name.strip(chr(34)) for name, _ in found.reasons())}")
    for name, scope in found.linking.scopes.items():
        if scope not in (None, f"{table}.{name}"):
            lines.append(f"  {name} joins {scope}. For synthetic histories, draft with {Argument('leave_out', name)}.")
    return "\n".join([*lines, f"  {document.protection(found, options)}"])


def _shift_dates(found: Inspection) -> None:
    """Mark the table's dates for shifting. Leave out, or cut to the year, any date that would reveal the offset."""
    for entry in list(found.entries):
        candidate = found.candidates[entry.name]
        if not candidate.is_dates:
            continue
        if not _heaps_on_the_calendar(candidate.values):
            entry.is_shifted, entry.notes = True, []
        elif clue_of(entry.name) is Clue.BIRTH or candidate.has_given_role:
            note = "The year only: many of these dates fall on one day of the calendar, and would show a shift."
            year = replace(entry, domain=domains.year_grid(*BIRTH_YEARS), length=4, origin=Origin.RULE, blank=True)
            found.entries[found.entries.index(entry)] = replace(year, notes=[note])
        else:  # even its true year, beside a shifted date of the same event, would narrow the offset
            reason = "holds dates that often fall on one day of the calendar, and would show how far the dates moved"
            found.leave_out(entry, LeftOut(reason))


def _drop_parts_of_dates(found: Inspection) -> None:
    for entry in list(found.entries):
        candidate = found.candidates[entry.name]
        if not candidate.is_dates and _is_part_of_a_date(candidate) and not candidate.has_given_role:
            found.leave_out(entry, LeftOut("is part of a date, and would show how far the dates moved"))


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
        is_heap = ((counts >= HEAP_RATIO * around) & (counts >= 0.01 * len(day)))[day]
        if is_heap.mean() >= share and domains.count_people(people[is_heap]) >= values.min_people * len(
            set(day[is_heap])
        ):
            return True
    return False


def _drop_repeats(found: Inspection, register: Inspection) -> None:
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
            if not own.has_given_role and _repeats(own, own_rows, theirs, their_rows):
                reason = f'would undo the noise on "{theirs.name}" in the table "{register.linking.table}"'
                found.leave_out(entry, LeftOut(reason))
                break


def _repeats(own: ColumnCandidate, own_rows: np.ndarray, theirs: ColumnCandidate, their_rows: np.ndarray) -> bool:
    """Whether two columns tell the same about a person, judged on one row of each person who is in both samples."""
    clue = clue_of(own.name)
    if clue in (Clue.SEX, Clue.AGE) and clue is clue_of(theirs.name):
        return True
    if len(own_rows) < 5 * own.values.min_people:  # too few to judge by
        return words(own.name) == words(theirs.name)
    if all(one.is_numbers or one.is_dates for one in (own, theirs)):
        first, second = own.measured[own_rows], theirs.measured[their_rows]
        both = ~np.isnan(first + second)
        first, second = first[both], second[both]
        both_vary = len(first) >= own.values.min_people and first.std() * second.std() > 0
        if both_vary and abs(np.corrcoef(first, second)[0, 1]) >= SAME_FACT_CORRELATION:
            return True
    ours, others = (CodedColumn.of(one.values).take(rows) for one, rows in ((own, own_rows), (theirs, their_rows)))
    return determines(ours, others) or determines(others, ours)
