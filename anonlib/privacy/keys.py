"""The secret, the keys derived from it, and AES as a pseudo-random function over arrays."""

import hashlib
import json
import os
import re
import secrets
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from anonlib.errors import PolicyError
from anonlib.util import arrays
from anonlib.util.staging import writing

SECRET_BYTES = 32
BLOCK_BYTES = 16
WORDS = np.dtype("<u8")
WHOLE_BLOCK = np.dtype(f"V{BLOCK_BYTES}")
# Row n keeps the first n bytes of a block.
_PREFIX_MASKS = (np.tri(BLOCK_BYTES + 1, BLOCK_BYTES, -1, np.uint8) * np.uint8(255)).view(WORDS)


@dataclass(frozen=True)
class Keys:
    secret: bytes = field(repr=False)
    release_id: str
    from_file: bool = False
    scope: str = ""  # a hash of the release's settings; see `within`

    @classmethod
    def make(cls, key_file: str | os.PathLike[str] | None = None, release_id: str | None = None) -> Self:
        """The secret in `key_file` and the given release id; each is fresh where it is None."""
        if release_id is not None and not str(release_id).strip():
            raise PolicyError("The release id is empty. Name the release, or leave the id out to get a fresh one.")
        secret = secrets.token_bytes(SECRET_BYTES) if key_file is None else read_key(Path(key_file))
        return cls(secret, secrets.token_hex(12) if release_id is None else str(release_id), key_file is not None)

    @classmethod
    def public(cls, release_id: str) -> Self:
        """Keys that anyone can make, for random choices that need no secret."""
        return cls(bytes(SECRET_BYTES), release_id)

    @property
    def fingerprint(self) -> str | None:
        """An id of the key file, or None without one. It comes from a derived key, so the secret stays hidden."""
        block = self.lasting_prf("fingerprint").blocks(np.zeros((1, 2), WORDS))
        return block.tobytes().hex() if self.from_file else None

    def within(self, *settings: object) -> Self:
        """The keys of a release under `settings`. Releases under different settings get unrelated orders and draws."""
        return replace(self, scope=_hashed(settings).hex())

    def prf(self, *labels: object) -> "Prf":
        """A PRF for one purpose in this release. Label it with every parameter that must change its draws."""
        return self.lasting_prf(f"release{self.scope}", self.release_id, *labels)

    def lasting_prf(self, *labels: object) -> "Prf":
        """A PRF that is the same in every release under this secret. Labels that are not JSON count as their str."""
        return Prf(HKDF(SHA256(), 32, salt=b"spsv 1", info=_hashed(labels)).derive(self.secret))


def _hashed(labels: object) -> bytes:
    return hashlib.sha256(json.dumps(labels, default=str, sort_keys=True).encode()).digest()


def read_key(path: Path) -> bytes:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            digits = file.read(1024).strip()
    except OSError as error:
        raise PolicyError(f"Cannot read the key file {path}: {error.strerror}.") from None
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * SECRET_BYTES}}}", digits):
        raise PolicyError(f"{path} must hold {2 * SECRET_BYTES} hex digits. `spsv keygen FILE` writes a key file.")
    return bytes.fromhex(digits)


def write_key(path: Path) -> None:
    """Write a fresh secret that only its owner can read. An existing file is never replaced."""
    with writing(f"the key file {path}"):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "w") as file:
                file.write(secrets.token_hex(SECRET_BYTES) + "\n")
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            path.unlink()
            raise


class Prf:
    """A pseudo-random function: AES-256 under one key. Each 128-bit block is a row of two little-endian words.

    It is thread-safe.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._threads = threading.local()

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Prf, (self._key,)

    def blocks(self, blocks: np.ndarray) -> np.ndarray:
        """Encrypt each row by itself."""
        if not hasattr(self._threads, "cipher"):
            self._threads.cipher = Cipher(algorithms.AES(self._key), modes.ECB()).encryptor()
        plain = np.ascontiguousarray(blocks, WORDS).reshape(-1).view(np.uint8)
        out = np.empty((len(blocks) + 1, 2), WORDS)  # the library asks for a spare block
        self._threads.cipher.update_into(plain.data, out.reshape(-1).view(np.uint8).data)
        return out[:-1]

    def tweaked(self, digests: np.ndarray, tweaks: np.ndarray | int) -> np.ndarray:
        """A fresh block for each pair of a digest and a small number.

        The number is XORed into the digest. Digests are themselves pseudo-random, so two pairs meet in one block
        with negligible probability.
        """
        blocks = digests.copy()
        np.bitwise_xor(blocks[:, 1], tweaks, out=blocks[:, 1], dtype=WORDS, casting="unsafe")
        return self.blocks(blocks)

    def draws(self, digests: np.ndarray, tweaks: np.ndarray | int = 0) -> np.ndarray:
        """A uniform 64-bit draw for each pair of a digest and a small number."""
        return self.tweaked(digests, tweaks)[:, 0]

    def texts(self, texts: pa.Array) -> np.ndarray:
        """AES-CMAC (NIST SP 800-38B) of each cell of a string array; a null counts as empty."""
        if texts.null_count:
            texts = texts.fill_null(arrays.text(""))
        offsets, data = arrays.text_buffers(texts)
        first, end = int(offsets[0]), int(offsets[-1])
        padded = np.concatenate([data[first:end], np.zeros(BLOCK_BYTES, np.uint8)])
        block_at = np.ndarray(end - first + 1, WHOLE_BLOCK, padded, strides=(1,))

        def gather(starts: np.ndarray) -> np.ndarray:
            return block_at[starts].view(WORDS).reshape(-1, 2)

        starts = np.subtract(offsets[:-1], first, dtype=np.intp)
        left = np.subtract(offsets[1:], offsets[:-1], dtype=np.intp)
        # CBC over every block but each text's last: first while all texts have more, then for the longer ones alone.
        chained: np.ndarray | None = None
        while len(left) and left.min() > BLOCK_BYTES:
            chained = self.blocks(gather(starts) if chained is None else gather(starts) ^ chained)
            starts += BLOCK_BYTES
            left -= BLOCK_BYTES
        longer = np.flatnonzero(left > BLOCK_BYTES)
        while len(longer):
            chained = np.zeros((len(left), 2), WORDS) if chained is None else chained
            step = self.blocks(gather(starts[longer]) ^ chained.take(longer, axis=0))
            chained.view(WHOLE_BLOCK)[longer] = step.view(WHOLE_BLOCK)
            starts[longer] += BLOCK_BYTES
            left[longer] -= BLOCK_BYTES
            longer = longer[left[longer] > BLOCK_BYTES]

        # The last block is cut to its text's length, padded, and masked with a subkey.
        last = gather(starts)
        last &= _PREFIX_MASKS.take(left, axis=0)
        last ^= self._endings().take(left, axis=0)
        if chained is not None:
            last ^= chained
        return self.blocks(last)

    def _endings(self) -> np.ndarray:
        """Row n is what CMAC XORs into a last block of n bytes: the padding bit and a subkey."""

        def doubled(value: int) -> int:
            return (value << 1) ^ ((1 << 128 | 0x87) if value >> 127 else 0)

        full = doubled(int.from_bytes(self.blocks(np.zeros((1, 2), WORDS)).tobytes()))
        endings = [doubled(full) ^ (1 << (127 - 8 * length)) for length in range(BLOCK_BYTES)] + [full]
        return np.frombuffer(b"".join(ending.to_bytes(BLOCK_BYTES) for ending in endings), WORDS).reshape(-1, 2)
