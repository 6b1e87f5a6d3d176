"""One pass over a release: how many rows have each combination of released codes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.errors import InputError, PolicyError
from anonlib.estimation.means import Moments
from anonlib.estimation.query import Dimension, EstimateQuery
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.policy import Column, Grid
from anonlib.util import arrays
from anonlib.util.arguments import Argument
from anonlib.util.progress import Progress

MAX_GROUPS = 1_000_000
MAX_CELLS = 30_000_000  # running totals
TERMS_PER_MEAN = 6  # see `Moments`


@dataclass
class ReleasedCounts:
    """Arrays with one axis for the privacy level, then one for each of the query's."""

    counts: np.ndarray
    sums: np.ndarray  # [mean, term, ...]
    moments: list[Moments]


class _Rows(NamedTuple):
    codes: list[np.ndarray]  # the level, then each axis
    texts: dict[int, list[str | None]]  # for a text axis, what its codes stand for in this block
    terms: list[np.ndarray]  # for each mean, [term, row]


def tally(query: EstimateQuery, sources: Sequence[Source], progress: bool = False) -> ReleasedCounts:
    """Count the release in one pass. This also sets the labels of the query's axes that have no noise."""
    for source in sources:
        source.locate(query.columns)
    seen: dict[int, dict[str | None, int]] = {place: {} for place, axis in enumerate(query.axes) if axis.is_text}
    totals = np.zeros((1 + TERMS_PER_MEAN * len(query.means), *_shape(query, seen)))
    moments = [Moments(column, query.level_count) for column in query.means]
    read = 0
    with Progress("estimating", progress) as shown:
        for rows in map_blocks(partial(_read, query, moments), sources, query.columns):
            for place, texts in rows.texts.items():
                known = np.array([seen[place].setdefault(text, len(seen[place])) for text in texts], np.intp)
                rows.codes[place + 1] = known.take(rows.codes[place + 1])
            totals = _with_room(totals, _shape(query, seen))
            _add(totals, rows)
            for of_mean, terms in zip(moments, rows.terms, strict=True):
                of_mean.observe(terms)
            read += len(rows.codes[0])
            shown.show(f"{read:,} rows read")
    for place, axis in enumerate(query.axes):
        totals = _finish_axis(totals, place + 2, axis, list(seen.get(place, ())))
    return ReleasedCounts(totals[0], totals[1:].reshape(len(moments), TERMS_PER_MEAN, *totals.shape[1:]), moments)


def _shape(query: EstimateQuery, seen: dict[int, dict[str | None, int]]) -> list[int]:
    """The shape that the tally needs for the texts `seen` so far. Refuses one that is too large."""
    lengths = [max(1, len(seen[place])) if place in seen else axis.codes for place, axis in enumerate(query.axes)]
    groups = math.prod(axis.groups if axis.noised else n for axis, n in zip(query.axes, lengths, strict=True))
    names = ", ".join(f'"{axis.column.name}"' for axis in query.axes)
    if groups > MAX_GROUPS:
        raise PolicyError(
            f"{names} make more than {MAX_GROUPS:,} groups. Name fewer {Argument('by')} columns, "
            f"or use {Argument('bins')}."
        )
    if math.prod(lengths) * query.level_count * (1 + TERMS_PER_MEAN * len(query.means)) > MAX_CELLS:
        raise PolicyError(
            f"The released values of {names} need more than {MAX_CELLS:,} running totals. Name fewer columns, or "
            "release them with a larger step."
        )
    return [query.level_count, *lengths]


def _with_room(totals: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`totals`, padded to at least `shape`. It grows by a quarter more, so that this seldom happens."""
    growth = [
        (0, need + need // 4 - has if need > has else 0) for need, has in zip(shape, totals.shape[1:], strict=True)
    ]
    return np.pad(totals, [(0, 0), *growth]) if any(more for _, more in growth) else totals


def _add(totals: np.ndarray, rows: _Rows) -> None:
    cells = rows.codes[0].astype(np.intp)
    for codes, length in zip(rows.codes[1:], totals.shape[2:], strict=True):
        cells *= length
        cells += codes
    flat = totals.reshape(len(totals), -1)
    for total, amounts in zip(flat, [1.0, *(term for terms in rows.terms for term in terms)], strict=True):
        np.add.at(total, cells, amounts)


def _read(query: EstimateQuery, moments: Sequence[Moments], block: Block) -> _Rows:
    levels = _codes(block, query.levels, blank=False) if query.levels else np.zeros(len(block), np.uint8)
    rows = _Rows([levels], {}, [])
    for place, axis in enumerate(query.axes):
        if axis.is_text:
            cells = encoding.text(block, Column(axis.column.name)).dictionary_encode(null_encoding="encode")
            codes, rows.texts[place] = arrays.to_numpy(cells.indices), cells.dictionary.to_pylist()
        else:
            codes = _codes(block, axis.column, blank=axis.column.blank or not axis.noised)
            if axis.width and not axis.noised:
                codes = np.searchsorted(axis.edges, codes, side="right") - 1
        rows.codes.append(codes)
    for column, of_mean in zip(query.means, moments, strict=True):
        if column.epsilons:
            rows.terms.append(of_mean.of_codes(_codes(block, column, column.blank), levels))
        else:
            rows.terms.append(of_mean.of_numbers(_numbers(block, column)))
    return rows


def _codes(block: Block, column: Column, blank: bool) -> np.ndarray:
    assert column.domain is not None
    codes = encoding.encode(block, column)
    if not blank and len(codes) and codes.max() == column.domain.size:
        raise InputError(
            f'{block.place(int(codes.argmax()))}: column "{column.name}" is empty, which it never is in a release '
            "under this policy. Give the release as it was written, with the policy that made it."
        )
    return codes


def _numbers(block: Block, column: Column) -> np.ndarray:
    numbers = encoding.numbers(block, column)
    if not isinstance(column.domain, Grid) and (huge := np.abs(numbers) > 1e100).any():
        raise InputError(f'{block.place(int(huge.argmax()))}: column "{column.name}" is too large to average.')
    return numbers


def _finish_axis(totals: np.ndarray, dimension: int, axis: Dimension, texts: list[str | None]) -> np.ndarray:
    """Sort the groups of a text axis, and drop the group for missing if a column without noise has none."""
    if axis.is_text:
        order = sorted(range(len(texts)), key=lambda code: _natural(texts[code]))
        axis.labels = arrays.texts([texts[code] for code in order]) if texts else pa.nulls(1, pa.string())
        return totals.take(order or [0], dimension)
    if axis.noised or totals[0].take(-1, dimension - 1).any():
        return totals
    axis.labels, axis.edges = axis.labels[:-1], axis.edges[:-1]
    return np.delete(totals, -1, dimension)


def _natural(text: str | None) -> tuple[int, int, str]:
    """Whole numbers by size, then other text, then missing."""
    return (2, 0, "") if text is None else (0, len(text), text) if text.isdecimal() else (1, 0, text)
