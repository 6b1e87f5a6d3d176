"""Finding the keys that join several tables, and among them the person. Names suggest them, and values confirm them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import questions, shapes
from anonlib.drafting.names import Clue, clue_of, words
from anonlib.drafting.scan import scan
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.policy import Column
from anonlib.policy.domain import fold

_KEYS = (Clue.PERSON, Clue.KEY, Clue.SERIAL, Clue.NATIONAL)
# Two columns are one key if this share of the smaller one's values is also in the other.
_LEAST_OVERLAP_IF_NAMES_AGREE, _LEAST_OVERLAP = 0.5, 0.9


@dataclass(eq=False)
class KeyColumn:
    """A column of one table that may be a key."""

    table: str
    table_subject: str  # the words that tell the table's name from the others'
    name: str
    values: pa.Array  # distinct
    is_unique: bool  # whether each row has a value of its own
    has_traits: bool  # whether its table has a sex, age or date of birth, as a table of people does
    is_personal: bool = False  # whether its name suggests the person

    @property
    def subject(self) -> str:
        """What the key identifies: `visit` for `visit_id`, and also for the `id` of the table `visits`."""
        if clue_of(self.name) is Clue.KEY:
            return _singular(self.table_subject)
        return _singular(re.sub(r" ?\b(id|key|no|nr|num|number|uuid)$", "", words(self.name)))

    @property
    def is_distinctive(self) -> bool:
        """Whether shared values are evidence of a link. They are not for two columns that both count from 1."""
        if shapes.share(self.values, r"^\d{1,15}$") < 1:
            return True
        ends = pc.min_max(self.values.cast(pa.int64())).as_py()
        return ends["max"] - ends["min"] > 100 * len(self.values)


Key = list[KeyColumn]


def find_keys(tables: Mapping[str, Sequence[Source]], named: str | None) -> tuple[Key, list[Key]]:
    """The columns that name the person, and those of each other key. `named` is the person's column in some table."""
    subjects = _subjects(list(tables))
    columns = [one for table, sources in tables.items() for one in _candidates(table, sources, subjects, named)]
    _mark_personal(columns, named)
    key_of = {column: [column] for column in columns}
    for first, second in combinations(columns, 2):
        if key_of[first] is not key_of[second] and _are_one_key(first, second):
            joined = key_of[first] + key_of[second]
            key_of |= dict.fromkeys(joined, joined)
    keys = [key for column, key in key_of.items() if key[0] is column and len(key) > 1]
    person = _person(keys, columns, list(tables), named)
    return person, [key for key in keys if key is not person and any(column.is_unique for column in key)]


def _subjects(tables: Sequence[str]) -> dict[str, str]:
    """Each table's name without the words that all of them have: `hes.visits` beside `hes.patients` holds visits."""
    shared = set.intersection(*(set(words(table).split()) for table in tables))
    own = {table: " ".join(word for word in words(table).split() if word not in shared) for table in tables}
    return {table: subject or words(table) for table, subject in own.items()}


def _mark_personal(columns: Sequence[KeyColumn], named: str | None) -> None:
    """Mark the columns whose names suggest the person.

    A bare `id` usually numbers its own table's rows. It is taken for the person only if its table has no better column,
    and either the user named it, or it is unique in a table of people and repeats in another.
    """
    for column in columns:
        column.is_personal = Clue.PERSON in (clue_of(column.name), clue_of(column.subject))
    with_person = {column.table for column in columns if column.is_personal}
    bare = [column for column in columns if clue_of(column.name) is Clue.KEY and column.table not in with_person]
    for column in bare:
        namesakes = [one for one in columns if fold(one.name) == fold(column.name) and one.table not in with_person]
        is_named = named is not None and fold(named) == fold(column.name)
        numbers_people = any(one.is_unique and one.has_traits for one in namesakes)
        repeats = not all(one.is_unique for one in namesakes)
        column.is_personal = is_named or (named is None and numbers_people and repeats)


def _singular(name: str) -> str:
    return re.sub(r"(?<!s)s$", "", words(name).replace("people", "person"))


def _candidates(
    table: str, sources: Sequence[Source], subjects: Mapping[str, str], named: str | None
) -> list[KeyColumn]:
    header = [name for name in sources[0].names if name and sources[0].names.count(name) == 1]
    profiles, _ = scan(sources, [], [], header, False)
    columns = [
        Column(name, as_id=True)
        for name in header
        if clue_of(name) in _KEYS
        or _singular(name) in map(_singular, subjects.values())
        or fold(name) == fold(named or "")
        or shapes.identifying(profiles[name].cells.drop_null()) == "unique ids"
    ]

    def distinct(block: Block) -> tuple[int, list[pa.Array]]:
        return len(block), [pc.unique(encoding.text(block, column)).drop_null() for column in columns]

    if not columns:
        return []
    rows, parts = zip(*map_blocks(distinct, sources, columns), strict=True)
    values = [pc.unique(pa.chunked_array(chunks)) for chunks in zip(*parts, strict=True)]
    has_traits = any(clue_of(name) in (Clue.SEX, Clue.AGE, Clue.BIRTH) for name in header)
    held = zip(columns, values, strict=True)
    return [
        KeyColumn(table, subjects[table], column.name, own, len(own) == sum(rows), has_traits)
        for column, own in held
        if len(own)
    ]


def _are_one_key(first: KeyColumn, second: KeyColumn) -> bool:
    if first.table == second.table:
        return False
    fewer, more = sorted((first.values, second.values), key=len)
    shared = pc.is_in(fewer, more).true_count / len(fewer)
    if first.subject == second.subject or (first.is_personal and second.is_personal):
        return shared >= _LEAST_OVERLAP_IF_NAMES_AGREE
    return shared >= _LEAST_OVERLAP and first.is_distinctive and second.is_distinctive


def _person(keys: Sequence[Key], columns: Sequence[KeyColumn], tables: Sequence[str], named: str | None) -> Key:
    """The key that identifies the person in every table. Raises if there is none, and asks if there are several."""

    def suggests(column: KeyColumn) -> bool:
        if named is None:
            return column.is_personal
        # In a table that has a column for the person, a bare `id` of the same name as the user's is the table's own.
        is_own = not column.is_personal and any(one.is_personal and one.name == column.name for one in columns)
        return fold(column.name) == fold(named) and not is_own

    found = [key for key in keys if any(map(suggests, key))]
    complete = [key for key in found if {column.table for column in key} == set(tables)]
    if len(complete) == 1:
        return complete[0]
    if found and not complete:
        lacking = next(table for table in tables if table not in {column.table for column in found[0]})
        raise InputError(
            f'The table "{lacking}" has no column with the values of "{found[0][0].name}" in "{found[0][0].table}", '
            "so its rows belong to nobody. Add that column, or draft this table by itself."
        )
    problem = "Several keys may name" if complete else "No key that the tables share is known to name"
    if named and not complete:
        raise InputError(
            f'No two tables share the values of a column "{named}". Check its name, and how each spells ids.'
        )
    offered = complete or [key for key in keys if {column.table for column in key} == set(tables)]
    bare = [column.name for column in columns if clue_of(column.name) is Clue.KEY]
    raise questions.whose_linked_rows(
        f"{problem} the person.", list(dict.fromkeys([key[-1].name for key in offered] or bare))
    )
