import csv
import datetime
import io
import json
import random
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anonlib.errors import OutputError
from anonlib.io.writers import CsvText, OutputFile, OutputFolder, header_line, staged, write_table

AWKWARD = ["plain", "a,b", 'say "hi"', "tab\there", "two\nlines", "cr\rhere", "Zoë: 1", None]


def parsed(lines):
    return list(csv.reader(io.StringIO(bytes(lines).decode(), newline="")))


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_columns_reads_back(seed):
    chance, text = random.Random(seed), CsvText()
    for _ in range(3):  # the same writer, with other dictionaries
        columns = [chance.choices(AWKWARD, k=40) for _ in range(1 + seed)]
        encodings = [chance.choice([None, "encode", "encode", "mask"]) for _ in columns]
        table = pa.table(
            {
                str(place): pa.array(cells).dictionary_encode(how) if how else pa.array(cells)
                for place, (cells, how) in enumerate(zip(columns, encodings, strict=True))
            }
        )
        assert parsed(text.lines(table[3:])) == [[cell or "" for cell in row] for row in zip(*columns, strict=True)][3:]


def test_numbers_and_dates_are_plain_and_an_empty_row_is_not_a_blank_line():
    table = pa.table({"n": [-5, None], "x": [0.1, None], "d": [datetime.date(2020, 1, 2), None]})
    assert bytes(CsvText().lines(table)) == b'-5,0.1,2020-01-02\n"",,\n'


def test_formulas_stay_text_and_numbers_stay_numbers():
    risky, harmless = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1"], ["-5", "+3.5", "-9..-2", "-", "<=50K", "a=b"]
    lines = CsvText().lines(pa.table({"a": risky + harmless}))
    assert [row[0] for row in parsed(lines)] == [f"'{cell}" for cell in risky] + harmless
    assert header_line(["=x", "a,b"]) == b'\'=x,"a,b"\n'


def test_files_have_their_manifest_beside_them(tmp_path):
    table = pa.table({"a": pa.array(["x", None]).dictionary_encode("encode"), "b": [1, 2]})
    write_table(table, tmp_path / "one.csv", {"rows": 2})
    write_table(table, tmp_path / "two.parquet", {"rows": 2})
    assert (tmp_path / "one.csv").read_text() == "a,b\nx,1\n,2\n"
    assert pq.read_table(tmp_path / "two.parquet").to_pydict() == {"a": ["x", None], "b": [1, 2]}
    assert json.loads((tmp_path / "two.manifest.json").read_text())["rows"] == 2
    assert len(list(tmp_path.iterdir())) == 4


def test_a_folder_gets_parts_a_manifest_and_a_success_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(staged, "PART_BYTES", 1)
    with closing(OutputFolder(tmp_path / "out").begin(["a"])) as draft:
        for cell in "xy":
            draft.append(draft.prepare(pa.table({"a": [cell]})))
        draft.finish()
        draft.seal({"rows": draft.rows})
        draft.publish()
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    manifest = '{\n  "rows": 2,\n  "checksum": "a6db417d"\n}\n'  # the sum of the CRC-32 of each part
    assert files == {"part-00000": "x\n", "part-00001": "y\n", "_manifest.json": manifest, "_SUCCESS": ""}
    with pytest.raises(OutputError, match="not empty"):
        OutputFolder(tmp_path / "out")


@pytest.mark.parametrize(
    "place", [lambda p: OutputFile(p / "o.csv"), lambda p: OutputFile(p / "o.parquet"), lambda p: OutputFolder(p / "o")]
)
def test_an_unpublished_draft_leaves_nothing(tmp_path, place):
    with closing(place(tmp_path).begin(["a"])) as draft:
        draft.append(draft.prepare(pa.table({"a": ["x"]})))
        draft.finish()
        assert [source.names for source in draft.sources()] in ([["a"]], [("a",)])
    assert not list(tmp_path.iterdir())
