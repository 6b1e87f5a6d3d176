"""Dates as people write them. A date is the one on the writer's calendar: a time zone is ignored."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells, numbers
from anonlib.io.readers.cells import Fault
from anonlib.policy import date_formats
from anonlib.util import arrays

DAY = 86_400  # seconds

NOT_A_DATE = (
    'holds a value that is not a date. Correct it, give its spelling as in [input] date_format = "%d/%m/%Y" '
    f'("{date_formats.SERIAL}" for a spreadsheet\'s day numbers) or, if it means "missing", list it in [input] missing.'
)
AMBIGUOUS = (
    "holds a date that may have its day or its month first. "
    'Set [input] date_format = "%d/%m/%Y" or date_format = "%m/%d/%Y".'
)
OTHER_ORDER = (
    "holds a date whose day and month are not in the order of [input] date_format, or of the file's first rows. "
    "Write all dates in one order."
)
NO_CENTURY = (
    "holds a date with a two-digit year, and the column's range does not settle the century. "
    "Export the dates with four-digit years."
)

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_SERIAL_OF_1970 = 25_569  # the number of 1970-01-01 in a spreadsheet
_YEAR_ONE = -719_162 * DAY  # 0001-01-01, in seconds since 1970


@dataclass(frozen=True)
class Calendar:
    """What it takes to read a column's dates."""

    date_format: str | None
    day_first: bool | None
    years: tuple[int, int] | None  # the first and last year of the column's range, which settle two-digit years


def evidence(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are dates only if the day comes first, and which only if the month does."""
    day_first, month_first = np.zeros((2, len(texts)), bool)
    found = cells.matches(texts, date_formats.EITHER_ORDER)
    if found.any():
        parts = pc.extract_regex(texts.filter(arrays.to_arrow(found)), date_formats.EITHER_ORDER)
        first, second = _integers(parts, "first"), _integers(parts, "second")
        day_first[found] = (first > 12) & (first <= 31) & (second <= 12)
        month_first[found] = (second > 12) & (second <= 31) & (first <= 12)
    return day_first, month_first


def typed_seconds(array: pa.Array) -> np.ndarray:
    """Arrow dates or timestamps as seconds since 1970, NaN where missing."""
    if pa.types.is_date(array.type):
        return numbers.floats(array.cast(pa.date32(), safe=False).view(pa.int32())) * DAY
    local = pc.local_timestamp(array) if array.type.tz else array
    seconds = arrays.to_numpy(local) // {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[array.type.unit]
    return np.where(arrays.is_valid(array), seconds, np.nan)


def parse(texts: pa.StringArray, calendar: Calendar) -> tuple[np.ndarray, list[Fault]]:
    """Read cleaned cells as seconds since 1970, with NaN where missing."""
    if not (calendar.date_format or "").startswith("%Y-%d") and (seconds := _iso(texts)) is not None:
        return seconds, []
    distinct = texts.dictionary_encode(null_encoding="encode")
    seconds, faults = _parse_any(distinct.dictionary, calendar)
    rows = arrays.to_numpy(distinct.indices)
    return seconds[rows], [(where[rows], problem) for where, problem in faults if where.any()]


def clocks(texts: pa.StringArray, seconds: np.ndarray) -> pa.StringArray | None:
    """The time of day of each parsed cell, as "T14:36:55" and its zone, or "" for midnight without a zone.

    Returns None if no cell has a time.
    """
    time = np.nan_to_num(seconds).astype(np.int64) % DAY
    if not time.any() and not (cells.content(texts) == ord(":")).any():
        return None
    nothing = arrays.text("")
    zones = pc.struct_field(pc.extract_regex(texts, date_formats.ZONE_AT_END), "zone").fill_null(nothing)
    zones = pc.replace_substring_regex(zones, "(?i)UTC|GMT|Z", "Z")
    times = arrays.to_arrow(time.astype(np.int32)).view(pa.time32("s")).cast(pa.string())
    has_time = arrays.to_arrow((time > 0) | ~cells.among(zones, [""]))
    return pc.if_else(has_time, pc.binary_join_element_wise(arrays.text("T"), times, zones, nothing), nothing)


def _iso(texts: pa.StringArray) -> np.ndarray | None:
    """The fast path, for a column in which all cells are ISO 8601 dates, or all are such dates with times.

    Otherwise None.
    """
    lengths = np.diff(arrays.text_buffers(texts)[0])[arrays.is_valid(texts)]
    if (lengths != 10).any():
        if cells.matches(texts, date_formats.ISO_WITH_TIME).sum() < len(lengths):
            return None
        texts = pc.binary_slice(texts.view(pa.binary()), 0, 19).view(pa.string())
    try:
        texts.drop_null()[:8].cast(pa.timestamp("s"))  # a cast is slow for each cell that it fails on
        seconds = typed_seconds(texts.cast(pa.timestamp("s")))
    except pa.ArrowInvalid:
        return None
    return None if (seconds < _YEAR_ONE).any() else seconds


def _parse_any(texts: pa.StringArray, calendar: Calendar) -> tuple[np.ndarray, list[Fault]]:
    seconds = np.full(len(texts), np.nan)
    faults = {problem: np.zeros(len(texts), bool) for problem in (AMBIGUOUS, OTHER_ORDER, NO_CENTURY, NOT_A_DATE)}
    unread = arrays.is_valid(texts) & ~cells.matches(texts, numbers.NOT_AVAILABLE)
    patterns = list(date_formats.USUAL)
    if calendar.date_format == date_formats.SERIAL:
        found = cells.matches(texts, r"^\d{1,6}([.,]\d+)?$")
        serials, _ = numbers.parse(texts.filter(arrays.to_arrow(found)), point=True, comma=True)
        seconds[found] = np.round((serials - _SERIAL_OF_1970) * DAY)
        unread &= ~found
    elif calendar.date_format:
        patterns.insert(0, date_formats.pattern(calendar.date_format))
    for pattern in patterns:
        if unread.any() and (found := unread & cells.matches(texts, pattern)).any():
            parts = pc.extract_regex(texts.filter(arrays.to_arrow(found)), pattern)
            seconds[found], problems = _from_parts(parts, calendar)
            for where, problem in problems:
                faults[problem][found] = where
            unread &= ~found
    faults[NOT_A_DATE] |= unread
    return seconds, [(where, problem) for problem, where in faults.items()]


def _from_parts(parts: pa.StructArray, calendar: Calendar) -> tuple[np.ndarray, list[Fault]]:
    day, month, faults = _day_and_month(parts, calendar.day_first)
    year, no_century = _year(parts, calendar.years)
    time, is_time = _time(parts)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (
        start.astype("datetime64[D]").astype(np.int64) for start in (months, months + np.timedelta64(1, "M"))
    )
    is_year = (year > 0) | no_century  # a year without its century is reported as that, and not as an invalid date
    is_date = is_year & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & is_time
    return (first + day - 1) * DAY + time, [*faults, (no_century, NO_CENTURY), (~is_date, NOT_A_DATE)]


def _day_and_month(parts: pa.StructArray, day_first: bool | None) -> tuple[np.ndarray, np.ndarray, list[Fault]]:
    if "b" in parts.type.names:
        found = pc.index_in(pc.ascii_lower(parts.field("b")), arrays.texts(list(_MONTH_NUMBERS)))
        month = np.array([*_MONTH_NUMBERS.values(), 0])[np.where(arrays.is_valid(found), arrays.to_numpy(found), -1)]
        return _integers(parts, "d"), month, []
    if "m" in parts.type.names:
        return _integers(parts, "d"), _integers(parts, "m"), []
    first, second = _integers(parts, "first"), _integers(parts, "second")
    if day_first is not None:
        day, month = (first, second) if day_first else (second, first)
        return day, month, [((month > 12) & (month <= 31) & (day <= 12), OTHER_ORDER)]
    dotted = cells.among(parts.field("mark"), ["."])  # no country writes month.day.year
    ambiguous = ~dotted & (first <= 12) & (second <= 12) & (first != second) & (first * second > 0)
    swapped = ~dotted & (second > 12)
    return np.where(swapped, second, first), np.where(swapped, first, second), [(ambiguous, AMBIGUOUS)]


def _year(parts: pa.StructArray, years: tuple[int, int] | None) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's year, and which cells have a two-digit year that fits no year of the range, or several."""
    year = _integers(parts, "Y")
    short = arrays.to_numpy(pc.binary_length(parts.field("Y"))) == 2
    if years is None:
        return year, short
    earliest = years[0] + (year - years[0]) % 100
    return np.where(short, earliest, year), short & ((earliest > years[1]) | (earliest + 100 <= years[1]))


def _time(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's seconds since midnight, and which cells hold a valid time of day."""
    hour, minute, second = (_integers(parts, name) for name in "HMS")
    is_time = (hour < 24) & (minute < 60) & (second <= 60)
    if "p" in parts.type.names:
        half = pc.ascii_lower(parts.field("p"))
        is_time &= (hour <= 12) | ~cells.among(half, ["am"])
        hour = np.where(cells.among(half, [""]), hour, hour % 12 + 12 * cells.among(half, ["pm"]))
    return hour * 3600 + minute * 60 + np.minimum(second, 59), is_time


def _integers(parts: pa.StructArray, name: str) -> np.ndarray:
    """The regex group `name` as integers, with 0 where the pattern or the cell lacks it."""
    if name not in parts.type.names or not len(cells.content(parts.field(name))):
        return np.zeros(len(parts), np.int64)
    return arrays.to_numpy(pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()))
