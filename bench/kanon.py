"""k-anonymity beside anjana and Project Lighthouse on Adult, and beside Mondrian on tables of other shapes."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import anonlib
from bench.harness import PYTHON, ROOT, SHARED, SPSV, Bench, Timing
from bench.peers import kanon_mondrian

POLICY = SHARED / "policies/adult-kanon.toml"
ADULT = SHARED / "data/adult-arx/adult.csv"
TARGETS = {2: 1.65, 5: 4.45, 10: 6.9, 25: 10.8, 50: 14.5, 100: 18.5}
ARX = {2: 2.44, 5: 5.75, 10: 8.29, 25: 12.16, 50: 15.81, 100: 19.97}  # 3.9.2, local recoding, fixed age bands
SUDA2 = {
    "age": 76.0,
    "native-country": 47.7,
    "education": 45.3,
    "occupation": 43.1,
    "marital-status": 27.4,
    "workclass": 23.6,
    "race": 17.1,
    "sex": 11.1,
}
PEERS = {"anjana": "anjana==1.2.3", "lighthouse": "project-lighthouse-anonymize==1.0.0"}
CLEARLY = 0.9  # of Mondrian's loss


def run(bench: Bench) -> None:
    _adult(bench)
    _bands_and_risk(bench)
    _wide_bands(bench)
    _tight_t(bench)
    _million(bench)
    for name, table in _other_shapes(bench.scaled(30_000)):
        _beside_mondrian(bench, name, table)


def _adult(bench: Bench) -> None:
    for k, target in TARGETS.items():
        _, ncp = _ours(bench, ADULT, k)
        bench.report(f"Adult, NCP at k={k}", ncp, f"ARX (recorded): {ARX[k]}", f"at most {target}", ncp <= target)
    _, ncp = _ours(bench, ADULT, 10, "--l", 2)
    bench.report("Adult, NCP at k=10, l=2", ncp, "ARX (recorded): 16.45", "at most 11.5", ncp <= 11.5)
    for flag, value in (("--entropy", 0.5), ("--t", 0.2)):
        ours, ncp = _ours(bench, ADULT, 10, flag, value)
        bench.report(f"Adult, NCP at k=10, {flag[2:]}={value}", f"{ncp}, {ours.seconds:.1f} s")
    ours, ncp = _ours(bench, ADULT, 10, repeat=3)
    for peer, speed_up in (("anjana", 3), ("lighthouse", None)):
        theirs, loss = _peer(bench, peer, ADULT)
        bench.compare(f"Adult, k=10 (NCP {ncp})", ours.seconds, f"{peer} (NCP {loss})", theirs.seconds, speed_up)


def _bands_and_risk(bench: Bench) -> None:
    plain, _ = _ours(bench, ADULT, 10, repeat=3)
    ours, ncp = _ours(bench, ADULT, 10, "--bands", repeat=3)
    stars = (pd.read_csv(bench.work / "ours.csv").drop(columns="salary-class") == "*").to_numpy().mean()
    bench.report("Adult, --bands, NCP at k=10", ncp, "ARX (recorded): 30.08", "at most 12.8", ncp <= 12.8)
    bench.report("Adult, --bands, cells starred", f"{stars:.1%}", "", "at most 10%", stars <= 0.1)
    _within(bench, "Adult, --bands", ours, plain, 3)
    _within(bench, "Adult, risk", bench.time(SPSV, "risk", "--policy", POLICY, ADULT, "--out", bench.work), plain, 10)
    columns = json.loads((bench.work / "report.json").read_text())["columns"]
    gap = max(abs(column["contribution"] - SUDA2[column["name"]]) for column in columns)
    bench.report("Adult, SUDA", f"off by {gap:.2f}", "sdcMicro 5.8.1 (recorded)", "at most 0.1", gap <= 0.1)


def _wide_bands(bench: Bench) -> None:
    policy, table, release = (bench.work / name for name in ("wide.toml", "wide.csv", "ours.csv"))
    rows, spsv = bench.scaled(20_000), (PYTHON, "-m", "mr.cli")
    for columns in (12, 30, 100):
        bench.time(PYTHON, SHARED / "tools/make_wide.py", rows, columns, table)
        policy.write_text(bench.time(*spsv, "init", table).stdout)
        command = *spsv, "kanon", "--policy", policy, "-k", 10, table, "--output", release
        plain, banded = bench.time(*command).cpu_seconds, bench.time(*command, "--bands").cpu_seconds
        ncp = json.loads(release.with_suffix(".manifest.json").read_text())["check"]["ncp"]
        figures = f"{banded:.1f} s, NCP {ncp}", f"plain kanon: {plain:.1f} s"
        bench.report(f"--bands, {rows:,} rows of {columns} columns, CPU", *figures, "at most 3x", banded <= 3 * plain)


def _tight_t(bench: Bench) -> None:
    """A continuous cost that rises with age."""
    policy, table, rng = bench.work / "costs.json", bench.work / "costs.csv", np.random.default_rng(0)
    lists = {"sex": list("FM"), "city": list("ABCDEFGH")}
    columns: dict[str, Any] = {name: {"role": "quasi", "values": values} for name, values in lists.items()}
    columns["age"] = {"role": "quasi", "range": [0, 99]}
    columns["cost"] = {"role": "sensitive", "range": [0, 20_000], "step": 0.01}
    policy.write_text(json.dumps({"version": 1, "columns": columns}))
    for rows in map(bench.scaled, (100_000, 1_000_000)):
        age = rng.integers(18, 91, rows)
        cost = (age * 100 + rng.normal(0, 800, rows)).clip(0, 20_000).round(2)
        cells = {name: rng.choice(values, rows) for name, values in lists.items()}
        pd.DataFrame({"age": age, "cost": cost, **cells}).to_csv(table, index=False)
        command = SPSV, "kanon", "--policy", policy, "-k", 10, table, "--output", bench.work / "ours.csv"
        _within(bench, f"{rows:,} costs, t=0.1", bench.time(*command, "--t", 0.1), bench.time(*command), 5)


def _within(bench: Bench, work: str, ours: Timing, plain: Timing, times: int) -> None:
    figures = f"{ours.seconds:.1f} s", f"plain kanon: {plain.seconds:.1f} s"
    bench.report(work, *figures, f"at most {times}x", ours.seconds <= times * plain.seconds)


def _million(bench: Bench) -> None:
    rows = bench.scaled(1_000_000)
    table, work = bench.table("adult", rows), f"kanon, {rows:,} rows, k=10"
    ours, ncp = _ours(bench, table, 10, repeat=3)
    theirs, loss = _peer(bench, "anjana", table)
    bench.report(f"{work}, NCP", ncp, f"anjana: {loss}", "at most 1.6", ncp <= 1.6)
    bench.compare(work, ours.seconds, "anjana", theirs.seconds, 15)
    memory = f"{ours.megabytes:.0f} MB", f"anjana: {theirs.megabytes:.0f} MB"
    bench.report(f"{work}, memory", *memory, "under 500 MB", ours.megabytes < 500)
    job, ncp = _ours(bench, table, 10, "-r", "inline", "--regions", 16)
    bench.report(f"{work}, as a job with 16 or more regions", f"NCP {ncp}, {job}", "", "at most 1.7", ncp <= 1.7)


def _ours(bench: Bench, table: Path, k: int, *flags: object, repeat: int = 1) -> tuple[Timing, float]:
    out = bench.work / "ours.csv"
    timing = bench.time(SPSV, "kanon", "--policy", POLICY, "-k", k, *flags, table, "--output", out, repeat=repeat)
    return timing, _score(bench, out, table, k)


def _peer(bench: Bench, peer: str, table: Path) -> tuple[Timing, float]:
    out, python = bench.work / "theirs.csv", bench.peer(peer, PEERS[peer])
    timing = bench.time(python, ROOT / "bench/peers/kanon_peers.py", peer, POLICY, 10, table, out)
    return timing, _score(bench, out, table, 10)


def _score(bench: Bench, release: Path, table: Path, k: int) -> float:
    score = json.loads(bench.time(PYTHON, SHARED / "tools/score_kanon.py", POLICY, release, table).stdout)
    if score["k"] < k:
        raise AssertionError(f"{release.name} has k = {score['k']}, not {k}")
    return score["ncp"]


def _other_shapes(rows: int) -> Iterator[tuple[str, pd.DataFrame]]:
    adult = pd.read_csv(SHARED / "data/adult/adult.csv", nrows=rows)
    adult = adult[~(adult == "?").any(axis=1)]
    stays = pd.concat(
        pd.read_csv(part, keep_default_na=False, low_memory=False)
        for part in sorted((SHARED / "data/diabetes130").iterdir())
    )
    stays = stays.iloc[:rows, 2:]
    stays = stays.loc[:, stays.nunique() > 1].astype({name: str for name in stays if name.endswith("_id")})
    rng = np.random.default_rng(0)
    skewed = np.exp(rng.normal(size=(rows, 3)) @ (np.eye(3) + 0.4) / 3) * 10_000
    categories = ["sex", "race", "marital-status", "education", "occupation"]
    yield "3 skewed numbers", pd.DataFrame(skewed.astype(int), columns=["a", "b", "c"])
    yield "Adult's 6 numbers", adult.select_dtypes("number")
    yield "3 wide ranges, 5 hierarchies", adult[["age", "fnlwgt", "capital-gain", *categories]]
    yield "15 quasi-identifiers, ranges and sets", stays.iloc[:, :15]
    yield "30 quasi-identifiers, ranges and sets", stays.iloc[:, :30]


def _beside_mondrian(bench: Bench, name: str, table: pd.DataFrame) -> None:
    entries, codes, kinds = zip(*(_column(table[column], "hierarchies" in name) for column in table), strict=True)
    columns = {column: {"role": "quasi", **entry} for column, entry in zip(table, entries, strict=True)}
    start = time.perf_counter()
    ncp = anonlib.kanon(table, {"version": 1, "columns": columns}, 10).attrs["manifest"]["check"]["ncp"]
    seconds = time.perf_counter() - start
    theirs = kanon_mondrian.loss(np.column_stack(codes), kinds, 10)
    work, target = f"{name}, {len(table):,} rows, k=10", f"under {CLEARLY:.0%} of Mondrian's"
    bench.report(work, f"NCP {ncp}, {seconds:.1f} s", f"Mondrian: NCP {theirs:.2f}", target, ncp < CLEARLY * theirs)


def _column(cells: pd.Series, hierarchy: bool) -> tuple[dict[str, Any], np.ndarray, kanon_mondrian.Kind]:
    """A column's entry in the policy, and its codes and kind for Mondrian."""
    if pd.api.types.is_numeric_dtype(cells):
        low, high = int(cells.min()), int(cells.max())
        return {"range": [low, high]}, cells.to_numpy(), float(high - low)
    if not hierarchy:
        codes, values = pd.factorize(cells, sort=True)
        return {"values": list(values)}, codes, len(values)
    paths = pd.read_csv(ADULT.with_name(f"adult_hierarchy_{cells.name}.csv"), sep=";", header=None)
    paths = paths[paths[0].isin(cells)].sort_values(list(paths.columns[::-1]))
    nodes = np.array([pd.factorize(paths[level])[0] for level in paths])
    return {"hierarchy": paths.to_numpy().tolist()}, pd.Index(paths[0]).get_indexer(cells), nodes
