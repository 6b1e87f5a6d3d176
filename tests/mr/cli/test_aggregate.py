import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
POLICY = """version = 1
columns.id = {role = "id"}
columns.city = {role = "quasi", values = ["A", "B"]}
columns.age = {role = "quasi", range = [0, 100]}
budget = {epsilon = 0.3}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "people.csv").write_text("id,city,age\n1,A,30\n1,B,NaN\n2,A,inf\n3,B,1e999\n")
    return tmp_path


def test_aggregates_are_charged_until_one_would_overspend(spsv, folder):
    def aggregate(table, epsilon, output):
        flags = ["--by", "city", "--mean", "age", "--epsilon", epsilon, "--release-id", "same", "--output", output]
        return spsv("aggregate", "--policy", "policy.toml", *flags, table, check=False, cwd=folder)

    (folder / "bad.csv").write_text("id,city,age\n1,Z,30\n")
    assert aggregate("bad.csv", 0.1, "failed.csv").returncode
    assert "left out 1 row" in aggregate("people.csv", 0.1, "first.csv").stderr
    assert aggregate("people.csv", 0.2, "second.csv").returncode == 0
    refused = aggregate("people.csv", 0.1, "third.csv")
    assert refused.returncode
    assert "overspend" in refused.stderr
    assert not [*folder.glob("*third*"), *folder.glob("*failed*")]

    shown = [line.split() for line in spsv("budget", "--policy", folder / "policy.toml").stdout.splitlines()]
    assert shown[2][1:] == ["0.1", "0", "same", "aggregate:", "mean_age", "by", "city"]
    assert shown[-2:] == [["spent", "0.3", "0"], ["left", "0", "0"]]
    balance = json.loads(spsv("budget", "--policy", folder / "policy.toml", "--json").stdout)
    assert (balance["spent"]["epsilon"], len(balance["charges"])) == (0.3, 2)


def test_budget_says_when_a_policy_has_none(spsv):
    done = spsv("budget", "--policy", EXAMPLES / "aggregate_bands.toml", check=False)
    assert done.returncode
    assert "has no [budget]" in done.stderr


def test_a_header_alone_gives_every_group_without_loading_pandas(folder):
    code = "import sys, mr.cli; sys.exit(mr.cli.main(sys.argv[1:]) or 'pandas' in sys.modules)"
    flags = ["aggregate", "--policy", folder / "policy.toml", "--by", "city", "--count", "--sum", "age"]
    command = [sys.executable, "-c", code, *flags, "--epsilon", "0.1"]
    done = subprocess.run(command, input="id,city,age\n", capture_output=True, encoding="utf-8", check=True)
    assert [line.split(",")[0] for line in done.stdout.splitlines()] == ["city", "A", "B"]


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_the_subclassing_example(tmp_path, runner):
    table = tmp_path / "patients.csv"
    table.write_text("Patient Id,Age,Disease\n1,70,Heart Problem\n2,80,Flu\n3,5,Flu\n3,5,Flu\n4,30,Heart Problem\n")
    command = [sys.executable, EXAMPLES / "aggregate_bands.py", "--policy", EXAMPLES / "aggregate_bands.toml"]
    flags = ["--by", "Band", "--count", "--mean", "Heart", "--epsilon", "1e12", "-r", runner, table]
    done = subprocess.run([*command, *flags], capture_output=True, encoding="utf-8", check=True)
    rows = [(r["Band"], int(r["count"]), float(r["mean_Heart"])) for r in csv.DictReader(done.stdout.splitlines())]
    assert rows == [("child", 1, 0), ("adult", 1, 1), ("senior", 2, 0.5)]


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_whole_statistical_table_is_the_same_on_a_runner(spsv, tmp_path, runner):
    (tmp_path / "policy.toml").write_text(POLICY.replace("budget", "# budget"))
    rows = (f"{row % 700},{'AB'[row % 3 > 0]},{row * 7 % 101}\n" for row in range(4000))
    (tmp_path / "people.csv").write_text("id,city,age\n" + "".join(rows))
    spsv("keygen", "key", cwd=tmp_path)
    flags = "aggregate --policy policy.toml --by city --totals --count --median age --quantile age=0.1 --variance age "
    flags += (
        "--rate city=a -n auto --rows-per-group auto --epsilon 3 --delta 1e-6 --key-file key --release-id 1 people.csv"
    )
    alone, job = (spsv(*flags.split(), *more, cwd=tmp_path) for more in ([], ["-r", runner]))
    assert alone.stdout == job.stdout and "Chose --groups-per-person 2" in job.stderr
    counts = {row["city"]: int(row["count"]) for row in csv.DictReader(job.stdout.splitlines())}
    assert counts["A"] + counts["B"] == counts["*"]


def test_explain_foretells_an_aggregates_intervals_and_spends_nothing(spsv, folder):
    flags = ["--policy", "policy.toml", "--by", "city", "--totals", "--count", "--mean", "age", "--epsilon", "0.3"]
    told = spsv("explain", *flags, "--rows", 4040, cwd=folder).stdout
    (folder / "even.csv").write_text("id,city,age\n" + "".join(f"{n},{'AB'[n % 2]},{n % 101}\n" for n in range(4040)))
    rows = list(csv.DictReader(spsv("aggregate", *flags, "even.csv", cwd=folder).stdout.splitlines()))
    for name in ("count", "mean_age"):
        foretold = map(float, re.search(rf"{name}: (\S+) in a group, and (\S+) in the total", told).groups())
        widths = [(float(row[f"{name}_high"]) - float(row[f"{name}_low"])) / 2 for row in rows[1:]]
        assert list(foretold) == pytest.approx(widths, rel=0.1)
    assert "Give --epsilon" in spsv("explain", *flags[:-2], check=False, cwd=folder).stderr
