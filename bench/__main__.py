"""Run the benchmarks, and print their results as a Markdown table."""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from bench.harness import CACHE, SHARED, Bench

MODULES = (
    *("release", "noise", "formats", "runners", "aggregates", "synth", "synth_health", "histories"),
    *("risk", "kanon", "check", "generators", "audit", "app", "doors", "cluster", "spark"),
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(MODULES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the large tables, for a quick look")
    options = parser.parse_args()
    if not SHARED.is_dir():
        sys.exit("The benchmarks need the public data, policies and peer programs in ../shared.")
    CACHE.mkdir(parents=True, exist_ok=True)
    bench = Bench(CACHE, options.scale)
    print("| Work | SP-SV | Peer | Target | |\n|---|---|---|---|---|", flush=True)
    for name in options.modules or MODULES:
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            bench.work = Path(work)
            import_module(f"bench.{name}").run(bench)


if __name__ == "__main__":
    main()
