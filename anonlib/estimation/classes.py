"""Counts and means from a k-anonymous release, whose cells are true but vague. The bounds are certain.

A row whose cells lie wholly in a group is surely in it, and one whose cells touch the group may be. The estimate shares
each vague cell among its groups in proportion to their sizes, one column at a time. With a survey weight, each row
counts as the mean weight of its class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.errors import InputError, PolicyError
from anonlib.estimation.counts import Estimates
from anonlib.estimation.groups import Groups, coverage_of, groups_of
from anonlib.estimation.query import EstimateQuery, Widths
from anonlib.estimation.run import header_of, mean_cells
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.policy import Column, Grid, Names
from anonlib.records import weights
from anonlib.records.published import PublishedRelease
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.ragged import examples, spans, tuple_numbers

MOST_GROUPS, MOST_SHARES = 2_000_000, 20_000_000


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


def run(
    release: PublishedRelease, manifest: Mapping[str, Any], by: Names, mean: Names, widths: Widths | None
) -> BoundedEstimate:
    if manifest.get("method") == "paper":
        raise PolicyError("The method paper imputes and noises cells, so they bound no count. Use the method local.")
    plain = tuple(replace(column, epsilons=()) for column in release.policy.without_noise().columns)
    query = EstimateQuery.of(replace(release.policy, columns=plain, epsilon_by=None), by, mean, widths)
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
    binned = {release.policy.column(name).name for name in widths or {}}
    own_labels = manifest.get("recoding") == "bands"
    groups = [
        groups_of(axis, cells[axis.column.name].dictionary, own_labels and axis.column.name not in binned)
        for axis in query.axes
    ]
    size = int(np.prod([len(one.labels) for one in groups], dtype=float))
    row, group, share, sure = np.arange(len(rows)), np.zeros(len(rows), int), rows * 1.0, np.ones(len(rows), bool)
    for axis, one in zip(query.axes, groups, strict=True):
        cell = arrays.to_numpy(cells[axis.column.name].indices)
        touched = np.bincount(one.cell)
        if size > MOST_GROUPS or touched[cell[row]].sum() > MOST_SHARES:
            raise PolicyError(f"That is too many groups. Name fewer columns, or give a wider {Argument('bins')}.")
        pair, old = spans((np.cumsum(touched) - touched)[cell[row]], touched[cell[row]])
        row, group = row[old], group[old] * len(one.labels) + one.group[pair]
        share, sure = share[old] * one.shares(np.bincount(cell, rows))[pair], sure[old] & (touched[cell[row]] == 1)
    low, high = (np.bincount(group, counted, size).round(6) for counted in (rows[row] * sure, rows[row]))
    counts = Estimates(_whole(np.bincount(group, share, size)), np.floor(low).astype(int), np.ceil(high).astype(int))
    means = []
    for column in query.means:
        ends = _ends(column, cells[column.name].dictionary)[:, arrays.to_numpy(cells[column.name].indices)[row]]
        means.append(_mean(ends, group, rows[row], share, sure, size))
    return BoundedEstimate(query, groups, counts, means, weight)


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


def _whole(counts: np.ndarray) -> np.ndarray:
    """Each count rounded up or down, so that the total stays."""
    whole = np.floor(counts + 1e-9).astype(np.int64)
    whole[np.argsort(whole - counts, kind="stable")[: round(counts.sum()) - whole.sum()]] += 1
    return whole


def _ends(column: Column, cells: pa.Array) -> np.ndarray:
    """Each cell's least and greatest number, NaN if it is empty; and 1 if it is surely filled."""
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
    filled = ~np.isnan(ends[0])
    (low, high, is_filled), group, rows = ends[:, filled], group[filled], rows[filled]
    sure = sure[filled] & (is_filled > 0)
    with np.errstate(invalid="ignore"):
        point = np.bincount(group, share[filled] * (low + high) / 2, size) / np.bincount(group, share[filled], size)
    return Estimates(point, _least_mean(low, group, rows, sure, size), -_least_mean(-high, group, rows, sure, size))


def _least_mean(values: np.ndarray, group: np.ndarray, rows: np.ndarray, sure: np.ndarray, size: int) -> np.ndarray:
    """Each group's least mean: that of its sure rows, and of those others that lie below it (Dinkelbach, 1967)."""
    taken = np.ones(len(values), bool)
    while True:
        with np.errstate(invalid="ignore"):
            mean = np.bincount(group, taken * rows * values, size) / np.bincount(group, taken * rows, size)
        fewer = taken & (sure | (values <= mean[group] + 1e-12 * abs(values)))
        if (fewer == taken).all():
            return mean
        taken = fewer
