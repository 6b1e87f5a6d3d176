"""The one holder of exact counts in the driver. It gives out only noisy answers, and charges for each."""

import hashlib
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.privacy.zcdp import cost

Columns = tuple[int, ...]  # places in the table


class Step(NamedTuple):
    kind: str  # "measure" or "select"
    columns: Columns
    scale: Fraction
    cells: int
    noisy: np.ndarray | None = None


class Curator:
    def __init__(self, keys: Keys, rho: Fraction, unit: int = 1) -> None:
        """One person adds at most `unit` to all the cells of a table together.

        Noise and scores are in those integer units, at `unit` times the stated scale, so a step's ρ does not depend on
        `unit`. Scales, answers and expected counts are in people.
        """
        self.steps: list[Step] = []
        self._keys, self._left, self._unit = keys, rho, unit
        self._fingerprint = hashlib.sha256()

    def hold(self, tables: Sequence[Columns], cells: Sequence[int], counts: np.ndarray) -> None:
        """Take the counts of `tables`, end to end, in place of any before. What follows them only labels the draws.

        Under a fixed key and release id, draws that two runs shared would cancel, and bare the change in a count. So
        any change in the rows redraws all noise.
        """
        self._tables, self._starts = list(tables), np.cumsum([0, *cells])
        self._exact = counts[: self._starts[-1]]
        self._fingerprint.update(repr((self._tables, list(cells))).encode() + counts.astype("<i8").tobytes())

    @property
    def left(self) -> Fraction:
        """The ρ that is not yet spent."""
        return self._left

    def measure(self, table: int, sigma: Fraction, starts: np.ndarray | None = None) -> np.ndarray:
        """The counts of one table, with noise. With `starts`, the sums of the runs of cells that begin there."""
        exact = self._exact[self._starts[table] : self._starts[table + 1]]
        if starts is not None:
            if starts[0] != 0 or (np.diff(starts) <= 0).any():  # `reduceat` would then count a person twice
                raise RuntimeError("The runs of a measurement must not overlap.")
            exact = np.add.reduceat(exact, starts)
        stream = self._charge("measure", sigma, table if starts is None else [table, starts.tolist()])
        noisy = (exact + samplers.discrete_gaussian(stream, sigma * self._unit, len(exact))) / self._unit
        self.steps.append(Step("measure", self._tables[table], sigma, len(noisy), noisy))
        return noisy

    def select(
        self, expected: np.ndarray, penalties: np.ndarray, scale: Fraction, allowed: Callable[[int], bool]
    ) -> int:
        """A table whose counts are far from the `expected` ones. No argument may depend on exact counts.

        What `allowed` is asked does depend on them, so its answers must not depend on earlier questions.
        """
        distances = np.add.reduceat(np.abs(self._exact - self._in_units(expected)), self._starts[:-1])
        scores = distances - self._in_units(penalties)
        stream = self._charge("select", scale, hashlib.sha256(scores.astype("<i8").data).hexdigest())
        table = samplers.exponential_choice(stream, scores, scale * self._unit, cache(allowed))
        self.steps.append(Step("select", self._tables[table], scale, int(np.diff(self._starts)[table])))
        return table

    def _in_units(self, people: np.ndarray) -> np.ndarray:
        return np.rint(people * self._unit).astype(np.int64)

    def _charge(self, kind: str, scale: Fraction, subject: object) -> samplers.Stream:
        """The draws for one step. There is no other way to get any."""
        if cost(scale) > self._left:
            raise RuntimeError("A step would overspend rho.")
        self._left -= cost(scale)
        labels = kind, len(self.steps), str(scale), subject, self._fingerprint.hexdigest()
        return samplers.Stream(self._keys.prf("synth", *labels))
