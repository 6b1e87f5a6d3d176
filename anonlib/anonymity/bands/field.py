"""A banded quasi-identifier. A class shows the band that all its rows share, and otherwise `*`."""

import numpy as np
import pyarrow as pa

from anonlib.anonymity.bands.options import Banding, codes_of
from anonlib.anonymity.quasi import Quasi, Ranges, Recoded, numbered
from anonlib.anonymity.search.axes import Axis, Tree
from anonlib.engine.job import Cells
from anonlib.policy.domain import SUPPRESSED
from anonlib.util import arrays
from anonlib.util.ragged import firsts, order_of


class Banded(Recoded):
    cells = "one set of labels that do not overlap, or *"

    def __init__(self, plain: Quasi, banding: Banding, sample: Cells, loss: float) -> None:
        """`loss` is the weighted cost of the average band, which a star does not add again."""
        super().__init__(plain)
        self._banding = banding
        self.axis = Tree.flat(len(banding.costs) - 1, max(self.column.weight - loss, 1e-3 * self.column.weight))
        if isinstance(plain, Ranges):
            self._labels = plain.spell_bands(banding.starts, sample)
        else:
            members = order_of(banding.bands)
            self._labels = plain.spell(members, np.flatnonzero(firsts(banding.bands[members])))

    def place(self, cells: Cells) -> np.ndarray:
        return self._banding.of(codes_of(self.plain, cells))

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _shared(self._labels, self.place(cells), starts)


class Starred(Recoded):
    """Text with no domain, of which each value is a band."""

    cells = "its own values, or *"

    def locate(self, cells: Cells) -> tuple[Axis, np.ndarray]:
        values, codes = numbered(cells)
        return Tree.flat(len(values), self.column.weight), codes

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        return _shared(*numbered(cells), starts)


def _shared(labels: pa.Array, bands: np.ndarray, starts: np.ndarray) -> pa.Array:
    first, last = np.minimum.reduceat(bands, starts), np.maximum.reduceat(bands, starts)
    chosen = np.where(first == last, first, len(labels))
    return pa.concat_arrays([labels, arrays.texts([SUPPRESSED])]).take(arrays.to_arrow(chosen))
