"""`spsv risk` on long and wide tables, beside an earlier SP-SV that searched the whole table for each k."""

import json
import time
from pathlib import Path

import anonlib
from bench.harness import PYTHON, ROOT, SHARED, Bench, Timing

EARLIER = "84c96ff"
DIABETES = SHARED / "data/diabetes130"


def run(bench: Bench) -> None:
    earlier = bench.work / "earlier"
    bench.time("git", "archive", "--prefix=earlier/", "--output", bench.work / "earlier.tar", EARLIER)
    bench.time("tar", "-xf", bench.work / "earlier.tar", "-C", bench.work)
    seconds = {}
    for rows, columns, target in ((200_000, 9, 5), (20_000, 100, 8), (20_000, 300, None)):
        rows, table = bench.scaled(rows), bench.work / "table.csv"
        bench.time(PYTHON, SHARED / "tools/make_wide.py", rows, columns, table)
        policy, work = _draft(bench, earlier, table), f"risk, {rows:,} rows of {columns} columns"
        risk = ("risk", "--policy", policy, table, "--out", bench.work)
        seconds[columns] = _spsv(bench, ROOT, *risk).cpu_seconds
        if target:
            _beside_kanon(bench, work, policy, table)
            bench.compare(f"{work}, CPU", seconds[columns], EARLIER, _spsv(bench, earlier, *risk).cpu_seconds, target)
    growth = seconds[300] / seconds[100]
    bench.report("300 columns, CPU", f"{seconds[300]:.3g} s", f"{growth:.1f} times that of 100", "linear")

    policy = _draft(bench, earlier, DIABETES)
    for call in ("first", "next"):
        start, start_cpu = time.perf_counter(), time.process_time()
        anonlib.risk_counts(DIABETES, policy)
        taken, cpu = time.perf_counter() - start, time.process_time() - start_cpu
        figures = f"{taken:.2f} s; CPU {cpu:.2f} s"
        bench.report(f"risk_counts on the files of diabetes130, {call} call", figures, "", "1 s", taken <= 1)


def _spsv(bench: Bench, checkout: Path, *words: object) -> Timing:
    return bench.time(PYTHON, "-P", "-m", "mr.cli", *words, env={"PYTHONPATH": str(checkout)})


def _draft(bench: Bench, earlier: Path, table: Path) -> Path:
    """The earlier version drafts the policy, so that both can read it."""
    policy = bench.work / "policy.toml"
    policy.write_text(_spsv(bench, earlier, "init", table).stdout)
    return policy


def _beside_kanon(bench: Bench, work: str, policy: Path, table: Path) -> None:
    """The loss that the last report expects for the k within the limit, and the loss of that release."""
    report, release = json.loads((bench.work / "report.json").read_text()), bench.work / "release.csv"
    k = report["k_within_limit"]
    expected = next(choice["ncp"] for choice in report["choices"] if choice["k"] == k)
    _spsv(bench, ROOT, "kanon", "--policy", policy, "-k", k, table, "--output", release)
    manifest = json.loads(release.with_suffix(".manifest.json").read_text())
    bench.report(f"{work}, loss at k = {k}", f"{expected}%", f"kanon: {manifest['check']['ncp']}%")
