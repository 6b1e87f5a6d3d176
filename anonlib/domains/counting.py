"""The pass over the data that counts people by value, in columns whose domains are not known yet.

Each cell travels as a 64-bit key. A number's key is its place on a fine public scale. A category's key is a keyed hash
of its text, and the text itself travels once for each block, beside the rows.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.domains.scales import MISSING_KEY, Scale
from anonlib.engine.job import Cells, Count, Packet
from anonlib.engine.packets import join, take
from anonlib.errors import InputError
from anonlib.io.readers import Block
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.by_person import PeopleJob
from anonlib.records.fields import Field, Rows
from anonlib.util import arrays
from anonlib.util.grouping import group_in_order

MAX_VALUES = 5_000_000  # different values of all columns together, which the driver holds
FOLD_RECORDS = 2**20
COUNTS, SPELLINGS = "counts", "spellings"


@dataclass(frozen=True)
class Histogram:
    """The exact counts of one column. Each person adds `votes` to them in all, to one key or to several."""

    keys: np.ndarray  # rising, without MISSING_KEY
    counts: np.ndarray
    empty: int
    votes: int
    texts: pa.Array | None  # of each key, for categories


class _Keyed(Field):
    def present(self, cells: Cells) -> np.ndarray:
        return cells != MISSING_KEY


class _Number(_Keyed):
    def __init__(self, column: Column, grid: Grid) -> None:
        super().__init__(column)
        self._scale = Scale.of(grid)
        # The range tells the reader whether cells are dates, and where a cell such as "> 89" belongs.
        low, high = (Decimal(units).scaleb(-grid.places) for units in self._scale.limits)
        widest = replace(
            grid, low=grid.low if column.bottom_coded else low, high=grid.high if column.top_coded else high
        )
        self._read_as = replace(column, domain=widest)
        self._ends = float(widest.low), float(widest.high)

    def encode(self, block: Block) -> np.ndarray:
        return self._scale.keys(np.clip(encoding.numbers(block, self._read_as, infinite=True), *self._ends))


class _Category(_Keyed):
    def __init__(self, column: Column, keys: Keys) -> None:
        super().__init__(column)
        self._prf = keys.prf("domain value", column.name)

    def encode(self, block: Block) -> np.ndarray:
        return self.with_spellings(block)[0]

    def with_spellings(self, block: Block) -> tuple[np.ndarray, np.ndarray, pa.Array]:
        """Each row's key, then the block's distinct keys, and the text of each of those."""
        texts, rows = encoding.distinct_texts(block, replace(self.column, domain=None))
        if self.column.treat == "truncate":
            texts = pc.utf8_slice_codeunits(texts, 0, self.column.length)
        keys = np.where(arrays.is_valid(texts), self._prf.texts(texts)[:, 0].view(np.int64), MISSING_KEY)
        return keys.take(rows), keys, texts


class DomainJob(PeopleJob):
    """Counts people by value. With `all_rows`, the domains must suit all of a person's rows, not just the kept one."""

    name = "choosing domains"

    def __init__(self, policy: Policy, keys: Keys, columns: Sequence[Column], all_rows: bool, rows: int) -> None:
        fields = [_Number(c, c.domain) if isinstance(c.domain, Grid) else _Category(c, keys) for c in columns]
        self._all_rows = all_rows and policy.id is not None
        super().__init__(replace(policy, rows="merge") if self._all_rows else policy, keys, fields, rows)
        self.selects_early = not self._all_rows

    def map(self, block: Block) -> Iterator[Packet | Count]:
        cells = []
        for place, field in enumerate(self.fields):
            if isinstance(field, _Category):
                keys, distinct, texts = field.with_spellings(block)
                yield Packet(0, SPELLINGS, (np.full(len(distinct), place, np.uint16), distinct, texts))
            else:
                keys = field.encode(block)
            cells.append(keys)
        yield from self.partition(Rows(self.digests(block), cells), block.origin)

    def of_people(self, packed: Sequence[Cells]) -> Rows:
        if not self._all_rows:
            return super().of_people(packed)
        rows = Rows.unpack(packed, self.fields)
        order, starts = people.group(rows.digests)
        if starts is None:
            starts = np.arange(len(rows))
        draws = rows.digests[order[starts], 1].view(np.int64)
        picks = [
            (_extremes if isinstance(field, _Number) else _one_value)(cells[order], starts, draws)
            for field, cells in zip(self.fields, rows.cells, strict=True)
        ]
        return Rows(rows.digests[order[starts]], picks)

    def tally(self, rows: Rows) -> Packet:
        places, keys, counts = [], [], []
        for place, cells in enumerate(rows.cells):
            counted = pc.value_counts(arrays.to_arrow(cells.reshape(-1)))
            places.append(np.full(len(counted), place, np.uint16))
            keys.append(arrays.to_numpy(counted.field("values")))
            counts.append(arrays.to_numpy(counted.field("counts")))
        return Packet(0, COUNTS, tuple(map(np.concatenate, (places, keys, counts))))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Merge as packets arrive, so that memory follows the number of different values."""
        held: dict[str, list[Packet]] = {}
        waiting = 0
        for packet in packets:
            held.setdefault(packet.kind, []).append(packet)
            waiting += len(packet.arrays[0])
            if waiting > FOLD_RECORDS:
                held, waiting = {kind: [_merged(some)] for kind, some in held.items()}, 0
        yield from map(_merged, held.values())

    def histograms(self, packets: Iterable[Packet]) -> tuple[list[Histogram], str]:
        """Each column's counts, from what `reduce` yields; and a digest of them all."""
        none = np.zeros(0, np.uint16), np.zeros(0, np.int64)
        found: dict[str, tuple[Cells, ...]] = {COUNTS: (*none, none[1]), SPELLINGS: (*none, arrays.texts([]))}
        found |= {packet.kind: packet.arrays for packet in packets}
        (places, keys, counts), (spelled_places, spelled_keys, texts) = found[COUNTS], found[SPELLINGS]
        histograms = []
        for place, field in enumerate(self.fields):
            filled = (places == place) & (keys != MISSING_KEY)
            empty = int(counts[(places == place) & (keys == MISSING_KEY)].sum())
            if isinstance(field, _Category):
                spelled = np.flatnonzero(spelled_places == place)
                spellings = take(texts, spelled[np.searchsorted(spelled_keys[spelled], keys[filled])])
                histograms.append(Histogram(keys[filled], counts[filled], empty, 1, spellings))
            else:
                histograms.append(Histogram(keys[filled], counts[filled], empty, 2 if self._all_rows else 1, None))
        digest = hashlib.sha256(b"".join(array.astype("<i8").tobytes() for array in (places, keys, counts)))
        return histograms, digest.hexdigest()


def _one_value(keys: np.ndarray, starts: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """One of each person's different keys, at random. The pick does not depend on the order of their rows."""
    return np.minimum.reduceat(keys ^ np.repeat(draws, np.diff(starts, append=len(keys))), starts) ^ draws


def _extremes(keys: np.ndarray, starts: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Two votes for each person: their lowest and highest number, which are the ones that a range might clamp.

    If the person also has an empty cell, it takes the place of one of the two, at random.
    """
    is_empty = keys == MISSING_KEY
    highest = np.maximum.reduceat(keys, starts)  # MISSING_KEY is the lowest key of all
    lowest = np.minimum(np.minimum.reduceat(np.where(is_empty, ~MISSING_KEY, keys), starts), highest)
    votes = np.column_stack([lowest, highest])
    with_gaps = np.flatnonzero(np.logical_or.reduceat(is_empty, starts))
    votes[with_gaps, draws[with_gaps] & 1] = MISSING_KEY
    return votes


def _merged(packets: Sequence[Packet]) -> Packet:
    """One record for each column and key, in that order: the sum of its counts, or its text."""
    places, keys, payload = join(packets)
    groups = group_in_order(places, keys)
    if len(groups.starts) > MAX_VALUES:
        raise InputError(
            f"The columns marked REPLACE hold over {MAX_VALUES:,} different values, which is too many to choose from. "
            "Leave out the column that tells people apart, or list its values and delete its mark."
        )
    kind, examples = packets[0].kind, groups.examples
    payload = groups.sum(payload) if kind == COUNTS else take(payload, examples)
    return Packet(0, kind, (places[examples], keys[examples], payload))
