"""Arrow and pandas tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import header, spelling
from anonlib.io.readers.source import Block, Piece, Source, Wanted, names_of, selected
from anonlib.policy.input_settings import InputSettings


@dataclass(kw_only=True)
class TableSource(Source):
    table: Any = field(repr=False)

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        yield from self.in_pieces([_arrow(self.table, self.locate(columns), names_of(columns))])


def open_table(table: Any, settings: InputSettings, name: str) -> TableSource:
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        table = table.reset_index(levels) if levels else table
        names = tuple(map(str, table.columns))
    elif isinstance(table, pa.Table | pa.RecordBatch) or hasattr(table, "__arrow_c_stream__"):
        table = table if isinstance(table, pa.Table) else pa.table(table)
        names = tuple(table.column_names)
    else:
        raise InputError(f"An input must be a path, or a pandas or Arrow table, not a {type(table).__name__}.")
    head = table.slice(0, spelling.SAMPLE_ROWS) if isinstance(table, pa.Table) else table.iloc[: spelling.SAMPLE_ROWS]
    if settings.columns and names == tuple(map(str, range(len(settings.columns)))):  # read_csv(header=None)
        names = settings.columns
    sample = _arrow(head, list(range(len(names))), list(names))
    header.refuse_import_ids(name, sample)
    return TableSource(
        name=name,
        names=names,
        settings=settings,
        spellings=spelling.decide(sample, settings),
        estimated_rows=len(table),
        table=table,
    )


def _arrow(table: Any, positions: list[int], names: list[str]) -> pa.Table:
    """Of a DataFrame, only the wanted columns are converted."""
    if isinstance(table, pa.Table):
        return selected(table, positions, names)
    if not positions:
        return pa.table([pa.nulls(len(table))], [""]).select([])
    return pa.table([_from_pandas(table.iloc[:, position]) for position in positions], names)


def _from_pandas(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types, such as numbers and "?"
        return pa.array(series.astype(object).map(_spelled, na_action="ignore"), pa.string(), from_pandas=True)


def _spelled(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def block_of(table: pa.Table, settings: InputSettings | None = None, name: str = "the table") -> Block:
    """A whole table in memory as one block."""
    return open_table(table, settings or InputSettings(), name).numbered(table, 0)
