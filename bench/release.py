"""`spsv release` beside DuckDB, on the usual table and on harder shapes; start-up; the cost of each treatment."""

import json
import tomllib
from pathlib import Path
from typing import Any

from bench.harness import PYTHON, ROOT, SHARED, SPSV, Bench, Timing

POLICY = SHARED / "policies/patients.toml"
DUCKDB = SHARED / "tools/duckdb_release.py"
ID = '"Patient Id"'
# Each shape is a DuckDB select list over the usual table, and the share of its rows.
SHAPES = {
    "36-character ids": (f"* replace (md5({ID}) || '-abc' as {ID})", 0.5),
    "20 rows a person": (f"* replace ('PId-' || hash({ID}) % ($rows // 20) as {ID})", 0.5),
    "quoted free text": ("*, 'Said \"no pain\", sent home' as Note", 0.5),
    "50 columns": ("*, " + ", ".join(f"hash({ID}, {n}) % 1000 as c{n}" for n in range(41)), 0.2),
}
CITIES = tomllib.loads(POLICY.read_text())["columns"]["City"]["values"]
TREATMENTS: dict[str, dict[str, dict[str, Any]]] = {
    "optimal": {"Age": {"range": [0, 99], "epsilon": 1, "mechanism": "optimal"}},
    "keep": {"Job": {"treat": "keep"}},
    "truncate": {"Job": {"treat": "truncate", "length": 3}},
    "slice": {"Job": {"treat": "slice", "group": "work"}, "Specialist": {"treat": "slice", "group": "work"}},
    "generalise": {"City": {"treat": "generalise", "hierarchy": [[city, city[0]] for city in CITIES]}},
    "fuzzy": {"Age": {"treat": "fuzzy", "sets": {"young": [0, 0, 25, 45], "old": [25, 45, 99, 99]}}},
    "pseudonym": {"Patient Id": {"role": "id", "treat": "pseudonym"}},
    "shift": {"Seen": {"treat": "shift"}},
    "noised date": {"Seen": {"range": ["2015-01-01", "2025-12-31"], "epsilon": 1}},
    "personalised": {
        "Marital Status": {"treat": "keep", "values": ["Married", "Unmarried"]},
        "Age": {"range": [0, 99], "epsilon": {"Married": 1, "Unmarried": 2}},
    },
    "rows_per_person": {},
}
RELEASE_SETTINGS: dict[str, dict[str, Any]] = {
    "personalised": {"epsilon_by": "Marital Status"},
    "rows_per_person": {"rows_per_person": 10},
}
PYTHON_DOOR = """
import sys, time, anonlib, pandas
table = pandas.read_csv(sys.argv[1])
start = time.perf_counter()
anonlib.release(table, sys.argv[2])
print(time.perf_counter() - start)
"""


def run(bench: Bench) -> None:
    duckdb = bench.peer("duckdb", "duckdb")
    rows = bench.scaled(10_000_000)
    table = bench.table("patients", rows)

    def release(source: Path, policy: Path = POLICY) -> Timing:
        return bench.time(SPSV, "release", "--policy", policy, source, "--output", bench.work / "ours.csv", repeat=3)

    def beside_duckdb(work: str, source: Path, target: float | None = None) -> Timing:
        ours, theirs = release(source), bench.time(duckdb, DUCKDB, source, bench.work / "theirs.csv", repeat=3)
        bench.compare(f"`spsv release`, {work}", ours.seconds, "DuckDB", theirs.seconds, target)
        return ours

    def reshaped(columns: str, share: float) -> Path:
        path, count = bench.work / "shape.csv", round(rows * share)
        query = f"copy (select {columns} from '{table}' limit $rows) to '{path}'".replace("$rows", str(count))
        bench.time(duckdb, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", query)
        return path

    memory = beside_duckdb(f"{rows:,} rows", table, 2).megabytes
    bench.report("the same: peak memory", f"{memory:,.0f} MB", target="under 1 GB", met=memory < 1000)
    for shape, (columns, share) in SHAPES.items():
        beside_duckdb(f"{round(rows * share):,} rows, {shape}", reshaped(columns, share))
    small = bench.table("patients", bench.scaled(1_000_000))
    beside_duckdb(f"{bench.scaled(1_000_000):,} rows", small)
    seconds = float(bench.time(PYTHON, "-c", PYTHON_DOOR, small, POLICY).stdout)
    bench.report(f"`anonlib.release`, a DataFrame of {bench.scaled(1_000_000):,} rows", f"{seconds:.2f} s")
    seconds = release(ROOT / "examples/patients.csv", ROOT / "examples/patients.toml").seconds
    bench.report("`spsv release`, the paper's 4 rows", f"{seconds:.2f} s", target="under 1 s", met=seconds < 1)

    dated = reshaped(f"*, date '2015-01-01' + (hash({ID}) % 4000)::int as Seen", 0.5)
    plain = release(dated).seconds
    for name in TREATMENTS:
        ratio = release(dated, _treated_policy(bench, name)).seconds / plain
        work = f"{name}, against a plain release of {rows // 2:,} rows"
        bench.report(work, f"{ratio:.2f}x the time", target="at most 2x", met=ratio <= 2)


def _treated_policy(bench: Bench, name: str) -> Path:
    policy = tomllib.loads(POLICY.read_text())
    policy["columns"] |= {column: {"role": "quasi"} | keys for column, keys in TREATMENTS[name].items()}
    policy["release"] = RELEASE_SETTINGS.get(name, {})
    path = bench.work / "policy.json"
    path.write_text(json.dumps(policy))
    return path
