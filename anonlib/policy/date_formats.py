"""The spellings of a date, as regular expressions whose groups are named after `strptime`'s directives."""

import re
from itertools import pairwise

SERIAL = "excel"  # the date_format that means a spreadsheet's serial day numbers

_ZONE = r"(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?:(?:T|:|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,]\d+)?)? ?(?P<p>[ap]m)? ?{_ZONE}?)?"
_YEAR = r"(?P<Y>\d{4}|\d\d)"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<b>[a-z]{3,9})\.?"
_DIRECTIVES = {
    "%d": r"(?P<d>\d\d?)",
    "%m": r"(?P<m>\d\d?)",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%Y": r"(?P<Y>\d{4})",
    "%y": r"(?P<Y>\d\d)",
    "%H": r"(?P<H>\d\d?)",
    "%I": r"(?P<H>\d\d?)",
    "%M": r"(?P<M>\d\d)",
    "%S": r"(?P<S>\d\d)",
    "%p": r"(?P<p>[ap]m)",
    "%f": r"\d+",
    "%z": _ZONE,
}
_NUMERIC_DIRECTIVES = ("%d", "%m", "%Y", "%y", "%H", "%I", "%M", "%S")

ZONE_AT_END = rf"(?i):\d\d(?:[.,]\d+)? ?(?:[ap]m)? ?(?P<zone>{_ZONE})$"
ISO_WITH_TIME = rf"^\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?{_ZONE}?$"
# In a date such as 03/04/2020, either `first` or `second` may be the day. The reader decides from the whole column.
EITHER_ORDER = rf"(?i)^(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)[-/.] ?{_YEAR}{_TIME}$"
USUAL = (
    EITHER_ORDER,
    rf"(?i)^(?P<Y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_TIME}$",
    rf"(?i)^(?P<Y>(?:1[89]|2[01])\d\d)(?P<m>\d\d)(?P<d>\d\d){_TIME}$",
    rf"(?i)^{_DAY}[-/. ]*{_MONTH_NAME}[-/, ]*{_YEAR}{_TIME}$",
    rf"(?i)^{_MONTH_NAME}[-/ ]*{_DAY}[-/, ]+{_YEAR}{_TIME}$",
)


def pattern(date_format: str) -> str:
    """`date_format` as a regular expression. If the format has no time of day, the date may still end in one.

    Where numbers touch, only the first may lack its leading zero. So with %d%m%Y, 1112020 is 1 November 2020.
    """
    parts = list(filter(None, re.split("(%.)", date_format)))
    body = ""
    for before, part in pairwise(["", *parts]):
        expression = _DIRECTIVES.get(part) or re.escape(part)
        body += expression.replace(r"\d\d?", r"\d\d") if before in _NUMERIC_DIRECTIVES else expression
    return f"(?i)^{body}{'' if '?P<H>' in body else _TIME}$"


def is_valid(date_format: str) -> bool:
    if date_format == SERIAL:
        return True
    try:
        groups = re.compile(pattern(date_format)).groupindex.keys()
    except re.error:  # a directive is used twice
        return False
    known = set(re.findall("%.?", date_format)) <= _DIRECTIVES.keys()
    return known and {"d", "Y"} <= groups and ("m" in groups) != ("b" in groups)


def day_first(date_format: str | None) -> bool | None:
    """Whether `date_format` puts the day before the month. None if it starts with neither."""
    found = re.match(r"[^%]*%([dm])", date_format or "")
    return found[1] == "d" if found else None
