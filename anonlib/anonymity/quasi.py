"""Categorical quasi-identifiers: how a mapper reads one, which axis the search sees, and how a class is spelled.

To spell a class is to write the one cell that all its rows show. Spelling starts from the cells of the class's own
members and never from the search's costs, which may be approximate. So a released cell always covers the true one.
"""

from abc import abstractmethod
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.anonymity.search.axes import Axis, Bag, Line, Tree
from anonlib.engine.job import Cells
from anonlib.io.readers import Block
from anonlib.io.readers.intervals import Intervals, order_of_bands, read_bands
from anonlib.policy import Categories
from anonlib.policy.domain import SUPPRESSED
from anonlib.privacy.keys import Keys
from anonlib.records.fields import Coded, Field
from anonlib.util import arrays
from anonlib.util.ragged import firsts, order_of

MAX_SET_MEMBERS = 256  # a larger set is released as `*`
_ROUTING_CODES = 1 << 10  # text with no domain is hashed to this many codes, by which rows are sent to regions


class Quasi(Field):
    """A field whose cells are not decoded one by one, but spelled for each class."""

    axis: Axis  # over the codes that `axis_codes` gives
    released_as = "sets of values"  # for the manifest

    def axis_codes(self, cells: Cells) -> np.ndarray:
        """Codes along `axis`. They mean the same in every task, so regions can be cut by them."""
        return cells

    def search_axis(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        """An axis and the codes along it, which need hold only within one search."""
        return self.axis, self.axis_codes(cells)

    def domain_codes(self, cells: Cells) -> np.ndarray:
        """The codes of the column's own domain, where it still has one."""
        return self.search_axis(cells)[1]

    @abstractmethod
    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The narrowest cell that covers each class, or null if all are missing.

        Classes begin at `starts`, and `rows` says how many rows each cell stands for.
        """

    def rows_needed_for_bands(self, cells: Cells) -> list[int]:
        """Rows that the sample must hold, because they decide how the bands of `--bands` are spelled."""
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

    def axis_codes(self, cells: Cells) -> np.ndarray:
        return self.plain.axis_codes(cells)


class HierarchyLabels(Quasi):
    """Values of a hierarchy, numbered depth first. Missing hangs from the root."""

    released_as = "labels of its hierarchy"

    def __init__(self, field: Field, paths: list[tuple[str, ...]]) -> None:
        super().__init__(field.column)
        self._field = field
        # Each path leads from a value up to the root, so sorting the reversed paths is a depth-first order.
        order = sorted(range(len(paths)), key=lambda code: paths[code][::-1])
        self._numbers = np.argsort([*order, len(paths)]).astype(np.min_scalar_type(len(paths)))
        levels: list[list[str | None]] = [[*labels, None] for labels in zip(*(paths[i] for i in order), strict=True)]
        levels[-1][-1] = SUPPRESSED
        self._labels = [label for level in levels for label in level]
        begins_node = np.array([[False, *(a != b for a, b in pairwise(level))] for level in levels])
        for place in range(
            1, len(levels) - 1
        ):  # values under a `*` below the root stay apart: it loses as much as the root
            begins_node[place] |= begins_node[place - 1] & [label == SUPPRESSED for label in levels[place]]
        self.axis: Tree = Tree(begins_node.cumsum(axis=1), field.column.weight)

    def encode(self, block: Block) -> np.ndarray:
        return self._numbers.take(self._field.encode(block))

    def present(self, cells: Cells) -> np.ndarray:
        return cells != self._numbers[-1]

    def domain_codes(self, cells: Cells) -> np.ndarray:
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
        return _spell_sets(arrays.texts([*self._domain.values, None]), cells, starts, complete=True)


class IntervalLabels(Sets):
    """Categories that are intervals, such as `[20-30)`. The search sees other categories and missing as one value."""

    released_as = "ranges of its bands"

    def __init__(self, field: Field, domain: Categories, bands: Intervals, order: np.ndarray) -> None:
        super().__init__(field, domain)
        self._bands, self._order = bands, order
        self._ranks = np.full(domain.size + 1, len(order), np.int32)
        self._ranks[order] = np.arange(len(order))
        self.axis = Line(len(order), field.column.weight)

    def axis_codes(self, cells: Cells) -> np.ndarray:
        return self._ranks.take(cells)

    def domain_codes(self, cells: Cells) -> np.ndarray:
        return cells

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The bands of a class become one range, which stands in a set with any other members."""
        ranks, count = self.axis_codes(cells), len(self._order)
        is_band = ranks < count
        first, last = np.minimum.reduceat(ranks, starts), np.maximum.reduceat(np.where(is_band, ranks, 0), starts)
        spans, span_of = np.unique(np.minimum(first, last).astype(np.int64) * count + last, return_inverse=True)
        ends = zip(*(self._order[end].tolist() for end in np.divmod(spans, count)), strict=True)
        values = self._domain.values
        labels = [values[low] if low == high else self._bands.spell(low, high) for low, high in ends]
        members = np.where(
            is_band, np.repeat(span_of, np.diff(starts, append=len(cells))), cells.astype(int) + len(spans)
        )
        texts = _spell_sets(arrays.texts([*labels, *values, None]), members, starts, complete=False)
        return where((first == 0) & (last == count - 1), SUPPRESSED, texts)


class FreeText(Quasi):
    """Text with no domain, whose values each search numbers for itself."""

    def __init__(self, field: Field, keys: Keys) -> None:
        super().__init__(field.column)
        self._field, self._prf = field, keys.prf("kanon place", field.column.name)
        self.axis = Bag(_ROUTING_CODES, field.column.weight)

    def encode(self, block: Block) -> pa.Array:
        return self._field.decode(self._field.encode(block)).cast(pa.string())

    def axis_codes(self, cells: Cells) -> np.ndarray:
        return (self._prf.texts(cells)[:, 0] % np.uint64(_ROUTING_CODES)).astype(np.int32)

    def search_axis(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        values, codes = numbered(cells)
        return Bag(len(values), self.column.weight), codes

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _spell_sets(*numbered(cells), starts, complete=False)


def categorical_quasi(field: Field, keys: Keys) -> Quasi:
    """The kind of quasi-identifier that suits the categories or the text that `field` gives."""
    column = field.column
    if not isinstance(field, Coded) or not isinstance(field.domain, Categories):
        return FreeText(field, keys)
    if column.hierarchy is None and column.keeps_values:
        bands = read_bands(field.domain.values)
        if (order := order_of_bands(bands)) is not None:
            return IntervalLabels(field, field.domain, bands, order)
    if column.hierarchy is None or column.treat == "fuzzy" or column.level == column.hierarchy.height:
        return Sets(field, field.domain)
    return HierarchyLabels(field, list(dict.fromkeys(path[column.level or 0 :] for path in column.hierarchy.paths)))


def numbered(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, sorted so that nothing of the rows' order is left, and each row's place among them."""
    values = pc.unique(texts)
    values = values.take(pc.array_sort_indices(values))
    return values, arrays.to_numpy(pc.index_in(texts, values))


def _spell_sets(values: pa.Array, codes: np.ndarray, starts: np.ndarray, complete: bool) -> pa.Array:
    """Each class's values as a set `{a|b}`. `complete` says that `values` is the whole domain, with missing last."""
    keys = np.repeat(np.arange(len(starts)) * len(values), np.diff(starts, append=len(codes))) + codes
    keys = keys[order_of(keys)]
    owner, members = np.divmod(keys[firsts(keys)], len(values))  # each class and value once
    sizes = np.bincount(owner)
    offsets = np.append(0, np.cumsum(sizes)).astype(np.int32)
    escaped = pc.replace_substring_regex(values.fill_null(arrays.text("")), r"([\\|{}])", r"\\\1")
    lists = pa.ListArray.from_arrays(arrays.to_arrow(offsets), escaped.take(arrays.to_arrow(members)))
    texts = concatenate("{", pc.binary_join(lists, arrays.text("|")), "}")
    is_whole_domain = complete & (np.bincount(owner, members < len(values) - 1) == len(values) - 1)
    texts = where(is_whole_domain | (sizes > MAX_SET_MEMBERS), SUPPRESSED, texts)
    return where(sizes == 1, values.take(arrays.to_arrow(members[offsets[:-1]])), texts)


def concatenate(*parts: pa.Array | str) -> pa.Array:
    """The texts joined row by row."""
    return pc.binary_join_element_wise(*map(_text, (*parts, "")))


def where(chosen: np.ndarray, these: pa.Array | str | None, others: pa.Array) -> pa.Array:
    """`np.where` for texts."""
    return pc.if_else(arrays.to_arrow(chosen), _text(these), others) if chosen.any() else others


def _text(part: pa.Array | str | None) -> pa.Array | pa.Scalar:
    return part if isinstance(part, pa.Array) else arrays.text(part)
