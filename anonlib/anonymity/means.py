"""`kanon --microaggregate`: a number or date is released as the mean of its class."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from anonlib.anonymity.layout import Layout
from anonlib.anonymity.quasi import Ranges, Recoded
from anonlib.checking import Report
from anonlib.engine.job import Cells
from anonlib.policy import Grid
from anonlib.util import arrays

_MORE_PLACES = 2  # than the grid has


class Averaged(Recoded):
    cells = "the mean of its class"
    plain: Ranges

    def spell(self, cells: Cells, starts: np.ndarray, rows: np.ndarray | None = None) -> pa.Array:
        """The mean of the filled cells, of which each stands for `rows`. A date is rounded to the day."""
        assert isinstance(grid := self.column.domain, Grid)
        weights = self.present(cells) * (1 if rows is None else rows)
        filled = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * self.plain.numbers(cells), starts) / np.maximum(filled, 1)
        if grid.is_date:
            return arrays.to_arrow(np.rint(means).astype(np.int32), filled > 0).view(pa.date32()).cast(pa.string())
        return arrays.to_arrow(means.round(grid.places + _MORE_PLACES) + 0.0, filled > 0).cast(pa.string())


def without_their_loss(report: Report, layout: Layout) -> Report:
    """A mean looks like an exact value, so the checker cannot see what it lost. The report must not call that 0."""
    averaged = [quasi.column.name for quasi in layout.quasi.values() if isinstance(quasi, Averaged)]
    if not averaged:
        return report
    return replace(report, ncp=None, ncp_by_column=report.ncp_by_column | dict.fromkeys(averaged))
