"""Who a row belongs to, as a keyed 128-bit digest."""

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.errors import InputError
from anonlib.io.readers import Block
from anonlib.policy import Column, Policy
from anonlib.privacy.keys import Keys
from anonlib.util import arrays


def ids(block: Block, column: Column) -> pa.Array:
    """The id of each row, as trimmed text."""
    texts = encoding.text(block, column)
    if texts.null_count:
        row = int(np.argmin(arrays.is_valid(texts)))
        raise InputError(
            f'{block.place(row)}: the id column "{column.name}" is empty, so the row belongs to nobody. '
            "Fill it in, or remove the row."
        )
    return texts


def digests(block: Block, policy: Policy, keys: Keys) -> np.ndarray:
    """Two uint64 words a row, equal for rows of one person. With no id column, each row is a person."""
    return row_digests(block, keys) if policy.id is None else id_digests(ids(block, policy.id), keys)


def id_digests(texts: pa.Array, keys: Keys) -> np.ndarray:
    return keys.prf("person").texts(texts)


def row_digests(block: Block, keys: Keys) -> np.ndarray:
    """Another digest for each row, from its place in the input."""
    source, offset = block.origin
    places = np.empty((len(block), 2), np.uint64)
    places[:, 0] = offset
    places[:, 1] = np.arange(source << 32, (source << 32) + len(block), dtype=np.uint64)
    return keys.prf("row").blocks(places)


def buckets_of(people: np.ndarray, buckets: int) -> np.ndarray:
    """A bucket for each digest. Buckets are ranges of digests, so the order of the output does not depend on their
    number.
    """
    top = people.view(np.uint32)[:, 1].astype(np.uint64)
    top *= np.uint64(buckets)
    top >>= np.uint64(32)
    return top.astype(np.min_scalar_type(buckets - 1))


def group(people: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Sort rows by digest, keeping each person's rows in their given order.

    Returns the order, and the position in it at which each person starts. The positions are None if no person has more
    than one row.
    """
    bits = max(len(people) - 1, 1).bit_length()
    order, prefixes = arrays.packed_sort(people[:, 0] & ~np.uint64((1 << bits) - 1), bits)
    tied = np.flatnonzero(prefixes[1:] == prefixes[:-1])
    if not len(tied):
        return order, None

    def same_person() -> np.ndarray:
        differences = people.take(order[tied], axis=0) ^ people.take(order[tied + 1], axis=0)
        return (differences[:, 0] | differences[:, 1]) == 0

    same = same_person()
    if not same.all():  # different people share the bits that were sorted on: order those runs by the whole digest
        places = np.flatnonzero(np.isin(prefixes, prefixes[tied[~same]]))
        rows = order[places]
        order[places] = rows[np.lexsort((people[rows, 1], people[rows, 0]))]
        same = same_person()
    is_first = np.ones(len(people), bool)
    is_first[tied[same] + 1] = False
    return order, np.flatnonzero(is_first) if same.any() else None
