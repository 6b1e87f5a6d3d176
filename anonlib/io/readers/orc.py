"""ORC files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyarrow.orc import ORCFile

from anonlib.errors import InputError

_TRANSACTIONAL = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class OrcReader:
    def __init__(self, stream: Any, name: str) -> None:
        if not hasattr(ORCFile, "iter_batches"):  # without it, a whole stripe must fit in memory
            raise InputError(
                f"{name} is ORC, which needs pyarrow 27 or later, and this is {pa.__version__}. "
                "Run pip install 'pyarrow>=27', or export the table as Parquet."
            )
        self._file, self._name = ORCFile(stream), name
        self.schema, self.rows, self.groups = self._file.schema, self._file.nrows, self._file.nstripes
        if self.schema.names == _TRANSACTIONAL:
            raise InputError(f"{name} is a log of changes to a transactional Hive table. Export its current rows.")

    def rows_in(self, groups: range) -> int:
        if len(groups) == self.groups:
            return self.rows
        return sum(batch.num_rows for batch in self._file.iter_batches(1 << 20, groups, columns=[]))

    def tables(self, keys: list[str], rows: int, groups: range, repeating: Sequence[str] = ()) -> Iterator[pa.Table]:
        try:
            for batch in self._file.iter_batches(rows, groups, columns=keys):
                yield pa.Table.from_batches([batch])
        except pa.ArrowInvalid as error:
            if "out of range for nanosecond" not in str(error):
                raise
        else:
            return
        times = " or ".join(f'"{key}"' for key in keys if pa.types.is_timestamp(self.schema.field(key).type))
        raise InputError(
            f"{self._name}: column {times} holds a timestamp outside the years 1678 to 2261, which Arrow cannot read "
            "from ORC. Export the column as dates or text, or the table as Parquet."
        )

    def whole(self) -> pa.Table:
        return self._file.read()
