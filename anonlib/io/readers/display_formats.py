"""The display formats of SPSS, Stata and SAS that make a number a date, a time or a code with leading zeros.

A cell is read as no more than its format shows. A column that shows only a year or a time of day may store whole dates.
The data holder has never seen those, and would not expect them in a release.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells, formats
from anonlib.io.readers.dates import DAY
from anonlib.util import arrays

# A view makes cells from seconds since 1970 (or from a duration in seconds), and a mask of those that are present.
View: TypeAlias = Callable[[np.ndarray, np.ndarray], pa.Array]


def _moment(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    return arrays.to_arrow(seconds, valid).view(pa.timestamp("s"))


def _date(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    return _moment(seconds - seconds % DAY, valid)


def _first_day(months: int) -> View:
    """A view of the first day of each date's period, which is this many `months` long."""

    def view(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
        month = seconds.astype("M8[s]").astype("M8[M]").astype(np.int64)
        return _moment(_seconds((month - month % months).astype("M8[M]")), valid)

    return view


def _part(field: Callable[[pa.Array], pa.Array]) -> View:
    """One field of the date, as a number."""
    return lambda seconds, valid: field(_moment(seconds, valid))


def _weekday(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    """The day of the week, from 1 for Sunday, as SAS counts."""
    return pc.day_of_week(_moment(seconds, valid), count_from_zero=False, week_start=7)


def _duration(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    length = np.abs(seconds)
    parts = (cells.spelled(arrays.to_arrow(part, valid)) for part in (length // 3600, length // 60 % 60, length % 60))
    clock = pc.binary_join_element_wise(*(pc.ascii_lpad(part, 2, "0") for part in parts), arrays.text(":"))
    return pc.if_else(arrays.to_arrow(seconds < 0), pc.binary_replace_slice(clock, 0, 0, "-"), clock)


def _time_of_day(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    return _duration(seconds % DAY, valid)


def _seconds(dates: np.ndarray) -> np.ndarray:
    return dates.astype("M8[s]").astype(np.int64)


class _Format(NamedTuple):
    names: str  # a pattern for the names, without their widths
    origin: int  # in seconds since 1970
    unit: int  # the seconds in one unit of the stored number
    view: View


# Stata counts from the same day as SAS.
_SPSS_EPOCH, _SAS_EPOCH = (int(np.datetime64(day, "s").astype(np.int64)) for day in ("1582-10-14", "1960-01-01"))
_EUROPE = "(EUR|AFR|CAT|CRO|CSY|DAN|DES|DEU|ENG|ESP|FIN|FRA|FRS|HUN|ITA|MAC|NLD|NOR|POL|PTG|RUS|SLO|SVE)DF"
_ISO = "(IS|[EB])8601"
_SPSS = (
    _Format("DATETIME|YMDHMS", _SPSS_EPOCH, 1, _moment),
    _Format("[AEJS]?DATE|WKYR", _SPSS_EPOCH, 1, _date),
    _Format("MOYR", _SPSS_EPOCH, 1, _first_day(1)),
    _Format("QYR", _SPSS_EPOCH, 1, _first_day(3)),
    _Format("D?TIME", 0, 1, _duration),
)
_SAS = (  # the first match decides
    _Format(f"TIME|HHMM|{_ISO}TM", 0, 1, _duration),
    _Format(f"TOD|TIMEAMPM|NLTIM(E|AP)|NLDATMT[MZ]|{_ISO}(TZ|TX|LZ)", 0, 1, _time_of_day),
    # Dates that are stored as days:
    _Format("YEAR|NLDATEYR", _SAS_EPOCH, DAY, _part(pc.year)),
    _Format("QTRR?", _SAS_EPOCH, DAY, _part(pc.quarter)),
    _Format(f"MONTH|MONNAME|NLDATEMN|{_EUROPE}MN", _SAS_EPOCH, DAY, _part(pc.month)),
    _Format("DAY", _SAS_EPOCH, DAY, _part(pc.day)),
    _Format("JULDAY", _SAS_EPOCH, DAY, _part(pc.day_of_year)),
    _Format(f"WEEKDAY|DOWNAME|NLDATEWN|{_EUROPE}(DN|DWN)", _SAS_EPOCH, DAY, _weekday),
    _Format("YYQR?[BCDNPS]?|YYQZ|NLDATEYQ[LMS]?", _SAS_EPOCH, DAY, _first_day(3)),
    _Format(f"(MMYY|YYMM)[BCDNPS]?|MONYY|YYMON|NLDATEYM[LMS]?|{_EUROPE}MY", _SAS_EPOCH, DAY, _first_day(1)),
    _Format("DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(WEEK|WORD)DAT[EX]|(YY)?WEEK[UVW]|JULIAN", _SAS_EPOCH, DAY, _date),
    _Format(
        f"NLDATE[A-Z]*|{_EUROPE}(DD|DE|WDX|WKX)|{_ISO}DA|PDJUL[GI]|MINGUO|NENGO|H(EB)?DATE", _SAS_EPOCH, DAY, _date
    ),
    # Dates that are stored as seconds:
    _Format("DTYEAR|NLDATMYR", _SAS_EPOCH, 1, _part(pc.year)),
    _Format("NLDATMMN", _SAS_EPOCH, 1, _part(pc.month)),
    _Format("NLDATMWN", _SAS_EPOCH, 1, _weekday),
    _Format("DTYYQC|NLDATMYQ[LMS]?", _SAS_EPOCH, 1, _first_day(3)),
    _Format("DTMONYY|NLDATMYM[LMS]?", _SAS_EPOCH, 1, _first_day(1)),
    _Format(f"DT(DATE|WKDATX|WEEKV)|NLDATM(DT|MD[LMS]?|YW)|{_ISO}DN", _SAS_EPOCH, 1, _date),
    _Format(f"DATETIME|DATEAMPM|MDYAMPM|NLDATM[A-Z]*|{_EUROPE}DT|{_ISO}(DT|DZ|DX|LX)", _SAS_EPOCH, 1, _moment),
)
_ZERO_PADDED = re.compile(r"(?i)(?:[NZ]|%-?0)(\d+)(?:\.0?[fg]?)?")  # N5, Z5. and %05.0f

# Stata names a unit, and then may list the fields to show, as in %tcHH:MM. Letter case tells month from minute.
_STATA = re.compile(r"%-?(?:t(?P<unit>[cCdwmqh])|d)(?P<fields>.*)")
_STATA_FIELD = re.compile(
    r"(?P<literal>!.)|(?P<time>[Hh][Hh]|MM|mm|SS|ss|\.s+|(?i:a\.?m\.?))|(?P<weekday>(?i:da(?:yname|y)?))"
    r"|(?P<day>[DdJjWw])|(?P<month>[Mm]on(?:th)?|[NnMmLl])|(?P<quarter>q)|(?P<half>h)|(?P<year>[CcYy])"
)
_STATA_MONTHS = {"m": 1, "q": 3, "h": 6}
_STATA_WEEKS = 52  # Stata's year always has 52 weeks, and the last is longer
# The first days after the leap seconds, which Stata's %tC counts.
_LEAP_SECOND_ENDS = _seconds(
    np.array(
        [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
        + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
        "M8[M]",
    )
)


def name_of(display: str | None) -> str:
    """An SPSS or SAS format without its width. Its letter case does not count."""
    return (display or "").strip().rstrip("0123456789.").upper()


def shown(values: pa.Array, display: str | None, kind: str) -> pa.Array:
    """`values` as the dates, times or zero-padded codes that `display` shows. `kind` is the file's format."""
    numbers, valid = np.nan_to_num(arrays.to_numpy(values).astype(float)).clip(-1e15, 1e15), arrays.is_valid(values)
    if kind == formats.DTA:
        if stata := _STATA.fullmatch(display or ""):
            unit = stata["unit"] or "d"
            return _stata_view(stata["fields"])(_stata_seconds(numbers, unit), valid)
    else:
        for names, origin, seconds, view in _SPSS if kind in (formats.SAV, formats.POR) else _SAS:
            if re.fullmatch(names, name_of(display)):
                return view(origin + _whole_seconds(numbers * seconds, towards_zero=view is _duration), valid)
    exact_below = 2**24 if values.type == pa.float32() else 2**53
    # A larger number stays a number, so that as an id it is known to be rounded.
    if (zeros := _ZERO_PADDED.fullmatch(display or "")) and numbers.max(initial=0) < exact_below:
        texts = cells.spelled(values)
        return pc.if_else(arrays.to_arrow(numbers < 0), texts, pc.ascii_lpad(texts, int(zeros[1]), "0"))
    return values


def _whole_seconds(seconds: np.ndarray, towards_zero: bool = False) -> np.ndarray:
    """Round down to whole seconds. A float that falls just short of a second is rounded up to it."""
    sign = np.sign(seconds) if towards_zero else 1
    return (sign * np.floor(sign * seconds + 1e-4)).clip(-1e12, 1e12).astype(np.int64)


def _stata_seconds(numbers: np.ndarray, unit: str) -> np.ndarray:
    """Seconds since 1970. A week, month, quarter or half year is read as its first day."""
    if unit == "d":
        return _SAS_EPOCH + _whole_seconds(np.floor(numbers) * DAY)
    if unit == "c":
        return _SAS_EPOCH + _whole_seconds(numbers / 1000)
    if unit == "C":
        seconds = _SAS_EPOCH + _whole_seconds(numbers / 1000)
        return seconds - np.searchsorted(
            np.sort(_LEAP_SECOND_ENDS) + np.arange(len(_LEAP_SECOND_ENDS)), seconds, "right"
        )
    periods = np.floor(numbers).clip(-1e5, 1e5).astype(np.int64)
    if unit == "w":
        years, weeks = np.divmod(periods, _STATA_WEEKS)
        return _seconds(np.datetime64("1960") + years.astype("m8[Y]")) + weeks * 7 * DAY
    return _seconds(np.datetime64("1960-01") + (periods * _STATA_MONTHS[unit]).astype("m8[M]"))


def _stata_view(fields: str) -> View:
    found = {match.lastgroup for match in _STATA_FIELD.finditer(fields)} - {"literal"}
    if not found or ("time" in found and "day" in found):
        return _moment
    if "day" in found:
        return _date
    if "time" in found:
        return _time_of_day
    if "year" not in found:
        return _part(pc.month) if "month" in found else _weekday if "weekday" in found else _part(pc.quarter)
    months = next((count for field, count in (("month", 1), ("quarter", 3), ("half", 6)) if field in found), None)
    return _first_day(months) if months else _part(pc.year)
