"""Finding the keys that join several tables, and among them the person. Names suggest them, and values confirm them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.drafting import shapes
from anonlib.drafting.names import Clue, clue_of, words
from anonlib.drafting.scan import scan
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.schema import Column
from anonlib.schema.domain import fold
from anonlib.util.arguments import Argument

_KEYS = (Clue.PERSON, Clue.KEY, Clue.SERIAL, Clue.NATIONAL)
_SHARED_IF_NAMED, _SHARED = 0.5, 0.9  # of the values of the column that has fewer


@dataclass(eq=False)
class KeyColumn:
    table: str
    name: str
    values: pa.Array  # distinct
    is_unique: bool  # whether each row has a value of its own

    @property
    def subject(self) -> str:
        """What it numbers: `visit` for `visit_id`, and for the `id` of the table `visits`."""
        if clue_of(self.name) is Clue.KEY:
            return _singular(self.table)
        return _singular(re.sub(r" ?\b(id|key|no|nr|num|number|uuid)$", "", words(self.name)))

    @property
    def is_personal(self) -> bool:
        return Clue.PERSON in (clue_of(self.name), clue_of(self.subject))

    @property
    def is_distinctive(self) -> bool:
        """Whether another column would not hold these values by chance, as any two that count from 1 do."""
        if shapes.share(self.values, r"^\d{1,15}$") < 1:
            return True
        ends = pc.min_max(self.values.cast(pa.int64())).as_py()
        return ends["max"] - ends["min"] > 100 * len(self.values)


Key = list[KeyColumn]


def find_keys(tables: Mapping[str, Sequence[Source]], named: str | None) -> tuple[Key, list[Key]]:
    """The columns that name the person, and those of each other key. `named` is the person's column in some table."""
    columns = [one for table, sources in tables.items() for one in _candidates(table, sources, list(tables), named)]
    key_of = {column: [column] for column in columns}
    for first, second in combinations(columns, 2):
        if key_of[first] is not key_of[second] and _join(first, second):
            joined = key_of[first] + key_of[second]
            key_of |= dict.fromkeys(joined, joined)
    keys = [key for column, key in key_of.items() if key[0] is column and len(key) > 1]
    person = _person(keys, list(tables), named)
    return person, [key for key in keys if key is not person and any(column.is_unique for column in key)]


def _singular(name: str) -> str:
    return re.sub(r"(?<!s)s$", "", words(name).replace("people", "person"))


def _candidates(table: str, sources: Sequence[Source], tables: Sequence[str], named: str | None) -> list[KeyColumn]:
    header = [name for name in sources[0].names if name and sources[0].names.count(name) == 1]
    profiles, _ = scan(sources, [], [], header, False)
    columns = [
        Column(name)
        for name in header
        if clue_of(name) in _KEYS
        or _singular(name) in map(_singular, tables)
        or fold(name) == fold(named or "")
        or shapes.identifying(profiles[name].cells.drop_null()) == "unique ids"
    ]

    def distinct(block: Block) -> tuple[int, list[pa.Array]]:
        return len(block), [pc.unique(encoding.text(block, column)).drop_null() for column in columns]

    if not columns:
        return []
    rows, parts = zip(*map_blocks(distinct, sources, columns), strict=True)
    values = [pc.unique(pa.chunked_array(chunks)) for chunks in zip(*parts, strict=True)]
    held = zip(columns, values, strict=True)
    return [KeyColumn(table, column.name, own, len(own) == sum(rows)) for column, own in held if len(own)]


def _join(first: KeyColumn, second: KeyColumn) -> bool:
    if first.table == second.table:
        return False
    fewer, more = sorted((first.values, second.values), key=len)
    shared = pc.is_in(fewer, more).true_count / len(fewer)
    if first.subject == second.subject or (first.is_personal and second.is_personal):
        return shared >= _SHARED_IF_NAMED
    return shared >= _SHARED and first.is_distinctive and second.is_distinctive


def _person(keys: Sequence[Key], tables: Sequence[str], named: str | None) -> Key:
    def suggests(column: KeyColumn) -> bool:
        return fold(column.name) == fold(named) if named else column.is_personal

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
    raise InputError(f"{problem} the person. Give that column's name in one of the tables with {Argument('id')}.")
