import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.ciphers import algorithms
from cryptography.hazmat.primitives.cmac import CMAC

from anonlib.errors import OutputError, PolicyError
from anonlib.privacy.keys import Keys, Prf, read_key, write_key

KEY = bytes(range(32))


def cmac(text):
    mac = CMAC(algorithms.AES(KEY))
    mac.update(text.encode())
    return mac.finalize()


@pytest.mark.parametrize("lengths", [range(0, 70), range(0, 17), range(17, 70), [32], [36], [0]])
def test_texts_is_cmac(lengths):
    chance = random.Random(1)
    texts = ["".join(chance.choices("ab\0-1", k=length)) for length in lengths for _ in range(3)] + ["é" * 9] * (
        len(lengths) > 1
    )
    chance.shuffle(texts)
    macs = Prf(KEY).texts(pa.array(["sliced off", *texts])[1:])
    assert [mac.tobytes() for mac in macs] == [cmac(text) for text in texts]


def test_no_texts():
    assert Prf(KEY).texts(pa.array([], pa.string())).shape == (0, 2)


def test_each_purpose_and_release_has_its_own_draws():
    digests = np.zeros((1, 2), np.uint64)
    one, two = Keys(KEY, "one"), Keys(KEY, "two")
    prfs = [one.prf("a"), one.prf("b"), one.prf("a", "b"), one.prf("ab"), two.prf("a"), one.lasting_prf("a")]
    assert len({int(prf.draws(digests)[0]) for prf in prfs}) == len(prfs)
    assert one.prf("a").draws(digests, 1) != one.prf("a").draws(digests, 0)
    assert one.lasting_prf("a").draws(digests) == two.lasting_prf("a").draws(digests)
    assert pickle.loads(pickle.dumps(one.prf("a"))).draws(digests) == one.prf("a").draws(digests)


def test_secret_and_release_id_are_fresh_by_default_and_never_shown():
    one, two = Keys.make(), Keys.make()
    assert one.secret != two.secret and one.release_id != two.release_id
    assert repr(one.secret) not in repr(one)


def test_a_key_file_is_private_and_never_replaced(tmp_path):
    path = tmp_path / "key"
    write_key(path)
    secret = read_key(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(OutputError, match="exists"):
        write_key(path)
    path.write_bytes(b"\xef\xbb\xbf" + secret.hex().upper().encode() + b"\r\n")
    assert read_key(path) == secret


@pytest.mark.parametrize("content", ["", "ab" * 31, "ab" * 33, "zz" * 32])
def test_a_bad_key_file_is_refused_without_showing_it(tmp_path, content):
    (tmp_path / "key").write_text(content)
    with pytest.raises(PolicyError, match="64 hex digits") as error:
        read_key(tmp_path / "key")
    assert "abab" not in str(error.value)
