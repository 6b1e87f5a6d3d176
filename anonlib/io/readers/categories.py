"""Matching cells to a policy's list of values."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells
from anonlib.util import arrays

UNLISTED = -1


class _Lookup:
    """Finds the code for a key. A key that several values share matches none of them."""

    def __init__(self, keys: Sequence[str | None]) -> None:
        counts = Counter(keys)
        codes = [code for code, key in enumerate(keys) if key is not None and counts[key] == 1]
        self._keys = arrays.texts([keys[code] for code in codes])
        self._codes = np.array([*codes, UNLISTED], np.int64)

    def find(self, texts: pa.StringArray) -> np.ndarray:
        found = pc.index_in(texts, self._keys)
        return self._codes[np.where(arrays.is_valid(found), arrays.to_numpy(found), -1)]


class Matcher:
    """Maps cells to codes.

    It tries these in order: an exact match, a marker for missing, a match that ignores case, and an equal number. With
    `by_prefix`, a cell that is still unlisted then goes to the longer of its two `prefixes` that is listed.
    """

    def __init__(self, values: tuple[str, ...], by_prefix: bool = False) -> None:
        self._size, self._values, self._by_prefix = len(values), values, by_prefix
        self._exact = _Lookup(values)

    def codes(self, distinct: pa.StringArray, missing: tuple[str, ...], typed: bool) -> np.ndarray:
        """The code of each cell, or UNLISTED. `typed` says that numbers may have lost leading or trailing zeros."""
        codes = np.where(arrays.is_valid(distinct), self._exact.find(distinct), self._size)

        def unlisted() -> tuple[np.ndarray, pa.StringArray]:
            rest = np.flatnonzero(codes == UNLISTED)
            return rest, cells.cleaned(distinct.take(arrays.to_arrow(rest)))

        rest, texts = unlisted()
        if len(rest):
            absent = np.where(arrays.is_valid(cells.present(texts, missing)), UNLISTED, self._size)
            found = self._exact.find(texts)
            codes[rest] = np.where(found == UNLISTED, absent, found)
            rest, texts = unlisted()
        if len(rest):
            codes[rest] = self._folded.find(cells.folded(texts))
            rest, texts = unlisted()
        if len(rest):
            codes[rest] = self._same_number(texts, typed)
        if self._by_prefix:
            rest, texts = unlisted()
            near, far = map(self._exact.find, prefixes(texts))
            codes[rest] = np.where(near == UNLISTED, far, near)
        return codes

    @cached_property
    def _folded(self) -> _Lookup:
        return _Lookup(cells.folded(cells.cleaned(arrays.texts(self._values))).to_pylist())

    @cached_property
    def _numbers(self) -> _Lookup:
        return _Lookup([_as_stored(value) for value in self._values])

    @cached_property
    def _has_decimals(self) -> bool:
        return any(re.search(r"\d[.,]\d", value) for value in self._values)

    def _same_number(self, texts: pa.StringArray, typed: bool) -> np.ndarray:
        """Match cells by numeric value, since pandas may write 1 as "1.0".

        Text is not matched so if the list has values such as "250.1", because "250.0" may then differ from "250".
        """
        if typed:
            texts = pc.replace_substring_regex(texts, r"^0+(\d)", r"\1")
            return self._numbers.find(pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0+$", r"\1"))
        if self._has_decimals:
            return np.full(len(texts), UNLISTED)
        return self._exact.find(pc.replace_substring_regex(texts, r"^(-?\d+)[.,]0$", r"\1"))


def prefixes(codes: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Each code's long and short prefix: E11* and E* for E11.65, 021* and 0* for 02155, and K4* and K* for K45."""
    padded = pc.utf8_upper(codes)
    for short, zeros in ((r"^(\d)(\.|$)", "00"), (r"^(\d\d)(\.|$)", "0")):  # ICD-9's 038 is often stored as 38
        padded = pc.replace_substring_regex(padded, short, zeros + r"\1\2")
    near = pc.replace_substring_regex(padded, r"(?s)^(.{1,3}).+$", r"\1")
    star, nothing = arrays.text("*"), arrays.text("")
    return (
        pc.binary_join_element_wise(near, star, nothing),
        pc.binary_join_element_wise(pc.utf8_slice_codeunits(padded, 0, 1), star, nothing),
    )


def _as_stored(value: str) -> str | None:
    """How a listed value reads after it has been stored as a number: "02155" as "2155", and "1.50" as "1.5"."""
    number = re.fullmatch(r"(-?)0*(\d+?)(?:\.(\d*?)0*)?", value)
    return number and number[1] + number[2] + (f".{number[3]}" if number[3] else "")


@lru_cache(maxsize=1024)
def matcher(values: tuple[str, ...], by_prefix: bool = False) -> Matcher:
    return Matcher(values, by_prefix)
