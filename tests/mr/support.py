"""A small study to release, and ways to run the job scripts on it."""

import csv
import gzip
import io
import os
import random
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KEY = "5eed" * 16
PLANTED = "Zebulon-Quixote"
HEADER = ["Id", "Name", "Age", "City", "Note"]
CITIES = ["Mysuru", "São Paulo", "Ulm, Donau", 'The "Hague"', "a:b\tc"]
NOTES = ["plain", "tab\there", 'say "hi", twice', "é:ü", "carriage\rreturn"]
POLICY = """
version = 1
[columns.Id]
role = "id"
[columns.Age]
role = "quasi"
range = [0, 99]
epsilon = 1.0
[columns.City]
role = "quasi"
values = ["Mysuru", "São Paulo", "Ulm, Donau", 'The "Hague"', "a:b\\tc"]
epsilon = 2.0
[columns.Note]
role = "other"
treat = "keep"
"""
PLAIN_POLICY = re.sub("epsilon = .*", "", POLICY.partition("[columns.Note]")[0])  # for k-anonymity


def people(count, first=0, seed=0, notes=NOTES[:4]):
    """Rows whose notes are all different, so that a lost or doubled row shows."""
    pick = random.Random(seed)
    return [
        [f"P{n}", f"{PLANTED} {n}", pick.randrange(100), pick.choice(CITIES), f"{pick.choice(notes)} {n}"]
        for n in range(first, first + count)
    ]


def as_csv(rows, header=HEADER, ending="\r\n"):
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows([header, *rows] if header else rows)
    return text.getvalue().encode()


def write_typed(path, rows, without=None):
    """Parquet or ORC, by the path's suffix, in row groups of 1,024 rows."""
    import pyarrow as pa

    columns = {name: cells for name, *cells in zip(HEADER, *rows, strict=True) if name != without}
    return _write_table(path, pa.table(columns), 1024)


def write_large_tables(folder):
    """A Parquet and an ORC file of about 12 MB each. Their first row group holds half of that."""
    import pyarrow as pa

    table = pa.table({name: [os.urandom(300).hex() for _ in range(10_000)] for name in ("a", "b")})
    return [_write_table(folder / f"large.{suffix}", table, 5000) for suffix in ("parquet", "orc")]


def _write_table(path, table, group_rows):
    from pyarrow import orc, parquet

    if path.suffix == ".orc":
        orc.write_table(table, path, batch_size=group_rows, stripe_size=1)
    else:
        parquet.write_table(table, path, row_group_size=group_rows, compression="none")
    return path


def exports(folder):
    """The inputs in a new folder, as other programs write them. They hold the 130 people P0 to P129."""
    import pandas as pd
    import pyreadstat

    def frame(count, first):
        return pd.DataFrame(people(count, first, notes=["plain"]), columns=HEADER)

    for age in range(25):
        (part := folder / "partitioned" / f"Age={age}").mkdir(parents=True)
        (folder / "partitioned" / f"Age={age}_$folder$").touch()
        (part / "part-1.csv.gz").write_bytes(gzip.compress(b""))
        frame(2, 2 * age).drop(columns="Age").to_csv(part / "part-0.csv", index=False)
    for age in (70, 71):  # too few to be gathered
        (part := folder / "few" / f"Age={age}").mkdir(parents=True)
        frame(10, 50 + 10 * (age - 70)).drop(columns="Age").to_csv(part / "part-0.csv", index=False)
    rows = [HEADER, *([*row[:2], "\\N", *row[3:]] for row in people(20, 70, notes=["a,b"]))]
    (folder / "hive.txt").write_text("".join("\x01".join(row) + "\n" for row in rows), encoding="utf-8")
    frame(20, 90).to_orc(folder / "t.orc")
    labels = {"City": dict(enumerate(CITIES))}
    coded = frame(20, 110).assign(City=[n % 5 for n in range(20)], Age=[-9, 40] * 10)
    pyreadstat.write_sav(coded, str(folder / "t.sav"), variable_value_labels=labels, missing_ranges={"Age": [-9]})
    return sorted(folder.iterdir())


def parsed(data):
    return list(csv.reader(io.StringIO(data.decode(), newline="")))


def same_rows(one, other):
    """Whether two CSV texts have the same header and the same rows, in any order."""
    one, other = parsed(one), parsed(other)
    return one[0] == other[0] and sorted(one[1:]) == sorted(other[1:])


@dataclass
class Study:
    folder: Path

    def __post_init__(self):
        self.tmp = self.folder / "tmp"
        self.tmp.mkdir()
        self.policy = self.write("policy.toml", POLICY.encode())
        self.keys = ["--key-file", str(self.write("key", KEY.encode())), "--release-id", "one"]
        self.flags = ["--policy", str(self.policy), *self.keys]

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def start(self, script, *arguments, **options):
        """A job script in a process of its own, with its temporary files in `self.tmp`."""
        command = [sys.executable, ROOT / script, "--no-conf", "--local-tmp-dir", self.tmp, *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder}
        return subprocess.Popen([*map(str, command)], **(streams | options))

    def run(self, script, *arguments, check=True, **options):
        return finish(self.start(script, *arguments, **options), check)

    def spsv(self, *arguments, check=True):
        """`spsv` without a runner, which the jobs must agree with."""
        command = [sys.executable, "-m", "mr.cli", *map(str, arguments)]
        return finish(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE), check)


def finish(process, check=True):
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.terminate()
    assert b"Traceback" not in stderr and b"SP-SV failed" not in stderr, stderr.decode()
    assert process.returncode == 0 or not check, stderr.decode()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr.decode())


def holding(folders, secrets, newer_than=None):
    """The files under `folders` that hold any of `secrets`, or a run's key. `newer_than` is a file."""
    since = newer_than.stat().st_mtime if newer_than else 0
    found = []
    for path in (Path(folder, name) for top in folders for folder, _, names in os.walk(top) for name in names):
        with suppress(FileNotFoundError):  # removed while we looked
            if path.is_file() and not path.is_symlink() and path.stat().st_mtime >= since:
                data = path.read_bytes()
                if any(secret in data for secret in secrets) or re.search(rb"spsv-run-key:[0-9a-f]{64}", data):
                    found.append(path)
    return found
