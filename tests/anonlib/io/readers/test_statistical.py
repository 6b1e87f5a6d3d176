"""SPSS, Stata and SAS files."""

import datetime
from types import SimpleNamespace

import pandas as pd
import pyreadstat
import pytest

from anonlib.io.readers import open_inputs
from anonlib.policy import InputSettings

WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda *both, **options: pyreadstat.write_sav(*both, compress=True, **options),
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "old dta": lambda *both, **options: pyreadstat.write_dta(*both, version=12, **options),
    "xpt": pyreadstat.write_xport,
    "old xpt": lambda *both, **options: pyreadstat.write_xport(*both, file_format_version=5, **options),
}
SEX = {"sex": {1: "Male", 2: "Female"}}


@pytest.fixture
def write(tmp_path):
    def run(kind, columns, **options):
        WRITERS[kind](pd.DataFrame(columns), str(tmp_path / "t"), **options)
        return tmp_path / "t"

    return run


@pytest.fixture
def labelled(write, save, monkeypatch):
    """A file whose column x has labels. pyreadstat cannot write a SAS catalogue, so its reading of one is replaced."""

    def run(kind, values, labels):
        columns = {"x": values, "y": values}
        if kind != "xpt":
            return write(kind, columns, variable_value_labels={"x": labels})
        save(bytes(12) + b"\xc2\xea\x81\x63" + bytes(300), "formats.sas7bcat")
        catalogue = SimpleNamespace(value_labels={"CODES": labels})
        monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: ({}, catalogue))
        return write(kind, columns, variable_format={"x": "codes."})

    return run


@pytest.mark.parametrize("kind", WRITERS)
def test_cells_are_as_in_csv(kind, write, save, cells, refusal, monkeypatch):
    monkeypatch.setattr("anonlib.io.readers.statistical.CELLS_AT_ONCE", 14)
    born = [datetime.date(1931, 4, 3), None, datetime.date(2020, 2, 29)]
    path = write(kind, {"id": ["007", "", "secret"] * 7, "kg": [70.5, None, 3] * 7, "born": born * 7})
    assert cells(path, "id") == ["007", None, "secret"] * 7
    assert cells(path, "kg") == ["70.5", None, "3"] * 7
    assert cells(path, "born") == ["1931-04-03", None, "2020-02-29"] * 7
    assert "damaged" in refusal(save(path.read_bytes()[:-100]))


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_a_policy_may_list_labels_or_codes(kind, write, cells):
    path = write(kind, {"sex": [1, 2, 2]}, variable_value_labels=SEX)
    assert cells(path, "sex") == cells(path, "sex", values=["Female", "Male"]) == ["Male", "Female", "Female"]
    assert cells(path, "sex", values=["1", "2"]) == cells(path, "sex", range=[1, 2]) == ["1", "2", "2"]
    for marker in ("1", "Male"):
        assert cells(path, "sex", {"missing": [marker]}) == [None, "Female", "Female"]


def test_a_label_that_is_another_codes_number_is_not_mixed_up_with_it(write, cells):
    path = write("sav", {"kids": [1, 2, 3]}, variable_value_labels={"kids": {1: "0", 2: "1", 3: "2"}})
    assert cells(path, "kids", values=["0", "1", "2"]) == cells(path, "kids", range=[0, 5]) == ["0", "1", "2"]
    assert cells(path, "kids", values=["1", "2"]) == ["0", "1", "2"]


def test_namesakes_stay_different_people(write, cells):
    path = write("sav", {"id": [1, 2]}, variable_value_labels={"id": {1: "Rao", 2: "Rao"}})
    assert cells(path, "id", role="id") == ["1", "2"]


def test_declared_missing_codes_are_missing(write, cells):
    columns = {"age": [31, 998, -1, 45], "sex": [1, 9, 2, 2], "ward": ["a", "X", "b", "b"]}
    missing = {"age": [{"lo": 900, "hi": 999}, -1], "sex": [9], "ward": ["X"]}
    path = write("sav", columns, missing_ranges=missing, variable_value_labels={"sex": SEX["sex"] | {9: "Refused"}})
    assert cells(path, "age") == ["31", None, None, "45"]
    assert cells(path, "sex") == ["Male", None, "Female", "Female"]
    assert cells(path, "ward") == ["a", None, "b", "b"]
    labels = {"age": {"a": "Refused"}}
    path = write("dta", {"age": [31, "a", 45]}, missing_user_values={"age": ["a"]}, variable_value_labels=labels)
    assert cells(path, "age") == ["31", None, "45"]


@pytest.mark.parametrize("kind", ["sav", "dta", "xpt"])
@pytest.mark.parametrize(
    ("labels", "shown"),
    [
        ({9_999_999: "NIU"}, [None]),
        ({9_999_998: "Sin dato", -1: "[-1] trifft nicht zu", 99: "99. Keine Angabe", 888: "x", 0: "N/A"}, [None] * 5),
        (
            {89: "89 or more", 99: "99+", 0: "Less than 1 year", 150_000: "$150,000 and over"},
            ["89", "99", "0", "150000"],
        ),
        ({0: "Überhaupt nicht", 10: "Völlig", 5: "Teils", 98: "Weiß nicht"}, ["0", "10", "5", None]),
        ({-5: "Left", 5: "Right", -9: "Ej svar"}, ["-5", "5", None]),
        ({0: "None"}, ["0"]),
    ],
)
def test_a_labelled_code_among_amounts_is_missing_unless_it_is_one(kind, labels, shown, labelled, cells):
    path, amounts = labelled(kind, [*labels, 1, 2, 3, 4, 6, 7], labels), ["1", "2", "3", "4", "6", "7"]
    assert cells(path, "x") == cells(path, "x", range=[-10, 10**7]) == shown + amounts
    assert cells(path, "x", values=amounts, other="Other") == shown + amounts
    notes = "".join(open_inputs([path], InputSettings())[0].notes)
    assert [f'"{label}"' in notes for label in labels.values()] == [cell is None for cell in shown]


@pytest.mark.parametrize(("code", "label"), [(40, "Full time"), (0, "Trifft nicht zu"), (99, "99 und älter"), (9, "?")])
def test_a_doubtful_code_stops_the_run_until_a_setting_lists_it(code, label, labelled, cells, refusal):
    path = labelled("dta", [code, 1, 2, 3], {code: label})
    assert f'"{label}" in x. List each label in [input] missing' in refusal(path)
    assert cells(path, "x", {"missing": [label]}, range=[0, 99]) == [None, "1", "2", "3"]
    assert cells(path, "x", {"amounts": [label]}, range=[0, 99]) == [str(code), "1", "2", "3"]
    assert cells(path, "x", role="id")[0] == str(code) and len(cells(path, "y")) == 4


def test_a_setting_overrules_what_a_code_looks_like(labelled, cells):
    assert cells(labelled("sav", [-20, 1, 2], {-20: "Freezer"}), "x", {"amounts": ["-20"]}) == ["-20", "1", "2"]


def test_amounts_are_found_below_many_rows_with_no_answer(labelled, cells):
    path = labelled("dta", [999] * 5000 + [31, 45], {999: "Sin dato", 0: "None"})
    assert cells(path, "x") == [None] * 5000 + ["31", "45"]


def test_among_categories_only_a_code_outside_the_range_is_no_answer(labelled, cells):
    path = labelled("sav", [1, 88, 999], {1: "Chad", 88: "Peru", 999: "Sin dato"})
    assert cells(path, "x") == ["Chad", "Peru", "Sin dato"]
    assert cells(path, "x", range=[1, 200]) == ["1", "88", None]


@pytest.mark.parametrize("kind", ["sav", "dta", "xpt"])
def test_codes_that_share_a_label_stay_apart(kind, labelled, cells):
    path, apart = labelled(kind, [1, 2, 3], {1: "Newton", 2: "NEWTON", 3: "Ely"}), ["Newton (1)", "NEWTON (2)", "Ely"]
    assert cells(path, "x") == cells(path, "x", values=apart) == apart
    assert cells(path, "x", values=["Newton", "Ely"]) == ["Newton", "NEWTON", "Ely"]
    assert cells(path, "x", {"missing": ["Newton (1)"]}) == [None, *apart[1:]]


@pytest.mark.parametrize("encoding", [None, "cp1252", "shift_jis"])
@pytest.mark.parametrize("kind", ["sav", "dta", "xpt"])
def test_a_stray_byte_in_a_description_does_no_harm(kind, encoding, write, cells):
    labels = {} if kind == "xpt" else {"variable_value_labels": {"ward": {1: "Süd"}}}
    city = "city" if kind == "xpt" else "größe"
    path = write(kind, {city: ["Köln"], "ward": [1]}, column_labels=["(Qg/L)", ""], file_label="(Qg)", **labels)
    path.write_bytes(path.read_bytes().replace(b"(Qg", b"(\x81g"))
    settings = {"encoding": encoding} if encoding else {}
    assert cells(path, city, settings) + cells(path, "ward", settings) == ["Köln", "Süd" if labels else "1"]


@pytest.mark.parametrize("kind", ["sav", "dta"])
@pytest.mark.parametrize("stray", [b"KQln", b"SQd"], ids=["cell", "label"])
def test_a_stray_byte_in_a_value_is_read_under_the_setting_that_the_message_names(kind, stray, write, rows, refusal):
    path = write(kind, {"city": ["KQln", "Łódź"], "ward": [1, 1]}, variable_value_labels={"ward": {1: "SQd"}})
    path.write_bytes(path.read_bytes().replace(stray, stray.replace(b"Q", b"\xf6")))
    assert 'encoding = "cp1252"' in refusal(path)
    first, second = rows(path, encoding="cp1252")
    assert stray.decode().replace("Q", "ö") in first and second[0] == "Łódź"


DAYS, SECONDS = 21_979, 21_979 * 86_400 + 51_000  # from 1960 to Thursday, 5 March 2020, and to 14:10 on that day


@pytest.mark.parametrize(
    ("kind", "display", "value", "shown"),
    [
        ("sav", "N5", 2478, "02478"),
        ("dta", "%05.0f", 2478, "02478"),
        ("xpt", "Z5.", 2478, "02478"),
        ("sav", "ADATE10", 86_400, "1582-10-15"),
        ("sav", "TIME8", 3661, "01:01:01"),
        ("dta", "%tdDD/NN/CCYY", -1, "1959-12-31"),
        ("dta", "%tc", 90_000_000, "1960-01-02 01:00:00"),
        ("dta", "%tm", 14, "1961-03-01"),
        ("xpt", "DDMMYYS10.", 366, "1961-01-01"),
        ("xpt", "DATETIME20.", 3600, "1960-01-01 01:00:00"),
        *(("xpt", name, SECONDS, "14:10:00") for name in ("TOD8.", "tod5.", "TIMEAMPM11.", "NLDATMTM.")),
        *(("dta", name, SECONDS * 1000, "14:10:00") for name in ("%tcHH:MM:SS", "%-tchh:mm_am", "%tc+Hh!hMM")),
        *(("xpt", name, DAYS, "2020-03-05") for name in ("date9.", "EURDFDD.", "deudfwkx.", "e8601da10.", "MINGUO.")),
        *(("xpt", name, SECONDS, "2020-03-05") for name in ("DTDATE9.", "E8601DN.")),
        *(("xpt", name, SECONDS, "2020-03-05 14:10:00") for name in ("datetime20.", "EURDFDT.", "NLDATM.")),
        *(("dta", name, DAYS, "2020-03-05") for name in ("%d", "%dM_d,_CY", "%tdDayname,_Month_dd,_CCYY")),
        ("xpt", "time8.", -94_200, "-26:10:00"),
        ("xpt", "z5.", 2478, "02478"),
        ("xpt", "YEAR4.", DAYS, "2020"),
        ("xpt", "DTYEAR4.", SECONDS, "2020"),
        ("xpt", "MONNAME.", DAYS, "3"),
        ("xpt", "WEEKDAY.", DAYS, "5"),
        ("xpt", "MONYY7.", DAYS, "2020-03-01"),
        ("xpt", "YYQ6.", DAYS, "2020-01-01"),
        ("xpt", "BEST12.", DAYS, "21979"),
        ("sav", "MOYR8", 40 * 86_400, "1582-11-01"),
        ("dta", "%tdCCYY", DAYS, "2020"),
        ("dta", "%tdMon_CCYY", DAYS, "2020-03-01"),
        ("dta", "%tcDDmonCCYY", SECONDS * 1000, "2020-03-05"),
        ("dta", "%tcHH:MM_DDmonCCYY", SECONDS * 1000, "2020-03-05 14:10:00"),
        ("dta", "%tC", (SECONDS + 27) * 1000, "2020-03-05 14:10:00"),
        ("dta", "%tqCCYY!qq", 241, "2020-04-01"),
        ("dta", "%tw", 60 * 52 + 1, "2020-01-08"),
        ("dta", "%ty", 2020, "2020"),
    ],
)
def test_display_formats(kind, display, value, shown, write, cells):
    assert cells(write(kind, {"x": [value, None]}, variable_format={"x": display}), "x") == [shown, None]


def test_a_unicode_file_ignores_the_policys_code_page(write, cells):
    for kind in ("sav", "dta"):
        assert cells(write(kind, {"city": ["Köln"]}), "city", {"encoding": "cp1252"}) == ["Köln"]


def test_sas_labels_come_from_the_catalogue(write, save, cells, rows, refusal, monkeypatch):
    """pyreadstat cannot write a catalogue, so its reading of one is replaced."""
    path = write("xpt", {"sex": [1, 2], "ward": ["c", "o"]}, variable_format={"sex": "SEXF.", "ward": "$WARDF1."})
    assert cells(path, "sex") == ["1", "2"]
    catalogue = save(bytes(12) + b"\xc2\xea\x81\x63" + bytes(300), "formats.sas7bcat")
    assert "Move it away" in refusal(path)
    labels = SimpleNamespace(value_labels={"SEXF": SEX["sex"], "$WARDF": {"c": "Cardiology", "o": "Oncology"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: ({}, labels))
    assert rows(path) == rows(path.parent) == [["Male", "Cardiology"], ["Female", "Oncology"]]
    assert "Name its data set too" in refusal(catalogue)
