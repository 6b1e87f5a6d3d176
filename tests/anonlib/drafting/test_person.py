"""`spsv init` finds whose each row is, or asks."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from anonlib.drafting import Options, draft, scan
from anonlib.errors import InputError

ASKS = "asks"


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def patients(rng, count=300, **more):
    table = {"Age": rng.integers(18, 90, count), "Sex": rng.choice(["F", "M"], count)}
    return pd.DataFrame(table | {"Disease": rng.choice(["flu", "gout", "hiv"], count)} | more)


def numbered(pattern, count=300):
    return [pattern.format(i) for i in range(count)]


def visits(rng, people, most=6):
    table = people.loc[people.index.repeat(rng.integers(1, most + 1, len(people)))].reset_index(drop=True)
    return table.assign(Cost=rng.integers(10, 900, len(table)))


def with_serial(table, name="id"):
    return table.assign(**{name: range(1, len(table) + 1)})


def person(table, **options):
    try:
        columns = tomllib.loads(draft([table], Options(**options)).text)["columns"]
    except InputError as error:
        assert "Options(id=...)" in str(error) and "Options(no_id=True)" in str(error)
        return ASKS
    return next((name for name, keys in columns.items() if keys["role"] == "id"), None)


@pytest.mark.parametrize("name", ["record_id", "Akte", "code", "case_no", "x7"])
@pytest.mark.parametrize("pattern", ["{}", "K-{:05}"])
def test_a_column_that_repeats_and_fixes_age_and_sex_is_the_person(rng, name, pattern):
    table = visits(rng, patients(rng, **{name: numbered(pattern)}))
    assert person(table) == person(with_serial(table)) == person(table, only=("Disease",)) == name
    assert person(table, only=None, leave_out=None) == name


def test_ages_may_move_on_between_visits(rng):
    table = visits(rng, patients(rng, Akte=numbered("K{}")))
    assert person(table.assign(Age=table.Age + table.groupby("Akte").cumcount())) == "Akte"


def test_the_patient_is_preferred_to_the_stay(rng):
    stays = with_serial(visits(rng, patients(rng, Akte=numbered("K{}"))), "encounter_id")
    assert person(visits(rng, stays, 3)) == "Akte"


@pytest.mark.parametrize("column", [{"Email": numbered("p{}@example.org")}, {"Name": numbered("Person {}")}])
def test_a_serial_is_no_person_where_names_or_emails_repeat(rng, column):
    people = patients(rng, **column)
    assert person(with_serial(visits(rng, people))) == next(iter(column))
    one_regular = pd.concat([people, *[people[:1]] * 11])
    assert person(with_serial(one_regular)) == next(iter(column))
    assert person(with_serial(one_regular, "Patient No")) == ASKS


def test_it_asks_where_people_repeat_and_no_column_tells_them_apart(rng):
    split = patients(rng, First=numbered("A{}", 20) * 15, Last=np.repeat(numbered("B{}", 15), 20))
    namesakes = patients(rng, Name=rng.choice(numbered("Person {}", 100), 300))
    gaps = patients(rng, Email=numbered("p{}@example.org", 250) + [""] * 50)
    born = patients(rng, DOB=(np.datetime64("1950-01-01") + rng.integers(20_000, size=300)).astype(str))
    for people in split, namesakes, gaps, born.drop(columns="Age"):
        assert person(with_serial(visits(rng, people))) == ASKS
    assert person(with_serial(visits(rng, split)), no_id=True) is None
    respelled = visits(rng, patients(rng, Email=numbered("p{}@example.org")))
    respelled.loc[::3, "Email"] = respelled.Email.str.upper()
    assert person(respelled) == ASKS


def test_it_asks_where_there_is_too_little_to_judge_by(rng):
    table = visits(rng, patients(rng, Akte=numbered("K{}")))
    assert person(table.drop(columns="Age")) == ASKS
    assert person(table.drop(columns=["Age", "Sex"]).rename(columns={"Akte": "case_no"})) == ASKS
    foreign = table.rename(columns={"Age": "wiek", "Sex": "plec"}).replace({"F": "K"})
    assert person(foreign) == ASKS


def test_a_tables_own_key_is_preferred_to_a_national_id_that_collides(rng):
    numbers = [f"999-10-{number:04}" for number in rng.integers(3000, size=300)]
    assert person(patients(rng, SSN=numbers, Id=numbered("a{}"))) == "Id"
    assert person(patients(rng, SSN=numbers)) == ASKS
    assert person(with_serial(visits(rng, patients(rng, SSN=numbered("999-10-{:04}"))))) == "SSN"


def test_ids_that_restart_at_each_site_are_not_merged_unasked(rng):
    table = patients(rng, **{"Patient Id": [*range(100)] * 3, "Clinic": np.repeat(list("abc"), 100)})
    assert person(table) == person(table.rename(columns={"Patient Id": "id"})) == ASKS


def test_what_different_people_share_is_no_person(rng):
    table = patients(rng, 3000, Name=rng.choice(numbered("Person {}", 1500), 3000), x=rng.integers(400, size=3000))
    table["household_id"], table["Email"] = table.index // 3, [f"h{i // 3}@example.org" for i in table.index]
    table["Stratum"] = (table.Age // 20).astype(str) + table.Sex
    table["wt"] = table.groupby(["Age", "Sex", "Disease"]).ngroup() * 1.37 + 0.005
    for order in table, table.sort_values(["Sex", "Age"]):
        assert person(order, no_weight=True) is None
        assert person(with_serial(order), no_weight=True) == "id"


def test_one_row_is_picked_where_a_persons_rows_disagree(rng):
    def rule(table):
        return tomllib.loads(draft([table]).text).get("release")

    people = patients(rng, **{"Patient Id": numbered("P{}")})
    fragments = pd.concat([people.assign(Disease=None), people.assign(Sex=None), people])
    assert rule(people) is None and rule(fragments) is None
    assert rule(visits(rng, people)) == {"rows": "random"}


def test_a_gap_in_the_person_is_found_outside_the_sample(monkeypatch):
    monkeypatch.setattr(scan, "SAMPLE_ROWS", 500)
    rng = np.random.default_rng(0)
    table = visits(rng, patients(rng, Akte=numbered("K{}")), 40)
    assert person(table) == "Akte"
    table.loc[len(table) - 1, "Akte"] = None
    assert person(table) == ASKS


@pytest.mark.parametrize("name", ["Hospital ID", "Study code", "Ward", "Score", "Diagnosis", "x"])
def test_a_column_that_groups_rows_as_a_person_would_is_never_passed_over(name):
    rng = np.random.default_rng(0)
    people = patients(rng, **{name: rng.permutation(300) + 1})
    panel = people.loc[people.index.repeat(12)].assign(Cost=rng.integers(10, 900, 3600))
    tables = [
        visits(rng, people).sample(frac=1, random_state=0),
        panel.assign(Age=panel.Age + np.tile(range(12), 300)),  # twelve years of ageing
        visits(rng, people)[[name, "Disease", "Cost"]].sample(frac=1, random_state=0),  # it fixes something
        visits(rng, people)[[name, "Cost"]],  # its rows stand together
        panel[[name, "Cost"]].sample(frac=1, random_state=0),  # everyone has as many
    ]
    for table in tables:
        assert person(table) in (name, ASKS)
    assert person(tables[2].assign(**{name: rng.permutation(tables[2][name])})) is None
