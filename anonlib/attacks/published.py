"""The cells of a published release as text, which is how the attacks read them."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables import domains
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError
from anonlib.policy import Policy
from anonlib.records.published import PublishedRelease
from anonlib.schema import Column
from anonlib.schema.domain import fold


@dataclass(frozen=True)
class Published:
    names: dict[str, str]  # by their folded form
    texts: dict[str, pa.DictionaryArray]  # by folded name; a missing cell is a null in the dictionary
    rows: int
    manifest: dict[str, Any] | None  # if there is one, and it has as many rows

    def __contains__(self, column: Column) -> bool:
        return fold(column.name) in self.texts

    def __getitem__(self, column: Column) -> pa.DictionaryArray:
        return self.texts[fold(column.name)]


def read_published(table: Any, policy: Policy, what: str = "release") -> Published:
    release, needed = PublishedRelease.find(inputs_of(table), policy), policy.with_role("quasi", "sensitive")
    sources = release.open(expected=needed)
    listed = {fold(column.name): column for column in policy.columns}
    columns = [listed.get(fold(name), Column(name)) for name in sources[0].names if fold(name)]
    blocks = domains.read_blocks(sources, columns)
    texts = {fold(c.name): pc.dictionary_encode(domains.texts(blocks, c), null_encoding="encode") for c in columns}
    rows = sum(map(len, blocks))
    names = {fold(column.name): column.name for column in columns}
    published = Published(names, texts, rows, release.manifest_for(rows))
    for column in needed:
        if column not in published:
            raise InputError(
                f'The {what} has no column "{column.name}", so the attacks cannot run. '
                "If it was left out on purpose, take it out of the policy too."
            )
    if not published.rows:
        raise InputError(f"The {what} has no rows, so the attacks cannot run.")
    return published
