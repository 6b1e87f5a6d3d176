"""The small chart of a column: how its values are spread, in the file or in a release."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.io.readers import block_of
from anonlib.policy import Column, InputSettings

MOST_BARS = 12
LEAST_READ = 0.95  # of the filled cells, for a column to be drawn as numbers or dates
TAIL = 0.005  # the share at each end that is drawn in the outer bar
FEW = 0.01  # a share of the rows
MANY = 0.1  # a share of the rows
OTHERS, EMPTY = "all others", "empty"


@dataclass(frozen=True)
class Chart:
    """A bar for each range between `edges` or for each of `values`. Then one for all others, and one for empty."""

    shares: tuple[float, ...] = ()
    values: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    is_dates: bool = False
    is_whole: bool = False  # whether the numbers have no decimals
    distinct: int = 0

    @property
    def labels(self) -> list[str]:
        """For each bar. The outer bars of a range also hold the few values beyond it."""
        ranges = [self._between(low, high) for low, high in zip(self.edges, self.edges[1:], strict=False)]
        return [*ranges, *self.values, OTHERS, EMPTY]

    @property
    def ends(self) -> tuple[str, str]:
        return self._spelled(self.edges[0]), self._spelled(self.edges[-1] - self.is_whole)

    @property
    def caption(self) -> str:
        if self.edges:
            text = "{}{} to {}".format("" if self.is_dates else "Mostly ", *self.ends)
        elif not self.values:
            text = "Nearly all different" if self.distinct else ""
        else:
            share, value = max(zip(self.shares, self.values, strict=False))
            text = f"{self.distinct:,} value{'s' * (self.distinct > 1)}; {share:.0%} “{value}”"
        return "; ".join(filter(None, [text, f"{self.shares[-1]:.0%} empty" * (self.shares[-1] >= 0.005)]))

    @property
    def is_lopsided(self) -> bool:
        """Whether nearly all rows hold the commonest value, or none."""
        return bool(self.values) and 1 - self.shares[-1] - max(self.shares[: len(self.values)]) < FEW

    def share_outside(self, low: float | date | str, high: float | date | str) -> float:
        """The share of the rows in bars that lie wholly below `low` or above `high`."""
        firsts, lasts = np.array(self.edges[:-1]), np.array(self.edges[1:]) - self.is_whole
        if not self.edges:
            firsts = lasts = np.array(list(map(_position, self.values)))
        return float(np.dot((lasts < _position(low)) | (firsts > _position(high)), self.shares[:-2]))

    def distance(self, other: "Chart") -> float:
        """The share of rows that would have to move to another bar for the two charts to agree."""
        return float(np.abs(np.subtract(self.shares, other.shares)).sum() / 2)

    def refilled(self, texts: pa.Array, settings: InputSettings) -> "Chart":
        """The same bars for other cells, such as those of a release."""
        filled = texts.drop_null()
        if self.edges:
            numbers = _numbers(filled, settings, self.is_dates)
            counts = np.histogram(np.clip(numbers, self.edges[0], self.edges[-1]), self.edges)[0]
        else:
            places = pc.index_in(filled, pa.array(self.values, pa.string())).drop_null()
            counts = np.bincount(places.to_numpy(), minlength=len(self.values))
        shares = np.array([*counts, len(filled) - counts.sum(), texts.null_count]) / max(len(texts), 1)
        return replace(self, shares=tuple(shares.tolist()), distinct=len(filled.unique()))

    def _between(self, low: float, high: float) -> str:
        return " to ".join(dict.fromkeys([self._spelled(low), self._spelled(high - self.is_whole)]))

    def _spelled(self, number: float) -> str:
        if self.is_dates:
            return (date(1970, 1, 1) + timedelta(number)).isoformat()
        return f"{number:.0f}" if self.is_whole or abs(number) >= 1000 else f"{number:.3g}"


def _position(value: float | date | str) -> float:
    """A number as it is, and a date as its day. Anything else is NaN."""
    with suppress(ValueError):
        return float(str(value).replace(",", "."))
    with suppress(ValueError):
        return (date.fromisoformat(str(value)) - date(1970, 1, 1)).days
    return np.nan


def chart_of(texts: pa.Array, settings: InputSettings, is_list: bool = False) -> Chart:
    """`texts` are a column's cells, null where they are missing. Those of a list are no numbers, but codes."""
    filled = texts.drop_null()
    counted = pc.value_counts(filled)
    values, counts = counted.field("values"), counted.field("counts").to_numpy()
    for as_dates in (False, True) if len(values) > MOST_BARS and not is_list else ():
        numbers = _numbers(filled, settings, as_dates)
        if len(numbers) >= LEAST_READ * len(filled):
            return _of_numbers(numbers, as_dates).refilled(texts, settings)
    if len(values) > max(MOST_BARS, len(filled) / 2):
        return Chart().refilled(texts, settings)
    common = values.take(np.argsort(-counts, kind="stable")[:MOST_BARS]).to_pylist()
    if len(values) <= MOST_BARS:
        common.sort(key=lambda value: (len(value) if value.isdigit() else 0, value))
    return Chart(values=tuple(common)).refilled(texts, settings)


def _of_numbers(numbers: np.ndarray, is_dates: bool) -> Chart:
    low, high = np.quantile(numbers, [TAIL, 1 - TAIL], method="nearest")
    if low == high:
        low, high = numbers.min(), max(numbers.max(), numbers.min() + 1)
    if is_whole := bool((numbers == np.round(numbers)).all()):
        width = np.ceil((high - low + 1) / MOST_BARS)  # bars that held 3 and 4 values by turns would look jagged
        edges = np.append(low + width * np.arange(np.ceil((high - low + 1) / width)), high + 1)
    else:
        edges = np.linspace(low, high, MOST_BARS + 1)
    return Chart(edges=tuple(np.unique(edges).tolist()), is_dates=is_dates, is_whole=is_whole)


def _numbers(filled: pa.Array, settings: InputSettings, as_dates: bool) -> np.ndarray:
    """Those of the cells that are numbers, or dates as days."""
    values = encoding.attempt(block_of(pa.table({"cells": filled}), settings), Column("cells"), as_dates).values
    return values[np.isfinite(values)]
