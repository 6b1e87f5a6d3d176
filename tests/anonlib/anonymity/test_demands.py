"""l, entropy and t for single columns, and the count of people whose class gives a value away."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.anonymity import demands
from mr.cli import main

ROWS = 600
COLUMNS = {
    "age": {"role": "quasi", "range": [0, 99]},
    "Diagnosis": {"role": "sensitive"},
    "a, b": {"role": "sensitive"},
}
POLICY = {"version": 1, "columns": COLUMNS}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cells = {"age": rng.integers(100, size=ROWS), "Diagnosis": rng.choice([*"xyz"], ROWS, p=[0.8, 0.1, 0.1])}
    return pd.DataFrame(cells | {"a, b": np.where(np.arange(ROWS) < 2, "yes", "no"), "who": np.arange(ROWS)})


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("options", [{}, {"regions": 3}, {"bands": True}, {"method": "paper"}], ids=str)
@pytest.mark.parametrize(("name", "figure"), [("l", 2), ("entropy", 0.3), ("t", 0.15)])
def test_a_criterion_binds_only_the_column_that_it_names(table, name, figure, options, has_id):
    policy = {"version": 1, "columns": COLUMNS | ({"who": {"role": "id"}} if has_id else {})}
    released = anonlib.kanon(table, policy, 3, **{name: {"diagnosis": figure}}, **options)
    manifest = anonlib.manifest_of(released)
    assert (
        manifest["criteria"] == {"k": 3, name: {"Diagnosis": figure}} and "In Diagnosis, each" in manifest["guarantee"]
    )
    report = anonlib.check(released, policy, **{name: {"Diagnosis": figure}})
    found = report["sensitive"]["Diagnosis"][name]
    assert report["passed"] and (found <= figure if name == "t" else found >= figure) and report["classes"] > 3
    assert anonlib.check(released, policy, l={"a, b": 2, "*": 1})["failures"] == ['l of "a, b" is 1, below 2']


def test_the_checker_holds_the_search_to_a_named_criterion(table, monkeypatch):
    monkeypatch.setattr(demands, "Distinct", lambda *_: demands.People(1))
    with pytest.raises(anonlib.SpsvError, match='l of "Diagnosis" is 1, below 2'):
        anonlib.kanon(table, POLICY, 3, l={"Diagnosis": 2})


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"age": 2}, "not sensitive"),
        ({"agee": 2}, "no column"),
        ({}, "whole number"),
        ({"Diagnosis": 0}, "whole number"),
    ],
)
def test_a_name_that_would_protect_nothing_is_refused(table, asked, message):
    for function in (anonlib.kanon, anonlib.check):
        with pytest.raises(anonlib.PolicyError, match=message):
            function(table, POLICY, k=3, l=asked)


def test_it_says_how_many_people_share_a_single_value(table, caplog):
    caplog.set_level(logging.INFO, "anonlib")
    released = anonlib.kanon(table, POLICY, 3)
    alone = (released.groupby("age", observed=True).Diagnosis.transform("nunique") == 1).sum()
    assert alone and f"{alone} of 600 people are in a class with a single value of Diagnosis" in caplog.text
    caplog.clear()
    anonlib.kanon(table, POLICY, 3, l={"Diagnosis": 2})
    assert "single value of a, b" in caplog.text and "single value of Diagnosis" not in caplog.text


@pytest.mark.parametrize(
    ("flags", "gate"),
    [
        (["--l", "1"], {"l": 1}),
        (["--l", "Diagnosis=3", "-l", "2"], {"l": {"Diagnosis": 3, "a, b": 2}}),
        (["--t", "a, b=0.5,Diagnosis=1", "--entropy", "0"], {"entropy": 0, "t": {"Diagnosis": 1, "a, b": 0.5}}),
    ],
)
def test_the_flags_name_columns(table, tmp_path, capfd, flags, gate):
    table.assign(age=1).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.json").write_text(json.dumps(POLICY))
    assert main(["check", "--policy", str(tmp_path / "p.json"), *flags, str(tmp_path / "t.csv")]) == 0
    assert json.loads(capfd.readouterr().out)["gate"] == gate
