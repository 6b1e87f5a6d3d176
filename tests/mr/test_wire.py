import io
import pickle
from pathlib import PurePosixPath

import pytest
from cryptography.exceptions import InvalidTag

from anonlib.engine import wire
from mr.runners import executor
from mr.runtime import framing
from mr.runtime.splits import LineRange


def test_a_ciphertext_opens_only_unchanged_and_under_its_key():
    cipher = wire.Cipher(b"k" * 32)
    ciphertext = cipher.encrypt(["a secret"])
    assert b"secret" not in ciphertext
    assert cipher.decrypt(ciphertext) == ["a secret"]
    assert cipher.encrypt(["a secret"]) != ciphertext
    with pytest.raises(InvalidTag):
        wire.Cipher(b"x" * 32).decrypt(ciphertext)
    with pytest.raises(InvalidTag):
        cipher.decrypt(ciphertext[:-1])


def test_records_and_lines_carry_any_bytes():
    records = [(-1, b""), (70_000, bytes(range(256))), (10, b"\n\t\r")]
    stream = io.BytesIO()
    for record in records:
        framing.write_record(stream, *record)
    assert list(framing.read_records(io.BytesIO(stream.getvalue()))) == records
    assert list(framing.index_records(io.BytesIO(stream.getvalue()))) == [(-1, 0, 10), (70_000, 10, 266), (10, 276, 13)]
    assert [framing.from_line(framing.to_line(*record)) for record in records[1:]] == records[1:]


@pytest.mark.parametrize("data", [b"a\n\nbcd\r\nefghijklmnop\nq\n", b"ab\ncd", b"one line"])
def test_ranges_of_any_size_share_out_whole_lines(data):
    for step in range(1, len(data) + 2):
        shares = [LineRange(io.BytesIO(data), at, at + step).readall() for at in range(0, len(data), step)]
        assert [line for share in shares for line in share.splitlines(True)] == data.splitlines(True)


def test_chunks_of_csv_never_end_inside_quotes(monkeypatch):
    rows = [b'1,"a\nb\n""c""\n"\n', b"2,d\n", b'3,"\n"\n']
    ends = {b"".join(rows[:count]) for count in (1, 2, 3)}
    for size in range(1, 30):
        monkeypatch.setattr(executor, "CHUNK_BYTES", size)
        chunks = list(executor.whole_rows(io.BytesIO(b"".join(rows))))
        assert {b"".join(chunks[:count]) for count in range(1, len(chunks) + 1)} <= ends
        assert b"".join(chunks) == b"".join(rows)


def test_hadoop_would_write_our_lines_unchanged(monkeypatch):
    lines = 'a\tb\r\n\n"é\n,"\nlast\n'.encode()
    for size in range(1, len(lines) + 2):
        monkeypatch.setattr(framing, "TEXT_BYTES", size)
        stream, written = io.BytesIO(), ""
        framing.write_lines(stream, lines)
        stream.seek(0)
        while head := stream.read(5):
            written += stream.read(framing.TEXT_HEAD.unpack(head)[1]).decode() + "\n"
            assert stream.read(5) == framing.TEXT_HEAD.pack(framing.STRING, 0)
        assert written.encode() == lines


def test_a_path_pickled_by_python_3_13_opens_in_any_version():
    assert pickle.loads(b"cpathlib._local\nPurePosixPath\n.") is PurePosixPath
