"""Public domains, and the generalisation hierarchies over them.

A domain numbers its values from 0 to size - 1. These numbers are its codes, and the code `size` means missing.
"""

import datetime
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from anonlib.errors import PolicyError
from anonlib.util import arrays

MAX_CODES = 2_000_000_000  # the most points that a grid may have
MAX_DIGITS = 15  # a float64 holds this many decimal digits exactly
EPOCH = datetime.date(1970, 1, 1)  # day 0 of a grid of dates
SUPPRESSED = "*"  # the root of every hierarchy, and the text of a suppressed cell


def fold(text: str) -> str:
    """The form in which names and categories are compared: letter case and outer spaces do not count."""
    return unicodedata.normalize("NFC", text).strip().casefold()


@dataclass(frozen=True)
class Categories:
    values: tuple[str, ...]
    other: str | None = None  # what an unlisted cell is read as: one of `values`, or "" for empty
    prefixes: bool = False  # a value such as E11* also matches every unlisted cell that starts with E11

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
        """How many decimal places are needed to write every grid point exactly."""
        return max(0, *(-int(number.normalize().as_tuple().exponent) for number in (self.low, self.step)))

    def units(self, codes: np.ndarray) -> np.ndarray:
        """Grid points as exact int64 multiples of 10 ** -places."""
        return int(self.low.scaleb(self.places)) + codes.astype(np.int64) * int(self.step.scaleb(self.places))

    def numbers(self, codes: np.ndarray) -> np.ndarray:
        return self.units(codes) / 10**self.places

    def edges(self, most: int) -> np.ndarray:
        """Cut the range into at most `most` bins. Returns the first code of each bin, and then `size`.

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


@dataclass(frozen=True)
class Hierarchy:
    """`paths[code]` runs from a value up to `*`. All paths have one length, and they form a tree."""

    paths: tuple[tuple[str, ...], ...]

    @property
    def height(self) -> int:
        """The level of `*`; leaves are level 0."""
        return len(self.paths[0]) - 1

    @property
    def leaves(self) -> tuple[str, ...]:
        return self.labels(0)

    def labels(self, level: int) -> tuple[str, ...]:
        """Each code's label at `level`."""
        return tuple(path[level] for path in self.paths)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], place: str) -> Self:
        """Check rows in ARX's format: one for each value, leaf first. `place` names them in messages.

        The root `*` is added where it is absent, and a short row repeats its last cell.
        """
        below_root = []  # each row's labels below the root, and the cell that pads the row if it is short
        for row in rows:
            labels = [cell.strip() for cell in row]
            padding = next(filter(None, reversed(labels)), "")
            while labels and labels[-1] in ("", SUPPRESSED):
                labels.pop()
            if labels:
                below_root.append((labels, padding))
        if not below_root:
            raise PolicyError(f"{place} holds no values.")
        height = max(len(labels) for labels, _ in below_root)
        padded = ((*labels, *[padding] * (height - len(labels)), SUPPRESSED) for labels, padding in below_root)
        paths = tuple(dict.fromkeys(padded))
        _check_is_tree(paths, place)
        return cls(paths)


def _check_is_tree(paths: Sequence[tuple[str, ...]], place: str) -> None:
    parents: dict[tuple[int, str], str] = {}
    for path in paths:
        if "" in path:
            raise PolicyError(f'{place} has an empty cell in the row of "{path[0]}". Fill it in.')
        for level, (label, parent) in enumerate(pairwise(path)):
            if parents.setdefault((level, label), parent) != parent:
                raise PolicyError(
                    f'{place} is not a tree: "{label}" lies under both "{parents[level, label]}" and "{parent}". '
                    "Give it one parent."
                )
