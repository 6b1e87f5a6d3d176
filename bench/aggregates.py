"""Private aggregates against PipelineDP and OpenDP: speed, error at the same ε and bounds, and the noise itself."""

import json
import tomllib
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import anonlib
from anonlib.privacy import samplers
from anonlib.privacy.keys import Keys
from anonlib.util.arguments import Argument
from bench.harness import ROOT, SHARED, SPSV, Bench

POLICY = SHARED / "policies/patients.toml"
PEERS = ROOT / "bench/peers"
KEYS = ["City", "Disease"]
EPSILON = 1
QUERIES: dict[str, dict[str, Any]] = {
    "sums": {"count": True, "sum": "Age", "mean": "Age"},
    "median": {"median": "Age"},
    "quartiles": {"quantile": "Age=0.25,0.75"},
    "variance": {"variance": "Age"},
    "rate": {"rate": "Gender=Female"},
}
ERROR_RUNS = 20  # of 120 groups each
ORACLE_DRAWS = 100_000
SIGNIFICANCE = 1e-4


def run(bench: Bench) -> None:
    pipelinedp = [bench.peer("pipelinedp", "pipeline-dp==0.3.1"), PEERS / "pipelinedp_aggregate.py", POLICY]
    python = bench.peer("opendp-polars", "opendp[polars]==0.16.0")
    opendp = [python, PEERS / "opendp_aggregate.py", POLICY]
    for figures in QUERIES:
        peers = {"PipelineDP": pipelinedp} | ({} if figures == "variance" else {"OpenDP": opendp})  # it has none
        _speed(bench, figures, peers)
        _error(bench, figures, peers)
    _oracle(bench, python)


def _speed(bench: Bench, figures: str, peers: dict[str, list[Path]]) -> None:
    rows, few = bench.scaled(10_000_000), bench.scaled(1_000_000)
    table, work = bench.table("patients", rows), f"Aggregate {rows:,} rows, {figures}"
    flags = " ".join(str(Argument(name, value)) for name, value in QUERIES[figures].items()).split()
    query = [*flags, "--by", ",".join(KEYS), "--epsilon", EPSILON, table, "--output", bench.work / "aggregate.csv"]
    without_id = bench.work / "without-id.toml"
    without_id.write_text(POLICY.read_text().replace('role = "id"', 'role = "other"'))
    ours, plain = (bench.time(SPSV, "aggregate", "--policy", policy, *query) for policy in (POLICY, without_id))

    # PipelineDP holds every row in memory, and takes minutes over the whole table.
    theirs = bench.time(*peers["PipelineDP"], bench.table("patients", few), EPSILON, 1, figures).seconds * rows / few
    bench.compare(f"{work}, by id", ours.seconds, f"PipelineDP, scaled from {few:,} rows", theirs, 40)
    if "OpenDP" in peers:
        for people, timing, by_id in (("by id", ours, ["id"]), ("a row a person", plain, [])):
            peer = bench.time(*peers["OpenDP"], table, EPSILON, 1, figures, *by_id)
            bench.compare(f"{work}, {people}", timing.seconds, "OpenDP Polars", peer.seconds, 2)


def _error(bench: Bench, figures: str, peers: dict[str, list[Path]]) -> None:
    """Root mean square error over all groups and runs. The groups hold from 16 to 3,364 people."""
    path = bench.table("patients", 30_000)
    table, policy = pd.read_csv(path), tomllib.loads(POLICY.read_text())
    results = pd.concat(
        anonlib.aggregate(table, policy, KEYS, epsilon=EPSILON, **QUERIES[figures]) for _ in range(ERROR_RUNS)
    )
    names, ages = list(results.columns[len(KEYS) :: 3]), table.groupby(KEYS)["Age"]
    truth = pd.DataFrame(
        {"count": ages.size(), "sum_Age": ages.sum(), "mean_Age": ages.mean(), "variance_Age": ages.var(ddof=0)}
        | {"median_Age": ages.median(), "rate_Gender": table["Gender"].eq("Female").groupby(ages.ngroup()).mean().array}
        | {f"quantile_Age_{fraction}": ages.quantile(fraction) for fraction in (0.25, 0.75)}
    )[names]

    def squares(results: pd.DataFrame) -> pd.DataFrame:
        return (results.set_index(KEYS)[names] - truth) ** 2

    def spell(errors: pd.DataFrame) -> str:
        return " / ".join(f"{error**0.5:.3g}" for error in errors.mean())

    ours = squares(results)
    for name, command in peers.items():
        runs = bench.time(*command, path, EPSILON, ERROR_RUNS, figures).stdout.splitlines()
        theirs = squares(pd.DataFrame([row for line in runs for row in json.loads(line)], columns=KEYS + names))
        chance = 2 * (ours.sem() ** 2 + theirs.sem() ** 2) ** 0.5
        met = bool((ours.mean() <= theirs.mean() + chance).all())
        work = f"Aggregate error at ε = {EPSILON}, RMS of {' / '.join(names)}"
        bench.report(work, spell(ours), f"{name}: {spell(theirs)}", "no larger, to 2 standard errors", met)

    both = results.join(truth, on=KEYS, rsuffix="_true")
    shares = [both[f"{name}_true"].between(both[f"{name}_low"], both[f"{name}_high"]).mean() for name in names]
    bench.report(f"Aggregate intervals that cover, {' / '.join(names)}", " / ".join(f"{one:.1%}" for one in shares))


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
