"""A spreadsheet's number formats that show a code with leading zeros, such as 00000 or 000-00-0000."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells, numbers
from anonlib.util import arrays

_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_TOKEN = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.')
_LIMIT = re.compile(r"\[(<=?|>=?|=)(\d+)\]")
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "=": np.equal}


class _Layout(NamedTuple):
    parts: list[str | None]  # up to the last whole digit; None stands for a digit
    least: int  # digits that are always shown
    places: int  # decimals that are always shown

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
        has_zeros = least > 1 or (parts[0] or "").startswith("0")
        return cls(parts, least, tokens[point:].count("0")) if has_zeros else None

    def shown(self, texts: pa.StringArray) -> pa.StringArray:
        """Digits fill the layout from the right, and the first place takes any that are left. None is rounded off."""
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


def has_zeros(code: str) -> bool:
    return any(map(_Layout.of, _SECTION.findall(code)))


def shown(texts: pa.StringArray, code: str) -> pa.StringArray:
    """Numbers as the format `code` shows them, but without a unit after them. Negative ones are no codes, and stay."""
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
