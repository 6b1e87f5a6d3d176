"""What the order of the released rows gives away.

A release often keeps the order of its original, or is sorted by something that it no longer shows. So within each
class, the attacker sorts the people who fit it by some key, and gives the first of them the first row. A pseudonym that
was handed out in order does the same harm, so its rank is tried as a position too, and so is any number that was
changed in an otherwise true row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.attacks.counting.join import Clue, Join
from anonlib.attacks.counting.truth import Truth
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.population import Population
from anonlib.attacks.tables.published import header_columns
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.io.readers import Block, block_of, map_blocks
from anonlib.policy import Categories, Column, Grid
from anonlib.util import arrays
from anonlib.util.ragged import firsts, order_of, place_in_run, renumber

MAX_COMPARISONS = 2_000_000  # in finding the people of a sample of classes
MAX_PAIRS = 100_000  # of a class and a person; further classes are left out
MAX_CHANGED_COLUMNS = 4  # that are tried as positions
MIN_LEAK_Z = 6.0  # standard errors, which is a chance of 1e-9 for each order that is tried
MIN_PARSED_SHARE = 0.9  # of a column's cells that must be numbers or dates, for it to be ordered as such
PARSING_SAMPLE = 1000  # cells that show cheaply whether a column is worth parsing


class _Pairing(NamedTuple):
    """Released rows in the order of one position, to be paired with the people of their classes."""

    position: str | None  # as in `Leak`
    cells: dict[int, np.ndarray]  # for each column that is tested, the cell of each of those rows
    partners: list[np.ndarray]  # from `_partners`


class Leak(NamedTuple):
    share: float  # of the rows, which the order gives to their own person
    position: str | None  # the column whose rank does that; None for the order of the rows
    key: str | None  # the column that they follow; None for the order of the original's rows


def leak(release: ParsedRelease, population: Population, truth: Truth, true: Sequence[Clue]) -> Leak | None:
    """The order that best predicts the unknown columns within the classes of the `true` ones, if any clearly does."""
    join = truth.join([clue for clue in true if truth.is_known(clue)])
    unknown = [i for i in range(len(population.columns)) if i not in truth.known]
    changed = [i for i in unknown if true and i not in {clue.position for clue in true}]
    class_of_people, people = _people_of_classes(join)
    sampled = np.flatnonzero(np.isin(join.classes.of_rows, class_of_people))

    # 1. Order each class's released rows by each possible position.
    pairings = []
    for name, position in _positions(release, changed):
        rows = sampled[np.lexsort((position[sampled], join.classes.of_rows[sampled]))]
        classes = join.classes.of_rows[rows]
        # A release that is sorted by its own cells says nothing by that order which the cells do not.
        tested = [i for i in unknown if population.columns[i].name != name]
        tested = [i for i in tested if not _is_sorted(release.literal[i], rows, classes)]
        if tested:
            cells = {i: release.literal[i].of_rows[rows] for i in tested}
            pairings.append(_Pairing(name, cells, _partners(classes, class_of_people)))
    if not pairings:
        return None

    # 2. Order each class's people by each possible key, both ways, and see whether rows and people then agree.
    found = []
    tested_codes = {i: population.original.rows[:, i][people] for pairing in pairings for i in pairing.cells}
    for key, values in _keys(population, people):
        ranks = _dense_ranks(values)
        for direction in (ranks, ranks.max() - ranks):
            order = order_of(class_of_people * len(ranks) + direction)
            ordered_codes = {i: codes[order] for i, codes in tested_codes.items()}
            for pairing in pairings:
                if (share := _share_given_away(release, pairing, ordered_codes)) is not None:
                    found.append(Leak(share, pairing.position, key))
    return max(found, key=lambda one: one.share, default=None)


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iu":  # codes and row numbers, which are never negative, have a faster way
        return renumber(values.astype(np.int64))
    return np.unique(values, return_inverse=True)[1]


def _people_of_classes(join: Join) -> tuple[np.ndarray, np.ndarray]:
    """For a random sample of the classes with several rows: each class and a row of the original that fits it."""
    classes, rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    sample = np.random.default_rng(0).permutation(np.flatnonzero(join.classes.sizes > 1))
    for pairs in join.pairs(sample, MAX_COMPARISONS):
        classes.append(pairs.classes[pairs.owner])
        rows.append(pairs.rows)
        if sum(map(len, rows)) > MAX_PAIRS:
            break
    order = np.lexsort((np.concatenate(rows), np.concatenate(classes)))
    return np.concatenate(classes)[order], np.concatenate(rows)[order]


def _partners(class_of_rows: np.ndarray, class_of_people: np.ndarray) -> list[np.ndarray]:
    """For each row, the place of the person at the same rank in its class, and of two who stand a little way off.

    Those two are the baseline. They share any trend between the key and the other columns, but not the row.
    """
    start, stop = np.searchsorted(class_of_people, [class_of_rows, class_of_rows + 1])
    rows, people = np.bincount(class_of_rows)[class_of_rows], stop - start
    rank = ((place_in_run(firsts(class_of_rows)) + 0.5) * people / rows).astype(np.int64)
    # Rows that were left out make ranks drift by about the square root of their number.
    step = np.minimum(np.ceil(2 * np.sqrt(people)).astype(np.int64), people // 2)
    return [start + (rank + sign * step) % people for sign in (0, -1, 1)]


def _share_given_away(release: ParsedRelease, pairing: _Pairing, codes: dict[int, np.ndarray]) -> float | None:
    """The share of rows that a pairing gives to their own person, or None if it does no better than chance.

    `codes` holds the people's true values in each tested column, in the order of one key.
    """

    def agreeing_cells(partners: np.ndarray) -> np.ndarray:
        """For each row, how many of its tested cells are true of its partner."""
        total = np.zeros(len(partners), np.int32)
        for i, cells in pairing.cells.items():
            total += release.literal[i].fits(cells, codes[i][partners])
        return total

    own, before, after = map(agreeing_cells, pairing.partners)
    # Both figures are in half cells, so that they are integers.
    baseline = before + after
    gain = 2 * own - baseline
    total_gain = int(gain.sum(dtype=np.int64))
    if total_gain <= MIN_LEAK_Z * np.sqrt(np.square(gain).sum(dtype=np.int64)):
        return None
    return total_gain / (2 * len(pairing.cells) * len(gain) - int(baseline.sum(dtype=np.int64)))


def _is_sorted(cells: ReleasedCells, rows: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each class has its rows in the order of this column's values, or of their spelling."""
    codes, is_same_class = cells.first[cells.of_rows[rows]], classes[1:] == classes[:-1]
    orders = [codes]
    if isinstance(domain := cells.column.domain, Categories):
        orders.append(np.append(arrays.to_numpy(pc.rank(arrays.texts(domain.values))), 0).astype(np.int64)[codes])
    steps = [np.sign(np.diff(order))[is_same_class] for order in orders]
    return any(min(np.sum(one > 0), np.sum(one < 0)) <= 0.01 * np.count_nonzero(one) for one in steps)


def _positions(release: ParsedRelease, changed: Sequence[int]) -> Iterator[tuple[str | None, np.ndarray]]:
    """The order of the rows, and that of each column whose values are not accounted for."""
    yield None, np.arange(release.rows)
    published = release.published
    for name in dict.fromkeys([*published.unverified_pseudonyms, *published.unexplained]):
        if name in published.texts:
            texts = published.texts[name].dictionary_decode()
            yield from ((name, ranks) for ranks in _ranks(block_of(pa.table({name: texts})), Column(name)))
    last_digits = 10 ** len(str(release.rows - 1))  # enough to number every row
    for cells in [release.literal[i] for i in changed][:MAX_CHANGED_COLUMNS]:
        if isinstance(grid := cells.column.domain, Grid):
            numbers = grid.units(cells.first[cells.of_rows])
            yield from ((cells.column.name, position) for position in (numbers, numbers % last_digits))


def _keys(population: Population, rows: np.ndarray) -> Iterator[tuple[str | None, np.ndarray]]:
    """What the rows may have been sorted by: their place in the original, or any column that is not sensitive."""
    original = population.original
    input_rows = rows if original.input_rows is None else original.input_rows[rows]
    yield None, input_rows
    for i, column in enumerate(population.columns):
        if column.role != "sensitive":
            yield column.name, original.rows[rows, i]
    read = {column.name for column in population.columns}
    unread = [one for one in header_columns(population.sources[0], population.policy) if one.name not in read]
    wanted, places = np.unique(input_rows, return_inverse=True)
    parts, start = [], 0
    for block in map_blocks(lambda block: block, population.sources, unread) if unread else ():
        own = arrays.to_arrow(wanted[(start <= wanted) & (wanted < start + len(block))] - start)
        parts.append(pa.table({column.name: encoding.text(block, column).take(own) for column in unread}))
        start += len(block)
    for column in unread:
        block = population.sources[0].numbered(pa.concat_tables(parts).select([column.name]), 0)
        yield from ((column.name, ranks[places]) for ranks in _ranks(block, Column(column.name)))


def _ranks(block: Block, column: Column) -> Iterator[np.ndarray]:
    """A column's order as text and, if its cells are numbers or dates or hold one number each, as those."""
    texts = encoding.text(block, column)
    yield arrays.to_numpy(pc.rank(texts, tiebreaker="dense"))
    digits = block_of(pa.table({column.name: pc.replace_substring_regex(texts, r"^\D+", "")}))
    for cells, as_dates in ((block, False), (block, True), (digits, False)):
        # Parsing millions of cells that all fail is slow, so a sample goes first.
        sample = arrays.to_arrow(np.arange(0, len(cells), 1 + len(cells) // PARSING_SAMPLE))
        sampled = encoding.attempt(replace(cells, table=cells.table.take(sample)), column, as_dates).values
        if not np.isfinite(sampled).any():
            continue
        values = encoding.attempt(cells, column, as_dates).values
        if np.isfinite(values).mean() > MIN_PARSED_SHARE:
            yield values
            return
