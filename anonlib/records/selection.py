"""One row a person: which of each person's rows an operation uses, under `[release] rows` and `rows_per_person`.

This rule bounds what one person contributes to `release`, `kanon` and `synth`, and `Selection.of` alone decides it. The
audit uses it too, to find the rows that were released. `aggregate` has bounds of its own, in `aggregation.tally`.

A row is picked by its position among the person's rows and never by its cells, so picking costs no ε. Only a merge
looks at cells, to see which are empty, and it does so before any noise is added.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa

from anonlib.engine import input_order
from anonlib.engine.job import Cells, Packet
from anonlib.engine.packets import scatter, take
from anonlib.io.readers import Block
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.fields import Field, Rows

READ = "rows read"  # the name of a counter
MIN_BUCKET_CELLS, MAX_BUCKET_CELLS = 1 << 16, 1 << 24


def digests(block: Block, policy: Policy, keys: Keys) -> np.ndarray:
    """Each row's person, as in `people.digests`. Under `rows = "random"`, the second word is from `pick_draws`."""
    if policy.id is None or policy.rows != "random":
        return people.digests(block, policy, keys)
    ids = people.ids(block, policy.id)
    found = people.id_digests(ids, keys)
    found[:, 1] = pick_draws(ids, keys.release_id)
    return found


def pick_draws(ids: pa.Array, release_id: str) -> np.ndarray:
    """The random word that picks each person's rows.

    It depends on the release id and on no secret, so that an audit can tell from a manifest which rows were released.
    """
    return Keys.public(release_id).prf("pick").texts(ids)[:, 0]


def buckets_for(rows: int, columns: int, most: int = 1 << 16) -> int:
    """The number of buckets, a power of two. More fit the cache better, but each block is cut into as many packets."""
    cells = rows * (columns + 4)  # a digest weighs about four cells
    wanted = max(math.sqrt(cells / MIN_BUCKET_CELLS) * 2, cells / MAX_BUCKET_CELLS) if cells > MIN_BUCKET_CELLS else 1
    return min(most, 2 ** round(math.log2(wanted)))


def is_crowded(policy: Policy, packet_rows: int, block_rows: int, buckets: int) -> bool:
    """Whether a packet is so large that its mapper should select rows, or one person could swamp a reducer.

    A random pick cannot be made early, since it needs the number of all the person's rows.
    """
    return policy.rows != "random" and packet_rows > 2 * block_rows // buckets + 64


@dataclass(frozen=True)
class Selection:
    """The rows that a policy keeps."""

    rows: np.ndarray  # the indices of the kept rows: by digest, and in input order within a person
    ranks: np.ndarray | None = None  # 0, 1, 2... within each person, if a person may keep several rows
    fragments: tuple[np.ndarray, np.ndarray] | None = None  # for a merge: all rows, as `people.group` gives them

    @classmethod
    def of(cls, digests: np.ndarray, policy: Policy) -> "Selection":
        """Select from rows in input order, given their `digests`."""
        order, starts = people.group(digests)
        most = policy.rows_per_person
        if starts is None:  # everyone has one row
            return cls(order, np.zeros(len(order), np.int64) if most else None)
        input_order.require(f'Some person has several rows, and rows = "{policy.rows}" goes by their order')
        sizes = np.diff(starts, append=len(order))
        if policy.rows == "merge":
            return cls(order[starts + sizes - 1], fragments=(order, starts))
        if most is None:
            return cls(order[starts + _place_of_one(policy.rows, digests, order, starts, sizes)])

        # Several rows a person: put each person's rows in order of preference, and keep the first `most`.
        preference = _places(sizes)
        if policy.rows == "last":
            preference = np.repeat(sizes - 1, sizes) - preference
        elif policy.rows == "random" and sizes.max() > most:
            pairs = np.column_stack([digests[order, 1], preference.astype(np.uint64)])
            draws = Keys.public("").prf("pick").blocks(pairs)[:, 0]
            preference[np.lexsort((draws, np.repeat(starts, sizes)))] = preference.copy()
        return cls(order[preference < most], _places(np.minimum(sizes, most)))

    def of_column(self, cells: Cells, present: np.ndarray) -> Cells:
        """The kept cells of one column. In a merge, each person gets the last of their cells that is `present`."""
        if self.fragments is None or present[self.rows].all():
            return take(cells, self.rows)
        order, starts = self.fragments
        latest = np.maximum.accumulate(np.arange(len(order)) * present[order])[np.append(starts[1:], len(order)) - 1]
        return take(cells, order[np.maximum(latest, starts)])


def _place_of_one(
    row_rule: str, digests: np.ndarray, order: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> np.ndarray | int:
    """Which of each person's rows is kept, counted from their first."""
    if row_rule == "first":
        return 0
    if row_rule == "last":
        return sizes - 1
    return (digests[order[starts], 1] % sizes.astype(np.uint64)).astype(np.int64)  # the word from `pick_draws`


def _places(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2... within each of consecutive runs that have these `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def per_person(packed: Sequence[Cells], fields: Sequence[Field], policy: Policy) -> tuple[Rows, np.ndarray | None]:
    """The rows that `policy` keeps, in order of digest, and their `Selection.ranks`. `packed` is in input order."""
    chosen = Selection.of(packed[0], policy)
    if chosen.fragments is None:
        return Rows.unpack([take(cells, chosen.rows) for cells in packed], fields), chosen.ranks
    columns = zip(fields, Rows.unpack(packed, fields).cells, strict=True)
    merged = [chosen.of_column(cells, field.present(cells)) for field, cells in columns]
    return Rows(take(packed[0], chosen.rows), merged), None


def ranked(rows: Rows, ranks: np.ndarray, keys: Keys) -> Rows:
    """Give each of a person's rows a digest of its own, so that each gets independent noise and its own position."""
    rows = Rows(keys.prf("rank").tweaked(rows.digests, ranks), rows.cells)
    return rows.take(people.group(rows.digests)[0])


def scatter_by_person(
    rows: Rows,
    fields: Sequence[Field],
    policy: Policy,
    buckets: int,
    kind: str,
    origin: tuple[int, int],
    early: bool = True,
) -> Iterator[Packet]:
    """A mapper's rows as a packet for each bucket of digests, so that all rows of a person meet in one reducer.

    With `early`, a crowded packet is cut down to the rows that the policy keeps. The reducer's result is the same.
    """
    for packet in scatter(people.buckets_of(rows.digests, buckets), kind, rows.pack(fields), origin):
        if early and is_crowded(policy, len(packet.arrays[0]), len(rows), buckets):
            kept, _ = per_person(packet.arrays, fields, policy)
            packet = packet._replace(arrays=kept.pack(fields))
        yield packet


def rule(policy: Policy) -> str:
    """What is released of each person, in words."""
    most = policy.rows_per_person or 1
    if policy.rows == "merge":
        return "their rows merged into one"
    if policy.rows == "random":
        return f"{'one' if most == 1 else f'up to {most:,}'} of their rows, picked at random"
    return f"their {policy.rows} {'row' if most == 1 else f'{most:,} rows'}"


class RowRule(TypedDict):
    rows_per_person: int
    row_rule: str


def describe(policy: Policy) -> RowRule:
    """The manifest's fields about the selection."""
    return {"rows_per_person": policy.rows_per_person or 1, "row_rule": policy.rows}


def sentence(policy: Policy, read: int, released: int) -> str:
    """The summary's line about how many rows were released."""
    said = f"Released {released:,} rows of the {read:,} read, in random order."
    return said if policy.id is None or read == released else f"{said} Each person has {rule(policy)}."


def losses(policy: Policy, read: int, released: int) -> list[str]:
    """The warning about rows that `rows_per_person` left out, if there were any."""
    if policy.rows_per_person is None or read == released:
        return []
    return [f"Left out: {read - released:,} rows past a person's {policy.rows_per_person:,} (rows_per_person)."]
