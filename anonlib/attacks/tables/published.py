"""A published release: its cells as text, which file it is, and whether its manifest's checksum matches it.

A release is "verified" if the checksum matches. It is then exactly what SP-SV wrote, and the manifest can be trusted.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables import codes
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError
from anonlib.io import checksums
from anonlib.io.manifest import END_BYTES
from anonlib.io.readers import Block, Source, files
from anonlib.io.readers.cells import is_text, name_key, whole
from anonlib.policy import Column, Policy
from anonlib.policy.domain import fold
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.records.published import PublishedRelease
from anonlib.reports.audit import AuditedFile
from anonlib.util import arrays

UNNAMED = "(no name)"


@dataclass(frozen=True)
class Published:
    texts: dict[str, pa.DictionaryArray]  # by the policy's name, if it has one; a missing cell is a null value
    rows: int
    policy: Policy  # the audit's roles, with the domains and treatments of any manifest
    manifest: dict[str, Any]  # empty unless one came with the release, and has as many rows
    is_verified: bool = False  # whether that manifest's checksum is that of the release
    # For text that no manifest vouches for, a number for each cell as it is written, with any spaces around it.
    written: Mapping[str, np.ndarray] = field(default_factory=dict)
    # The rest comes from `tracing`:
    origins: Mapping[str, str] = field(default_factory=dict)  # for a column outside the policy, its original column
    unexplained: Sequence[str] = ()  # the columns that are not known to come from any of the original's
    untraced_ids: Collection[str] = ()  # the ids and pseudonyms that could not be traced back to their true values
    unverified_pseudonyms: Sequence[str] = ()  # untraced ones that no manifest or key file shows to be keyed

    def __contains__(self, column: Column) -> bool:
        return column.name in self.texts

    def __getitem__(self, column: Column) -> pa.DictionaryArray:
        return self.texts[column.name]

    def spellings(self, column: Column) -> np.ndarray:
        """A number for each row, which is the same only where the column's cells are written exactly alike."""
        return self.written.get(column.name, arrays.to_numpy(self[column].indices))

    @property
    def verified_manifest(self) -> dict[str, Any]:
        """The manifest if the audit may rely on its claims, and otherwise an empty one."""
        return self.manifest if self.is_verified else {}

    @property
    def numbering_columns(self) -> list[str]:
        """The column that numbers the copies of a synthetic table, if there is one. It describes nobody.

        Only a verified manifest can show that. In any other release, a column of that name could hold anything.
        """
        manifest = self.verified_manifest
        has_copies = manifest.get("kind") == "synth" and manifest.get("copies", 1) > 1
        return manifest["header"][:1] if has_copies else []

    def treatment_of(self, name: str) -> str | None:
        """The `treat` that SP-SV is known to have applied to a column."""
        return self.verified_manifest.get("columns", {}).get(name, {}).get("treat")


def read_published(table: Any, policy: Policy, what: str = "release") -> Published:
    release = PublishedRelease.find(inputs_of(table), policy)
    attacked = policy.with_role("quasi", "sensitive")
    sources = release.open(expected=attacked)
    columns = header_columns(sources[0], policy)
    blocks = codes.read_blocks(sources, columns)
    rows = sum(map(len, blocks))
    if not rows:
        raise InputError(f"The {what} has no rows, so the attacks cannot run.")
    if attacked and not any(column in columns for column in attacked):
        raise InputError(
            f'The {what} has no column "{attacked[0].name}", nor any other quasi or sensitive column of the policy. '
            "Check the file, and give renamed columns their names back."
        )
    texts = {c.name: pc.dictionary_encode(codes.texts(blocks, c), null_encoding="encode") for c in columns}
    read = {name_key(column.name) for column in columns}
    unread = (name.strip() or UNNAMED for source in sources for name in source.names if name_key(name) not in read)
    manifest = release.manifest_for(rows) or {}
    is_verified = bool(manifest) and _checksum_matches(release.inputs, sources, manifest)
    return Published(
        texts,
        rows,
        _policy_as_released(policy, manifest),
        manifest,
        is_verified=is_verified,
        written={} if is_verified else _as_written(blocks, columns),
        unexplained=list(dict.fromkeys(unread)),
    )


def _as_written(blocks: Sequence[Block], columns: Sequence[Column]) -> dict[str, np.ndarray]:
    written = {}
    for name in (column.name for column in columns):
        if all(is_text(block.table[name].type) for block in blocks):
            cells = pa.concat_arrays([whole(block.table[name]).cast(pa.large_binary()) for block in blocks])
            written[name] = arrays.to_numpy(pc.dictionary_encode(cells, null_encoding="encode").indices)
    return written


def header_columns(source: Source, policy: Policy) -> list[Column]:
    """A `Column` for each named column of `source`: the policy's if it has one, and otherwise one with only a name."""
    listed: dict[int, Column] = {}
    # Exact names go first. A release may lack Q22, and its Q2_2 must not be taken for that.
    for column in sorted(policy.columns, key=lambda column: column.name not in source.names):
        with suppress(InputError):
            listed.setdefault(source.locate([column])[0], column)
    return [listed.get(position, Column(name)) for position, name in enumerate(source.names) if name_key(name)]


def _policy_as_released(policy: Policy, manifest: Mapping[str, Any]) -> Policy:
    """`policy`, with each column as the manifest describes it, because a private command chooses its own domains.

    Roles stay those of `policy`, because they say what the auditor takes the attacker to know.
    """
    if manifest.get("kind") == "kanon":
        policy = policy.without_noise()
    if "policy" not in manifest:
        return policy
    made = Policy.load(manifest)
    as_released = {fold(column.name): column for column in made.columns}
    columns = tuple(
        replace(
            as_released.get(fold(audited.name), audited), name=audited.name, role=audited.role, weight=audited.weight
        )
        for audited in policy.columns
    )
    numbered_by = policy.visit_number or (made.visit_number if VISIT_NUMBER in manifest.get("header", ()) else None)
    return replace(policy, columns=columns, epsilon_by=made.epsilon_by, visit_number=numbered_by)


def _checksum_matches(items: Sequence[Any], sources: Sequence[Source], manifest: Mapping[str, Any]) -> bool:
    if all(map(files.is_file, items)):
        if "checksum" in manifest:
            return manifest["checksum"] == checksums.of_files(item.open for item in items)
        # An early manifest has only a fingerprint. It has already matched, and it covers all of a small file.
        is_one_local_file = len(items) == 1 and isinstance(items[0], files.LocalFile)
        return "file" in manifest and is_one_local_file and items[0].size <= 2 * END_BYTES
    return not any(map(files.is_file, items)) and manifest.get("checksum") == checksums.of_table(_cells(sources))


def _cells(sources: Sequence[Source]) -> pa.Table:
    """Tables in memory as one Arrow table."""
    blocks = codes.read_blocks(sources, [Column(name) for name in sources[0].names if name_key(name)])
    return pa.concat_tables([block.table for block in blocks], promote_options="permissive")


def identify(table: Any, published: Published) -> AuditedFile:
    """What tells this release from any other: the hash of its files or, if it is in memory, of its cells."""
    items, release_id = files.expand(inputs_of(table)), published.verified_manifest.get("release_id")
    if all(map(files.is_file, items)):
        return identify_files(items, release_id)
    digest = hashlib.sha256()
    for name, cells in published.texts.items():
        digest.update(name.encode())
        for part in (*arrays.text_buffers(cells.dictionary), arrays.to_numpy(cells.indices)):
            digest.update(part.data)
    return {"files": [], "bytes": None, "sha256": digest.hexdigest(), "release_id": release_id}


def identify_files(items: Sequence[files.File], release_id: str | None) -> AuditedFile:
    """Several files count as their bytes, one file after another."""
    digest, size = hashlib.sha256(), 0
    for item in items:
        with item.open() as file:
            while chunk := file.read(checksums.CHUNK_BYTES):
                digest.update(chunk)
                size += len(chunk)
    return {
        "files": [item.name for item in items],
        "bytes": size,
        "sha256": digest.hexdigest(),
        "release_id": release_id,
    }
