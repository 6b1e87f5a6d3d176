"""Finding the person id column: the one that column names suggest, unless the values show otherwise."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import questions, shapes
from anonlib.drafting.evidence import UNRELATED_KAPPA, CodedColumn, Verdict, agreements, combined, judge
from anonlib.drafting.names import Clue, Kind, clue_of, meaning_of
from anonlib.drafting.scan import MISSING_WORD, Profile
from anonlib.drafting.values import Distribution
from anonlib.io.readers import block_of, cells
from anonlib.policy import Column
from anonlib.util import arrays
from anonlib.util.ragged import examples, renumber

_PLACEHOLDER = r"^(0[ -]?){9,}$|^(9[ -]?){9,}$"  # as an id, such as 000-00-0000
_DATE = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d\d"
_SEX = r"(?i)^(f|m|w|female|male|woman|man)$"
_ID_CLUES = (Clue.PERSON, Clue.NATIONAL, Clue.KEY)
_PERSONAL = (Clue.PERSON, Clue.NATIONAL, Clue.CONTACT, Clue.NAME)
_BEST_FIRST = (Clue.PERSON, Clue.KEY, Clue.SERIAL, Clue.NATIONAL, Clue.CONTACT, Clue.NONE, Clue.NAME)


def find_person(profiles: Mapping[str, Profile], named: Sequence[str], not_ids: Collection[str]) -> str | None:
    """The id, or None if nothing suggests that anyone has two rows.

    `named` lists the columns whose names suggest an id. The user gave the columns in `not_ids` other roles.
    """
    samples = {name: _coded(profile) for name, profile in profiles.items()}
    columns = [sample for sample in samples.values() if sample.clue is not Clue.NAME_PART]
    if len(parts := [sample for sample in samples.values() if sample.clue is Clue.NAME_PART]) > 1:
        columns.append(combined('" with "'.join(part.name for part in parts), Clue.NAME, parts))
    person, colliding = _by_name([samples[name] for name in named], profiles, columns)
    # An id that splits one person in two would double their privacy loss. So as long as another column shows that
    # some of these "people" are the same, that column becomes the id or, if it cannot, the user is asked.
    while rivals := _repeating(person, columns):
        sure = (rival for rival, verdict in rivals if verdict is Verdict.YES)
        better = next((rival for rival in sure if _can_replace(rival, person, profiles)), None)
        if better is None or better.name in not_ids:
            usable = [rival.name for rival, _ in rivals if rival.name in profiles.keys() - not_ids]
            offered = [name for name in usable if _is_complete(profiles[name])]
            beyond = f' have different values of "{person.name}", yet' if person else ""
            doubt = f'Rows that share "{rivals[0][0].name}"{beyond} may be one person\'s.'
            raise questions.whose_rows(doubt, [*offered, *([person.name] if person else [])])
        person = better
    if person is None and colliding:
        offered = [colliding] if _is_complete(profiles[colliding]) else []
        raise questions.whose_rows(f'Rows that share "{colliding}" differ as different people do.', offered)
    return person.name if person else None


def check_complete(profile: Profile) -> None:
    """Refuse an id column with gaps: all rows with no id would be merged into one person."""
    if not _is_complete(profile):
        place = profile.gap() if profile.gap else "In some rows"
        doubt = f'{place}: column "{profile.name}" is empty or a placeholder. Fill it in if it is the id.'
        raise questions.whose_rows(doubt, [])


def disagree(people: np.ndarray, columns: Sequence[Profile]) -> bool:
    """Whether some person's rows differ in one of `columns`. If none do, a person's rows can be merged into one."""
    person = CodedColumn("", Clue.PERSON, people)
    for column in map(_coded, columns):
        with_value = person.take(np.flatnonzero(column.codes >= 0))
        if combined("", Clue.NONE, [person, column]).distinct > with_value.distinct:
            return True
    return False


def _by_name(
    named: Sequence[CodedColumn], profiles: Mapping[str, Profile], columns: Sequence[CodedColumn]
) -> tuple[CodedColumn | None, str | None]:
    """The first of `named` that is a usable id, and the name of one skipped because different people share it."""
    colliding = None
    for sample in named:
        if not sample.distinct or sample.clue not in _ID_CLUES:
            continue
        if sample.pairs.size and _collides(sample, columns):
            colliding = colliding or sample.name
        elif sample.pairs.size or _is_complete(profiles[sample.name]):
            check_complete(profiles[sample.name])
            return sample, colliding
    return None, colliding


def _collides(sample: CodedColumn, columns: Sequence[CodedColumn]) -> bool:
    """Whether different people share values of this id.

    A name such as "Patient Id" outweighs differing age and sex, unless names differ too, or ids restart at each site.
    """
    verdict = judge(sample, columns)
    if sample.clue is not Clue.PERSON:
        return verdict is Verdict.NO or (verdict is Verdict.UNSURE and sample.clue is Clue.NATIONAL)
    if verdict is not Verdict.NO:
        return False
    names = agreements(sample, [other for other in columns if other.clue is Clue.NAME])
    if any(agreement.kappa < UNRELATED_KAPPA for agreement in names):
        return True
    places = (other for other in columns if meaning_of(other.name).kind is Kind.PLACE)
    ids_with_site = (combined("", Clue.PERSON, [sample, place]) for place in places)
    return any(not local.pairs.size or judge(local, columns) is Verdict.YES for local in ids_with_site)


def _repeating(person: CodedColumn | None, columns: Sequence[CodedColumn]) -> list[tuple[CodedColumn, Verdict]]:
    """The columns whose values repeat across different ids of `person` as if they were one person's, best first."""
    rows = examples(renumber(person.codes)) if person else np.arange(len(columns[0].codes) if columns else 0)
    once_each = [sample.take(np.sort(rows)) for sample in columns]
    is_settled = person is not None and (person.clue is Clue.PERSON or person.pairs.size > 0)
    found = []
    for sample, among_people in zip(columns, once_each, strict=True):
        if sample.clue not in (Clue.SEX, Clue.AGE, Clue.FRACTION):
            verdict = judge(among_people, once_each)
            # A well-supported id is not overruled by namesakes, or by weak evidence from another column.
            is_hint = sample.clue not in _PERSONAL or not any(one.clue in (Clue.AGE, Clue.BIRTH) for one in columns)
            if verdict is Verdict.YES or (verdict is Verdict.UNSURE and not (is_settled and is_hint)):
                found.append((sample, verdict))
    return sorted(found, key=lambda one: (*_BEST_FIRST, one[0].clue).index(one[0].clue))


def _can_replace(rival: CodedColumn, person: CodedColumn | None, profiles: Mapping[str, Profile]) -> bool:
    """Whether `rival` can be the id in place of `person`.

    It must be a single column with no gaps and no variant spellings, and must keep each id of `person` together.
    """
    profile = profiles.get(rival.name)
    if profile is None or not _is_complete(profile) or len(pc.unique(profile.cells)) > rival.distinct:
        return False
    if person is None:
        return True
    is_outranked = person.clue is Clue.PERSON and rival.clue is not Clue.PERSON
    return not is_outranked and combined("", Clue.NONE, [person, rival]).distinct == person.distinct


def _is_complete(profile: Profile) -> bool:
    values = pc.unique(profile.cells)
    return profile.gap is None and not values.null_count and not _means_missing(values).any()


def _means_missing(values: pa.Array) -> np.ndarray:
    return cells.matches(values, f"{MISSING_WORD}|{_PLACEHOLDER}")


def _coded(profile: Profile) -> CodedColumn:
    """A column's sample as codes. Letter case is ignored, and a word for "missing" counts as missing."""
    encoded = pc.dictionary_encode(profile.cells, null_encoding="encode")
    values, of_row = encoded.dictionary, arrays.to_numpy(encoded.indices)
    held = arrays.is_valid(values) & ~_means_missing(values)
    codes = arrays.to_numpy(pc.dictionary_encode(pc.utf8_lower(values), null_encoding="encode").indices)
    distinct = values.filter(arrays.to_arrow(held))
    sample = CodedColumn(profile.name, _clue(profile.name, distinct, len(of_row)), np.where(held, codes, -1)[of_row])
    if not held.any() or sample.clue in _ID_CLUES:
        return sample
    block = block_of(pa.Table.from_arrays([values], ["cells"]))
    numbers = np.where(held, encoding.attempt(block, Column("cells")).values, np.nan)[of_row]
    is_number, most = ~np.isnan(numbers), 0.9 * held[of_row].sum()
    if sample.clue is Clue.AGE and (is_years := (numbers >= 0) & (numbers < 150)).sum() > most:
        ages = np.where(is_years, numbers, -1).astype(np.int64)
        return replace(sample, codes=ages, tolerance=max(1, round(ages[ages >= 0].std() / 4)))
    if sample.clue in (Clue.NONE, Clue.OTHER_THING) and is_number.sum() > most:
        if np.mean(numbers[is_number] % 1 != 0) > 0.1:
            return replace(sample, clue=Clue.FRACTION)
        # Measurements crowd around some values, while ids have about as many rows each.
        spread = Distribution(numbers[is_number], np.arange(is_number.sum()), 0, 1)
        return replace(sample, is_label=spread.heaps_like_codes or not spread.has_thin_tails)
    return replace(
        sample, is_label=sample.clue is Clue.BIRTH or shapes.share(distinct[: shapes.MOST_CELLS_CHECKED], _DATE) < 0.5
    )


def _clue(name: str, values: pa.Array, rows: int) -> Clue:
    """What a column says about the person.

    The name decides, unless the distinct `values` contradict it or it suggests nothing.
    """
    clue = clue_of(name)
    if 1 < len(values) <= 4 and shapes.share(values, _SEX) >= 0.5:
        return Clue.SEX
    if clue in (*_ID_CLUES, Clue.CONTACT, Clue.SERIAL) and 2 * len(values) < min(rows, 20):
        if shapes.share(values, shapes.ANSWER) == 1 and len(values) > 1:
            return Clue.NONE  # as in "Student: yes"
        if not shapes.share(values, r"[\d@]"):
            return Clue.NAME  # a few people's names, or answers such as "Resident: urban"
    if clue is not Clue.NONE:
        return clue
    shaped = {"email addresses": Clue.CONTACT, "national ids": Clue.NATIONAL, "unique ids": Clue.SERIAL}
    return shaped.get(shapes.identifying(values) or "", Clue.NONE)
