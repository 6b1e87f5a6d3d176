"""Numbers as people write them: 1234.5, "1,234.5", "1.234,5", "1 234,5", "$12"."""

from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells
from anonlib.io.readers.cells import Fault
from anonlib.util import arrays

# In a column of numbers or dates these can only mean missing. As categories they are ordinary values.
# C writes -nan and -nan(ind).
NOT_AVAILABLE = r"(?i)^([+-]?nan(\(\w*\))?|nat|na|n/a|#n/a|null|none|\\N)$"

NOT_A_NUMBER = 'holds a value that is not a number. Correct it or, if it means "missing", list it in [input] missing.'
AMBIGUOUS = (
    "holds a number with three digits after its only point or comma, which may mark decimals or thousands. "
    'Set [input] decimal = "." or decimal = ",".'
)

_INFINITY = r"(?i)^[+-]?inf(inity)?$"
_PROBE_CELLS = 32  # a cast is slow for each cell that it fails on, so this many are tried first
_CURRENCY = "[$€£¥₹]"
_SPACES = " '\xa0\u2009\u202f’"


def _pattern(decimal: str, thousands: str) -> str:
    groups = rf"({thousands}\d\d\d)+|([{_SPACES}]\d\d\d)+"  # of one kind, or "1 234,567" would have two readings
    grouped = rf"[1-9]\d?\d?({groups})|[1-9]\d?({thousands}\d\d)+{thousands}\d\d\d"  # the latter as in India
    return rf"^[+-]?((\d+|{grouped})({decimal}\d*)?|{decimal}\d+)([eE][+-]?\d+)?$"


_WITH_POINT = _pattern(r"\.", ",")
_WITH_COMMA = _pattern(",", r"\.")


def evidence(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are numbers only if the decimal mark is a point, and which only if it is a comma."""
    texts = _without_currency(texts)
    point, comma = cells.matches(texts, _WITH_POINT), cells.matches(texts, _WITH_COMMA)
    return point & ~comma, comma & ~point


def parse(texts: pa.StringArray, point: bool | None, comma: bool | None) -> tuple[np.ndarray, list[Fault]]:
    """Read cleaned cells as floats, with NaN where missing.

    `point` says whether the point in "1.234" starts the decimals, and `comma` says the same of "1,234". None means
    unknown. Every other spelling can be read in only one way.
    """
    data = cells.content(texts)
    has_point, has_comma = (data == ord(".")).any(), (data == ord(",")).any()
    if (point or not has_point) and (comma or not has_comma):
        plain = pc.replace_substring(texts, ",", ".") if has_comma else texts
        try:
            plain[:_PROBE_CELLS].cast(pa.float64())
            return floats(plain), []
        except pa.ArrowInvalid:
            pass
    return _parse_any(_without_currency(texts), point, comma)


def floats(array: pa.Array) -> np.ndarray:
    array = array.cast(pa.float64(), safe=False)
    values = arrays.to_numpy(array)
    return np.where(arrays.is_valid(array), values, np.nan) if array.null_count else values


def _parse_any(texts: pa.StringArray, point: bool | None, comma: bool | None) -> tuple[np.ndarray, list[Fault]]:
    with_point, with_comma = cells.matches(texts, _WITH_POINT), cells.matches(texts, _WITH_COMMA)
    unread = arrays.is_valid(texts) & ~with_point & ~with_comma
    if unread.any():
        with_point |= cells.matches(texts, _INFINITY)
        unread &= ~with_point & ~cells.matches(texts, NOT_AVAILABLE)
    both, ambiguous = with_point & with_comma, np.zeros(len(texts), bool)
    for mark, is_decimal in ((".", point), (",", comma)):
        marked = both & arrays.to_numpy(pc.match_substring(texts, mark))
        if is_decimal is None:
            ambiguous |= marked
        elif is_decimal == (mark == ","):
            with_point &= ~marked
    values = np.full(len(texts), np.nan)
    for chosen, decimal, thousands in ((with_point, ".", ","), (with_comma & ~with_point, ",", ".")):
        values[chosen] = floats(_plain(texts.filter(arrays.to_arrow(chosen)), decimal, thousands))
    return values, [(unread, NOT_A_NUMBER), (ambiguous, AMBIGUOUS)]


def _without_currency(texts: pa.StringArray) -> pa.StringArray:
    """`texts` without a currency sign, and with a hyphen for a typographic minus."""
    data = cells.content(texts)
    if data.max(initial=0) < 128 and not (data == ord("$")).any():
        return texts
    texts = pc.replace_substring(texts, "\u2212", "-")
    return pc.replace_substring_regex(texts, f"^([+-]?){_CURRENCY}[{_SPACES}]?|[{_SPACES}]?{_CURRENCY}$", r"\1")


def _plain(texts: pa.StringArray, decimal: str, thousands: str) -> pa.StringArray:
    """`texts` without thousands separators, and with a decimal point."""
    data = cells.content(texts).tobytes()
    for gap in thousands + _SPACES:
        if gap.encode() in data:
            texts = pc.replace_substring(texts, gap, "")
    return texts if decimal == "." else pc.replace_substring(texts, decimal, ".")


@cache
def markers(missing: tuple[str, ...]) -> list[float]:
    """Those markers for missing that are numbers, such as -99."""
    found = []
    for marker in missing:
        with suppress(ValueError):
            found.append(float(marker))
    return found
