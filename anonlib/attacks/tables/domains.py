"""Domains for columns to which the policy gives none.

They come from the data, which is sound here because an audit publishes no rows, and they never reach a report.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.attacks.tables.records import missing_code
from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.policy.columns import MAX_CODES
from anonlib.records.fields import TruncatedCategory
from anonlib.schema import Categories, Column, Grid

UNSEEN = "\x00unseen"  # the last of such a column's categories: any value that the original does not hold
MOST_PLACES = 6
_ANY_DATE = Grid(Decimal(0), Decimal(1), is_date=True)


def read_blocks(sources: Sequence[Source], columns: Sequence[Column]) -> list[Block]:
    return list(map_blocks(lambda block: block, sources, columns))


def texts(blocks: Sequence[Block], column: Column) -> pa.Array:
    return pa.concat_arrays([encoding.text(block, column) for block in blocks])


def with_domain(column: Column, blocks: Sequence[Block]) -> Column:
    """`column` as numbers or dates if all its cells are such, and otherwise as categories."""
    values = pc.unique(texts(blocks, column)).drop_null()
    is_code = column.role == "id" or column.treat in ("truncate", "pseudonym")
    if not is_code and not pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py():
        for domain in (None, _ANY_DATE):
            with suppress(InputError):
                numbers = np.concatenate([encoding.numbers(block, replace(column, domain=domain)) for block in blocks])
                numbers = np.unique(numbers[np.isfinite(numbers)])
                if column.treat == "shift":  # a shifted date may lie outside the true ones
                    numbers = np.union1d(numbers - (column.days or 0), numbers + (column.days or 0))
                if grid := _grid(numbers, is_date=domain is not None):
                    return replace(column, domain=grid)
    return replace(column, domain=Categories((*values.sort().to_pylist(), UNSEEN), other=UNSEEN))


def is_identifier(column: Column, rows: int) -> bool:
    """Whether the column names people or events, as text that is different in most rows does."""
    if column.role == "id" or column.treat == "pseudonym":
        return True
    return is_derived(column) and column.treat != "truncate" and missing_code(column) > rows / 2


def is_derived(column: Column) -> bool:
    """Whether the column's categories are private text, taken from the data."""
    return isinstance(column.domain, Categories) and column.domain.other == UNSEEN


def blurs(column: Column, released: pa.Array, original: Sequence[Block]) -> bool:
    """Whether the policy's domain would hide a leak, by giving one code to values that the release tells apart."""
    if column.hierarchy or (isinstance(column.domain, Categories) and column.domain.other is None):
        return False
    shown = released.filter(pc.is_in(released, texts(original, column), skip_nulls=True))
    return len(np.unique(encode_like(original[0].source, shown, column))) < len(shown)


def encode_like(source: Source, cells: pa.Array, column: Column) -> np.ndarray:
    """The codes of `cells`, which are spelled as those of `source` are."""
    return _codes(source.numbered(pa.table({column.name: cells}), 0), column).astype(np.int64)


def encode(blocks: Sequence[Block], columns: Sequence[Column]) -> np.ndarray:
    """The table of codes, stored column by column."""
    return np.array([np.concatenate([_codes(block, column) for block in blocks]) for column in columns], np.int64).T


def _codes(block: Block, column: Column) -> np.ndarray:
    if column.treat == "truncate" and isinstance(column.domain, Categories) and not is_derived(column):
        return TruncatedCategory(column, column.domain).encode(block)
    return encoding.encode(block, column)


def _grid(numbers: np.ndarray, is_date: bool) -> Grid | None:
    """The coarsest decimal grid that holds `numbers`; None for numbers so far apart that they are serial numbers."""
    if len(numbers) < 2 or np.ptp(numbers) >= MAX_CODES or np.abs(numbers).max() >= 1e12:
        return None
    places = 0
    while places < MOST_PLACES and np.ptp(numbers) * 10 ** (places + 1) < MAX_CODES:
        if np.abs(numbers - numbers.round(places)).max() < 1e-9:
            break
        places += 1
    low, high = (Decimal(f"{end:.{places}f}") for end in (numbers[0], numbers[-1]))
    return Grid(low, high, Decimal(1).scaleb(-places), is_date)
