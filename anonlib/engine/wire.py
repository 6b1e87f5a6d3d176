"""What passes between a cluster's tasks, on Hadoop and on Spark: records of a bucket and a ciphertext.

A ciphertext is a pickle under AES-GCM with the run's key. So a spill, a cache or an intermediate folder holds nothing
readable, and a task unpickles only what this run wrote.
"""

import os
import pathlib
import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from anonlib.engine import packets as packing
from anonlib.engine.job import Packet

# Python 3.13 alone pickles a path under this module, and a node may have another version than the driver.
sys.modules.setdefault("pathlib._local", pathlib)

KEY_BYTES = 32
NONCE_BYTES = 12
HELD_BYTES = 32 << 20  # of packets, before they are combined and written
BYTES_PER_PACKET = 500  # what Python spends on a packet beside its data
CIPHERTEXT_BYTES = 2 << 20
COUNTS_BUCKET = -1  # carries counts to the last step, so that only one task reports those of all earlier tasks

Record = tuple[int, bytes]


class Cipher:
    """Its pickle holds the key."""

    def __init__(self, key: bytes) -> None:
        self.key, self._cipher = key, AESGCM(key)

    @classmethod
    def fresh(cls) -> Self:
        return cls(os.urandom(KEY_BYTES))

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Cipher, (self.key,)

    def encrypt(self, content: Any) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(content, protocol=5), None)

    def decrypt(self, ciphertext: bytes) -> Any:
        return pickle.loads(self._cipher.decrypt(ciphertext[:NONCE_BYTES], memoryview(ciphertext)[NONCE_BYTES:], None))

    def records(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Record]:
        """Packets of one bucket, as records of moderate size."""
        content, size = [], 0
        for packet in map(packing.to_bytes, packets):
            content.append(packet)
            size += len(packet)
            if size > CIPHERTEXT_BYTES:
                yield bucket, self.encrypt(content)
                content, size = [], 0
        if content:
            yield bucket, self.encrypt(content)

    def buckets(self, records: Iterable[Record], counts: Counter[str]) -> Iterator[tuple[int, Iterator[Packet]]]:
        """The packets of each run of records with one bucket. Records of counts are added to `counts`."""
        for bucket, run in groupby(records, itemgetter(0)):
            contents = (self.decrypt(ciphertext) for _, ciphertext in run)
            if bucket == COUNTS_BUCKET:
                for more in contents:
                    counts.update(more)
            else:
                yield bucket, (packing.from_bytes(packet) for content in contents for packet in content)


def gathered(packets: Iterable[Packet]) -> Iterator[tuple[int, list[Packet]]]:
    """Packets grouped by bucket as far as memory allows, because each record has a fixed cost."""
    held: dict[int, list[Packet]] = defaultdict(list)
    size = 0
    for packet in packets:
        held[packet.bucket].append(packet)
        size += packing.size(packet) + BYTES_PER_PACKET
        if size > HELD_BYTES:
            yield from held.items()
            held, size = defaultdict(list), 0
    yield from held.items()
