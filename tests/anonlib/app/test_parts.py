"""The charts, the dictionary and the written policy."""

import os
import tomllib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.app import dictionary, downloads, server
from anonlib.app.charts import chart_of
from anonlib.app.choices import as_toml, read_saved
from anonlib.app.comparison import before_and_after
from anonlib.app.purposes import total_epsilon, with_total_epsilon
from anonlib.policy import InputSettings, Policy

ROOT = Path(__file__).resolve().parents[3]


def chart(cells):
    return chart_of(pa.array(cells, pa.string()), InputSettings())


def test_a_chart_shows_each_kind_of_column():
    ages = chart([str(age) for age in range(24)] * 3 + [None] * 8)
    assert ages.caption == "Mostly 0 to 23; 10% empty" and ages.labels[:2] == ["0 to 1", "2 to 3"]
    assert ages.shares == pytest.approx([0.075] * 12 + [0, 0.1])
    assert chart([f"2025-01-{day:02}" for day in range(1, 32)]).caption == "2025-01-01 to 2025-01-31"
    assert chart([f"name {number}" for number in range(50)]).caption == "Nearly all different"
    assert chart([None]).caption == "100% empty"
    wards = chart(["b", "b", "b", "a"])
    other = wards.refilled(pa.array(["a", "a", "c", None]), InputSettings())
    assert (wards.caption, other.shares, wards.distance(other)) == ("2 values; 75% “b”", (0.5, 0, 0.25, 0.25), 0.75)


def test_before_and_after_compare_people_and_spread_ranges(patients, tmp_path):
    with_flu = patients[patients["Disease"] == "Flu"]
    pd.concat([patients, *[with_flu] * 5]).to_csv(path := tmp_path / "t.csv", index=False)
    policy = anonlib.init(path).as_policy()
    rows = anonlib.kanon(path, policy, 20)
    charts = before_and_after([path], policy, pa.Table.from_pandas(rows), anonlib.manifest_of(rows))
    assert charts["Disease"][0] == charts["Disease"][1] and charts["Age"][0].distance(charts["Age"][1]) < 0.2


def test_the_dictionary_explains_every_column_and_label(patients):
    document = tomllib.loads(anonlib.init(patients, public_domains=True).text)
    cities = document["columns"]["City"].pop("values")
    document["columns"]["City"]["hierarchy"] = [
        [city, "Coast" if city == "Udupi" else "Inland", "*"] for city in cities
    ]
    rows = anonlib.kanon(patients, document, 50)
    entries = {entry.name: entry for entry in dictionary.entries(anonlib.manifest_of(rows))}
    assert list(entries) == list(rows) and entries["Age"].values.startswith("From 0 to ")
    assert "Inland" in set(rows["City"]) <= {*entries["City"].labels, *entries["City"].values.split("; ")}
    assert "Mysuru" in entries["City"].labels["Inland"] and "Udupi" not in entries["City"].labels["Inland"]
    assert "a..b" in entries["Age"].labels and "a..b" not in entries["Disease"].labels

    figures = anonlib.aggregate(patients[:1500], document, by="Gender", epsilon=1, mean="Age", totals=True)
    entries = {entry.name: entry for entry in dictionary.entries(anonlib.manifest_of(figures))}
    assert list(entries) == list(figures) and "total" in entries["Gender"].labels["*"]
    assert entries["mean_Age"].meaning == "The mean of Age." and "low end of the 95%" in entries["mean_Age_low"].meaning


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.toml")), ids=lambda path: path.name)
def test_a_saved_policy_is_written_back_with_the_same_meaning(path):
    document, _ = read_saved(path, is_in_place=True)
    assert Policy.load(tomllib.loads(as_toml(document, {}))).document == Policy.load(path).document


def test_rules_and_levels_are_written_back_and_scaled():
    level = {"role": "other", "values": ["strict", "open"], "treat": "keep"}
    age = {"role": "quasi", "range": [0, 99], "epsilon": {"strict": 1, "open": 2}}
    document = {
        "version": 1,
        "release": {"epsilon_by": "Level"},
        "synth": {"never": [{"Age": "0..14", "Level": ["open"]}]},
        "columns": {"Level": level, "Age": age, "Beds": {"role": "quasi", "range": [0, 9], "epsilon": 1}},
    }
    assert tomllib.loads(as_toml(document, {})) == document
    scaled = with_total_epsilon(document, 2)
    assert 1.9999 < total_epsilon(scaled) <= 2 and scaled["columns"]["Age"]["epsilon"]["strict"] == 0.666666


def test_a_command_on_windows_is_quoted_for_its_command_prompt(monkeypatch):
    monkeypatch.setattr(downloads, "_IS_WINDOWS", True)
    line = downloads._line(["spsv"], {"key_file": r"C:\my study\k", "by": ['a&b "c"', "d e\\"]}, [r"C:\t.csv"])
    assert line == r'spsv --key-file "C:\my study\k" --by "a&b ""c""" --by "d e\\" C:\t.csv'


def test_an_upload_that_could_not_be_removed_goes_at_the_next_start(monkeypatch, tmp_path):
    monkeypatch.setattr(server.tempfile, "tempdir", str(tmp_path))
    unlink = os.unlink
    with monkeypatch.context() as while_open, server._private_folder() as folder:
        (folder / "upload").mkdir()
        (folder / "upload/t.csv").touch()
        while_open.setattr(os, "unlink", lambda name, **how: None if "t.csv" in str(name) else unlink(name, **how))
    assert (folder / "upload/t.csv").exists()
    with server._private_folder():
        assert not folder.exists()


def test_the_dictionary_explains_only_what_can_occur(patients):
    table = patients.assign(Band=[f"{age // 20 * 20}-{age // 20 * 20 + 19}" for age in patients["Age"]])
    manifest = anonlib.manifest_of(anonlib.kanon(table, anonlib.init(table, roles={"Band": "quasi"}), 50))
    entries = {entry.name: entry for entry in dictionary.entries(manifest)}
    assert "a..b" in entries["Band"].labels and "a..b" not in entries["City"].labels
    assert "“Other” itself" in entries["City"].labels["Other"]
    assert "came from the data, and" in dictionary.page(manifest | {"file": {"name": "release.csv"}})

    figures = anonlib.aggregate(
        table[:1500], anonlib.init(table, public_domains=True), epsilon=1, count=True, mean="Age"
    )
    entries = {entry.name: entry for entry in dictionary.entries(anonlib.manifest_of(figures))}
    assert not entries["count"].labels and "(empty)" in entries["mean_Age"].labels
