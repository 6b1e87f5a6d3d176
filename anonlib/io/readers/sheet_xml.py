"""What fastexcel does not report about an xlsx sheet, read from its XML.

That is how far the cells reach, which numbers a spreadsheet has rounded, and which have a number format that shows
leading zeros, such as 00000 or 000-00-0000.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.errors import InputError
from anonlib.io.readers import cells, numbers
from anonlib.util import arrays
from anonlib.util.threads import in_parallel

_BATCH_BYTES = 2**22
# Cells; fastexcel takes 32 bytes for each cell of the rectangle around the data, even an empty one.
_HARMLESS_AREA = 2**21

_DIMENSION = re.compile(rb"""dimension ref=["'](?:\w+:)?([A-Z]{1,3})([1-9]\d{0,6})["']""")

# These match the text of a cell from just after "<c".
_HAS_VALUE = r"^[^>]*[^/]>(?s:.*)<(\w+:)?(v|is)[ >]"
_REFERENCE = r"""^(?:[^>]*\s)?r=["'](?P<column>[A-Z]{1,3})(?P<row>\d{1,9})["']"""
_STYLE = r"""^(?:[^>]*\s)?s=["'](?P<style>%s)["']"""
_NOT_NUMERIC = r"""^(?:[^>]*\s)?t=["'][^n]"""
_LONG_NUMBER = r"<(\w+:)?v>-?([1-9]\d{15}|[\d.]+[eE]\+?(1[5-9]|[2-9]\d|\d{3}))"

_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_TOKEN = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.')
_LIMIT = re.compile(r"\[(<=?|>=?|=)(\d+)\]")
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "=": np.equal}


@dataclass(frozen=True)
class Scan:
    """What a sheet's XML shows. As in fastexcel, rows count from 0, and columns from the first that holds anything."""

    rounded: set[int]  # the columns that hold a number of 16 digits or more
    padded: list[tuple[int, np.ndarray, str]]  # a column, some rows, and their number format, which has leading zeros


class Package:
    """An xlsx file."""

    def __init__(self, content: bytes, name: str) -> None:
        self._zip, self._name = zipfile.ZipFile(io.BytesIO(content)), name
        self._members = {member.replace("\\", "/").lower(): member for member in self._zip.namelist()}
        if "xl/workbook.xml" not in self._members:
            kinds = {"xl/workbook.bin": "an xlsb workbook", "content.xml": "an OpenDocument file"}
            kind = next((kind for member, kind in kinds.items() if member in self._members), None)
            remedy = "Save it as xlsx" if kind else "Unpack it first"
            raise InputError(f"{name} is {kind or 'a zip archive'}, which SP-SV does not read. {remedy}.")
        targets = {link.get("Id"): link.get("Target", "") for link in self._elements("xl/_rels/workbook.xml.rels", "*")}
        self._sheets = {
            sheet.get("name"): posixpath.normpath(posixpath.join("/xl", targets[link]))[1:]
            for sheet in self._elements("xl/workbook.xml", "{*}sheets/*")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        codes = {
            one.get("numFmtId"): one.get("formatCode", "") for one in self._elements("xl/styles.xml", "{*}numFmts/*")
        }
        styles = (codes.get(style.get("numFmtId"), "") for style in self._elements("xl/styles.xml", "{*}cellXfs/*"))
        self._formats = {number: code for number, code in enumerate(styles) if _pads_with_zeros(code)}

    def scan(self, sheet: str) -> Scan:
        """Find the long and the zero-padded numbers. Raises if a stray cell would make the sheet far too large."""
        place = f'{self._name} sheet "{sheet}"'
        member = self._members[self._sheets[sheet].lower()]
        if self._is_plain(member):
            return Scan(set(), [])
        with self._zip.open(member) as xml:
            found = list(in_parallel(partial(self._examine, place), _cells(xml)))
        rows, columns, styles, is_long = (np.concatenate(parts) for parts in zip(*found, strict=True))
        if not len(rows):
            return Scan(set(), [])
        _check_reach(place, rows, columns)
        columns -= columns.min()
        padded = np.flatnonzero(styles >= 0)
        keys = columns[padded].astype(np.int64) << 32 | styles[padded]
        groups = [
            (key >> 32, rows[padded[keys == key]], self._formats[key % 2**32]) for key in np.unique(keys).tolist()
        ]
        return Scan(set(columns[is_long].tolist()), groups)

    def _is_plain(self, member: str) -> bool:
        """Whether the full scan can be skipped: no long number, no zero-padding style, and no far-off cell."""
        with self._zip.open(member) as xml:
            declared = _DIMENSION.search(xml.read(2**12))
            xml.seek(0)
            if not declared:
                return False
            column, row = (part.decode() for part in declared.groups())
            width = int(_columns(arrays.texts([column]))[0]) + 1
            if width * int(row) > max(_HARMLESS_AREA, self._zip.getinfo(member).file_size // 8):
                return False
            outside = rf"""r=["']({_beyond(column, "A", "Z")}|[A-Z]+({_beyond(row, "0", "9")}))"""
            pattern = "|".join([outside, _LONG_NUMBER, *(rf"""\ss=["']{style}["']""" for style in self._formats)])
            found = list(in_parallel(lambda text: cells.matches(text, pattern)[0], _batches(xml, b"<")))
        return not any(found)

    def _elements(self, member: str, path: str) -> list[ElementTree.Element]:
        return (
            ElementTree.fromstring(self._zip.read(self._members[member])).findall(path)
            if member in self._members
            else []
        )

    def _examine(self, place: str, texts: pa.StringArray) -> tuple[np.ndarray, ...]:
        """For each cell with a value: its row, its column, its style if that pads with zeros, and whether it is too
        long.
        """
        texts = texts.filter(arrays.to_arrow(cells.matches(texts, _HAS_VALUE)))
        styles, is_long = np.full(len(texts), -1, np.int32), cells.matches(texts, _LONG_NUMBER)
        if self._formats:
            style = _STYLE % "|".join(map(str, self._formats))
            padded = cells.matches(texts, style)
            styles[padded] = _integers(pc.extract_regex(texts.filter(arrays.to_arrow(padded)), style).field("style"))
        special = is_long | (styles >= 0)
        special[special] = ~cells.matches(texts.filter(arrays.to_arrow(special)), _NOT_NUMERIC)
        references = pc.extract_regex(texts, _REFERENCE)
        placed = arrays.is_valid(references)
        if (special & ~placed).any():
            raise InputError(f"{place} does not say where its cells stand. Open it in a spreadsheet and save it again.")
        letters, rows = references.drop_null().flatten()
        return (
            _integers(rows) - 1,
            _columns(letters),
            np.where(special, styles, -1)[placed],
            (special & is_long)[placed],
        )


def _cells(xml: IO[bytes]) -> Iterator[pa.StringArray]:
    """The text from each cell's attributes up to the next cell, in one batch or more."""
    root = re.search(rb"<(\w+:)?worksheet\b", xml.read(2**12))
    tag = b"<%sc " % (root and root[1] or b"")
    xml.seek(0)
    return (pc.split_pattern(batch, tag).flatten()[1:].view(pa.string()) for batch in _batches(xml, tag))


def _batches(xml: IO[bytes], tag: bytes) -> Iterator[pa.BinaryArray]:
    """The XML, cut before some of the `tag`s. Each batch is an array of one value."""
    data = xml.read(_BATCH_BYTES)
    while data:
        more = xml.read(_BATCH_BYTES)
        end = max(data.rfind(tag), 0) if more else len(data)
        offsets = pa.py_buffer(np.array([0, end], np.int32))
        yield pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
        data = data[end:] + more


def _check_reach(place: str, rows: np.ndarray, columns: np.ndarray) -> None:
    """Raise if a stray cell far from the table would make fastexcel allocate a huge, nearly empty sheet."""
    by_row, by_column = (
        np.diff(np.flatnonzero(np.bincount(places + 1, minlength=1)), prepend=0) for places in (rows, columns)
    )
    height, width = int(rows.max()) + 1, int(columns.max() - columns.min()) + 1
    if height * width > max(_HARMLESS_AREA, min(2 * len(by_row) * len(by_column), 1000 * len(rows))):
        far = rows.argmax() if height / len(by_row) > width / len(by_column) else columns.argmax()
        raise InputError(
            f"{place} has a cell at {_letters(int(columns[far]))}{rows[far] + 1}, far from its table. Delete that cell "
            "or, if the table is on another sheet, name that one in [input] sheet."
        )


def _beyond(limit: str, first: str, last: str) -> str:
    """A pattern for the numerals after `limit`, whose digits go from `first` to `last`."""
    greater = (
        f"{limit[:place]}[{chr(ord(digit) + 1)}-{last}][{first}-{last}]{{{len(limit) - place - 1}}}"
        for place, digit in enumerate(limit)
        if digit != last
    )
    return "|".join([f"[{first}-{last}]{{{len(limit) + 1}}}", *greater])


def _columns(letters: pa.StringArray) -> np.ndarray:
    """Column letters as numbers: 0 for A, and 26 for AA."""
    digits = cells.content(pc.ascii_lpad(letters, 3, "@")).reshape(-1, 3).astype(np.int32) - ord("@")
    return digits @ np.array([26 * 26, 26, 1], np.int32) - 1


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _integers(digits: pa.StringArray) -> np.ndarray:
    return arrays.to_numpy(digits.cast(pa.int32()))


class _Layout(NamedTuple):
    """One section of a number format that pads with zeros."""

    parts: list[str | None]  # the format up to its last digit before the point; None stands for a digit
    least: int  # how many digits are always shown
    places: int  # how many decimals are always shown

    @classmethod
    def of(cls, section: str) -> "_Layout | None":
        """None for dates, percentages, fractions and the like, and for a format that adds no zero."""
        tokens = [token for token in _TOKEN.findall(section) if token[0] not in "[_*,"]
        if any(re.fullmatch(r"[A-Za-z%?@]", token) for token in tokens):
            return None
        point = tokens.index(".") if tokens.count(".") == 1 else len(tokens)
        digits = [place for place, token in enumerate(tokens[:point]) if token in "0#"]
        if not digits:
            return None
        parts = [None if token in "0#" else token.strip('"').removeprefix("\\") for token in tokens[: digits[-1] + 1]]
        least = len("".join(tokens[place] for place in digits).lstrip("#"))
        _pads_with_zeros = least > 1 or (parts[0] or "").startswith("0")
        return cls(parts, least, tokens[point:].count("0")) if _pads_with_zeros else None

    def shown(self, texts: pa.StringArray) -> pa.StringArray:
        """Fill the layout with digits from the right. Its first place takes all the digits that are left over."""
        whole, decimals = pc.extract_regex(texts, r"^(?P<whole>\d+)\.?(?P<decimals>\d*)$").flatten()
        whole, count = pc.ascii_lpad(whole, self.least, "0"), self.parts.count(None)
        pieces, left = [], count
        for part in self.parts:
            if part is None:
                pieces.append(pc.utf8_slice_codeunits(whole, 0 if left == count else -left, (1 - left) or None))
                left -= 1
            else:
                pieces.append(arrays.text(part))
        decimals = pc.replace_substring_regex(pc.ascii_rpad(decimals, self.places, "0"), r"^(\d)", r".\1")
        return pc.binary_join_element_wise(*pieces, decimals, arrays.text(""))


def _pads_with_zeros(code: str) -> bool:
    return any(map(_Layout.of, _SECTION.findall(code)))


def formatted(texts: pa.StringArray, code: str) -> pa.StringArray:
    """Numbers as the format `code` shows them, but without any unit after them. Negative numbers stay as they are."""
    left = cells.matches(texts, r"^\d+(\.\d+)?$")
    values = numbers.floats(cells.without(texts, ~left))
    for section in _SECTION.findall(code):
        limit = _LIMIT.search(section)
        chosen = left & _COMPARISONS[limit[1]](values, float(limit[2])) if limit else left
        if chosen.any() and (layout := _Layout.of(section)):
            mask = arrays.to_arrow(chosen)
            texts = pc.replace_with_mask(texts, mask, layout.shown(texts.filter(mask)))
        left = left & ~chosen
    return texts
