from itertools import product

import numpy as np
import pytest

from anonlib.attacks import uniqueness
from anonlib.errors import SpsvError
from anonlib.policy import Policy

COLUMNS = Policy.load(
    {
        "version": 1,
        "columns": {
            "age": {"role": "quasi", "range": [0, 29]},
            "a": {"role": "quasi", "values": list("abcd")},
            "b": {"role": "quasi", "values": list("abcd")},
        },
    }
).columns


def fit(sample, columns=COLUMNS, seed=0):
    return uniqueness.fit(np.array(sample), columns, np.random.default_rng(seed))


def twins(rows):
    rng = np.random.default_rng(0)
    letter = rng.integers(0, 3, rows)
    return np.column_stack([rng.integers(5, 20, rows), letter, letter])


@pytest.mark.parametrize("rows", [1, 7, 500])
def test_every_row_is_possible_and_the_probabilities_sum_to_one(rows):
    chances = fit(twins(rows)).probability(np.array(list(product(range(31), range(5), range(5)))))
    assert chances.min() > 0
    assert chances.sum() == pytest.approx(1)


def test_a_rare_combination_of_common_values_is_found():
    usual, odd = fit(twins(1000)).uniqueness(np.array([[10, 1, 1], [10, 1, 2]]), 300)
    assert usual < 0.01 and odd > 0.5  # independent columns would give both 0.11


def test_uniqueness_follows_from_the_probability():
    model, rows = fit(twins(100)), twins(5)
    p = model.probability(rows)
    assert model.uniqueness(rows, 3) == pytest.approx((1 - p) ** 2)


def test_a_huge_domain_costs_no_memory():
    columns = Policy.load({"version": 1, "columns": {"n": {"role": "quasi", "range": [0, 1_900_000_000]}}}).columns
    common, unseen = fit([[0]] * 90 + [[i * 10**8] for i in range(10)], columns).uniqueness(np.array([[0], [7]]), 1000)
    assert common < 0.01 and unseen > 0.99


def test_is_unique():
    assert uniqueness.is_unique(np.array([[1, 2], [2, 1], [1, 2]])).tolist() == [False, True, False]


def test_an_empty_sample_is_an_error():
    with pytest.raises(SpsvError, match="Uniqueness"):
        fit(twins(0))


def test_one_percent_of_adult_is_enough(shared):
    from bench.generators import adult, uniqueness_auc

    assert uniqueness_auc(*adult(), share=0.01, samples=3) >= 0.94
