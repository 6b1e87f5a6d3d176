"""Private aggregates against PipelineDP and OpenDP: speed, error at the same ε and bounds, and the noise itself."""

import json
import tomllib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import anonlib
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from bench.harness import PYTHON, ROOT, SHARED, SPSV, Bench

POLICY = SHARED / "policies/patients.toml"
PEERS = ROOT / "bench/peers"
KEYS = ["City", "Disease"]
FIGURES = ["count", "sum_Age", "mean_Age"]
EPSILON = 1
QUERY = ["--by", ",".join(KEYS), "--count", "--sum", "Age", "--mean", "Age", "--epsilon", EPSILON]
ERROR_RUNS = 20  # of 120 groups each
ORACLE_DRAWS = 100_000
SIGNIFICANCE = 1e-4


def run(bench: Bench) -> None:
    pipelinedp = [bench.peer("pipelinedp", "pipeline-dp==0.3.1"), PEERS / "pipelinedp_aggregate.py", POLICY]
    python = bench.peer("opendp-polars", "opendp[polars]==0.16.0")
    opendp = [python, PEERS / "opendp_aggregate.py", POLICY]
    _speed(bench, pipelinedp, opendp)
    _error(bench, {"PipelineDP": pipelinedp, "OpenDP": opendp})
    _oracle(bench, python)


def _speed(bench: Bench, pipelinedp: list[Path], opendp: list[Path]) -> None:
    rows, few = bench.scaled(10_000_000), bench.scaled(1_000_000)
    table, output = bench.table("patients", rows), bench.work / "aggregate.csv"
    without_id = bench.work / "without-id.toml"
    without_id.write_text(POLICY.read_text().replace('role = "id"', 'role = "other"'))
    ours, plain = (
        bench.time(SPSV, "aggregate", "--policy", policy, *QUERY, table, "--output", output, repeat=3)
        for policy in (POLICY, without_id)
    )

    # PipelineDP holds every row in memory, and takes minutes over the whole table.
    theirs = few / bench.time(*pipelinedp, bench.table("patients", few), EPSILON, 1).seconds
    ratio = rows / ours.seconds / theirs
    bench.report(
        f"Aggregate {rows:,} rows, bounded by id",
        f"{rows / ours.seconds:,.0f} rows/s ({ratio:,.0f}x); {ours}",
        f"PipelineDP: {theirs:,.0f} rows/s, on {few:,} rows",
        "40x",
        ratio >= 40,
    )
    for work, timing, flags in (("bounded by id", ours, ["id"]), ("a row a person", plain, [])):
        peer = bench.time(*opendp, table, EPSILON, 1, *flags)
        bench.compare(f"Aggregate {rows:,} rows, {work}", timing.seconds, "OpenDP Polars", peer.seconds, 2)
    script = bench.time(PYTHON, ROOT / "mr/aggregate.py", "--policy", POLICY, *QUERY, table, "--output", output)
    bench.report(f"Aggregate {rows:,} rows, job script, inline", script)


def _error(bench: Bench, peers: dict[str, list[Path]]) -> None:
    """Root mean square error over all groups and runs. The noise does not depend on the number of rows."""
    path = bench.table("patients", 30_000)
    table = pd.read_csv(path)
    truth = table.groupby(KEYS)["Age"].agg(["count", "sum", "mean"]).set_axis(FIGURES, axis=1)
    policy = tomllib.loads(POLICY.read_text())

    def error(results: pd.DataFrame) -> pd.Series:
        return ((results.set_index(KEYS)[FIGURES] - truth) ** 2).mean() ** 0.5

    def spell(errors: pd.Series) -> str:
        return " / ".join(f"{errors[figure]:.3g}" for figure in FIGURES)

    results = pd.concat(
        anonlib.aggregate(table, policy, KEYS, count=True, sum="Age", mean="Age", epsilon=EPSILON)
        for _ in range(ERROR_RUNS)
    )
    ours = error(results)
    for name, command in peers.items():
        runs = bench.time(*command, path, EPSILON, ERROR_RUNS).stdout.splitlines()
        theirs = error(pd.DataFrame([row for line in runs for row in json.loads(line)], columns=KEYS + FIGURES))
        work = f"Aggregate error at ε = {EPSILON}, RMS of count / sum / mean"
        bench.report(work, spell(ours), f"{name}: {spell(theirs)}", "no larger", bool((ours <= theirs).all()))

    both = results.join(truth, on=KEYS, rsuffix="_true")
    shares = [both[f"{name}_true"].between(both[f"{name}_low"], both[f"{name}_high"]).mean() for name in FIGURES]
    bench.report("Aggregate intervals that cover, count / sum / mean", " / ".join(f"{share:.1%}" for share in shares))


def _oracle(bench: Bench, opendp: Path) -> None:
    """OpenDP's draws must pass for ours at the same scale, and must not at a scale 10% off."""
    for scale in (Fraction(1, 2), Fraction(10, 3), Fraction(1000)):
        printed = bench.time(opendp, PEERS / "opendp_laplace.py", float(scale), ORACLE_DRAWS).stdout
        theirs = np.array(json.loads(printed))
        same, other = (_p_value(theirs, ours) for ours in (scale, scale * Fraction(11, 10)))
        bench.report(
            f"Aggregate noise against OpenDP's, scale {float(scale):.3g}",
            f"chi-squared p = {same:.2g}; {other:.0e} with the scale 10% off",
            target="same distribution",
            met=other < SIGNIFICANCE < same,
        )


def _p_value(theirs: np.ndarray, scale: Fraction) -> float:
    ours = samplers.discrete_laplace(samplers.Stream(Keys.make().prf("oracle")), scale, len(theirs))
    edges = np.unique(np.quantile(np.concatenate([ours, theirs]), np.linspace(0.005, 0.995, 40), method="lower"))
    counts = [np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1) for draws in (ours, theirs)]
    return float(stats.chi2_contingency(counts).pvalue)
