"""Each kind of quasi-identifier: how a mapper reads it, which axis the search sees, and how a class is spelled.

Spelling starts from the cells of a class's own members and never from the search's costs, which may be approximate.
"""

from abc import abstractmethod
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.anonymity.search.axes import Axis, Bag, Line, Tree
from anonlib.engine.job import Cells
from anonlib.io.readers import Block
from anonlib.io.readers.intervals import Intervals, order_of_bands, read_bands
from anonlib.policy import Categories, Column, Grid, Policy
from anonlib.policy.domain import SUPPRESSED
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Coded, Field, field_for
from anonlib.util import arrays
from anonlib.util.ragged import firsts, order_of

MOST_MEMBERS = 256  # a larger set is released as `*`
_FINEST = 1 << 22  # positions along a range that the search tells apart
_HASHES = 1 << 10  # by which text with no domain is routed to regions


class Quasi(Field):
    """A field whose cells are not decoded one by one, but spelled for each class."""

    axis: Axis  # over the codes that `place` gives
    cells = "sets of values"  # for the manifest

    def place(self, cells: Cells) -> np.ndarray:
        """Codes that mean the same in every task."""
        return cells

    def locate(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        """An axis, and codes along it, for one search."""
        return self.axis, self.place(cells)

    def codes(self, cells: Cells) -> np.ndarray:
        """The codes of the column's own domain, where it still has one."""
        return self.locate(cells)[1]

    @abstractmethod
    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The narrowest cell that covers each class, or null if all are missing.

        Classes begin at `starts`, and `rows` says how many rows each cell stands for.
        """

    def landmarks(self, cells: Cells) -> list[int]:
        """Some rows that a sample must hold, because they decide how bands are spelled."""
        return []


class Recoded(Quasi):
    """A quasi-identifier that is read as `plain` is, and released in another way."""

    def __init__(self, plain: Quasi) -> None:
        super().__init__(plain.column)
        self.plain, self.axis = plain, plain.axis

    def encode(self, block: Block) -> Cells:
        return self.plain.encode(block)

    def present(self, cells: Cells) -> np.ndarray:
        return self.plain.present(cells)

    def place(self, cells: Cells) -> np.ndarray:
        return self.plain.place(cells)


class Ranges(Quasi):
    """Numbers and dates. Cell 2i is grid point i, and 2i + 1 lies between two points and is covered by both.

    A range drafted from the data was chosen by nobody, so a value beyond it must not be released as its end. The two
    cells after the one for missing mean "below the range" and "above the range".
    """

    cells = "ranges, in which each end of the policy's range stands also for the values beyond it"

    def __init__(self, column: Column, grid: Grid) -> None:
        super().__init__(column)
        self._grid, self._missing = grid, 2 * grid.size
        self._below, self._above = self._missing + 1, self._missing + 2
        self._shift = (self._missing // _FINEST).bit_length()
        self.axis = Line(((self._missing - 1) >> self._shift) + 1, column.weight)

    def encode(self, block: Block) -> np.ndarray:
        grid, nearest = self._grid, encoding.encode(block, self.column)
        values, low, high = encoding.numbers(block, self.column, infinite=True), float(grid.low), float(grid.high)
        clamped, points = np.clip(values, low, high), grid.numbers(nearest)
        cells = 2 * nearest.astype(np.int64) + (clamped > points) - (clamped < points)
        if self.column.from_data or self.column.declared_public:
            cells[values < low], cells[values > high] = self._below, self._above
        return cells.astype(np.min_scalar_type(self._above))

    def _clamped(self, cells: np.ndarray) -> np.ndarray:
        if cells.max(initial=0) <= self._missing:
            return cells
        return np.where(cells == self._below, 0, np.where(cells == self._above, self._missing - 2, cells))

    def present(self, cells: Cells) -> np.ndarray:
        return cells != self._missing

    def place(self, cells: Cells) -> np.ndarray:
        cells = self._clamped(cells)
        return np.where(cells == self._missing, self.axis.size, cells >> self._shift) if self._shift else cells

    def codes(self, cells: Cells) -> np.ndarray:
        return self._clamped(cells) // 2

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        is_below, is_above = (np.logical_or.reduceat(cells == end, starts) for end in (self._below, self._above))
        cells = self._clamped(cells).astype(np.int64)
        missing = cells == self._missing
        low = np.minimum.reduceat(cells, starts) // 2
        high = (np.maximum.reduceat(np.where(missing, 0, cells), starts) + 1) // 2
        first = self._points(low)
        last = self._points(high)
        texts = _where(low == high, first, _joined(first, "..", last))
        is_below |= self.column.bottom_coded & (low == 0)
        is_above |= self.column.top_coded & (high >= self._grid.size - 1)
        texts = _where(is_above, _joined(">=", first), _where(is_below, _joined("<=", last), texts))
        texts = _where(np.logical_or.reduceat(missing, starts), _joined("{", texts, "|}"), texts)
        texts = _where((low == 0) & (high >= self._grid.size - 1), SUPPRESSED, texts)
        return _where(low == self._grid.size, None, texts)

    def numbers(self, cells: Cells) -> np.ndarray:
        """The clamped values. One between two grid points counts as halfway between them."""
        return np.minimum(
            float(self._grid.low) + self._clamped(cells) * (float(self._grid.step) / 2), float(self._grid.high)
        )

    def landmarks(self, cells: Cells) -> list[int]:
        kinds = cells == self._below, cells == self._above, cells == self._missing - 1, self._clamped(cells) % 2 == 1
        return [int(kind.argmax()) for kind in kinds if kind.any()]

    def spell_bands(self, starts: np.ndarray, sample: Cells) -> pa.Array:
        """A label for each band of the grid, and null for the last of `starts`, which is missing.

        If the column has values between grid points, a band reaches up to the next one, as `[20..30)` does.
        """
        ends = np.column_stack([2 * starts[:-1], 2 * starts[1:] - 2])
        ends[-1, 1] += self._missing - 1 in sample
        cells = np.column_stack([ends, ends])
        for corner, beyond in ((0, self._below), (-1, self._above)):
            if beyond in sample:
                cells[corner, corner] = beyond
        labels = self.spell(np.append(cells, self._missing), 4 * np.arange(len(starts)))
        if not (self._clamped(sample) % 2).any():
            return labels
        band, following = np.arange(len(starts)), self._points(np.roll(starts, -1))
        halves = _joined("[", self._points(starts), "..", following, ")")
        is_open = (band == 0) & (self.column.bottom_coded or self._below in sample)
        return _where(band < len(starts) - 2, _where(is_open, _joined("<", following), halves), labels)

    def _points(self, codes: np.ndarray) -> pa.Array:
        """Exact text. Past the last grid point comes the range's own end, which need not lie on the grid."""
        grid, units = self._grid, self._grid.units(codes)
        if grid.is_date:
            days = np.minimum(units, int(grid.high)).astype(np.int32)
            return arrays.to_arrow(days).view(pa.date32()).cast(pa.string())
        texts = arrays.to_arrow(units).cast(pa.string())
        if grid.places:
            whole, part = (arrays.to_arrow(x).cast(pa.string()) for x in np.divmod(abs(units), 10**grid.places))
            texts = _joined(whole, ".", pc.utf8_lpad(part, grid.places, "0"))
            texts = _where(units < 0, _joined("-", texts), texts)
        return _where(codes == grid.size, f"{Decimal(grid.high):f}", texts)


class Labels(Quasi):
    """Values of a hierarchy, numbered depth first. Missing hangs from the root."""

    cells = "labels of its hierarchy"

    def __init__(self, field: Field, paths: list[tuple[str, ...]]) -> None:
        super().__init__(field.column)
        self._field = field
        order = sorted(range(len(paths)), key=lambda code: paths[code][::-1])
        self._numbers = np.argsort([*order, len(paths)]).astype(np.min_scalar_type(len(paths)))
        levels: list[list[str | None]] = [[*labels, None] for labels in zip(*(paths[i] for i in order), strict=True)]
        levels[-1][-1] = SUPPRESSED
        self._labels = [label for level in levels for label in level]
        parted = np.array([[False, *(a != b for a, b in pairwise(level))] for level in levels])
        for place in range(1, len(levels) - 1):  # a `*` below the root joins nothing, since it costs as much
            parted[place] |= parted[place - 1] & [label == SUPPRESSED for label in levels[place]]
        self.axis: Tree = Tree(parted.cumsum(axis=1), field.column.weight)

    def encode(self, block: Block) -> np.ndarray:
        return self._numbers.take(self._field.encode(block))

    def present(self, cells: Cells) -> np.ndarray:
        return cells != self._numbers[-1]

    def codes(self, cells: Cells) -> np.ndarray:
        return np.argsort(self._numbers).take(cells)

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        first, last = np.minimum.reduceat(cells, starts), np.maximum.reduceat(cells, starts)
        return arrays.texts(self._labels).take(arrays.to_arrow(self.axis.node(first, last)))


class Sets(Quasi):
    """Categories with no hierarchy."""

    def __init__(self, field: Field, domain: Categories) -> None:
        super().__init__(field.column)
        self._field, self._domain = field, domain
        self.axis = Bag(domain.size, field.column.weight)

    def encode(self, block: Block) -> np.ndarray:
        return self._field.encode(block)

    def present(self, cells: Cells) -> np.ndarray:
        return self._field.present(cells)

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _sets(arrays.texts([*self._domain.values, None]), cells, starts, complete=True)


class Bands(Sets):
    """Categories that are intervals, such as `[20-30)`. The search treats all others, and missing, as one value."""

    cells = "ranges of its bands"

    def __init__(self, field: Field, domain: Categories, bands: Intervals, order: np.ndarray) -> None:
        super().__init__(field, domain)
        self._bands, self._order = bands, order
        self._ranks = np.full(domain.size + 1, len(order), np.int32)
        self._ranks[order] = np.arange(len(order))
        self.axis = Line(len(order), field.column.weight)

    def place(self, cells: Cells) -> np.ndarray:
        return self._ranks.take(cells)

    def codes(self, cells: Cells) -> np.ndarray:
        return cells

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The bands of a class become one range, which stands in a set with any other members."""
        ranks, count = self.place(cells), len(self._order)
        is_band = ranks < count
        first, last = np.minimum.reduceat(ranks, starts), np.maximum.reduceat(np.where(is_band, ranks, 0), starts)
        spans, span_of = np.unique(np.minimum(first, last).astype(np.int64) * count + last, return_inverse=True)
        ends = zip(*(self._order[end].tolist() for end in np.divmod(spans, count)), strict=True)
        values = self._domain.values
        labels = [values[low] if low == high else self._bands.spell(low, high) for low, high in ends]
        members = np.where(
            is_band, np.repeat(span_of, np.diff(starts, append=len(cells))), cells.astype(int) + len(spans)
        )
        texts = _sets(arrays.texts([*labels, *values, None]), members, starts, complete=False)
        return _where((first == 0) & (last == count - 1), SUPPRESSED, texts)


class OpenSets(Quasi):
    """Text with no domain, whose values each search numbers for itself."""

    def __init__(self, field: Field, keys: Keys) -> None:
        super().__init__(field.column)
        self._field, self._prf = field, keys.prf("kanon place", field.column.name)
        self.axis = Bag(_HASHES, field.column.weight)

    def encode(self, block: Block) -> pa.Array:
        return self._field.decode(self._field.encode(block)).cast(pa.string())

    def place(self, cells: Cells) -> np.ndarray:
        return (self._prf.texts(cells)[:, 0] % np.uint64(_HASHES)).astype(np.int32)

    def locate(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        values, codes = numbered(cells)
        return Bag(len(values), self.column.weight), codes

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _sets(*numbered(cells), starts, complete=False)


def quasi_for(column: Column, policy: Policy, keys: Keys) -> Quasi:
    """A column's treatment comes first; the search then generalises what the treatment leaves."""
    if isinstance(column.domain, Grid) and column.keeps_values:
        return Ranges(column, column.domain)
    field = field_for(column, policy, keys)
    if not isinstance(field, Coded) or not isinstance(field.domain, Categories):
        return OpenSets(field, keys)
    if column.hierarchy is None and column.keeps_values:
        bands = read_bands(field.domain.values)
        if (order := order_of_bands(bands)) is not None:
            return Bands(field, field.domain, bands, order)
    if column.hierarchy is None or column.treat == "fuzzy" or column.level == column.hierarchy.height:
        return Sets(field, field.domain)
    return Labels(field, list(dict.fromkeys(path[column.level or 0 :] for path in column.hierarchy.paths)))


def numbered(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, sorted so that nothing of the rows' order is left, and each row's place among them."""
    values = pc.unique(texts)
    values = values.take(pc.array_sort_indices(values))
    return values, arrays.to_numpy(pc.index_in(texts, values))


def _sets(values: pa.Array, codes: np.ndarray, starts: np.ndarray, complete: bool) -> pa.Array:
    """Each class's values as a set `{a|b}`. `complete` says that `values` is the whole domain, with missing last."""
    keys = np.repeat(np.arange(len(starts)) * len(values), np.diff(starts, append=len(codes))) + codes
    keys = keys[order_of(keys)]
    owner, members = np.divmod(keys[firsts(keys)], len(values))
    sizes = np.bincount(owner)
    offsets = np.append(0, np.cumsum(sizes)).astype(np.int32)
    escaped = pc.replace_substring_regex(values.fill_null(arrays.text("")), r"([\\|{}])", r"\\\1")
    lists = pa.ListArray.from_arrays(arrays.to_arrow(offsets), escaped.take(arrays.to_arrow(members)))
    texts = _joined("{", pc.binary_join(lists, arrays.text("|")), "}")
    everything = complete & (np.bincount(owner, members < len(values) - 1) == len(values) - 1)
    texts = _where(everything | (sizes > MOST_MEMBERS), SUPPRESSED, texts)
    return _where(sizes == 1, values.take(arrays.to_arrow(members[offsets[:-1]])), texts)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*map(_text, (*parts, "")))


def _where(chosen: np.ndarray, these: pa.Array | str | None, others: pa.Array) -> pa.Array:
    return pc.if_else(arrays.to_arrow(chosen), _text(these), others) if chosen.any() else others


def _text(part: pa.Array | str | None) -> pa.Array | pa.Scalar:
    return part if isinstance(part, pa.Array) else arrays.text(part)
