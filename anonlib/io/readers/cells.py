"""Turns cells of any type into clean text. Most columns are clean already, so each step first checks the bytes."""

import binascii
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.policy.domain import fold
from anonlib.util import arrays

# What is trimmed from the ends of a cell: spaces of every kind, NUL padding and byte-order marks.
PADDING = " \t\r\n\v\f\0\x1a\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"

# A mask of the cells that cannot be read, and the message for the user.
Fault = tuple[np.ndarray, str]


def whole(column: pa.ChunkedArray) -> pa.Array:
    """The column as a single array."""
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_number(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    """Whether the type is string or binary: old Parquet writers store text as plain bytes."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def content(texts: pa.StringArray) -> np.ndarray:
    """The bytes of all cells."""
    offsets, data = arrays.text_buffers(texts)
    return data[offsets[0] : offsets[-1]]


def matches(texts: pa.StringArray, pattern: str) -> np.ndarray:
    """Which texts match the regular expression. A null does not."""
    return arrays.to_numpy(pc.match_substring_regex(texts, pattern)) & arrays.is_valid(texts)


def among(texts: pa.StringArray, values: list[str]) -> np.ndarray:
    return arrays.to_numpy(pc.is_in(texts, arrays.texts(values)))


def loosely_among(texts: pa.StringArray, words: list[str]) -> np.ndarray:
    """Which `texts` are among `words`, ignoring letter case and surrounding padding or quotes."""
    lowered = (pc.utf8_lower(pc.utf8_trim(side, PADDING + '"')) for side in (texts, arrays.texts(words)))
    return arrays.to_numpy(pc.is_in(*lowered))


def without(texts: pa.StringArray, unwanted: np.ndarray) -> pa.StringArray:
    """`texts`, null where `unwanted`."""
    if not unwanted.any():
        return texts
    return pc.if_else(arrays.to_arrow(unwanted), arrays.text(None), texts)


def spelled(cells: pa.Array) -> pa.StringArray:
    """Typed cells as a CSV file would hold them: 7.0 is "7", NaN is null, and midnight is a plain date."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type == pa.uuid():
        return _spelled_uuids(cells.storage)
    if pa.types.is_decimal(cells.type):  # Arrow spells a zero with many places 0E-10
        return pc.replace_substring_regex(cells.cast(pa.string()), r"^0E-\d+$", "0")
    if pa.types.is_duration(cells.type):
        raise pa.ArrowNotImplementedError("a bare count of microseconds would pass for a number")
    if pa.types.is_floating(cells.type):
        return _spelled_floats(cells)
    if pa.types.is_timestamp(cells.type):
        texts = pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
        return pc.replace_substring_regex(texts, " 00:00:00$", "")
    return cells.cast(pa.string())


def _spelled_uuids(cells: pa.FixedSizeBinaryArray) -> pa.StringArray:
    digits = pa.py_buffer(binascii.hexlify(cells.buffers()[1] or b""))
    texts = pa.Array.from_buffers(pa.binary(32), len(cells), [cells.buffers()[0], digits], offset=cells.offset)
    return pc.replace_substring_regex(texts.cast(pa.string()), "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")


def _spelled_floats(cells: pa.Array) -> pa.StringArray:
    """Floats as text. Whole numbers, such as ids that pandas made floats, get no exponent, unlike in Arrow's cast."""
    values = arrays.to_numpy(cells)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        is_whole = (np.abs(values) < np.float64(2**63)) & (np.trunc(values) == values) & arrays.is_valid(cells)
    texts = arrays.to_arrow(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    if is_whole.all():
        return texts
    return without(pc.if_else(arrays.to_arrow(is_whole), texts, cells.cast(pa.string())), np.isnan(values))


def cleaned(texts: pa.StringArray) -> pa.StringArray:
    """`texts` trimmed, in Unicode form NFC, and without the apostrophe that escapes a spreadsheet formula."""
    data = content(texts)
    lowest = data.view(np.int8).min(initial=127)
    if lowest < 0:
        texts = pc.utf8_normalize(pc.utf8_trim(texts, PADDING), "NFC")
    elif lowest <= ord(" "):
        texts = pc.ascii_trim(texts, "".join(filter(str.isascii, PADDING)))
    if lowest <= ord("'") and (data == ord("'")).any():
        texts = pc.replace_substring_regex(texts, r"^'([=+\-@])", r"\1")
    return texts


def present(texts: pa.StringArray, markers: tuple[str, ...]) -> pa.StringArray:
    """`texts`, which must be cleaned, with null for each that is empty or one of the `markers` for missing."""
    offsets, data = arrays.text_buffers(texts)
    lengths = np.diff(offsets)
    absent = lengths == 0
    encoded = [marker.encode() for marker in markers if marker]
    if any((data[offsets[:-1][lengths == len(marker)]] == marker[0]).any() for marker in encoded):
        absent |= among(texts, list(markers))
    return without(texts, absent)


def folded(texts: pa.StringArray) -> pa.StringArray:
    """The form in which cleaned `texts` are compared loosely.

    Letter case, repeated spaces, full-width letters and a final full stop do not count.
    """
    if content(texts).max(initial=0) < 128:
        texts = pc.ascii_lower(texts)
    else:
        texts = arrays.texts([text and fold(unicodedata.normalize("NFKC", text)) for text in texts.to_pylist()])
    return pc.replace_substring_regex(pc.replace_substring_regex(texts, r"\s\s+|[\t\r\n]", " "), r"(\w)\.$", r"\1")


def name_key(name: str) -> str:
    """The form in which "Patient Id", "patient_id" and "PatientID" are one column name."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)|^'(?=[=+\-@])", "", fold(name.strip(PADDING)))
