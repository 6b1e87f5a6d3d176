"""Private synthetic tables: error and CPU time beside dpmm's AIM, a study's findings, and wide and long tables."""

import json
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from bench.harness import EARLIER, PYTHON, ROOT, SHARED, SPSV, Bench, Timing

RUNS = 3
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
DISTANCES = {1: (0.020, 0.043), 0.1: (0.085, 0.14), 10: (0.011, 0.029)}  # the targets, by ε
ODDS = "number_inpatient"


def run(bench: Bench) -> None:
    seconds = adult(bench, bench.peer("dpmm", "dpmm==0.1.9"))
    study(bench)
    wide(bench, seconds)
    beside_earlier(bench)
    copies(bench, seconds)
    long(bench)


def adult(bench: Bench, dpmm: Path | None) -> float:
    """Returns our CPU time at ε = 1."""
    (policy, train), timings = _files("adult13"), {}
    for epsilon, (pairs, triples) in DISTANCES.items():
        runs = [(_synth(bench, policy, train, epsilon), _score(bench, "adult13", "income")) for _ in range(RUNS)]
        ours = {key: mean(scores[key] for _, scores in runs) for key in ("tvd2", "tvd3", "trees")}
        timings[epsilon], theirs = sorted((timing for timing, _ in runs), key=_cpu)[RUNS // 2], ""
        if dpmm:
            script = ROOT / "bench/peers/dpmm_aim.py"
            aim = bench.time(dpmm, script, policy, train, epsilon, bench.work / "synthetic.csv", env=ONE_THREAD)
            theirs = f"AIM, capped: {_spelled(_score(bench, 'adult13', 'income'))}"
            work = f"Synthesise Adult at ε = {epsilon}, CPU time"
            bench.compare(work, _cpu(timings[epsilon]), "AIM, capped", _cpu(aim), 20 if epsilon == 1 else None)
        met = ours["tvd2"] <= pairs and ours["tvd3"] <= triples and (epsilon != 1 or ours["trees"] >= 0.9)
        target = f"{pairs}, {triples}" + "; 0.90" * (epsilon == 1)
        bench.report(f"Synthetic Adult at ε = {epsilon}: 2-way, 3-way; AUC", _spelled(ours), theirs, target, met)
    timing = timings[1]
    bench.report("Synthesise Adult at ε = 1", _cost(timing), target="400 MB", met=timing.megabytes < 400)
    return _cpu(timing)


def study(bench: Bench) -> None:
    policy, train = _files("readmission")
    real, runs = _score(bench, "readmission", "readmitted", train), []
    for _ in range(RUNS):
        _synth(bench, policy, train, 1, "--outcome", "readmitted")
        runs.append(_score(bench, "readmission", "readmitted"))
    auc, odds = mean(one["logistic"] for one in runs), mean(one["odds"][ODDS] for one in runs)
    bench.report(
        f"Synthetic readmissions at ε = 1: logistic AUC; odds ratio of {ODDS}",
        f"{auc:.3f}; {odds:.2f}",
        f"the real rows: {real['logistic']:.3f}; {real['odds'][ODDS]:.2f}",
        "0.60; within 0.1",
        auc >= 0.6 and abs(odds - real["odds"][ODDS]) <= 0.1,
    )


def wide(bench: Bench, adult_seconds: float) -> None:
    """Every column but the two ids, with every value that it holds."""
    folder, policy = SHARED / "data/diabetes130", bench.work / "diabetes.json"
    table = pd.concat(pd.read_csv(part, dtype=str, keep_default_na=False) for part in folder.glob("part-*"))
    columns: dict[str, Any] = {"patient_nbr": {"role": "id"}}
    for name, cells in table.drop(columns=["encounter_id", "patient_nbr"]).items():
        is_count = str(name).startswith(("num", "time"))
        domain = {"range": [0, int(cells.astype(int).max())]} if is_count else {"values": sorted(set(cells))}
        columns[str(name)] = {"role": "quasi", **domain}
    policy.write_text(json.dumps({"version": 1, "release": {"rows": "first"}, "columns": columns}))
    timing = _synth(bench, policy, folder, 1)
    ratio, work = _cpu(timing) / adult_seconds, f"Synthesise diabetes130, {len(columns) - 1} columns"
    bench.report(work, f"{_cost(timing)} ({ratio:.1f}x Adult)", target="15x Adult", met=ratio <= 15)


def beside_earlier(bench: Bench) -> None:
    """The earlier version drafts the policies, and their marks are removed, so that both use the same domains."""
    earlier, related, policy = bench.earlier(), bench.work / "related.csv", bench.work / "drafted.toml"
    bench.time(PYTHON, SHARED / "tools/make_wide.py", 4000, 200, related)

    def compare(work: str, policy: Path, table: Path, target: float) -> None:
        words = "synth", "--policy", policy, "--epsilon", 1, table, "--output", bench.work / "synthetic.csv"
        ours, theirs = (_cpu(bench.spsv_of(checkout, *words, env=ONE_THREAD)) for checkout in (ROOT, earlier))
        bench.compare(f"Synthesise {work}, CPU time", ours, EARLIER, theirs, target)

    compare("Adult", *_files("adult13"), target=1 / 1.5)
    for work, table in (("nonvoters", SHARED / "data/tables/nonvoters.csv.gz"), ("200 related columns", related)):
        policy.write_text(bench.spsv_of(earlier, "init", table).stdout.replace("REPLACE = true", ""))
        compare(work, policy, table, target=4)


def copies(bench: Bench, adult_seconds: float) -> None:
    timing = _synth(bench, *_files("adult13"), 1, "--copies", "20")
    ratio = _cpu(timing) / adult_seconds
    bench.report("20 copies of Adult", f"{_cost(timing)} ({ratio:.1f}x one copy)", target="6x", met=ratio <= 6)


def long(bench: Bench) -> None:
    policy, rows = SHARED / "policies/patients.toml", bench.scaled(10_000_000)
    few, many = (_synth(bench, policy, bench.table("patients", size), 1) for size in (rows // 10, rows))
    output = ["--output", bench.work / "release.csv"]
    release = bench.time(SPSV, "release", "--policy", policy, bench.table("patients", rows), *output, env=ONE_THREAD)
    bench.report(
        f"Synthesise {rows:,} patients",
        f"{_cost(many)} ({_cpu(many) / _cpu(release):.1f}x release); a tenth of them: {_cost(few)}",
        f"release: {_cost(release)}",
        "3x release; linear; 1 GB",
        _cpu(many) <= min(3 * _cpu(release), 10 * _cpu(few)) and many.megabytes < 1000,
    )


def _files(name: str) -> tuple[Path, Path]:
    return SHARED / f"policies/{name}.toml", SHARED / f"data/{name}/train.csv.gz"


def _synth(bench: Bench, policy: Path, table: Path, epsilon: float, *flags: str) -> Timing:
    output = ["--output", bench.work / "synthetic.csv"]
    return bench.time(SPSV, "synth", "--policy", policy, "--epsilon", epsilon, *flags, table, *output, env=ONE_THREAD)


def _score(bench: Bench, name: str, outcome: str, table: Path | None = None) -> dict[str, Any]:
    policy, train = _files(name)
    tables = table or bench.work / "synthetic.csv", train, train.with_name("test.csv.gz")
    scored = bench.time(PYTHON, SHARED / "tools/score_synth.py", policy, *tables, outcome, env=ONE_THREAD)
    return json.loads(scored.stdout)


def _cpu(timing: Timing) -> float:
    return timing.cpu_seconds


def _cost(timing: Timing) -> str:
    return f"{timing.cpu_seconds:.2f} s of CPU, {timing.megabytes:,.0f} MB"


def _spelled(scores: dict[str, Any]) -> str:
    return f"{scores['tvd2']:.4f}, {scores['tvd3']:.4f}; {scores['trees']:.3f}"
