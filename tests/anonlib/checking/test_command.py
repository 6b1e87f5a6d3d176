import json
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import anonlib
import anonlib.checking

POLICY = """version = 1
[columns.age]
role = "quasi"
range = [0, 99]
[columns.job]
role = "quasi"
values = ["a", "b", "c"]
[columns.pay]
role = "sensitive"
range = [0, 9]
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "arx.csv").write_text("age;job;pay\n" + "[20, 30[;{a|b};1\n[20, 30[;{a|b};2\n" * 2 + "30;c;1\n" * 3)
    return ["--policy", tmp_path / "policy.toml", tmp_path / "arx.csv"]


def test_json_and_exit_status(spsv, files):
    report = json.loads(spsv("check", "-k", 3, *files).stdout)
    assert (report["k"], report["l"], report["entropy"], report["passed"]) == (3, 1, 0, True)
    assert report == anonlib.check(pd.read_csv(files[2], sep=";"), files[1], k=3)

    failed = spsv("check", "-k", 4, "--l", 2, *files, check=False)
    assert failed.returncode == 1
    assert json.loads(failed.stdout)["passed"] is False
    assert "k is 3, below 4; l is 1, below 2" in failed.stderr


def test_it_loads_neither_the_search_nor_a_heavy_library(files):
    script = "import sys, mr.cli; mr.cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "check", *files, "--original", files[2].with_name("raw.csv")]
    files[2].with_name("raw.csv").write_text("age,job\n" + "20,a\n" * 7)
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()
    assert "anonlib.checking.job" in modules
    assert not {"anonlib.anonymity", "pandas", "scipy", "sklearn"} & set(modules)
    assert not any(
        "anonlib.anonymity" in path.read_text() for path in Path(anonlib.checking.__file__).parent.glob("*.py")
    )


def test_only_the_top_of_kanon_imports_the_checker():
    search = Path(anonlib.__file__).parent / "anonymity"
    importers = [path for path in search.rglob("*.py") if "anonlib.checking" in path.read_text()]
    assert importers == [search / "run.py"]


def test_agrees_with_the_reference_scorer_on_adult(shared):
    scorer = runpy.run_path(str(shared / "tools/score_kanon.py"))
    policy, folder = shared / "policies/adult-kanon.toml", shared / "data/adult-arx"
    original = scorer["read"](folder / "adult.csv")
    release = original.assign(race="*", occupation="*")
    low = (original["age"].astype(int) - 17) // 20 * 20 + 17
    release["age"] = low.astype(str) + ".." + (low + 19).clip(upper=90).astype(str)
    for name in ("workclass", "education", "native-country", "marital-status"):
        tree = pd.read_csv(folder / f"adult_hierarchy_{name}.csv", sep=";", header=None, index_col=0)
        release[name] = original[name].map(tree[1])
    quasi = list(release.columns[:-1])
    release.loc[release.groupby(quasi)["age"].transform("size") < 7, quasi] = "*"
    release = release[::-1][100:]

    report, expected = anonlib.check(release, policy, original=original), scorer["score"](policy, release, original)
    assert report["suppressed"] > 0
    assert {name: report[name] for name in expected} == expected | {"suppressed": expected["suppressed"] - 100}
