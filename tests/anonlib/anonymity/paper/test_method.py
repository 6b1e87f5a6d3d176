"""`--method paper` from end to end."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.anonymity.paper import method
from anonlib.engine.local import LocalExecutor
from anonlib.errors import PolicyError, SpsvError
from anonlib.policy import Policy
from anonlib.privacy.keys import Keys

TREE = {"nurse": "care", "doctor": "care", "clerk": "office", "boss": "office"}
COLUMNS = {
    "age": {"role": "quasi", "range": [0, 99]},
    "job": {"role": "quasi", "hierarchy": list(map(list, TREE.items()))},
    "town": {"role": "quasi", "values": list("abcdefghijkl")},
    "pay": {"role": "sensitive", "values": ["low", "high"]},
    "row": {"role": "other", "treat": "keep"},
}
POLICY = {"version": 1, "columns": COLUMNS}


def table(rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "name": rng.integers(rows // 4, size=rows),
            "age": rng.integers(100, size=rows),
            "job": rng.choice(list(TREE), rows),
            "town": rng.choice(COLUMNS["town"]["values"], rows),
            "pay": rng.choice(["low", "high"], rows, p=[0.8, 0.2]),
            "row": np.arange(rows),
        }
    )


def prepared(rows, **options):
    with LocalExecutor() as executor:
        policy = Policy.load(POLICY)
        sources = executor.open([rows], policy.input)
        plan = method.prepare(executor, sources, policy, Keys.make(), **options)
        return plan, [piece() for piece in sources[0].pieces(plan.columns)]


@pytest.mark.parametrize("block_rows", [1, 2, 3, 100])
def test_cleaning_does_not_depend_on_where_blocks_are_cut(block_rows, monkeypatch):
    monkeypatch.setattr("anonlib.io.readers.source.BLOCK_ROWS", block_rows)
    rows = table(8).assign(age=[90, 10, 20, None, 30, 40, 50, 40]).iloc[[0, 0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 7]]
    plan, blocks = prepared(pa.Table.from_pandas(rows, preserve_index=False))
    rewritten = [block.table.filter(kept) for block, kept, _ in map(plan.rewrite, blocks)]
    assert [age for part in rewritten for age in part["age"].to_pylist()] == [90, 10, 20, 40, 30, 40, 50, 40]


def test_without_cleaning_a_true_number_steers_nothing():
    """The forest could read pay off the true ages; under heavy noise it must learn nothing from them."""
    rows = table(600)
    rows["pay"] = np.where(rows["age"] < 50, "low", "high")
    assert prepared(rows, clean=False)[0].ranking["age"] > 0.35
    assert prepared(rows, clean=False, epsilon=0.01)[0].ranking["age"] < 0.25


def test_epsilon_is_claimed_only_without_cleaning():
    for clean, claimed in ((True, None), (False, pytest.approx(2))):
        described = prepared(table(8), clean=clean, epsilon=2)[0].manifest_entry()
        assert described["epsilon_per_row"] == described["noise"]["age"]["epsilon"] == claimed
        assert (described["k_holds_over"], described["outside_k"]) == (["job", "town"], ["age"])


def test_only_numeric_quasi_identifiers_get_noise(summary):
    rows = table(12)
    noisy = {name: keys if name == "row" else keys | {"epsilon": 0.1} for name, keys in COLUMNS.items()}
    release = anonlib.kanon(rows, {"version": 1, "columns": noisy}, k=1, method="paper").sort_values(
        "row", key=pd.to_numeric
    )
    assert [name for name in release if list(release[name].astype(str)) != list(rows[name].astype(str))] == ["age"]
    assert "No noise was added to job, town, pay" in summary()


def test_the_budget_is_charged_and_never_for_less_than_a_person_spends(tmp_path):
    policy = POLICY | {"budget": {"epsilon": 3, "ledger": str(tmp_path / "ledger.json")}}
    options = {"k": 2, "method": "paper", "epsilon": 2, "clean": False}
    with pytest.raises(PolicyError, match="noises each row"):
        anonlib.kanon(table(12), policy | {"columns": COLUMNS | {"name": {"role": "id"}}}, **options)
    anonlib.kanon(table(12), policy, **options)
    with pytest.raises(SpsvError, match="overspend"):
        anonlib.kanon(table(12), policy, **options)


def test_criteria_hold_in_people_and_cells_cover_their_values():
    rows = table()
    policy = {"version": 1, "columns": COLUMNS | {"name": {"role": "id"}}, "release": {"rows_per_person": 200}}
    release = anonlib.kanon(rows, policy, k=6, l=2, entropy=0.4, method="paper", epsilon=1)
    assert list(release) == ["age", "job", "town", "pay", "row"]
    true = rows.iloc[release["row"].astype(int)].reset_index(drop=True)
    assert sorted(true["row"]) == list(rows["row"]) != list(true["row"])
    classes = true.groupby([release["job"], release["town"]])
    assert classes.ngroups > 8
    assert classes["name"].nunique().min() >= 6
    assert classes["pay"].nunique().min() == 2
    assert all(cell in (job, TREE[job], "*") for cell, job in zip(release["job"], true["job"], strict=True))
    assert all(town in cell or cell == "*" for cell, town in zip(release["town"], true["town"], strict=True))
    assert (release["age"].astype(int) != true["age"]).mean() > 0.9


def test_a_class_one_short_of_k_is_not_published(monkeypatch):
    def short(self, codes, *_):
        return np.arange(len(codes)) // 4

    monkeypatch.setattr(method.PaperMethod, "group", short)
    with pytest.raises(SpsvError, match="k is 4, below 5"):
        anonlib.kanon(table(12), POLICY, k=5, method="paper")


def test_something_must_be_left_to_generalise():
    with pytest.raises(PolicyError, match="needs a quasi-identifier to generalise"):
        anonlib.kanon(table(), {"version": 1, "columns": {"age": COLUMNS["age"]}}, k=2, method="paper", epsilon=1)


@pytest.mark.parametrize("runner", [[], ["-r", "inline", "-D", "mapreduce.job.maps=3"]])
def test_the_command_counts_what_it_cleaned(runner, spsv, tmp_path):
    rows = table(18).astype({"age": "Int64"})
    rows.loc[5, "age"], rows.loc[6, "age"], rows.loc[7, "job"] = 500, None, None
    rows.iloc[[0, 1, 1, *range(1, 18)]].to_csv(tmp_path / "in.csv", index=False)
    policy, release = tmp_path / "policy.toml", tmp_path / "out.csv"
    sections = (
        f"[columns.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for name, keys in COLUMNS.items()
    )
    policy.write_text("version = 1\n" + "".join(sections))

    flags = ["--method", "paper", "--policy", policy, "-k", 4, "--epsilon", 1, "--output", release]
    summary = spsv("kanon", *runner, *flags, tmp_path / "in.csv").stderr
    assert "2 cells imputed, 1 outliers dropped, 2 duplicates dropped" in summary
    assert "No ε is claimed" in summary
    assert sorted(pd.read_csv(release)["row"]) == [row for row in range(18) if row != 5]
    assert anonlib.check(release, policy, k=4, quasi=["job", "town"])["passed"]
    assert "clamped" not in summary
    assert "imputed" not in next(tmp_path.glob("*.manifest.json")).read_text()
