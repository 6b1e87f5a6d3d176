"""Every command that reads a table, from `init` on, gives the same result from every format as from CSV."""

import json
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pyreadstat
import pytest

from anonlib.app.choices import Choices
from anonlib.app.reading import read
from mr import cli

PEOPLE = 1200
KEYS = "--key-file key --release-id same"
LENIENT = "--targets 100 --max-risk 0.9"  # a quick audit that passes
# Each command, with T for the table, and the files that hold its result.
COMMANDS = {
    "init T --epsilon 600 --output noise.toml": ["noise.toml"],
    "init T --no-noise --only AGE,SEX,ADMITTED,DISEASE --output plain.toml": ["plain.toml"],
    "risk --policy plain.toml T --out risk --records people.csv": ["risk/report.json", "people.csv"],
    f"release --policy noise.toml {KEYS} T --output noised.csv": ["noised.csv"],
    "estimate noised.csv --by SEX --mean AGE --original T --plot plot.svg --output estimate.csv": ["estimate.csv"],
    f"aggregate --policy noise.toml {KEYS} --epsilon 100 --by SEX --mean COST T --output means.csv": ["means.csv"],
    f"synth --policy noise.toml {KEYS} --epsilon 100 T --output synthetic.csv": ["synthetic.csv"],
    f"kanon --policy plain.toml {KEYS} -k 11 T --output classes.csv": ["classes.csv"],
    "check --policy plain.toml --raw T": [],
    "check --policy plain.toml --original T classes.csv": [],
    f"audit --policy plain.toml --original T --release classes.csv {LENIENT} --out audit": ["audit/report.json"],
    f"harden --policy plain.toml --key-file key T {LENIENT} --out hard": ["hard/release.csv"],
}


def table():
    """Text, whole numbers, decimals and dates, some with gaps. SPSS portable files need short names in capitals."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "ID": np.arange(PEOPLE) + 100_000,
            "AGE": rng.integers(20, 80, PEOPLE),
            "SEX": rng.choice(["F", "M"], PEOPLE),
            "ZIP": rng.choice(["02138", "02139", "10001"], PEOPLE),
            "ADMITTED": (np.datetime64("2020-01-01") + rng.integers(0, 700, PEOPLE).astype("m8[D]")).astype(object),
            "KIDS": pd.array(rng.integers(0, 4, PEOPLE), "Int64"),
            "COST": rng.integers(1000, 90_000, PEOPLE) / 4,
            "DISEASE": rng.choice(["Asthma", "Flu", "Gout"], PEOPLE),
        }
    )
    frame.loc[::7, ["KIDS", "COST"]] = None
    return frame


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def statistical(write, labelled):
    """As these programs store a table: every number a float and, where the format has labels, the sex as a code."""

    def run(frame, path):
        frame = frame.astype({"KIDS": float})
        if not labelled:
            return write(frame, path)
        coded = frame.assign(SEX=frame["SEX"].map({"F": 1, "M": 2}))
        return write(coded, path, variable_value_labels={"SEX": {1: "F", 2: "M"}})

    return run


def as_lines(frame, path):
    Path(path).write_text("".join(json.dumps(row, default=str) + "\n" for row in arrow(frame).to_pylist()))


def as_workbook(frame, path):
    with Path(path).open("wb") as file:
        frame.to_excel(file, index=False, engine="xlsxwriter")


def as_folder(frame, path):
    Path(path).mkdir()
    for number, first in enumerate(range(0, PEOPLE, 500)):
        pq.write_table(arrow(frame[first : first + 500]), f"{path}/part-{number}.parquet")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "european gzip": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", compression="gzip"),
    "jsonl": as_lines,
    "parquet": lambda frame, path: pq.write_table(arrow(frame), path),
    "folder": as_folder,
    "orc": lambda frame, path: pyarrow.orc.write_table(arrow(frame), path),
    "xlsx": as_workbook,
    "sav": statistical(pyreadstat.write_sav, labelled=True),
    "por": statistical(pyreadstat.write_por, labelled=False),
    "dta": statistical(pyreadstat.write_dta, labelled=True),
    "xpt": statistical(pyreadstat.write_xport, labelled=False),
}


def content(name):
    """A result, without what describes the run or the input's file."""
    text = Path(name).read_text().replace(str(Path.cwd()), "")
    if name.endswith(".toml"):
        return tomllib.loads(text)
    if name == "audit/report.json":
        return {key: json.loads(text)[key] for key in ("verdict", "attacks", "utility")}
    if name == "hard/release.csv":  # each run has a release id of its own
        return text.partition("\n")[0], text.count("\n")
    return text


def results(kind, folder, capfd):
    """What each command wrote and printed. The table is called T in every format, as its first bytes decide."""
    found = {}
    with chdir(folder):
        WRITERS[kind](table(), "T")
        Path("key").write_text("5eed" * 16)
        for command, files in COMMANDS.items():
            status, printed = cli.main(command.split()), capfd.readouterr()
            assert status == 0, f"{command}: {printed.err}"
            found[command] = [printed.out, *map(content, files)]
    return found


@pytest.fixture(scope="module")
def from_csv():
    return {}


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "csv"])
def test_every_command_gives_the_result_of_csv(kind, from_csv, tmp_path_factory, capfd):
    if not from_csv:
        from_csv |= results("csv", tmp_path_factory.mktemp("csv"), capfd)
    found = results(kind, tmp_path_factory.mktemp("other"), capfd)
    assert [command for command in COMMANDS if found[command] != from_csv[command]] == []


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "csv"])
def test_the_app_shows_the_columns_of_csv(kind, tmp_path):
    def shown(kind):
        WRITERS[kind](table(), str(tmp_path / kind))
        reading = read([tmp_path / kind], Choices(), None)
        return reading.draft.document["columns"], reading.sample.rows, reading.sample.charts

    assert shown(kind) == shown("csv")


def test_no_command_that_reads_a_table_is_left_out():
    tested = {"app", *(command.split()[0] for command in COMMANDS)}
    assert cli.COMMANDS.keys() - tested == {"explain", "budget", "keygen", "pack"}
