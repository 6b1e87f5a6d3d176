"""`spsv check` beside pycanon, which must agree on k and distinct l. Both also measure entropy and t."""

import json
import timeit
import tomllib
from pathlib import Path

from anonlib.checking.run import check
from bench.harness import ROOT, SHARED, SPSV, Bench, Timing

POLICY = SHARED / "policies/adult-kanon.toml"
ADULT = SHARED / "data/adult-arx/adult.csv"


def run(bench: Bench) -> None:
    pycanon = bench.peer("pycanon", "pycanon==1.3.6")
    raw, release = bench.work / "adult.csv", bench.work / "release.csv"
    lines = ADULT.read_text().replace(";", ",").splitlines(keepends=True)
    raw.write_text("".join(lines[: 1 + bench.scaled(len(lines) - 1)]))
    bench.time(SPSV, "kanon", "--policy", POLICY, "-k", 10, "--l", 2, raw, "--output", release)

    _beside_pycanon(bench, pycanon, "check, Adult as it is", raw)
    _beside_pycanon(bench, pycanon, "check, Adult at k=10, l=2", release)
    for rows in (bench.scaled(1_000_000), bench.scaled(10_000_000)):
        bench.report(f"check, {rows:,} rows", _check(bench, bench.table("adult", rows)))


def _check(bench: Bench, table: Path) -> Timing:
    return bench.time(SPSV, "check", "--policy", POLICY, table, repeat=3)


def _beside_pycanon(bench: Bench, pycanon: Path, work: str, table: Path) -> None:
    columns = tomllib.loads(POLICY.read_text())["columns"]
    names = [",".join(name for name in columns if columns[name]["role"] == role) for role in ("quasi", "sensitive")]
    ours, theirs = _check(bench, table), bench.time(pycanon, ROOT / "bench/peers/pycanon_check.py", table, *names)
    found, expected = json.loads(ours.stdout), json.loads(theirs.stdout)
    for name in ("k", "l"):  # pycanon takes the suppressed rows for a class like any other
        least = min(figures[name] for figures in (found, found["suppressed_class"]) if figures)
        if least != expected[name]:
            raise AssertionError(f"{work}: {name} is {least} here and {expected[name]} by pycanon")
    bench.compare(f"{work}, whole process (k and l agree)", ours.seconds, "pycanon", theirs.seconds, 50)
    seconds = sorted(timeit.repeat(lambda: check(table, POLICY), number=1, repeat=3))[1]
    bench.compare(f"{work}, from Python, imports aside", seconds, "pycanon", expected["seconds"], 50)
