"""Inspects a table: which column is the id, which is the survey weight, which can be released, and why not the rest."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.drafting import domains, questions, roles, safe_harbor, weights
from anonlib.drafting.columns import ColumnCandidate, LeftOut
from anonlib.drafting.entry import Entry, Origin, entry_for, weight_entry, without_unknowns
from anonlib.drafting.names import Clue, Kind, clue_of, id_candidates, in_table, meaning_of
from anonlib.drafting.options import Options
from anonlib.drafting.person import check_complete, disagree, find_person
from anonlib.drafting.questions import Ambiguous
from anonlib.drafting.scan import Profile, check_header, scan
from anonlib.drafting.values import RARE_IN_A_CLASS, RARE_IN_A_TABLE, Values
from anonlib.errors import PolicyError
from anonlib.io.readers import Source, cells, dates, numbers
from anonlib.policy import Grid
from anonlib.policy.domain import fold
from anonlib.privacy import mechanisms
from anonlib.util import arrays
from anonlib.util.arguments import Argument

# For each [input] key that a column may need: the function that finds evidence for it, and its two values.
_SETTINGS = {"decimal": (numbers.evidence, (".", ",")), "date_format": (dates.evidence, ("%d/%m/%Y", "%m/%d/%Y"))}
MOST_SAMPLED = 100  # of the columns that are not to be released, and are read only to find the id


@dataclass
class Linking:
    """What a table's draft needs in order to join others."""

    table: str
    subject: str  # the words of its name that say what it holds
    scopes: dict[str, str | None]  # its keys beside the id, and the scope of each one's pseudonyms
    rows_per_person: int
    visit_number: str | None = None


@dataclass
class Inspection:
    """What the drafter has learnt and decided about one table."""

    header: Sequence[str]
    id: str | None = None
    ids: pa.Array | None = None  # the id of each row of the sample
    repeats: bool = False  # whether a person has several rows
    picks_one_row: bool = False  # whether a person's rows may disagree, so that one is picked instead of merging them
    candidates: dict[str, ColumnCandidate] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    design: weights.Design = field(default_factory=weights.Design)
    weight: Entry | None = None  # the survey weight, which is not among the `entries` to be released
    left_out: dict[int, LeftOut] = field(default_factory=dict)  # the reason for each column, by its position
    # [input] keys that it found; the file must be read again with them.
    settled: dict[str, str] = field(default_factory=dict)
    linking: Linking | None = None

    @property
    def with_weight(self) -> list[Entry]:
        return [*self.entries, *filter(None, [self.weight])]

    def leave_out(self, entry: Entry, reason: LeftOut) -> None:
        self.entries = [one for one in self.entries if one is not entry]
        self.left_out[self.header.index(entry.name)] = reason

    def leave_out_design(self, is_weighted: bool) -> None:
        """Leave out the columns that would give away a person's stratum, unless the user gave them a role."""
        for entry in self.entries:
            reason = self.design.reason_to_leave_out(entry.name, is_weighted)
            if reason and not self.candidates[entry.name].has_given_role:
                self.leave_out(entry, reason)

    def reasons(self) -> list[tuple[str, LeftOut]]:
        """Each column that is left out, in quotes or by its number, and why."""
        counts = Counter(self.header)
        named = [f'"{name}"' if name and counts[name] == 1 else f"Column {i}" for i, name in enumerate(self.header, 1)]
        return [(named[place], self.left_out[place]) for place in sorted(self.left_out)]


class _Instructions(NamedTuple):
    """The columns that the user's options name, spelled as in the header."""

    id: str | None
    weight: str | None
    roles: dict[str, str]
    dropped: list[str]
    keys: list[str]  # that join this table to others, beside the id


def inspect_table(
    sources: Sequence[Source], options: Options, progress: bool, linking: Linking | None = None
) -> Inspection:
    """If the result has anything in `settled`, it is unfinished: read the table again with those settings."""
    source, subject = sources[0], linking.subject if linking else ""
    found = Inspection(source.names, left_out=_unusable(sources), linking=linking)
    names = [name for place, name in enumerate(source.names) if place not in found.left_out]
    told = _instructions(source, options, linking)
    wanted = _wanted(found, [name for name in names if name not in (told.id, *told.keys)], told.roles, source, options)
    parsed = list(dict.fromkeys([*wanted, *weights.columns_to_read(names), *filter(None, [told.weight])]))

    # Unless the user said which column is the id, or that none is, any column may be evidence for it.
    is_id_known = options.id is not None or options.no_id
    not_ids = {*told.roles, *filter(None, [told.weight])}
    if is_id_known:
        ids, sampled = list(filter(None, [told.id])), []
    else:
        ids = [name for name in id_candidates(names) if name not in not_ids]
        sampled = _best_clues([name for name in names if name not in {*ids, *parsed}])
    profiles, is_whole = scan(sources, parsed, ids, sampled, progress)
    if "columns" not in options.input:
        check_header(source, {name: profiles[name] for name in (*ids, *wanted)})

    found.id = told.id if is_id_known else find_person(profiles, ids, not_ids)
    if found.id is not None:
        is_checked_in_every_row = is_whole or found.id in ids
        checked = profiles if is_checked_in_every_row else scan(sources, [], [found.id], [], progress)[0]
        check_complete(checked[found.id])
    people = _number_people(found, profiles)

    for name in parsed:
        if name not in (found.id, *told.keys):
            values, meaning = Values(profiles[name], people, options.min_people), meaning_of(in_table(name, subject))
            found.candidates[name] = ColumnCandidate(values, meaning, options, has_given_role=name in told.roles)
    _add_entries(found, wanted, options, subject)
    offered = [name for name in found.candidates if name not in (*told.roles, *told.dropped)]
    if not options.no_weight:
        _settle_weight_decimals(found, [name for name in offered if name not in wanted], told.weight, options)
    if found.settled:
        return found

    _add_weight(found, told.weight, offered, options)
    _drop_coordinates(found)
    _protect(found, told.roles, options)
    if found.repeats:
        found.picks_one_row = disagree(people, [profiles[entry.name] for entry in found.entries])
    else:  # a sample of a huge table may hold nobody twice, although the table does
        found.picks_one_row = found.id is not None and not is_whole
    return found


def _instructions(source: Source, options: Options, linking: Linking | None) -> _Instructions:
    """Raises if two options give one column different jobs."""
    given = dict(zip(_as_in_header(source, list(options.given_roles)), options.given_roles.values(), strict=True))
    keys = list(linking.scopes) if linking else []
    person = _as_in_header(source, [options.id])[0] if options.id else None
    dropped = _as_in_header(source, options.leave_out)
    taken = {*filter(None, [person]), *keys, *dropped}
    if both := given.keys() & taken:
        raise PolicyError(f'"{min(both)}" is a key or is to be left out, so {Argument("roles")} cannot name it.')
    weight = _as_in_header(source, [options.weight])[0] if options.weight else None
    if weight in {*taken, *given}:
        raise PolicyError(f'"{weight}" is a key, has a role or is left out, so {Argument("weight")} cannot name it.')
    return _Instructions(person, weight, given, dropped, keys)


def _best_clues(names: Sequence[str]) -> list[str]:
    """At most MOST_SAMPLED of `names`, starting with those that may say something about whose a row is."""
    return sorted(names, key=lambda name: clue_of(name) in (Clue.NONE, Clue.OTHER_THING))[:MOST_SAMPLED]


def _number_people(found: Inspection, profiles: Mapping[str, Profile]) -> np.ndarray:
    """A number for the person in each row of the sample. This also records the ids, and whether any repeats."""
    if found.id is None:
        return np.arange(max((len(profile.cells) for profile in profiles.values()), default=0))
    found.left_out.pop(found.header.index(found.id), None)
    found.ids = pc.replace_substring_regex(profiles[found.id].cells, r"^(\d+)\.0$", r"\1")  # a release reads 7.0 as 7
    people = arrays.to_numpy(found.ids.dictionary_encode().indices).astype(np.int64)
    found.repeats = bool(people.max() + 1 < len(people))
    return people


def _settle_weight_decimals(found: Inspection, unwanted: Sequence[str], weight: str | None, options: Options) -> None:
    """Find the decimal mark of each possible weight. A weight is read even if it is not among the wanted columns."""
    for name in unwanted:
        profile = found.candidates[name].values.profile
        if profile.numbers.ambiguous and (name == weight or weights.name_points(name)):
            found.settled["decimal"] = _settle(Ambiguous(profile.numbers.ambiguous(), "decimal"), profile, options)


def _wanted(
    found: Inspection, names: Sequence[str], given: Mapping[str, str], source: Source, options: Options
) -> list[str]:
    """The `names` that the user lets the draft consider. The others are recorded as left out."""
    only, dropped = {*(_as_in_header(source, options.only) or names), *given}, _as_in_header(source, options.leave_out)
    for place, name in enumerate(source.names):
        if name in names and name in dropped:
            found.left_out[place] = LeftOut("is named in ", Argument("leave_out"))
        elif name in names and name not in only:
            found.left_out[place] = LeftOut("is not among ", Argument("only"))
    return [name for name in names if name in only and name not in dropped]


def _add_entries(found: Inspection, wanted: Collection[str], options: Options, subject: str) -> None:
    for name, candidate in found.candidates.items():
        if name not in wanted:
            continue
        try:
            entry = (
                safe_harbor.entry(candidate, in_table(name, subject)) if options.safe_harbor else entry_for(candidate)
            )
            found.entries.append(entry)
        except LeftOut as reason:
            if candidate.has_given_role:
                raise PolicyError(f'"{name}" cannot be given a role, because it {reason}.') from None
            found.left_out[found.header.index(name)] = reason
        except Ambiguous as doubt:
            found.settled[doubt.setting] = _settle(doubt, candidate.values.profile, options)


def _add_weight(found: Inspection, named: str | None, offered: Sequence[str], options: Options) -> None:
    """Find the weight among the `offered` columns, unless it is `named`, and leave out the other design columns."""
    # With `only`, a likely weight among the named columns wins. If there is none, the other columns are searched.
    only = set(map(fold, options.only))
    is_told = named is not None or options.no_weight
    preferred = [name for name in offered if fold(name) in only]
    found.design = weights.find(found.candidates, found.header, [preferred, offered], named, is_told)
    if (name := found.design.weight) is not None:
        try:
            found.weight = weight_entry(found.candidates[name])
        except LeftOut as reason:
            raise PolicyError(f'"{name}" cannot be the survey weight, because it {reason}.') from None
        found.weight.reason = weights.NAMED_REASON if named else weights.FOUND_REASON
        found.weight.origin = Origin.DECLARED if options.public_domains else Origin.DATA
        found.entries = [entry for entry in found.entries if entry.name != name]
        found.left_out.pop(found.header.index(name), None)
    # Without noise or classes, nothing would protect a weight that stayed in as an ordinary column.
    is_kept_exact = options.no_noise and (options.safe_harbor or found.linking is not None)
    found.leave_out_design(is_weighted=name is not None or (is_kept_exact and bool(found.design.other_weights)))


def _drop_coordinates(found: Inspection) -> None:
    """Leave out a latitude and longitude that have other names.

    Many decimals in one column prove nothing, so this looks for a pair of neighbouring columns.
    """

    def may_be_degrees(entry: Entry) -> bool:
        candidate = found.candidates[entry.name]
        is_unnamed = candidate.meaning.kind in (Kind.UNKNOWN, Kind.PLACE) and not candidate.has_given_role
        return is_unnamed and candidate.is_numbers and candidate.values.distribution.may_be_nearby_degrees

    for pair in pairwise(found.entries):
        if all(map(may_be_degrees, pair)):
            for entry in pair:
                found.leave_out(entry, LeftOut("holds numbers that, with those beside them, look like coordinates"))


def _protect(found: Inspection, given: Mapping[str, str], options: Options) -> None:
    """Settle the roles, and round any numbers that would otherwise be released exactly and identify people."""
    design = [*found.design.other_weights, *filter(weights.is_design, found.candidates)]
    roles.settle(found.entries, found.candidates, given, never_exact=design)
    for place, entry in enumerate(found.entries):
        candidate = found.candidates[entry.name]
        if entry.role == "sensitive":
            found.entries[place] = entry = without_unknowns(candidate, entry)
        # A linked table is only pseudonymous, so it keeps what a name shows to be an amount. It still keeps no guess.
        is_guess = candidate.meaning.kind in (Kind.UNKNOWN, Kind.IDENTIFIER)
        is_kept_by_release = options.no_noise and (options.safe_harbor or (found.linking is not None and is_guess))
        is_kept_by_kanon = entry.role == "sensitive" and (found.linking is None or found.linking.rows_per_person == 1)
        if (is_kept_by_release or is_kept_by_kanon) and entry.origin is Origin.DATA:
            rarity = RARE_IN_A_CLASS if is_kept_by_kanon else RARE_IN_A_TABLE
            roles.round_if_identifying(entry, candidate.values, rarity, has_noise=not options.no_noise)
        if options.public_domains and entry.origin is Origin.DATA:
            entry.origin = Origin.DECLARED
            if isinstance(entry.domain, Grid) and not options.no_noise:  # this very grid gets the noise
                entry.domain = domains.at_most(entry.domain, mechanisms.MAX_CODES)


def _as_in_header(source: Source, names: Sequence[str]) -> list[str]:
    return [source.names[place] for place in source.locate(names)]


def _unusable(sources: Sequence[Source]) -> dict[int, LeftOut]:
    """The columns that a policy cannot name, by their position.

    Within one file, `Q1_1` and `Q11` are different names. Across files, `patient_id` matches `PatientId` if no other
    name is as close.
    """
    headers = {source.names for source in sources}
    exact, loose = ([Counter(map(form, names)) for names in headers] for form in (fold, cells.name_key))
    reasons = {}
    for place, name in enumerate(sources[0].names):
        key = cells.name_key(name)
        if not key:
            reasons[place] = LeftOut("has no name")
        elif any(count[fold(name)] > 1 for count in exact):
            reasons[place] = LeftOut("shares its name with another column")
        elif not all(count[fold(name)] for count in exact) and not all(count[key] == 1 for count in loose):
            reasons[place] = LeftOut("is not in every input")
    return reasons


def _settle(doubt: Ambiguous, profile: Profile, options: Options) -> str:
    """The value of an [input] key that the first rows left open. If later rows do not show it, the user is asked."""
    evidence, values = _SETTINGS[doubt.setting]
    shown = [value for value, cases in zip(values, evidence(profile.cells), strict=True) if cases.any()]
    if len(shown) == 1 and doubt.setting not in options.input:
        return shown[0]
    raise questions.how_spelled(doubt.place, profile.name, doubt.setting)
