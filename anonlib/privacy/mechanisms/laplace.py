"""The SP-SV paper's x + Lap(Δf/ε), on the column's grid and clamped to its range."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from anonlib.privacy.mechanisms.base import DRAWS, Mechanism, Thresholds, ratio_bound


@dataclass(frozen=True)
class _Weights:
    """How many of the 2**64 draws give each outcome. Missing is no point on the line, so it has a row of its own."""

    rate: float
    side: np.ndarray  # of each offset from 0 up; the last stands for all that cross the whole range
    blank: int  # of missing, for a value
    missing: tuple[int, int, int] | None  # for missing: of each inner code, of each end code, and of missing

    @property
    def extremes(self) -> list[tuple[int, ...]]:
        """For each kind of output (an inner code, an end code, missing), weights that include its least and its
        greatest.

        Weights do not grow with the offset. An inner code is reached by one offset, so it weighs at most as offset 0
        and at least as the last offset but one. An end code is reached by a whole tail, so it weighs at most as all
        offsets from 0 outwards, and at least as the last offset alone.
        """
        centre, *_ = inner = (int(self.side[0]), int(self.side[-2]))
        end = ((DRAWS - self.blank + centre) // 2, int(self.side[-1]))
        kinds: list[tuple[int, ...]] = [inner, end]
        if self.missing:
            kinds = [(*of_values, own) for of_values, own in zip([*kinds, (self.blank,)], self.missing, strict=True)]
        return kinds if len(self.side) > 2 else kinds[1:]


class Laplace(Mechanism):
    """Adds an offset z with chance proportional to exp(-|z| ε / Δf), then clamps.

    With `blank`, every value turns into missing with one fixed chance, and missing into each value with the least
    chance that ε allows. `ratio` is exact because each weight in `_Weights.extremes` occurs.
    """

    name = "laplace"

    def __init__(self, size: int, blank: bool, epsilon: float, sensitivity: float | None, step: float) -> None:
        super().__init__(size, blank, epsilon)
        span = size - 1
        steps = span if sensitivity is None or math.isclose(sensitivity, span * step) else sensitivity / step
        self.sensitivity = span * step if sensitivity is None else sensitivity
        bound = ratio_bound(epsilon * max(1, span / steps))
        weights, self.ratio = _weights_within(span, min(epsilon / steps, 50.0), bound, blank)
        self._rate, self._side, self._blank = weights.rate, weights.side, np.uint64(weights.blank)
        self._table = Thresholds(np.concatenate([self._side[:0:-1], self._side, np.full(int(blank), self._blank)]))
        if weights.missing:
            inner, end, own = weights.missing
            self._missing_row = np.full(size + 1, inner, np.uint64)
            self._missing_row[[0, span, size]] = np.array([end, end, own], np.uint64)
            self._missing_table = Thresholds(self._missing_row)

    def apply(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        span = self.size - 1
        entries = self._table.pick(draws)
        released = entries + codes.astype(entries.dtype)
        released -= span
        released.clip(0, span, out=released)
        if self.blank:
            np.maximum(released, (entries > 2 * span) * entries.dtype.type(self.size), out=released)
            missing = np.flatnonzero(codes == self.size)
            released[missing] = self._missing_table.pick(draws[missing])
        return released.astype(codes.dtype)

    def weights(self, true: np.ndarray, released: np.ndarray) -> np.ndarray:
        span = self.size - 1
        distance = np.abs(released - true).clip(0, span)
        tail = self._table.starts[span + 1 - distance]
        weights = np.where((released == 0) | (released == span), tail, self._side[distance])
        if not self.blank:
            return weights
        weights = np.where(released == self.size, self._blank, weights)
        return np.where(true == self.size, self._missing_row[released], weights)

    def below(self, true: np.ndarray, edge: np.ndarray) -> np.ndarray:
        return self._table.starts[edge - true + self.size - 1] / float(DRAWS)

    def unbiased(self, figures: np.ndarray) -> np.ndarray:
        """A two-sided geometric blur is undone by a second difference; a clamped end takes a first difference."""
        keep = math.exp(-self._rate)
        lose = max(-math.expm1(-self._rate), 1e-18)
        steps = np.diff(figures[..., : self.size])
        scores = figures.astype(float)
        scores[..., 1 : self.size - 1] -= keep / lose**2 * np.diff(steps)
        scores[..., 0] -= keep / lose * steps[..., 0]
        scores[..., self.size - 1] += keep / lose * steps[..., -1]
        if self.blank:
            values, row, lost = scores[..., :-1], self._missing_row / float(DRAWS), float(self._blank) / DRAWS
            gain = (int(self._missing_row[-1]) - int(self._blank)) / DRAWS
            scores[..., -1] = (figures[..., -1] * (1 - lost) - values @ row[:-1]) / gain
            values -= lost * scores[..., -1:]
            values /= 1 - lost
        return scores

    def _parameters(self) -> dict[str, Any]:
        return {"sensitivity": self.sensitivity, "scale": self.sensitivity / self.declared}


def _weights_within(span: int, rate: float, bound: Fraction, blank: bool) -> tuple[_Weights, Fraction]:
    """The weights and their exact ratio. `rate` is lowered just enough for the rounded weights to meet `bound`."""
    for easing in (*(10.0**power for power in range(-12, 0)), 1.0):
        weights = _of_values(span, rate * (1 - easing), bound, 0)
        if blank:
            weights = _with_missing(weights, bound)
        ratio = max(Fraction(max(kind), min(kind)) for kind in weights.extremes)
        if ratio <= bound:
            return weights, ratio
    raise ValueError("No table of 64-bit draws meets so small an epsilon.")


def _of_values(span: int, rate: float, bound: Fraction, blank: int) -> _Weights:
    """The weights for a true value. Inner offsets' are computed in floats; the outermost takes the remaining draws."""
    spare = 2**16 + 4 * span  # more than rounding can add
    centre = max(2, int((DRAWS - blank - spare) * math.tanh(rate / 2)) // 2 * 2)
    side = (float(centre) * np.exp(-rate * np.arange(span + 1))).astype(np.uint64)
    side = np.minimum.accumulate(side.clip(np.uint64(math.ceil(centre / bound)), np.uint64(centre)))
    side[0] = centre
    side[span] = (DRAWS - blank - centre) // 2 - int(side[1:span].sum())
    return _Weights(rate, side, blank, None)


def _with_missing(plain: _Weights, bound: Fraction) -> _Weights:
    """`plain` with missing added, as an input and as an output.

    A missing cell is released as a value in `share` of its draws, the least that `bound` allows. A value is released as
    missing in `blank` draws, enough that a missing cell may stay missing in all its other draws.
    """
    span = len(plain.side) - 1
    share = (DRAWS + span * int(plain.side[0])) / bound / DRAWS
    blank = 2 * math.ceil(DRAWS // 2 * (1 - share) / (bound - share))
    side = _of_values(span, plain.rate, bound, blank).side
    inner = math.ceil(int(side[0]) / bound)
    left = DRAWS - (span - 1) * inner
    end = math.ceil(max((DRAWS - blank + int(side[0])) // 2 / bound, (left - blank * bound) / 2))
    return _Weights(plain.rate, side, blank, (inner, end, left - 2 * end))
