import datetime
import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.errors import InputError, OutputError, PolicyError
from anonlib.estimation import plots, run, tally
from anonlib.estimation.query import EstimateOptions
from anonlib.records.published import PublishedRelease

ROWS = 2000
CITIES = ["_Mysuru", "$a^$, b", "Hubli"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Id": range(ROWS),
            "City": rng.choice(CITIES, ROWS, p=[0.7, 0.25, 0.05]),
            "Age": np.where(rng.random(ROWS) < 0.1, np.nan, rng.integers(17, 61, ROWS)),
            "Born": [datetime.date(1999, 11, 5) + datetime.timedelta(int(day)) for day in rng.integers(0, 700, ROWS)],
            "Zip": rng.choice(["00912", "10034", "10077", None], ROWS),
            "Cost": rng.integers(-500, 5000, ROWS) / 100,
            "Sex": rng.choice(["F", "M"], ROWS),
            "Job": rng.choice(["a", "b"], ROWS),
        }
    )


def policy(epsilon=1e9, mechanism="optimal", **more):
    noise = {"role": "quasi", "epsilon": epsilon, "mechanism": mechanism}
    columns = {
        "Id": {"role": "id"},
        "City": {"values": CITIES, **noise},
        "Age": {"range": [17, 60], "blank": True, **noise},
        "Born": {"range": ["1999-11-05", "2001-12-31"], **noise},
        "Zip": {"role": "quasi", "treat": "truncate", "length": 3},
        "Cost": {"role": "other"},
        "Sex": {"role": "quasi", "values": ["F", "M", "X"], "treat": "keep"},
        "Job": {"role": "quasi", "treat": "slice"},
    }
    return {"version": 1, "columns": columns | more}


@pytest.mark.parametrize("mechanism", ["optimal", "laplace"])
def test_with_no_noise_to_speak_of_the_figures_are_exact(table, mechanism):
    found = anonlib.estimate(anonlib.release(table, policy(1e9, mechanism)), by="City,Sex", mean=["Age", "Cost"])
    truth = table.groupby(["City", "Sex"]).agg(
        count=("Id", "size"), mean_Age=("Age", "mean"), mean_Cost=("Cost", "mean")
    )
    assert list(found) == ["City", "Sex", *(name + end for name in truth for end in ("", "_low", "_high"))]
    assert found["City"].tolist() == np.repeat(CITIES, 3).tolist()
    truth = truth.reindex(found.set_index(["City", "Sex"]).index).fillna({"count": 0})
    for name in found.columns[2:]:
        np.testing.assert_allclose(found[name], truth[name.removesuffix("_low").removesuffix("_high")], atol=1e-4)


def test_bins_start_at_round_values_and_missing_comes_last(table):
    release = anonlib.release(table, policy())
    ages = anonlib.estimate(release, by="Age", bins={"Age": 20})
    assert ages["Age"].fillna("").tolist() == ["17..19", "20..39", "40..59", "60", ""]
    assert ages["count"].tolist() == (table["Age"] // 20).fillna(9).value_counts().sort_index().tolist()
    years = anonlib.estimate(release, by="Born", bins={"born": "year"})
    assert years["Born"].tolist() == ["1999-11-05..1999-12-31", "2000-01-01..2000-12-31", "2001-01-01..2001-12-31"]
    assert years["count"].tolist() == pd.to_datetime(table["Born"]).dt.year.value_counts().sort_index().tolist()
    assert (
        anonlib.estimate(release, mean="Born")["mean_Born"][0] == pd.to_datetime(table["Born"]).mean().round("D").date()
    )


def test_a_long_range_is_binned_unasked(table, summary):
    cost = {"role": "other", "range": [-5, 50], "step": 0.01, "treat": "keep"}
    found = anonlib.estimate(anonlib.release(table, policy(Cost=cost)), by="Cost")
    assert found["Cost"].tolist()[:2] == ["-5..-0.01", "0..4.99"]
    assert found["count"][0] == (table["Cost"] < 0).sum()
    assert "bins of 5;" in summary()


@pytest.mark.parametrize("epsilon", [1e-9, 0.01, 1, 5])
@pytest.mark.parametrize("mechanism", ["optimal", "laplace"])
def test_counts_are_whole_non_negative_and_add_up(table, epsilon, mechanism):
    release = anonlib.release(table, policy(epsilon, mechanism))
    found = anonlib.estimate(release, by="Zip,City,Age", bins={"Age": 10}, mean="Born")
    assert ((found["count_low"] >= 0) & (found["count_low"] <= found["count"])).all()
    assert (found["count"] <= found["count_high"]).all()
    assert found["mean_Born"].dropna().between(datetime.date(1999, 11, 5), datetime.date(2001, 12, 31)).all()
    by_zip = found.fillna({"Zip": ""}).groupby("Zip", sort=False)["count"].sum()
    assert by_zip.index.tolist() == ["009", "100", ""]
    assert by_zip.to_dict() == table["Zip"].str[:3].fillna("").value_counts().to_dict()
    cities = found.groupby("City", sort=False)["count"].sum().to_numpy()
    assert np.abs(cities - anonlib.estimate(release, by="City")["count"]).max() <= len(found) / 3  # rounding, at worst


@pytest.mark.parametrize("release_id", ["52", "57", "130"])
def test_an_interval_far_above_all_rows_does_not_upset_the_margins(table, tmp_path, release_id):
    """In these releases, one cell's interval misses and lies near 1e18. About one release in a hundred has one."""
    (tmp_path / "key").write_text("ab" * 32)
    release = anonlib.release(table, policy(1e-9), key_file=tmp_path / "key", release_id=release_id)
    found = anonlib.estimate(release, by="Zip,City,Age", bins={"Age": 10})
    cities = found.groupby("City", sort=False)["count"].sum().to_numpy()
    assert np.abs(cities - anonlib.estimate(release, by="City")["count"]).max() <= len(found) / 3


def test_many_categories_and_text_that_appears_late():
    codes = np.minimum(np.random.default_rng(0).zipf(1.3, 20_000), 3000) - 1
    original = pa.table({"Code": codes.astype(str), "Ward": (np.arange(20_000) // 1000).astype(str)})
    noise = {"role": "sensitive", "values": list(map(str, range(3000))), "epsilon": 10, "mechanism": "optimal"}
    settings = {"version": 1, "columns": {"Code": noise, "Ward": {"role": "other"}}}
    parts = [anonlib.release(original.slice(start, 5000), settings) for start in (15_000, 0, 5000, 10_000)]
    found = anonlib.estimate(parts, by="Ward,Code")
    assert isinstance(found, pa.Table)
    assert found["Ward"].unique().to_pylist() == list(map(str, range(20)))
    truth = np.bincount(np.arange(20_000) // 1000 * 3000 + codes, minlength=60_000)
    assert np.abs(found["count"].to_numpy() - truth).sum() / 2 / 20_000 < 0.15  # 12% of the values were changed
    assert np.abs(found["count"].to_numpy() - truth).max() < 40


@pytest.mark.parametrize("rows", [0, 1])
def test_a_tiny_release(table, rows):
    release = anonlib.release(table[:rows], policy(1))
    assert anonlib.estimate(release, by="City,Age", mean="Cost")["count"].sum() == rows
    assert len(anonlib.estimate(release, by="Zip")) == rows
    assert anonlib.estimate(release, mean="Age")["count"].tolist() == [rows]


@pytest.mark.parametrize(
    "query, message",
    [
        ({}, "Say what to estimate"),
        ({"by": "Town"}, 'no column "Town"'),
        ({"by": "City,city"}, "named twice"),
        ({"by": "Id"}, "is the id"),
        ({"mean": "City"}, "has no mean"),
        ({"mean": "Zip"}, "has no mean"),
        ({"by": "Age", "mean": "Age"}, "both a group and a mean"),
        ({"by": "Job,City"}, "sliced apart"),
        ({"by": "City", "bins": {"City": 2}}, "cannot be binned"),
        ({"by": "City", "bins": {"Age": 2}}, "not among the by="),
        *(({"by": "Age", "bins": {"Age": width}}, "width of at least 1") for width in (0, -1, "year", "nan", 0.5)),
        ({"by": "City", "original": "x.csv"}, "Add plot="),
    ],
)
def test_bad_requests(table, query, message):
    with pytest.raises(PolicyError, match=message):
        anonlib.estimate(table, policy(), **query)


def test_limits(table, monkeypatch):
    wide = {"role": "quasi", "range": [0, 99_999], "epsilon": 1}
    with pytest.raises(PolicyError, match="wider bins with bins="):
        anonlib.estimate(table, policy(Cost=wide), "Cost", bins={"Cost": 1})
    with pytest.raises(PolicyError, match="running totals"):
        anonlib.estimate(table, policy(Cost=wide), "Cost,Born")
    monkeypatch.setattr(tally, "MAX_GROUPS", 100)
    with pytest.raises(PolicyError, match="more than 100 groups"):
        anonlib.estimate(table, policy(), "Cost")


def test_the_wrong_policy_or_table_is_noticed(table, summary):
    release = anonlib.release(table, policy(1))
    with pytest.raises(PolicyError, match='other settings for "City"'):
        anonlib.estimate(release, policy(2), "City")
    with pytest.raises(PolicyError, match="No manifest"):
        anonlib.estimate(table, by="City")
    with pytest.raises(PolicyError, match="spsv aggregate"):
        anonlib.estimate(table, release.attrs["manifest"] | {"kind": "aggregate"}, "City")
    with pytest.raises(InputError, match='"Age" is empty'):
        anonlib.estimate(table, policy(Age={"role": "quasi", "range": [17, 60], "epsilon": 1}), "Age")
    anonlib.estimate(release[:50], by="City")
    assert "manifest counts 2,000 rows" in summary()


def test_the_plot_shows_each_person_once_before_and_after(table):
    visits = pd.concat([table.assign(City="Hubli"), table])
    release = anonlib.release(visits, policy(1))
    opened = PublishedRelease.find([release], None)
    estimate = run.run(opened, EstimateOptions("Sex,City"))
    figure = plots.draw(estimate, run.exact([visits], opened.policy, estimate.query))
    before, after, estimated = ([bar.get_height() for bar in panel.patches] for panel in figure.axes)

    def heights(rows):
        return [((rows["City"] == city) & (rows["Sex"] == sex)).sum() for city in CITIES for sex in "FMX"]

    assert (before, after, estimated) == (heights(table), heights(release), estimate.counts.point.T.ravel().tolist())
    assert [text.get_text() for text in figure.legends[0].get_texts()] == CITIES


@pytest.mark.parametrize("query", [{"by": "Age,City", "mean": "Born"}, {"mean": "Age"}])
def test_plots_keep_text_as_text(table, tmp_path, query):
    anonlib.estimate(anonlib.release(table, policy(2)), plot=tmp_path / "p.svg", original=table, **query)
    assert ("<!-- $a^$, b -->" if "by" in query else "<!-- all rows -->") in (tmp_path / "p.svg").read_text()


def test_a_plot_that_cannot_be_read_is_refused(table, tmp_path):
    with pytest.raises(OutputError, match="20 series"):
        anonlib.estimate(table, policy(), "City,Age", plot=tmp_path / "p.png")
    with pytest.raises(OutputError, match=".png"):
        anonlib.estimate(table, policy(), "City", plot=tmp_path / "p.csv")
    assert not list(tmp_path.iterdir())


def test_adult_is_recovered(shared):
    adult = pd.read_csv(shared / "data/adult/adult.csv", keep_default_na=False)
    settings = tomllib.loads((shared / "policies/adult-noise.toml").read_text())
    for column in settings["columns"].values():
        column["mechanism"] = "optimal"
    release, distances = anonlib.release(adult, settings), []
    for name in ("age", "occupation", "education", "marital-status", "race"):
        found = anonlib.estimate(release, by=name).set_index(name)["count"]
        distances.append(found.sub(adult[name].value_counts(), fill_value=0).abs().sum() / 2 / len(adult))
    assert np.mean(distances) < 0.033  # one release gives 0.02, with a deviation of 0.002
