"""The attacks beside anonymeter's, and the whole audit and `harden` beside the training of stock CTGAN."""

import json
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from anonlib.attacks import AttackOptions, Auditor
from anonlib.attacks.auditor import run_attacks
from anonlib.attacks.result import Result
from anonlib.attacks.tables.population import read_population
from anonlib.attacks.tables.published import read_published
from anonlib.attacks.tables.release import read_release
from anonlib.policy import Policy
from bench.harness import ROOT, SHARED, SPSV, Bench

ADULT, ADULT_ARX = SHARED / "data/adult/adult.csv", SHARED / "data/adult-arx/adult.csv"
TARGETS = 2000
SECRET = "income"


def run(bench: Bench) -> None:
    _beside_anonymeter(bench)
    ctgan = bench.facts.get("ctgan_seconds")

    def report(work: str, seconds: float, target: float | None = None) -> None:
        if ctgan and target:
            bench.compare(work, seconds, "stock CTGAN's training", ctgan, target)
        else:
            bench.report(work, f"{seconds:.3g} s")

    noise, kanon = SHARED / "policies/adult-noise.toml", SHARED / "policies/adult-kanon.toml"
    report("Whole audit of Adult, noised", _audit(bench, noise, ADULT, "release"), 10)
    report("Whole audit of Adult, k = 10", _audit(bench, kanon, ADULT_ARX, "kanon", "-k", "10"), 10)
    rows = bench.scaled(1_000_000)
    table = bench.table("patients", rows)
    report(
        f"Whole audit of {rows:,} patients, noised", _audit(bench, SHARED / "policies/patients.toml", table, "release")
    )

    out = bench.work / "hardened"
    seconds = bench.time(SPSV, "harden", "--policy", kanon, "--max-risk", 0.09, ADULT_ARX, "--out", out).seconds
    result = json.loads((out / "report.json").read_text())
    chosen = f"k = {result['search']['settings']['k']}, loss {result['utility']['information_loss']:.1%}"
    report(f"`harden` on Adult at 0.09: passes with {chosen}", seconds, 1)


def _audit(bench: Bench, policy: Path, table: Path, *command: str) -> float:
    release = bench.work / "release.csv"
    bench.time(SPSV, *command, "--policy", policy, table, "--output", release)
    tables = ("--original", table, "--release", release)
    return bench.time(SPSV, "audit", "--policy", policy, *tables, "--out", bench.work / "audit", verdict=True).seconds


def _beside_anonymeter(bench: Bench) -> None:
    """Both know every column but the secret, and neither's time includes imports or reading files."""
    import_module("sklearn.tree")
    python, rng = bench.peer("anonymeter", "anonymeter==1.1.0"), np.random.default_rng(0)
    original, others, control = (pd.read_csv(ADULT).sample(frac=1, random_state=0)[i::3][:10_000] for i in range(3))
    swapped = pd.DataFrame(rng.random(original.shape) < 0.3, original.index, original.columns).assign(**{SECRET: False})
    releases = {
        "half the people copied": pd.concat([original[::2], others[::2]]),
        "a copy with 30% of known cells swapped": original.mask(swapped, others.set_index(original.index)),
    }
    for leak, release in releases.items():
        paths = [bench.work / f"{name}.csv" for name in ("original", "release", "control")]
        for table, path in zip((original, release, control), paths, strict=True):
            table.to_csv(path, index=False)
        driver = ROOT / "bench/peers/anonymeter_attacks.py"
        theirs = json.loads(bench.time(python, driver, *paths, SECRET, TARGETS).stdout)
        start = time.perf_counter()
        ours = _infer_and_link(original, release, control)
        work = f"Inference and linking, {TARGETS:,} targets on Adult, {leak}"
        bench.compare(work, time.perf_counter() - start, "anonymeter", theirs["seconds"], 10)
        for name, result in zip(("inference", "linking"), ours.values(), strict=True):
            found = f"{result.risk:.3f} ({result.low:.2f} to {result.high:.2f})", f"anonymeter: {theirs[name]:.3f}"
            bench.report(f"Risk found by {name} there", *found, "at least as much", result.risk >= theirs[name])


def _infer_and_link(original: pd.DataFrame, release: pd.DataFrame, control: pd.DataFrame) -> dict[str, Result]:
    """The two attacks of an audit, with the training of the attacker's generator."""
    columns = {name: {"role": "sensitive" if name == SECRET else "quasi"} for name in original}
    policy = Policy.load({"version": 1, "columns": columns})
    published = read_published(release, policy)
    auditor = Auditor(
        read_population(policy, original, control, published), AttackOptions(targets=TARGETS), lambda _: None
    )
    return run_attacks(auditor.context(read_release(published, auditor.population)), ("inference", "reidentification"))
