import numpy as np
import pytest
from sklearn import metrics as reference

from anonlib.attacks.utility import metrics
from anonlib.errors import SpsvError
from anonlib.policy import Policy

FLAG = {"role": "quasi", "values": ["no", "yes"]}
NUMBER = {"role": "quasi", "range": [0, 999]}
MANY = {"role": "quasi", "values": [str(i) for i in range(3000)]}


def columns(*entries):
    return Policy.load({"version": 1, "columns": {f"c{i}": entry for i, entry in enumerate(entries)}}).columns


def scores(train, test, entries, target):
    return metrics.model_scores(train, test, columns(*entries), target, np.random.default_rng(0))


def test_distances_worked_by_hand():
    real = np.array([[0, 0], [1, 1]], np.uint8)
    assert metrics.distances(real, real.repeat(3, axis=0), columns(FLAG, FLAG)) == metrics.Distances(
        0, 0, {"c0": 0, "c1": 0}
    )
    crossed = metrics.distances(real, np.array([[0, 1], [1, 0]]), columns(FLAG, FLAG))
    assert (crossed.one_way, crossed.two_way) == (0, 1)
    blanked = metrics.distances(real, np.array([[0, 0], [1, 2]]), columns(FLAG, FLAG))
    assert blanked == metrics.Distances(0.25, 0.5, {"c0": 0, "c1": 0.5})


def test_large_domains_are_compared_exactly():
    real = np.column_stack([np.arange(3000)] * 2).astype(np.uint16)
    other = real.copy()
    other[:300, 1] = other[:300, 1][::-1]
    assert metrics.distances(real, other, columns(MANY, MANY)).two_way == pytest.approx(0.1)


def test_numbers_are_compared_in_deciles_with_missing_apart():
    real = np.arange(1000)[:, None]
    assert metrics.distances(real, real // 100 * 100, columns(NUMBER)).two_way == 0
    assert metrics.distances(real, np.where(real < 900, real, 1000), columns(NUMBER)).one_way == pytest.approx(0.1)


def test_a_dominant_number_does_not_hide_the_rest():
    real = np.concatenate([np.zeros(950, int), np.arange(500, 550)])[:, None]
    assert metrics.distances(real, real * 0, columns(NUMBER)).one_way == pytest.approx(0.05)
    assert metrics.distances(real, real + (real == 0), columns(NUMBER)).one_way == pytest.approx(0.95)


def test_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, chances = rng.integers(0, 3, 200), rng.integers(0, 5, (200, 4)).astype(float)
    guesses, ours = chances.argmax(axis=1), metrics._score(truth, chances)
    theirs = reference.precision_recall_fscore_support(truth, guesses, labels=[0, 1, 2], average="macro")[:3]
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(theirs)
    assert ours.accuracy == pytest.approx(reference.accuracy_score(truth, guesses))
    assert ours.auc == pytest.approx(np.mean([reference.roc_auc_score(truth == c, chances[:, c]) for c in range(3)]))


def test_the_model_learns_from_the_release_and_is_judged_on_real_rows():
    number = np.arange(0, 1000, 5)
    real = np.column_stack([number, number >= 500])
    assert scores(real, real, [NUMBER, FLAG], 1) == metrics.Scores(1, 1, 1, 1, 1)
    assert scores(np.column_stack([number, number < 500]), real, [NUMBER, FLAG], 1) == metrics.Scores(0, 0, 0, 0, 0)
    assert scores(real, real, [NUMBER, FLAG], 0).accuracy == 0.5  # the flag halves the four quartiles


def test_a_release_with_nothing_left_predicts_the_commonest_class():
    real = np.array([[1, 0], [2, 0], [3, 0], [4, 1]])
    for release in (real * [0, 1], real * [1, 0]):
        assert scores(release, real, [NUMBER, FLAG], 1) == metrics.Scores(0.75, 0.375, 0.5, 3 / 7, 0.5)
    assert scores(real, real[:1], [NUMBER, FLAG], 1).auc is None


def test_many_categories_as_feature_and_target():
    code = np.concatenate([np.arange(400), np.arange(900) % 9])
    real = np.column_stack([code, code])
    assert scores(real, real, [MANY, MANY], 1).accuracy == 1


def test_the_one_telling_column_of_a_wide_table_is_used():
    real = np.random.default_rng(0).integers(0, 2, (600, 40))
    real[:, 0] = real[:, 33]
    assert scores(real[:300], real[300:], [FLAG] * 40, 0).accuracy == 1


def test_an_empty_table_is_an_error():
    with pytest.raises(SpsvError, match="no rows"):
        metrics.distances(np.zeros((3, 1), int), np.zeros((0, 1), int), columns(FLAG))
