"""Plainly safe and plainly unsafe releases, and the reason that each pass gives."""

import base64
import hashlib
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import anonlib
from anonlib.attacks.counting import crowds
from anonlib.io.writers import write_table
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import least_crowd

ROWS = 3000
DISEASES = ["HIV", "Flu", "Asthma", "Gout"]
COLUMNS = {
    "Id": {"role": "id"},
    "Age": {"role": "quasi", "range": [0, 120]},
    "Sex": {"role": "quasi", "values": ["F", "M"]},
    "Disease": {"role": "sensitive", "values": DISEASES},
}
PSEUDONYM = {"role": "id", "treat": "pseudonym"}
KEPT = {name: COLUMNS[name] | {"treat": "keep"} for name in ("Sex", "Disease")}
DATE = {"role": "quasi", "range": ["1940-01-01", "2030-01-01"]}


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


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def doubts(verdict):
    return [doubt["kind"] for doubt in verdict["doubts"]]


def noised(epsilon, *names):
    return {name: COLUMNS[name] | {"epsilon": epsilon, "mechanism": "optimal"} for name in names}


@pytest.fixture
def judged(judge):
    """The status and the people at risk, with the release's rows in a random order."""

    def judged(table, release, rules=None, recipient="public"):
        verdict = judge(table, release if release.attrs else shuffled(release), rules or policy(), recipient)
        return verdict["status"], verdict["people_at_risk"]

    return judged


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("Patient Name", lambda table: table.Name),
        ("who", lambda table: table.Name.str.replace(r"Zoë(\d+) Núñez(\d+)", r"NUNEZ\2, ZOE\1", regex=True)),
        ("Id", lambda table: table.Id.astype(int)),
        ("ref", lambda table: "MRN-" + table.Id.str[2:]),
        ("Id", lambda table: table.Id.map(lambda id: hashlib.sha1(f"{id}\n".encode()).hexdigest()[:8].upper())),
        ("Id", lambda table: table.Id.map(lambda id: base64.b64encode(id.encode()).decode())),
        ("Id", lambda table: table.Name.map(lambda name: "H-" + hashlib.sha256(name.lower().encode()).hexdigest())),
        ("key", lambda table: table.Id.map(lambda id: str(uuid.uuid5(uuid.NAMESPACE_DNS, id)))),
    ],
)
def test_an_identifier_fails_under_any_name_or_spelling(judged, rng, name, leak):
    table = people(rng)
    assert judged(table, banded(table).assign(**{name: leak(table)}), recipient="controlled") == ("fail", ROWS)


def test_a_few_names_in_a_column_of_notes_fail(judged, rng):
    table = people(rng)
    assert judged(table, banded(table).assign(note=table.Name[:3])) == ("fail", 3)


@pytest.mark.parametrize("name", ["Id", "Name", "token", ""])
def test_an_unexplained_column_does_not_pass(judged, rng, name):
    table = people(rng)
    release = banded(table).assign(**{name: [f"x{token:x}" for token in rng.integers(2**60, size=ROWS)]})
    assert judged(table, release, recipient="controlled") == ("incomplete", None)
    if name == "Id":
        assert judged(table, release, policy(Id=PSEUDONYM)) == ("unproven", None)


def test_a_column_is_found_under_another_header_or_by_its_values(judged, rng):
    table = people(rng).rename(columns={"Sex": "@sex", "Age": "age-band"})
    rules = policy(Sex=None, Age=None, **{"@sex": COLUMNS["Sex"], "age-band": COLUMNS["Age"]})
    release = banded(table.rename(columns={"@sex": "Sex", "age-band": "Age"}))
    renamed = release.rename(columns={"Sex": "'@sex", "Age": "Age_Band", "Disease": "dx"})
    assert judged(table, renamed, rules) == ("pass", 0)


@pytest.mark.parametrize("shown", [lambda age: str(age), lambda age: f"{age}..{age + 1}"])
def test_a_few_who_stand_alone_are_counted(judged, rng, shown):
    table = people(rng)
    table.loc[:8, "Age"] = range(101, 119, 2)
    release = banded(table)
    release.loc[:8, "Age"] = table.Age[:9].map(shown)
    release.loc[9:40, ["Age", "Sex"]] = "*"  # rows that fit everyone hide nobody whose own row fits only them
    assert judged(table, release, recipient="controlled") == ("fail", 9)


@pytest.mark.parametrize(("k", "expected"), [(10, ("fail", 3300)), (11, ("pass", 0))])
def test_classes_of_11_meet_the_limit_and_classes_of_10_do_not(judged, rng, k, expected):
    table = people(rng, 3300).assign(Age=np.arange(3300) // k, Sex="F")
    rules = policy(Age={"role": "quasi", "range": [0, 400]})
    assert judged(table, table[["Age", "Sex", "Disease"]], rules, recipient="controlled") == expected


def test_the_least_crowd():
    assert [least_crowd(limit) for limit in (0.01, 0.05, 0.089, 0.09, 0.3, 0.33, 1)] == [100, 20, 12, 11, 4, 3, 1]


def test_a_lone_row_that_fits_many_people_picks_nobody_out(judged, rng):
    table = people(rng)
    release = banded(table)
    release.loc[:2, "Sex"] = "*"
    assert judged(table, release) == ("pass", 0)


def test_only_the_public_knows_the_other_columns(judged, rng):
    table = people(rng).assign(Stay=rng.integers(1, 300, ROWS))
    release, rules = banded(table).assign(Stay=table.Stay), policy(Stay={"role": "other"})
    status, at_risk = judged(table, release, rules)
    assert status == "fail" and at_risk > 0.9 * ROWS
    assert judged(table, release, rules, recipient="controlled") == ("pass", 0)


@pytest.mark.parametrize(("months", "status"), [(60, "fail"), (1, "pass")])
def test_rows_under_one_pseudonym_are_attacked_together(judged, rng, months, status):
    table = visits(rng, 2000, 4).assign(Month=rng.integers(months, size=8000))
    rules = policy(4, Id=PSEUDONYM, Age=None, Month={"role": "quasi", "range": [0, 60], "treat": "keep"}, **KEPT)
    assert judged(table, anonlib.release(table, rules), rules, recipient="controlled")[0] == status


def test_shifted_dates_keep_their_gaps(judged, rng):
    table = visits(rng, 1000, 3).assign(Day=days(rng, 300, 3000))
    rules = policy(3, Id=PSEUDONYM, Age=None, Day={"role": "quasi", "treat": "shift"}, **KEPT)
    status, at_risk = judged(table, anonlib.release(table, rules), rules, recipient="controlled")
    assert status == "fail" and at_risk > 900


@pytest.mark.parametrize(("diseases", "status"), [(50, "fail"), (1, "pass")])
def test_the_classes_of_a_persons_visits_are_intersected(judged, rng, diseases, status):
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
    if not k:
        alone = anonlib.audit(table, release, rules)
        assert (report["verdict"]["reason"], alone["verdict"]["status"]) == ("control", "unproven")
        assert "control=" in alone["advice"][0]


def test_columns_that_were_shuffled_apart_are_not_taken_for_copies(judged, rng):
    table = people(rng).assign(Born=days(rng, 29_000, ROWS))
    release = table[["Sex", "Born", "Disease"]].apply(rng.permutation)
    assert judged(table, release, policy(Age=None, Born=DATE), "controlled") == ("unproven", None)


def test_real_rows_among_invented_ones_are_counted(judged, rng):
    table = people(rng, 2 * ROWS).assign(Born=days(rng, 29_000, 2 * ROWS), Zip=rng.integers(900, size=2 * ROWS))
    release = pd.concat([table[:12], table[ROWS + 12 :]]).drop(columns=["Id", "Name"])
    status, at_risk = judged(table[:ROWS], release, policy(Born=DATE, Zip={"role": "quasi"}))
    assert status == "fail" and 8 <= at_risk <= 18  # the number of copies is an estimate


def test_rows_that_cannot_be_tied_to_anyone_pass(rng):
    answers = {f"Answer {i}": rng.choice(list("abcdef"), ROWS) for i in range(8)}
    table = people(rng).assign(**answers)
    rules = policy(Age=None, Disease=None, **{name: {"role": "sensitive"} for name in answers})
    report = anonlib.audit(table, shuffled(table[["Sex", *answers]]), rules)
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


def test_rows_of_the_original_in_its_own_order_fail(judge, rng):
    table = people(rng)
    assert judge(table, banded(table), policy())["picked_out_by"] == "position"
    assert judge(table, banded(table)[::-1], policy())["picked_out_by"] == "position"


def test_rows_sorted_by_their_own_cells_pass(judge, rng):
    """Within a class, the order of the diseases then follows age, and that of a column which was left out."""
    table = people(rng)
    table["Disease"] = np.array(DISEASES)[np.where(rng.random(ROWS) < 0.8, table.Age % 20 // 5, 0)]
    table["Code"] = table.Disease.str.upper()
    release = banded(table).sort_values(["Age", "Sex", "Disease"])
    assert judge(table, release, policy(), "controlled")["reason"] == "classes"


def test_a_rounded_secret_is_still_true(judged, rng):
    table = people(rng).assign(Cost=rng.integers(50_000, size=ROWS))
    release = banded(table).assign(Cost=table.Cost.round(-3))
    assert judged(table, release, policy(Cost={"role": "sensitive"}), "controlled") == ("pass", 0)


def test_a_sample_passes_if_its_rows_fit_many_people_and_fails_if_not(judged, rng):
    table = people(rng).assign(Born=days(rng, 29_000, ROWS))
    assert judged(table, banded(table)[:60], recipient="controlled") == ("pass", 0)
    assert judged(table, table[["Age", "Sex", "Born", "Disease"]][:60], policy(Born=DATE))[0] == "fail"


def test_a_small_synthetic_sample_does_not_fail_for_fitting_rare_people_by_chance(judged, rng):
    table, others = (people(rng, rows).assign(Age=rng.geometric(0.1, rows).clip(max=120)) for rows in (ROWS, 200))
    assert judged(table, others[["Age", "Sex", "Disease"]], recipient="controlled")[0] != "fail"


def test_a_few_who_stand_alone_are_found_by_rank(judged, rng):
    table = people(rng, 2 * ROWS)
    table.loc[:8, "Age"] = range(101, 119, 2)
    release = table[["Sex", "Disease"]].assign(Age=1000 - 3 * table.Age)
    assert judged(table, release, recipient="controlled") == ("fail", 9)


@pytest.mark.parametrize(("epsilon", "reason"), [(1, "privacy"), (4, None)])
def test_noise_is_a_reason_only_under_the_cap(judge, rng, epsilon, reason):
    table, rules = people(rng), policy(**noised(epsilon, "Age", "Sex", "Disease"))
    verdict = judge(table, anonlib.release(table, rules), rules, "controlled")
    assert (verdict["reason"], doubts(verdict)) == (reason, [] if reason else ["epsilon"])


def test_without_the_id_each_of_a_persons_rows_spends_epsilon(judge, rng):
    table, columns = visits(rng, 1000, 4), noised(1, "Age", "Sex", "Disease")
    release = anonlib.release(table, policy(Id=None, **columns))
    assert doubts(judge(table, release, policy(4, **columns), "controlled")) == ["epsilon"]


@pytest.mark.parametrize(("outliers", "status"), [(0, "pass"), (3, "fail")])
def test_a_known_column_without_noise_needs_large_classes(judged, rng, outliers, status):
    table = people(rng)
    table.loc[: outliers - 1, "Age"] = 110
    rules = policy(Age=COLUMNS["Age"] | {"treat": "keep"}, **noised(1, "Sex", "Disease"))
    assert judged(table, anonlib.release(table, rules), rules, "controlled") == (status, outliers)


def test_a_manifest_vouches_only_for_the_cells_that_it_was_written_for(judge, rng):
    table, rules = people(rng), policy(**noised(1, "Age", "Sex", "Disease"))
    release = anonlib.synth(table, rules, epsilon=1)
    assert judge(table, release, rules, "controlled")["reason"] == "privacy"
    release.loc[7, "Age"] += 1
    assert doubts(judge(table, release, rules, "controlled"))[0] == "changed"


def test_a_change_in_the_middle_of_a_large_file_is_noticed(judge, rng, tmp_path, monkeypatch):
    table, rules = people(rng), policy(**noised(1, "Age", "Sex", "Disease"))
    monkeypatch.setattr("anonlib.io.manifest.END_BYTES", 100)  # so that this file counts as large
    made = anonlib.release(table, rules)
    write_table(pa.Table.from_pandas(made), path := tmp_path / "r.csv", anonlib.manifest_of(made))
    assert judge(table, path, rules, "controlled")["reason"] == "privacy"
    content = path.read_text()
    path.write_text(content[:9000] + content[9000:].replace(",F,", ",M,", 1))
    assert doubts(judge(table, path, rules, "controlled"))[0] == "changed"


def test_the_manifest_or_the_key_file_vouches_for_a_pseudonym(judge, rng, tmp_path):
    table, rules = people(rng), policy(Id=PSEUDONYM, Age=None, **KEPT)
    for name in "ab":
        (tmp_path / name).write_text(name * 64)
    release = anonlib.release(table, rules, key_file=tmp_path / "a")
    assert judge(table, release, rules, "controlled")["passed"]
    release.attrs.clear()
    assert judge(table, release, rules, "controlled", keys=Keys.make(tmp_path / "a"))["passed"]
    assert doubts(judge(table, release, rules, "controlled", keys=Keys.make(tmp_path / "b"))) == ["pseudonym"]


@pytest.mark.parametrize(("most_visits", "status"), [(2, "pass"), (6, "fail")])
def test_the_attacker_knows_the_visit_number(judged, rng, most_visits, status):
    table = visits(rng, 1000, [most_visits] + [2] * 999)
    table["Day"] = days(rng, 29_000, len(table))
    rules = policy(6, Age=None, Day=DATE | {"treat": "truncate", "length": 1}, Sex=KEPT["Sex"])
    rules["columns"]["Disease"], rules["release"]["visit_number"] = KEPT["Disease"], "Day"
    table["Disease"] = rng.choice(DISEASES, len(table))
    release = anonlib.release(table, rules)
    assert "visit_number" in release and judged(table, release, rules, "controlled")[0] == status


@pytest.mark.parametrize("options", [{"microaggregate": True}, {"bands": True}, {}])
def test_every_form_of_kanon_earns_its_pass(judge, rng, options):
    table = people(rng).assign(Born=days(rng, 29_000, ROWS))
    rules = policy(Born=DATE)
    for k, reason in ((11, "classes"), (4, None)):
        assert judge(table, anonlib.kanon(table, rules, k, **options), rules, "controlled")["reason"] == reason


def test_a_length_of_stay_gives_back_the_dates_that_it_lies_between(judge, rng):
    start, stay = np.datetime64("2020-01-01") + rng.integers(1500, size=ROWS), rng.integers(1, 400, ROWS)
    table = people(rng).assign(In=start.astype(str), Out=(start + stay).astype(str), Stay=stay)
    rules = policy(Age=None, In=DATE, Out=DATE, Stay={"role": "sensitive", "range": [0, 400]})
    report = anonlib.audit(table, anonlib.kanon(table, rules, 11), rules, recipient="controlled")
    assert report["verdict"]["status"] == "fail" and '"Stay" can be worked out from "In", "Out"' in report["advice"][0]


def test_a_count_that_is_cut_short_is_not_read_as_zero(rng, monkeypatch):
    monkeypatch.setattr("anonlib.attacks.counting.join.CHUNK_PAIRS", 8)
    monkeypatch.setattr(crowds, "MIN_COMPARISONS", 1)
    monkeypatch.setattr(crowds, "COMPARISONS_PER_ROW", 0)
    table = people(rng)
    report = anonlib.audit(table, shuffled(banded(table)), policy(), control=people(rng).assign(Id="C" + table.Id))
    assert (report["verdict"]["people_at_risk"], doubts(report["verdict"])) == (None, ["uncounted"])
    assert "People at risk: Unknown" in report.summary() and not report.passed
