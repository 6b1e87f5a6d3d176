"""A release as the attacks see it: what each cell says about the true value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.attacker.linking import ReleasedClasses
from anonlib.attacks.published import Published
from anonlib.attacks.tables import domains
from anonlib.attacks.tables.cells import ERROR_RATE, NoisedCells, ReleasedCells, points
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.records import cell_hashes, missing_code
from anonlib.errors import InputError
from anonlib.io.readers import block_of
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import mechanism_for
from anonlib.records.fields import MAX_DICTIONARY, field_for
from anonlib.records.notation import Coverage, read_cells
from anonlib.schema import Categories, Column, Grid
from anonlib.util import arrays
from anonlib.util.ragged import renumber, spans

Runs = np.ndarray  # rows of (cell, first code, last code)
NO_NOISE = 20.0  # log likelihood ratio from which a column is taken to lack its declared noise


@dataclass(frozen=True, eq=False)
class ParsedRelease:
    """A release's cells in two readings. The attacks try both, as declared noise and date shifts may be absent."""

    literal: Sequence[ReleasedCells]  # each cell at face value
    declared: Sequence[ReleasedCells]  # each cell as the result of what the policy declares
    known: list[int]
    unnoised: Sequence[str] = ()  # the columns that plainly lack the noise that the policy gives them
    pseudonyms: np.ndarray | None = None  # of each row, numbered from 0
    unexplained: Sequence[str] = ()  # the columns that could not be examined
    is_synthetic: bool = False  # by its manifest. This changes how its loss is measured, and no attack

    @classmethod
    def exact(cls, population: Population, table: np.ndarray) -> "ParsedRelease":
        cells = [ReleasedCells.exact(column, codes) for column, codes in zip(population.columns, table.T, strict=True)]
        return cls(cells, cells, population.known_with([]))

    @property
    def rows(self) -> int:
        return len(self.literal[0].of_rows)

    @cached_property
    def readings(self) -> dict[str, tuple[list[ReleasedCells], ReleasedClasses]]:
        """The known columns under each reading, and their classes."""
        readings = {"": [self.literal[i] for i in self.known]}
        if any(self.literal[i] is not self.declared[i] for i in self.known):
            readings["allowing for noise"] = [self.declared[i] for i in self.known]
        return {name: (columns, ReleasedClasses.of(columns)) for name, columns in readings.items()}


def read_release(published: Published, population: Population) -> ParsedRelease:
    published.require(population.policy)
    read = [read_column(published[column], population, i) for i, column in enumerate(population.columns)]
    literal = [cells for cells, _ in read]
    epsilons = _epsilons(published, literal)
    declared, unnoised = [], []
    has_means = (published.manifest or {}).get("recoding") == "means"
    for cells, codes in zip(literal, population.original.rows.T, strict=True):
        column = replace(cells.column, epsilons=epsilons.get(cells.column.name, ()))
        noised = _noised(replace(cells, column=column), literal, population.policy, codes)
        if has_means and column.role == "quasi" and column.is_ordered:
            declared.append(_widened(cells, _reach_of_means(cells, codes)))
        else:
            declared.append(noised or (_widened(cells, column.days or 0) if column.treat == "shift" else cells))
        if column.epsilons and noised is None:
            unnoised.append(column.name)
    known = population.known_with([i for i, cells in enumerate(declared) if isinstance(cells, NoisedCells)])
    examined = {column.name for column in (*population.columns, *population.policy.columns)}
    unexplained = [
        *published.unexplained,
        *(name for name in published.texts if name not in examined),
        *(cells.column.name for cells, is_understood in read if not is_understood),
    ]
    pseudonyms = _pseudonyms(published, population.policy)
    is_synthetic = (published.manifest or {}).get("kind") == "synth"
    return ParsedRelease(literal, declared, known, unnoised, pseudonyms, list(dict.fromkeys(unexplained)), is_synthetic)


def _pseudonyms(published: Published, policy: Policy) -> np.ndarray | None:
    if policy.id is None or policy.id not in published or len(published[policy.id].dictionary) < 2:
        return None
    return renumber(arrays.to_numpy(published[policy.id].indices).astype(np.int64))


def _epsilons(published: Published, columns: Sequence[ReleasedCells]) -> dict[str, tuple[float, ...]]:
    """The noise that the release is said to have: by its manifest, or else by the policy.

    One policy serves `release` and `kanon`, so ranges or sets where it asks for noise mean that none was added.
    """
    if published.manifest is not None:
        return {
            name: tuple(level["declared_epsilon"] for level in entry.get("levels", {"": entry}).values())
            for name, entry in published.manifest.get("columns", {}).items()
            if "declared_epsilon" in entry
        }
    if any(cells.column.epsilons and cells.is_vague.any() for cells in columns):
        return {}
    return {cells.column.name: cells.column.epsilons for cells in columns}


def read_column(texts: pa.DictionaryArray, population: Population, position: int) -> tuple[ReleasedCells, bool]:
    """Parse a column. Each cell is tried as a treatment's label, then in release notation, then as an input value.

    Also says whether the column was understood. It is not if most of its filled cells are no value of it at all.
    """
    column, distinct = population.columns[position], texts.dictionary
    of_rows = arrays.to_numpy(texts.indices)
    runs = _labelled(distinct, population, position)
    if np.isin(of_rows, runs[:, 0]).mean() < 0.5:  # the treatment was not applied, and a few cells agree by chance
        runs = runs[:0]
    for read in (_in_notation, _as_input):
        unread = np.setdiff1d(np.arange(len(distinct)), runs[:, 0])
        if len(unread):
            found = read(distinct.take(unread), column, population)
            runs = np.concatenate([runs, np.column_stack([unread[found[:, 0]], found[:, 1:]])])
    cells = _cells(column, of_rows, runs)
    if not isinstance(column.domain, Categories) or column.domain.other is None:
        return cells, True
    shown = cells.first[cells.of_rows]
    strays = np.isin(of_rows, unread) & (shown == column.domain.values.index(column.domain.other))
    return cells, bool(2 * strays.sum() <= np.sum(~cells.hidden & (shown < missing_code(column))))


def _labelled(distinct: pa.Array, population: Population, position: int) -> Runs:
    """What the labels of a truncated or fuzzy column cover, found by treating its values as `release` does."""
    column = population.columns[position]
    domain, size = column.domain, missing_code(column)
    is_listed = isinstance(domain, Categories) and not domains.is_derived(column)
    if domain is None or column.treat not in ("truncate", "fuzzy") or is_listed:
        return np.empty((0, 3), np.int64)
    codes = np.arange(size) if size <= MAX_DICTIONARY else np.setdiff1d(population.original.rows[:, position], [size])
    if isinstance(domain, Categories):
        codes = codes[codes < size - 1]
    field = field_for(population.policy.column(column.name), population.policy, Keys.make())
    values = block_of(pa.table({column.name: domain.decode(codes).cast(pa.string())}))
    labels = pc.dictionary_encode(pc.utf8_trim_whitespace(field.decode(field.encode(values)).cast(pa.string())))
    covered = read_cells(distinct, Column(column.name, domain=Categories(tuple(labels.dictionary.to_pylist()))))
    label_of = np.append(arrays.to_numpy(labels.indices), len(labels.dictionary))
    order = np.argsort(label_of, kind="stable")
    start, stop = np.searchsorted(label_of[order], [covered.first, covered.last + 1])
    places, run = spans(start, stop - start)
    under = np.append(codes, size)[order[places]]
    return np.column_stack([covered.cell[run], under, under])


def _in_notation(distinct: pa.Array, column: Column, population: Population) -> Runs:
    coverage = read_cells(distinct, column)
    return np.column_stack([coverage.cell, coverage.first, coverage.last])


def _as_input(distinct: pa.Array, column: Column, population: Population) -> Runs:
    try:
        codes = domains.encode_like(population.source, distinct, column)
    except InputError:
        raise InputError(
            f'Column "{column.name}" holds released cells that are no value, range, set or hierarchy label of the '
            "policy, so the attacks cannot run. Give the policy the hierarchy that the release was made with."
        ) from None
    return np.column_stack([np.arange(len(codes)), codes, codes])


def _cells(column: Column, of_rows: np.ndarray, runs: Runs) -> ReleasedCells:
    """Cells from runs in any order. Spellings that cover the same codes become one cell."""
    meanings = np.zeros(runs[:, 0].max() + 1, np.uint64)
    np.add.at(meanings, runs[:, 0], cell_hashes(cell_hashes(runs[:, 1], 0) + runs[:, 2].astype(np.uint64), 1))
    _, kept, renumbered = np.unique(meanings, return_index=True, return_inverse=True)
    spelling, first, last = runs[np.isin(runs[:, 0], kept)].T
    order = np.lexsort((first, renumbered[spelling]))
    cell, first, last = renumbered[spelling][order], first[order], last[order]
    opens = np.append(True, (cell[1:] != cell[:-1]) | (first[1:] > last[:-1] + 1))  # runs that touch are joined
    coverage = Coverage(len(kept), missing_code(column) + 1, cell[opens], first[opens], last[np.roll(opens, -1)])
    return ReleasedCells(column, renumbered[of_rows], coverage)


def _reach_of_means(cells: ReleasedCells, truth: np.ndarray) -> int:
    """How far values lie from the means of their classes, if evenly spread. The means lack just that variance."""
    filled = [codes[codes < missing_code(cells.column)] for codes in (truth, cells.first[cells.of_rows])]
    return math.ceil(math.sqrt(3 * max(filled[0].var() - filled[1].var(), 0))) if all(map(len, filled)) else 0


def _widened(cells: ReleasedCells, steps: int) -> ReleasedCells:
    domain = cells.column.domain
    if not isinstance(domain, Grid):
        return cells
    first, last = cells.coverage.first, cells.coverage.last
    widened = replace(
        cells.coverage,
        first=np.where(first < domain.size, np.maximum(first - steps, 0), first),
        last=np.where(last < domain.size, np.minimum(last + steps, domain.size - 1), last),
    )
    return replace(cells, coverage=widened) if len(first) == cells.coverage.cells else cells


def _noised(
    cells: ReleasedCells, columns: Sequence[ReleasedCells], policy: Policy, truth: np.ndarray
) -> ReleasedCells | None:
    """`cells` as the output of their column's noise; None if they cannot be that, or plainly are not."""
    column = cells.column
    mechanisms = [mechanism_for(column, level) for level in range(len(column.epsilons))]
    if not mechanisms or cells.is_vague.any() or cells.first.max() >= mechanisms[0].outcomes:
        return None
    chooser = next((other for other in columns if other.column.name == policy.epsilon_by), None)
    levels = np.minimum(chooser.first[chooser.of_rows], len(mechanisms) - 1) if chooser else 0
    pairs, of_rows = np.unique(cells.first[cells.of_rows] * len(mechanisms) + levels, return_inverse=True)
    shown, level_of_cells = np.divmod(pairs, len(mechanisms))
    noised = NoisedCells(column, of_rows, points(shown, column), mechanisms, level_of_cells)
    truth = np.sort(truth)
    as_true = (1 - ERROR_RATE) * cells.held(truth) / len(truth) + ERROR_RATE / cells.coverage.codes
    odds = np.log(as_true)[cells.of_rows].sum() - np.log(noised.chance(truth))[noised.of_rows].sum()
    return None if odds > NO_NOISE else noised
