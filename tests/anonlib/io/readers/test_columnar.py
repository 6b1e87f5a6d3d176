"""Parquet and ORC as other programs write them, and formats that are not read."""

import datetime
import decimal
import gzip
import io
import lzma
import random
import sqlite3
import uuid
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from anonlib.errors import InputError

SEXES = ["F", "M", None, "F"] * 10
TABLE = pa.table({"sex": SEXES, "age": range(40)})


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())])
@pytest.mark.parametrize("text", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize(("number", "pages"), [("DELTA_BINARY_PACKED", "1.0"), ("BYTE_STREAM_SPLIT", "2.0")])
@pytest.mark.parametrize("copies", [1, 20])
def test_every_parquet_encoding(kind, text, number, pages, copies, cells, tmp_path):
    table = TABLE.set_column(0, "sex", TABLE["sex"].cast(kind))
    options = {"column_encoding": {"sex": text, "age": number}, "data_page_version": pages, "row_group_size": 15}
    for copy in range(copies):
        pq.write_table(table, tmp_path / f"{copy}.parquet", use_dictionary=False, **options)
    assert cells(tmp_path, "sex") == SEXES * copies
    assert cells(tmp_path, "age") == list(map(str, range(40))) * copies


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("copies", [1, 20])
def test_int96_dates_do_not_wrap(store_schema, copies, cells, tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2020, 5, 1, 8, 30)]
    for copy in range(copies):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        pq.write_table(pa.table({"end": times}), tmp_path / f"{copy}.parquet", **options)
    assert cells(tmp_path, "end") == ["9999-12-31", "0001-01-01", "2020-05-01 08:30:00"] * copies


def test_a_delta_encoding_loses_no_time_zone(rows, tmp_path):
    late = pa.array([datetime.datetime(2020, 1, 31, 23, tzinfo=datetime.UTC)], pa.timestamp("us", "+05:30"))
    table = pa.table({"sex": pa.array(["F"]).dictionary_encode(), "at": late})
    pq.write_table(table, tmp_path / "t", use_dictionary=False, column_encoding={"sex": "DELTA_BYTE_ARRAY"})
    assert rows(tmp_path / "t")[0][1].isoformat() == "2020-02-01T04:30:00+05:30"


def test_typed_cells_read_as_in_csv(cells, tmp_path):
    path, one = tmp_path / "t.parquet", uuid.UUID(int=2**100 + 7)
    columns = {
        "id": pa.array([one.bytes, None], pa.uuid()),
        "cost": pa.array([decimal.Decimal(0), None], pa.decimal128(38, 18)),
        "stay": [datetime.timedelta(days=2), None],
    }
    pq.write_table(pa.table(columns), path)
    assert (cells(path, "id"), cells(path, "cost")) == ([str(one), None], ["0", None])
    with pytest.raises(InputError, match="durations"):
        cells(path, "stay")


def test_a_page_that_fails_its_checksum_is_damaged(save, refusal, tmp_path):
    pq.write_table(pa.table({"note": ["secret"]}), tmp_path / "t", write_page_checksum=True, compression="none")
    assert "damaged" in refusal(save((tmp_path / "t").read_bytes().replace(b"secret", b"secreT", 1)))


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "zstd", "lz4"])
def test_orc(compression, save, rows, refusal, cells, tmp_path, monkeypatch):
    monkeypatch.setattr("anonlib.io.readers.source.BLOCK_ROWS", 7)
    path = tmp_path / "000000_0"
    pyarrow.orc.write_table(TABLE, path, compression=compression)
    assert rows(path, only=["AGE", "sex"]) == [[age, sex] for age, sex in enumerate(SEXES)]
    assert "damaged" in refusal(save(path.read_bytes()[:-9]))
    pyarrow.orc.write_table(TABLE.slice(0, 0), path)
    assert cells(path, "sex") == []


def test_orc_names_the_pyarrow_that_it_needs(refusal, tmp_path, monkeypatch):
    pyarrow.orc.write_table(TABLE, tmp_path / "t.orc")
    monkeypatch.delattr(pyarrow.orc.ORCFile, "iter_batches", raising=False)
    assert "needs pyarrow 27 or later" in refusal(tmp_path / "t.orc")


def test_hives_orc(save, cells, refusal, tmp_path):
    path = tmp_path / "t.orc"
    pyarrow.orc.write_table(TABLE.rename_columns(["_col0", "_col1"]), path)
    assert cells(path, "sex", {"columns": ["sex", "age"]}) == SEXES
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
    pyarrow.orc.write_table(pa.table([[0]] * 6, names), path)
    assert "transactional" in refusal(path)
    pyarrow.orc.write_table(pa.table({"end": [datetime.datetime(9999, 12, 31)], "age": [1]}), path)
    assert cells(path, "age") == ["1"]
    with pytest.raises(InputError, match='column "end" holds a timestamp outside'):
        cells(path, "end")
    assert cells(save("ORC,ORCID\n1,2\n"), "ORC") == ["1"]


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (secret)")
        return connection.serialize()


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "secret")
    return content.getvalue()


def stored(write):
    write(TABLE, content := io.BytesIO())
    return content.getvalue()


TEXT = b"id,note\n" + b"1,secret\n" * 50
SNAPPY = pa.compress(TEXT, "snappy", True)
UNREAD = {
    "SQLite": database(),
    "Avro": b"Obj\x01\x04\x16avro.schema\xf2\x02{}",
    "Hadoop's snappy": len(TEXT).to_bytes(4) + len(SNAPPY).to_bytes(4) + SNAPPY,
    "compressed with snappy": b"\xff\x06\x00\x00sNaPpY\x00" + SNAPPY,
    "sequence file": b"SEQ\x06\x19org.apache.hadoop.io.Text",
    "xz": lzma.compress(TEXT),
    "lz4": pa.compress(TEXT, "lz4", True),
    "zip archive": zipped("t.csv"),
    "OpenDocument": zipped("content.xml"),
    "R data": gzip.compress(b"RDX3\nX\n\0\0\0\3"),
    "Parquet inside a gzip": gzip.compress(stored(pq.write_table)),
    "HTML": b"<html><table><tr><td>secret",
    "is not text, nor": random.Random(0).randbytes(600),
}


@pytest.mark.parametrize("name", UNREAD)
@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_a_format_that_is_not_read_is_named(name, encoding, save, refusal):
    message = refusal(save(UNREAD[name]), encoding=encoding).partition("t.csv")[2]
    assert name in message and "encoding" not in message and "damaged" not in message
