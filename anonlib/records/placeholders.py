"""Dates that programs and clerks write for "unknown" or "never"."""

import re

import numpy as np


def _days(*dates: str) -> np.ndarray:
    return np.array(dates, "datetime64[D]").astype(np.int64)


# Every day of these years: the lowest and highest of SQL Server, Oracle, Excel and their like.
_YEARS = _days("0001-01-01", "1753-12-31", "1899-01-01", "1900-12-31", "2999-01-01", "9999-12-31").reshape(-1, 2)
_ROUND_YEARS = (1799, 1800, 1840, 1841, 1850, 1888, 1901, 1904, 2049, 2050, 2078, 2222, *range(2099, 2901, 100))
_SINGLE_DAYS = _days(
    *(f"{year}-{day}" for year in (*_ROUND_YEARS, *range(2100, 2901, 100)) for day in ("01-01", "12-31")),
    *("1858-11-17", "1901-12-13", "2038-01-19", "2079-06-06", "2106-02-07", "2262-04-11"),  # where a type ends
)
_RECENT_EPOCHS = _days("1960-01-01", "1969-12-31", "1970-01-01")  # a zero in SAS, Stata or Unix
_BIRTH = re.compile(r"birth|born|dob|geb|naiss|nacim|nasc", re.IGNORECASE)


def is_placeholder(days: np.ndarray, column: str) -> np.ndarray:
    """Which days are placeholders. In a column of birth dates, epochs such as 1970-01-01 are not: they are real
    birthdays, and once shifted they hide among their neighbours.
    """
    found = np.isin(days, _SINGLE_DAYS if _BIRTH.search(column) else np.append(_SINGLE_DAYS, _RECENT_EPOCHS))
    for first, last in _YEARS:
        found |= (days >= first) & (days <= last)
    return found
