import tempfile

import numpy as np
import pyarrow as pa
import pytest

from anonlib.engine import packets


@pytest.mark.parametrize("memory", [1 << 30, 3000])
def test_every_row_comes_back_in_its_bucket_and_no_file_is_visible(memory, monkeypatch, tmp_path):
    monkeypatch.setattr(packets, "MEMORY_BYTES", memory)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = packets.Shuffle()
    for start in range(0, 1000, 100):
        rows = np.arange(start, start + 100)
        columns = [np.stack([rows, -rows], axis=1), pa.array([str(row) if row % 5 else None for row in rows])]
        for packet in packets.scatter((rows % 7).astype(np.uint8), "raw", columns, (0, start)):
            store.add(packet)
    assert (store._file is not None) == (memory == 3000)
    assert not list(tmp_path.iterdir())
    assert store.buckets() == list(range(7))
    for bucket in store.buckets():
        numbers, texts = packets.join(sorted(store.drain(bucket), key=lambda packet: packet.origin))
        assert numbers.tolist() == [[row, -row] for row in range(bucket, 1000, 7)]
        assert texts.to_pylist() == [str(row) if row % 5 else None for row in range(bucket, 1000, 7)]
    store.close()


def test_a_packet_carries_only_its_own_slice():
    texts = pa.array(["mine", "someone else's"])
    assert b"else" not in packets.to_bytes(packets.Packet(0, "raw", (texts[:1],)))
