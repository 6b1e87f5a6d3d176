"""The parts of the search against brute force, and the whole against groupings whose loss is known."""

import numpy as np
import pytest

from anonlib.anonymity.search import repair, sweep
from anonlib.anonymity.search.axes import Bag, Line, Tree
from anonlib.anonymity.search.criteria import Closeness, Distinct, Entropy, Members, People
from anonlib.anonymity.search.partition import partition
from anonlib.anonymity.search.polish import Exchange, stratified_split
from anonlib.anonymity.search.problem import Classes, Problem
from anonlib.anonymity.search.splitting import split


def tree(leaves, fan):
    """A balanced hierarchy, with missing under its root."""
    levels = [np.arange(leaves) // fan**up for up in range(leaves) if fan**up < leaves]
    return Tree(np.array([*(np.append(level, level[-1] + 1) for level in levels), np.zeros(leaves + 1, int)]))


def problem_of(axes, codes, k, *criteria, sensitive=None, rows=None, people=None):
    count = len(codes[0])
    sensitive = np.zeros((0, count), int) if sensitive is None else sensitive
    rows = np.ones(count, int) if rows is None else rows
    return Problem(axes, np.array(codes, np.int32), [People(k), *criteria], sensitive, rows, people)


def loss_of(problem, rng):
    return Classes(problem, partition(problem, rng)).loss()


@pytest.mark.parametrize("seed", range(40))
def test_any_problem_that_can_be_met_is(seed):
    rng = np.random.default_rng(seed)
    kinds = [Line(2), Line(50, 3), Line(10**6), Bag(2), Bag(9), Bag(300), tree(8, 2), tree(27, 3), tree(1000, 10)]
    axes = list(rng.choice(np.array(kinds), rng.integers(1, 5)))
    count, k = int(rng.choice([12, 60, 400])), int(rng.choice([1, 2, 5, 11]))
    codes = [(rng.random(count) ** 3 * (axis.size + 1)).astype(int) for axis in axes]
    values, rows = rng.permutation(count) % 4, rng.choice([1, 1, 50], count)
    whole = np.bincount(values, rows) / rows.sum()
    further = [[], [Distinct(0, 3)], [Entropy(0, 0.1, 4)], [Closeness(0, 0.2, whole, seed % 3 == 0)]][seed % 4]
    people = np.maximum(np.arange(count) - count + max(12, count // 4), 0) if seed % 5 < 2 else None
    problem = problem_of(axes, codes, k, *further, sensitive=values[None], rows=rows, people=people)
    labels = partition(problem, rng)
    assert np.bincount(labels).all() and not Classes(problem, labels).shortfall().any()
    persons = np.arange(count) if people is None else people
    assert min(len(set(persons[labels == label])) for label in set(labels)) >= k


@pytest.mark.parametrize("axes", [[Line(1000), tree(27, 3), tree(8, 2)], [Line(1000)] * 3 + [Bag(20)] * 4])
def test_planted_clusters_are_found(axes):
    rng = np.random.default_rng(0)
    planted = rng.permutation(1500) // 10
    codes = [rng.integers(axis.size - 3, size=150)[planted] for axis in axes]
    codes[0] += rng.integers(3, size=1500)
    problem = problem_of(axes, codes, 10)
    assert loss_of(problem, rng) <= 1.001 * Classes(problem, planted).loss()


def test_a_sweep_that_outgrows_its_memory_hands_over(monkeypatch):
    rng = np.random.default_rng(0)
    axes = [Line(100), tree(27, 3), tree(8, 2)]
    problem = problem_of(axes, [rng.integers(axis.size, size=2000) for axis in axes], 10)
    swept = loss_of(problem, rng)
    monkeypatch.setattr(sweep, "_MOST_ENTRIES", 100)
    assert (sweep.sweep(problem) < 0).mean() > 0.5
    assert loss_of(problem, rng) < 1.25 * swept


def test_a_stubborn_class_needs_no_round_for_each_neighbour(monkeypatch):
    rounds, hosts = [], repair.cheapest_hosts
    monkeypatch.setattr(repair, "_PAIRWISE_ROUNDS", 2)
    monkeypatch.setattr(repair, "cheapest_hosts", lambda *arguments: rounds.append(1) or hosts(*arguments))
    values = np.append(np.arange(1000) % 2, np.zeros(1000, int))  # only all 500 even pairs can make up for the rest
    problem = problem_of([Line(2000)], [np.arange(2000)], 2, Entropy(0, 0.811, 2), sensitive=values[None])
    classes = repair.repair(problem, np.minimum(np.arange(2000) // 2, 500), np.random.default_rng(0))
    assert not classes.shortfall().any() and len(rounds) < 50


def test_polish_swaps_two_strays():
    problem = problem_of([Line(100), Bag(5)], [[1, 2, 90, 91, 92, 3], [0, 0, 1, 1, 1, 0]], 3)
    exchange = Exchange(Classes(problem, np.array([0, 0, 0, 1, 1, 1])))
    assert exchange.run(exchange.movers, np.random.default_rng(0)).tolist() == [0, 0, 1, 1, 1, 0]


def test_cuts_route_points_to_the_parts_that_they_made():
    rng = np.random.default_rng(0)
    axes = [Line(100), tree(27, 3), Bag(5)]
    codes = np.array([rng.integers(axis.size, size=1000) for axis in axes], np.int32)
    parts, cuts = split(axes, codes, np.ones(1000), 80, 20)
    assert np.array_equal(cuts.route(codes), parts)
    assert np.bincount(parts).min() >= 20 and np.bincount(parts).max() <= 80


@pytest.mark.parametrize("ordered", [False, True])
def test_closeness_is_the_earth_movers_distance(ordered):
    rng = np.random.default_rng(0)
    group, values, rows = np.sort(rng.permutation(300) % 60), rng.integers(12, size=300), rng.integers(1, 9, 300)
    whole = np.bincount(values, rows) / rows.sum()
    dense = np.bincount(group * 12 + values, rows, 720).reshape(60, 12)
    gap = dense / dense.sum(axis=1, keepdims=True) - whole
    expected = abs(gap.cumsum(axis=1)).sum(axis=1) / 11 if ordered else abs(gap).sum(axis=1) / 2
    found = Closeness(0, 0, whole, ordered).shortfall(Members(group, 60, rows, None, values[None]))
    assert found == pytest.approx(expected, abs=1e-10)


def test_one_person_supplies_one_value():
    members = Members(np.array([0, 0, 1, 1]), 2, np.ones(4), np.array([7, 7, 7, 8]), np.array([[0, 1, 0, 1]]))
    assert (Distinct(0, 2).shortfall(members) > 0).tolist() == [True, False]
    assert (People(2).shortfall(members) > 0).tolist() == [True, False]


@pytest.mark.parametrize("distinct", [1, 2, 4])
def test_the_shortest_window_of_different_people(distinct):
    people = np.random.default_rng(0).integers(5, size=200).tolist()
    ends = [next((j for j in range(i, 200) if len(set(people[i : j + 1])) == distinct), 200) for i in range(200)]
    assert sweep._window_ends(np.array(people), distinct).tolist() == ends


@pytest.mark.parametrize(("leaves", "fan"), [(27, 3), (1000, 10)])
def test_a_tree_costs_the_share_of_leaves_under_the_lowest_common_node(leaves, fan):
    axis, (first, last) = tree(leaves, fan), np.random.default_rng(0).integers(leaves + 1, size=(2, 3000))
    under = np.min([np.where(first // fan**up == last // fan**up, fan**up, leaves) for up in range(4)], axis=0)
    costs = axis.cost(axis.join(axis.extent(first), axis.extent(last)))
    assert costs == pytest.approx(np.where(first == last, 0, under / leaves))


def test_a_mix_that_no_straight_cut_keeps_is_dealt_out():
    """One column decides the sensitive value, so every class must span it; the other need span only half its range."""
    side, place = np.divmod(np.random.default_rng(0).permutation(1280), 640)
    criterion = Entropy(0, 0.99, 2)
    problem = problem_of([Line(2), Line(128)], [side, place // 10 + side * 64], 10, criterion, sensitive=side[None])
    classes = stratified_split(Classes(problem, np.zeros(1280, int)))
    assert not classes.shortfall().any()
    assert classes.loss() == pytest.approx(1280 * (1 + 64 / 127))
