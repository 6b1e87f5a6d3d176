"""`spsv risk` on long and wide tables, beside an earlier SP-SV; and its risk in the population beside sdcMicro's."""

import json
import time
from pathlib import Path

import pandas as pd

import anonlib
from bench.harness import EARLIER, PYTHON, ROOT, SHARED, Bench

DIABETES = SHARED / "data/diabetes130"

# Each survey's weight and quasi-identifiers. These have no gaps, which sdcMicro would let match every value.
SURVEYS = {
    "nhanes": ("WTINT2YR", ["SurveyYr", "Gender", "Age", "Race1"]),
    "crashes": ("weight", ["sex", "ageOFocc", "yearacc", "occRole", "seatbelt", "dvcat"]),
}


def run(bench: Bench) -> None:
    for name in SURVEYS:
        beside_sdcmicro(bench, name)
    earlier = bench.earlier()
    seconds = {}
    for rows, columns, target in ((200_000, 9, 5), (20_000, 100, 8), (20_000, 300, None)):
        rows, table = bench.scaled(rows), bench.work / "table.csv"
        bench.time(PYTHON, SHARED / "tools/make_wide.py", rows, columns, table)
        policy, work = _draft(bench, earlier, table), f"risk, {rows:,} rows of {columns} columns"
        risk = ("risk", "--policy", policy, table, "--out", bench.work)
        seconds[columns] = bench.spsv_of(ROOT, *risk).cpu_seconds
        if target:
            _beside_kanon(bench, work, policy, table)
            bench.compare(f"{work}, CPU", seconds[columns], EARLIER, bench.spsv_of(earlier, *risk).cpu_seconds, target)
    growth = seconds[300] / seconds[100]
    bench.report("300 columns, CPU", f"{seconds[300]:.3g} s", f"{growth:.1f} times that of 100", "linear")

    policy = _draft(bench, earlier, DIABETES)
    for call in ("first", "next"):
        start, start_cpu = time.perf_counter(), time.process_time()
        anonlib.risk_counts(DIABETES, policy)
        taken, cpu = time.perf_counter() - start, time.process_time() - start_cpu
        figures = f"{taken:.2f} s; CPU {cpu:.2f} s"
        bench.report(f"risk_counts on the files of diabetes130, {call} call", figures, "", "1 s", taken <= 1)


def beside_sdcmicro(bench: Bench, name: str) -> None:
    (weight, quasi), table, policy = SURVEYS[name], bench.work / "survey.csv", bench.work / "survey.json"
    rows = pd.read_csv(SHARED / f"data/tables/{name}.csv.gz", usecols=[*quasi, weight])
    rows[rows[weight] >= 1].to_csv(table, index=False)  # below 1, sdcMicro's formulas give risks above 100%
    columns = dict.fromkeys(quasi, {"role": "quasi"}) | {weight: {"role": "survey_weight", "range": [0, 10**6]}}
    policy.write_text(json.dumps({"version": 1, "columns": columns}))
    ours, theirs = bench.work / "ours.csv", bench.work / "theirs.csv"
    taken = bench.spsv_of(ROOT, "risk", "--policy", policy, table, "--out", bench.work, "--records", ours)
    expected = json.loads((bench.work / "report.json").read_text())["population"]["expected_reidentifications"]
    rscript = bench.conda_peer("sdcmicro", "r-sdcmicro") / "Rscript"
    peer = bench.time(rscript, ROOT / "bench/peers/sdcmicro_risk.R", table, weight, ",".join(quasi), theirs)
    their_expected, version = peer.stdout.split()

    work, peers = f"{name}, in the population", pd.read_csv(theirs)
    bench.report(f"{work}: re-identifications", f"{expected:.5g}", f"sdcMicro {version}: {float(their_expected):.5g}")
    differences = (pd.read_csv(ours)["population_risk"] / peers["risk"] - 1).abs()
    for classes, chosen in (("1 or 2", peers["size"] <= 2), ("3 or more", peers["size"] > 2)):
        bench.report(
            f"{work}: a person's risk in classes of {classes}", f"within {differences[chosen].max():.2g} of it"
        )
    bench.compare(f"{work}: the whole report, CPU", taken.cpu_seconds, "sdcMicro's risks", peer.cpu_seconds)


def _draft(bench: Bench, earlier: Path, table: Path) -> Path:
    """The earlier version drafts the policy, so that both can read it."""
    policy = bench.work / "policy.toml"
    policy.write_text(bench.spsv_of(earlier, "init", table).stdout)
    return policy


def _beside_kanon(bench: Bench, work: str, policy: Path, table: Path) -> None:
    """The loss that the last report expects for the k within the limit, and the loss of that release."""
    report, release = json.loads((bench.work / "report.json").read_text()), bench.work / "release.csv"
    k = report["k_within_limit"]
    expected = next(choice["ncp"] for choice in report["choices"] if choice["k"] == k)
    bench.spsv_of(ROOT, "kanon", "--policy", policy, "-k", k, table, "--output", release)
    manifest = json.loads(release.with_suffix(".manifest.json").read_text())
    bench.report(f"{work}, loss at k = {k}", f"{expected}%", f"kanon: {manifest['check']['ncp']}%")
