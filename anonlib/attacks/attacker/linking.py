"""Linking: for each target, the released rows that best match what the attacker knows of them.

Every target is compared with every class of the release, because a target's own row may be any of them. A class's odds
are the product of its cells' likelihood ratios. Arrays are [class, target], so that looking up a class copies a row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib.attacks.tables.cells import Likelihoods, ReleasedCells
from anonlib.attacks.tables.records import row_hashes
from anonlib.util.ragged import examples, order_of, renumber, tuple_numbers
from anonlib.util.threads import in_parallel

BATCH_TARGETS = 96
CHUNK_ODDS = 1 << 18  # stays in the processor's cache
TABLE_ODDS = 1 << 24  # for one batch of targets
ROOM = 35.0  # in log odds: float32 holds twice this either way, and a sum of many such numbers

Odds = Callable[[np.ndarray], np.ndarray]  # from some positions to their odds, positions by targets


@dataclass(frozen=True)
class ReleasedClasses:
    """The groups of rows that look the same in some columns."""

    of_rows: np.ndarray
    example: np.ndarray  # one row of each
    sizes: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[ReleasedCells]) -> "ReleasedClasses":
        of_rows = renumber(row_hashes(np.array([cells.of_rows for cells in columns]).T) >> np.uint64(1))
        return cls(of_rows, examples(of_rows), np.bincount(of_rows))


@dataclass(frozen=True)
class Links:
    """One entry for each target."""

    best: np.ndarray  # the class that matches best
    confidence: np.ndarray  # the chance that one row of it is the target's, if any row is
    presence: np.ndarray  # the log likelihood ratio of the target being in the release


def cost(columns: Sequence[ReleasedCells], classes: ReleasedClasses) -> int:
    """About how many additions it takes to link one target."""
    many_cells = sum(cells.coverage.cells for cells in columns if cells.coverage.cells > 1000)
    return len(classes.sizes) * (len(columns) + 8) + 40 * many_cells


def link(
    targets: np.ndarray, columns: Sequence[ReleasedCells], priors: Sequence[np.ndarray], classes: ReleasedClasses
) -> Links:
    """Link each target, a row with one code for each of `columns`, to its likeliest class."""
    _, example, inverse = np.unique(row_hashes(targets), return_index=True, return_inverse=True)
    bundles = _bundles(columns, priors, classes)
    order = order_of(max(bundles, key=lambda bundle: bundle.entries).of_classes)  # the largest table is read in order
    bundles = [replace(bundle, of_classes=bundle.of_classes[order]) for bundle in bundles]
    tabulated = sum(bundle.entries for bundle in bundles if bundle.is_tabulated)
    step = min(BATCH_TARGETS, max(16, TABLE_ODDS // max(tabulated, 1)))
    batches = np.array_split(targets[example], -(-len(example) // step))
    with threadpool_limits(1, "blas"):  # the batches already keep every core busy
        parts = list(in_parallel(partial(_search, bundles, classes.sizes[order].astype(np.float32)), batches))
    best, top, total = (np.concatenate(column)[inverse] for column in zip(*parts, strict=True))
    return Links(order[best], np.exp(top - total), total - math.log(len(classes.of_rows)))


@dataclass(frozen=True)
class _Bundle:
    """Columns whose cells occur in few combinations ("entries"), so that each entry's odds are computed only once."""

    of_classes: np.ndarray  # the entry of each class
    entries: int
    columns: list[tuple[int, Likelihoods, np.ndarray]]  # position, evidence, and the cell of each entry

    @property
    def reach(self) -> float:
        return sum(evidence.reach for _, evidence, _ in self.columns)

    @property
    def is_tabulated(self) -> bool:
        return 2 * self.entries <= len(self.of_classes)

    def joined(self, other: "_Bundle") -> "_Bundle":
        of_classes = tuple_numbers([self.of_classes, other.of_classes])
        shown = examples(of_classes)
        columns = [
            (position, evidence, cells[bundle.of_classes[shown]])
            for bundle in (self, other)
            for position, evidence, cells in bundle.columns
        ]
        return _Bundle(of_classes, len(shown), columns)

    def odds(self, targets: np.ndarray) -> Odds:
        """The odds of its entries."""
        factors: list[Odds] = [
            partial(evidence.of, codes=targets[:, position]) for position, evidence, _ in self.columns
        ]
        if len(factors) > 1:
            counts = (evidence.cells for _, evidence, _ in self.columns)
            factors = [_table(factor, count, len(targets)) for factor, count in zip(factors, counts, strict=True)]

        def product(entries: np.ndarray) -> np.ndarray:
            odds, *others = (factor(cells[entries]) for factor, (*_, cells) in zip(factors, self.columns, strict=True))
            for other in others:
                odds *= other
            return odds

        return _table(product, self.entries, len(targets)) if self.is_tabulated else product


def _bundles(columns: Sequence[ReleasedCells], priors: Sequence[np.ndarray], classes: ReleasedClasses) -> list[_Bundle]:
    """Bundle the columns greedily, widest first. One joins a recent bundle if that leaves entries <= classes / 8."""
    bundles: list[_Bundle] = []
    for position in sorted(range(len(columns)), key=lambda position: -columns[position].coverage.cells):
        cells, evidence = columns[position], Likelihoods(columns[position], priors[position])
        alone = _Bundle(
            cells.of_rows[classes.example], evidence.cells, [(position, evidence, np.arange(evidence.cells))]
        )
        for place in range(max(0, len(bundles) - 3), len(bundles)):
            if bundles[place].reach + alone.reach <= ROOM:
                both = bundles[place].joined(alone)
                if 8 * both.entries <= len(classes.sizes):
                    bundles[place] = both
                    break
        else:
            bundles.append(alone)
    return bundles


def _table(odds: Odds, count: int, targets: int) -> Odds:
    table = np.empty((count, targets), np.float32)
    for chunk in _chunks(count, targets):
        table[chunk] = odds(np.arange(chunk.start, chunk.stop))
    return lambda positions: table.take(positions, axis=0)


def _chunks(count: int, targets: int) -> list[slice]:
    step = CHUNK_ODDS // targets
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _search(bundles: Sequence[_Bundle], sizes: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each target: the best class, the log of its odds, and the log of the odds of all rows together."""
    factors = [bundle.odds(targets) for bundle in bundles]
    reaches = [bundle.reach for bundle in bundles]
    best, (top, total) = np.zeros(len(targets), np.intp), np.full((2, len(targets)), -np.inf)
    for chunk in _chunks(len(sizes), len(targets)):
        odds, reach, scale = factors[0](bundles[0].of_classes[chunk]), reaches[0], np.zeros(len(targets))
        for bundle, factor, further in zip(bundles[1:], factors[1:], reaches[1:], strict=True):
            if reach + further > 2 * ROOM:  # rescale for float32: divide by the best odds, and floor at exp(-ROOM)
                leader = odds.max(axis=0)
                odds /= leader
                odds.clip(math.exp(-ROOM), 1, out=odds)
                reach, scale = ROOM, scale + np.log(leader, dtype=float)
            odds *= factor(bundle.of_classes[chunk])
            reach += further
        found = scale + np.log(odds.max(axis=0), dtype=float)
        if len(better := np.flatnonzero(found > top)):
            best[better], top[better] = chunk.start + odds[:, better].argmax(axis=0), found[better]
        total = np.logaddexp(total, scale + np.log(sizes[chunk] @ odds, dtype=float))
    return best, top, total
