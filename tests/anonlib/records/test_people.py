import numpy as np
import pytest

from anonlib.records import people


@pytest.mark.parametrize("spread", [1, 8, 2**20, 2**64])
@pytest.mark.parametrize("rows", [0, 1, 2, 700])
def test_group_is_a_stable_sort_on_the_whole_digest(spread, rows):
    """A small spread makes different people share the bits that the fast sort looks at."""
    chance = np.random.default_rng(rows)
    pool = np.stack([chance.integers(0, spread, 200, np.uint64), chance.integers(0, 2**64, 200, np.uint64)], axis=1)
    digests = pool[chance.integers(0, 200, rows)]
    order, starts = people.group(digests)
    keys = [tuple(digest) for digest in digests.tolist()]
    assert order.tolist() == sorted(range(rows), key=keys.__getitem__)
    firsts = [place for place in range(rows) if place == 0 or keys[order[place]] != keys[order[place - 1]]]
    assert (list(range(rows)) if starts is None else starts.tolist()) == firsts


@pytest.mark.parametrize("buckets", [1, 3, 256, 4096])
def test_buckets_rise_with_the_digest(buckets):
    digests = np.zeros((50_000, 2), np.uint64)
    digests[:, 0] = np.sort(np.random.default_rng(0).integers(0, 2**64, len(digests), np.uint64))
    digests[[0, -1], 0] = 0, 2**64 - 1
    found = people.buckets_of(digests, buckets).astype(int)
    assert found[0] == 0 and found[-1] == buckets - 1 and (np.diff(found) >= 0).all()
