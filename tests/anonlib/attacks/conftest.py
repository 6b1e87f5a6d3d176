import os

import numpy as np
import pytest

from anonlib.attacks import AttackOptions, Auditor
from anonlib.attacks.api import read_tables
from anonlib.attacks.verdict import DECIDING
from anonlib.policy import Policy


@pytest.fixture(params=range(int(os.environ.get("SPSV_SEEDS", "1"))))
def seed(request):
    """The verdict suite runs once for each seed. SPSV_SEEDS says how many there are."""
    return request.param


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture(scope="session")
def judge():
    """The verdict of `anonlib.audit`, without the rest of its report."""

    def judge(table, release, policy, recipient="public", control=None, keys=None):
        population, cells = read_tables(table, release, control, Policy.load(policy), recipient, keys)
        auditor = Auditor(population, AttackOptions(recipient=recipient), lambda _: None)
        return auditor.examine(cells, DECIDING[recipient]).verdict

    return judge
