"""The display formats of SPSS, Stata and SAS that make a number a date, a time or a code with leading zeros."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import cells, formats
from anonlib.io.readers.dates import DAY
from anonlib.util import arrays

# By display format: a date's origin, and how many seconds it counts in. pyreadstat knows only some of these.
_Dates = dict[str, tuple[str, float]]
_SPSS_DATES: _Dates = {r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*": ("1582-10-14", 1)}
_STATA_DATES: _Dates = {r"%-?t?d.*": ("1960-01-01", DAY), r"%-?t[cC](?![Hh]).*": ("1960-01-01", 0.001)}
_SAS_DATES: _Dates = {
    r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX)|NLDATM[A-Z]*|(IS|[EB])8601D[TNZX])[\d.]*": ("1960-01-01", 1),
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|WEEKDAT[EX]|WORDDAT[EX]|JULIAN|NLDATE[A-Z]*|"
    r"(IS|[EB])8601DA)[\d.]*": ("1960-01-01", DAY),
}
_DATES: dict[str, _Dates] = {formats.SAV: _SPSS_DATES, formats.POR: _SPSS_DATES, formats.DTA: _STATA_DATES}
_STATA_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}  # periods since 1960, which are read as their first days
_TIMES = re.compile(r"(D?TIME|HHMM|TOD|TIMEAMPM|(IS|[EB])8601TM)[\d.]*|(?P<stata>%-?t[cC][Hh].*)")
_ZEROS = re.compile(r"(?:[NZ]|%0)(\d+)(?:\.0?f?)?")  # N5, Z5. and %05.0f


def shown(values: pa.Array, display: str | None, kind: str) -> pa.Array:
    """`values` as the dates, times or zero-padded codes that `display` shows. `kind` is the file's format."""
    display = display or ""
    numbers, valid = np.nan_to_num(arrays.to_numpy(values).astype(float)).clip(-1e15, 1e15), arrays.is_valid(values)
    for pattern, (origin, unit) in _DATES.get(kind, _SAS_DATES).items():
        if re.fullmatch(pattern, display):
            seconds = np.floor(numbers * unit + 1e-4).clip(-1e12, 1e12) + np.datetime64(origin, "s").astype(np.int64)
            return arrays.to_arrow(seconds.astype(np.int64), valid).view(pa.timestamp("s"))
    if months := _STATA_MONTHS.get(display.replace("-", "")[:3]):
        firsts = np.datetime64("1960-01") + (numbers.clip(-1e4, 1e5).astype(np.int64) * months).astype("m8[M]")
        return arrays.to_arrow(firsts.astype("M8[D]").astype(np.int32), valid).view(pa.date32())
    if time := _TIMES.fullmatch(display):
        seconds = np.floor(np.abs(numbers) / (1000 if time["stata"] else 1) + 1e-4).astype(np.int64)
        parts = (arrays.to_arrow(part, valid) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60))
        clock = pc.binary_join_element_wise(
            *(pc.ascii_lpad(cells.spelled(part), 2, "0") for part in parts), arrays.text(":")
        )
        return pc.if_else(arrays.to_arrow(numbers < 0), pc.binary_replace_slice(clock, 0, 0, "-"), clock)
    if (zeros := _ZEROS.fullmatch(display)) and numbers.max(initial=0) < (
        2**24 if values.type == pa.float32() else 2**53
    ):
        # A larger one stays a number, so that as an id it is known to be rounded.
        texts = cells.spelled(values)
        return pc.if_else(arrays.to_arrow(numbers < 0), texts, pc.ascii_lpad(texts, int(zeros[1]), "0"))
    return values
