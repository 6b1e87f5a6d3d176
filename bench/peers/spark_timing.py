"""What the programs of the Spark benchmark share: one kind of session, and a stopwatch. It needs only pyspark."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pyspark.sql import SparkSession


def session(**settings: str) -> SparkSession:
    """Spark's defaults on all cores of this machine, but with more memory, and on loopback."""
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "4g")
    for name, value in ({"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"} | settings).items():
        builder = builder.config(name, value)
    return builder.getOrCreate()


def repeat(work: Callable[[], object], runs: int) -> None:
    """Print a line of JSON for each run, with its time and what it returned."""
    for _ in range(runs):
        start, cpu_start = time.perf_counter(), _cpu_seconds()
        result = work()
        seconds, cpu_seconds = time.perf_counter() - start, _cpu_seconds() - cpu_start
        print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "result": result}), flush=True)


def _cpu_seconds() -> float:
    """Of this process and all below it: the JVM and its Python workers, alive or ended."""
    parents, ticks = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields, process = path.read_text().rpartition(")")[2].split(), int(path.parent.name)
            parents[process], ticks[process] = int(fields[1]), sum(map(int, fields[11:15]))
    family = [os.getpid()]
    for process in family:
        family += [child for child, parent in parents.items() if parent == process]
    return sum(ticks[process] for process in family) / os.sysconf("SC_CLK_TCK")
