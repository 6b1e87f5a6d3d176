"""`bands` and `microaggregate`, and estimates from k-anonymous releases, measured against the original rows."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.anonymity import band_choice
from anonlib.errors import PolicyError

JOBS = [["nurse", "care"], ["doctor", "care"], ["clerk", "office"], ["lawyer", "office"], ["pilot", "air"]]
SIZES = ["[0-10)", "[10-20)", "[20-30)", "[30-40)"]
COLUMNS = {
    "age": {"role": "quasi", "range": [5, 90], "REPLACE": True},
    "kg": {"role": "quasi", "range": [-2, 10.2], "step": 0.5},
    "job": {"role": "quasi", "hierarchy": JOBS},
    "town": {"role": "quasi", "values": list("ABCDEF")},
    "size": {"role": "quasi", "values": SIZES},
    "note": {"role": "quasi"},
    "pay": {"role": "sensitive", "range": [0, 9]},
    "row": {"role": "other"},
}


def policy(*names):
    return {"version": 1, "columns": {name: COLUMNS[name] for name in (*names, "pay", "row")}}


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 2000
    age = rng.integers(100, size=rows)
    frame = pd.DataFrame(
        {
            "age": age.astype(float),
            "kg": rng.uniform(-2, 10.2, rows).round(1),
            "job": rng.choice([path[0] for path in JOBS], rows, p=[0.5, 0.4, 0.02, 0.02, 0.06]),
            "town": rng.choice(list("ABCDEF"), rows, p=[0.6, 0.3, 0.04, 0.02, 0.02, 0.02]),
            "size": rng.choice(SIZES, rows),
            "note": rng.choice(list("xyz"), rows),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.02).assign(
        pay=age // 20 + rng.integers(5, size=rows), row=range(rows)
    )


def holds(name, label, value):
    if pd.isna(label) or pd.isna(value):
        return pd.isna(label) and pd.isna(value)
    if name in ("job", "town", "note"):
        return value in label.strip("{}").split("|") or [value, label] in JOBS
    if name == "size":
        (low, high), (first, last) = (map(int, re.findall(r"\d+", text)) for text in (label, value))
        return low <= first and last <= high
    ends = [float(end) for end in re.findall(r"-?\d+(?:\.\d+)?", label)]
    above = label[0] == "<" or value >= ends[0]
    return above and (label[0] == ">" or (value < ends[-1] if label[-1] == ")" else value <= ends[-1]))


@pytest.mark.parametrize("asked", [{}, {"l": 3}, {"entropy": 0.6}, {"t": 0.2}, {"regions": 4}], ids=str)
@pytest.mark.parametrize("names", [("age", "job", "town"), ("kg", "size", "note")], ids="-".join)
def test_each_value_has_one_true_label_or_a_star(table, names, asked):
    release = anonlib.kanon(table, policy(*names), 10, bands=True, **asked).astype(object)
    assert sorted(release["row"].astype(int)) == list(table["row"])
    classes = release.fillna("").groupby(list(names))
    assert classes.size().min() >= 10 and classes["pay"].nunique().min() >= asked.get("l", 1)
    for name in names:
        pairs = pd.DataFrame({"label": release[name].values, "value": table[name].values[release["row"].astype(int)]})
        pairs = pairs[pairs["label"] != "*"].drop_duplicates()
        assert all(holds(name, *pair) for pair in pairs.values)
        labels = pairs["label"].unique()
        assert all(sum(holds(name, label, value) for label in labels) == 1 for value in pairs["value"].unique())


def test_the_chosen_bands_beat_the_finest_and_the_coarsest(table, monkeypatch):
    def loss():
        return anonlib.manifest_of(anonlib.kanon(table, policy("age", "kg", "job"), 10, bands=True))["check"]["ncp"]

    chosen, options = loss(), band_choice.bandings_for
    for end in (0, -1):
        monkeypatch.setattr(band_choice, "bandings_for", lambda *given, end=end: [options(*given)[end]])
        assert chosen < 0.7 * loss()


def test_a_mean_is_that_of_the_rows_that_show_it(table):
    many = pd.concat([table, table[:3].loc[np.repeat([0, 1, 2], 80)]]).assign(row=range(2240))  # units of many rows
    many["age"] = many["age"].clip(5, 90)
    release = anonlib.kanon(many, policy("age", "job"), 10, microaggregate=True)
    release = release.assign(true=many["age"].values[release["row"].astype(int)]).dropna(subset="age")
    means = release.groupby(["age", "job"], dropna=False, observed=True)["true"].agg(["mean", "size"]).reset_index()
    assert np.allclose(means["age"].astype(float), means["mean"], atol=0.00501) and means["size"].min() >= 10
    assert anonlib.manifest_of(release)["check"]["ncp"] is None
    with pytest.raises(PolicyError, match="means of classes"):
        anonlib.estimate(release, by="age")


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["age"], {"bands": True, "microaggregate": True}, "bands=True or microaggregate=True"),
        (["age"], {"bands": True, "method": "paper"}, "method local"),
        (["job"], {"microaggregate": True}, "with a range"),
    ],
)
def test_options_that_cannot_work_are_refused(table, names, options, message):
    with pytest.raises(PolicyError, match=message):
        anonlib.kanon(table, policy(*names), 5, **options)


@pytest.mark.parametrize("bands", [False, True])
@pytest.mark.parametrize("by", [["job"], ["town", "note"], ["age", "size"]], ids="-".join)
def test_true_counts_and_means_lie_within_their_bounds(table, by, bands):
    table = table.assign(age=table["age"].clip(5, 90))
    release = anonlib.kanon(table, policy("age", *{"job", "town", "note", "size"} & {*by, "job"}), 5, bands=bands)
    found = anonlib.estimate(release, by=by, mean=["pay", "age"], bins={"age": 10} if "age" in by else None)
    assert found["count"].sum() == len(table) and found["count_low"].sum() > len(table) / 2
    for group in found[(found[by] != "(not shown)").all(axis=1)].to_dict("records"):
        rows = table
        for name in by:
            inside = [value for value in table[name].unique() if holds(name, group[name], value)]
            rows = rows[rows[name].isin(pd.Series(inside, dtype=table[name].dtype))]
        assert (
            group["count_low"]
            <= min(len(rows), group["count"])
            <= max(len(rows), group["count"])
            <= group["count_high"]
        )
        for name in ("pay", "age"):
            if rows[name].notna().any():
                assert group[f"mean_{name}_low"] - 1e-3 <= rows[name].mean() <= group[f"mean_{name}_high"] + 1e-3


@pytest.mark.parametrize("flag", ["--bands", "--microaggregate"])
def test_as_a_job(tmp_path, flag):
    pd.DataFrame({"age": np.arange(300) % 97}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.toml").write_text('version = 1\n[columns.age]\nrole = "quasi"\nrange = [0, 99]\n')
    command = f"kanon -r inline --policy p.toml -k 20 {flag} t.csv --output r.csv".split()
    subprocess.run([sys.executable, "-m", "mr.cli", *command], cwd=tmp_path, check=True)
    assert 20 <= pd.read_csv(tmp_path / "r.csv")["age"].value_counts().min() < 100


def test_a_wide_table_gets_coarse_bands_without_trying_them_one_by_one(monkeypatch):
    monkeypatch.delattr(band_choice, "_greedy_loss")
    cells = np.random.default_rng(0).normal(50, 10, (1500, 12)).round()
    wide = pd.DataFrame(cells).add_prefix("c")
    ranges = {"version": 1, "columns": {name: {"role": "quasi", "range": [0, 100]} for name in wide}}

    def loss():
        return anonlib.manifest_of(anonlib.kanon(wide, ranges, 5, bands=True))["check"]["ncp"]

    chosen = loss()
    monkeypatch.setattr(band_choice, "PRICES", (0.05,))
    assert chosen < 0.8 * loss()
