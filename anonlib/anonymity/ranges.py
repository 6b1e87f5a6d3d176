"""Numbers and dates as quasi-identifiers. A class is released as the range that covers it, or as its mean."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.anonymity.quasi import Quasi, Recoded, concatenate, where
from anonlib.anonymity.search.axes import Line
from anonlib.engine.job import Cells
from anonlib.io.readers import Block
from anonlib.policy import Column, Grid
from anonlib.policy.domain import SUPPRESSED
from anonlib.util import arrays

_MOST_POSITIONS = 1 << 22  # along a range, that the search tells apart; the released ends are still exact
_EXTRA_DECIMALS = 2  # that a mean has beyond those of the grid


class Ranges(Quasi):
    """Numbers and dates. Cell 2i is grid point i, and 2i + 1 lies between two points and is covered by both.

    A range drafted from the data was chosen by nobody, so a value beyond it must not be released as its end. The two
    cells after the one for missing mean "below the range" and "above the range".
    """

    released_as = "ranges, in which each end of the policy's range stands also for the values beyond it"

    def __init__(self, column: Column, grid: Grid) -> None:
        super().__init__(column)
        self._grid, self._missing = grid, 2 * grid.size
        self._below, self._above = self._missing + 1, self._missing + 2
        self._shift = (self._missing // _MOST_POSITIONS).bit_length()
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
        """The cells, with "below" and "above" moved to the ends of the grid."""
        if cells.max(initial=0) <= self._missing:
            return cells
        return np.where(cells == self._below, 0, np.where(cells == self._above, self._missing - 2, cells))

    def present(self, cells: Cells) -> np.ndarray:
        return cells != self._missing

    def axis_codes(self, cells: Cells) -> np.ndarray:
        cells = self._clamped(cells)
        return np.where(cells == self._missing, self.axis.size, cells >> self._shift) if self._shift else cells

    def domain_codes(self, cells: Cells) -> np.ndarray:
        return self._clamped(cells) // 2

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        is_below, is_above = (np.logical_or.reduceat(cells == end, starts) for end in (self._below, self._above))
        cells = self._clamped(cells).astype(np.int64)
        missing = cells == self._missing
        low = np.minimum.reduceat(cells, starts) // 2
        high = (np.maximum.reduceat(np.where(missing, 0, cells), starts) + 1) // 2
        first = self._spell_points(low)
        last = self._spell_points(high)
        # From the narrowest spelling to the widest, each of which overrules those before it.
        texts = where(low == high, first, concatenate(first, "..", last))
        is_below |= self.column.bottom_coded & (low == 0)
        is_above |= self.column.top_coded & (high >= self._grid.size - 1)
        texts = where(is_above, concatenate(">=", first), where(is_below, concatenate("<=", last), texts))
        texts = where(np.logical_or.reduceat(missing, starts), concatenate("{", texts, "|}"), texts)
        texts = where((low == 0) & (high >= self._grid.size - 1), SUPPRESSED, texts)
        return where(low == self._grid.size, None, texts)

    def numbers(self, cells: Cells) -> np.ndarray:
        """The clamped values. One between two grid points counts as halfway between them."""
        return np.minimum(
            float(self._grid.low) + self._clamped(cells) * (float(self._grid.step) / 2), float(self._grid.high)
        )

    def rows_needed_for_bands(self, cells: Cells) -> list[int]:
        special_cells = (
            cells == self._below,
            cells == self._above,
            cells == self._missing - 1,
            self._clamped(cells) % 2 == 1,
        )
        return [int(kind.argmax()) for kind in special_cells if kind.any()]

    def spell_bands(self, starts: np.ndarray, sample: Cells) -> pa.Array:
        """A label for each band of the grid, and null for the last of `starts`, which is missing.

        If the column has values between grid points, a band reaches up to the next one, as `[20..30)` does.
        """
        # Each band is spelled as a class of four cells: its two ends, twice, so that one copy can say "beyond".
        ends = np.column_stack([2 * starts[:-1], 2 * starts[1:] - 2])
        ends[-1, 1] += self._missing - 1 in sample
        cells = np.column_stack([ends, ends])
        for corner, beyond in ((0, self._below), (-1, self._above)):
            if beyond in sample:
                cells[corner, corner] = beyond
        labels = self.spell(np.append(cells, self._missing), 4 * np.arange(len(starts)))
        if not (self._clamped(sample) % 2).any():
            return labels
        band, following = np.arange(len(starts)), self._spell_points(np.roll(starts, -1))
        half_open = concatenate("[", self._spell_points(starts), "..", following, ")")
        is_open = (band == 0) & (self.column.bottom_coded or self._below in sample)
        return where(band < len(starts) - 2, where(is_open, concatenate("<", following), half_open), labels)

    def _spell_points(self, codes: np.ndarray) -> pa.Array:
        """Exact text. Past the last grid point comes the range's own end, which need not lie on the grid."""
        grid, units = self._grid, self._grid.units(codes)
        if grid.is_date:
            days = np.minimum(units, int(grid.high)).astype(np.int32)
            return arrays.to_arrow(days).view(pa.date32()).cast(pa.string())
        texts = arrays.to_arrow(units).cast(pa.string())
        if grid.places:
            whole, part = (arrays.to_arrow(x).cast(pa.string()) for x in np.divmod(abs(units), 10**grid.places))
            texts = concatenate(whole, ".", pc.utf8_lpad(part, grid.places, "0"))
            texts = where(units < 0, concatenate("-", texts), texts)
        return where(codes == grid.size, f"{Decimal(grid.high):f}", texts)


class Averaged(Recoded):
    """`--microaggregate`: a number or date is released as the mean of its class."""

    released_as = "the mean of its class"
    plain: Ranges

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The mean of the filled cells, of which each stands for `rows`. A date is rounded to the day."""
        assert isinstance(grid := self.column.domain, Grid)
        weights = self.present(cells) * (1 if rows is None else rows)
        filled = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * self.plain.numbers(cells), starts) / np.maximum(filled, 1)
        if grid.is_date:
            return arrays.to_arrow(np.rint(means).astype(np.int32), filled > 0).view(pa.date32()).cast(pa.string())
        rounded = means.round(grid.places + _EXTRA_DECIMALS) + 0.0  # adding 0 turns -0 into 0
        return arrays.to_arrow(rounded, filled > 0).cast(pa.string())
