"""The noise step beside python-dp; what is left of Adult after the noise; `estimate` beside its release."""

import statistics
import time
import tomllib
from typing import Any

import numpy as np
import pandas as pd

import anonlib
from anonlib.policy import Policy
from anonlib.policy.domain import code_type
from anonlib.privacy.keys import Keys
from anonlib.records.noise import Noised
from bench.harness import ROOT, SHARED, SPSV, Bench

PATIENTS = SHARED / "policies/patients.toml"
ADULT_COLUMNS = ("age", "occupation", "education", "marital-status", "race")
RELEASES = 10
QUERIES = ("--by City,Disease", "--by Age,Gender", "--by City --mean Age")


def run(bench: Bench) -> None:
    _noise_step(bench)
    _adult(bench)
    _estimate(bench)


def _noise_step(bench: Bench) -> None:
    """CPU time on one core, from digests and true codes to released codes: the AES draws are included."""
    values, sample = bench.scaled(10_000_000), bench.scaled(1_000_000)
    peer = bench.time(bench.peer("python-dp", "python-dp"), ROOT / "bench/peers/python_dp_laplace.py", sample)
    theirs = sample / float(peer.stdout)
    rng = np.random.default_rng(0)
    digests = rng.integers(0, 2**64, (values, 2), np.uint64)
    for mechanism, size in (("laplace", 100), ("optimal", 100), ("laplace", 1_000_000)):
        settings = {"role": "quasi", "range": [0, size - 1], "epsilon": 1, "mechanism": mechanism}
        field = Noised(Policy.load({"version": 1, "columns": {"x": settings}}).columns[0], Keys.make())
        codes, seconds = rng.integers(0, size, values, code_type(field.domain)), []
        for _ in range(3):
            start = time.process_time()
            field.noise(digests, codes)
            seconds.append(time.process_time() - start)
        ours = values / statistics.median(seconds)
        bench.report(
            f"The noise step, `{mechanism}` on a range of {size:,}",
            f"{ours / 1e6:,.0f} million values a second ({ours / theirs:,.0f}x)",
            f"python-dp: {theirs / 1e6:.2f} million",
            "100x",
            ours >= 100 * theirs,
        )


def _adult(bench: Bench) -> None:
    adult = pd.read_csv(SHARED / "data/adult/adult.csv", keep_default_na=False)
    policy = tomllib.loads((SHARED / "policies/adult-noise.toml").read_text())
    paper, laplace, _ = _distances(adult, policy)
    for column in policy["columns"].values():
        column["mechanism"] = "optimal"
    _, optimal, covered = _distances(adult, policy)
    for name, raw, recovered, best in zip(ADULT_COLUMNS, paper, laplace, optimal, strict=True):
        ours = f"`optimal` {best:.3f}; `laplace` {recovered:.3f}"
        bench.report(f"Adult, ε = 2: estimated {name}, distance from the truth", ours, f"as released: {raw:.2f}")
    mean = float(optimal.mean())
    bench.report(
        f"Adult, ε = 2: mean of the five, over {RELEASES} releases",
        f"{mean:.3f}; {covered:.1%} of intervals hold the truth",
        f"the paper's release: {paper.mean():.2f}",
        "0.03",
        mean <= 0.03,
    )


def _distances(adult: pd.DataFrame, policy: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
    """Each column's total variation distance as released and as estimated, and the intervals' coverage."""
    released, estimated = np.zeros((2, len(ADULT_COLUMNS)))
    covered: list[bool] = []
    for _ in range(RELEASES):
        release = anonlib.release(adult, policy)
        for place, name in enumerate(ADULT_COLUMNS):
            found = anonlib.estimate(release, by=name).set_index(name)
            truth, raw = (table[name].value_counts().reindex(found.index, fill_value=0) for table in (adult, release))
            released[place] += (raw - truth).abs().sum()
            estimated[place] += (found["count"] - truth).abs().sum()
            covered.extend(truth.between(found["count_low"], found["count_high"]))
    scale = 2 * len(adult) * RELEASES
    return released / scale, estimated / scale, statistics.fmean(covered)


def _estimate(bench: Bench) -> None:
    rows, output = bench.scaled(10_000_000), bench.work / "release.csv"
    table = bench.table("patients", rows)
    release = bench.time(SPSV, "release", "--policy", PATIENTS, table, "--output", output, repeat=3)
    for query in QUERIES:
        estimate = bench.time(SPSV, "estimate", output, *query.split(), repeat=3)
        bench.compare(f"`spsv estimate {query}`, {rows:,} rows", estimate.seconds, "its release", release.seconds, 1)
