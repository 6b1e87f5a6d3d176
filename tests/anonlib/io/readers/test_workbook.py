"""What a spreadsheet shows, and rows that are not people."""

import re
import zipfile

import pandas as pd
import pytest
import xlsxwriter

import anonlib
from anonlib import encoding
from anonlib.errors import InputError
from anonlib.io.readers import open_inputs
from anonlib.io.readers.spelling import Spelling
from anonlib.policy import Column, InputSettings


@pytest.fixture
def book(tmp_path):
    def write(rows, code=None, first=0, **more):
        """`code` is the number format of the rows, and `more` gives further cells by their places."""
        with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
            sheet, style = workbook.add_worksheet(), code and workbook.add_format({"num_format": code})
            for number, row in enumerate(rows):
                sheet.write_row(first + number, first, row, style)
            for place, cell in more.items():
                sheet.write(place, *cell) if isinstance(cell, tuple) else sheet.write(place, cell)
        return tmp_path / "t.xlsx"

    return write


@pytest.mark.parametrize("first", [0, 2], ids=["at A1", "at C3"])
@pytest.mark.parametrize(
    ("code", "value", "shown"),
    [
        ("00000", 2478, "02478"),
        ("00000", 123456, "123456"),
        ("00000", "abc", "abc"),
        ("00000\\-0000", 24781234, "02478-1234"),
        ("000-00-0000", 1234567, "001-23-4567"),
        ("[<=99999]00000;00000\\-0000", 2478, "02478"),
        ("[<=99999]00000;00000\\-0000", 24781234, "02478-1234"),
        ('"0"#', 2478, "02478"),
        ("000.0", 8.45, "008.45"),
        ("0.00", 2478, "2478"),
        ("#,##0", 2478, "2478"),
    ],
)
def test_a_code_keeps_the_zeros_that_it_is_shown_with(code, value, shown, first, book, cells):
    assert cells(book([["id", "zip"], ["a", value], ["b", None]], code, first), "zip") == [shown, None]


def test_a_number_shown_with_zeros_still_matches_its_value(book):
    policy = {"version": 1, "columns": {"ward": {"role": "quasi", "values": ["7", "12"], "epsilon": 50}}}
    assert list(anonlib.release(book([["ward"], [7]], "000"), policy)["ward"]) == ["7"]


def test_thousands_that_were_typed_as_text_are_no_decimals(book):
    def costs(*column, **settings):
        (source,) = open_inputs([book([["cost"], *([cell] for cell in column)])], InputSettings(**settings))
        return [cost for piece in source.pieces(["cost"]) for cost in encoding.numbers(piece(), Column("cost"))]

    with pytest.raises(InputError, match=r"row 3.*\[input\] decimal"):
        costs("1.234,5", "1.435")
    assert costs("1.234,5", "1.435", decimal=",") == [1234.5, 1435]
    assert costs(1.435, 2, decimal=",") == [1.435, 2]
    assert costs(1.435, 2.5, "3,5") == [1.435, 2.5, 3.5]


def test_where_formats_cannot_be_seen_a_short_code_is_not_cut(book):
    """So it is in an xls file, which no library of ours writes."""
    (source,) = open_inputs([book([["zip"], [10025], [2478]])], InputSettings())
    source.spellings = (Spelling(may_hide_zeros=True),)
    with pytest.raises(InputError, match="row 3.*as xlsx"):
        encoding.text(next(source.pieces(["zip"]))(), Column("zip", treat="truncate"))


def test_only_ids_that_excel_rounded_are_refused(book, cells):
    for rounded in (4_000_000_000_000_010, 1.2345e21):
        with pytest.raises(InputError, match="row 3.*rounded"):
            cells(book([["id"], [1], [rounded]]), "id", role="id")
    path = book([["id", "n"], ["4000000000000011", 1e18], [999_999_999_999_999, 1]])
    assert cells(path, "id", role="id") == ["4000000000000011", "999999999999999"]


def test_an_exponent_makes_no_second_person(save, cells):
    path = save("id\n100000\n1e+05\n1.2345678E7\n1.0E7\n12e45\nE5\n")
    assert cells(path, "id", role="id") == ["100000", "100000", "12345678", "10000000", "12e45", "E5"]
    for rounded in ("1.23457E+11", "1,23457E+11", "1.2E+11", "1.23457e+11", "1e+16"):
        with pytest.raises(InputError, match="line 3.*rounded"):
            cells(save(f"id;n\n1;1\n{rounded};1\n"), "id", role="id")


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])
def test_an_error_cell_is_the_text_that_excel_shows(error, book, cells):
    path = book([["id", "n"], ["a", 1], ["b"]], first=1, C4=("=X()", None, error))
    assert cells(path, "n") == ["1", error]
    assert cells(path, "n", {"missing": [error]}) == ["1", None]


def edited(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(pattern, replacement, content))
    return path


PEOPLE = [["id", "age"], *([f"p{n}", n % 90] for n in range(200))]


@pytest.mark.parametrize("declared", [None, b'<dimension ref="A1:B201"/>', b""], ids=["true", "stale", "absent"])
@pytest.mark.parametrize("place", ["XFD1048576", "Z1048576", "XFD201"])
def test_a_far_cell_is_named_before_it_costs_memory(place, declared, book, refusal):
    path = edited(book(PEOPLE, **{place: "secret"}), rb"<dimension[^>]*>", rb"\g<0>" if declared is None else declared)
    assert f"has a cell at {place}, far from its table" in refusal(path)


def test_a_near_note_is_no_person_and_a_far_format_is_no_cell(book, rows, refusal):
    assert "row 300 looks like a note" in refusal(book(PEOPLE, A300="secret"))
    assert "row 300 looks like a note" in refusal(book(PEOPLE, F300="secret"))
    empty = b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    assert len(rows(edited(book(PEOPLE), b"</sheetData>", empty))) == 200


def test_a_sheet_with_only_a_chart_is_passed_in_silence(rows, tmp_path, caplog):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        chart = workbook.add_chart({"type": "bar"})
        chart.add_series({"values": "=Data!$A$2:$A$2"})
        workbook.add_chartsheet().set_chart(chart)
        workbook.add_worksheet("Data").write_column(0, 0, ["n", 1])
    assert rows(tmp_path / "t.xlsx") == [["1"]] and not caplog.records


NAMES, LABELS = ["StartDate", "Q1"], ["Start Date", "Ever smoked?"]
IMPORT_IDS = ['{"ImportId":"startDate"}', '{"ImportId":"QID1"}']
ANSWERS = [["2024-01-31", answer] for answer in ("Yes", "No", "No", "No", "No", "Yes")]


def as_csv(rows):
    return pd.DataFrame(rows).to_csv(index=False, header=False)


@pytest.mark.parametrize("further", [[LABELS, IMPORT_IDS], [LABELS], [["When?", "Smoked?"], IMPORT_IDS]])
def test_the_header_rows_of_qualtrics_are_skipped_and_reported(further, save, book, rows, tmp_path):
    table = [NAMES, *further, *ANSWERS]
    for path in (save(as_csv(table)), save(as_csv(table).encode("utf-16"), "u.csv"), book(table)):
        assert rows(path) == ANSWERS
        assert f"{len(further)} further header row" in open_inputs([path], InputSettings())[0].notes[0]
    for number in range(25):
        save(as_csv(table), f"many/{number}.csv")
    assert rows(tmp_path / "many") == ANSWERS * 25


def test_header_rows_that_cannot_be_skipped_are_refused(save, refusal, tmp_path):
    table = [NAMES, LABELS, IMPORT_IDS, *ANSWERS]
    assert "line 10 repeats the header" in refusal(save(as_csv(table) * 2))
    frame = pd.DataFrame(table[1:], columns=NAMES)
    frame.to_parquet(tmp_path / "t.parquet")
    for item in (frame, tmp_path / "t.parquet", save(frame.to_json(orient="records", lines=True))):
        assert "header rows of a Qualtrics export" in refusal(item)


def test_surveymonkeys_second_row_is_skipped(save, rows):
    assert rows(save("Respondent ID,Smoked\n,Response\n1,No\n")) == [["1", "No"]]


def test_any_other_row_of_labels_names_the_setting(save, book, rows, refusal):
    table = [["day", "smoked"], ["Day of visit", "Ever smoked?"], *ANSWERS]
    for path in (save(as_csv(table)), book(table)):
        assert "header_rows = 2" in refusal(path)
        assert rows(path, header_rows=2) == ANSWERS
        assert rows(path, header_rows=1) == table[1:]
    assert len(rows(save(as_csv([table[0], ["unknown", "No"], *ANSWERS])))) == 7
