"""How long the app's user waits: for a file to open, for a change of role to show, and for the Purpose page."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

from werkzeug.test import Client

from anonlib.app.session import Session
from anonlib.app.site import application
from bench.harness import PYTHON, SHARED, Bench

ORIGIN = "http://127.0.0.1:8000"  # the pages are called directly, so nothing listens there
POLL_SECONDS = 0.3  # as in app.js
TARGET_SECONDS = 1


def run(bench: Bench) -> None:
    rows, wide = bench.scaled(2_000_000), bench.work / "wide.csv"
    bench.time(PYTHON, SHARED / "tools/make_wide.py", 4000, 200, wide)
    visit(bench, "diabetes130", sorted((SHARED / "data/diabetes130").glob("*.csv")), has_target=True)
    visit(bench, f"{rows:,} rows", [bench.table("patients", rows)])
    visit(bench, "4,000 rows of 200 columns", [wide])


def visit(bench: Bench, name: str, paths: list[Path], has_target: bool = False) -> None:
    folder = Path(mkdtemp(dir=bench.work))
    with closing(Session(folder, folder / "studies")) as session:
        client = Client(application(session, "token", 8000, threading.Event()))

        def measure(work: str, page: str, action: Callable[[], object] = str, until: str = 'data-busy=""') -> None:
            """Time `action`, and the wait until the page holds the text `until`. CPU time includes ended tasks."""
            start, start_cpu = time.perf_counter(), sum(os.times()[:4])
            action()
            while until not in client.get(f"/token/{page}", base_url=ORIGIN).text:
                time.sleep(POLL_SECONDS)
            seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[:4]) - start_cpu
            is_held = has_target and "unique" in until
            target, met = (f"{TARGET_SECONDS} s", seconds < TARGET_SECONDS) if is_held else ("", None)
            bench.report(f"app, {name}: {work}", f"{seconds:.2f} s, {cpu_seconds:.2f} s of CPU", "", target, met)

        def change_role() -> None:
            assert session.table is not None
            form = {"role": "other", "key": next(line.key for line in session.table.lines() if line.role == "quasi")}
            client.post("/token/roles", data=form, base_url=ORIGIN, headers={"Origin": ORIGIN})

        measure("opening", "", lambda: session.open(paths))
        measure("the Columns page", "columns")
        measure("a change of role shows in the count", "columns", change_role, until='id="unique"')
        measure("the policy is then drafted anew", "columns")
        measure("the Purpose page", "purpose", until='id="why"')
        measure("its costs then follow", "purpose")
