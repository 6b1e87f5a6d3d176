"""What every input offers: a header, and blocks of rows. The simplest such source, a table in memory, is here too."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias, TypeVar

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import header
from anonlib.io.readers.cells import name_key
from anonlib.io.readers.files import File, LocalFile, unchanged
from anonlib.io.readers.spelling import SAMPLE_ROWS, Spelling, decide
from anonlib.policy.domain import fold
from anonlib.policy.input_settings import InputSettings
from anonlib.util.threads import in_parallel

if TYPE_CHECKING:
    from anonlib.policy import Column

R = TypeVar("R")

BLOCK_ROWS = 2**17  # of a source that is not text
MAX_COLUMNS = 20_000
MANY_FILES = 20  # from this many on, similar small files are read as one source, with one spelling

Wanted: TypeAlias = "Sequence[Column | str]"


def names_of(columns: Wanted) -> list[str]:
    return [column if isinstance(column, str) else column.name for column in columns]


@dataclass
class Block:
    """Some rows of one source. `table` holds the wanted columns under the names by which they were asked for."""

    table: pa.Table
    source: "Source"
    offset: int  # unique in the source, and rising in the order of its rows
    place: Callable[[int], str]  # where a row stands, for a message: "patients.csv line 4012"
    # How many cells of each column were "clamped", "emptied" or read as "other".
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def origin(self) -> tuple[int, int]:
        return self.source.index, self.offset

    def __len__(self) -> int:
        return self.table.num_rows


Piece = Callable[[], Block]  # a block that has not been parsed yet


@dataclass(kw_only=True)
class Source:
    """One opened input. It can be read any number of times, and a file's pickled source holds none of its cells."""

    index: int = 0  # its place among the inputs
    name: str
    names: tuple[str, ...]
    settings: InputSettings
    spellings: tuple[Spelling, ...] = ()  # for Parquet and ORC, these are set only in the source of a block
    file: File | None = None
    estimated_rows: int = 0
    notes: tuple[str, ...] = ()  # sentences for the summary, on what was skipped
    splittable: bool = False  # whether any run of whole lines, as stored, can be read alone
    start: int = 0  # in a splittable file, the first row starts at or before this byte
    groups: range = range(0)  # which row groups to read, if the file has them; any run of them can be read alone
    chunk_bytes: int | None = None  # how much text makes a piece, if not the usual amount
    typed: bool = False  # whether numbers were stored as numbers, so that 02155 lost its zero

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{self.name} has more than {MAX_COLUMNS:,} columns. Export only those that you need.")

    @property
    def size(self) -> int | None:
        """Bytes as stored."""
        return self.file.size if self.file else None

    def at(self, file: File | str | PathLike[str]) -> Self:
        """This source, read from a copy of its file."""
        return replace(self, file=LocalFile.at(file) if isinstance(file, str | PathLike) else file)

    def pieces(self, columns: Wanted, stream: BinaryIO | None = None, start: int = 0) -> Iterator[Piece]:
        """Cut the rows into one or more pieces, in order. Calling a piece does the costly work, on any thread.

        A splittable source can be given a `stream` of the lines from byte `start` of its file on.
        """
        raise NotImplementedError

    def locate(self, columns: Wanted) -> list[int]:
        """The position of each column in the header."""
        found: dict[int, str] = {}
        positions = [self._position(name) for name in names_of(columns)]
        for position, name in zip(positions, names_of(columns), strict=True):
            if found.setdefault(position, name) != name:
                raise InputError(f'{self.name} has only one column for both "{found[position]}" and "{name}".')
        return positions

    def spelling(self, name: str) -> Spelling:
        try:
            return self.spellings[self._position(name)]
        except InputError:  # a job has derived this column from others
            return Spelling()

    def numbered(self, table: pa.Table, start: int) -> Block:
        """A block whose first row is row `start` of this source, counted from 0."""
        return Block(table, self, start, lambda row: f"{self.name} row {start + row + 1}")

    def in_pieces(self, tables: Iterable[pa.Table], before: int = 0) -> Iterator[Piece]:
        """Cut `tables` into pieces, for a source that is not text.

        `before` is how many of its rows come before them.
        """
        for table in tables:
            for first in range(0, table.num_rows or 1, BLOCK_ROWS):
                rows = min(BLOCK_ROWS, table.num_rows - first)
                yield partial(self.numbered, table.slice(first, rows), before + first)
            before += table.num_rows

    def find(self, wanted: str) -> list[int]:
        """The positions of the columns that have the name `wanted` or, if none has, another spelling of it."""
        if self.names.count(wanted) == 1:
            return [self.names.index(wanted)]
        for form in (str.strip, fold, name_key):
            key = form(wanted)
            if found := [position for position, name in enumerate(self.names) if form(name) == key]:
                return found
        return []

    def _position(self, wanted: str) -> int:
        found = self.find(wanted)
        if len(found) > 1:
            places = " and ".join(str(position + 1) for position in found[:2])
            raise InputError(f'{self.name}: columns {places} are both called "{wanted}". Rename one.')
        if not found:
            raise InputError(f'{self.name} has no column "{wanted}". {self._advice(wanted)}')
        return found[0]

    def _advice(self, wanted: str) -> str:
        """A hint for a missing column. It does not list the names: in a headerless file they are somebody's values."""
        keys = {name_key(name): name for name in self.names}
        if close := difflib.get_close_matches(name_key(wanted), keys, 1, cutoff=0.8):
            return f'Did you mean "{keys[close[0]]}"?'
        if self.settings.columns:
            return "Check the policy, and the names in [input] columns."
        if self.typed or keys.keys() & set(map(name_key, self.settings.expected)):
            return "Correct the name in the policy, or leave the column out of it."
        return "If it has no header, name its columns in [input] columns; check [input] delimiter too."


def map_blocks(
    work: Callable[[Block], R], sources: Sequence[Source], columns: "Wanted | Callable[[Source], Wanted]"
) -> Iterator[R]:
    """Apply `work` to each block, and yield the results in order. Parsing and work are spread over all cores."""
    pieces = (piece for source in sources for piece in source.pieces(columns(source) if callable(columns) else columns))
    with unchanged([source.file for source in sources]):
        yield from in_parallel(lambda piece: work(piece()), pieces)


def selected(table: pa.Table, keys: Sequence[int | str], names: Sequence[str]) -> pa.Table:
    """The columns `keys` under `names`. A table of no columns keeps its length."""
    return table.select(keys).rename_columns(names) if keys else table.select([])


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
    head = table.slice(0, SAMPLE_ROWS) if isinstance(table, pa.Table) else table.iloc[:SAMPLE_ROWS]
    if settings.columns and names == tuple(map(str, range(len(settings.columns)))):  # read_csv(header=None)
        names = settings.columns
    sample = _arrow(head, list(range(len(names))), list(names))
    header.refuse_import_ids(name, sample)
    return TableSource(
        name=name,
        names=names,
        settings=settings,
        spellings=decide(sample, settings),
        estimated_rows=len(table),
        table=table,
    )


def _arrow(table: Any, positions: list[int], names: list[str]) -> pa.Table:
    """The wanted columns as an Arrow table. A DataFrame's other columns are never converted."""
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
