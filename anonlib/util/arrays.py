"""Moves between numpy and Arrow that do not import pandas.

`pa.array`, `pa.scalar` and `Array.to_numpy` import pandas on first use, which costs a cluster task or a small run
more than all its other imports together.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A numeric or boolean Arrow array over `values`, null where `valid` is false."""
    nulls = None if valid is None or valid.all() else _bitmap(valid)
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [nulls, data])


def packed_sort(keys: np.ndarray, bits: int, payload: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Sort uint64 `keys` in place, with `payload` in their low `bits`, which must be 0. That beats an argsort by far.

    Returns the payload in the keys' order, which by default is each key's position; and the keys with those bits set.
    """
    low = np.uint64((1 << bits) - 1)
    keys |= np.arange(len(keys), dtype=np.uint64) if payload is None else payload
    keys.sort()
    order = (keys & low).view(np.int64)
    keys |= low
    return order, keys


def to_numpy(array: pa.Array) -> np.ndarray:
    """A read-only view of a numeric or boolean array. What stands at a null is unspecified."""
    if pa.types.is_boolean(array.type):
        return _bits(array)
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1] or b"", f"{kind}{width}", len(array), array.offset * width)


def is_valid(array: pa.Array) -> np.ndarray:
    """Where `array` is not null."""
    return to_numpy(array.is_valid()) if array.null_count else np.ones(len(array), bool)


def texts(values: Sequence[str | None]) -> pa.StringArray:
    """A string array from a short Python list."""
    encoded = [(value or "").encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    nulls = _bitmap(np.array([value is not None for value in values])) if None in values else None
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [nulls, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def text(value: str | None) -> pa.StringScalar:
    """A string scalar, for compute functions."""
    return texts([value])[0]


def text_buffers(array: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The int32 offsets (one more than there are cells) and the bytes of a string or binary array."""
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset), np.frombuffer(data or b"", np.uint8)


def _bitmap(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _bits(array: pa.Array) -> np.ndarray:
    packed = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)
