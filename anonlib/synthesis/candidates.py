"""The pairs and triples of columns that may be measured, and what a model expects of their counts."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from anonlib.synthesis.curator import Columns
from anonlib.synthesis.model import TINY, Model

CELLS_PER_SIGMA = 3  # a table with more cells than this times people / σ is nearly all noise
MAX_TABLE_CELLS = 20_000
MAX_SPARSE_CELLS = 42_000  # of two lists, one of which may determine the other. Then most cells are clearly empty
LIMITS = {2: (200, 5000, 1_000_000), 3: (50, 2000, 400_000)}  # by width: columns, tables, and cells in all
RAKINGS = 2


def worth_counting(
    singles: Sequence[np.ndarray], sigma: float, required: Sequence[Columns], lists: Collection[int] = ()
) -> list[Columns]:
    """Pairs, `required` ones first, and then triples. Past the limits, those whose columns vary most are kept.

    `lists` are the columns of categories.
    """
    people = singles[0].sum()
    variety = [1 - float(((counts / people) ** 2).sum()) for counts in singles]
    varied = sorted((one for one, counts in enumerate(singles) if len(counts) > 1), key=lambda one: -variety[one])
    most = min(max(CELLS_PER_SIGMA * people / sigma, 4), MAX_TABLE_CELLS)
    chosen = dict.fromkeys(required)
    for width, (columns, tables, room) in LIMITS.items():
        every = combinations(sorted(varied[:columns]), width)
        for table in sorted(every, key=lambda table: -math.prod([variety[one] for one in table])):
            limit = MAX_SPARSE_CELLS if width == 2 and all(one in lists for one in table) else most
            if tables and (cells := math.prod([len(singles[one]) for one in table])) <= min(limit, room):
                chosen[table] = None
                tables, room = tables - 1, room - cells
    return list(chosen)


class Expectations:
    """A model's counts for the candidates, end to end.

    Pairs and measured triples are exact. Another triple is raked to its three pairs, which is close, and far cheaper.
    """

    def __init__(self, sizes: Sequence[int], candidates: Sequence[Columns]) -> None:
        self.cells = [math.prod(sizes[column] for column in table) for table in candidates]
        self.starts = np.cumsum([0, *self.cells])
        self._triples: dict[Columns, int] = {table: place for place, table in enumerate(candidates) if len(table) == 3}
        bins = np.cumsum([0, *sizes])

        def in_square(first: int, second: int) -> np.ndarray:
            rows, columns = (np.arange(bins[one], bins[one + 1]) for one in (first, second))
            return (rows[:, None] * bins[-1] + columns).reshape(-1)

        self._pairs = np.concatenate([in_square(*table) for table in candidates if len(table) == 2] or [bins[:0]])
        self._sides = []  # for each side of the triples: its cells' places in the square, and each cell's side cell
        for left_out in range(3 if self._triples else 0):
            places, sides, count = [], [], 0
            for table in self._triples:
                places.append(in_square(*(column for axis, column in enumerate(table) if axis != left_out)))
                shape = [1 if axis == left_out else sizes[column] for axis, column in enumerate(table)]
                side = np.arange(count, count := count + len(places[-1])).reshape(shape)
                sides.append(side.repeat(sizes[table[left_out]], left_out).reshape(-1))
            self._sides.append((np.concatenate(places), np.concatenate(sides)))
        self._raked = np.ones(self.starts[-1] - len(self._pairs))  # each round goes on from the last

    def of(self, model: Model, pairs: np.ndarray) -> np.ndarray:
        """`pairs` is the model's `pair_shares`."""
        square = pairs.reshape(-1) * model.people
        for places, sides in self._sides * RAKINGS:
            self._raked *= ((square.take(places) + 1e-9) / (np.bincount(sides, self._raked) + TINY)).take(sides)
        expected = np.concatenate([square.take(self._pairs), self._raked])
        for table in model.measured.keys() & self._triples.keys():
            place = self._triples[table]
            expected[self.starts[place] : self.starts[place + 1]] = model.counts(table)
        return expected
