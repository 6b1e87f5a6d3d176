import numpy as np

from anonlib.util.ragged import disjoint, tuple_numbers


def test_claims_are_settled_as_if_one_at_a_time():
    rng = np.random.default_rng(0)
    claims, rank, taken, expected = rng.integers(90, size=(200, 3)), rng.permutation(200), set(), []
    for claimant in np.argsort(rank):
        if taken.isdisjoint(claims[claimant]):
            taken.update(claims[claimant])
            expected.append(claimant)
    assert disjoint(claims.ravel(), np.arange(600) // 3, rank, 90).tolist() == sorted(expected)


def test_tuples_too_wide_for_a_word_keep_their_order():
    columns = np.random.default_rng(0).integers(2, size=(9, 300)) << 30
    assert np.array_equal(tuple_numbers(columns), np.unique(columns, axis=1, return_inverse=True)[1].ravel())
