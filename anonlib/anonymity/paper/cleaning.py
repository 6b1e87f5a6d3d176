"""Cleaning: drop repeated rows and outliers, and impute missing quasi-identifiers.

It takes two passes. `observe` says what each block holds, `conclude` draws the conclusions, and then any block can be
cleaned by itself.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.engine import input_order
from anonlib.engine.job import Count, Packet
from anonlib.io.readers import Block, Source
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.util import arrays

IMPUTED, OUTLIERS, DUPLICATES = "cells imputed", "outliers dropped", "duplicates dropped"


def is_plain(column: Column) -> bool:
    """Whether the column's values, and not a treatment of them, are what is released or generalised."""
    return column.treat in (None, "keep")


def is_number(column: Column) -> bool:
    return isinstance(column.domain, Grid) and is_plain(column)


def values(block: Block, column: Column) -> pa.Array:
    """A column's cells, in the domain's own spelling where it has one."""
    if column.domain and is_plain(column):
        return column.domain.decode(encoding.encode(block, column))
    return encoding.text(block, column)


def with_cells(block: Block, column: Column, cells: pa.Array) -> Block:
    place = block.table.column_names.index(column.name)
    return replace(block, table=block.table.set_column(place, column.name, cells))


class Cleaner:
    def __init__(self, policy: Policy, sources: Sequence[Source], keys: Keys) -> None:
        self.columns = (*policy.columns, *_unlisted(policy, sources))
        self._imputed = [column for column in policy.with_role("quasi") if is_plain(column)]
        self._bounded = [column for column in policy.with_role("quasi", "sensitive") if is_number(column)]
        self._prf = keys.prf("adjacent rows")
        self._means: dict[str, float] = {}
        self._rarest: list[tuple[Column, str]] = []
        self._repeats: set[tuple[int, int]] = set()  # blocks whose first row is the last of the block before

    def rows_to_keep(self, block: Block) -> tuple[np.ndarray, list[Count]]:
        """Which rows stay: those that differ from the row before, with every number within the policy's range."""
        input_order.require("Cleaning drops each row that repeats the one before it")
        repeated = np.ones(len(block), bool)
        repeated[:1] = block.origin in self._repeats
        for column in self.columns:
            if repeated[1:].any():
                cells = encoding.text(block, column).fill_null(arrays.text(""))
                repeated[1:] &= arrays.to_numpy(pc.equal(cells[1:], cells[:-1]))
        outside = np.zeros(len(block), bool)
        for column in self._bounded:
            assert isinstance(column.domain, Grid)
            numbers = encoding.numbers(block, column, infinite=True)
            outside |= (numbers < float(column.domain.low)) | (numbers > float(column.domain.high))
        counts = [Count(DUPLICATES, int(repeated.sum())), Count(OUTLIERS, int((outside & ~repeated).sum()))]
        return ~(repeated | outside), counts

    def impute(self, block: Block, kept: np.ndarray) -> tuple[Block, Count]:
        """A missing number becomes the mean of its column, and a missing category the rarest one."""
        imputed = 0
        for column in self._bounded:
            assert isinstance(column.domain, Grid)
            numbers = encoding.numbers(block, column, infinite=True)
            # Outliers are brought into range too, or reading would go on to report the dropped rows as clamped.
            mended = np.clip(numbers, float(column.domain.low), float(column.domain.high))
            if column.name in self._means:
                mended[np.isnan(numbers)] = self._means[column.name]
                imputed += int((np.isnan(numbers) & kept).sum())
            if not np.array_equal(mended, numbers, equal_nan=True):
                block = _with_numbers(block, column, mended)
        for column, rarest in self._rarest:
            texts = encoding.text(block, column)
            if texts.null_count:
                block = with_cells(block, column, texts.fill_null(arrays.text(rarest)))
                imputed += int((~arrays.is_valid(texts) & kept).sum())
        return block, Count(IMPUTED, imputed)

    def observe(self, block: Block, kept: np.ndarray) -> Iterator[Packet]:
        """Sums for the means, counts for the rarest values, and digests of the first and last row.

        Only `conclude` can tell whether a block's first row repeats the last row of the block before, so that row's
        totals go in a separate packet, marked with the block's origin.
        """
        if not len(block):
            return
        ends = replace(block, table=block.table.take(arrays.to_arrow(np.array([0, len(block) - 1]))))
        macs = np.hstack([self._prf.texts(encoding.text(ends, column)) for column in self.columns])
        digests = np.array([list(hashlib.sha256(row.tobytes()).digest()[:16]) for row in macs], np.uint8)
        yield Packet(0, "ends", (digests,), block.origin)
        for number, column in enumerate(self._imputed):
            cells = encoding.encode(block, column) if is_number(column) else values(block, column)
            for rows, kind in ((slice(0, 1), "first"), (slice(1, None), "rest")):
                yield Packet(0, f"{kind} {number}", _totals_for_imputing(cells[rows], kept[rows], column), block.origin)

    def conclude(self, packets: Iterable[Packet]) -> None:
        """Find the repeats across blocks, and the values to impute, from all that `observe` yielded."""
        by_kind = defaultdict(list)
        for packet in sorted(packets, key=lambda packet: packet.origin):
            by_kind[packet.kind].append(packet)
        for before, after in zip(by_kind["ends"], by_kind["ends"][1:], strict=False):
            if before.origin[0] == after.origin[0] and (before.arrays[0][1] == after.arrays[0][0]).all():
                self._repeats.add(after.origin)
        for number, column in enumerate(self._imputed):
            firsts = [packet for packet in by_kind[f"first {number}"] if packet.origin not in self._repeats]
            totals = added_up([*firsts, *by_kind[f"rest {number}"]])
            if is_number(column) and totals["count"]:
                assert isinstance(column.domain, Grid)
                # The mean code, rounded half up in whole numbers, so that it does not depend on the order of a sum.
                mean = (2 * totals["sum"] + totals["count"]) // (2 * totals["count"])
                self._means[column.name] = float(column.domain.numbers(np.array(mean)))
            elif not is_number(column) and totals:
                self._rarest.append((column, min(totals, key=lambda value: (totals[value], value))))


def added_up(packets: Iterable[Packet]) -> Counter[str]:
    """The sum of packets that hold names and amounts."""
    totals: Counter[str] = Counter()
    for packet in packets:
        totals.update(dict(zip(packet.arrays[0].tolist(), packet.arrays[1].tolist(), strict=True)))
    return totals


def _totals_for_imputing(cells: np.ndarray | pa.Array, kept: np.ndarray, column: Column) -> tuple[pa.Array, np.ndarray]:
    """Names and amounts: the sum and count of a number's codes, or the rows that hold each category."""
    if isinstance(cells, np.ndarray):
        assert column.domain is not None
        codes = cells[kept & (cells < column.domain.size)]
        return arrays.texts(["sum", "count"]), np.array([codes.sum(dtype=np.int64), len(codes)])
    names, counts = pc.value_counts(cells.filter(arrays.to_arrow(kept)).drop_null()).flatten()
    return names, arrays.to_numpy(counts)


def _with_numbers(block: Block, column: Column, numbers: np.ndarray) -> Block:
    assert isinstance(column.domain, Grid)
    present = ~np.isnan(numbers)
    if column.domain.is_date:
        days = arrays.to_arrow(np.nan_to_num(numbers).astype(np.int32), present)
        return with_cells(block, column, days.view(pa.date32()))
    return with_cells(block, column, arrays.to_arrow(numbers, present))


def _unlisted(policy: Policy, sources: Sequence[Source]) -> list[Column]:
    """The other columns that every input has. Two neighbours who differ only in their names are not duplicates."""
    listed = {name_key(column.name) for column in policy.columns}
    headers = [Counter(map(name_key, names)) for names in {source.names for source in sources}]
    return [
        Column(name)
        for name in sources[0].names
        if name_key(name) not in listed and all(header[name_key(name)] == 1 for header in headers)
    ]
