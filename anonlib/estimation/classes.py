"""Counts and means from a k-anonymous release, whose cells are true but generalised. The bounds are certain.

A row whose cells lie wholly within a group is surely in it, and a row whose cells overlap the group may be. Those two
counts are the bounds. The point estimate shares each generalised cell among its groups in proportion to their sizes,
one column at a time. With a survey weight, each row counts as the mean weight of its class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.errors import InputError, PolicyError
from anonlib.estimation.counts import Estimates, round_by_largest_remainder
from anonlib.estimation.query import Dimension, EstimateOptions, EstimateQuery
from anonlib.estimation.run import header_of, mean_cells
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.policy import Categories, Column, Grid
from anonlib.policy.domain import SUPPRESSED
from anonlib.records import weights
from anonlib.records.notation import Coverage, members_of, read_cells
from anonlib.records.published import PublishedRelease
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.ragged import examples, spans, tuple_numbers

MAX_GROUPS = 2_000_000
MAX_PAIRS = 20_000_000  # of a released cell, or a combination of cells, and a group that it overlaps
EM_STEPS = 50
UNSEEN = "(not shown)"  # the group of the values that appear only under `*`


@dataclass
class Groups:
    """The groups of one column, and how the released cells overlap them.

    Overlap i says that `cell[i]` covers the share `part[i]` of the codes of `group[i]`. They are in order of cell.
    """

    labels: pa.Array
    cell: np.ndarray
    group: np.ndarray
    part: np.ndarray

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """For each overlap, the maximum-likelihood share of the cell's `rows` that lies in the group, found by EM."""
        sizes: np.ndarray = np.ones(len(self.labels))
        for _ in range(EM_STEPS):
            odds = self.part * (sizes[self.group] + 1e-9)
            shares = odds / np.bincount(self.cell, odds)[self.cell]
            sizes = np.bincount(self.group, shares * rows[self.cell], len(sizes))
        return shares


@dataclass
class BoundedEstimate:
    query: EstimateQuery
    groups: list[Groups]
    counts: Estimates  # over the cross-tab, flattened
    means: list[Estimates]
    weight: Column | None

    def table(self) -> pa.Table:
        places = np.indices([len(one.labels) for one in self.groups]).reshape(len(self.groups), len(self.counts.low))
        columns = [one.labels.take(arrays.to_arrow(rows)) for one, rows in zip(self.groups, places, strict=True)]
        columns += map(arrays.to_arrow, self.counts)
        for column, figures in zip(self.query.means, self.means, strict=True):
            columns += mean_cells(column, figures)
        return pa.Table.from_arrays(columns, header_of(self.query)).filter(arrays.to_arrow(self.counts.high > 0))

    def summary(self) -> str:
        rows, sure = int(self.counts.point.sum()), int(self.counts.low.sum())
        if self.weight:
            return (
                f"Estimated for a population of {rows:,}, with each row weighted by its class's mean of "
                f"{self.weight.name}. Low and high bound the figures under those weights. They do not cover how "
                "weights differ within a class, nor the survey's design."
            )
        return (
            f"Estimated from {rows:,} k-anonymous rows, of which {sure:,} lie in one group for certain. "
            "The true figures lie between low and high."
        )


def run(release: PublishedRelease, manifest: Mapping[str, Any], options: EstimateOptions) -> BoundedEstimate:
    if manifest.get("method") == "paper":
        raise PolicyError("The method paper imputes and noises cells, so they bound no count. Use the method local.")
    plain = tuple(replace(column, epsilons=()) for column in release.policy.without_noise().columns)
    query = EstimateQuery.of(replace(release.policy, columns=plain, epsilon_by=None), options)
    header_of(query)
    for column in query.columns:
        if manifest.get("recoding") == "means" and column.role == "quasi" and column.is_ordered:
            raise PolicyError(f'"{column.name}" holds the means of classes, which bound nothing. Use it as it stands.')
    for column in query.means:
        if not isinstance(column.domain, Grid):
            raise PolicyError(f'The mean of "{column.name}" needs a range in the policy of the release.')
    release.check_settings([release.policy.column(column.name) for column in query.columns])
    weight = release.policy.survey_weight
    cells, rows = _tally(release.open(), query.columns, weight)
    binned = {release.policy.column(name).name for name in options.bins or {}}
    own_labels = manifest.get("recoding") == "bands"
    groups = [
        groups_of(axis, cells[axis.column.name].dictionary, own_labels and axis.column.name not in binned)
        for axis in query.axes
    ]
    size = int(np.prod([len(one.labels) for one in groups], dtype=float))
    if size > MAX_GROUPS:
        raise _too_many_groups()
    codes = {name: arrays.to_numpy(column.indices) for name, column in cells.items()}
    combination, group, share, is_sure = _pair_up(rows, groups, [codes[axis.column.name] for axis in query.axes])
    rows = rows[combination]

    low, high = (np.bincount(group, counted, size).round(6) for counted in (rows * is_sure, rows))
    point = round_by_largest_remainder(np.bincount(group, share, size))
    counts = Estimates(point, np.floor(low).astype(int), np.ceil(high).astype(int))
    means = []
    for column in query.means:
        ends = _ends(column, cells[column.name].dictionary)[:, codes[column.name][combination]]
        means.append(_mean(ends, group, rows, share, is_sure, size))
    return BoundedEstimate(query, groups, counts, means, weight)


def _pair_up(
    rows: np.ndarray, groups: Sequence[Groups], cells: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Pair each combination of released cells with each group of the cross-tab that it overlaps.

    `rows` counts the rows of each combination, and `cells` gives its cell in each column. For each pair, this returns
    the combination, the group, the estimated rows in that group, and whether it is the combination's only group.
    """
    combination, group = np.arange(len(rows)), np.zeros(len(rows), int)
    share, is_sure = rows * 1.0, np.ones(len(rows), bool)
    for of_column, cell in zip(groups, cells, strict=True):
        overlaps = np.bincount(of_column.cell)  # how many groups each cell overlaps
        first_overlap = np.cumsum(overlaps) - overlaps
        if overlaps[cell[combination]].sum() > MAX_PAIRS:
            raise _too_many_groups()
        # Each pair so far becomes one pair for each group that its cell overlaps in this column.
        overlap, parent = spans(first_overlap[cell[combination]], overlaps[cell[combination]])
        combination = combination[parent]
        group = group[parent] * len(of_column.labels) + of_column.group[overlap]
        share = share[parent] * of_column.shares(np.bincount(cell, rows))[overlap]
        is_sure = is_sure[parent] & (overlaps[cell[combination]] == 1)
    return combination, group, share, is_sure


def _too_many_groups() -> PolicyError:
    return PolicyError(f"That is too many groups. Name fewer columns, or give a wider {Argument('bins')}.")


def _tally(
    sources: Sequence[Source], columns: Sequence[Column], weight: Column | None
) -> tuple[dict[str, pa.DictionaryArray], np.ndarray]:
    """The distinct combinations of cells, and the rows that have each, or the sum of their weights."""

    def added(texts: Sequence[pa.Array], rows: np.ndarray) -> tuple[list[pa.Array], np.ndarray]:
        same = tuple_numbers([arrays.to_numpy(pc.dictionary_encode(one, "encode").indices) for one in texts])
        return [one.take(arrays.to_arrow(examples(same))) for one in texts], np.bincount(same, rows)

    def of_block(block: Block) -> tuple[list[pa.Array], np.ndarray]:
        rows = weights.read(block, weight) if weight else np.ones(len(block))
        return added([encoding.text(block, replace(column, domain=None)) for column in columns], rows)

    parts = [part for part in map_blocks(of_block, sources, [*columns, *filter(None, [weight])]) if len(part[1])]
    if not parts:
        raise InputError("The release has no rows, so there is nothing to estimate.")
    joined = [pa.concat_arrays(texts) for texts in zip(*(part[0] for part in parts), strict=True)]
    texts, rows = added(joined, np.concatenate([part[1] for part in parts]))
    return {c.name: pc.dictionary_encode(one, "encode") for c, one in zip(columns, texts, strict=True)}, rows


def _ends(column: Column, cells: pa.Array) -> np.ndarray:
    """Three rows: each cell's least and greatest number, or NaN if it is empty; and 1 if it cannot be missing."""
    assert isinstance(grid := column.domain, Grid)
    covered = coverage_of(cells, column)
    filled = covered.first < grid.size
    low, high = np.full((2, len(cells)), np.nan)
    np.fmin.at(low, covered.cell[filled], grid.numbers(covered.first[filled]))
    np.fmax.at(high, covered.cell[filled], grid.numbers(np.minimum(covered.last[filled], grid.size - 1)))
    return np.array([low, high, covered.total(covered.last == grid.size) == 0])


def _mean(
    ends: np.ndarray, group: np.ndarray, rows: np.ndarray, share: np.ndarray, sure: np.ndarray, size: int
) -> Estimates:
    """Each group's mean of the cells' midpoints, and the least and the greatest mean that the cells allow."""
    filled = ~np.isnan(ends[0])
    (low, high, is_filled), group, rows = ends[:, filled], group[filled], rows[filled]
    sure = sure[filled] & (is_filled > 0)
    with np.errstate(invalid="ignore"):
        point = np.bincount(group, share[filled] * (low + high) / 2, size) / np.bincount(group, share[filled], size)
    return Estimates(point, _least_mean(low, group, rows, sure, size), -_least_mean(-high, group, rows, sure, size))


def _least_mean(values: np.ndarray, group: np.ndarray, rows: np.ndarray, sure: np.ndarray, size: int) -> np.ndarray:
    """The least mean that each group can have (Dinkelbach, 1967).

    It is the mean of the rows that are surely in the group, and of those possible rows that lie below that mean.
    """
    taken = np.ones(len(values), bool)
    while True:
        with np.errstate(invalid="ignore"):
            mean = np.bincount(group, taken * rows * values, size) / np.bincount(group, taken * rows, size)
        fewer = taken & (sure | (values <= mean[group] + 1e-12 * abs(values)))
        if (fewer == taken).all():
            return mean
        taken = fewer


def coverage_of(cells: pa.Array, column: Column) -> Coverage:
    covered = read_cells(cells, column)
    if not covered.known.all():
        raise InputError(f'Column "{column.name}" holds a cell that its policy does not explain. Use the manifest.')
    return covered


def groups_of(axis: Dimension, cells: pa.Array, own_labels: bool) -> Groups:
    """The groups of a column with these distinct `cells`. With `own_labels`, the cells are the groups."""
    column = axis.column
    if axis.is_text and column.role != "quasi":
        each = np.arange(len(cells))
        order = arrays.to_numpy(pc.array_sort_indices(cells)).astype(int)
        return Groups(cells.take(arrays.to_arrow(order)), each, np.argsort(order), np.ones(len(cells)))
    if column.treat == "generalise" and column.hierarchy and column.level:
        paths = [*column.hierarchy.labels(column.level), None]
        labels = {label: place for place, label in enumerate(dict.fromkeys(paths))}
        starts, group = np.arange(len(paths) + 1), np.array([labels[label] for label in paths])
        return _overlaps(coverage_of(cells, column), arrays.texts(list(labels)), starts, group)
    if axis.is_text:
        seen = {*members_of(cells, [])[1].to_pylist(), UNSEEN} - {"", SUPPRESSED}
        axis = Dimension.of(Column(column.name, "quasi", Categories(tuple(sorted(seen)))))
    covered = coverage_of(cells, axis.column)
    if own_labels and column.role == "quasi":
        return _as_labelled(covered, cells)
    return _overlaps(covered, axis.labels, axis.edges, np.arange(axis.groups))


def _as_labelled(covered: Coverage, cells: pa.Array) -> Groups:
    """Each released label as a group, in the order of the domain; then `UNSEEN`, and missing."""
    missing = covered.codes - 1
    is_label = (covered.sizes() < covered.codes)[covered.cell] & (covered.first < missing)
    order = np.flatnonzero(is_label)[np.argsort(covered.first[is_label])]
    cell, first, last = covered.cell[order], covered.first[order], covered.last[order]
    if (first[1:] <= last[:-1]).any():
        raise InputError("The labels of these releases overlap. Estimate one release at a time.")
    shown = cell[np.sort(np.unique(cell, return_index=True)[1])]
    place = np.zeros(len(cells), int)
    place[shown] = np.arange(len(shown))
    starts = np.unique(np.concatenate([[0, missing, missing + 1], first, last + 1]))
    group = np.full(len(starts) - 1, len(shown))
    group[np.searchsorted(starts, first)], group[-1] = place[cell], len(shown) + 1
    labels = pa.concat_arrays([cells.take(arrays.to_arrow(shown)), arrays.texts([UNSEEN, None])])
    return _overlaps(covered, labels, starts, group)


def _overlaps(covered: Coverage, labels: pa.Array, starts: np.ndarray, group: np.ndarray) -> Groups:
    """Find which groups each cell overlaps, where the codes from `starts[i]` up to the next start lie in `group[i]`."""
    first, last = (np.searchsorted(starts, end, "right") - 1 for end in (covered.first, covered.last))
    if (last - first + 1).sum() > MAX_PAIRS:
        raise _too_many_groups()
    stretch, run = spans(first, last - first + 1)
    codes = np.minimum(covered.last[run] + 1, starts[stretch + 1]) - np.maximum(covered.first[run], starts[stretch])
    pairs, pair = np.unique(covered.cell[run] * len(labels) + group[stretch], return_inverse=True)
    cell, touched = np.divmod(pairs, len(labels))
    return Groups(labels, cell, touched, np.bincount(pair, codes) / np.bincount(group, np.diff(starts))[touched])
