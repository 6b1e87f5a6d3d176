"""Numbers and dates that random text showed to be misread."""

import numpy as np
import pytest

from anonlib.io.readers import dates, numbers
from anonlib.util import arrays


def number(text, *others):
    values, faults = numbers.parse(arrays.texts([text, *others]), None, None)
    return None if any(where[0] for where, _ in faults) else values[0]


def date(text, date_format=None):
    seconds, faults = dates.parse(arrays.texts([text]), dates.Calendar(date_format, None, None))
    return None if any(where[0] for where, _ in faults) else str(np.datetime64(int(seconds[0]), "s"))


@pytest.mark.parametrize(("text", "value"), [("1 234,567", 1234.567), ("1'234.567", 1234.567), ("1,234 567", None)])
def test_thousands_are_set_apart_in_one_way(text, value):
    assert number(text) == value


@pytest.mark.parametrize("text", ["-nan", "-nan(ind)"])
def test_nan_as_c_writes_it_is_missing_beside_any_cell(text):
    assert np.isnan(number(text)) and np.isnan(number(text, "$5"))


@pytest.mark.parametrize("text", ["0000-01-01", "0000/01/01", "1 Jan 0000", "2020-01-31 13:00 am"])
def test_no_dates(text):
    assert date(text) is None


def test_in_a_date_without_marks_only_the_first_number_may_have_lost_its_zero():
    assert date("1112020", "%d%m%Y") == "2020-11-01T00:00:00"
    assert date("1112020", "%m%d%Y") == "2020-01-11T00:00:00"
    assert date("2020111", "%Y%m%d") is None
