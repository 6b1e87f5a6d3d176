"""The people whom a release is about, and the part that each column plays in an attack."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.attacks.published import Published
from anonlib.attacks.tables import domains
from anonlib.attacks.tables.records import cell_hashes, occurrences, row_hashes
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, Source, open_inputs
from anonlib.policy import Policy
from anonlib.records.fields import Coded
from anonlib.records.rows import Rows, per_person
from anonlib.records.selection import pick_draws
from anonlib.schema import Column
from anonlib.util import arrays
from anonlib.util.ragged import examples, order_of, renumber

LEAST_PEOPLE = 20


@dataclass(frozen=True, eq=False)
class Table:
    rows: np.ndarray
    person: np.ndarray  # of each row, numbered from 0
    ids: pa.Array | None = None  # of each person

    @cached_property
    def people(self) -> int:
        return int(self.person.max()) + 1

    @cached_property
    def records(self) -> np.ndarray:
        """One row for each person: any of theirs, whatever its place in the file."""
        if self.people == len(self.rows):
            return self.rows
        draws, highest = cell_hashes(np.arange(len(self.rows)), 0), np.zeros(self.people, np.uint64)
        np.maximum.at(highest, self.person, draws)
        chosen = np.flatnonzero(draws == highest[self.person])
        return self.rows[chosen[order_of(self.person[chosen])]]

    def released(self, columns: Sequence[Column], policy: Policy, release_id: str) -> "Table":
        """The rows that a release with this id holds of each person."""
        assert self.ids is not None
        fields = [Coded(column, column.domain) for column in columns if column.domain]
        picks = pick_draws(self.ids, release_id)[self.person]
        packed = Rows(np.column_stack([self.person.astype(np.uint64) << np.uint64(32), picks]), list(self.rows.T))
        kept, _ = per_person(packed.pack(fields), fields, policy)
        return Table(np.array(kept.cells, np.int64).T, (kept.digests[:, 0] >> np.uint64(32)).astype(np.int64), self.ids)

    def holders(self, hashes: np.ndarray) -> np.ndarray:
        """`hashes`, one for each row, deduplicated within each person."""
        if self.people == len(self.rows):
            return hashes
        return hashes[examples(renumber((hashes + cell_hashes(self.person, self.rows.shape[1])) >> np.uint64(1)))]


@dataclass(frozen=True, eq=False)
class Population:
    """The original and the control as codes. Every column has a domain; lists of columns are indices of `columns`."""

    policy: Policy
    columns: tuple[Column, ...]
    source: Source  # of the original, for how it spells its values
    original: Table
    control: Table | None
    unlisted: list[int]  # released although the policy does not release them
    identifiers: list[int]
    recipient: str = "public"

    @cached_property
    def listed(self) -> list[int]:
        """The columns that the policy releases, except identifiers. A generator learns only these."""
        return [i for i in range(len(self.columns)) if i not in self.unlisted + self.identifiers]

    @cached_property
    def quasi(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.role == "quasi"]

    @cached_property
    def secrets(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.role == "sensitive"]

    def known_with(self, noised: Collection[int]) -> list[int]:
        """The columns that the attacker knows, if these have noise.

        They are the quasi-identifiers, any that should not be in a release at all and, for the public, every `other`
        column without noise.
        """
        others = set(range(len(self.columns))) - {*noised} if self.recipient == "public" else set()
        return sorted({*self.quasi, *self.unlisted, *self.identifiers, *others} - {*self.secrets})

    def pick(self, positions: Sequence[int]) -> list[Column]:
        return [self.columns[i] for i in positions]

    def released_as(self, published: Published) -> Self:
        """The population cut to the rows that the policy's `rows` selects, unless the release evidently kept more."""
        manifest, sizes = published.manifest or {}, np.bincount(self.original.person)
        most = np.minimum(sizes, self.policy.rows_per_person or 1).sum()
        if most == len(self.original.rows) or (published.rows > most and "row_rule" not in manifest):
            return self
        if self.policy.rows == "random" and "release_id" not in manifest:
            raise InputError(
                "The policy picks each person's rows at random, and without the release's manifest the attacks cannot "
                "tell which. Keep the manifest beside the release. For another tool's release, set [release] rows "
                "as that tool chose them, or give only the chosen rows as the original."
            )
        return self.selected(manifest.get("release_id", ""))

    def selected(self, release_id: str) -> Self:
        """The population cut to the rows that the policy selects for the release with this id."""
        if self.original.people == len(self.original.rows):
            return self
        control = self.control and self.control.released(self.columns, self.policy, release_id)
        return replace(self, original=self.original.released(self.columns, self.policy, release_id), control=control)

    def twins_of(self, codes: np.ndarray) -> np.ndarray:
        """How many of the original's people have the quasi-identifiers of each row."""
        return occurrences(row_hashes(codes, self.quasi), self._holders)

    @cached_property
    def twins(self) -> np.ndarray:
        """For each of the original's people, how many others have their quasi-identifiers."""
        return self.twins_of(self.original.records) - 1

    @cached_property
    def _holders(self) -> np.ndarray:
        return self.original.holders(row_hashes(self.original.rows, self.quasi))


def read_population(
    policy: Policy, original: Any, control: Any, release: Published | None = None, recipient: str = "public"
) -> Population:
    """Read the columns that `release` has or, without one, those that the policy would release."""
    if not policy.with_role("quasi"):
        raise PolicyError('An audit needs to know what an attacker knows. Give those columns role = "quasi".')
    opened = [open_inputs(inputs_of(table), policy.input) for table in (original, control) if table is not None]
    listed = {column.name: column for column in policy.columns}
    origins = {
        name: listed.get(origin, Column(origin)) for name, origin in (release.origins if release else {}).items()
    }
    # A second copy of a secret is a secret too.
    unlisted = [Column(name, "sensitive" if one.role == "sensitive" else "other") for name, one in origins.items()]
    wanted = [column for column in policy.columns if release is None or column in release]
    to_read = {column.name: column for column in (*wanted, *origins.values(), policy.id) if column}
    tables = [
        [_with_copies(block, origins) for block in domains.read_blocks(sources, [*to_read.values()])]
        for sources in opened
    ]
    wanted += unlisted
    people = [_people(blocks, policy, name) for blocks, name in zip(tables, ("original", "control"), strict=False)]
    every_block = [block for blocks in tables for block in blocks]
    columns = tuple(
        _with_domain(column, every_block, release) for column in wanted if not _is_disguised(column, tables[0], release)
    )
    read = [Table(domains.encode(blocks, columns), *person) for blocks, person in zip(tables, people, strict=True)]
    names = {column.name for column in unlisted}
    population = Population(
        policy,
        columns,
        opened[0][0],
        read[0],
        read[1] if control is not None else None,
        unlisted=[i for i, column in enumerate(columns) if column.name in names or column.role == "id"],
        identifiers=[
            i for i, column in enumerate(columns) if domains.is_identifier(column, sum(map(len, every_block)))
        ],
        recipient=recipient,
    )
    if not set(population.quasi) & set(population.listed):
        raise PolicyError("Every quasi column is an identifier. Give range or values to those that describe a person.")
    _refuse_overlap(population, tables)
    return population


def _with_copies(block: Block, origins: dict[str, Column]) -> Block:
    """`block`, with the cells of each origin under the name that the release gives them."""
    copies = {name: encoding.text(block, origin) for name, origin in origins.items() if name != origin.name}
    if not copies:
        return block
    return replace(
        block, table=pa.table(dict(zip(block.table.column_names, block.table.columns, strict=True)) | copies)
    )


def _with_domain(column: Column, blocks: Sequence[Block], release: Published | None) -> Column:
    if column.domain and release and domains.blurs(column, release[column].dictionary, blocks):
        column = Column(column.name, column.role)
    return column if column.domain else domains.with_domain(column, blocks)


def _is_disguised(column: Column, original: Sequence[Block], release: Published | None) -> bool:
    """Whether an id or pseudonym tells an attacker nothing, because none of its released values is a true one."""
    if column.role != "id" and column.treat != "pseudonym":
        return False
    if release is None:
        return True
    return not pc.any(pc.is_in(release[column].dictionary, domains.texts(original, column), skip_nulls=True)).as_py()


def _people(blocks: Sequence[Block], policy: Policy, name: str) -> tuple[np.ndarray, pa.Array | None]:
    """`Table.person` and `Table.ids`."""
    person, texts = np.arange(sum(map(len, blocks))), None
    if policy.id and len(person):
        ids = pc.dictionary_encode(domains.texts(blocks, policy.id))
        if ids.null_count:
            raise InputError(f'The {name} has rows with no "{policy.id.name}". Fill in the id, or remove those rows.')
        person, texts = arrays.to_numpy(ids.indices).astype(np.int64), ids.dictionary
    if person.max(initial=-1) + 1 < LEAST_PEOPLE:
        raise InputError(f"The {name} holds fewer than {LEAST_PEOPLE} people, too few to measure an attack on.")
    return person, texts


def _refuse_overlap(population: Population, tables: Sequence[Sequence[Block]]) -> None:
    """Refuse a control that holds the original's people: it would raise the baseline, and so hide the risk."""
    if population.control is None:
        return
    if population.policy.id:
        original_ids, control_ids = (domains.texts(blocks, population.policy.id) for blocks in tables)
        overlaps = pc.any(pc.is_in(control_ids, original_ids)).as_py()
    else:
        ours, theirs = (row_hashes(table.rows) for table in (population.original, population.control))
        expected, found = np.mean(occurrences(ours, ours) > 1), np.mean(occurrences(theirs, ours) > 0)
        overlaps = found - expected > 0.02 + 6 * np.sqrt(expected * (1 - expected) * (2 / len(ours) + 1 / len(theirs)))
    if overlaps:
        raise InputError(
            "The control holds people who are also in the original, which would hide the risk. "
            "Give a control of other people, or none."
        )
