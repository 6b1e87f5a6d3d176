"""A release as the attacks see it: what each cell says about the true value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.attacks.tables.cells import CELL_ERROR_RATE, NoisedCells, ReleasedCells, ReleasedClasses, points
from anonlib.attacks.tables.codes import CODE, cell_hashes, encode_like, is_derived, missing_code
from anonlib.attacks.tables.population import MIN_PEOPLE_TO_REPORT, Population
from anonlib.attacks.tables.published import Published
from anonlib.errors import InputError
from anonlib.io.readers import block_of
from anonlib.policy import Categories, Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.privacy.mechanisms import MAX_CODES, mechanism_for
from anonlib.records.fields import MAX_DICTIONARY, field_for
from anonlib.records.notation import Coverage, read_cells
from anonlib.util import arrays
from anonlib.util.ragged import renumber, spans

Runs = np.ndarray  # rows of (cell, first code, last code)
NO_NOISE_LOG_ODDS = 20.0  # the log likelihood ratio from which a column is taken to lack its declared noise
# The weakest differential privacy that counts as a reason for a pass: for one person, over all columns and rows.
MAX_EPSILON, MAX_DELTA = 10, 1e-6


class PrivacyLoss(NamedTuple):
    epsilon: float
    delta: float


@dataclass(frozen=True, eq=False)
class ParsedRelease:
    """A release's cells in two readings. Declared noise and shifts may be absent, so the attacks try both."""

    published: Published
    literal: Sequence[ReleasedCells]  # each cell at face value; a column that the release lacks is all `*`
    declared: Sequence[ReleasedCells]  # each cell as the result of what the policy declares
    known: list[int]  # the columns that the attacker knows about each target
    unnoised: Sequence[str] = ()  # the columns that plainly lack the noise that the policy gives them
    pseudonyms: np.ndarray | None = None  # of each row, numbered from 0
    unexplained: Sequence[str] = ()  # the columns that could not be examined
    spent: PrivacyLoss | None = None  # a person's ε and δ, if a matching manifest gives them
    # What the count has found:
    repeats: int = 1  # how many times each true row was written
    restored: Mapping[int, ReleasedCells] = field(default_factory=dict)  # the columns whose ranks are true

    @classmethod
    def exact(cls, population: Population, table: np.ndarray) -> "ParsedRelease":
        """The release that shows a `table` of codes as it is."""
        cells = [ReleasedCells.exact(column, codes) for column, codes in zip(population.columns, table.T, strict=True)]
        return cls(Published({}, len(table), population.policy, {}), cells, cells, population.known_with([]))

    @property
    def rows(self) -> int:
        return self.published.rows

    @property
    def is_synthetic(self) -> bool:
        return self.published.verified_manifest.get("kind") == "synth"

    @property
    def is_private(self) -> bool:
        """Whether SP-SV made this very release with differential privacy, at an ε and δ that the audit accepts."""
        return self.spent is not None and self.spent.epsilon <= MAX_EPSILON and self.spent.delta <= MAX_DELTA

    def is_noised(self, position: int) -> bool:
        return isinstance(self.declared[position], NoisedCells)

    @cached_property
    def filled(self) -> np.ndarray:
        """A record for each row, as someone with nothing but the release would fill it in."""
        table, rng = np.empty((self.rows, len(self.literal)), CODE, order="F"), np.random.default_rng(0)
        for position, cells in enumerate(self.literal):
            table[:, position] = cells.guess(rng)
        return table

    @cached_property
    def readings(self) -> dict[str, tuple[list[ReleasedCells], ReleasedClasses]]:
        """The known columns under each reading that the sampled attacks try, and their classes."""
        readings = {"": [self.literal[i] for i in self.known]}
        if any(i in self.restored for i in self.known):
            readings["by rank"] = [self.restored.get(i, self.literal[i]) for i in self.known]
        if any(self.literal[i] is not self.declared[i] for i in self.known):
            readings["allowing for noise"] = [self.declared[i] for i in self.known]
            if self.is_private:  # the noise is known to be there, so taking cells literally can only do worse
                del readings[""]
        return {name: (columns, ReleasedClasses.of(columns, self.rows)) for name, columns in readings.items()}


def read_release(published: Published, population: Population) -> ParsedRelease:
    # 1. Read each cell at face value.
    literal, not_understood = [], []
    for position, column in enumerate(population.columns):
        if column not in published:
            literal.append(ReleasedCells.blank(column, published.rows))
            continue
        cells, is_understood = read_column(published[column], population, position)
        literal.append(cells)
        if not is_understood:
            not_understood.append(column.name)

    # 2. Read it again as the result of its declared noise or shift. Only a verified release is trusted to have noise.
    epsilons, declared, unnoised = _epsilons(published, literal), [], []
    for cells, truth in zip(literal, population.original.rows.T, strict=True):
        own_epsilons = epsilons.get(cells.column.name, ()) if cells.column in published else ()
        column = replace(cells.column, epsilons=own_epsilons)
        noised = _noised(replace(cells, column=column), literal, population.policy)
        if noised and not published.is_verified and _lacks_noise(cells, noised, truth):
            noised = None
        if column.epsilons and noised is None:
            unnoised.append(column.name)
        declared.append(noised or cells.widened(_max_error(cells, truth, published)))

    # 3. Any column that could not be read keeps the release from passing, because it could hold anything.
    examined = {column.name for column in (*population.columns, *population.policy.columns)}
    unexamined = [name for name in published.texts if name not in examined and name not in published.numbering_columns]
    return ParsedRelease(
        published,
        literal,
        declared,
        known=population.known_with([i for i, cells in enumerate(declared) if isinstance(cells, NoisedCells)]),
        unnoised=unnoised,
        pseudonyms=_pseudonyms(published, population.policy),
        unexplained=list(dict.fromkeys([*published.unexplained, *unexamined, *not_understood])),
        spent=None if unnoised else _spent(published, population),
    )


def _spent(published: Published, population: Population) -> PrivacyLoss | None:
    """All that the release costs one person: with the choice of its domains, and with the releases that it follows."""
    manifest = published.verified_manifest
    if manifest.get("kind") not in ("release", "synth") or not manifest.get("epsilon"):
        return None
    if manifest["kind"] == "synth":  # its domains are paid for out of its own ε and δ
        epsilon, delta = manifest["epsilon"], manifest["delta"]
    elif total := manifest.get("running_total"):
        epsilon, delta = total["epsilon"] + total["domain_epsilon"], total["domain_delta"]
    else:
        domains = manifest.get("domains", {})
        epsilon, delta = manifest["epsilon"] + domains.get("epsilon", 0), domains.get("delta", 0)
    # A release that was made without the id took each row for a person, so someone with m rows got m times the ε.
    rows = 1 if Policy.load(manifest).id else population.max_rows_per_person
    return PrivacyLoss(epsilon * rows, delta * rows)


def _pseudonyms(published: Published, policy: Policy) -> np.ndarray | None:
    if policy.id is None or policy.id not in published or len(published[policy.id].dictionary) < 2:
        return None
    return renumber(arrays.to_numpy(published[policy.id].indices).astype(np.int64))


def _epsilons(published: Published, columns: Sequence[ReleasedCells]) -> dict[str, tuple[float, ...]]:
    """The noise that the release is said to have: by its manifest, or else by the policy.

    One policy serves `release` and `kanon`, so ranges or sets where it asks for noise mean that none was added.
    """
    if published.manifest:
        return {
            name: tuple(level["declared_epsilon"] for level in entry.get("levels", {"": entry}).values())
            for name, entry in published.manifest.get("columns", {}).items()
            if "declared_epsilon" in entry
        }
    if any(cells.column.epsilons and cells.column in published and cells.is_generalised.any() for cells in columns):
        return {}
    return {cells.column.name: cells.column.epsilons for cells in columns}


def read_column(texts: pa.DictionaryArray, population: Population, position: int) -> tuple[ReleasedCells, bool]:
    """Parse a column. Each cell is tried as a treatment's label, then in release notation, then as an input value.

    Also says whether the column was understood. It is not if its cells hold text that is no value of it.
    """
    column, distinct = population.columns[position], texts.dictionary
    of_rows = arrays.to_numpy(texts.indices)
    runs = _as_labels(distinct, population, position)
    if len(runs) and np.isin(of_rows, runs[:, 0]).mean() < 0.5:
        runs = runs[:0]  # the treatment was not applied, and a few cells agree by chance
    for read in (_in_notation, _as_input):
        unread = np.flatnonzero(np.bincount(runs[:, 0], minlength=len(distinct)) == 0)
        if len(unread):
            found = read(distinct.take(unread), column, population)
            runs = np.concatenate([runs, np.column_stack([unread[found[:, 0]], found[:, 1:]])])
    cells = _cells(column, of_rows, runs)
    if not isinstance(column.domain, Categories) or column.domain.other is None or not len(unread):
        return cells, True
    # Any text at all is read as the column's `other` category, so those "stray" cells need a closer look.
    other = column.domain.values.index(column.domain.other) if column.domain.other else missing_code(column)
    is_stray = np.isin(of_rows, unread) & (cells.first == other)[cells.of_rows]
    if 2 * is_stray.sum() > np.sum(~cells.is_suppressed & arrays.is_valid(distinct)[of_rows]):
        return cells, False
    vocabulary = population.vocabularies.get(position)
    return cells, vocabulary is None or not _has_foreign_text(distinct, of_rows[is_stray], len(of_rows), vocabulary)


def _has_foreign_text(distinct: pa.Array, strays: np.ndarray, rows: int, vocabulary: pa.StructArray) -> bool:
    """Whether a few cells hold text that the original lacks, such as a note with a name in it.

    Other people's rows would have new values too, about as often as the original has a value only once (Good-Turing).
    """
    counts = np.bincount(strays, minlength=len(distinct))
    # pandas writes whole numbers as 1.0 if some are missing.
    spelled = (
        pc.replace_substring_regex(pc.utf8_lower(one), r"\.0$", "") for one in (distinct, vocabulary.field("values"))
    )
    is_new = ~arrays.to_numpy(pc.is_in(*spelled))
    is_foreign = is_new & (counts > 0) & (counts < MIN_PEOPLE_TO_REPORT)
    true_counts = arrays.to_numpy(vocabulary.field("counts"))
    expected = rows * np.sum(true_counts <= 2) / true_counts.sum()
    # A short list may still gain a value or two, but not one that is longer than all its others.
    longest = pc.max(pc.utf8_length(vocabulary.field("values"))).as_py() or 0
    is_longer = arrays.to_numpy(pc.utf8_length(distinct))[is_foreign] > longest + 2
    allowance = 0 if is_longer.any() else 2
    return is_foreign.sum() > 3 * expected + 5 * math.sqrt(expected) + allowance


def _as_labels(distinct: pa.Array, population: Population, position: int) -> Runs:
    """What the labels of a truncated or fuzzy column cover, found by treating its values as `release` does."""
    column = population.columns[position]
    domain, size = column.domain, missing_code(column)
    is_listed = isinstance(domain, Categories) and not is_derived(column)
    if domain is None or column.treat not in ("truncate", "fuzzy") or is_listed:
        return np.empty((0, 3), np.int64)
    codes = np.arange(size) if size <= MAX_DICTIONARY else np.setdiff1d(population.original.rows[:, position], [size])
    if isinstance(domain, Categories):
        codes = codes[codes < size - 1]
    treated = field_for(population.policy.column(column.name), population.policy, Keys.make())
    values = block_of(pa.table({column.name: domain.decode(codes).cast(pa.string())}))
    labels = pc.dictionary_encode(pc.utf8_trim_whitespace(treated.decode(treated.encode(values)).cast(pa.string())))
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
        codes = encode_like(population.sources[0], distinct, column)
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
    return ReleasedCells(column, renumbered.astype(CODE)[of_rows], coverage)


def _max_error(cells: ReleasedCells, truth: np.ndarray, published: Published) -> int:
    """How many steps a true value may lie from its cell, if the column is shifted or holds the means of classes."""
    column = cells.column
    if column.treat == "shift":
        return column.days or 0
    if published.manifest.get("recoding") != "means" or column.role != "quasi" or not column.is_ordered:
        return 0
    # The means lack exactly the variance v within classes. A uniform spread with that variance reaches sqrt(3v).
    filled = [codes[codes < missing_code(column)] for codes in (truth, cells.first[cells.of_rows])]
    return math.ceil(math.sqrt(3 * max(filled[0].var() - filled[1].var(), 0))) if all(map(len, filled)) else 0


def _noised(cells: ReleasedCells, columns: Sequence[ReleasedCells], policy: Policy) -> NoisedCells | None:
    """`cells` as the output of their column's noise; None if it has none, or could not have given these cells."""
    column = cells.column
    if not column.epsilons or cells.is_generalised.any() or missing_code(column) > MAX_CODES:
        return None
    mechanisms = [mechanism_for(column, level) for level in range(len(column.epsilons))]
    if cells.first.max() >= mechanisms[0].outcomes:
        return None
    level_column = next((other for other in columns if other.column.name == policy.epsilon_by), None)
    if level_column is None:
        return NoisedCells(column, cells.of_rows, cells.coverage, mechanisms, np.zeros(len(cells.first), np.int64))
    levels = np.minimum(level_column.first[level_column.of_rows], len(mechanisms) - 1)
    pairs, of_rows = np.unique(cells.first[cells.of_rows] * len(mechanisms) + levels, return_inverse=True)
    shown, level_of_cells = np.divmod(pairs, len(mechanisms))
    return NoisedCells(column, of_rows, points(shown, column), mechanisms, level_of_cells)


def _lacks_noise(cells: ReleasedCells, noised: NoisedCells, truth: np.ndarray) -> bool:
    """Whether the cells are far likelier as true values than as the output of the noise."""
    truth = np.sort(truth)
    as_true = (1 - CELL_ERROR_RATE) * cells.count_covered(truth) / len(truth) + CELL_ERROR_RATE / cells.coverage.codes
    return np.log(as_true)[cells.of_rows].sum() - np.log(noised.chance(truth))[noised.of_rows].sum() > NO_NOISE_LOG_ODDS
