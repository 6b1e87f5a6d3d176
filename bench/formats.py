"""`spsv release` on one table in every format, and on tables that strain the reader in other ways."""

import bz2
import gzip
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xlsxwriter

from bench.harness import SHARED, SPSV, Bench, Timing

ROWS = 1_000_000
TEXT_LIMIT = 3.0
SMALL_FILES, ROWS_EACH = 5000, 4
SMALL_FILES_LIMIT = 5.0
_MEASURES = """
version = 1
columns.Id.role = "id"
columns.Cost = {role = "sensitive", range = [0, 100000], step = 10, epsilon = 1}
columns.Born = {role = "quasi", range = [1920-01-01, 2020-12-31], epsilon = 1}
"""

# A name, a function that saves the table to a path, and how many times the first one's time it may take.
Format = tuple[str, Callable[[Path], object], float | None]


def run(bench: Bench) -> None:
    rows = bench.scaled(ROWS)
    policy = (SHARED / "policies/patients.toml").read_text()
    _compare(bench, f"{rows:,} patients", policy, _formats(bench.table("patients", rows)))
    _compare(bench, f"{rows:,} long ids, costs and dates", _MEASURES, _spellings(rows))
    few = bench.scaled(SMALL_FILES * ROWS_EACH)
    _compare(bench, f"{few:,} patients", policy, _small_files(bench.table("patients", few)))


def _compare(bench: Bench, what: str, policy: str, formats: Iterator[Format]) -> None:
    """Each format must give the rows that the first one gives."""
    policy_path, key, table, output = (bench.work / name for name in ("policy.toml", "key", "table", "release.csv"))
    key.write_text("ab" * 32)
    key.chmod(0o600)
    first: tuple[Timing, bytes] | None = None
    for name, save, limit in formats:
        if table.is_dir():
            shutil.rmtree(table)
        table.unlink(missing_ok=True)
        save(table)
        policy_path.write_text(policy + ('\n[input]\nencoding = "cp1252"\n' if "cp1252" in name else ""))
        options = "--policy", policy_path, "--key-file", key, "--release-id", "formats", "--output", output
        timing = bench.time(SPSV, "release", *options, table, repeat=1 if name == "xlsx" else 3)
        first = first or (timing, output.read_bytes())
        if output.read_bytes() != first[1]:
            raise RuntimeError(f"{what}: {name} gave another release than plain CSV.")
        ratio = timing.seconds / first[0].seconds
        target, met = ("", None) if limit is None else (f"at most {limit:g}x CSV", ratio <= limit)
        bench.report(f"release of {what}: {name}", f"{timing.seconds:.2f} s ({ratio:.1f}x CSV)", "", target, met)


def _formats(csv: Path) -> Iterator[Format]:
    data, frame = csv.read_bytes(), pd.read_csv(csv)
    excel = ("Ward report" + ";" * 8 + "\n\n").encode() + data.replace(b",", b";")
    accented = data.decode().replace("Meera", "Zoë")
    yield "CSV", lambda path: path.write_bytes(data), None
    yield "Parquet", frame.to_parquet, 1.0
    yield "ORC", frame.to_orc, None
    texts: dict[str, Callable[[], bytes]] = {
        "title, semicolons, CRLF": lambda: excel.replace(b"\n", b"\r\n"),
        "all cells quoted": lambda: b'"' + data.replace(b",", b'","').replace(b"\n", b'"\n"')[:-1],
        "quoted line breaks": lambda: data.replace(b"Meera", b'"Meera\nRao"'),
        "spaces after commas, upper case": lambda: data.replace(b",", b", ").replace(b"Male", b"MALE"),
        "blank rows throughout": lambda: data.replace(b"\nPId-", b"\n,,,,,,,,\nPId-"),
        "UTF-8 with accents": accented.encode,
        "cp1252": lambda: accented.encode("cp1252"),
        "UTF-16, tabs": lambda: accented.replace(",", "\t").encode("utf-16"),
        "JSON Lines": lambda: frame.to_json(orient="records", lines=True).encode(),
        "gzip": lambda: gzip.compress(data, 6),
        "bz2": lambda: bz2.compress(data),
    }
    for name, content in texts.items():
        yield name, _saving(content()), TEXT_LIMIT
    yield "xlsx", lambda path: _save_workbook(frame, path), None


def _small_files(csv: Path) -> Iterator[Format]:
    frame = pd.read_csv(csv)
    parts = [frame[first : first + ROWS_EACH] for first in range(0, len(frame), ROWS_EACH)]

    def saving(write: Callable[..., object]) -> Callable[[Path], None]:
        def save(folder: Path) -> None:
            folder.mkdir()
            for number, part in enumerate(parts):
                write(part, folder / f"part-{number:05}", index=False)

        return save

    yield "CSV", _saving(csv.read_bytes()), None
    yield f"{len(parts):,} CSV files", saving(pd.DataFrame.to_csv), SMALL_FILES_LIMIT
    yield f"{len(parts):,} Parquet files", saving(pd.DataFrame.to_parquet), None


def _spellings(rows: int) -> Iterator[Format]:
    """Nearly every value is distinct, so that no dictionary helps."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Id": [rng.bytes(18).hex() for _ in range(rows)],
            "Cost": rng.integers(10**7, size=rows) / 100,
            "Born": np.datetime64("1920-01-01") + rng.integers(36_000, size=rows),
        }
    )
    grouped = frame.assign(Cost=frame["Cost"].map("{:,.2f}".format))
    yield "CSV", lambda path: frame.to_csv(path, index=False), None
    yield "Parquet", frame.to_parquet, 1.0
    german = frame.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    yield "1234,5 and 31.01.2020", _saving(german.encode()), TEXT_LIMIT
    yield "1,234.5 and 01/31/2020", _saving(grouped.to_csv(index=False, date_format="%m/%d/%Y").encode()), TEXT_LIMIT


def _saving(content: bytes) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(content)


def _save_workbook(frame: pd.DataFrame, path: Path) -> None:
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, frame.columns)
        for number, row in enumerate(frame.itertuples(index=False), 1):
            sheet.write_row(number, 0, row)
