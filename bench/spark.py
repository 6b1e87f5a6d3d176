"""The Python functions on Spark DataFrames: `release` beside Spark SQL, and `aggregate` beside Tumult Analytics.

Each program starts a session on all cores, reads Parquet, and does its work several times. The first run also pays for
loading and compiling the JVM's classes, so it is shown apart, and the median of the others is compared.
"""

import json
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import pyarrow.csv
import pyarrow.parquet

from bench.harness import PYTHON, ROOT, SHARED, Bench

POLICY = SHARED / "policies/patients.toml"
PEERS = ROOT / "bench/peers"
OURS = [PYTHON, PEERS / "spark_spsv.py", POLICY]
KEYS, FIGURES = ["City", "Disease"], ["count", "mean_Age"]
TIMED_RUNS = 4
ERROR_RUNS = 8  # of 120 groups each
ROW_GROUPS = 16

Runs = list[dict[str, Any]]


def run(bench: Bench) -> None:
    rows = bench.scaled(10_000_000)
    table, released = _parquet(bench, rows), bench.work / "released"
    ours = _runs(bench, *OURS, table, TIMED_RUNS, released)
    assert pyarrow.parquet.read_table(released).num_rows == rows
    theirs = _runs(bench, PYTHON, PEERS / "spark_sql_release.py", POLICY, table, TIMED_RUNS, released)
    _compare(bench, f"Spark: `release`, {rows:,} rows", ours, "Spark SQL, with insecure noise", theirs, 2.2)

    tumult = [bench.peer("tumult", "tmlt.analytics==0.21.0"), PEERS / "tumult_aggregate.py", POLICY]
    ours, theirs = (_runs(bench, *program, table, TIMED_RUNS) for program in (OURS, tumult))
    _compare(bench, f"Spark: counts and means by group, {rows:,} rows", ours, "Tumult Analytics", theirs, 3)
    _error(bench, tumult)


def _parquet(bench: Bench, rows: int) -> Path:
    path, table = bench.work / f"patients-{rows}.parquet", pyarrow.csv.read_csv(bench.table("patients", rows))
    pyarrow.parquet.write_table(table, path, row_group_size=-(-rows // ROW_GROUPS))
    return path


def _runs(bench: Bench, *command: object) -> Runs:
    return [json.loads(line) for line in bench.time(*command).stdout.splitlines() if line.startswith("{")]


def _compare(bench: Bench, work: str, ours: Runs, peer: str, theirs: Runs, target: float) -> None:
    def warm(runs: Runs, figure: str) -> float:
        return median(one[figure] for one in runs[1:])

    bench.compare(work, warm(ours, "seconds"), peer, warm(theirs, "seconds"), target)
    bench.compare(f"{work}, CPU time", warm(ours, "cpu_seconds"), peer, warm(theirs, "cpu_seconds"))
    bench.compare(f"{work}, a session's first run", ours[0]["seconds"], peer, theirs[0]["seconds"])


def _error(bench: Bench, tumult: list[Path]) -> None:
    """Root mean square error over all groups and runs. The groups hold from 16 to 3,364 people."""
    table = _parquet(bench, 30_000)
    ages = pd.read_parquet(table).groupby(KEYS)["Age"]
    truth = pd.DataFrame({"count": ages.size(), "mean_Age": ages.mean()})

    def squares(program: list[Path]) -> pd.DataFrame:
        found = [row for one in _runs(bench, *program, table, ERROR_RUNS) for row in one["result"]]
        return (pd.DataFrame(found, columns=KEYS + FIGURES).set_index(KEYS) - truth) ** 2

    def spell(errors: pd.DataFrame) -> str:
        return " / ".join(f"{error**0.5:.3g}" for error in errors.mean())

    ours, theirs = squares(OURS), squares(tumult)
    met = bool((ours.mean() <= theirs.mean() + 2 * (ours.sem() ** 2 + theirs.sem() ** 2) ** 0.5).all())
    work = "Spark: error at ε = 1, RMS of count / mean_Age"
    bench.report(work, spell(ours), f"Tumult Analytics: {spell(theirs)}", "no larger, to 2 standard errors", met)
