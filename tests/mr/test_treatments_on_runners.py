"""Every treatment gives the rows of `spsv` as a job with several splits and reducers."""

import pytest

from tests.mr.support import Study, as_csv, same_rows

COLUMNS = """
[columns]
Id = { role = "id", treat = "pseudonym" }
Level = { role = "other", values = ["strict", "open"], treat = "keep" }
Seen = { role = "quasi", treat = "shift" }
Zip = { role = "quasi", treat = "truncate", length = 3 }
Town = { role = "quasi", treat = "generalise", hierarchy = [["Ulm", "DE"], ["Pau", "FR"]] }
Pay = { role = "sensitive", treat = "fuzzy", sets = { low = [0, 0, 60], high = [0, 60, 60] } }
"""
POLICIES = {
    "slice": COLUMNS + 'Age = { role = "quasi", treat = "slice" }',
    "visits": "[release]\nrows_per_person = 2" + COLUMNS + 'Age = { role = "quasi", range = [0, 99], epsilon = 1 }',
    "levels": '[release]\nepsilon_by = "Level"'
    + COLUMNS
    + 'Age = { role = "quasi", range = [0, 99], epsilon = { strict = 1, open = 3 } }',
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_rows_are_those_of_spsv(tmp_path, name):
    study = Study(tmp_path)
    study.write("policy.toml", f"version = 1\n{POLICIES[name]}".encode())
    header = ["Id", "Level", "Seen", "Zip", "Town", "Pay", "Age"]
    levels, towns = ["strict", "open", ""], ["Ulm", "Pau"]
    rows = [
        [n % 95_000, levels[n % 3], f"2020-01-{1 + n % 28:02}", f"{n:06}", towns[n % 2], n % 61, n % 100]
        for n in range(200_000)
    ]
    table = study.write("t.csv", as_csv(rows, header))
    expected = study.spsv("release", *study.flags, table).stdout
    tasks = ["-D", "mapreduce.job.maps=3", "-D", "mapreduce.job.reduces=3"]
    assert expected.count(b"\n") == 1 + (190_000 if name == "visits" else 95_000)
    assert same_rows(study.run("mr/job.py", "-r", "inline", *tasks, *study.flags, table).stdout, expected)


@pytest.mark.parametrize(
    ("command", "script", "flags"),
    [("release", "job", []), ("aggregate", "aggregate", ["--epsilon", "1", "--by", "Town", "--sum", "Pay"])],
)
def test_privately_chosen_domains_are_those_of_spsv(tmp_path, command, script, flags):
    study, mark = Study(tmp_path), "epsilon = 1, REPLACE = true"
    columns = f'Town = {{ role = "quasi", values = ["a"], {mark} }}\nPay = {{ role = "quasi", range = [0, 1], {mark} }}'
    study.write("policy.toml", f'version = 1\nrelease.rows = "random"\n[columns]\nId.role = "id"\n{columns}'.encode())
    rows = [[n % 70_000, ["Ulm", "Pau", f"Rare {n}"][n % 3], n % 61] for n in range(140_000)]
    table = study.write("t.csv", as_csv(rows, ["Id", "Town", "Pay"]))
    expected = study.spsv(command, *study.flags, *flags, table).stdout
    tasks = ["-D", "mapreduce.job.maps=3", "-D", "mapreduce.job.reduces=3"]
    assert b"Ulm" in expected and b"Other" in expected and b"Rare" not in expected
    assert same_rows(study.run(f"mr/{script}.py", "-r", "inline", *tasks, *study.flags, *flags, table).stdout, expected)
