"""Tables of codes (rows by columns, `domain.size` for missing), and domains for columns that have none.

Such domains come from the data. That is sound here, because an audit publishes no rows and they never reach a report.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, block_of, map_blocks
from anonlib.io.readers.cells import is_date
from anonlib.policy import Categories, Column, Grid
from anonlib.policy.domain import MAX_CODES
from anonlib.records.fields import TruncatedCategory
from anonlib.util import arrays

CODE = np.int32  # the type of a table of codes. It holds `MAX_CODES`, but not a product of two codes
CACHED_ROWS = 1 << 14  # hashed at once, so that they stay in the processor's cache
UNSEEN = "\x00unseen"  # the last of a derived domain's categories: any value that the original does not hold
MAX_DECIMAL_PLACES = 6
_ANY_DATE = Grid(Decimal(0), Decimal(1), is_date=True)


def missing_code(column: Column) -> int:
    assert column.domain is not None  # the audit gives every column a domain
    return column.domain.size


def cell_hashes(codes: np.ndarray, position: int) -> np.ndarray:
    """64 well-mixed bits for each code (SplitMix64). A row's hash is their sum, so a column can be taken out again."""
    mixed = codes.astype(np.uint64)
    mixed += np.uint64((position + 1) << 40)
    for odd, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        mixed *= np.uint64(odd)
        mixed ^= mixed >> np.uint64(shift)
    return mixed


def row_hashes(table: np.ndarray, columns: Sequence[int] | None = None) -> np.ndarray:
    """A hash of each row, or of its cells in `columns`."""
    return column_hashes([table[:, i] for i in (range(table.shape[1]) if columns is None else columns)], len(table))


def column_hashes(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """`row_hashes` of the table that has these columns."""
    hashes = np.zeros(rows, np.uint64)
    for start in range(0, rows, CACHED_ROWS):
        part = slice(start, start + CACHED_ROWS)
        for position, codes in enumerate(columns):
            hashes[part] += cell_hashes(codes[part], position)
    return hashes


def count_between(ordered: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How many of `ordered` lie from each `low` to its `high`, both included."""
    return np.searchsorted(ordered, high, "right") - np.searchsorted(ordered, low, "left")


def occurrences(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """How often each of `values` occurs in `among`."""
    # Small codes are counted in an array, and anything else in a hash table.
    if values.dtype.kind == "i" and len(values) and len(among) and max(values.max(), among.max()) < len(among):
        return np.bincount(among, minlength=values.max() + 1)[values]  # codes, which are never negative
    distinct = pc.dictionary_encode(arrays.to_arrow(values))
    found = pc.index_in(arrays.to_arrow(among), distinct.dictionary).drop_null()
    return np.bincount(arrays.to_numpy(found), minlength=len(distinct.dictionary))[arrays.to_numpy(distinct.indices)]


def commonest(codes: np.ndarray) -> int:
    values, counts = np.unique(codes, return_counts=True)
    return int(values[counts.argmax()])


def share(flags: np.ndarray) -> float | None:
    """The mean, or None if `flags` is empty."""
    return float(flags.mean()) if len(flags) else None


def spell(column: Column, codes: np.ndarray) -> list[str]:
    """The codes as a report writes them."""
    assert column.domain is not None
    return ["(missing)" if value is None else str(value) for value in column.domain.decode(codes).to_pylist()]


def read_blocks(sources: Sequence[Source], columns: Sequence[Column]) -> list[Block]:
    return list(map_blocks(lambda block: block, sources, columns))


def texts(blocks: Sequence[Block], column: Column) -> pa.Array:
    return pa.concat_arrays([encoding.text(block, column) for block in blocks])


def with_domain(column: Column, blocks: Sequence[Block]) -> Column:
    """`column` as numbers or dates if all its cells are such, and otherwise as categories."""
    values = pc.unique(texts(blocks, column)).drop_null()
    is_code = column.role == "id" or column.treat in ("truncate", "pseudonym")
    if not is_code and not pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py():
        is_typed_date = is_date(blocks[0].table[column.name].type)  # it would be read as a number of days
        for domain in (_ANY_DATE,) if is_typed_date else (None, _ANY_DATE):
            with suppress(InputError):
                numbers = np.concatenate([encoding.numbers(block, replace(column, domain=domain)) for block in blocks])
                numbers = np.unique(numbers[np.isfinite(numbers)])
                if column.treat == "shift":  # a shifted date may lie outside the true ones
                    numbers = np.union1d(numbers - (column.days or 0), numbers + (column.days or 0))
                if grid := _grid(numbers, is_date=domain is not None):
                    return replace(column, domain=grid)
    return replace(column, domain=Categories((*values.sort().to_pylist(), UNSEEN), other=UNSEEN))


def is_identifier(column: Column, rows: int) -> bool:
    """Whether the column names people or events: it is an id, a pseudonym, or text that differs in most rows."""
    if column.role == "id" or column.treat == "pseudonym":
        return True
    return is_derived(column) and column.treat != "truncate" and missing_code(column) > rows / 2


def is_derived(column: Column) -> bool:
    """Whether the column's categories are private text, taken from the data."""
    return isinstance(column.domain, Categories) and column.domain.other == UNSEEN


def hides_detail(column: Column, released: pa.Array, original: Sequence[Block]) -> bool:
    """Whether the policy's domain gives one code to true values that the release tells apart, and so hides a leak."""
    if column.hierarchy or (isinstance(column.domain, Categories) and column.domain.other is None):
        return False
    shown = released.filter(pc.is_in(released, texts(original, column), skip_nulls=True))
    return len(np.unique(encode_like(original[0].source, shown, column))) < len(shown)


def encode_like(source: Source, cells: pa.Array, column: Column) -> np.ndarray:
    """The codes of `cells`, which are spelled as those of `source` are."""
    return _codes(source.numbered(pa.table({column.name: cells}), 0), column).astype(np.int64)


def encode(blocks: Sequence[Block], columns: Sequence[Column]) -> np.ndarray:
    """The table of codes, stored column by column."""
    table = np.empty((sum(map(len, blocks)), len(columns)), CODE, order="F")
    for position, column in enumerate(columns):
        np.concatenate([_codes(block, column) for block in blocks], out=table[:, position])
    return table


def recode(codes: np.ndarray, source: Column, target: Column) -> np.ndarray:
    """Codes of one domain as those of another. A category that the other cannot take becomes missing."""
    assert source.domain is not None
    if source.domain == target.domain:
        return codes
    if isinstance(target.domain, Categories) and target.domain.other is None:
        target = replace(target, domain=replace(target.domain, other=""))
    distinct, of_rows = np.unique(codes, return_inverse=True)
    values = block_of(pa.table({target.name: source.domain.decode(distinct).cast(pa.string())}))
    return _codes(values, target).astype(np.int64)[of_rows]


def _codes(block: Block, column: Column) -> np.ndarray:
    if column.treat == "truncate" and isinstance(column.domain, Categories) and not is_derived(column):
        return TruncatedCategory(column, column.domain).encode(block)
    return encoding.encode(block, column)


def _grid(numbers: np.ndarray, is_date: bool) -> Grid | None:
    """The coarsest decimal grid that holds `numbers`; None for numbers so far apart that they are serial numbers."""
    if len(numbers) < 2 or np.ptp(numbers) >= MAX_CODES or np.abs(numbers).max() >= 1e12:
        return None
    places = 0
    while places < MAX_DECIMAL_PLACES and np.ptp(numbers) * 10 ** (places + 1) < MAX_CODES:
        if np.abs(numbers - numbers.round(places)).max() < 1e-9:
            break
        places += 1
    low, high = (Decimal(f"{end:.{places}f}") for end in (numbers[0], numbers[-1]))
    return Grid(low, high, Decimal(1).scaleb(-places), is_date)
