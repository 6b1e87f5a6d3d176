"""Public domains. A domain numbers its values 0 to size - 1; the code `size` means missing."""

import unicodedata
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from anonlib.util import arrays


def fold(text: str) -> str:
    """The form in which names and categories are compared: letter case and outer spaces do not count."""
    return unicodedata.normalize("NFC", text).strip().casefold()


@dataclass(frozen=True)
class Categories:
    values: tuple[str, ...]
    other: str | None = None  # takes unlisted cells: one of `values`, or "" to read them as empty
    prefixes: bool = False  # a value such as E11* takes the unlisted codes under it

    @property
    def size(self) -> int:
        return len(self.values)

    def decode(self, codes: np.ndarray) -> pa.Array:
        """The values as text, null where missing."""
        return arrays.texts([*self.values, None]).take(arrays.to_arrow(codes))


@dataclass(frozen=True)
class Grid:
    """Numbers from `low` to `high` in steps; for dates, days since 1970-01-01."""

    low: Decimal
    high: Decimal
    step: Decimal = Decimal(1)
    is_date: bool = False

    @property
    def size(self) -> int:
        return int((self.high - self.low) / self.step) + 1

    @property
    def places(self) -> int:
        """Decimal places that spell every grid point exactly."""
        return max(0, *(-int(number.normalize().as_tuple().exponent) for number in (self.low, self.step)))

    def units(self, codes: np.ndarray) -> np.ndarray:
        """Grid points as exact int64 multiples of 10 ** -places."""
        return int(self.low.scaleb(self.places)) + codes.astype(np.int64) * int(self.step.scaleb(self.places))

    def numbers(self, codes: np.ndarray) -> np.ndarray:
        return self.units(codes) / 10**self.places

    def edges(self, most: int) -> np.ndarray:
        """At most `most` bins of the range, as the first code of each and then `size`.

        Amounts such as costs crowd near 0, and thin out over a long tail. So where 0 is in or near the range, half of
        the cuts are evenly spaced, and half lie at distances from 0 that grow geometrically.
        """
        if self.size <= most:
            return np.arange(self.size + 1)
        zero = int(-self.low / self.step)
        if self.is_date or not -self.size < zero < 2 * self.size:
            return np.append(np.arange(0, self.size, -(-self.size // most)), self.size)
        zero = min(max(zero, 0), self.size - 1)
        cuts = [np.arange(0, self.size, -(-self.size // (most // 2))), np.array([zero, self.size])]
        sides = [(sign, length) for sign, length in ((-1, zero), (1, self.size - 1 - zero)) if length]
        for sign, length in sides:
            cuts.append(zero + sign * np.rint(np.geomspace(1, length, (most // 2 - 1) // len(sides))).astype(np.int64))
        return np.unique(np.concatenate(cuts))

    def decode(self, codes: np.ndarray) -> pa.Array:
        """The values as date32, int64 or float64, null where missing."""
        valid = codes < self.size
        if self.is_date:
            return arrays.to_arrow(self.units(codes).astype(np.int32), valid).view(pa.date32())
        return arrays.to_arrow(self.numbers(codes) if self.places else self.units(codes), valid)


Domain = Categories | Grid


def code_type(domain: Domain) -> np.dtype:
    """The smallest unsigned type that holds every code, the one for missing included."""
    return np.min_scalar_type(domain.size)
