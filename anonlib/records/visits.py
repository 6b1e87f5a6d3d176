"""`[release] visit_number`: the order of a person's rows in time, which dates cut to the year no longer show."""

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.engine.job import Cells
from anonlib.io.readers import Block
from anonlib.policy import Column
from anonlib.policy.loading import VISIT_NUMBER
from anonlib.records.fields import Field
from anonlib.util import arrays
from anonlib.util.ragged import firsts


class VisitNumber(Field):
    """The field of the visit number. The mapper sends the exact time, which `numbered` replaces in the reducer."""

    def __init__(self, dates: Column) -> None:
        super().__init__(Column(VISIT_NUMBER))
        self._dates = dates

    def encode(self, block: Block) -> np.ndarray:
        return encoding.seconds(block, self._dates)

    def present(self, cells: Cells) -> np.ndarray:
        return ~np.isnan(cells)

    def decode(self, cells: Cells) -> pa.Array:
        return arrays.to_arrow(np.nan_to_num(cells).astype(np.int64), self.present(cells))


def numbered(times: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Number each person's distinct times from 1, with NaN for a missing one. A person starts where `ranks` is 0."""
    person = np.cumsum(ranks == 0) - 1
    order = np.lexsort((times, person))
    visit, numbers = np.cumsum(firsts(times[order]) | (ranks == 0)), np.empty(len(times))
    numbers[order] = visit - visit[ranks == 0][person] + 1
    return np.where(np.isnan(times), np.nan, numbers)
