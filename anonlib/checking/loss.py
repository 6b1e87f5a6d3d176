"""Information loss as the normalised certainty penalty (NCP), and what it needs to know of the original table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.checking.rows import read_single_values
from anonlib.engine.job import Count, Executor, Job, Packet
from anonlib.io.readers import Block, Source
from anonlib.policy import Categories, Column, Grid
from anonlib.records.notation import Coverage, read_cells
from anonlib.util import arrays


@dataclass(frozen=True)
class Original:
    """The table behind a release: its rows, and the values that occur in each categorical column (None is missing)."""

    rows: int
    values: Mapping[str, Collection[str | None]]


class Penalty:
    """What a released cell of one column loses, from 0 for a single value to 1 for `*`.

    A range loses its width as a share of the column's range. A set or label loses the share of the categories that it
    covers. Given `seen`, the values of the original table, only categories that occur there count.
    """

    def __init__(self, column: Column, seen: Collection[str | None] | None) -> None:
        if column.domain is None and seen is not None:
            column = replace(column, domain=Categories(tuple(value for value in seen if value is not None)))
        self._column = column
        self.applies = column.domain is not None and (column.keeps_values or column.treat == "generalise")
        if isinstance(column.domain, Categories):
            occurring = set(column.domain.values if seen is None else seen)
            self._occurring_values = max(len(occurring), 1)
            counted = [value in occurring for value in column.domain.values] + [seen is None or None in occurring]
            self._occurring_before = np.cumsum([0, *counted])

    def costs(self, cells: pa.Array) -> np.ndarray:
        """The cost of each cell; NaN for one that cannot be read."""
        return self.of(read_cells(cells, self._column))

    def of(self, coverage: Coverage) -> np.ndarray:
        """The cost of cells that have been read."""
        domain, sizes = self._column.domain, coverage.sizes()
        if isinstance(domain, Grid):
            costs = (sizes - 1) * float(domain.step / (domain.high - domain.low))
        else:
            covered = coverage.total(self._occurring_before[coverage.last + 1] - self._occurring_before[coverage.first])
            costs = np.where(covered > 1, covered / self._occurring_values, 0)
        return np.select([sizes == 0, sizes == coverage.codes], [np.nan, 1], np.minimum(costs, 1))

    def total(self, block: Block, cells: pa.Array, of_row: np.ndarray) -> tuple[float, int]:
        """The cost of a block's rows, and how many of their cells cannot be read. Such a cell costs 1."""
        if not self.applies:
            return 0.0, 0
        costs, rows = self.costs(cells), np.bincount(of_row, minlength=len(cells))
        if isinstance(self._column.domain, Grid) and rows[np.isnan(costs)].any():
            # A number off the grid, or beyond the range, is still one exact value.
            costs[of_row[~np.isnan(read_single_values(block, self._column).values)]] = 0
        return float((np.nan_to_num(costs, nan=1) * rows).sum()), int(rows[np.isnan(costs)].sum())


def read_original(executor: Executor, sources: Sequence[Source], quasi: Sequence[Column]) -> Original:
    """Count the rows of the original table, and list its categories."""
    job = _ReadOriginal(quasi)
    found = executor.collect(job, sources)
    return Original(found.counts["rows"], {packet.kind: packet.arrays[0].tolist() for packet in found.packets})


class _ReadOriginal(Job):
    name = "reading the original"
    buckets = 1

    def __init__(self, quasi: Sequence[Column]) -> None:
        self.columns = quasi

    def map(self, block: Block) -> Iterator[Packet | Count]:
        yield Count("rows", len(block))
        for column in self.columns:
            if column.domain is None:
                yield Packet(0, column.name, (pc.unique(encoding.text(block, column)),))
            elif isinstance(column.domain, Categories):
                codes = arrays.to_numpy(pc.unique(arrays.to_arrow(encoding.encode(block, column))))
                yield Packet(0, column.name, (column.domain.decode(codes),))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        seen: dict[str, pa.Array] = {}
        for packet in packets:
            values = packet.arrays[0]
            seen[packet.kind] = pc.unique(pa.concat_arrays([seen.get(packet.kind, values[:0]), values]))
        return (Packet(bucket, name, (values,)) for name, values in seen.items())
