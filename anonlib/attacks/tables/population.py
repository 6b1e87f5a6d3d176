"""The people whom a release is about, and the part that each column plays in an attack."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.attacks.tables import codes
from anonlib.attacks.tables.codes import cell_hashes, occurrences, row_hashes, spell
from anonlib.attacks.tables.published import Published
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, Source, open_inputs
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.records import visits
from anonlib.records.fields import Coded, Rows
from anonlib.records.selection import per_person, pick_draws
from anonlib.reports.audit import Recipient
from anonlib.util import arrays
from anonlib.util.ragged import examples, firsts, order_of, place_in_run, renumber

MIN_PEOPLE = 20  # in the original, and in a control
MIN_PEOPLE_TO_REPORT = 20  # a report gives no value, rule or share that rests on fewer people
MAX_NAMED_VALUES = 16  # of one column, in a report
OVERLAP_TOLERANCE = 0.02  # the share of a control that may match the original beyond chance
OVERLAP_Z = 6  # standard errors by which it may do so too


@dataclass(frozen=True, eq=False)
class Table:
    """The original or the control. A person may have several rows."""

    rows: np.ndarray  # codes, [row, column]
    person: np.ndarray  # of each row, numbered from 0
    ids: pa.Array | None = None  # of each person
    input_rows: np.ndarray | None = None  # if only some rows were kept: for each, a row of its person in the input

    @cached_property
    def people(self) -> int:
        return int(self.person.max()) + 1

    @cached_property
    def records(self) -> np.ndarray:
        """One row for each person, picked by a hash, so that it is not always their first or their last."""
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
        rows, person = np.array(kept.cells, codes.CODE).T, (kept.digests[:, 0] >> np.uint64(32)).astype(np.int64)
        for position, column in enumerate(columns):
            if _is_visit_number(column, policy):  # `release` numbers the rows that it keeps
                times = np.where(rows[:, position] < codes.missing_code(column), rows[:, position], np.nan)
                rows[:, position] = _visit_codes(times, person, column)
        return Table(rows, person, self.ids, examples(self.person)[person])

    def once_per_person(self, hashes: np.ndarray) -> np.ndarray:
        """The rows' `hashes`, without the repeats that one person has. Counting what is left counts people."""
        if self.people == len(self.rows):
            return hashes
        return hashes[examples(renumber((hashes + cell_hashes(self.person, self.rows.shape[1])) >> np.uint64(1)))]


@dataclass(frozen=True, eq=False)
class Population:
    """The original and the control as codes. Every column has a domain; lists of columns are indices of `columns`."""

    policy: Policy
    columns: tuple[Column, ...]
    sources: Sequence[Source]  # of the original
    original: Table
    control: Table | None
    unlisted: list[int]  # released although the policy does not release them
    identifiers: list[int]
    recipient: Recipient = "public"
    max_rows_per_person: int = 1  # in the input, before any rows are selected
    coarsened: Collection[int] = ()  # the columns whose domains clamp, round or group some of the original's values
    vocabularies: Mapping[int, pa.StructArray] = field(default_factory=dict)  # `value_counts` of columns of categories

    @cached_property
    def listed(self) -> list[int]:
        """The columns that the policy lists, except identifiers. A generator learns only these."""
        return [i for i in range(len(self.columns)) if i not in self.unlisted + self.identifiers + self.visit_number]

    @cached_property
    def visit_number(self) -> list[int]:
        """The column that numbers each person's rows, if there is one."""
        return [i for i, column in enumerate(self.columns) if _is_visit_number(column, self.policy)]

    @cached_property
    def quasi(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.role == "quasi"]

    @cached_property
    def sensitive(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.role == "sensitive"]

    def known_with(self, noised: Collection[int]) -> list[int]:
        """The columns that the attacker knows, given which columns are `noised`.

        Every attacker knows the quasi-identifiers, the order of a person's visits, and any column that should not be in
        a release at all. The public also knows every `other` column without noise. Nobody knows a sensitive column.
        """
        others = set(range(len(self.columns))) - {*noised} if self.recipient == "public" else set()
        return sorted({*self.quasi, *self.unlisted, *self.identifiers, *self.visit_number, *others} - {*self.sensitive})

    def pick(self, positions: Sequence[int]) -> list[Column]:
        return [self.columns[i] for i in positions]

    def released_as(self, published: Published) -> Self:
        """The population with only the rows that the policy selects, unless the release evidently kept more."""
        manifest, sizes = published.manifest, np.bincount(self.original.person)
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

    def common_values(self, position: int, most: int | None = MAX_NAMED_VALUES) -> dict[int, str]:
        """The codes and spelling of the values that a report may name, because many people share them."""
        if position not in self.listed:
            return {}
        values, counts = np.unique(self.original.records[:, position], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:most]
        common = values[order[counts[order] >= MIN_PEOPLE_TO_REPORT]]
        return dict(zip(common.tolist(), spell(self.columns[position], common), strict=True))

    def twins_of(self, table: np.ndarray) -> np.ndarray:
        """How many of the original's people have the quasi-identifiers of each row."""
        return occurrences(row_hashes(table, self.quasi), self._quasi_hashes)

    @cached_property
    def twins(self) -> np.ndarray:
        """For each of the original's people, how many others have their quasi-identifiers."""
        if self.original.people < len(self.original.rows):
            return self.twins_of(self.original.records) - 1
        groups = renumber(self._quasi_hashes >> np.uint64(1))
        return np.bincount(groups)[groups] - 1

    @cached_property
    def _quasi_hashes(self) -> np.ndarray:
        return self.original.once_per_person(row_hashes(self.original.rows, self.quasi))


def read_population(
    policy: Policy, original: Any, control: Any, release: Published | None = None, recipient: Recipient = "public"
) -> Population:
    """Read the columns that `release` has or, without one, those that the policy would release.

    A quasi-identifier or sensitive column is read even if the release lacks it, since other columns may give it away.
    """
    if not policy.with_role("quasi"):
        raise PolicyError('An audit needs to know what an attacker knows. Give those columns role = "quasi".')
    opened = [open_inputs(inputs_of(table), policy.input) for table in (original, control) if table is not None]
    listed = {column.name: column for column in policy.columns}
    origins = {
        name: listed.get(origin, Column(origin)) for name, origin in (release.origins if release else {}).items()
    }
    # A copy of a sensitive column is sensitive too.
    unlisted = [Column(name, "sensitive" if one.role == "sensitive" else "other") for name, one in origins.items()]
    wanted = [column for column in policy.columns if _is_attacked(column, release)]
    visit_dates = None
    if policy.visit_number and (release is None or VISIT_NUMBER in release.texts):
        visit_dates = listed.get(policy.visit_number, Column(policy.visit_number))
    to_read = {column.name: column for column in (*wanted, *origins.values(), policy.id, visit_dates) if column}
    tables = [
        [_with_copies(block, origins) for block in codes.read_blocks(sources, [*to_read.values()])]
        for sources in opened
    ]
    people = [_people(blocks, policy, name) for blocks, name in zip(tables, ("original", "control"), strict=False)]
    every_block = [block for blocks in tables for block in blocks]
    columns = [_with_domain(column, every_block, release) for column in wanted + unlisted]
    read = [Table(codes.encode(blocks, columns), *person) for blocks, person in zip(tables, people, strict=True)]
    coarsened = [i for i, column in enumerate(columns) if _is_coarsened(column, tables[0])]
    vocabularies = {
        i: pc.value_counts(codes.texts(tables[0], column))
        for i, column in enumerate(columns)
        if release and not release.is_verified and isinstance(column.domain, Categories)
    }
    if visit_dates:
        most_visits = max(int(np.bincount(table.person).max()) for table in read)
        columns.append(Column(VISIT_NUMBER, domain=Grid(Decimal(1), Decimal(most_visits + 1))))
        read = [_with_visit_numbers(*pair, visit_dates, columns[-1]) for pair in zip(read, tables, strict=True)]

    population = Population(
        policy,
        tuple(columns),
        opened[0],
        read[0],
        read[1] if control is not None else None,
        unlisted=[i for i, column in enumerate(columns) if column.name in origins or column.role == "id"],
        identifiers=[i for i, column in enumerate(columns) if codes.is_identifier(column, sum(map(len, every_block)))],
        recipient=recipient,
        max_rows_per_person=int(np.bincount(read[0].person).max()),
        coarsened=coarsened,
        vocabularies=vocabularies,
    )
    if not set(population.quasi) & set(population.listed):
        raise PolicyError("Every quasi column is an identifier. Give range or values to those that describe a person.")
    _refuse_overlap(population)
    return population


def _is_attacked(column: Column, release: Published | None) -> bool:
    if column.role == "id" or column.treat == "pseudonym":  # these say nothing unless they were traced to true values
        return release is not None and column in release and column.name not in release.untraced_ids
    # A weight is read only if `tracing` finds that it is each person's own, and then as an unlisted column.
    if column.role == "survey_weight":
        return False
    return release is None or column in release or column.role != "other"


def _with_copies(block: Block, origins: dict[str, Column]) -> Block:
    """`block`, with the cells of each origin under the name that the release gives them."""
    copies = {name: encoding.text(block, origin) for name, origin in origins.items() if name != origin.name}
    if not copies:
        return block
    return replace(
        block, table=pa.table(dict(zip(block.table.column_names, block.table.columns, strict=True)) | copies)
    )


def _with_domain(column: Column, blocks: Sequence[Block], release: Published | None) -> Column:
    """The column's own domain, unless it has none or the release shows finer values than that domain has."""
    may_be_finer = column.domain and release and column in release and not release.is_verified
    if may_be_finer and release and codes.hides_detail(column, release[column].dictionary, blocks):
        column = Column(column.name, column.role)
    return column if column.domain else codes.with_domain(column, blocks)


def _is_coarsened(column: Column, encoded: Sequence[Block]) -> bool:
    """Whether encoding these blocks clamped or grouped a value of the column, or rounded one of the first block."""
    if any(name == column.name for block in encoded for name, _ in block.notes):
        return True
    if not isinstance(grid := column.domain, Grid):
        return False
    steps = (encoding.numbers(encoded[0], column, infinite=True) - float(grid.low)) / float(grid.step)
    return bool((np.abs(steps - steps.round()) > 1e-3).any())


def _is_visit_number(column: Column, policy: Policy) -> bool:
    return column.name == VISIT_NUMBER and policy.visit_number is not None


def _with_visit_numbers(table: Table, blocks: Sequence[Block], dates: Column, numbers: Column) -> Table:
    times = np.concatenate([encoding.seconds(block, dates) for block in blocks])
    return replace(table, rows=np.vstack([table.rows.T, _visit_codes(times, table.person, numbers)]).T)


def _visit_codes(times: np.ndarray, person: np.ndarray, column: Column) -> np.ndarray:
    """The code of each row's `visit_number`, as `release` gives it."""
    order, numbers = order_of(person), np.empty(len(times))
    numbers[order] = visits.numbered(times[order], place_in_run(firsts(person[order])))
    return np.where(np.isnan(numbers), codes.missing_code(column), numbers - 1).astype(codes.CODE)


def _people(blocks: Sequence[Block], policy: Policy, name: str) -> tuple[np.ndarray, pa.Array | None]:
    """The person of each row and the id of each person, as `Table` holds them. Without ids, each row is a person."""
    person, texts = np.arange(sum(map(len, blocks))), None
    if policy.id and len(person):
        ids = pc.dictionary_encode(codes.texts(blocks, policy.id))
        if ids.null_count:
            raise InputError(f'The {name} has rows with no "{policy.id.name}". Fill in the id, or remove those rows.')
        person, texts = arrays.to_numpy(ids.indices).astype(np.int64), ids.dictionary
    if person.max(initial=-1) + 1 < MIN_PEOPLE:
        raise InputError(f"The {name} holds fewer than {MIN_PEOPLE} people, too few to measure an attack on.")
    return person, texts


def _refuse_overlap(population: Population) -> None:
    """Refuse a control that holds the original's people, under any id. It would raise the baseline, and hide risk."""
    original, control = population.original, population.control
    if control is None:
        return
    overlaps = original.ids is not None and pc.any(pc.is_in(control.ids, original.ids)).as_py()
    # The rate of chance matches is the share of the original's people whose row equals someone else's. People from
    # outside the original should match it no more often than that.
    ours, theirs = (table.once_per_person(row_hashes(table.rows, population.listed)) for table in (original, control))
    expected, found = np.mean(occurrences(ours, ours) > 1), np.mean(occurrences(theirs, ours) > 0)
    spread = np.sqrt(expected * (1 - expected) * (2 / original.people + 1 / control.people))
    overlaps |= found - expected > OVERLAP_TOLERANCE + OVERLAP_Z * spread
    if overlaps:
        raise InputError(
            "The control holds people who are also in the original, which would hide the risk. "
            "Give a control of other people, or none."
        )
