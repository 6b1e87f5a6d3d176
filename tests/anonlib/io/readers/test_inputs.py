import bz2
import datetime
import gzip
import io
import json
import pickle
import subprocess
import sys
import tempfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from anonlib import encoding
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import open_inputs, read_rows
from anonlib.policy import Categories, Column, InputSettings
from anonlib.policy.section import Section

TEXT = b"id,age\n1,31\n2,45\n"
ROWS = [["1", "31"], ["2", "45"]]


def texts(item, name, **settings):
    (source,) = open_inputs([item], InputSettings(**settings))
    return [cell for piece in source.pieces([name]) for cell in encoding.text(piece(), Column(name)).to_pylist()]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", True)])
def test_archives_are_read_whole_or_not_at_all(compress, save, rows, refusal):
    assert rows(save(compress(TEXT[:9]) + compress(TEXT[9:]))) == ROWS
    assert rows(save(compress(TEXT.decode().encode("utf-16")))) == ROWS
    large = compress(TEXT + b"".join(b"%d,1\n" % i for i in range(40_000)))
    for damaged in (large[:-1], large[: len(large) // 2], large + compress(b"3,4\n")[:-5], large + large[:3]):
        assert "cut short or damaged" in refusal(save(damaged))


def test_files_may_differ_in_format_and_order(save, rows, tmp_path):
    pq.write_table(pa.table({"AGE": [50.0], "id": [3]}), tmp_path / "b.parquet")
    inputs = save(TEXT), tmp_path / "b.parquet", save('{"age": 60, "id": "4"}\n', "c.jsonl")
    assert rows(*inputs) == [*ROWS, ["3", "50"], ["4", "60"]]


def test_folders_and_patterns(save, rows, refusal, tmp_path):
    save(TEXT, "in [1]/a.csv")
    save("age;id\n50;3\n", "in [1]/b/c.csv")
    for name in ("_SUCCESS", ".a.csv.crc", "a.csv.manifest.json", "_logs/x", "~$a.xlsx"):
        save("not,a\ntable", f"in [1]/{name}")
    save("", "in [1]/part-00009")
    assert rows(tmp_path / "in [1]") == [*ROWS, ["3", "50"]]
    assert rows(tmp_path / "in*" / "a.*") == ROWS
    assert "twice" in refusal(tmp_path / "in [1]", tmp_path / "in [1]/a.csv")
    assert "No file matches" in refusal(tmp_path / "*.tsv")
    assert "No such file" in refusal(tmp_path / "absent.csv")
    assert "no data files" in refusal(save("", "empty/_SUCCESS").parent)


def test_our_own_output_folder_reads_back(save, rows, tmp_path):
    save(json.dumps({"header": ["id", "age"]}), "out/_manifest.json")
    empty = save("", "out/part-00000")
    assert rows(tmp_path / "out") == []
    assert rows(empty, save("1,31\n,\n", "out/part-00001"), delimiter=";") == [["1", "31"], ["", ""]]


def test_standard_input_can_be_read_twice_and_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT))))
    (source,) = open_inputs(["-"], InputSettings())
    assert [len(piece()) for _ in range(2) for piece in source.pieces(["age"])] == [2, 2]
    assert not list(tmp_path.iterdir())


def test_a_file_may_be_a_slow_pipe(rows):
    class Trickle(io.BytesIO):
        def readinto(self, buffer):
            return super().readinto(memoryview(buffer)[:1])

    class Remote:
        name, size = "hdfs://t", None

        def open(self):
            return Trickle(TEXT)

        open_seekable = open

    assert rows(Remote()) == ROWS


def test_parquet(tmp_path, save, refusal, monkeypatch):
    monkeypatch.setattr("anonlib.io.readers.source.BLOCK_ROWS", 7)
    path, cities = tmp_path / "t.parquet", ["Udupi", None, "Hubli"] * 10
    table = pa.table({"city": cities, "visits": [[1]] * 30})
    pq.write_table(table, path, row_group_size=10)
    assert texts(path, "CITY") == cities
    with pytest.raises(InputError, match="holds lists"):
        texts(path, "visits")
    assert "cut short" in refusal(save(path.read_bytes()[:-20]))
    pq.write_table(table.slice(0, 0), path)
    assert texts(path, "city") == []
    assert texts(save("PAR1,PAR2\n1,2\n"), "PAR1") == ["1"]


def test_json_lines_may_mix_types(save, refusal, any_chunks):
    lines = ['{"a": 1, "day": "2020-01-31"}'] * 120 + ["", '{"a": 2.50}', '{"a": "x", "b": [1]}', '{"a": 3.0}', "{}"]
    path = save("\n".join(lines))
    assert texts(path, "a") == ["1"] * 120 + ["2.5", "x", "3", None]
    assert texts(path, "day")[0] == "2020-01-31"
    assert "line 126 is not one whole JSON object" in refusal(save("\n".join([*lines, '{"a": "secret'])))
    assert "line 1 is not one whole JSON object" in refusal(save('[{"a": "secret"}]'))


def test_a_workbook_reads_like_its_csv(tmp_path, rows):
    table = [["id", "born", "kg"], ["007", datetime.date(1980, 4, 3), 70.5], [], ["ID", "born", "kg"], [8, None, "NA"]]
    path = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=[[], ["Ward report"], *table])
    assert rows(path) == [["007", "1980-04-03", "70.5"], ["8", "", "NA"]]
    (source,) = open_inputs([path], InputSettings())
    assert 'only "Data" was read' in source.notes[0]
    assert b"1980" not in pickle.dumps(source)
    (piece,) = pickle.loads(pickle.dumps(source)).pieces(["id"])
    assert piece().place(1).endswith('sheet "Data" row 7')
    assert encoding.encode(piece(), Column("id", domain=Categories(("007", "008")))).tolist() == [0, 1]


def test_workbook_refusals(tmp_path, save, rows, refusal):
    path = workbook(tmp_path / "t.xlsx", Jan=[["id"], [1]], Feb=[["id"], [2]])
    assert "[input] sheet" in refusal(path)
    assert rows(path, sheet="feb") == [["2"]]
    assert 'one of "Jan", "Feb"' in refusal(path, sheet="Mar")
    assert "cut short" in refusal(save(path.read_bytes()[:-99]))
    assert "row 3 is a row of totals" in refusal(workbook(path, A=[["id", "n"], ["a", 1], ["Total", 1]]))


def test_a_failed_formula_is_not_missing(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(1, 1, ["n", 1])
        sheet.write_formula(3, 1, "=1/0", None, "#DIV/0!")
    assert texts(tmp_path / "t.xlsx", "n") == ["1", "#DIV/0!"]


def test_a_hierarchy_may_be_a_workbook(tmp_path):
    assert read_rows(workbook(tmp_path / "h.xlsx", A=[[1, "0-9"], [], [12, "10-19"]]), InputSettings()) == [
        ["1", "0-9"],
        ["12", "10-19"],
    ]


def test_data_frames(refusal):
    frame = pd.DataFrame({"id": [1e15, None], "mixed": [2.0, "?"], "odd": [object(), {}], 5: ["a", None]})
    assert texts(frame.set_index("id"), "id") == ["1000000000000000", None]
    assert texts(frame, "mixed", missing=("?",)) == ["2", None]
    assert texts(frame, "5") == ["a", None]
    assert texts(pd.DataFrame([[1, 2]]), "b", columns=("a", "b")) == ["2"]
    assert "not a dict" in refusal({"id": [1]})


@pytest.mark.parametrize(
    "entry",
    [{"delimiter": ";;"}, {"encoding": "ansi-ish"}, {"encoding": "hex"}, {"date_format": "dd/mm/yyyy"}]
    + [{"date_format": "%d/%d/%Y"}, {"date_format": "%d/%m/%Y %j"}, {"columns": []}, {"skip_lines": -1}],
)
def test_bad_settings_are_named(entry):
    with pytest.raises(PolicyError, match=next(iter(entry))):
        InputSettings.parse(Section("[input]", entry))


def test_reading_imports_no_pandas(save, tmp_path):
    pq.write_table(pa.table({"n": [1.5, None], "d": [datetime.datetime(2020, 1, 31, 1), None]}), tmp_path / "t.parquet")
    inputs = [
        save('n;d\n"1.234,5";31 Jan 2020 1:00\n;\nn;d\n'),
        save('{"n": 1, "d": "31/01/2020"}\n{"n": "2"}', "t.jsonl"),
        workbook(tmp_path / "t.xlsx", A=[["n", "d"], [1, datetime.date(2020, 1, 31)]]),
        tmp_path / "t.parquet",
    ]
    script = """
import sys
from anonlib import encoding
from anonlib.io import readers
from anonlib.policy import Categories, Column, InputSettings
for source in readers.open_inputs(sys.argv[1:], InputSettings()):
    for piece in source.pieces(["n", "d"]):
        encoding.numbers(piece(), Column("n"))
        encoding.encode(piece(), Column("n", domain=Categories(("1", "x"), other="x")))
        encoding.days_and_clocks(piece(), Column("d"))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *inputs], check=True)
