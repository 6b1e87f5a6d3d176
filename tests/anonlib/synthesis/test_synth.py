"""What a user gets."""

import datetime
import math
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib import drafting
from anonlib.aggregation.query import AggregateOptions
from anonlib.explaining import explain

pytestmark = pytest.mark.filterwarnings("ignore:The table is too small")


def distance(one, other, columns):
    shares = [table.value_counts(columns, normalize=True) for table in (one, other)]
    return shares[0].sub(shares[1], fill_value=0).abs().sum() / 2


def test_relations_survive_at_epsilon_1_and_the_rows_are_about_as_many(town, synth):
    """Within a fifth of what losing the relation would cost. The count is within 5σ of the first noisy total."""
    real = town.people(30_000, 0)
    made = synth(real, town.policy(), epsilon=1)
    step = made.attrs["manifest"]["steps"][1]
    assert 0 < abs(len(made) - len(real)) < 5 * math.sqrt(step["cells"] / (2 * step["rho"]))
    real, made = (table.assign(age=table["age"] // 30) for table in (real, made))
    for a, b in (("job", "ward"), ("age", "illness")):
        unrelated = real.assign(**{a: real[a].to_numpy()[::-1]})
        assert distance(real, made, [a, b]) < distance(real, unrelated, [a, b]) / 5


def test_values_are_plain_and_of_their_domains(synth, summary):
    random, rows = np.random.default_rng(0), 20_000
    some = random.random(rows) < 0.3
    table = {
        "id": np.arange(rows),
        "note": ["secret"] * rows,
        "age": pa.array(random.integers(60, 100, rows), mask=some),
        "pay": pa.array(np.where(random.random(rows) < 0.5, 0, random.uniform(0, 1e6, rows)), mask=some),
        "day": pa.array(random.integers(18262, 19000, rows, np.int32)).cast(pa.date32()),
        "town": random.choice(["Bern", "Ulm"], rows),
    }
    columns = {
        "id": {"role": "id", "treat": "pseudonym"},
        "note": {"role": "other"},
        "age": {"role": "quasi", "range": [0, 90], "top_coded": True, "epsilon": 1},
        "pay": {"role": "sensitive", "range": [0, 10**7], "step": 0.01, "blank": True},
        "day": {"role": "quasi", "range": ["2020-01-01", "2029-12-31"]},
        "town": {"role": "quasi", "hierarchy": [["Bern", "CH", "*"], ["Ulm", "DE", "*"]], "treat": "generalise"},
    }
    made = synth(pa.table(table), {"version": 1, "columns": columns}, epsilon=100, rows=rows)
    assert made.schema.types == [pa.int64(), pa.float64(), pa.date32(), pa.string()]
    assert "range or values: note." in summary()
    assert anonlib.Policy.load(anonlib.manifest_of(made)).column("town").treat == "generalise"
    made, margin = made.to_pandas(), math.sqrt(math.log(1e7) / rows)  # Hoeffding, for the real draws and the new
    assert made["age"].between(0, 90).all() and set(made["town"]) == {"CH", "DE"}
    assert (made["age"] >= 60).mean() > 1 - margin  # an empty cell got a likely value
    assert abs(made["pay"].isna().mean() - 0.3) < margin and abs((made["pay"] == 0).mean() - 0.35) < margin
    assert made["pay"].nunique() > 1000 and made["day"].min() >= datetime.date(2020, 1, 1)


@pytest.mark.parametrize("epsilon", [0.01, 1, 1000])
@pytest.mark.parametrize(("rows", "columns"), [(0, 5), (1, 5), (1, 1), (3000, 1), (3000, 2)])
def test_extremes(town, synth, epsilon, rows, columns):
    policy = town.policy()
    policy["columns"] = dict([*policy["columns"].items()][:columns])
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        made = synth(town.people(rows, 0), policy, epsilon=epsilon)
    assert len(made) and list(made) == list(policy["columns"]) and made.notna().all(axis=None)


@pytest.mark.parametrize("epsilon", [0.01, 1, 1000])
def test_never_holds_even_where_the_data_breaks_it(town, synth, epsilon):
    def broken(rows):
        young = (rows["age"] <= 30) & rows["job"].isin(["judge", "pilot"])
        return young.sum(), ((rows["ward"] == "ward c") & (rows["sex"] == "F") & (rows["age"] >= 77)).sum()

    rules = [{"age": "..30", "job": ["Judge", "pilot"]}, {"ward": "ward c", "sex": "F", "age": "77..200"}]
    real = town.people(5000, 0)
    made = synth(real, town.policy() | {"synth": {"never": rules}}, epsilon=epsilon, rows=20_000)
    assert all(broken(real)) and broken(made) == (0, 0)
    assert made.attrs["manifest"]["policy"]["synth"] == {"never": rules}
    assert epsilon < 1000 or ((made["age"] == 31) & (made["job"] == "judge")).any()


@pytest.mark.parametrize(
    ("never", "message"),
    [
        ({"age": 1}, "list of rules"),
        ([{}], "list of rules"),
        ([{"height": 1}], 'names "height"'),
        ([{"sex": "X"}], "do not list"),
        ([{"sex": []}], "one value or more"),
        *(([{"age": text}], "no part of its range") for text in ("50..40", "0..3", "nan", "old", "", "1e999999999")),
        ([{"sex": "F"}, {"sex": "M"}], "no possible row"),
    ],
)
def test_a_bad_rule_is_refused(town, synth, never, message):
    with pytest.raises(anonlib.PolicyError, match=message):
        synth(town.people(10, 0), town.policy() | {"synth": {"never": never}}, epsilon=1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("epsilon", 0), ("epsilon", math.nan), ("delta", 0), ("delta", 1), ("rows", 0), ("rows", 1.5), ("outcome", "id")],
)
def test_a_bad_argument_is_named(town, synth, name, value):
    with pytest.raises(anonlib.PolicyError, match=f"^{name}="):
        synth(pd.DataFrame(), town.policy(id={"role": "id"}), **{"epsilon": 1, name: value})


def test_a_small_table_gets_a_warning_and_explain_foretells_it(town, synth):
    for rows, is_small in ((200, True), (5000, False)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            manifest = synth(town.people(rows, 0), town.policy(), epsilon=1).attrs["manifest"]
        assert manifest["too_small"] is is_small
        assert [f"about {manifest['estimated_people']:,} people" in str(one.message) for one in caught] == [
            True
        ] * is_small
        assert (
            "too small" in explain(anonlib.Policy.load(town.policy()), rows, AggregateOptions(epsilon=1))
        ) is is_small
    of_histories = {"tables", "table", "invented_keys", "rows_per_person", "ordered_by", "courses"}
    assert set(manifest) == anonlib.SynthManifest.__annotations__.keys() - {
        "file",
        "hardened",
        "domains",
        *of_histories,
    }


@pytest.mark.parametrize("table", ["adult/adult.csv", "cmc/cmc.csv", "sparcs/sparcs.csv", "synthea/encounters.csv"])
def test_a_drafted_policy_works(shared, synth, tmp_path, table):
    (policy := tmp_path / "policy.toml").write_text(drafting.draft(shared / "data" / table).text, encoding="utf-8")
    made = synth(shared / "data" / table, policy, epsilon=1000)
    columns = anonlib.Policy.load(policy).without_survey_weight().columns
    assert set(made) == {column.name for column in columns if column.domain}


def test_nobody_gets_the_category_other_unless_people_are_in_it(town, synth):
    policy = town.policy(sex={"role": "quasi", "values": ["F", "M"], "other": "Other"})
    table = town.people(5000, 0)
    assert set(synth(table, policy, epsilon=0.5)["sex"]) == {"F", "M"}
    table.loc[:999, "sex"] = "X"
    assert (synth(table, policy, epsilon=0.5)["sex"] == "Other").mean() == pytest.approx(0.2, abs=0.08)


def test_a_column_that_is_mostly_noise_is_named(town, synth):
    table = town.people(3000, 0).assign(street=np.arange(3000) % 1000)
    policy = town.policy(street={"role": "quasi", "values": [*map(str, range(1000))]})
    with pytest.warns(UserWarning, match="mostly noise: street[.]"):
        assert synth(table, policy, epsilon=1).attrs["manifest"]["mostly_noise"] == ["street"]


def test_each_of_several_outcomes_is_measured_against_every_other_column(town, synth):
    manifest = synth(town.people(5000, 0), town.policy(), epsilon=1, outcome=["illness", "sex"]).attrs["manifest"]
    measured = {frozenset(step["columns"]) for step in manifest["steps"] if step["step"] == "measure"}
    assert manifest["outcomes"] == ["illness", "sex"]
    assert {frozenset((one, other)) for one in ("illness", "sex") for other in manifest["header"]} <= measured


def test_a_relation_goes_on_within_a_bin(synth, monkeypatch):
    """With three bins, an age drawn with no regard to the illness would have no slope within the middle one.

    Of 6,000 rows or more, a correlation of 5 / √6000 arises by chance less than once in a million.
    """
    monkeypatch.setattr("anonlib.synthesis.bins.MAX_RANGE_BINS", 3)
    random = np.random.default_rng(0)
    age = random.integers(90, size=40_000)
    columns = {"age": {"role": "quasi", "range": [0, 89]}, "ill": {"role": "sensitive", "range": [0, 1]}}
    table = pd.DataFrame({"age": age, "ill": (random.integers(90, size=len(age)) < age).astype(int)})
    middle = synth(table, {"version": 1, "columns": columns}, epsilon=10).query("35 <= age < 55")
    assert middle["age"].corr(middle["ill"]) > 5 / math.sqrt(6000)
