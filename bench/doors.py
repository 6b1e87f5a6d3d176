"""Every feature through the job script, `spsv` and Python, on a tiny and a large table of claims."""

import json
import tempfile
from dataclasses import dataclass, field
from typing import Any

from bench import claims
from bench.harness import PYTHON, ROOT, SPSV, Bench

TINY, LARGE = 300, 2_000_000

# The tables are DataFrames beforehand. SP-SV's own imports count, as they do in a process.
PYTHON_DOOR = """
import json, sys, time, pandas
name, paths, policy, keywords = json.loads(sys.argv[1])
tables = [pandas.read_csv(path, dtype={"Postcode": str}) for path in paths]
start = time.perf_counter()
import anonlib
getattr(anonlib, name)(*tables, policy, **keywords)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Feature:
    command: str
    keywords: dict[str, Any] = field(default_factory=dict)  # for Python, and as flags
    script: str | None = None
    reads: tuple[str, ...] = ("claims",)
    writes: str | None = None
    share: float = 1  # of the large table

    @property
    def flags(self) -> list[str]:
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in self.keywords.items()]

    def __str__(self) -> str:
        source = f" of the {self.reads[-1]} table" if self.reads[-1] != "claims" else ""
        return f"`{' '.join([self.command, *self.flags])}`{source}"


FEATURES = (
    Feature("release", script="job", writes="noised"),
    Feature("estimate", {"by": "Plan,Sex", "mean": "Amount"}, reads=("noised",)),
    Feature("aggregate", {"by": "Plan,Diagnosis", "count": True, "mean": "Amount", "epsilon": 1}, "aggregate"),
    Feature(
        "aggregate",
        {"by": "Plan,Sex", "totals": True, "median": "Amount", "rows-per-group": "auto", "epsilon": 1},
        "aggregate",
    ),
    Feature("synth", {"epsilon": 1}, "synth"),
    Feature("risk", script="risk"),
    Feature("kanon", {"k": 10}, "kanon", writes="k-anonymous"),
    Feature("kanon", {"k": 10, "bands": True}, "kanon", share=0.1),
    Feature("kanon", {"k": 10, "l": 5}, "kanon", share=0.1),
    Feature("kanon", {"k": 10, "t": 0.6}, "kanon", share=0.1),
    Feature("kanon", {"k": 10, "method": "paper"}, "kanon", share=0.1),
    Feature("check", script="check"),
    Feature("check", script="check", reads=("k-anonymous",)),
    Feature("audit", reads=("claims", "noised")),
    Feature("audit", reads=("claims", "k-anonymous")),
    Feature("harden", {"max-risk": 0.3}, share=0.1),
)


def run(bench: Bench) -> None:
    policy = claims.write_policy(bench.work / "policy.json")
    bench.report("`explain`", f"spsv {bench.time(SPSV, 'explain', '--policy', policy, repeat=3).seconds:.2f} s")
    for rows in (TINY, bench.scaled(LARGE)):
        init = bench.time(SPSV, "init", _table(bench, "claims", rows))
        bench.report(f"`init`, {rows:,} rows", f"spsv {init}")
        for feature in FEATURES:
            count = max(TINY, round(rows * feature.share))
            bench.report(f"{feature}, {count:,} rows", "; ".join(_doors(bench, feature, str(policy), count)))


def _doors(bench: Bench, feature: Feature, policy: str, rows: int) -> list[str]:
    tables = [_table(bench, name, rows) for name in feature.reads]
    named = ["--original", tables[0], "--release", tables[-1]] if feature.command == "audit" else tables
    arguments = ["--policy", policy, *feature.flags, *named]
    if feature.writes:
        arguments += ["--output", _table(bench, feature.writes, rows)]
    if feature.command in ("audit", "harden", "risk"):
        arguments += ["--out", tempfile.mkdtemp(dir=bench.work)]
    times = [f"spsv {bench.time(SPSV, feature.command, *arguments, verdict=feature.command == 'audit')}"]
    for runner in ("inline", "local") if feature.script else ():
        script = [PYTHON, ROOT / f"mr/{feature.script}.py", "--no-conf", "-r", runner]
        times.append(f"{runner} {bench.time(*script, *arguments).seconds:.2f} s")
    keywords = {name.replace("-", "_"): value for name, value in feature.keywords.items()}
    call = json.dumps([feature.command, tables, policy, keywords])
    return [*times, f"Python {float(bench.time(PYTHON, '-c', PYTHON_DOOR, call).stdout):.2f} s"]


def _table(bench: Bench, name: str, rows: int) -> str:
    path = bench.work / f"{name}-{rows}.csv"
    return str(claims.write_table(path, rows) if name == "claims" and not path.exists() else path)
