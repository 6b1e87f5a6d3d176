"""The job that writes one of the linked tables. Each table's job draws the same people, and then its own part."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from anonlib.privacy.keys import Keys
from anonlib.privacy.samplers import Stream
from anonlib.synthesis.histories.joining import Histories, positions
from anonlib.synthesis.histories.learning import LearnedHistories
from anonlib.synthesis.histories.tables import Table
from anonlib.synthesis.sampling import SampleJob
from anonlib.util import arrays

CHUNK_ROWS = 1 << 19  # about the most that the people of one chunk have in one table


class HistoryJob(SampleJob):
    def __init__(self, table: Table, learned: LearnedHistories, people: int, keys: Keys) -> None:
        """The jobs of all tables must get the same arguments after `table`."""
        super().__init__(learned.people.survey.axes, [learned.people.sampler()], people, keys.prf("people"))
        rows = people * max((one.rows_each for one in learned.rows.values()), default=1)
        self.buckets = self._chunks = min(max(self._chunks, int(rows // CHUNK_ROWS)), people)
        self._table, self._keys = table, keys
        self._chain = learned.rows[table.name].chain if table.name in learned.rows else None
        self._count_slot = None if table.is_people else learned.count_slot(table.name)
        self.name, self.header = f"sampling {table.name}", list(table.header)
        self._fields = {axis.name: axis.field for axis in table.axes()}

    def sample(self, chunk: int) -> list[np.ndarray]:
        """The codes of a chunk's rows, for each column of the header. People are numbered from 1."""
        table, person = self._table, super().sample(chunk)
        earlier = chunk * (self.rows // self._chunks) + min(chunk, self.rows % self._chunks)
        ids = row_keys = earlier + 1 + np.arange(len(person[0]))
        codes = person[: len(self._fields)]
        if self._count_slot is not None:
            histories = self._histories(chunk, person, person[self._count_slot].astype(np.int64))
            ids, codes = np.repeat(ids, histories.sizes), histories.codes
            row_keys = (ids - 1) * self.axes[self._count_slot].field.domain.size + positions(histories.sizes) + 1
        named = {table.id.name: ids} | dict(zip(self._fields, codes, strict=True))
        return [named.get(name, row_keys) for name in self.header]

    def _histories(self, chunk: int, person: Sequence[np.ndarray], sizes: np.ndarray) -> Histories:
        if self._chain is None:
            return Histories(sizes, [])
        layout, stream = self._chain.layout, Stream(self._keys.prf("rows", self._table.name, chunk))
        return layout.columns.restored(self._chain.simulate(layout.person_bins(person), sizes, stream))

    def decode(self, codes: Sequence[np.ndarray]) -> pa.Table:
        columns = [
            self._fields[name].decode(column) if name in self._fields else arrays.to_arrow(column)
            for name, column in zip(self.header, codes, strict=True)
        ]
        return pa.Table.from_arrays(columns, self.header)
