"""Folders as Hive and Spark write them, and folders of many small files."""

import bz2
import gzip
import json
import pickle
import zlib

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import anonlib
from anonlib.errors import InputError
from anonlib.io.readers import open_inputs
from anonlib.policy import InputSettings

LOGS = {
    "Delta Lake": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-6f1c.metadata.json",
    "Spark stream": "_spark_metadata/0",
}


@pytest.mark.parametrize("named", ["", "t", "t/", "t/{}", "t/{}/a.parquet", "t/*/*", "t/{}/*.parquet", "t*"])
@pytest.mark.parametrize("kind", LOGS)
def test_a_table_that_a_log_governs_is_refused_however_it_is_named(kind, named, save, refusal, tmp_path, monkeypatch):
    below = "data" if kind == "Iceberg" else "day=1"
    save("{}", f"t/{LOGS[kind]}")
    save("id\n1\n", f"t/{below}/a.parquet")
    monkeypatch.chdir(tmp_path)
    message = refusal(named.format(below) or ".")
    assert kind in message and "Read it with Spark" in message and "export its current rows" in message


@pytest.mark.parametrize("name", ["part-0.csv", "day=1/part-0.json", "Xk/part-0.snappy.parquet"])
def test_a_shells_pattern_does_not_get_past_a_log(name, save, refusal):
    save("{}", "t/_delta_log/0.json")
    assert "Delta Lake" in refusal(save("id\n1\n", f"t/{name}"))


FIRST, SECOND = "part-0-tid-1-ab-0-c000.csv", "part-0-tid-2-cd-0-c000.csv"


def committed(added, removed=()):
    return json.dumps({"added": added, "removed": removed})


@pytest.mark.parametrize("named", ["t", "t/*/*.csv", f"t/day=1/{FIRST}"])
@pytest.mark.parametrize(
    ("markers", "is_whole"),
    [
        ({"_started_1": "", "_started_2": "", "_committed_2": committed([SECOND])}, False),
        ({"_committed_1": committed([FIRST]), "_committed_2": committed([SECOND], [FIRST])}, False),
        ({"_committed_1": committed(["part-0-tid-1-ab-1-c000.csv"])}, False),
        ({"_started_1": "", "_committed_1": '{"added": ['}, False),
        ({"_started_1": "", "_committed_1": committed([FIRST]), "_committed_vacuum7": committed([], ["x"])}, True),
        ({}, True),
    ],
    ids=["failed", "replaced", "retried task", "half a marker", "appended", "no markers"],
)
def test_only_what_databricks_committed_is_read(markers, is_whole, named, save, rows, refusal, tmp_path):
    for name, content in {FIRST: "id\n1\n", SECOND: "id\n2\n", **markers}.items():
        save(content, f"t/day=1/{name}")
    if is_whole:
        assert rows(tmp_path / named)[0][0] == "1"
    else:
        assert f"{FIRST} " in refusal(tmp_path / named) and "Databricks" in refusal(tmp_path / named)


def test_only_real_logs_are_refused(save, rows, refusal, tmp_path):
    save("id\n1\n", "acid/delta_0000001_0000001_0000/bucket_00000")
    assert "transactional Hive table" in refusal(tmp_path / "acid")
    for name in ("metadata/a.csv", "data/a.csv", "delta_2020_2021/a.csv", "base_2020/a.csv"):
        save("id\n1\n", f"plain/{name}")
    assert len(rows(tmp_path / "plain")) == 4


@pytest.mark.parametrize("copies", [1, 25], ids=["few", "gathered"])
def test_partitions_give_their_columns(copies, save, cells, rows, tmp_path):
    cities = {"New%20York%2FNY": "New York/NY", "São Paulo": "São Paulo", "__HIVE_DEFAULT_PARTITION__": None}
    for folder in cities:
        for copy in range(copies):
            save("id,age\n1,31\n", f"run=3/t/City={folder}/_zip=0{len(folder)}/part-{copy}.csv")
    table = tmp_path / "run=3/t"
    assert cells(table, "city") == [city for city in cities.values() for _ in range(copies)]
    assert rows(table)[0] == ["1", "31", "New York/NY", "015"]
    assert cells(table / "City=São Paulo", "City") == ["São Paulo"] * copies
    assert cells(table / "*/*/part-0.csv", "run") == ["3"] * 3


def test_a_files_own_column_wins_and_a_missing_key_is_an_error(save, cells, tmp_path):
    save("Sex,age\nfemale,1\n", "t/sex=F/a.csv")
    save("age\n2\n", "t/sex=M/a.csv")
    assert cells(tmp_path / "t", "sex") == ["female", "M"]
    save("age\n3\n", "t/z.csv")
    with pytest.raises(InputError, match='z.csv has no column "sex"'):
        cells(tmp_path / "t", "sex")


def test_a_partitions_value_is_a_cell_that_no_message_shows(save, refusal, tmp_path):
    save("id,age\n1,31\n", "t/name=a/part-0.csv")
    save("id,age\n1,31\n2\n", "t/name=secret/part-0.csv")
    assert "name=*/part-0.csv (file 2) line 3" in refusal(tmp_path / "t")


def test_empty_parts_and_markers_are_passed_over(save, rows, tmp_path):
    nothing = {"": b"", ".gz": gzip.compress(b""), ".bz2": bz2.compress(b""), ".deflate": zlib.compress(b"")}
    nothing |= {".zst": pa.compress(b"", "zstd", True), ".csv": b"\r\n", ".snappy": b"\0\0\0\0"}
    empty = [save(content, f"t/000000_0{suffix}") for suffix, content in nothing.items()]
    empty += [save("", "t/day=1_$folder$"), save("", "t/_SUCCESS"), save("id,age\n", "t/part-0")]
    full = save(zlib.compress(b"id,age\n1,31\n"), "t/part-1.deflate")
    pq.write_table(pa.table({}), tmp_path / "t/part-2.parquet")
    assert rows(tmp_path / "t") == rows(*empty, full) == [["1", "31"]]
    assert open_inputs([tmp_path / "t"], InputSettings())[0].notes == ()
    save("", "t/ward.csv")
    assert "ward.csv is empty" in open_inputs([tmp_path / "t"], InputSettings())[0].notes[0]


def test_hive_text(save, cells):
    path, named = save("1\x01\\N\x01a,b;c\n\\N\x01F\x01x\x02y\n"), {"columns": ["id", "sex", "note"]}
    assert cells(path, "id", named, role="id") == ["1", None]
    assert cells(path, "note", named) == ["a,b;c", "x\x02y"]
    policy = {"version": 1, "input": named, "columns": {"sex": {"role": "other", "values": ["F", "M"]}}}
    assert sorted(pa.table(anonlib.release(path, policy))["sex"].to_pylist(), key=str) == ["F", None]
    policy["columns"]["id"] = {"role": "id"}
    with pytest.raises(InputError, match='line 2: the id column "id" is empty'):
        anonlib.release(path, policy)


PEOPLE = [{"id": f"p{n % 70}", "age": str(n % 90), "note": f'a "{n}",\nb'} for n in range(120)]


def as_csv(people, delimiter=","):
    lines = [list(PEOPLE[0]), *(['"{}"'.format(cell.replace('"', '""')) for cell in row.values()] for row in people)]
    return "\n".join(delimiter.join(line) for line in lines).encode()


WRITERS = {
    "csv": lambda people, path: path.write_bytes(as_csv(people)),
    "titled": lambda people, path: path.write_bytes(b"\xef\xbb\xbfWard 3\r\n\r\n" + as_csv(people, ";") + b"\r\n"),
    "gzip": lambda people, path: path.write_bytes(gzip.compress(as_csv(people))),
    "jsonl": lambda people, path: path.write_text("\n".join(map(json.dumps, people))),
    "parquet": lambda people, path: pq.write_table(pa.Table.from_pylist(people), path),
    "orc": lambda people, path: pyarrow.orc.write_table(pa.Table.from_pylist(people), path),
}


def parts(folder, way, people=PEOPLE):
    folder.mkdir()
    for first in range(0, len(people), 3):
        WRITERS[way](people[first : first + 3], folder / f"part-{first // 3:02}")
    return folder


@pytest.mark.parametrize("way", WRITERS)
def test_many_files_are_one_source_and_give_the_release_of_one_file(way, save, tmp_path):
    folder, one = parts(tmp_path / "t", way), save(as_csv(PEOPLE))
    (source,) = open_inputs([folder], InputSettings())
    assert b"p69" not in pickle.dumps(source) and not pickle.loads(pickle.dumps(source)).size
    columns = {"id": {"role": "id"}, "age": {"role": "quasi", "range": [0, 99], "epsilon": 1}}
    policy, key = {"version": 1, "columns": columns | {"note": {"role": "other"}}}, save("5eed" * 16, "key")
    many, whole = (anonlib.release(table, policy, key_file=key, release_id="a") for table in (folder, one))
    assert len(many) == 70 and many.equals(whole)


@pytest.mark.parametrize(
    ("way", "place"),
    [("csv", "line 4"), ("titled", "line 6"), ("jsonl", "line 2"), ("parquet", "row 2"), ("orc", "row 2")],
)
def test_a_bad_cell_among_many_files_is_placed(way, place, tmp_path):
    folder = parts(tmp_path / "t", way, [row | {"age": "old"} if n == 94 else row for n, row in enumerate(PEOPLE)])
    with pytest.raises(InputError, match=f'part-31 {place}: column "age"'):
        anonlib.release(folder, {"version": 1, "columns": {"age": {"role": "quasi", "range": [0, 99], "epsilon": 1}}})


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (b"id,age,note\n1,2,x\nsecret,2\n", "part-20 line 3 has 2 cells"),
        (b'id,age,note\n1,2,"secret\n', "part-20 line 2: a cell opens"),
        (b"id,age,note\n1,2,K\xf6ln\n", "part-20 line 2 is not text"),
        (b"id,age,note\n1,2,x\nTotal,2,3\n", "part-20 line 3 is a row of totals"),
        (b"id,note\n1,x\n", 'part-20 has no column "age"'),
    ],
)
def test_a_bad_file_among_many_gets_its_own_message(odd, message, save, refusal, tmp_path):
    parts(tmp_path / "t", "csv")
    save(odd, "t/part-20")
    assert message in refusal(tmp_path / "t")


def test_a_quote_never_joins_two_files(save, refusal, tmp_path):
    for number in range(30):
        save("id,note\n" + {10: '1,"secret', 11: 'b"'}.get(number, "1,x"), f"t/{number:02}.csv")
    assert "10.csv line 2: a cell opens" in refusal(tmp_path / "t", quote='"')


def test_unlike_files_among_many_keep_their_own_columns_and_spelling(save, rows, tmp_path):
    for number in range(50):
        save("kg;id\n2;b\n" if number == 25 else "id,kg\na,1\n", f"t/{number:02}.csv")
        day = "13/04/2020,x\n03/04/2020" if number % 2 else "04/13/2020,x\n04/03/2020"
        save(f"day,note\n{day},x\n", f"u/{number:02}.csv")
    assert rows(tmp_path / "t") == [["a", "1"]] * 25 + [["b", "2"]] + [["a", "1"]] * 24
    sources = open_inputs([tmp_path / "u"], InputSettings())
    assert [source.spelling("day").day_first for source in sources] == [False, True] * 25
