"""What every benchmark needs: tables, peers in their own environments, a stopwatch and a results table."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
CACHE = ROOT / ".cache" / "bench"
PYTHON = Path(sys.executable)
SPSV = PYTHON.with_name("spsv")
EARLIER = "84c96ff"  # release 0.2.0
# A child's peak memory starts at its parent's, so a small process starts the command and reports on it.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=figures)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident size of the largest process
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


@dataclass
class Bench:
    work: Path  # scratch, emptied after each module
    scale: float = 1.0
    rows: list[tuple[str, ...]] = field(default_factory=list)
    facts: dict[str, float] = field(default_factory=dict)  # figures that one module measures for a later one

    def scaled(self, rows: int) -> int:
        return max(1000, round(rows * self.scale))

    def table(self, kind: str, rows: int, seed: int = 0) -> Path:
        """A cached `patients` or `adult` table of exactly `rows` rows."""
        path = CACHE / f"{kind}-{rows}-{seed}.csv"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.partial")
            self.time(PYTHON, SHARED / "tools/make_table.py", kind, rows, partial, seed)
            partial.replace(path)
        return path

    def peer(self, name: str, *requirements: str) -> Path:
        """The interpreter of a cached environment with `requirements`; peers pin versions that clash."""
        folder = CACHE / "peers" / name
        done = folder / "requirements.txt"
        if not done.exists() or done.read_text().split() != list(requirements):
            self.time(PYTHON, "-m", "venv", "--clear", folder)
            self.time(folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements)
            done.write_text("\n".join(requirements))
        return folder / "bin/python"

    def conda_peer(self, name: str, package: str) -> Path:
        """The `bin` folder of a cached environment with a package from conda-forge. It needs micromamba."""
        folder = CACHE / "peers" / name
        if not (done := folder / "installed.txt").exists():
            self.time("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", package)
            done.write_text(package)
        return folder / "bin"

    def earlier(self) -> Path:
        """A cached checkout of the commit `EARLIER`."""
        folder, archive = CACHE / "peers" / EARLIER, self.work / "earlier.tar"
        if not folder.exists():
            self.time("git", "archive", f"--prefix={EARLIER}/", "--output", archive, EARLIER)
            self.time("tar", "-xf", archive, "-C", self.work)
            folder.parent.mkdir(exist_ok=True)
            (self.work / EARLIER).rename(folder)
        return folder

    def spsv_of(self, checkout: Path, *words: object, env: dict[str, str] | None = None) -> Timing:
        """Time a command of this checkout's `spsv`, or of the earlier one's."""
        return self.time(PYTHON, "-P", "-m", "mr.cli", *words, env={"PYTHONPATH": str(checkout)} | (env or {}))

    def time(
        self, *command: object, repeat: int = 1, env: dict[str, str] | None = None, verdict: bool = False
    ) -> Timing:
        """Time a whole process, and give the median of `repeat` runs.

        A failure stops the benchmark, but with `verdict` an audit that wrote its report is none.
        """
        runs = sorted(
            (_time([*map(str, command)], env or {}, verdict) for _ in range(repeat)), key=lambda run: run.seconds
        )
        return runs[len(runs) // 2]

    def report(self, work: str, ours: object, peer: object = "", target: str = "", met: bool | None = None) -> None:
        self.rows.append((work, str(ours), str(peer), target, {True: "met", False: "MISSED", None: ""}[met]))
        print("| " + " | ".join(self.rows[-1]) + " |", flush=True)

    def compare(self, work: str, ours: float, peer: str, theirs: float, target: float | None = None) -> None:
        """Report two times in seconds for the same work; `target` is the least speed-up wanted."""
        ratio = theirs / ours
        wanted, met = ("", None) if target is None else (f"{target:g}x", ratio >= target)
        self.report(work, f"{ours:.3g} s ({ratio:,.1f}x)", f"{peer}: {theirs:,.4g} s", wanted, met)


def _time(command: list[str], env: dict[str, str], verdict: bool) -> Timing:
    with tempfile.TemporaryFile() as stdout, tempfile.NamedTemporaryFile("r") as figures:
        launcher = [str(PYTHON), "-S", "-c", LAUNCHER, figures.name, *command]
        done = subprocess.run(launcher, stdout=stdout, stderr=subprocess.PIPE, cwd=ROOT, env=os.environ | env)
        if done.returncode and not (verdict and b"\nReport: " in done.stderr):
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr.decode(errors='replace')[-3000:]}")
        seconds, cpu_seconds, megabytes = map(float, figures.read().split())
        stdout.seek(0)
        return Timing(seconds, cpu_seconds, megabytes, stdout.read(1 << 20).decode(errors="replace"))
