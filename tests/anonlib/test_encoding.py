import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from anonlib import encoding
from anonlib.errors import InputError
from anonlib.io.readers import block_of, open_inputs, read_table, streams
from anonlib.policy import Categories, Column, Grid, InputSettings

ANY = Column("x")
DAY = datetime.date(2020, 1, 31)


def block(cells, **settings):
    return block_of(pa.table({"x": cells}), InputSettings(**settings))


def codes(cells, domain, **settings):
    return encoding.encode(block(cells, **settings), Column("x", domain=domain)).tolist()


def grid(low, high, step=1):
    return Grid(*(Decimal(str(number)) for number in (low, high, step)))


def years(first, last):
    days = ((datetime.date(*day) - datetime.date(1970, 1, 1)).days for day in ((first, 1, 1), (last, 12, 31)))
    return Column("x", domain=Grid(*map(Decimal, days), is_date=True))


def from_file(tmp_path, text, read, **settings):
    (tmp_path / "t.csv").write_text(text)
    (source,) = open_inputs([tmp_path / "t.csv"], InputSettings(**settings))
    return [cell for piece in source.pieces(["x"]) for cell in read(piece(), ANY).tolist()]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_categories_match_exactly_and_then_loosely(kind):
    domain = Categories(("a", "A", "New York", "Straße", "é", "-ve", "None", "?"))
    cells = ["a", " A ", "NEW\xa0 YORK", "STRASSE", "e\u0301", "'-ve", "None", "?", "NA", " ", None]
    assert codes(pa.array(cells, kind), domain, missing=("?", "NA")) == [0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 8]


def test_a_full_stop_and_wide_letters_do_not_count():
    assert codes([">50K.", "<=50K"], Categories(("<=50K", ">50K"))) == [1, 0]
    assert codes(["Ｍａｌｅ"], Categories(("Female", "Male"))) == [1]


def test_an_unlisted_value_is_placed_but_not_shown():
    with pytest.raises(InputError, match='^the table row 3: column "x" holds a value that the policy') as caught:
        codes(["a", "a", "secret"], Categories(("a",)))
    assert "secret" not in str(caught.value)
    with pytest.raises(InputError):
        codes(["AB"], Categories(("ab", "Ab")))


def test_an_unused_category_of_a_frame_is_no_error():
    assert codes(pa.array(pd.Categorical(["a"] * 3, ["secret", "a"])), Categories(("a",))) == [0] * 3


def test_numbers_as_categories():
    assert codes([1.0, 2155.0, 1.5, float("nan")], Categories(("1", "02155", "1.50"))) == [0, 1, 2, 3]
    assert codes([Decimal("1.50"), Decimal("10.00")], Categories(("10", "1.5"))) == [1, 0]
    assert codes([True, False], Categories(("False", "True"))) == [1, 0]
    assert codes(["1.0", "01"], Categories(("1", "rest"), other="rest")) == [0, 1]
    assert codes(["250.0"], Categories(("250", "250.1", "rest"), other="rest")) == [2]


def test_numbers_are_rounded_clamped_and_counted():
    found = block(["0.15", "0.14", "-3", "1e300", "", "NaN", "NA", "-99.0", "1"] * 9, missing=("-99",))
    result = encoding.encode(found, Column("x", domain=grid(0, 1, 0.1)))
    assert result.dtype == np.uint8 and result[:9].tolist() == [2, 1, 0, 10, 11, 11, 11, 11, 10]
    encoding.encode(found, Column("x", domain=Categories(("1", "rest"), other="rest")))
    assert found.notes == {("x", "clamped"): 18, ("x", "other"): 63}
    assert codes([10, -99, None, 2**63 - 1], grid(0, 10, 4), missing=("-99",)) == [2, 3, 3, 2]
    for cells in ([np.inf, -np.inf], ["1e999", "-Infinity"], ["inf", "-inf", "1,5"]):
        assert codes(cells, grid(0, 10))[:2] == [10, 0]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1\u202f234,5", 1234.5), ("1'234.5", 1234.5), ("12,5", 12.5)]
    + [("1,234,567", 1234567), ("1.234.567", 1234567), ("12,34,567", 1234567), ("0,125", 0.125), ("1234,567", 1234.567)]
    + [("-$1,000.25", -1000.25), ("12,50 €", 12.5), ("\u22123", -3), ("+.5", 0.5), ("1,5E3", 1500), ("1 234", 1234)],
)
@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_a_number_with_one_reading_needs_no_setting(cell, value, decimal):
    assert encoding.numbers(block([cell], decimal=decimal), ANY).tolist() == [value]
    assert encoding.numbers(block([cell, "NA"], decimal=decimal), ANY)[0] == value


@pytest.mark.parametrize("cell", ["secret", "1,23,4", "1.2.3", "12 5", "5%", "0x10", "-", "inf", "1e999", float("inf")])
def test_what_is_no_finite_number_is_refused(cell):
    with pytest.raises(InputError, match='row 2: column "x" holds (a value that is not a|an infinite) number'):
        encoding.numbers(block([None, cell]), ANY)


@pytest.mark.parametrize(
    ("text", "settings", "value"),
    [
        ("x,y\n1.234,1\n", {}, 1.234),
        ("x,y\n1.234,1\n", {"decimal": ","}, 1234),
        ('x,y\n"1,234",1\n', {}, None),
        ('x,y\n"1,234",1.5\n', {}, 1234),
        ('x,y\n"1,234",1\n"1,5",1\n', {}, 1.234),
        ('x,y\n1.234,"1,2"\n', {}, None),
        ("x;y\n1.234;1\n", {}, None),
        ("x;y\n1.234;250.8\n", {}, None),
        ("x;y\n1.234;1,5\n", {}, 1234),
        ("x;y\n1,234;1\n", {"decimal": ","}, 1.234),
        ("x;y\n1.234;1\n1,5;1\n1.5;1\n", {}, None),
    ],
)
def test_three_digits_after_a_mark(text, settings, value, tmp_path):
    if value is None:
        with pytest.raises(InputError, match=r"line 2: .*\[input\] decimal"):
            from_file(tmp_path, text, encoding.numbers, **settings)
    else:
        assert from_file(tmp_path, text, encoding.numbers, **settings)[0] == value


@pytest.mark.parametrize(
    "cell",
    ["2020-01-31", "2020/1/31", "20200131", "31/01/2020", "1/31/2020", "31.01.2020", "31-01-2020", "31 Jan 2020"]
    + ["31JAN2020", "January 31st, 2020", "31-Jan-20", "2020-01-31T23:30:00-08:00", "1/31/2020 11:59 PM", 20200131]
    + [DAY, datetime.datetime(2020, 1, 31, 23), pd.Timestamp("2020-01-31 23:30", tz="America/Los_Angeles")],
)
def test_usual_dates(cell):
    assert encoding.dates(block([cell, None]), years(1950, 2030)).to_pylist() == [DAY, None]
    assert encoding.encode(block([cell]), years(2020, 2020)).tolist() == [30]


@pytest.mark.parametrize(
    ("date_format", "cell"), [("%d%m%Y", "31012020"), ("excel", "43861.5"), ("%y.%m.%d", "20.01.31"), ("excel", 43861)]
)
def test_date_format(date_format, cell):
    assert encoding.dates(block([cell], date_format=date_format), years(1950, 2030)).to_pylist() == [DAY]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2020-02-30"], "not a date"),
        (["31 Foo 2020"], "not a date"),
        (["2020-01-31 25:00"], "not a date"),
        (["43861"], '"excel"'),
        (["03/04/2020"], "day or its month first. Set \\[input\\] date_format"),
        (["13/01/2020", "01/13/2020"], "in one order"),
        (["31/01/20"], "two-digit year"),
    ],
)
def test_doubtful_dates_are_refused(cells, message):
    with pytest.raises(InputError, match=f"row {len(cells)}: .*{message}"):
        encoding.dates(block(cells), years(1900, 2030))


def test_the_head_decides_for_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 64)
    monkeypatch.setattr(streams, "HEAD_BYTES", 64)
    doubtful = "03/04/2020,1\n" * 300
    assert from_file(tmp_path, "x,y\n13/04/2020,1\n" + doubtful, encoding.dates)[-1] == datetime.date(2020, 4, 3)
    assert from_file(tmp_path, "x,y\n,04/13/2020\n" + doubtful, encoding.dates)[-1] == datetime.date(2020, 3, 4)
    assert from_file(tmp_path, "x,y\n" + doubtful, encoding.dates, date_format="%m-%d-%Y")[0].month == 3
    with pytest.raises(InputError, match="line 2: .*date_format"):
        from_file(tmp_path, "x,y\n" + doubtful + "13/04/2020,1\n", encoding.dates)


def test_a_table_read_whole_keeps_its_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n1.234;1,5\n")
    assert encoding.numbers(block_of(read_table([tmp_path / "t.csv"], InputSettings(), ["x"])), ANY).tolist() == [1234]


def test_clocks_are_per_value():
    cells = ["2020-01-31T14:36:55.5Z", "1/31/2020 12:05 AM", "2020-01-31 00:00", "2020-01-31 00:00+01:00", "2020-01-31"]
    days, clocks = encoding.days_and_clocks(block(cells), ANY)
    assert days.to_pylist() == [DAY] * 5
    assert clocks.to_pylist() == ["T14:36:55Z", "T00:05:00", "", "T00:00:00+01:00", ""]
    assert encoding.days_and_clocks(block(["2020-01-31"]), ANY)[1] is None


def test_text_is_trimmed_and_canonical():
    def text(cells, **settings):
        return encoding.text(block(cells, **settings), ANY).to_pylist()

    assert text([" 007\0", "NA", "", "?", "'=1+1", "'tis"], missing=("?",)) == ["007", "NA", None, None, "=1+1", "'tis"]
    assert text(["\xa0e\u0301"]) == ["é"]
    assert text([7.0, 0.5, float("nan"), 123456789012.0]) == ["7", "0.5", None, "123456789012"]
    assert text([datetime.datetime(2020, 1, 31), datetime.datetime(2020, 1, 31, 8)]) == [str(DAY), f"{DAY} 08:00:00"]
    assert text([None, None]) == [None, None]


def test_ids_that_were_taken_for_numbers():
    ids = Column("x", role="id")
    assert encoding.text(block(["12.0", "1.2.0", "+4470"]), ids).to_pylist() == ["12", "1.2.0", "+4470"]
    for cells in (["1", "1.23457E+11"], [1.0, 1e17]):
        with pytest.raises(InputError, match="row 2: .* rounded"):
            encoding.text(block(cells), ids)


def test_an_attempt_tells_ambiguous_from_bad():
    found = encoding.attempt(block(["1970-01-03", "03/04/2020", "x", ""]), ANY, as_dates=True)
    np.testing.assert_equal(found.values, [2, np.nan, np.nan, np.nan])
    assert found.unread.tolist() == [False, True, True, False]
    assert found.ambiguous.tolist() == [False, True, False, False]
