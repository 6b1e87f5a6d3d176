"""A survey weight from `kanon` on: each class gets its mean, and the other commands read it as that."""

import logging

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.anonymity import job
from anonlib.records import weights

ROWS, QUASI = 900, ["age", "sex"]
COLUMNS = {
    "age": {"role": "quasi", "range": [18, 80]},
    "sex": {"role": "quasi", "values": ["F", "M"]},
    "vote": {"role": "sensitive", "values": ["a", "b", "c"]},
    "w": {"role": "survey_weight", "range": [0, 1000]},  # many weights lie beyond it
}
POLICY = {"version": 1, "columns": COLUMNS}
NOISED = {"version": 1, "columns": {name: one | {"epsilon": 1} for name, one in COLUMNS.items()} | {"w": COLUMNS["w"]}}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cells = {"age": rng.integers(18, 81, ROWS), "sex": rng.choice(["F", "M"], ROWS), "vote": rng.choice([*"abc"], ROWS)}
    return pd.DataFrame(cells | {"w": (rng.lognormal(3, 0.7, ROWS) * cells["age"]).round(4), "row": range(ROWS)})


@pytest.fixture(scope="module")
def traced(table):
    """A release, with each row's true weight beside it."""

    def release(k=11, original=table, **options):
        columns = COLUMNS | {"row": {"role": "other", "range": [0, ROWS]}}
        released = anonlib.kanon(original, {"version": 1, "columns": columns}, k, **options)
        return released.assign(true=original.w.fillna(0).clip(0).to_numpy()[released.row.astype(int)])

    return release


@pytest.mark.parametrize(
    "options",
    [{}, {"bands": True}, {"microaggregate": True}, {"method": "paper", "clean": False}, {"l": 3}, {"k": 500}],
    ids=str,
)
def test_each_class_gets_its_rounded_mean(traced, table, monkeypatch, options):
    monkeypatch.setattr(job, "PILE_ROWS", 300)
    gaps = table.assign(w=table.w.mask(table.row < 9).mask(table.row == 9, -8))
    classes = traced(original=gaps, **options).groupby(QUASI, dropna=False, observed=True)
    assert (classes.w.nunique() == 1).all()
    assert classes.w.first().tolist() == [float(f"{mean:.3g}") for mean in classes.true.mean()]


def test_identical_rows_have_one_mean_in_each_region(traced, table):
    same = table.assign(age=40, sex="F")
    assert traced(original=same).w.nunique() == 1
    released = traced(original=same, regions=4)
    assert released.w.nunique() > 1 and released.w.value_counts().min() >= 11
    assert released.w.sum() == pytest.approx(table.w.sum(), rel=0.005)


def test_a_persons_rows_are_merged_before_the_mean(table):
    halves = pd.concat([table, table.assign(w=None)])
    released = anonlib.kanon(halves, {"version": 1, "columns": COLUMNS | {"row": {"role": "id"}}}, 11)
    assert len(released) == ROWS and released.w.sum() == pytest.approx(table.w.sum(), rel=0.005)


def test_rounding_leaves_no_trailing_digits():
    numbers = 10 ** np.random.default_rng(0).uniform(-4, 9, 1000)
    assert weights.rounded(np.append(numbers, 0)).tolist() == [float(f"{one:.3g}") for one in (*numbers, 0)]


def test_check_fails_a_table_whose_weights_split_its_classes(traced):
    released = traced()
    assert anonlib.check(released, POLICY, k=11)["passed"] and anonlib.check(released, POLICY)["weight_group"] is None
    assert anonlib.check(released.drop(columns="w"), POLICY, k=11)["passed"]
    for exact in (released.assign(w=released.true), released.assign(w=released.true, age="*", sex="*")):
        assert anonlib.check(exact, POLICY, k=11)["failures"] == ["with the survey weight, k is 1, below 11"]


def test_kanon_publishes_nothing_if_exact_weights_get_through(table, monkeypatch):
    monkeypatch.setattr(job.RecodeJob, "_table", _with_own_weights(job.RecodeJob._table))
    with pytest.raises(anonlib.SpsvError, match="with the survey weight, k is 1"):
        anonlib.kanon(table, POLICY, 11)


def _with_own_weights(spell):
    def table(self, rows, labels, cells):
        return spell(self, rows, labels, cells).drop_columns("w").append_column("w", [rows.cells[self.layout.weight]])

    return table


def test_estimate_weights_a_kanon_release_and_says_that_a_noised_one_is_not(table, caplog):
    caplog.set_level(logging.INFO, "anonlib")
    found = anonlib.estimate(anonlib.kanon(table, POLICY, 11), by="sex", mean="age").set_index("sex")
    totals = table.groupby("sex").w.sum()
    assert found["count"].to_dict() == pytest.approx(totals.to_dict(), rel=0.01) and "weighted by" in caplog.text
    ages = (table.age * table.w).groupby(table.sex).sum() / totals
    assert found["mean_age"].to_dict() == pytest.approx(ages.to_dict(), abs=0.5)
    assert anonlib.estimate(anonlib.release(table, NOISED), by="sex")["count"].sum() == ROWS
    assert "these figures are unweighted" in caplog.text
    with pytest.raises(anonlib.PolicyError, match="is the survey weight"):
        anonlib.estimate(anonlib.kanon(table, POLICY, 11), mean="w")


def test_explain_says_that_the_weight_is_left_out():
    from anonlib.explaining import explain

    assert "The survey weight w, which" in explain(anonlib.Policy.load(NOISED), 1000)


def test_harden_passes_class_means_and_keeps_the_total_when_it_adds_rows(table):
    result = anonlib.harden(table, POLICY, recipient="controlled", fuse=0.5)
    assert result.passed and len(result.release) == 1.5 * ROWS
    assert result.release.w.sum() == pytest.approx(table.w.sum(), rel=0.05)


def test_harden_with_noise_leaves_the_weight_out(table):
    """The drafted range of age has more points than noise allows, as that of a stratum's population may."""
    wide = {"age": NOISED["columns"]["age"] | {"range": [0, 10**7], "REPLACE": True}}
    result = anonlib.harden(table, NOISED | {"columns": NOISED["columns"] | wide}, recipient="controlled", only="noise")
    assert result.passed and "w" not in result.release
