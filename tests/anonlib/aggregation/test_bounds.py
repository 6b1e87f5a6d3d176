from collections import Counter

import numpy as np
import pytest
from scipy import stats

from anonlib.aggregation.bounds import CANDIDATES, BoundsJob
from anonlib.aggregation.derive import Derivation
from anonlib.aggregation.planning import make_plan
from anonlib.aggregation.query import AggregateOptions
from anonlib.engine.job import Packet
from anonlib.errors import PolicyError
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys

AUTO = {"groups_per_person": "auto", "rows_per_group": "auto"}


def chosen(result):
    return tuple(result.attrs["manifest"][name] for name in AUTO)


def test_auto_keeps_the_heavy_users_whom_a_guess_would_cut(ask):
    rng = np.random.default_rng(0)
    stays = rng.geometric(0.35, 40_000)
    person = np.repeat(np.arange(len(stays)), stays)
    table = {"id": person, "city": np.where(rng.random(len(person)) < stays[person] / 30, "A", "B")}
    truth = np.mean(table["city"] == "A")
    guessed, auto = (ask(table, rate="city=A", epsilon=1, rows_per_group=bound) for bound in (5, "auto"))
    assert abs(auto["rate_city"].item() - truth) < 0.004 < 0.02 < abs(guessed["rate_city"].item() - truth)


def test_each_bound_follows_its_own_need_and_one_outlier_moves_neither(ask):
    table = {"id": np.append(np.arange(36_000) // 12, [-1] * 5000), "ward": np.arange(41_000) // 4 % 30 + 1}
    columns = {"ward": {"role": "quasi", "range": [1, 30]}}
    runs = [chosen(ask(table, columns, by="ward", epsilon=1, release_id=str(run), **AUTO)) for run in range(9)]
    assert Counter(runs).most_common(1)[0][0] == (3, 4)
    assert max(map(max, runs)) <= 12


def test_the_choice_is_random_and_costs_a_tenth_of_epsilon(ask):
    """20 people with two rows, less the 1 whom ε allows, are 1.9 scales. That ties with the toll of a step."""
    table = {"id": np.arange(40) // 2}
    runs = [ask(table, epsilon=1, rows_per_group="auto", release_id=str(run)) for run in range(120)]
    assert 0.35 < np.mean([chosen(run)[1] == 1 for run in runs]) < 0.7  # at twice the ε, it would be 0.07
    manifest = runs[0].attrs["manifest"]
    assert [one["epsilon"] for one in manifest["selections"] + manifest["noise"]] == [0.1, 0.9]


def test_the_choice_has_the_noise_of_its_epsilon_and_not_30_percent_more_or_less(policy):
    """With 41 people of two rows, a bound of 1 is two scales worse than a bound of 2, as is the next rung."""
    loaded, trials = Policy.load(policy()), 4000
    plan = make_plan(loaded, AggregateOptions(epsilon=1, rows_per_group="auto"))
    above = Packet(0, "counts", (np.outer([0, 41], CANDIDATES == 1),))
    jobs = (BoundsJob(loaded, plan, Derivation.of(None, loaded), Keys(bytes(32), str(run)), 1) for run in range(trials))
    ones = sum(job.choose([above])["rows_per_group"] == 1 for job in jobs)

    def fit(scale):
        first, *others = np.exp(-np.array([2, 0, 2, 4, 6, 8]) / scale)
        chance = first * np.prod(1 - np.outer(others, np.linspace(0, 1, 1001)), axis=0).mean()
        return stats.binomtest(ones, trials, chance).pvalue

    assert max(fit(0.7), fit(1.3)) < 1e-6 < fit(1)


def test_auto_works_on_no_rows_and_stops_at_the_number_of_groups(ask):
    assert chosen(ask({"id": [], "city": []}, by="city", **AUTO))[0] <= 3
    assert chosen(ask({"id": [1, 1, 1], "city": list("ABC")}, by="city", **AUTO))[0] == 3


def test_auto_needs_an_id(ask):
    with pytest.raises(PolicyError, match='rows_per_group="auto" needs an id'):
        ask({"age": [1]}, rows_per_group="auto")
