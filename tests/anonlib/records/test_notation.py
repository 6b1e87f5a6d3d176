import datetime

import numpy as np
import pytest

from anonlib.policy import Policy
from anonlib.records.notation import read_cells
from anonlib.util import arrays

TREE = [["nurse", "care", "*"], ["doctor", "care", "*"], ["clerk", "office", "*"], ["a|b\\", "=odd", "*"]]


def column(**keys):
    return Policy.load({"version": 1, "columns": {"x": {"role": "quasi", **keys}}}).columns[0]


def covered(cell, **keys):
    return np.flatnonzero(read_cells(arrays.texts([cell]), column(**keys)).matrix()[0]).tolist()


@pytest.mark.parametrize(
    ("cell", "first", "last"),
    [
        ("25", 25, 25),
        ("25.0", 25, 25),
        ("20..29", 20, 29),
        ("20-29", 20, 29),
        ("20~29", 20, 29),
        ("[20, 30[", 20, 29),
        ("[20-30)", 20, 29),
        ("[20, 30]", 20, 30),
        ("(20, 30]", 21, 30),
        ("<20", 0, 19),
        ("<=20", 0, 20),
        (">80", 81, 99),
        (">=80", 80, 99),
        ("80+", 80, 99),
        ("-5..3", 0, 3),
        ("90..250", 90, 99),
        ("*", 0, 100),
        (None, 100, 100),
    ],
)
def test_spellings_of_a_range(cell, first, last):
    assert covered(cell, range=[0, 99]) == list(range(first, last + 1))


def test_negative_decimal_and_date_ranges():
    assert covered("-1.5..-0.5", range=[-2, 2], step=0.5) == [1, 2, 3]
    assert covered("[0.1, 0.3[", range=[0, 1], step=0.1) == [1, 2]
    year = [datetime.date(2020, 1, 1), datetime.date(2020, 12, 31)]
    assert covered("2020-01-02..2020-01-04", range=year) == [1, 2, 3]
    assert covered("2020-02-01", range=year) == [31]


@pytest.mark.parametrize(
    ("cell", "codes"),
    [
        ("nurse", [0]),
        ("NURSE", [0]),
        ("care", [0, 1]),
        ("{nurse|clerk}", [0, 2]),
        ("{care|nurse|}", [0, 1, 4]),
        ("{a\\|b\\\\|clerk}", [2, 3]),
        ("a|b\\", [3]),
        ("=odd", [3]),
        ("*", [0, 1, 2, 3, 4]),
        ("pilot", []),
        ("{nurse|pilot}", []),
    ],
)
def test_categories(cell, codes):
    assert covered(cell, hierarchy=TREE) == codes


def test_a_label_means_what_the_hierarchy_says_even_if_it_looks_like_a_range():
    tree = [[age, "0-1" if age < 3 else "2-3"] for age in range(1, 5)]
    assert covered("0-1", range=[1, 4], hierarchy=tree) == [0, 1]
    assert covered("2..4", range=[1, 4], hierarchy=tree) == [1, 2, 3]


def test_other_shapes():
    assert covered("{3..4|}", range=[0, 9]) == [3, 4, 10]
    assert covered("9..3", range=[0, 9]) == covered("old", range=[0, 9]) == []
    assert covered("10..30", values=["30", "5", "10"]) == [0, 2]
    assert covered("{a}", values=["a", "{a}"]) == [1]


def test_draws_reach_every_covered_code_and_no_other():
    coverage = read_cells(arrays.texts(["{1..2|7|}", "old", "5"]), column(range=[0, 9]))
    assert coverage.known.tolist() == [True, False, True]
    assert coverage.sizes().tolist() == [4, 0, 1]
    cells = np.tile([0, 2], 200)
    drawn = coverage.draw(cells, np.random.default_rng(0))
    assert set(drawn[::2]) == {1, 2, 7, 10}
    assert set(drawn[1::2]) == {5}


def test_no_cells():
    assert read_cells(arrays.texts([]), column(range=[0, 9])).matrix().shape == (0, 11)


def test_a_half_step_rounds_up_as_a_true_value_does():
    assert covered("0.15", range=[0, 1], step=0.1) == covered("0.15..0.15", range=[0, 1], step=0.1) == [2]


@pytest.mark.parametrize("cell", ["[5, 5)", "(5, 5]", "(5, 5)"])
def test_an_empty_range_is_unknown(cell):
    assert covered(cell, range=[0, 9]) == []
