"""The risk in the population, against sums over the negative binomial distribution."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anonlib
from anonlib.privacy.reidentification import match_chances
from anonlib.raw_risk import choices, job

COLUMNS = {"age": {"role": "quasi"}, "sex": {"role": "quasi"}, "w": {"role": "survey_weight", "range": [0, 10]}}


def policy(has_id=False):
    return {"version": 1, "columns": COLUMNS | ({"who": {"role": "id"}} if has_id else {})}


def chance(size, in_population):
    unseen = np.arange(200_000)
    return stats.nbinom.pmf(unseen, size, min(size / in_population, 1)) @ (1 / (size + unseen))


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 300
    cells = {"age": rng.geometric(0.2, rows), "sex": rng.choice(["F", "M"], rows), "who": rng.integers(200, size=rows)}
    return pd.DataFrame(cells | {"w": rng.uniform(1, 40, rows).round(3)})


@pytest.fixture(autouse=True)
def no_choices(monkeypatch):
    monkeypatch.setattr(choices, "KS", ())


def test_the_model_is_exact_for_every_size_and_fraction():
    sizes, fractions = (grid.ravel() for grid in np.meshgrid([1, 2, 3, 19, 20, 90], [0.001, 0.3, 0.499, 0.5, 0.99, 1]))
    expected = [chance(size, size / fraction) for size, fraction in zip(sizes, fractions, strict=True)]
    assert match_chances(sizes, fractions) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("has_id", [False, True])
def test_each_risk_follows_from_the_weights_of_its_class(table, tmp_path, monkeypatch, has_id):
    monkeypatch.setattr(job, "BUCKET_ROWS", 100)
    people = table.assign(who=table.who if has_id else table.index)
    classes = people.groupby(["age", "sex", "who"]).w.mean().groupby(["age", "sex"]).agg(["size", "sum"])
    rows = people.join(classes.assign(risk=list(map(chance, classes["size"], classes["sum"]))), on=["age", "sex"])
    risks = rows.groupby("who").risk.max()

    report = anonlib.risk([table[:120], table[120:]], policy(has_id), records=tmp_path / "r.csv")
    records = pd.read_csv(tmp_path / "r.csv")
    assert records.population_risk.to_numpy() == pytest.approx(rows.risk.to_numpy(), rel=1e-6)
    assert records.population_class_size.to_numpy() == pytest.approx(rows["sum"].to_numpy(), abs=0.006)
    found = report["population"]
    assert found["expected_reidentifications"] == pytest.approx(risks.sum())
    assert (found["average_risk"], found["highest_risk"]) == pytest.approx((risks.mean(), risks.max()))
    assert 0 < found["over_limit"] == (risks > 1 / 11).sum() < report["over_limit"]
    assert f"{risks.sum():.3g} re-identifications are expected" in report.summary()
    assert "The risk in the population" in report.html()


def test_weights_that_average_1_need_the_populations_size(table):
    scaled, whole = table.assign(w=table.w / table.w.mean()), anonlib.risk(table, policy())
    assert "population=" in anonlib.risk(scaled, policy())["notes"][0] and not whole["notes"]
    told = anonlib.risk(scaled, policy(), population=whole["population"]["size"])
    assert told["population"]["average_risk"] == pytest.approx(whole["population"]["average_risk"], rel=1e-3)
    assert not told["notes"]


def test_without_a_weight_everyone_has_the_same(table):
    plain = anonlib.Policy.load(policy()).without_survey_weight()
    assert anonlib.risk(table, plain)["population"] is None
    found = anonlib.risk(table, plain, population=5000)["population"]
    assert found["average_risk"] == pytest.approx(anonlib.check(table, plain, population=5000)["marketer_risk"])


def test_a_row_without_a_weight_stands_for_nobody_else():
    table = pd.DataFrame({"age": [1, 2, 3, 4], "sex": "F", "w": [None, 0, -5, 1e6]})
    report = anonlib.risk(table, policy())
    assert report["population"]["expected_reidentifications"] == pytest.approx(3, abs=1e-4)
    assert report["notes"][0].startswith("3 rows have no weight")
    with pytest.raises(anonlib.InputError, match="above 0 in no row"):
        anonlib.risk(table[:3], policy())
    with pytest.raises(anonlib.PolicyError, match="below the table's 4 people"):
        anonlib.risk(table, policy(), population=3)


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_job_gives_the_same_figures(table, tmp_path, runner):
    table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.json").write_text(json.dumps(policy(True)))
    words = ["risk", "-r", runner, "--policy", "p.json", "t.csv", "--out", ".", "--population", "9000"]
    subprocess.run([sys.executable, "-m", "mr.cli", *words], cwd=tmp_path, check=True)
    found = json.loads((tmp_path / "report.json").read_text())["population"]
    assert found == anonlib.risk(table, policy(True), population=9000)["population"]
