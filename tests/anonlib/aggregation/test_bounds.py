from collections import Counter

import numpy as np
import pytest

from anonlib.errors import PolicyError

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


def test_auto_works_on_no_rows_and_stops_at_the_number_of_groups(ask):
    assert chosen(ask({"id": [], "city": []}, by="city", **AUTO))[0] <= 3
    assert chosen(ask({"id": [1, 1, 1], "city": list("ABC")}, by="city", **AUTO))[0] == 3


def test_auto_needs_an_id(ask):
    with pytest.raises(PolicyError, match='rows_per_group="auto" needs an id'):
        ask({"age": [1]}, rows_per_group="auto")
