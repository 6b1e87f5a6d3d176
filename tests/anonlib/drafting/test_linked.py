"""Linked tables from raw to released, with no edit by hand; and next month's release."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.drafting import Options, draft_linked
from anonlib.errors import InputError, OutputError, PolicyError
from anonlib.privacy.keys import Keys
from mr.cli import main


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """Every key counts from 1, so values alone cannot tell them apart."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def days(count, first):
        return (np.datetime64(first) + rng.integers(3000, size=count)).astype(str)

    patients = pd.DataFrame({"id": range(1, 81), "birth_date": days(80, "1960-01-01"), "sex": ["F", "M"] * 40})
    visits = pd.DataFrame(
        {"id": range(1, 401), "patient_id": rng.integers(1, 81, 400), "date": days(400, "2010-01-01")}
    )
    visits["month"], visits["cost"] = visits["date"].str[5:7].astype(int), rng.integers(900, size=400)
    labs = visits.sample(600, replace=True, random_state=0).rename(columns={"id": "visit_id"})
    labs = labs[["visit_id", "patient_id", "date"]].assign(id=range(1, 601), result=rng.choice(["high", "low"], 600))
    found = {"patients": patients, "visits": visits, "labs": labs}
    for name, table in found.items():
        table.to_csv(f"{name}.csv", index=False)
    assert main(["keygen", "key"]) == 0
    return found


def released(tables, *flags):
    flags = [*flags, "--public-domains"]  # 80 people are too few for a private choice
    assert main(["init", "--linked", *(f"{name}.csv" for name in tables), "--output", "p", *flags]) == 0
    for name in tables:
        command = f"release --policy p/{name}.toml --key-file key {name}.csv --output {name}-out.csv"
        assert main(command.split()) == 0
    return [pd.read_csv(f"{name}-out.csv", dtype=str) for name in tables]


@pytest.mark.parametrize("flags", [(), ("--preset", "safe-harbor")], ids=["shifted", "safe-harbor"])
def test_every_row_is_kept_and_joins(tables, flags):
    patients, visits, labs = released(tables, *flags)
    assert [len(patients), len(visits), len(labs)] == [80, 400, 600]
    joined = labs.merge(visits, left_on=["visit_id", "patient_id", "date"], right_on=["id", "patient_id", "date"])
    assert len(joined.merge(patients, left_on="patient_id", right_on="id")) == 600
    assert patients["id"].str.len().eq(32).all() and not {*patients["id"]} & {*visits["id"]}
    assert "id" not in labs and "month" not in visits
    assert anonlib.manifest_of("patients-out.csv")["epsilon"] and not anonlib.manifest_of("labs-out.csv")["epsilon"]
    if flags:
        assert visits["date"].str.fullmatch(r"\d{4}").all()
    else:
        assert sorted(visits["date"]) != sorted(tables["visits"]["date"])


def test_a_part_of_a_date_stays_where_no_date_is_shifted(tables):
    for name, date in (("patients", "birth_date"), ("visits", "date")):
        tables[name].drop(columns=date).to_csv(f"{name}.csv", index=False)
    assert "month" in released(["patients", "visits"])[1]


def test_the_advice_for_synthetic_histories_of_a_deeper_tree_works(tables, capfd):
    files = "patients.csv visits.csv labs.csv"
    assert main(f"init --linked {files} --output deep".split()) == 0
    assert "For synthetic histories, draft with --leave-out visit_id." in capfd.readouterr().err
    assert main(f"init --linked {files} --no-noise --public-domains --leave-out visit_id --output p".split()) == 0
    assert main(f"synth --policy p --epsilon 1 {files} --output made".split()) == 1
    assert "add --linked" in capfd.readouterr().err
    assert main(f"synth --linked --policy p --epsilon 1 {files} --output made".split()) == 0
    assert "visit_id" not in pd.read_csv("made/labs.csv")


@pytest.mark.parametrize("runner", [[], ["-r", "inline"]], ids=["here", "job"])
def test_a_visit_number_keeps_the_order_of_dates_and_times(tmp_path, runner):
    times = ["2020-03-01T10:00", "2020-03-01T09:00", "", "2020-01-05", "2020-01-05", "2020-03-01T10:00", "2019-01-01"]
    pd.DataFrame({"who": list("aaaaabb"), "at": times, "n": range(7)}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "p.toml").write_text(
        'version = 1\n[release]\nrows_per_person = 9\nvisit_number = "at"\n[columns]\nwho = {role = "id"}\n'
        'n = {role = "other"}\nat = {role = "quasi", range = [2000-01-01, 2030-01-01], treat = "truncate", length = 4}'
    )
    paths = [str(tmp_path / name) for name in ("p.toml", "t.csv", "r.csv")]
    assert main(["release", *runner, "--policy", paths[0], paths[1], "--output", paths[2]]) == 0
    assert list(pd.read_csv(paths[2]).sort_values("n")["visit_number"].fillna(0)) == [3, 2, 0, 1, 1, 2, 1]
    assert "visit_number" in anonlib.manifest_of(paths[2])["not_covered"]
    policy = tomllib.loads((tmp_path / "p.toml").read_text())
    policy["columns"]["at"] = {"role": "quasi", "range": ["2000-01-01", "2030-01-01"], "epsilon": 1}
    with pytest.raises(PolicyError, match="visit_number"):
        anonlib.Policy.load(policy)


def test_a_doubtful_link_is_an_error_and_writes_nothing(tables, tmp_path):
    paths, options = [f"{name}.csv" for name in tables], Options(output=tmp_path / "p")
    tables["labs"].drop(columns="patient_id").to_csv("labs.csv", index=False)
    with pytest.raises(InputError, match='"labs" has no column'):
        draft_linked(paths, options)
    tables["visits"].drop(columns="patient_id").to_csv("visits.csv", index=False)
    with pytest.raises(InputError, match="known to name the person"):  # a visit is not taken for one
        draft_linked(paths[1:], options)
    assert not options.output.exists()
    assert "visits" in draft_linked(paths[1:], Options(id="visit_id", output=options.output))
    with pytest.raises(OutputError, match="exists"):
        draft_linked(paths[1:], options)


def test_next_months_release_must_match(tables, tmp_path):
    released(tables)
    assert main(["keygen", "other"]) == 0 and Keys.make("other").fingerprint != Keys.make("key").fingerprint

    def again(key="key", after="visits-out.manifest.json", **changed):
        policy = tomllib.loads((tmp_path / "p/visits.toml").read_text())
        policy["columns"] = {name: one for name, one in (policy["columns"] | changed).items() if one}
        return anonlib.release("visits.csv", policy, key_file=key, after=after)

    assert {*again(cost=None)["id"]} == {*pd.read_csv("visits-out.csv")["id"]}
    for changes, message in [
        ({"key": "other"}, "another key"),
        ({"key": None}, "another key"),
        ({"after": "p/visits.toml"}, "after= must name"),
        ({"id": None}, "left out"),
        ({"id": {"role": "other", "treat": "pseudonym"}}, '"id" is treated'),
        ({"date": {"role": "quasi", "treat": "keep"}}, '"date" is treated'),
        ({"date": {"role": "quasi", "treat": "shift", "days": 30}}, "other days"),
    ]:
        with pytest.raises(PolicyError, match=message):
            again(**changes)
    late = ["release", "--policy", "p/visits.toml", "visits.csv", "--after", "visits-out.manifest.json"]
    assert main([*late, "--output", "late.csv"]) == 1 and not (tmp_path / "late.csv").exists()


@pytest.mark.parametrize(("name", "is_kept"), [("conditions", True), ("wards", False)])
def test_safe_harbor_knows_a_code_by_its_table(tables, name, is_kept):
    tables["labs"].assign(CODE=[44054006, 38341003] * 300).to_csv(f"{name}.csv", index=False)
    drafts = draft_linked(["patients.csv", f"{name}.csv"], Options(preset="safe-harbor"))
    assert ("CODE" in tomllib.loads(drafts[name].text)["columns"]) is is_kept


def linked(folder, tables, **options):
    """The drafts of these tables, and each one's release under one key."""
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    assert main(["keygen", str(folder / "k")]) == 0
    drafts = draft_linked([folder / f"{name}.csv" for name in tables], Options(output=folder / "p", **options))
    assert list(drafts) == list(tables)
    return drafts, [anonlib.release(folder / f"{name}.csv", drafts[name], key_file=folder / "k") for name in tables]


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    patients = pd.DataFrame({"patient_id": range(1, 1001), "Age": rng.integers(20, 80, 1000)})
    patients["Sex"] = rng.choice(["F", "M"], 1000)
    days = (np.datetime64("2021-01-01") + rng.integers(1095, size=3000)).astype(str)
    visits = pd.DataFrame({"patient_id": rng.integers(1, 1001, 3000), "Seen": days})
    return patients, visits.assign(Diagnosis=rng.choice(["flu", "gout"], 3000))


@pytest.mark.parametrize("named", [None, "id"])
def test_tables_may_share_a_prefix_and_call_the_person_id(study, tmp_path, named):
    people, visits = (table.rename(columns={"patient_id": "id"}) for table in study)
    _, (people, visits) = linked(tmp_path, {"hes.cohort": people, "hes.visits": visits}, id=named)
    assert len(visits.merge(people, on="id")) == 3000 and (tmp_path / "p/hes.visits.toml").exists()


def test_a_named_id_is_not_confused_with_another_tables_own(study, tmp_path):
    people, visits = study[0].rename(columns={"patient_id": "id"}), study[1].assign(id=range(1, 3001))
    _, (people, visits) = linked(tmp_path, {"patients": people, "visits": visits}, id="id")
    assert len(visits.merge(people, left_on="patient_id", right_on="id")) == 3000 and "id" not in visits


def test_a_key_joins_where_its_gaps_made_pandas_write_decimals(study, tmp_path):
    visits = study[1].assign(visit_id=range(500_001, 503_001))
    labs = visits[["patient_id"]].assign(visit_id=visits.visit_id.where(visits.index % 5 > 0))
    drafts, (_, visits, joined) = linked(tmp_path, {"patients": study[0], "visits": visits, "labs": labs})
    assert len(joined.merge(visits, on=["patient_id", "visit_id"])) == 2400
    stored = tomllib.loads(drafts["labs"].text)
    del stored["columns"]["visit_id"]["as_id"]  # a policy without the key keeps its pseudonyms, those of the text
    assert (
        not anonlib.release(tmp_path / "labs.csv", stored, key_file=tmp_path / "k").visit_id.isin(visits.visit_id).any()
    )


def test_what_has_noise_in_one_table_is_not_exact_in_another(study, tmp_path):
    patients, visits = study
    own = visits.merge(patients, how="left")
    born = pd.to_datetime(own.Seen) - pd.to_timedelta(own.Age * 365, "D")
    repeats = {"Age": own.Age + 1, "k": own.Sex.map({"F": 1, "M": 2}), "band": own.Age // 20, "Born": born}
    _, (_, released) = linked(tmp_path, {"patients": patients, "visits": visits.assign(**repeats)})
    assert list(released) == list(visits)


def test_a_date_that_heaps_on_the_calendar_is_not_shifted(study, tmp_path):
    patients, visits = study
    seen = pd.to_datetime(visits.Seen)
    known = {
        "Cover": visits.Seen.str[:4] + "-01-01",
        "Billed": seen + pd.offsets.MonthEnd(0),
        "Closed": visits.Seen.where(visits.index % 5 > 0, "2024-06-17"),
        "yr": seen.dt.year,
    }
    patients = patients.drop(columns="Age").assign(DOB=patients.Age.map(lambda age: f"{2020 - age}-07-01"))
    _, (people, released) = linked(tmp_path, {"patients": patients, "visits": visits.assign(**known)})
    assert list(released) == list(visits) and sorted(people.DOB) == sorted(patients.DOB.str[:4])


@pytest.mark.parametrize(("public", "budget"), [(False, {"epsilon": 3, "delta": 1e-9}), (True, {"epsilon": 2})])
def test_the_budget_stops_a_second_months_noise(study, tmp_path, public, budget):
    drafts, _ = linked(tmp_path, dict(zip(("patients", "visits"), study, strict=True)), public_domains=public)
    assert tomllib.loads(drafts["patients"].text)["budget"] == budget | {"ledger": "patients.ledger"}
    with pytest.raises(anonlib.BudgetError):
        anonlib.release(study[0], drafts["patients"], key_file=tmp_path / "k")
    assert len(anonlib.release(study[1], drafts["visits"], key_file=tmp_path / "k")) == 3000
