"""Which column names the person, which columns can be released, and why not the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.drafting import safe_harbor, shapes
from anonlib.drafting.columns import ColumnCandidate
from anonlib.drafting.entry import Ambiguous, Entry, LeftOut
from anonlib.drafting.names import UNSURE, Clue, Kind, clue_of, id_candidates, in_table, meaning_of
from anonlib.drafting.options import Options
from anonlib.drafting.person import check_complete, disagree, find_person
from anonlib.drafting.scan import Profile, scan
from anonlib.errors import InputError
from anonlib.io.readers import Source, block_of, cells, dates, numbers
from anonlib.schema import Column
from anonlib.util import arrays
from anonlib.util.arguments import Argument

# For each [input] key that a column may need: what shows its value, the two values, and how to ask for one.
_SETTINGS = {
    "decimal": (numbers.evidence, (".", ","), "numbers such as 1,234 whose mark may start decimals or thousands"),
    "date_format": (dates.evidence, ("%d/%m/%Y", "%m/%d/%Y"), "dates that may have the day or the month first"),
}
MOST_SAMPLED = 100  # columns that are not to be released, and are read only to find the person


@dataclass
class Linking:
    """What a table's draft needs in order to join others."""

    scopes: dict[str, str | None]  # its keys beside the id, and the scope of each one's pseudonyms
    rows_per_person: int
    visit_number: str | None


@dataclass
class TableSurvey:
    id: str | None = None
    repeats: bool = False  # whether a person has several rows
    picks: bool = False  # whether a person's rows may disagree, so that one is picked instead of merging them
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, LeftOut] = field(default_factory=dict)  # a column, as it may be printed, and the reason
    settled: dict[str, str] = field(default_factory=dict)  # [input] keys under which the file must be read again
    linking: Linking | None = None


def survey(sources: Sequence[Source], options: Options, progress: bool, table: str = "") -> TableSurvey:
    """`table` is the name of a linked table, which may say what its columns hold."""
    header = sources[0].names
    reasons = _unusable(sources)
    names = [name for place, name in enumerate(header) if place not in reasons]
    guesses = [] if options.no_id else id_candidates(names)
    ids = _as_in_header(sources[0], [options.id]) if options.id else guesses
    only = set(_as_in_header(sources[0], options.only) or names)
    meanings = {name: meaning_of(in_table(name, table)) for name in names if name in only and name not in ids}
    wanted = [name for name, meaning in meanings.items() if meaning.kind is not Kind.IDENTIFIER]
    is_told = options.id is not None or options.no_id
    unread = [] if is_told else [name for name in names if name not in {*ids, *wanted}]
    sampled = sorted(unread, key=lambda name: clue_of(name) in (Clue.NONE, Clue.MEASURE))[:MOST_SAMPLED]
    profiles, is_whole = scan(sources, wanted, ids, sampled, progress)
    if "columns" not in options.input:
        _check_header(sources[0], {name: profiles[name] for name in (*ids, *wanted)})

    found = TableSurvey(next(iter(ids), None) if is_told else find_person(profiles, ids))
    people = np.arange(max((len(profile.cells) for profile in profiles.values()), default=0))
    if found.id is not None:
        is_scanned = is_whole or found.id in ids
        check_complete((profiles if is_scanned else scan(sources, [], [found.id], [], progress)[0])[found.id])
        people = arrays.to_numpy(profiles[found.id].cells.dictionary_encode().indices).astype(np.int64)
        found.repeats = people.max() + 1 < len(people)
    candidates = {name: ColumnCandidate(profiles[name], meanings[name], people, options) for name in wanted}
    for place, name in enumerate(header):
        if name == found.id:
            continue
        try:
            if place in reasons or name not in wanted:
                raise LeftOut(reasons.get(place) or _why_not_read(name, name in ids, name in only))
            candidate = candidates[name]
            found.entries.append(
                safe_harbor.entry(candidate, in_table(name, table)) if options.safe_harbor else candidate.entry()
            )
        except LeftOut as reason:
            found.left_out[f'"{name}"' if name and header.count(name) == 1 else f"Column {place + 1}"] = reason
        except Ambiguous as doubt:
            found.settled[doubt.setting] = _settle(doubt, profiles[name], options)
    _fill_roles(found.entries)
    found.entries = [candidates[e.name].without_unknowns(e) if e.role == "sensitive" else e for e in found.entries]
    if found.repeats:
        found.picks = disagree(people, [profiles[entry.name] for entry in found.entries])
    else:  # a small share of a huge table may hold nobody twice
        found.picks = found.id is not None and not is_whole
    return found


def _fill_roles(entries: list[Entry]) -> None:
    """Settle the roles that names left open. `audit` needs a sensitive column, and nothing is taken to be harmless."""
    unsure = [entry for entry in entries if entry.role == UNSURE]
    if unsure and len(entries) > 1 and not any(entry.role == "sensitive" for entry in entries):
        outcome = unsure.pop()
        outcome.role = "sensitive"
        outcome.notes.append("No name suggests a sensitive column. This one is taken because it comes last.")
    for entry in unsure:
        entry.role = "quasi"
        entry.notes.append("The name suggests no role. If no stranger could know this, make it sensitive.")


def _as_in_header(source: Source, names: Sequence[str]) -> list[str]:
    return [source.names[place] for place in source.locate(names)]


def _unusable(sources: Sequence[Source]) -> dict[int, str]:
    """Columns that a policy cannot name, by their position."""
    keys = [cells.name_key(name) for name in sources[0].names]
    counts = [Counter(map(cells.name_key, source.names)) for source in sources]
    reasons = {}
    for place, key in enumerate(keys):
        if not key:
            reasons[place] = "has no name"
        elif any(count[key] > 1 for count in counts):
            reasons[place] = "shares its name with another column"
        elif not all(count[key] for count in counts):
            reasons[place] = "is not in every input"
    return reasons


def _why_not_read(name: str, may_be_id: bool, is_asked_for: bool) -> LeftOut:
    if not is_asked_for:
        return LeftOut("is not among ", Argument("only"))
    return LeftOut(f"looks by its name like {'an id' if may_be_id else meaning_of(name).what}")


def _check_header(source: Source, profiles: dict[str, Profile]) -> None:
    """Refuse a first row that is somebody's record, since a policy and a release print the column names."""
    names = [name for name in source.names if name]
    if names == [str(number) for number in range(len(names))]:  # as pandas numbers them
        return
    texts = arrays.texts(names)
    block = block_of(pa.Table.from_arrays([texts], ["names"]))
    is_value = np.zeros(len(names), bool)
    for as_dates in (False, True):
        found = encoding.attempt(block, Column("names"), as_dates)
        is_value |= ~found.unread | found.ambiguous
    is_value |= [name in profiles and cells.among(profiles[name].cells, [name]).any() for name in names]
    if 3 * is_value.sum() >= len(names) or any(shapes.identifies(texts)):
        raise InputError(
            f"The first row of {source.name} looks like a person's values, and not like a header. "
            f"Name its {len(source.names)} columns in order, as in {Argument('columns', ['age', 'sex', 'city'])}. "
            "If the row is a header, give its own names."
        )


def _settle(doubt: Ambiguous, profile: Profile, options: Options) -> str:
    """The value of an [input] key that the file's first rows leave open, if later rows show it."""
    evidence, values, what = _SETTINGS[doubt.setting]
    shown = [value for value, cases in zip(values, evidence(profile.cells), strict=True) if cases.any()]
    if len(shown) == 1 and doubt.setting not in options.input:
        return shown[0]
    first, second = (Argument(doubt.setting, value) for value in values)
    raise InputError(f'{doubt.place}: column "{doubt.name}" holds {what}. Give {first} or {second}')
