"""Survey weights, `min_count`, and the workbook for print."""

import math
import zipfile

import fastexcel
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anonlib
from anonlib.errors import PolicyError
from mr.cli import main

WEIGHT = {"w": {"role": "survey_weight", "range": [0, 5000]}}


def survey(rows, people=None):
    random = np.random.default_rng(0)
    age = random.integers(0, 100, rows)
    table = {"city": random.choice(["A", "B", "C"], rows), "age": age, "w": (age + 1) * random.uniform(1, 50, rows)}
    table["gain"] = np.where(random.random(rows) < 0.2, np.nan, age * 0.8 - 20)
    return pd.DataFrame(table | ({"id": random.integers(people, size=rows)} if people else {}))


@pytest.mark.parametrize("people", [None, 400])
def test_at_a_huge_epsilon_every_figure_is_the_weighted_one(ask, people):
    table, figures = survey(3000, people), {"sum": "gain", "mean": "gain", "variance": "gain", "median": "age"}
    result = ask(table, WEIGHT, by="city", count=True, rate="age=7", groups_per_person=3, rows_per_group=30, **figures)
    for (_, rows), (_, got) in zip(table.groupby("city"), result.iterrows(), strict=True):
        filled = rows.dropna()
        mean = np.average(filled["gain"], weights=filled["w"])
        truths = {
            "count": rows["w"].sum(),
            "sum_gain": filled["gain"] @ filled["w"],
            "mean_gain": mean,
            "variance_gain": np.average((filled["gain"] - mean) ** 2, weights=filled["w"]),
            "rate_age": np.average(rows["age"] == 7, weights=rows["w"]),
            "median_age": np.quantile(rows["age"], 0.5, weights=rows["w"], method="inverted_cdf").item(),
        }
        assert got[list(truths)].tolist() == pytest.approx(list(truths.values()), rel=1e-3)
    assert "not the survey's design" in result.attrs["manifest"]["guarantee"]
    assert ask(table, WEIGHT, rows_per_group=30)["count"].item() == pytest.approx(table["w"].sum(), abs=2)


def test_a_person_adds_no_more_than_the_top_weight(ask):
    table = {"id": [1] * 500 + [2], "w": [1e9] * 500 + [None], "age": 100, "city": "A"}
    result = ask(table, WEIGHT, count=True, sum="age", rows_per_group=2)
    assert (result["count"].item(), result["sum_age"].item()) == pytest.approx((2 * 5000, 2 * 5000 * 100))


@pytest.mark.parametrize(("query", "name", "scale"), [({}, "count", 5000), ({"sum": "age"}, "sum_age", 5e5 / 0.96)])
def test_the_noise_is_that_of_the_top_weight_and_the_intervals_cover_it(ask, query, name, scale):
    result = ask({"ward": [], "w": [], "age": []}, WEIGHT, by="ward", epsilon=1, **query)
    assert result[name].var() == pytest.approx(2 * scale**2, rel=5 * math.sqrt(5 / len(result)))
    covered = ((result[f"{name}_low"] <= 0) & (result[f"{name}_high"] >= 0)).sum()
    assert stats.binom.ppf(1e-6, len(result), 0.95) <= covered <= stats.binom.isf(1e-6, len(result), 0.95)


def test_the_weight_is_no_figure_and_is_never_released(ask, policy):
    with pytest.raises(PolicyError, match="is the survey weight"):
        ask(survey(10), WEIGHT, by="w")
    columns = WEIGHT | {"age": {"role": "quasi", "range": [0, 100], "epsilon": 1}}
    assert list(anonlib.release(survey(10), {"version": 1, "columns": columns})) == ["age"]


@pytest.mark.parametrize("columns", [{}, WEIGHT])
def test_min_count_goes_by_a_noisy_unweighted_count_that_epsilon_pays_for(ask, columns):
    wards = np.repeat(np.arange(1, 4001), np.tile([1, 20, 60, 20], 1000))
    table = {"ward": wards, "age": 50, "w": 5000}
    result = ask(table, columns, by="ward", count=True, mean="age", min_count=20, epsilon=1)
    is_empty = result.drop(columns="ward").isna().all(axis=1)
    assert is_empty[::4].all() and not is_empty[2::4].any()
    assert columns or not (result["count"] < 20).any()  # a weighted count has other noise, and may come out anywhere
    # Discrete Laplace noise of scale 2 is below 0 with a chance of a / (1 + a), where a = exp(-1 / 2).
    assert is_empty[1::2].mean() == pytest.approx(1 / (1 + math.exp(0.5)), abs=0.055)
    noise = result.attrs["manifest"]["noise"]
    assert noise[0]["of"] == "people" and sum(share["epsilon"] for share in noise) == pytest.approx(1)


@pytest.mark.parametrize("runner", [[], ["-r", "inline"]])
def test_a_workbook_is_a_table_for_print_whose_text_stays_text(tmp_path, monkeypatch, runner):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(
        'version = 1\n[columns]\nTown = { role = "quasi", values = ["=1+1", "Ulm"] }\n'
        'Sex = { role = "quasi", values = ["F", "M"] }\nAge = { role = "quasi", range = [0, 99] }'
    )
    pd.DataFrame({"Town": ["=1+1"] * 30 + ["Ulm"] * 50, "Sex": ["F", "M"] * 40, "Age": 40}).to_csv("t.csv", index=False)
    query = ["--by", "Town,Sex", "--totals", "--count", "--mean", "Age", "--epsilon", "1000", "--min-count", "5"]
    assert main(["aggregate", *runner, "--policy", "p.toml", *query, "t.csv", "--output", "r.xlsx"]) == 0
    sheet = fastexcel.read_excel("r.xlsx").load_sheet(0, header_row=None).to_pandas().fillna("").to_numpy().tolist()
    assert sheet[1][1::2] == ["F", "M", "Total"] and sheet[3][:3] == ["=1+1", "15", "15 to 15"]
    assert sheet[5][0] == "Total" and sheet[5][5] == "80" and sheet[7][0] == "Mean of Age, by Town and Sex"
    assert any("differentially private with epsilon 1000" in row[0] for row in sheet[-4:])
    assert b"<f>" not in zipfile.ZipFile("r.xlsx").read("xl/worksheets/sheet1.xml")
    assert (tmp_path / "r.manifest.json").exists()
    assert main(["synth", "--policy", "p.toml", "--epsilon", "1", "t.csv", "--output", "s.xlsx"]) == 1
