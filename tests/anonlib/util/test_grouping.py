from collections import Counter

import numpy as np
import pytest

from anonlib.util import grouping


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2**64, size=9, dtype=np.uint64)[rng.integers(9, size=(2, 500))]
    return first, second, rng.integers(100, size=500)


def totals(*columns):
    found = Counter()
    for *key, amount in zip(*(column.tolist() for column in columns), strict=True):
        found[tuple(key)] += amount
    return found


@pytest.mark.parametrize("hashes_collide", [False, True])
def test_running_sums_hold_each_key_once(rows, monkeypatch, hashes_collide):
    monkeypatch.setattr(grouping, "LEAST_ROWS_TO_MERGE", 50)
    if hashes_collide:
        monkeypatch.setattr(grouping, "hash_words", lambda words: words[0] % np.uint64(3))
    running = grouping.RunningSums()
    for start in range(0, 600, 100):  # the last part is empty
        running.add(tuple(column[start : start + 100] for column in rows))
    assert totals(*running.total()) == totals(*rows) and len(running.total()[0]) == len(totals(*rows))


@pytest.mark.parametrize("width", [1, 2])
def test_groups_come_in_the_order_of_their_keys(rows, width):
    keys, amounts = rows[:width], rows[-1]
    groups = grouping.group_in_order(*keys)
    found = totals(*(key[groups.examples] for key in keys), groups.sum(amounts))
    assert list(found.items()) == sorted(totals(*keys, amounts).items())
    assert groups.are_among_first(3).sum() == np.minimum(groups.sizes, 3).sum()


def test_sums_by_number_skip_absent_numbers_and_do_not_round():
    examples, [sums] = grouping.sum_by_number(np.array([3, 0, 3]), 5, [np.array([2**60, 7, 1])])
    assert examples[0] == 1 and sums.tolist() == [7, 2**60 + 1]
