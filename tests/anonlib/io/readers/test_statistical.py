"""SPSS, Stata and SAS files."""

import datetime
from types import SimpleNamespace

import pandas as pd
import pyreadstat
import pytest

import anonlib
from anonlib.errors import InputError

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


def test_a_measure_keeps_its_numbers_and_an_undeclared_refusal_is_none_of_them(write, cells):
    path = write("sav", {"age": [31, 45, 50, 89, 99]}, variable_value_labels={"age": {89: "89 or more", 99: "Refused"}})
    policy = {"version": 1, "columns": {"age": {"role": "quasi", "range": [0, 120], "epsilon": 50}}}
    with pytest.raises(InputError, match=r"row 5.*\[input\] missing"):
        anonlib.release(path, policy)
    assert cells(path, "age", {"missing": ["99"]}, range=[0, 120]) == ["31", "45", "50", "89", None]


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
