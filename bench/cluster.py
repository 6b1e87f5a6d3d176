"""The jobs on the development cluster: beside the same job in Java, at ten times the size, and on skewed data.

Inputs are on HDFS beforehand, and outputs stay there. Times are those of the whole driver process.
"""

import os
import re
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow.csv
import pyarrow.parquet

from bench.harness import PYTHON, ROOT, SHARED, Bench
from hadoop import cluster, settings
from mr.runtime.sizing import SMALL_RESERVATIONS, Size
from mr.stores.hdfs import HadoopStore
from mr.stores.remote import remote_files

HOME = f"hdfs:///tmp/spsv-bench-{os.getpid()}"
PATIENTS = ["--policy", str(SHARED / "policies/patients.toml")]
RELEASE = ["mr/job.py", *PATIENTS]
AGGREGATE = ["mr/aggregate.py", *PATIENTS, "--by", "City,Disease", "--count", "--mean", "Age", "--epsilon", "1"]
KANON = ["mr/kanon.py", "--policy", str(SHARED / "policies/adult-kanon.toml"), "-k", "10"]
# For both sides of the comparison with Java, chosen so that Java's map output never spills twice.
SAME_SETTINGS = {
    "mapreduce.job.reduces": 2,
    "mapreduce.input.fileinputformat.split.minsize": 390 << 20,
    "mapreduce.task.io.sort.mb": 600,
    "mapreduce.map.sort.spill.percent": 0.95,
    "io.file.buffer.size": 1 << 18,
    **{f"mapreduce.{kind}.memory.mb": 1536 for kind in ("map", "reduce")},
    **{f"mapreduce.{kind}.java.opts": f"-Xmx1100m {SMALL_RESERVATIONS} -XX:+UseSerialGC" for kind in ("map", "reduce")},
}
# For the paper's 4 rows: what SP-SV chooses for a small job, given to both sides.
ONE_CONTAINER = Size.of(1, 1, {}).resources()
CORES = os.cpu_count() or 1


@dataclass(frozen=True)
class Run:
    seconds: float
    task_megabytes: float  # the most that one container's processes held at once

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, largest task {self.task_megabytes:,.0f} MB"


def run(bench: Bench) -> None:
    rows = bench.scaled(10_000_000)
    table = bench.table("patients", rows)
    with _cluster():
        pieces = [_put(table, f"piece-{number}", partial(_other_people, number)) for number in range(10)]
        _beside_java(bench, rows, table)
        _ten_times(bench, rows, pieces, table.stat().st_size)
        _fs("-rm", "-skipTrash", *pieces)
        _many_files(bench, table)
        _skewed(bench, rows, table)
        _kanon(bench)


def _other_people(number: int, text: bytes, _: float) -> bytes:
    return text.replace(b"PId-", b"PI%d-" % number)


def _beside_java(bench: Bench, rows: int, table: Path) -> None:
    jar = bench.work / "native.jar"
    bench.time("javac", "-cp", settings.classpath(cluster.HOME), "-d", bench.work, SHARED / "tools/NativeSpsv.java")
    classes = [word for path in bench.work.glob("*.class") for word in ("-C", bench.work, path.name)]
    bench.time("jar", "cf", jar, *classes)

    def both(source: str, given: Mapping[str, object]) -> tuple[float, float]:
        theirs = _measure(bench, cluster.COMMAND, "jar", jar, "NativeSpsv", *_flags(given), source, f"{HOME}/out")
        return _job(bench, *RELEASE, *_flags(given), source).seconds, theirs.seconds

    four = _put(bench.table("patients", 4), "four")
    for name, given in (("2 reducers", SAME_SETTINGS), ("one container", ONE_CONTAINER)):
        ours, theirs = map(median, zip(*(both(four, given) for _ in range(3)), strict=True))
        ratio = f"{ours:.1f} s ({ours / theirs:.2f}x the time)"
        bench.report(
            f"`mr/job.py -r hadoop`, 4 rows, {name}", ratio, f"Java: {theirs:.1f} s", "1.3x", ours <= 1.3 * theirs
        )

    as_csv = []
    for _ in range(3):
        ours, theirs = both(f"{HOME}/piece-[0-4]", SAME_SETTINGS)
        bench.compare(f"`mr/job.py -r hadoop`, {5 * rows:,} rows", ours, "Java", theirs, 2.2)
        as_csv.append(ours)
    as_parquet = _job(bench, *RELEASE, *_flags(SAME_SETTINGS), _put_parquet(bench, table, 5))
    bench.compare(f"`mr/job.py -r hadoop`, {5 * rows:,} rows of Parquet", as_parquet.seconds, "CSV", median(as_csv), 1)
    _fs("-rm", "-R", "-skipTrash", f"{HOME}/parquet")


def _flags(given: Mapping[str, object]) -> list[str]:
    return [word for name, value in given.items() for word in ("-D", f"{name}={value}")]


def _put_parquet(bench: Bench, table: Path, count: int) -> str:
    """The first `count` pieces, as Arrow writes them by default."""
    (folder := bench.work / "parquet").mkdir()
    for number in range(count):
        text = pyarrow.BufferReader(_other_people(number, table.read_bytes(), 0))
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(text), folder / f"piece-{number}.parquet")
    _fs("-put", str(folder), HOME)
    return f"{HOME}/parquet"


def _ten_times(bench: Bench, rows: int, pieces: Sequence[str], piece_bytes: int) -> None:
    runs = {}
    for name, job in (("aggregate", AGGREGATE), ("release", RELEASE)):
        small, large = runs[name] = _job(bench, *job, pieces[0]), _job(bench, *job, f"{HOME}/piece-*")
        growth = large.seconds / small.seconds
        bench.report(
            f"`{name}` on Hadoop, {10 * rows:,} rows",
            f"{large} ({growth:.1f}x the time)",
            f"{rows:,} rows: {small}",
            "at most 11x; 1 GB",
            growth <= 11 and large.task_megabytes <= 1024,
        )
    shuffled = _last_counter("REDUCE_SHUFFLE_BYTES") / (10 * rows)
    small, large = runs["release"]

    many = [*RELEASE, "-D", "mapreduce.job.reduces=32", pieces[0]]
    folded, apart = _job(bench, *many), _job(bench, *many, "--combine", "task")
    bench.report(f"`release` on Hadoop, {rows:,} rows, 32 reducers", folded, f"with `--combine task`: {apart}")

    per_row = (large.seconds - small.seconds) * CORES / (9 * rows)
    per_task = (folded.seconds - small.seconds) * CORES / (32 - Size.of(piece_bytes, None, {}).reducers)
    bench.report(
        "`release` on Hadoop, unit costs",
        f"{per_row * 1e6:.2f} core-µs and {shuffled:.0f} shuffled bytes a row; {per_task:.1f} core-s to start a task",
    )
    size, seconds = Size.of(piece_bytes * 10**10 // rows, None, {}), per_row * 10**10
    bench.report(
        "`release`, 10 billion rows (an estimate)",
        f"{size.input_bytes // size.split_bytes:,} maps, {size.reducers:,} reducers, {shuffled * 10:,.0f} GB shuffled, "
        f"{seconds / 3600:.1f} core-hours: {seconds / 160 / 60:.1f} min on 10 nodes of 16 cores",
    )


def _many_files(bench: Bench, table: Path) -> None:
    folder, count = bench.work / "parts", max(10, round(2000 * bench.scale))
    folder.mkdir()
    with table.open("rb") as file:
        header = file.readline()
        for number in range(count):
            (folder / f"part-{number:05}").write_bytes(header + file.read(300_000) + file.readline())
    _fs("-put", "-d", "-t", "8", str(folder), HOME)
    start = time.perf_counter()
    found = remote_files(HadoopStore([str(cluster.COMMAND)]), f"{HOME}/parts")
    bench.report(f"The driver lists {len(found):,} files and gets their heads", f"{time.perf_counter() - start:.1f} s")
    _fs("-rm", "-R", "-skipTrash", f"{HOME}/parts")


def _skewed(bench: Bench, rows: int, table: Path) -> None:
    city = re.compile(rb"(?<=ale,)\w+")
    shapes = {
        f"one person with {rows:,} rows": _put(table, "person", lambda text, _: re.sub(rb"PId-\d+", b"PId-0", text)),
        f"90% of {rows:,} rows in one group": _put(
            table, "group", lambda text, done: city.sub(b"Belgaum", text) if done < 0.9 else text
        ),
    }
    by_city = ["City" if word == "City,Disease" else word for word in AGGREGATE]
    for shape, source in shapes.items():
        for name, job in [("aggregate", by_city), *([("release", RELEASE)] if "person" in shape else [])]:
            done = _job(bench, *job, source)
            bench.report(f"`{name}` on Hadoop, {shape}", done, "", "1 GB", done.task_megabytes <= 1024)


def _kanon(bench: Bench) -> None:
    sizes = bench.scaled(1_000_000), bench.scaled(10_000_000)
    small, large = (_job(bench, *KANON, _put(bench.table("adult", rows), f"adult-{rows}")) for rows in sizes)
    growth = large.seconds / small.seconds
    work = f"`kanon` on Hadoop, {sizes[1]:,} rows"
    bench.report(work, f"{large} ({growth:.1f}x the time)", f"{sizes[0]:,} rows: {small}", "at most 12x", growth <= 12)


@contextmanager
def _cluster() -> Iterator[None]:
    was_up = cluster.is_up()
    subprocess.run([PYTHON, "-m", "hadoop.cluster", "up"], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    try:
        yield
    finally:
        _fs("-rm", "-R", "-f", "-skipTrash", HOME)
        if not was_up:
            cluster.down()


def _fs(*arguments: str) -> None:
    subprocess.run([cluster.COMMAND, "fs", *arguments], stdout=subprocess.DEVNULL, check=True)


def _put(table: Path, name: str, change: Callable[[bytes, float], bytes] = lambda text, _: text) -> str:
    """Copy a table to HDFS. `change` gets each chunk of lines, and the share of the file that came before it."""
    _fs("-mkdir", "-p", HOME)
    command = [str(cluster.COMMAND), "fs", "-put", "-", f"{HOME}/{name}"]
    with table.open("rb") as file, subprocess.Popen(command, stdin=subprocess.PIPE) as put:
        assert put.stdin is not None
        while text := file.read(1 << 20) + file.readline():
            put.stdin.write(change(text, (file.tell() - len(text)) / table.stat().st_size))
    if put.returncode:
        raise RuntimeError(f"Could not copy {table} to HDFS.")
    return f"{HOME}/{name}"


def _job(bench: Bench, script: str, *arguments: str) -> Run:
    runner = ["--no-conf", "-r", "hadoop", "--hadoop-bin", cluster.COMMAND, "--output-dir", f"{HOME}/out"]
    return _measure(bench, PYTHON, ROOT / script, *runner, *arguments)


def _measure(bench: Bench, *command: object) -> Run:
    peaks, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            peaks.append(_largest_container())

    time.sleep(6)  # the application master of the job before lingers for 5 s
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds = bench.time(*command).seconds
    finally:
        done.set()
        watcher.join()
    _fs("-rm", "-R", "-skipTrash", f"{HOME}/out")
    return Run(seconds, max(peaks))


def _largest_container() -> float:
    """In MB. Each container is a process group under the NodeManager, with its JVM and its Python."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,pgid=,rss="], capture_output=True, text=True).stdout
    processes = [tuple(map(int, line.split())) for line in listing.splitlines()]
    manager = cluster.pid("nodemanager")
    family = [manager]
    sizes: Counter[int] = Counter()
    for parent in family:
        for process, _, group, kilobytes in (entry for entry in processes if entry[1] == parent):
            family.append(process)
            sizes[group] += kilobytes if group != manager else 0
    return max(sizes.values(), default=0) / 1024


def _last_counter(name: str) -> int:
    applications = cluster.ask("yarn.resourcemanager.webapp.address", "ws/v1/cluster/apps?finalStatus=SUCCEEDED")
    job = max(application["id"] for application in applications["apps"]["app"]).replace("application", "job")
    counters = cluster.ask("mapreduce.jobhistory.webapp.address", f"ws/v1/history/mapreduce/jobs/{job}/counters")
    every = (counter for group in counters["jobCounters"]["counterGroup"] for counter in group["counter"])
    return next(counter["totalCounterValue"] for counter in every if counter["name"] == name)
