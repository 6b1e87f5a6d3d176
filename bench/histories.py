"""Synthetic histories: error and CPU time beside SDV's HMA and MOSTLY AI's engine, a survival study, and scale."""

import json
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from bench.harness import CACHE, PYTHON, ROOT, SHARED, SPSV, Bench, Timing
from bench.synth import ONE_THREAD, RUNS

TABLES = ("people", "events")
DISTANCES = {"panel": (0.055, 0.060), "liver": (0.050, 0.100)}  # the targets for `across` and `next`
# Each peer's environment, its requirement, its script, and the script's last arguments for each table.
PEERS: dict[str, tuple[str, str, str, dict[str, list[object]]]] = {
    "HMA, no privacy": ("sdv", "sdv==2.0.0", "sdv_hma.py", {"panel": [], "liver": []}),
    "MOSTLY AI, capped": (
        "mostlyai",
        "mostlyai-engine==2.7.3",
        "mostlyai_engine.py",
        {"panel": ["Medium", 6], "liver": ["Small", 15]},
    ),
}
KEPT_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}  # or PyTorch mostly waits for new pages
MOST_ROWS = 1000  # the policies' `rows_per_person`, which tells nothing of the tables
NEWTON_STEPS = 10

Scores = dict[str, float]


def run(bench: Bench) -> None:
    for name in DISTANCES:
        scores, seconds = ours(bench, name)
        for peer in PEERS:
            theirs, their_seconds = of_peer(bench, name, peer)
            is_better = all(scores[key] < theirs[key] for key in ("across", "next"))
            work = f"Histories of {name}: across, next"
            bench.report(work, _spelled(scores), f"{peer}: {_spelled(theirs)}", "less error", is_better)
            bench.compare(f"Histories of {name}, CPU time", seconds, peer, their_seconds, 20)
    study(bench)
    long(bench)


def ours(bench: Bench, name: str) -> tuple[Scores, float]:
    """The mean scores and CPU time at ε = 1. Each column's public domain is the list of its codes."""
    inputs = [bench.work / f"{table}.csv.gz" for table in TABLES]
    for table, path, real in zip(TABLES, inputs, _real(name), strict=True):
        path.write_bytes(real.read_bytes())
        codes = pd.read_csv(path).drop(columns="id")
        domains = {column: f"values = {json.dumps([*map(str, sorted(set(codes[column])))])}" for column in codes}
        _write_policy(bench.work / f"{table}.toml", "id", domains, 1 if table == "people" else MOST_ROWS)
    runs = [(_synth(bench, bench.work, inputs, 1), _score(bench, name, bench.work / "made")) for _ in range(RUNS)]
    scores = {key: mean(one[key] for _, one in runs) for key in ("across", "next")}
    across, following = DISTANCES[name]
    is_met = scores["across"] <= across and scores["next"] <= following
    work = f"Histories of {name} at ε = 1: across, next"
    bench.report(work, _spelled(scores), target=f"{across:.3f}, {following:.3f}", met=is_met)
    return scores, mean(timing.cpu_seconds for timing, _ in runs)


def of_peer(bench: Bench, name: str, peer: str) -> tuple[Scores, float]:
    environment, requirement, script, arguments = PEERS[peer]
    (output := bench.work / f"{environment}-{name}").mkdir()
    command = bench.peer(environment, requirement), ROOT / "bench/peers" / script, *_real(name), output
    timing = bench.time(*command, *arguments[name], env=ONE_THREAD | KEPT_MEMORY)
    return _score(bench, name, output), timing.cpu_seconds


def study(bench: Bench) -> None:
    """From the raw files and the policies that `init` drafts, so all domains are chosen privately."""
    inputs = [SHARED / f"data/nafld/{name}.csv.gz" for name in ("nafld1", "nafld3")]
    bench.time(SPSV, "init", "--linked", "--no-noise", *inputs, "--output", policies := bench.work / "nafld")
    real, runs = hazard_ratios(*map(pd.read_csv, inputs)), []
    for _ in range(RUNS):
        _synth(bench, policies, inputs, 2, "--outcome", "status", "--outcome", "futime")
        runs.append(hazard_ratios(*(pd.read_csv(bench.work / "made" / path.stem) for path in inputs)))
    worst = float(np.abs(np.array(runs) / real - 1).max())
    bench.report(
        "Histories of nafld at ε = 2: hazard ratios of ten years of age, male sex and diabetes",
        f"{_ratios(np.mean(runs, axis=0))}; at worst {worst:.0%} off in one run",
        f"the real rows: {_ratios(real)}",
        "within 20%",
        worst <= 0.2,
    )


def hazard_ratios(people: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    """Cox's model of death, by Newton's method, with Breslow's rule for ties."""
    people = people.assign(diabetes=people["id"].isin(events["id"][events["event"] == "diabetes"]))
    numbers = people[["futime", "status", "age", "male", "diabetes"]].apply(pd.to_numeric, errors="coerce").dropna()
    time, died, *traits = numbers.sort_values("futime", ascending=False).to_numpy(float).T
    x = np.column_stack(traits) / [10, 1, 1]
    last_at_risk = np.searchsorted(-time, -time[died == 1], "right") - 1
    logs = np.zeros(3)
    for _ in range(NEWTON_STEPS):
        risks = np.exp(x @ logs)
        totals = risks.cumsum()[last_at_risk]
        means = (risks[:, None] * x).cumsum(axis=0)[last_at_risk] / totals[:, None]
        squares = np.einsum("n,ni,nj->nij", risks, x, x).cumsum(axis=0)[last_at_risk] / totals[:, None, None]
        logs += np.linalg.solve(squares.sum(axis=0) - means.T @ means, (x[died == 1] - means).sum(axis=0))
    return np.exp(logs)


def long(bench: Bench) -> None:
    """The tables of `examples/make_histories.py`. `release` gives each visit a pseudonym and noise in each column."""
    patients = bench.scaled(1_000_000)
    inputs = [(folder := CACHE / f"histories-{patients}") / name for name in ("patients.csv", "visits.csv")]
    if not (done := folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        bench.time("env", "-C", folder, PYTHON, ROOT / "examples/make_histories.py", patients, 10)
        done.touch()
    days, diseases = 'range = ["2022-01-01", "2029-12-31"]', ["Asthma", "Flu", "Migraine", "Diabetes", "Heart Problem"]
    of_patients = {"Age": "range = [0, 99]", "Gender": 'values = ["Female", "Male"]'}
    of_visits = {"Admitted": days, "Discharged": days, "Disease": f"values = {json.dumps(diseases)}"}
    _write_policy(bench.work / "patients.toml", "Patient Id", of_patients, 1)
    _write_policy(policy := bench.work / "visits.toml", "Patient Id", of_visits, MOST_ROWS)
    output = ["--output", bench.work / "release.csv"]
    release = bench.time(SPSV, "release", "--policy", policy, inputs[1], *output, env=ONE_THREAD)
    timing = _synth(bench, bench.work, inputs, 1)
    ratio = timing.cpu_seconds / release.cpu_seconds
    bench.report(
        f"Histories of {patients:,} patients with {10 * patients:,} visits",
        f"{timing.cpu_seconds:.1f} s of CPU ({ratio:.1f}x release), {timing.megabytes:,.0f} MB",
        f"release of the visits: {release.cpu_seconds:.1f} s of CPU",
        "5x release; 1.5 GB",
        ratio <= 5 and timing.megabytes < 1500,
    )


def _real(name: str) -> list[Path]:
    return [SHARED / f"data/histories/{name}-{table}.csv.gz" for table in TABLES]


def _write_policy(path: Path, person: str, domains: dict[str, str], most_rows: int) -> None:
    lines = ["version = 1", "[release]", f"rows_per_person = {most_rows}", f'[columns."{person}"]', 'role = "id"']
    lines += [f'[columns."{name}"]\nrole = "quasi"\n{domain}\nepsilon = 1' for name, domain in domains.items()]
    path.write_text("\n".join(lines))


def _synth(bench: Bench, policies: Path, inputs: list[Path], epsilon: float, *flags: str) -> Timing:
    options = ["--policy", policies, "--epsilon", epsilon, "--output", bench.work / "made", *flags]
    return bench.time(SPSV, "synth", "--linked", *options, *inputs, env=ONE_THREAD)


def _score(bench: Bench, name: str, folder: Path) -> Any:
    made = (folder / f"{table}.csv" for table in TABLES)
    return json.loads(bench.time(PYTHON, SHARED / "tools/score_linked.py", *_real(name), *made).stdout)["synthetic"]


def _spelled(scores: Scores) -> str:
    return f"{scores['across']:.4f}, {scores['next']:.4f}"


def _ratios(ratios: np.ndarray) -> str:
    return ", ".join(f"{ratio:.2f}" for ratio in ratios)
