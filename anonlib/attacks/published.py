"""The cells of a published release as text, which is how the attacks read them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables import domains
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError
from anonlib.io.readers import Source
from anonlib.io.readers.cells import name_key
from anonlib.policy import Policy
from anonlib.records.published import PublishedRelease
from anonlib.schema import Column

UNNAMED = "(no name)"


@dataclass(frozen=True)
class Published:
    texts: dict[str, pa.DictionaryArray]  # by the policy's name, if it has one; a missing cell is a null value
    rows: int
    manifest: dict[str, Any] | None  # if there is one, and it has as many rows
    origins: Mapping[str, str] = field(default_factory=dict)  # the original's column for those outside the policy
    unexplained: Sequence[str] = ()  # the columns that are not known to come from any of the original's

    def __contains__(self, column: Column) -> bool:
        return column.name in self.texts

    def __getitem__(self, column: Column) -> pa.DictionaryArray:
        return self.texts[column.name]

    def require(self, policy: Policy, what: str = "release") -> "Published":
        """Itself, if it has all that the attacks need."""
        for column in policy.with_role("quasi", "sensitive"):
            if column not in self:
                raise InputError(
                    f'The {what} has no column "{column.name}", so the attacks cannot run. '
                    "If it was renamed, give it that name. If it was left out, take it out of the policy too."
                )
        return self


def read_published(table: Any, policy: Policy, what: str = "release") -> Published:
    release = PublishedRelease.find(inputs_of(table), policy)
    sources = release.open(expected=policy.with_role("quasi", "sensitive"))
    columns = header_columns(sources[0], policy)
    blocks = domains.read_blocks(sources, columns)
    rows = sum(map(len, blocks))
    if not rows:
        raise InputError(f"The {what} has no rows, so the attacks cannot run.")
    texts = {c.name: pc.dictionary_encode(domains.texts(blocks, c), null_encoding="encode") for c in columns}
    read = {name_key(column.name) for column in columns}
    unread = (name.strip() or UNNAMED for source in sources for name in source.names if name_key(name) not in read)
    return Published(texts, rows, release.manifest_for(rows), unexplained=list(dict.fromkeys(unread)))


def header_columns(source: Source, policy: Policy) -> list[Column]:
    """Each named column of `source`: the policy's, found as every command finds it, or else a bare one."""
    listed = {}
    for column in policy.columns:
        with suppress(InputError):
            listed[source.locate([column])[0]] = column
    return [listed.get(position, Column(name)) for position, name in enumerate(source.names) if name_key(name)]
