"""Noise as a keyed function of the row's digest and its true code.

A value gets the same noise wherever and however often it is processed, so retries, splits and runners all agree.
To anyone without the secret the draws are uniform and independent, which is all that a mechanism's ε needs.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from anonlib.engine.job import Count
from anonlib.io.readers import Block
from anonlib.policy import Column
from anonlib.privacy.keys import Keys, Prf
from anonlib.privacy.mechanisms import Mechanism, mechanism_for
from anonlib.records.fields import Coded, Field, Rows

ROWS_AT_ONCE = 1 << 15  # so that their blocks and draws fit the processor's cache
EMPTY_CELLS = "empty cells in column {}"  # the name of a counter


class Noised(Coded):
    """A coded field with noise. An empty cell travels as `absent`, which is never an outcome of the noise."""

    def __init__(self, column: Column, keys: Keys) -> None:
        assert column.domain is not None
        super().__init__(column, column.domain)
        self.absent = column.domain.size + column.blank
        self._keys = keys

    def encode(self, block: Block) -> np.ndarray:
        codes = super().encode(block)
        if self.column.blank:
            codes = np.add(codes, codes == self.domain.size, dtype=np.min_scalar_type(self.absent))
        return codes

    def noise(self, digests: np.ndarray, codes: np.ndarray, level: int = 0) -> np.ndarray:
        """Noise the true `codes`. An absent cell stays absent, because a merge may yet fill it from another row."""
        if not len(codes) or codes.max() < self.absent:
            return self._apply(digests, codes, level)
        rows = np.flatnonzero(codes != self.absent)
        noised = codes.copy()
        noised[rows] = self._apply(digests.take(rows, axis=0), codes[rows], level)
        return noised

    def noise_absent(self, digests: np.ndarray, codes: np.ndarray, level: int = 0) -> int:
        """Give a noised value, in place, to each cell that is still absent after the merge. Returns their number.

        With `blank`, missing is an input of the mechanism like any other. Without it, the input is a uniform draw from
        the domain. The output is then a mixture of the outputs for true values, and so is within ε of each.
        """
        rows = np.flatnonzero(codes == self.absent)
        if len(rows):
            digests, size = digests.take(rows, axis=0), np.uint64(self.domain.size)
            _, _, stand_in_prf = self._levels[level]
            stand_ins = np.full(len(rows), size) if self.column.blank else stand_in_prf.draws(digests) % size
            codes[rows] = self._apply(digests, stand_ins.astype(codes.dtype), level)
        return len(rows)

    def _apply(self, digests: np.ndarray, codes: np.ndarray, level: int) -> np.ndarray:
        mechanism, prf, _ = self._levels[level]
        noised = np.empty(len(codes), codes.dtype)
        for start in range(0, len(codes), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            noised[rows] = mechanism.apply(codes[rows], prf.draws(digests[rows], codes[rows]))
        return noised

    @cached_property
    def _levels(self) -> list[tuple[Mechanism, Prf, Prf]]:
        """For each privacy level: the mechanism, the PRF of its draws, and the PRF of stand-ins for missing values.

        Every parameter goes into the PRFs' keys. If two releases shared draws under different parameters, the pair
        could be solved for the true value.
        """
        levels = []
        for level in range(len(self.column.epsilons)):
            mechanism = mechanism_for(self.column, level)
            labels = (self.column.name, vars(self.domain), self.column.blank, mechanism.describe())
            levels.append((mechanism, self._keys.prf("noise", *labels), self._keys.prf("stand-in", *labels)))
        return levels


def add(rows: Rows, fields: Sequence[Field], level: int = 0) -> None:
    """Replace the true codes of `rows` with noised ones."""
    for place, field in _noised(fields):
        rows.cells[place] = field.noise(rows.digests, rows.cells[place], level)


def fill_empty(rows: Rows, fields: Sequence[Field], level: int = 0) -> list[Count]:
    """After the merge, give a noised value to each cell that is still empty."""
    return [
        Count(EMPTY_CELLS.format(place), field.noise_absent(rows.digests, rows.cells[place], level))
        for place, field in _noised(fields)
    ]


def add_by_level(rows: Rows, fields: Sequence[Field], level_field: int) -> list[Count]:
    """Noise each row at the privacy level in its field `level_field`.

    A person who names no level gets the one with the least ε, and the release shows that level for them.
    """
    totals, counts = np.sum([field.column.epsilons for _, field in _noised(fields)], axis=0), []
    levels = rows.cells[level_field]
    levels[levels == len(totals)] = totals.argmin()
    for level in range(len(totals)):
        chosen = np.flatnonzero(levels == level)
        some = rows.take(chosen)
        add(some, fields, level)
        counts += fill_empty(some, fields, level)
        for place, _ in _noised(fields):
            rows.cells[place][chosen] = some.cells[place]
    return counts


def _noised(fields: Sequence[Field]) -> list[tuple[int, Noised]]:
    return [(place, field) for place, field in enumerate(fields) if isinstance(field, Noised)]
