"""Inference on the junction tree, against the whole joint table."""

import math
from itertools import combinations

import numpy as np
import pytest

from anonlib.policy import Policy
from anonlib.privacy.keys import Keys
from anonlib.synthesis.axes import axes_of
from anonlib.synthesis.bins import Bins
from anonlib.synthesis.model import Model
from anonlib.synthesis.pairs import pair_shares
from anonlib.synthesis.sampling import SampleJob, Sampler
from anonlib.synthesis.values import Ordering

SIZES = [3, 2, 4, 3, 2, 3, 2, 2]
TABLES = [(0, 1), (1, 2), (2, 3), (0, 3), (1, 4, 5), (2, 6)]  # a cycle, two branches, and a column by itself
PEOPLE = 100_000


def marginal(joint, columns):
    return joint.sum(axis=tuple(set(range(joint.ndim)) - set(columns)))


@pytest.fixture(scope="module")
def fitted():
    random, joint = np.random.default_rng(0), np.ones(SIZES)
    for table in TABLES:
        joint = joint * random.uniform(0.2, 1, [size if one in table else 1 for one, size in enumerate(SIZES)])
    joint /= joint.sum()
    model = Model([marginal(joint, [column]) * PEOPLE for column in range(len(SIZES))], [])
    for table in TABLES:
        model.add(table, marginal(joint, table).ravel() * PEOPLE, 1e-9, [np.ones((SIZES[one], 1)) for one in table])
    model.fit(200)
    return model, joint


def test_exact_counts_give_back_every_pair_whether_measured_or_not(fitted):
    model, joint = fitted
    shares, starts = pair_shares(model), np.cumsum([0, *SIZES])
    for a, b in combinations(range(len(SIZES)), 2):
        block = shares[starts[a] : starts[a + 1], starts[b] : starts[b + 1]]
        np.testing.assert_allclose(block, marginal(joint, (a, b)), atol=1e-8)


def test_rows_follow_the_model_more_closely_than_independent_draws(fitted):
    """Independent draws would miss the bound on a cell once in a million (Hoeffding), and have twice the error."""
    model, joint = fitted
    columns = {str(one): {"role": "quasi", "values": [*map(str, range(size))]} for one, size in enumerate(SIZES)}
    policy = Policy.load({"version": 1, "columns": columns})
    axes = axes_of(policy, policy.columns)
    bins = [Bins.of(axis, np.append(np.ones(size), 0), 0.01) for axis, size in zip(axes, SIZES, strict=True)]
    job = SampleJob(axes, [Sampler(axes, model, bins, Ordering(axes, bins, []))], PEOPLE, Keys.public("").prf("test"))
    chunks = [job.sample(chunk) for chunk in range(job.buckets)]
    assert len(chunks) == 2 and not np.array_equal(*chunks)
    drawn = np.bincount(np.ravel_multi_index(np.hstack(chunks), SIZES), minlength=joint.size).reshape(SIZES) / PEOPLE
    triples = list(combinations(range(len(SIZES)), 3))
    errors, shares = (np.concatenate([marginal(one, t).ravel() for t in triples]) for one in (drawn - joint, joint))
    assert np.abs(errors).max() < math.sqrt(math.log(2 * len(errors) * 1e6) / (2 * PEOPLE))
    assert (errors**2).sum() < (shares * (1 - shares)).sum() / PEOPLE / 2
