"""Public scales that hold any number or date, so that people can be counted before a range is known.

A scale gives each value an integer key, and a higher value never has a lower key. Each run of KEYS_PER_CELL keys is a
coarse cell. For numbers, those are zero and the octaves on either side of it, such as 64 to 127. For dates, they are
periods of about 22 years. Values are measured in units: the last decimal place of the column, or days.
"""

import datetime
from dataclasses import dataclass
from typing import Self

import numpy as np

from anonlib.policy import Grid
from anonlib.policy.domain import EPOCH, MAX_DIGITS

MISSING_KEY = np.iinfo(np.int64).min  # the key of an empty cell
KEY_BITS = 10
KEYS_PER_CELL = 1 << KEY_BITS
DAYS_PER_KEY = 8
_MANTISSA_BITS, _EXPONENT_OF_ONE = 52, 1023  # of a float64
_FIRST_DAY, _LAST_DAY = (datetime.date.min - EPOCH).days, (datetime.date.max - EPOCH).days


@dataclass(frozen=True)
class Scale:
    is_date: bool
    places: int

    @classmethod
    def of(cls, grid: Grid) -> Self:
        return cls(grid.is_date, grid.places)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest value that a range can hold, in units."""
        largest = 10**MAX_DIGITS - 1
        return (_FIRST_DAY, _LAST_DAY) if self.is_date else (-largest, largest)

    def keys(self, values: np.ndarray) -> np.ndarray:
        """The key of each value, or MISSING_KEY for NaN."""
        is_empty = np.isnan(values)
        return np.where(is_empty, MISSING_KEY, self.keys_of_units(np.rint(np.nan_to_num(values) * 10.0**self.places)))

    def keys_of_units(self, units: np.ndarray) -> np.ndarray:
        if self.is_date:
            return units.astype(np.int64) // DAYS_PER_KEY
        # A float's leading bits are its octave and its place in that octave. Cell 1 holds 1, and cell 0 holds 0.
        leading = np.abs(units).astype(np.float64).view(np.int64) >> (_MANTISSA_BITS - KEY_BITS)
        sizes = np.maximum(leading - ((_EXPONENT_OF_ONE - 1) << KEY_BITS), 0)
        return np.where(units < 0, KEYS_PER_CELL - 1 - sizes, sizes)

    def first_units(self, keys: np.ndarray) -> np.ndarray:
        """For each key, the lowest whole number of units that has that key or a higher one."""
        if self.is_date:
            return keys * DAYS_PER_KEY

        def least_size(sizes: np.ndarray) -> np.ndarray:
            bits = (sizes + ((_EXPONENT_OF_ONE - 1) << KEY_BITS)) << (_MANTISSA_BITS - KEY_BITS)
            return np.where(sizes > 0, np.ceil(bits.view(np.float64)), 0).astype(np.int64)

        return np.where(keys < 0, 1 - least_size(KEYS_PER_CELL - keys), least_size(keys))
