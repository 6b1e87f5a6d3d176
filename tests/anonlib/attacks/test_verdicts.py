"""Plainly safe and plainly unsafe releases, over several seeds. SPSV_SEEDS says how many (default 1)."""

import os

import numpy as np
import pandas as pd
import pytest

import anonlib
from anonlib.attacks import run
from anonlib.attacks.verdict import DECIDING
from anonlib.checking.risk import least_crowd
from anonlib.policy import Policy

ROWS = 3000
DISEASES = ["HIV", "Flu", "Asthma", "Gout"]
COLUMNS = {
    "Id": {"role": "id"},
    "Age": {"role": "quasi", "range": [0, 120]},
    "Sex": {"role": "quasi", "values": ["F", "M"]},
    "Disease": {"role": "sensitive", "values": DISEASES},
}
PSEUDONYM = {"role": "id", "treat": "pseudonym"}
DATE = {"role": "quasi", "range": ["1940-01-01", "2030-01-01"]}


@pytest.fixture(params=range(int(os.environ.get("SPSV_SEEDS", "1"))))
def rng(request):
    return np.random.default_rng(request.param)


def people(rng, rows=ROWS):
    return pd.DataFrame(
        {
            "Id": [f"{100_000 + i:08d}" for i in range(rows)],
            "Name": [f"Zoë{i} Núñez{i % 97}" for i in range(rows)],
            "Age": rng.integers(20, 80, rows),
            "Sex": rng.choice(["F", "M"], rows),
            "Disease": rng.choice(DISEASES, rows),
        }
    )


def visits(rng, patients, times):
    table = people(rng, patients)
    return table.loc[table.index.repeat(times)].reset_index(drop=True)


def days(rng, span, rows):
    return (np.datetime64("1945-01-01") + rng.integers(span, size=rows)).astype(str)


def banded(table):
    low = table.Age // 20 * 20
    return table[["Sex", "Disease"]].assign(Age=low.astype(str) + ".." + (low + 19).astype(str))


def policy(rows_per_person=None, **columns):
    release = {"release": {"rows_per_person": rows_per_person}} if rows_per_person else {}
    return {"version": 1, "columns": {name: entry for name, entry in (COLUMNS | columns).items() if entry}, **release}


def judged(table, release, rules=None, recipient="public"):
    """The verdict of `anonlib.audit`, without the rest of its report."""
    _, population, cells = run.read(table, release, None, Policy.load(rules or policy()), recipient)
    auditor = run.Auditor(population, run.Settings(recipient=recipient), lambda _: None)
    verdict = auditor.examine(cells, DECIDING[recipient]).verdict
    return verdict["status"], verdict["people_at_risk"]


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("Patient Name", lambda table: table.Name),
        ("who", lambda table: table.Name.str.replace(r"Zoë(\d+) Núñez(\d+)", r"NUNEZ\2, ZOE\1", regex=True)),
        ("Id", lambda table: table.Id.astype(int)),
        ("ref", lambda table: "MRN-" + table.Id.str[2:]),
    ],
)
def test_an_identifier_fails_under_any_name_or_spelling(rng, name, leak):
    table = people(rng)
    assert judged(table, banded(table).assign(**{name: leak(table)}), recipient="controlled") == ("fail", ROWS)


def test_a_few_names_in_a_column_of_notes_fail(rng):
    table = people(rng)
    assert judged(table, banded(table).assign(note=table.Name[:3])) == ("fail", 3)


@pytest.mark.parametrize("name", ["Id", "Name", "token", ""])
def test_an_unexplained_column_does_not_pass(rng, name):
    table = people(rng)
    release = banded(table).assign(**{name: [f"x{token:x}" for token in rng.integers(2**60, size=ROWS)]})
    assert judged(table, release, recipient="controlled") == ("incomplete", 0)
    if name == "Id":
        assert judged(table, release, policy(Id=PSEUDONYM)) == ("pass", 0)


def test_a_column_is_found_under_another_header_or_by_its_values(rng):
    table = people(rng).rename(columns={"Sex": "@sex", "Age": "age-band"})
    rules = policy(Sex=None, Age=None, **{"@sex": COLUMNS["Sex"], "age-band": COLUMNS["Age"]})
    release = banded(table.rename(columns={"@sex": "Sex", "age-band": "Age"}))
    renamed = release.rename(columns={"Sex": "'@sex", "Age": "Age_Band", "Disease": "dx"})
    assert judged(table, renamed, rules) == ("pass", 0)


@pytest.mark.parametrize("shown", [lambda age: str(age), lambda age: f"{age}..{age + 1}"])
def test_a_few_who_stand_alone_are_counted(rng, shown):
    table = people(rng)
    table.loc[:8, "Age"] = range(101, 119, 2)
    release = banded(table)
    release.loc[:8, "Age"] = table.Age[:9].map(shown)
    release.loc[9:40, ["Age", "Sex"]] = "*"  # rows that fit everyone hide nobody whose own row fits only them
    assert judged(table, release, recipient="controlled") == ("fail", 9)


@pytest.mark.parametrize(("k", "expected"), [(10, ("fail", 3300)), (11, ("pass", 0))])
def test_classes_of_11_meet_the_limit_and_classes_of_10_do_not(rng, k, expected):
    table = people(rng, 3300).assign(Age=np.arange(3300) // k, Sex="F")
    rules = policy(Age={"role": "quasi", "range": [0, 400]})
    assert judged(table, table[["Age", "Sex", "Disease"]], rules, recipient="controlled") == expected


def test_the_least_crowd():
    assert [least_crowd(limit) for limit in (0.01, 0.05, 0.089, 0.09, 0.3, 0.33, 1)] == [100, 20, 12, 11, 4, 3, 1]


def test_a_lone_row_that_fits_many_people_picks_nobody_out(rng):
    table = people(rng)
    release = banded(table)
    release.loc[:2, "Sex"] = "*"
    assert judged(table, release) == ("pass", 0)


def test_only_the_public_knows_the_other_columns(rng):
    table = people(rng).assign(Stay=rng.integers(1, 300, ROWS))
    release, rules = banded(table).assign(Stay=table.Stay), policy(Stay={"role": "other"})
    status, at_risk = judged(table, release, rules)
    assert status == "fail" and at_risk > 0.9 * ROWS
    assert judged(table, release, rules, recipient="controlled") == ("pass", 0)


@pytest.mark.parametrize(("months", "status"), [(60, "fail"), (1, "pass")])
def test_rows_under_one_pseudonym_are_attacked_together(rng, months, status):
    table = visits(rng, 2000, 4).assign(Month=rng.integers(months, size=8000))
    rules = policy(4, Id=PSEUDONYM, Age=None, Month={"role": "quasi", "range": [0, 60]})
    release = table[["Sex", "Month", "Disease"]].assign(
        Id=np.repeat([f"x{n:x}" for n in rng.integers(2**60, size=2000)], 4)
    )
    assert judged(table, release, rules, recipient="controlled")[0] == status


def test_shifted_dates_keep_their_gaps(rng):
    table = visits(rng, 1000, 3).assign(Day=days(rng, 300, 3000))
    kept = {name: COLUMNS[name] | {"treat": "keep"} for name in ("Sex", "Disease")}
    rules = policy(3, Id=PSEUDONYM, Age=None, Day={"role": "quasi", "treat": "shift"}, **kept)
    status, at_risk = judged(table, anonlib.release(table, rules), rules, recipient="controlled")
    assert status == "fail" and at_risk > 900


@pytest.mark.parametrize(("diseases", "status"), [(50, "fail"), (1, "pass")])
def test_the_classes_of_a_persons_visits_are_intersected(rng, diseases, status):
    table = visits(rng, 500, 8).assign(Week=rng.integers(60, size=4000), Sex="F")
    table["Disease"] = np.repeat(rng.integers(diseases, size=500), 8)
    rules = policy(8, Age=None, Week={"role": "quasi"}, Disease={"role": "sensitive", "range": [0, 50]})
    assert judged(table, table[["Sex", "Week", "Disease"]], rules, recipient="controlled")[0] == status


@pytest.mark.parametrize("k", [None, 500])
def test_a_release_of_strangers_passes(rng, k):
    table = people(rng, 3 * ROWS).assign(Born=days(rng, 29_000, 3 * ROWS))
    table, control, others = (table[part::3] for part in range(3))
    rules = policy(Age=None, Born=DATE)
    release = anonlib.kanon(others, rules, k) if k else others[["Sex", "Born", "Disease"]]
    report = anonlib.audit(table, release, rules, control=control)
    assert report.passed and report["attacks"]["reconstruction"]["risk"] < 0.02, report.summary()


def test_real_rows_among_invented_ones_are_counted(rng):
    table = people(rng, 2 * ROWS).assign(Born=days(rng, 29_000, 2 * ROWS), Zip=rng.integers(900, size=2 * ROWS))
    release = pd.concat([table[:12], table[ROWS + 12 :]]).drop(columns=["Id", "Name"])
    assert judged(table[:ROWS], release, policy(Born=DATE, Zip={"role": "quasi"})) == ("fail", 12)


def test_rows_that_cannot_be_tied_to_anyone_pass(rng):
    answers = {f"Answer {i}": rng.choice(list("abcdef"), ROWS) for i in range(8)}
    table = people(rng).assign(**answers)
    rules = policy(Age=None, Disease=None, **{name: {"role": "sensitive"} for name in answers})
    report = anonlib.audit(table, table[["Sex", *answers]], rules)
    found = report["attacks"]["reconstruction"]
    assert report.passed and found["success"] < 0.01 and found["details"]["recovered"] == 1


def test_pure_noise_passes_and_is_called_useless(rng, caplog):
    table = people(rng)
    for epsilon, is_useless in ((0.05, True), (2, False)):
        noise = {"epsilon": epsilon, "mechanism": "optimal"}
        rules = policy(**{name: COLUMNS[name] | noise for name in ("Age", "Sex", "Disease")})
        caplog.clear()
        with caplog.at_level("INFO", "anonlib"):
            report = anonlib.audit(table, anonlib.release(table, rules), rules)
        assert report["verdict"]["people_at_risk"] == 0 and (report.passed or not is_useless)
        assert {"useless" in text for text in (report.summary(), report.html().split("<body>")[1], caplog.text)} == {
            is_useless
        }
