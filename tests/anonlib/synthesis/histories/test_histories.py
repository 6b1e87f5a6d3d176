"""What synthetic histories keep of the real ones, and what they refuse."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.synthesis.histories import joining

pytestmark = pytest.mark.filterwarnings("ignore:.*The table is too small")


def figures(tables):
    """Each is lost if the rows are dealt out at random, or drawn without the row before."""
    patients, visits = tables["patients"], tables["visits"].astype({"admitted": "datetime64[s]"})
    visits = visits.sort_values(["patient", "admitted"], kind="stable").merge(
        patients, left_on="patient", right_on="id"
    )
    sizes, by_patient = patients["id"].map(visits["patient"].value_counts()).fillna(0), visits.groupby("patient")
    is_later, is_old = by_patient.cumcount() > 0, visits["age"] == "old"
    return {
        "no visits": (sizes == 0).mean(),
        "tens of visits of the old": sizes[patients["age"] == "old"].mean() / 10,
        "tens of visits of the young": sizes[patients["age"] == "young"].mean() / 10,
        "the old first in ward A": (visits["ward"] == "A")[is_old & ~is_later].mean(),
        "the old later in ward A": (visits["ward"] == "A")[is_old & is_later].mean(),
        "the young in ward A": (visits["ward"] == "A")[~is_old].mean(),
        "the same ward again": (visits["ward"] == by_patient["ward"].shift())[is_later].mean(),
        "back in two weeks": (by_patient["admitted"].diff().dt.days <= 14)[is_later].mean(),
    }


@pytest.mark.parametrize(("people", "epsilon", "error"), [(10_000, 1000, 0.025), (20_000, 1, 0.07)])
def test_histories_keep_their_lengths_relations_and_order(clinic, synth, people, epsilon, error):
    real = clinic.tables(people)
    made = synth(real, clinic.policies(), epsilon=epsilon)
    assert figures(made) == pytest.approx(figures(real), abs=error)
    patients, visits = made["patients"], made["visits"]
    assert [list(one) for one in made.values()] == [list(one) for one in real.values()]
    assert patients["id"].tolist() == list(range(1, len(patients) + 1)) and visits["patient"].isin(patients["id"]).all()
    days = visits[["admitted", "discharged"]].astype("datetime64[s]")
    assert days["admitted"].groupby(visits["patient"]).diff().dt.days.min() >= 1
    stays = (days["discharged"] - days["admitted"]).dt.days
    assert stays.min() == 0 and (stays < 5).mean() > 1 - error
    assert visits.groupby("patient")["insurer"].nunique().max() == 1
    manifest = anonlib.manifest_of(visits)
    assert (manifest["table"], manifest["rows"], manifest["ordered_by"]) == ("visits", len(visits), "admitted")
    assert 7 <= visits["patient"].value_counts().max() <= manifest["rows_per_person"] < 16


def _one_column(values, rows_each):
    table = pd.DataFrame({"id": np.arange(len(values)) // rows_each, "code": values})
    columns = {"id": {"role": "id"}, "code": {"role": "sensitive", "values": list("01234567")}}
    return table, {"version": 1, "release": {"rows_per_person": rows_each}, "columns": columns}


def test_a_value_that_nobody_has_twice_does_not_come_back(synth):
    """With only the row before to go by, a fifth of the rows would repeat an earlier one."""
    values = np.random.default_rng(0).random((4000, 8)).argsort(axis=1)[:, :5].reshape(-1)
    assert synth(*_one_column(values, 5), epsilon=10).duplicated().mean() < 0.03


def test_long_histories_of_a_lasting_value_do_not_drift(synth):
    random = np.random.default_rng(0)
    fresh = pd.Series(random.choice(4, 200_000, p=[0.1, 0.2, 0.3, 0.4]))
    values = fresh.where((random.random(len(fresh)) < 0.1) | (fresh.index % 50 == 0)).ffill().astype(int)
    made = synth(*_one_column(values, 50), epsilon=10)
    assert made["code"].value_counts(normalize=True)[[*"0123"]].tolist() == pytest.approx(
        [0.1, 0.2, 0.3, 0.4], abs=0.04
    )
    assert (made["code"] == made["code"].shift()).mean() == pytest.approx((values.diff() == 0).mean(), abs=0.02)


def test_with_little_noise_wide_ranges_do_not_crowd_out_a_plain_relation(synth):
    random, owners = np.random.default_rng(0), np.arange(2000).repeat(2)
    people = pd.DataFrame({"id": range(2000), "female": random.integers(2, size=2000)})
    rows = pd.DataFrame({"id": owners, "pregnant": people["female"].to_numpy()[owners] * (random.random(4000) < 0.2)})
    real, policies = {"people": people, "rows": rows}, {}
    for most, (name, table) in enumerate(real.items(), 1):
        columns = {"id": {"role": "id"}, table.columns[1]: {"role": "quasi", "values": ["0", "1"]}}
        for number in (f"{name} {letter}" for letter in "ab"):
            table[number], columns[number] = random.integers(99, size=len(table)), {"role": "quasi", "range": [0, 99]}
        policies[name] = {"version": 1, "release": {"rows_per_person": most}, "columns": columns}
    made = synth(real, policies, epsilon=10_000)
    joined = made["rows"].merge(made["people"]).astype(int)
    rates, real_rates = (one.groupby("female")["pregnant"].mean().tolist() for one in (joined, rows.merge(people)))
    assert rates == pytest.approx(real_rates, abs=0.03)


def test_a_number_stays_near_its_last_value_within_a_bin_too(synth):
    """Drawn anywhere in their bins, successive values would be a median of over 30 apart."""
    random = np.random.default_rng(0)
    values = (random.normal(500, 150, 10_000).repeat(4) + random.normal(0, 15, 40_000)).clip(0, 999).round()
    table, policy = _one_column(values, 4)
    policy["columns"]["code"] = {"role": "sensitive", "range": [0, 999]}
    made = synth(table, policy, epsilon=1)
    assert made.groupby("id")["code"].diff().abs().median() < 25
    assert made["code"].quantile([0.1, 0.3, 0.5]).tolist() == pytest.approx([307, 421, 500], abs=20)


def test_a_column_that_changes_for_a_few_people_is_not_frozen(synth):
    random = np.random.default_rng(0)
    lasting = {f"lasting {n}": random.integers(2, size=6000).repeat(2) for n in range(7)}
    married = random.integers(2, size=6000).repeat(2) ^ (np.arange(12_000) % 34 == 0)
    table = pd.DataFrame({"id": np.arange(6000).repeat(2), "married": married, **lasting})
    columns = {name: {"role": "quasi", "values": ["0", "1"]} for name in table} | {"id": {"role": "id"}}
    made = synth(table, {"version": 1, "release": {"rows_per_person": 2}, "columns": columns}, epsilon=1)
    assert list(anonlib.manifest_of(made)["courses"].values()) == ["free", *["constant"] * 7]


@pytest.mark.parametrize("side", [1, -1])
def test_a_date_keeps_to_its_side_of_the_first_although_a_few_rows_do_not(clinic, synth, side):
    real = clinic.tables(2000)
    stays = pd.to_timedelta(np.where(np.arange(len(real["visits"])) % 100, 2 * side, -side), "D")
    real["visits"]["discharged"] = (pd.to_datetime(real["visits"]["admitted"]) + stays).dt.strftime("%Y-%m-%d")
    days = synth(real, clinic.policies(), epsilon=1000)["visits"][["admitted", "discharged"]].astype("datetime64[s]")
    assert ((days["discharged"] - days["admitted"]).dt.days == 2 * side).mean() > 0.97


def test_people_who_do_not_fit_in_memory_give_the_same_rows(clinic, synth, monkeypatch):
    real = clinic.tables(1000)
    real["visits"] = pd.concat([real["visits"], real["visits"][:99].assign(patient=1000)])  # most of these are cut off
    kept = synth(real, clinic.policies(), epsilon=3)
    monkeypatch.setattr(joining, "MAX_KEPT_CELLS", 0)
    pd.testing.assert_frame_equal(synth(real, clinic.policies(), epsilon=3)["visits"], kept["visits"])


def test_rows_with_no_person_are_left_out_and_counted(clinic, synth, summary):
    real = clinic.tables(300)
    orphans = real["visits"].assign(patient=7, ward="D")
    made = synth(real | {"visits": pd.concat([real["visits"], orphans])}, clinic.policies(), epsilon=5)
    assert f"Left out: {len(orphans):,} that belong to no person" in summary()
    pd.testing.assert_frame_equal(made["visits"], synth(real, clinic.policies(), epsilon=5)["visits"])


def test_repeated_people_and_rows_past_the_limit_are_counted(clinic, synth, summary):
    real, policies = clinic.tables(300), clinic.policies()
    real["patients"] = pd.concat([real["patients"], real["patients"][:40]])
    policies["visits"]["release"] = {"rows_per_person": 2}
    synth(real, policies, epsilon=1000)
    past = (real["visits"]["patient"].value_counts() - 2).clip(0).sum()
    assert "340 rows read. 40 repeat an id" in summary() and f"Left out: {past} past a person's 2." in summary()


@pytest.mark.parametrize("emptied", [["visits"], ["patients"], ["patients", "visits"]])
def test_empty_tables_work(clinic, synth, emptied):
    real = {name: table[:0] if name in emptied else table for name, table in clinic.tables(300).items()}
    made = synth(real, clinic.policies(), epsilon=1000)
    assert len(made["patients"]) == max(len(real["patients"]), 1)
    assert len(made["visits"]) <= len(emptied) * ("patients" in emptied) * 4 and list(made["visits"]) == list(
        real["visits"]
    )


def test_one_table_with_rows_per_person_gets_histories(clinic, synth):
    visits = pa.Table.from_pandas(clinic.tables(2000)["visits"], preserve_index=False)
    policy = clinic.policies()["visits"] | {"release": {"rows_per_person": 3}}
    made = synth(visits, policy, epsilon=1000, rows=500)
    sizes = made.to_pandas()["patient"].value_counts()
    assert made.column_names == visits.column_names and (len(sizes), sizes.max()) == (500, 3)
    assert anonlib.Policy.load(anonlib.manifest_of(made)).rows_per_person == 3


def test_several_tables_of_rows_share_their_people_and_get_their_own_keys(clinic, synth):
    real, policies = clinic.tables(2000), clinic.policies()
    old = real["patients"].query("age == 'old'")["id"].repeat(2)
    real = {"drugs": pd.DataFrame({"line": np.arange(len(old)), "who": old}), **real}
    columns = {"who": {"role": "id"}, "line": {"role": "other", "treat": "pseudonym", "scope": "drugs.line"}}
    policies["drugs"] = {"version": 1, "release": {"rows_per_person": 9}, "columns": columns}
    made = synth(real, policies, epsilon=1000, outcome=["age", "visits.ward"])
    assert list(made) == ["drugs", "patients", "visits"] and list(made["drugs"]) == ["line", "who"]
    assert made["drugs"]["line"].is_unique and len(made["drugs"]) == pytest.approx(len(old), rel=0.02)
    assert (made["drugs"].merge(made["patients"], left_on="who", right_on="id")["age"] == "old").mean() > 0.99


@pytest.mark.parametrize("also_discharged", [False, True])
def test_dates_keep_their_order_across_empty_cells(clinic, synth, also_discharged):
    real, policies = clinic.tables(2000), clinic.policies()
    real["visits"].loc[::7, "admitted"] = None
    real["visits"].loc[:: 11 if also_discharged else 10**6, "discharged"] = None
    for name in ("admitted", "discharged"):
        policies["visits"]["columns"][name] = policies["visits"]["columns"][name] | {"blank": True}
    visits = synth(real, policies, epsilon=1000)["visits"]
    days = visits[["admitted", "discharged"]].astype("datetime64[s]")
    assert days.isna().mean().tolist() == pytest.approx(real["visits"][[*days]].isna().mean().tolist(), abs=0.03)
    assert days["admitted"].dropna().groupby(visits["patient"]).diff().dt.days.min() >= 0
    assert (days["discharged"] - days["admitted"]).dt.days.dropna().between(0, 4).mean() > 0.99


@pytest.mark.parametrize(("empty", "slips"), [(0.1, 0), (0.001, 0), (0, 0.002)])
def test_an_age_never_falls_although_some_are_empty_or_mistyped(synth, empty, slips):
    random = np.random.default_rng(0)
    ages = (random.integers(20, 50, (1500, 1)) + random.integers(1, 4, (1500, 5)).cumsum(axis=1)).reshape(-1)
    ages = np.where(random.random(len(ages)) < slips, 20, ages)
    table, policy = _one_column(np.where(random.random(len(ages)) < empty, np.nan, ages), 5)
    policy["columns"]["code"] = {"role": "quasi", "range": [0, 99], "blank": empty > 0.01}
    made = synth(table, policy, epsilon=1000).astype(float)
    assert made.dropna().groupby("id")["code"].diff().min() >= 0
    assert made["code"].isna().mean() == pytest.approx(empty, abs=0.02)
    assert made["code"].mean() == pytest.approx(table["code"].mean(), abs=0.5)


@pytest.mark.parametrize("epsilon", [1, 1000])
def test_visits_do_not_pile_up_on_the_last_day(synth, epsilon):
    random = np.random.default_rng(0)
    owners = np.arange(3000).repeat(random.integers(1, 13, 3000))
    days = np.datetime64("2010-01-01") + random.integers(3652, size=len(owners))
    columns = {"id": {"role": "id"}, "day": {"role": "quasi", "range": ["2010-01-01", "2019-12-31"]}}
    policy = {"version": 1, "release": {"rows_per_person": 12}, "columns": columns}
    made = pd.to_datetime(synth(pd.DataFrame({"id": owners, "day": days}), policy, epsilon=epsilon)["day"])
    assert made[made >= "2019"].value_counts().max() < 40  # the mean is 5
    assert (made >= "2019").mean() == pytest.approx(0.1, abs=0.03)


def _with(policies, table, **changes):
    columns = policies[table]["columns"] | changes.pop("columns", {})
    return policies | {table: policies[table] | changes | {"columns": columns}}


KEY = {"role": "other", "treat": "pseudonym", "scope": "patients.stay"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda p: _with(p, "visits", release={}), {}, "only one can be the table of people"),
        (lambda p: _with(p, "patients", columns={"id": {"role": "other"}}), {}, 'needs a column with role = "id"'),
        (
            lambda p: _with(_with(p, "patients", columns={"stay": KEY}), "visits", columns={"stay": KEY}),
            {},
            'ties each row of "visits" to a row of another table',
        ),
        (lambda p: _with(p, "visits", synth={"never": [{"ward": "A"}]}), {}, "one row a person"),
        (lambda p: {"visits": p["visits"]}, {}, 'no policy for the table "patients"'),
        (lambda p: "policy.toml", {}, "is the folder"),
        (lambda p: p, {"outcome": "height"}, 'no table has a column "height"'),
        (lambda p: p, {"copies": 2}, "not for histories"),
    ],
)
def test_what_cannot_be_kept_is_refused(clinic, synth, change, options, message):
    with pytest.raises(anonlib.PolicyError, match=message):
        synth(clinic.tables(10), change(clinic.policies()), epsilon=1, **options)
