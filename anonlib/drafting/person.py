"""Finding the person id column: the one that column names suggest, unless the values show otherwise."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import questions, shapes
from anonlib.drafting.evidence import UNRELATED, Sample, Verdict, agreements, judge, together
from anonlib.drafting.names import Clue, Kind, clue_of, meaning_of
from anonlib.drafting.scan import MARKER, Profile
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


def find_person(profiles: Mapping[str, Profile], named: Sequence[str], barred: Collection[str]) -> str | None:
    """The id, or None if nothing suggests that anyone has two rows.

    `named` lists the ids that names suggest. The user gave the `barred` columns other roles.
    """
    samples = {name: _sample(profile) for name, profile in profiles.items()}
    every = [sample for sample in samples.values() if sample.clue is not Clue.NAME_PART]
    if len(parts := [sample for sample in samples.values() if sample.clue is Clue.NAME_PART]) > 1:
        every.append(together('" with "'.join(part.name for part in parts), Clue.NAME, parts))
    person, colliding = _by_name([samples[name] for name in named], profiles, every)
    while found := _repeating(person, every):
        usable = (rival for rival, verdict in found if verdict is Verdict.YES and _can_replace(rival, person, profiles))
        if (better := next(usable, None)) is None or better.name in barred:
            beyond = f' have different values of "{person.name}", yet' if person else ""
            offered = [
                one.name
                for one, _ in found
                if one.name in profiles.keys() - barred and _is_complete(profiles[one.name])
            ]
            doubt = f'Rows that share "{found[0][0].name}"{beyond} may be one person\'s.'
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
    """Whether some person's rows hold different values in one of `columns`, and so are no fragments of one row."""
    person = Sample("", Clue.PERSON, people)
    for column in map(_sample, columns):
        holders = person.take(np.flatnonzero(column.codes >= 0))
        if together("", Clue.NONE, [person, column]).distinct > holders.distinct:
            return True
    return False


def _by_name(
    named: Sequence[Sample], profiles: Mapping[str, Profile], every: Sequence[Sample]
) -> tuple[Sample | None, str | None]:
    """The first of `named` that is a usable id, and the name of one skipped because different people share it."""
    colliding = None
    for sample in named:
        if not sample.distinct or sample.clue not in _ID_CLUES:
            continue
        if sample.pairs.size and _collides(sample, every):
            colliding = colliding or sample.name
        elif sample.pairs.size or _is_complete(profiles[sample.name]):
            check_complete(profiles[sample.name])
            return sample, colliding
    return None, colliding


def _collides(sample: Sample, every: Sequence[Sample]) -> bool:
    """Whether different people share values of this id.

    A name such as "Patient Id" outweighs differing age and sex, unless names differ too, or ids restart at each site.
    """
    verdict = judge(sample, every)
    if sample.clue is not Clue.PERSON:
        return verdict is Verdict.NO or (verdict is Verdict.UNSURE and sample.clue is Clue.NATIONAL)
    if verdict is not Verdict.NO:
        return False
    sites = (together("", Clue.PERSON, [sample, one]) for one in every if meaning_of(one.name).kind is Kind.PLACE)
    names = agreements(sample, [other for other in every if other.clue is Clue.NAME])
    return any(one.kappa < UNRELATED for one in names) or any(
        not local.pairs.size or judge(local, every) is Verdict.YES for local in sites
    )


def _repeating(person: Sample | None, every: Sequence[Sample]) -> list[tuple[Sample, Verdict]]:
    """The columns by which some of the people whom `person` tells apart seem to be the same, the best first."""
    rows = examples(renumber(person.codes)) if person else np.arange(len(every[0].codes) if every else 0)
    once_each = [sample.take(np.sort(rows)) for sample in every]
    is_settled = person is not None and (person.clue is Clue.PERSON or person.pairs.size > 0)
    found = []
    for sample, among_people in zip(every, once_each, strict=True):
        if sample.clue not in (Clue.SEX, Clue.AGE, Clue.FRACTION):
            verdict = judge(among_people, once_each)
            # A well-supported id is not overruled by namesakes, or by weak evidence from another column.
            is_hint = sample.clue not in _PERSONAL or not any(one.clue in (Clue.AGE, Clue.BIRTH) for one in every)
            if verdict is Verdict.YES or (verdict is Verdict.UNSURE and not (is_settled and is_hint)):
                found.append((sample, verdict))
    return sorted(found, key=lambda one: (*_BEST_FIRST, one[0].clue).index(one[0].clue))


def _can_replace(rival: Sample, person: Sample | None, profiles: Mapping[str, Profile]) -> bool:
    """Whether `rival` can be the id: one column, with no gaps or variant spellings, that splits no `person`."""
    profile = profiles.get(rival.name)
    if profile is None or not _is_complete(profile) or len(pc.unique(profile.cells)) > rival.distinct:
        return False
    if person is None:
        return True
    is_outranked = person.clue is Clue.PERSON and rival.clue is not Clue.PERSON
    return not is_outranked and together("", Clue.NONE, [person, rival]).distinct == person.distinct


def _is_complete(profile: Profile) -> bool:
    values = pc.unique(profile.cells)
    return profile.gap is None and not values.null_count and not _is_no_value(values).any()


def _is_no_value(values: pa.Array) -> np.ndarray:
    return cells.matches(values, f"{MARKER}|{_PLACEHOLDER}")


def _sample(profile: Profile) -> Sample:
    """A column's sample as codes. Letter case is ignored, and a word for "missing" counts as missing."""
    encoded = pc.dictionary_encode(profile.cells, null_encoding="encode")
    values, of_row = encoded.dictionary, arrays.to_numpy(encoded.indices)
    held = arrays.is_valid(values) & ~_is_no_value(values)
    codes = arrays.to_numpy(pc.dictionary_encode(pc.utf8_lower(values), null_encoding="encode").indices)
    distinct = values.filter(arrays.to_arrow(held))
    sample = Sample(profile.name, _clue(profile.name, distinct, len(of_row)), np.where(held, codes, -1)[of_row])
    if not held.any() or sample.clue in _ID_CLUES:
        return sample
    block = block_of(pa.Table.from_arrays([values], ["cells"]))
    numbers = np.where(held, encoding.attempt(block, Column("cells")).values, np.nan)[of_row]
    is_number, most = ~np.isnan(numbers), 0.9 * held[of_row].sum()
    if sample.clue is Clue.AGE and (is_years := (numbers >= 0) & (numbers < 150)).sum() > most:
        ages = np.where(is_years, numbers, -1).astype(np.int64)
        return replace(sample, codes=ages, slack=max(1, round(ages[ages >= 0].std() / 4)))
    if sample.clue in (Clue.NONE, Clue.OTHER_THING) and is_number.sum() > most:
        if np.mean(numbers[is_number] % 1 != 0) > 0.1:
            return replace(sample, clue=Clue.FRACTION)
        # Measurements crowd around some values, while ids have about as many rows each.
        spread = Distribution(numbers[is_number], np.arange(is_number.sum()), 0, 1)
        return replace(sample, is_label=spread.heaps_like_codes or not spread.has_thin_tails)
    return replace(sample, is_label=sample.clue is Clue.BIRTH or shapes.share(distinct[: shapes.SAMPLE], _DATE) < 0.5)


def _clue(name: str, values: pa.Array, rows: int) -> Clue:
    """What the name suggests, unless the distinct `values` belie it or it suggests nothing."""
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
