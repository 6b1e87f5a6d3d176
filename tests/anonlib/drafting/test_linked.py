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
