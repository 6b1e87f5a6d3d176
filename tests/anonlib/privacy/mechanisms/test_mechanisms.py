import math
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np
import pytest

from anonlib.errors import PolicyError
from anonlib.policy import Categories, Column, Grid
from anonlib.privacy.mechanisms import MAX_CODES, mechanism_for
from anonlib.privacy.mechanisms.base import Thresholds

EPSILONS = [1e-9, 1e-4, 0.1, 1.0, 2.0, 7.0, 30.0, 44.0, 1e9]
KINDS = ["laplace", "optimal"]
EXACT = Context(prec=80)


def numbers(size, epsilon, kind="laplace", step=1, **settings):
    grid = Grid(Decimal(0), Decimal(str(step)) * (size - 1), Decimal(str(step)))
    return mechanism_for(Column("x", domain=grid, epsilons=(epsilon,), mechanism=kind, **settings))


def counted_weights(mechanism, true):
    """Draws per released code, found by running `apply` on both ends of each span of draws, not from `weights`."""
    starts = getattr(mechanism, "_missing_table" if true == mechanism.size else "_table", mechanism._table).starts
    codes = np.full(len(starts), true, np.uint32)
    lasts = np.append(starts[1:] - np.uint64(1), np.uint64(2**64 - 1))
    released = mechanism.apply(codes, starts)
    assert (released == mechanism.apply(codes, lasts)).all()
    weights = np.zeros(mechanism.outcomes, np.uint64)
    np.add.at(weights, released, lasts - starts + np.uint64(1))
    return weights


def loss(rows):
    """The exact privacy loss of a table of weights, with one row for each true code."""
    most, least = rows.max(axis=0), rows.min(axis=0)
    assert least.all()
    near = np.flatnonzero(most / least >= (most / least).max() * (1 - 1e-14))
    ratio = max(Fraction(*pair) for pair in set(zip(most[near].tolist(), least[near].tolist(), strict=True)))
    return EXACT.ln(EXACT.divide(ratio.numerator, ratio.denominator))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("size", [2, 3, 7, 30, 74])
def test_realised_epsilon_is_exact_and_within_the_declared(kind, blank, size):
    for epsilon in EPSILONS:
        mechanism = numbers(size, epsilon, kind, blank=blank)
        codes = np.arange(size + blank)
        rows = np.array([counted_weights(mechanism, true) for true in codes])
        assert all(sum(row.tolist()) == 2**64 for row in rows)
        assert (rows == mechanism.weights(codes[:, None], codes)).all()
        assert loss(rows) <= Decimal(str(epsilon))
        assert loss(rows) <= Decimal(mechanism.epsilon) <= loss(rows) * Decimal("1.0000001")
        assert min(epsilon, 20) * 0.999 <= mechanism.epsilon <= epsilon


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("epsilon", [1e-9, 1.0, 1e9])
def test_a_million_codes(kind, epsilon):
    size = 1_000_003
    mechanism = numbers(size, epsilon, kind, blank=True)
    rows = np.array([counted_weights(mechanism, true) for true in (0, 1, size - 1, size)])
    assert loss(rows) <= Decimal(mechanism.epsilon) <= Decimal(epsilon)
    assert mechanism.epsilon >= min(epsilon, 30) * 0.99


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("epsilon", EPSILONS)
def test_one_value(kind, epsilon):
    alone = numbers(1, epsilon, kind)
    assert (alone.epsilon, alone.matrix().tolist()) == (0, [[1]])
    assert not alone.apply(np.zeros(2, np.uint8), np.array([0, 2**64 - 1], np.uint64)).any()
    with_blank = numbers(1, epsilon, kind, blank=True)
    assert 0 < loss(np.array([counted_weights(with_blank, true) for true in (0, 1)])) <= epsilon


def test_the_lookup_agrees_with_a_plain_search():
    rng = np.random.default_rng(0)
    cuts = np.unique(rng.integers(1, 2**64, 3000, np.uint64) >> rng.integers(0, 40, 3000, np.uint64))
    cuts = np.union1d(cuts, np.array([2**63, 2**63 + 1, 2**64 - 1], np.uint64))
    table = Thresholds(np.append(cuts, np.uint64(0)) - np.append(np.uint64(0), cuts))
    draws = np.concatenate([rng.integers(0, 2**64, 200_000, np.uint64), cuts, cuts - np.uint64(1)])
    assert (table.pick(draws) == np.searchsorted(cuts, draws, side="right")).all()


@pytest.mark.parametrize("weights", [[1, 2], [0, 2**63, 2**63], [2**63] * 4])
def test_weights_must_cover_each_draw_once(weights):
    with pytest.raises(ValueError):
        Thresholds(np.array(weights, np.uint64))


def textbook(kind, size, true, epsilon):
    """The released distribution, from the formulas alone."""
    if kind == "laplace":
        offsets = np.arange(-100 * size, 100 * size + 1)
        mass = np.bincount((true + offsets).clip(0, size - 1), np.exp(-np.abs(offsets) * epsilon / (size - 1)))
    elif size < 10:
        mass = np.where(np.arange(size) == true, math.exp(epsilon), 1)
    else:  # 46 values: a window of 15, clamped
        slots = np.arange(-7, size + 7)
        mass = np.bincount(slots.clip(0, size - 1), np.where(np.abs(slots - true) <= 7, math.exp(epsilon), 1))
    return mass / mass.sum()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [2, 6, 46])
@pytest.mark.parametrize("factor", [1, 0.7, 1.3])
def test_samples_fit_the_formula_and_not_noise_that_is_30_percent_off(kind, size, factor):
    rows, true = 200_000, size // 3
    draws = np.random.default_rng(size).integers(0, 2**64, rows, np.uint64)
    released = numbers(size, 1.0, kind).apply(np.full(rows, true, np.uint8), draws)
    assert released.dtype == np.uint8
    gap = np.abs(np.cumsum(np.bincount(released) / rows - textbook(kind, size, true, factor))).max()
    tolerance = math.sqrt(math.log(2 / 1e-9) / (2 * rows))  # DKW inequality: one false failure in 1e9
    assert (gap <= tolerance) == (factor == 1)


def test_a_small_sensitivity_shows_its_true_epsilon():
    described = numbers(101, 1.0, step=0.5, sensitivity=5.0).describe()
    assert (described["declared_epsilon"], described["scale"]) == (1.0, 5.0)
    assert described["epsilon"] == pytest.approx(10)
    assert numbers(101, 1.0, sensitivity=200.0).epsilon == pytest.approx(0.5)
    assert numbers(4, 1.0, step=0.1, sensitivity=0.3, blank=True).epsilon == 1.0


@pytest.mark.parametrize("sensitivity", [1e-300, 1e-3, 1.0, 1e12, 1e300])
@pytest.mark.parametrize("epsilon", [1e-9, 1.0, 1e9])
def test_any_sensitivity_leaves_every_outcome_possible(sensitivity, epsilon):
    for blank in (False, True):
        mechanism = numbers(60, epsilon, sensitivity=sensitivity, blank=blank)
        rows = np.array([counted_weights(mechanism, true) for true in range(60 + blank)])
        assert loss(rows) <= mechanism.epsilon < 45


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("blank", [False, True])
def test_scores_invert_the_table_and_below_adds_it_up(kind, blank):
    for size in [*range(2, 40), 74, 100, 211]:
        for epsilon in (0.2, 1.0, 2.0, 3.0, 1e9):
            mechanism = numbers(size, epsilon, kind, blank=blank)
            matrix, identity = mechanism.matrix(), np.eye(size + blank)
            assert np.abs(matrix @ mechanism.unbiased(identity).T - identity).max() < 1e-6
            below = mechanism.below(np.arange(size)[:, None], np.arange(1, size))
            assert np.abs(below - matrix.cumsum(axis=1)[:size, : size - 1]).max() < 1e-12


def test_categories_get_randomised_response_at_each_level():
    column = Column("x", domain=Categories(tuple(map(str, range(200)))), epsilons=(0.5, 2.0), mechanism="optimal")
    for level, epsilon in enumerate(column.epsilons):
        expected = (np.eye(200) * math.expm1(epsilon) + 1) / (math.exp(epsilon) + 199)
        assert np.allclose(mechanism_for(column, level).matrix(), expected, rtol=1e-12, atol=0)


def test_limits_are_refused_by_name():
    with pytest.raises(PolicyError, match='"x".*larger step'):
        numbers(MAX_CODES + 1, 1.0)
    with pytest.raises(PolicyError, match='"x".*at least'):
        numbers(5, 1e-12)


@pytest.mark.parametrize(
    "size, epsilon, window",
    [(100, 0.1, 99), (100, 1.0, 33), (74, 2.0, 12), (14, 2.0, 2), (5, 2.0, 1), (36500, 4.0, 890)],
)
def test_windows_stay_as_published_releases_have_them(size, epsilon, window):
    """An estimate rebuilds the table from the policy, so another rule would misread every earlier release."""
    assert numbers(size, epsilon, "optimal").describe()["window"] == window
