"""Which rows of each person are released: `[release] rows` and `rows_per_person`.

A row is picked by its place among the person's rows and never by its cells, so picking costs no ε. Only merging looks
at cells, to see which are empty, and it sees that before any noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from anonlib.engine import input_order
from anonlib.engine.job import Cells
from anonlib.engine.packets import take
from anonlib.io.readers import Block
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.records.fields import Field, Rows

READ = "rows read"
SMALL_BUCKET, LARGE_BUCKET = 1 << 16, 1 << 24  # cells


def digests(block: Block, policy: Policy, keys: Keys) -> np.ndarray:
    """`people.digests`; under `rows = "random"`, with `pick_draws` as their second word."""
    if policy.id is None or policy.rows != "random":
        return people.digests(block, policy, keys)
    ids = people.ids(block, policy.id)
    found = people.id_digests(ids, keys)
    found[:, 1] = pick_draws(ids, keys.release_id)
    return found


def pick_draws(ids: pa.Array, release_id: str) -> np.ndarray:
    """The random word that picks each person's rows.

    It takes no secret, as "first" takes none, so that an audit can tell from a manifest which rows were released.
    """
    return Keys.public(release_id).prf("pick").texts(ids)[:, 0]


def buckets_for(rows: int, columns: int, most: int = 1 << 16) -> int:
    """The number of buckets, a power of two. More fit the cache better, but each block is cut into as many packets."""
    cells = rows * (columns + 4)  # a digest weighs about four cells
    wanted = max(math.sqrt(cells / SMALL_BUCKET) * 2, cells / LARGE_BUCKET) if cells > SMALL_BUCKET else 1
    return min(most, 2 ** round(math.log2(wanted)))


def is_crowded(policy: Policy, packet_rows: int, block_rows: int, buckets: int) -> bool:
    """Whether a mapper should select early, lest someone's very many rows pile up in one reducer.

    A random pick has to wait until all of them can be counted.
    """
    return policy.rows != "random" and packet_rows > 2 * block_rows // buckets + 64


@dataclass(frozen=True)
class Selection:
    rows: np.ndarray  # in order of digest, and a person's own in their given order
    ranks: np.ndarray | None = None  # of each among its person's, if a person may have several
    fragments: tuple[np.ndarray, np.ndarray] | None = None  # `people.group`, if `rows` are to be filled in from others

    @classmethod
    def of(cls, digests: np.ndarray, policy: Policy) -> "Selection":
        """From the `digests` of rows in input order."""
        order, starts = people.group(digests)
        most = policy.rows_per_person
        if starts is None:
            return cls(order, np.zeros(len(order), np.int64) if most else None)
        input_order.require(f'Some person has several rows, and rows = "{policy.rows}" goes by their order')
        sizes = np.diff(starts, append=len(order))
        if policy.rows == "merge":
            return cls(order[starts + sizes - 1], fragments=(order, starts))
        if most is None:
            place = {"first": 0, "last": sizes - 1}.get(policy.rows)
            if place is None:
                place = (digests[order[starts], 1] % sizes.astype(np.uint64)).astype(np.int64)
            return cls(order[starts + place])
        places = _places(sizes)
        if policy.rows == "last":
            places = np.repeat(sizes - 1, sizes) - places
        elif policy.rows == "random" and sizes.max() > most:
            pairs = np.column_stack([digests[order, 1], places.astype(np.uint64)])
            draws = Keys.public("").prf("pick").blocks(pairs)[:, 0]
            places[np.lexsort((draws, np.repeat(starts, sizes)))] = places.copy()
        return cls(order[places < most], _places(np.minimum(sizes, most)))

    def of_column(self, cells: Cells, present: np.ndarray) -> Cells:
        """The selected cells. In a merge the last that is not empty wins, and `present` says which those are."""
        if self.fragments is None or present[self.rows].all():
            return take(cells, self.rows)
        order, starts = self.fragments
        latest = np.maximum.accumulate(np.arange(len(order)) * present[order])[np.append(starts[1:], len(order)) - 1]
        return take(cells, order[np.maximum(latest, starts)])


def _places(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... along each of some runs."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def rule(policy: Policy) -> str:
    """What is released of each person, in words."""
    most = policy.rows_per_person or 1
    if policy.rows == "merge":
        return "their rows merged into one"
    if policy.rows == "random":
        return f"{'one' if most == 1 else f'up to {most:,}'} of their rows, picked at random"
    return f"their {policy.rows} {'row' if most == 1 else f'{most:,} rows'}"


def describe(policy: Policy) -> dict[str, object]:
    """For the manifest."""
    return {"rows_per_person": policy.rows_per_person or 1, "row_rule": policy.rows}


def sentence(policy: Policy, read: int, released: int) -> str:
    """For the summary."""
    said = f"Released {released:,} rows of the {read:,} read, in random order."
    return said if policy.id is None or read == released else f"{said} Each person has {rule(policy)}."


def losses(policy: Policy, read: int, released: int) -> list[str]:
    if policy.rows_per_person is None or read == released:
        return []
    return [f"Left out: {read - released:,} rows past a person's {policy.rows_per_person:,} (rows_per_person)."]


def per_person(packed: Sequence[Cells], fields: Sequence[Field], policy: Policy) -> tuple[Rows, np.ndarray | None]:
    """What `policy` keeps of rows in input order, in order of digest; and `Selection.ranks`."""
    chosen = Selection.of(packed[0], policy)
    if chosen.fragments is None:
        return Rows.unpack([take(cells, chosen.rows) for cells in packed], fields), chosen.ranks
    columns = zip(fields, Rows.unpack(packed, fields).cells, strict=True)
    merged = [chosen.of_column(cells, field.present(cells)) for field, cells in columns]
    return Rows(take(packed[0], chosen.rows), merged), None


def ranked(rows: Rows, ranks: np.ndarray, keys: Keys) -> Rows:
    """Where a person keeps several rows, each gets a digest of its own, and with it its own noise and place."""
    rows = Rows(keys.prf("rank").tweaked(rows.digests, ranks), rows.cells)
    return rows.take(people.group(rows.digests)[0])
