"""Linking: for each target, the class of released rows that best matches what the attacker knows of them.

Every target is compared with every class, because a target's own row may be in any of them. A class's odds are the
product of its cells' likelihood ratios (naive Bayes), so their logarithms are added. For speed, they are added as
16-bit integers where that is precise enough. Arrays are [class, target], so that looking up a class copies one row.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib.attacks.tables.cells import Likelihoods, ReleasedCells, ReleasedClasses
from anonlib.attacks.tables.codes import row_hashes
from anonlib.util.ragged import examples, order_of, tuple_numbers
from anonlib.util.threads import in_parallel

BATCH_TARGETS = 192
CHUNK_ODDS = 1 << 17  # pairs of a class and a target that are summed at once, so that they stay in the cache
TABLE_ODDS = 1 << 24  # the most pairs of a cell and a target that one batch of targets holds
MAX_ENTRIES = 2048  # of a bundle, so that its table stays in the cache too
INT16_RANGE = 15_000  # sums of log odds are scaled to this, so that the difference of two also fits in 16 bits
MAX_UNIT = 0.02  # of log odds. If integers would need a coarser unit, floats are used
MIN_LOG_ODDS = -60.0  # relative to the best class. Lower ones would give subnormal floats, which are slow
MAX_UNIT_WITHOUT_FLOOR = -MIN_LOG_ODDS / 32_768  # with a smaller unit, no 16-bit integer is below `MIN_LOG_ODDS`
MIN_CHUNKS_TO_SAMPLE, STRIDE = 400, 8  # from so many chunks of classes on, only every 8th is always summed
MIN_NOTABLE_SHARE = 0.003  # a class with this share of the odds so far is summed in any chunk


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
    evidence = [Likelihoods(cells, prior) for cells, prior in zip(columns, priors, strict=True)]
    bundles = _bundles(columns, classes)
    order = order_of(bundles[0].of_classes)  # the largest table is read in order
    bundles = [replace(bundle, of_classes=bundle.of_classes[order]) for bundle in bundles]
    step = min(BATCH_TARGETS, max(16, TABLE_ODDS // sum(one.cells for one in evidence)))
    batches = np.array_split(targets[example], -(-len(example) // step))
    with threadpool_limits(1, "blas"):  # the batches already keep every core busy
        parts = list(in_parallel(partial(_search, evidence, bundles, classes.sizes[order].astype(np.float32)), batches))
    best, top, total = (np.concatenate(column)[inverse] for column in zip(*parts, strict=True))
    return Links(order[best], np.exp(top - total), total - math.log(len(classes.of_rows)))


@dataclass(frozen=True)
class _Bundle:
    """Columns whose cells occur in few combinations ("entries"), so that each entry's odds are computed only once."""

    of_classes: np.ndarray  # the entry of each class
    entries: int
    columns: list[tuple[int, np.ndarray]]  # position, and the cell of each entry

    def joined(self, other: "_Bundle") -> "_Bundle":
        of_classes = tuple_numbers([self.of_classes, other.of_classes])
        shown = examples(of_classes)
        columns = [
            (position, cells[bundle.of_classes[shown]])
            for bundle in (self, other)
            for position, cells in bundle.columns
        ]
        return _Bundle(of_classes, len(shown), columns)

    def table(self, logs: Sequence[np.ndarray]) -> np.ndarray:
        """[entry, target], from each column's [cell, target]."""
        if len(self.columns) == 1:
            return logs[self.columns[0][0]]
        return reduce(operator.iadd, (logs[position].take(cells, axis=0) for position, cells in self.columns))


def _bundles(columns: Sequence[ReleasedCells], classes: ReleasedClasses) -> list[_Bundle]:
    """Bundle the columns greedily, those with most cells first. Each joins the first bundle that stays small."""
    bundles: list[_Bundle] = []
    most = min(MAX_ENTRIES, len(classes.sizes) // 8)
    for position in sorted(range(len(columns)), key=lambda position: -columns[position].coverage.cells):
        cells = columns[position]
        alone = _Bundle(
            cells.of_rows[classes.example], cells.coverage.cells, [(position, np.arange(cells.coverage.cells))]
        )
        for place, bundle in enumerate(bundles):
            is_worth_trying = bundle.entries * alone.entries <= most or (
                place >= len(bundles) - 2 and bundle.entries < most
            )
            if is_worth_trying and (both := bundle.joined(alone)).entries <= most:
                bundles[place] = both
                break
        else:
            bundles.append(alone)
    return bundles


def _chunks(count: int, targets: int) -> list[slice]:
    step = CHUNK_ODDS // targets
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _log_odds(evidence: Sequence[Likelihoods], targets: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Each column's log odds as [cell, target], and the unit that they are in."""
    distinct, logs = [np.unique(codes, return_inverse=True) for codes in targets.T], []
    for one, (codes, _) in zip(evidence, distinct, strict=True):
        logs.append(np.empty((one.cells, len(codes)), np.float32))
        for chunk in _chunks(one.cells, len(codes)):
            np.log(one.of(np.arange(chunk.start, chunk.stop), codes), out=logs[-1][chunk])
    unit = max(1.0, sum(float(max(table.max(), -table.min())) for table in logs)) / INT16_RANGE
    if unit <= MAX_UNIT and len(logs) < 1000:  # each column may round up by a half
        logs = [np.rint(np.divide(table, unit, out=table), out=table).astype(np.int16) for table in logs]
    else:
        unit = 1.0
    return [table.take(inverse, axis=1) for table, (_, inverse) in zip(logs, distinct, strict=True)], unit


def _search(
    evidence: Sequence[Likelihoods], bundles: Sequence[_Bundle], sizes: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each target: the best class, the log of its odds, and the log of the odds of all rows together."""
    logs, unit = _log_odds(evidence, targets)
    tables = [bundle.table(logs) for bundle in bundles]
    best, top = np.zeros(len(targets), np.intp), np.full(len(targets), -np.inf)
    total = np.zeros(len(targets))  # relative to `top`
    chunks = _chunks(len(sizes), len(targets))
    stride = 1 if len(chunks) < MIN_CHUNKS_TO_SAMPLE else STRIDE
    for number, chunk in enumerate(chunks):
        parts = (table.take(bundle.of_classes[chunk], axis=0) for table, bundle in zip(tables, bundles, strict=True))
        sums = reduce(operator.iadd, parts)
        found = sums.max(axis=0)
        if len(better := np.flatnonzero(found > top)):
            total[better] *= np.exp((top[better] - found[better]) * unit, dtype=float)
            best[better], top[better] = chunk.start + sums[:, better].argmax(axis=0), found[better]
        # In a large release, most chunks hold no notable class. Every `stride`th chunk then stands for all of those.
        matters = np.exp((found - top) * unit) * sizes[chunk].max() >= MIN_NOTABLE_SHARE * total
        if number % stride == 0:
            total += _sum_of_odds(sums, top, unit, sizes[chunk]) * np.where(matters, 1, stride)
        elif matters.any():
            total[matters] += _sum_of_odds(sums[:, matters], top[matters], unit, sizes[chunk])
    return best, top * unit, top * unit + np.log(total)


def _sum_of_odds(sums: np.ndarray, top: np.ndarray, unit: float, sizes: np.ndarray) -> np.ndarray:
    """For each target, the odds of all rows of some classes, relative to `top`. It overwrites `sums`."""
    sums -= top.astype(sums.dtype)
    odds = np.multiply(sums, np.float32(unit), dtype=np.float32)
    return sizes @ np.exp(np.maximum(odds, MIN_LOG_ODDS, out=odds) if unit > MAX_UNIT_WITHOUT_FLOOR else odds, out=odds)
