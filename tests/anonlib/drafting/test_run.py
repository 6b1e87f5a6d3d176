import datetime
import tomllib
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anonlib
from anonlib.drafting import Options, domains, draft, scan
from anonlib.errors import SpsvError
from anonlib.io.readers import source

SEX = ["F", "M"] * 30
AGES = list(range(21, 81))


def test_a_plain_table(init):
    drafted = init({"Patient Id": range(60), "Name": ["Zoe Q"] * 60, "Age": AGES, "Disease": ["flu", "gout", ""] * 20})
    noise = {"epsilon": 1, "mechanism": "optimal", "REPLACE": True}
    assert drafted.columns == {
        "Patient Id": {"role": "id"},
        "Age": {"role": "quasi", "range": [0, 100], **noise},
        "Disease": {"role": "sensitive", "values": ["flu", "gout"], "other": "Other", "blank": True, **noise},
    }
    assert "Zoe" not in drafted.text + drafted.summary
    assert list(drafted.release()) == ["Age", "Disease"]


def test_rare_is_counted_in_people(init):
    table = {"patient_id": [*range(40), *[98, 99] * 20], "Disease": ["flu", "gout"] * 20 + ["kuru"] * 40}
    assert "kuru" not in init(table).text
    assert "kuru" in init(table, no_id=True).text
    assert "kuru" in init(table, min_people=2).text


def test_nine_people_are_rare_and_spellings_count_together(init):
    cells = ["flu"] * 30 + ["Gout"] * 6 + [" gout "] * 4 + ["kuru"] * 9
    assert init({"Disease": cells}).columns["Disease"]["values"] == ["flu", "Gout"]


def test_a_draft_does_not_show_whether_one_person_is_there(init):
    table = {"Age": AGES[3:-4] + [50] * 7, "Sex": SEX}
    assert init(table).text == init({"Age": [*table["Age"], 79], "Sex": [*SEX, "X"]}).text


@pytest.mark.parametrize(
    "shape",
    [
        "p{}@example.org",
        "999-12-{:04}",
        "(555) 010-{:04}",
        "+44 20 7946 {:04}",
        "020 7946 {:04}",
        "{} Elm Street",
        "10.0.0.{}",
        "146ca7c8-be75-f1bc-9e9b-c56a5caa{:04}",
        "4000123{}",
        "Maria Q{}",
        "Dr. Xu{}",
    ],
)
def test_identifiers_are_known_by_their_values_even_when_shared(init, shape):
    cells = [shape.format(i % 12 + 1) for i in range(180)]
    drafted = init({"Sex": SEX * 3, "field": cells}, no_id=True)
    assert list(drafted.columns) == ["Sex"]
    assert cells[0] not in drafted.text + drafted.summary


def test_doubtful_columns_are_left_out_with_a_reason(init):
    table = {"a": [f"seen for {i} days" for i in range(60)], "b": range(60), "c": [""] * 60, "HIV": ["+"] * 60}
    drafted = init({"Sex": SEX, **table})
    assert list(drafted.columns) == ["Sex"]
    for reason in ('"a" holds mostly values', '"b" holds serial', '"c" is filled in for', '"HIV" holds one'):
        assert reason in drafted.text


def test_epsilon_is_shared_and_never_above_the_total(init):
    wide = {f"drug {letter}": SEX for letter in "abcdefghijk"}
    assert {keys["epsilon"] for keys in init(wide).columns.values()} == {0.72}
    assert [keys["epsilon"] for keys in init(wide, only=("Drug A", "drug c"), epsilon=5).columns.values()] == [2.5] * 2


def test_an_unknown_column_is_quasi_so_that_kanon_covers_it(init):
    columns = init({"x": SEX, "Sex": SEX, "Disease": SEX, "Cost": AGES}).columns
    assert [keys["role"] for keys in columns.values()] == ["quasi", "quasi", "sensitive", "quasi"]


@pytest.mark.parametrize("people", [25, 60, 1000])
@pytest.mark.parametrize("odd", [{"Income": 7_300_000}, {"Income": -4000}, {"Income": 51_234.56}, {"Income": ""}])
def test_nine_people_with_many_rows_shape_no_domain_and_ten_do(init, people, odd):
    def domains_with(count):
        rows = [
            {"Income": 50_000 + 7 * i, "Seen": f"2020-03-{i % 28 + 1:02}", "Disease": SEX[i % 2]} for i in range(people)
        ]
        rows = [{"Patient Id": i, **row} for i, row in enumerate(rows)]
        rows += [row | odd | {"Seen": "1931-01-01", "Disease": ""} for row in rows[:count] for _ in range(12)]
        return init({name: [row[name] for row in rows] for name in rows[0]}).columns

    def shows(columns):
        income, (low, high) = columns["Income"], columns["Income"]["range"]
        in_income = low < 0 or high > 10**6 or "step" in income or "blank" in income
        return [in_income, columns["Seen"]["range"][0].year < 1932, "blank" in columns["Disease"]]

    assert shows(domains_with(9)) == [False] * 3 and shows(domains_with(10)) == [True] * 3


@pytest.mark.parametrize("people", [10, 20, 44, 45, 100, 400])
def test_a_small_table_is_hardly_clamped_for_want_of_people(init, people):
    rng = np.random.default_rng(people)
    table = {"Age": rng.integers(20, 80, people), "Weight": rng.normal(75, 12, people).round(1)}
    for name, keys in init(table).columns.items():
        assert np.mean((table[name] < keys["range"][0]) | (table[name] > keys["range"][1])) <= 0.03


def test_a_word_for_missing_is_no_sensitive_value(init):
    drafted = init({"Race": ["a", "b", "NA"] * 20, "Disease": ["flu", "none", "NA", "?"] * 14 + ["unknown"] * 4})
    assert drafted.columns["Disease"]["values"] == ["flu", "none"] and drafted.columns["Disease"]["blank"]
    assert anonlib.kanon(drafted.path, drafted.document, 2)["Disease"].isna().sum() == 32
    assert "NA" in drafted.columns["Race"]["values"]


def test_without_noise_numbers_keep_their_precision_and_release_refuses(init):
    drafted = init({"Sex": SEX, "Income": [0.25, 98765.5] * 30}, no_noise=True)
    assert drafted.columns["Income"] == {"role": "sensitive", "range": [0, 200000], "step": 0.01, "REPLACE": True}
    with pytest.raises(SpsvError, match="unprotected"):
        drafted.release()


def test_rare_codes_stay_for_their_prefixes(init):
    table = {"Sex": SEX, "ICD": [f"{stem}.{i}" for stem in ("E11", "I10") for i in range(30)]}
    assert init(table).columns["ICD"]["hierarchy"] == [["Other"]]
    assert list(init(table, public_domains=True).columns) == ["Sex"]
    drafted = init(table, no_noise=True)
    keys = drafted.columns["ICD"]
    assert (keys["hierarchy"], keys["treat"], keys["length"]) == ([["E11"], ["I10"]], "truncate", 3)
    assert set(anonlib.kanon(drafted.path, drafted.document, 2)["ICD"]) == {"E11", "I10"}


def test_names_that_say_nothing_still_give_both_roles(init):
    assert [keys["role"] for keys in init({"x": SEX, "y": sorted(SEX)}).columns.values()] == ["quasi", "sensitive"]


def test_an_id_with_gaps(init):
    assert list(init({"Patient Id": [*range(58), "unknown", "unknown"], "Sex": SEX}).columns) == ["Sex"]
    assert init({"SSN": ["000-00-0000"] * 2 + [*range(58)], "id": range(60), "Sex": SEX}).columns["id"]["role"] == "id"
    with pytest.raises(SpsvError, match="line 61.*no_id=True"):
        init({"Patient Id": [*range(29), *range(30), ""], "Sex": SEX})


def test_an_answer_is_not_an_id_and_the_user_can_name_one(init):
    assert list(init({"student": ["yes", "no", "no"] * 20, "Sex": SEX}).columns) == ["student", "Sex"]
    assert "id" not in [keys["role"] for keys in init({"student": ["Yes", "No"] * 30, "Cost": AGES}).columns.values()]
    assert init({"who": range(60), "Sex": SEX}, id="WHO").columns["who"] == {"role": "id"}


def test_the_last_row_shapes_no_domain_and_cannot_fail_the_release(monkeypatch):
    monkeypatch.setattr(scan, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(source, "BLOCK_ROWS", 500)
    usual = {"Age": AGES, "Income": AGES, "Cost": AGES, "Sex": SEX, "Job": SEX, "Q1": [1, 2, 3] * 20}
    last = {"Age": 104, "Income": "unknown", "Cost": "", "Sex": "X", "Job": "", "Q1": "Zoe"}
    table = pa.table({name: list(map(str, [*cells * 100, last[name]])) for name, cells in usual.items()})
    text = draft([table]).text
    document = tomllib.loads(text)
    columns = document["columns"]
    assert columns["Age"]["range"] == [0, 100]
    assert not any(keys.get("blank") for keys in columns.values())
    assert document["input"] == {"missing": ["unknown"]}
    assert columns["Q1"]["values"] == ["1", "2", "3"]
    assert "Zoe" not in text
    assert anonlib.release(table, document).num_rows == 6001


def test_the_sample_comes_from_the_whole_of_a_sorted_table(monkeypatch):
    monkeypatch.setattr(scan, "SAMPLE_ROWS", 400)
    monkeypatch.setattr(source, "BLOCK_ROWS", 500)
    table = pa.table({"City": np.repeat(list("abcd"), 2500)})
    assert tomllib.loads(draft([table]).text)["columns"]["City"]["values"] == list("abcd")


def test_a_code_for_missing_is_pointed_out_and_does_not_coarsen_the_rest(init):
    dates = [f"19{year}-05-06" for year in AGES]
    assert "stretch" not in init({"Age": AGES, "DOB": dates}).text
    drafted = init({"Age": AGES + [99_999] * 10, "DOB": dates + ["9999-12-31"] * 10}, no_id=True)
    assert drafted.text.count("stretch") == 2 and "step" not in drafted.columns["Age"]
    assert len(drafted.release()) == 70


def test_day_order_is_asked_for_unless_a_late_row_shows_it(init):
    dates = ["03/04/2001", "05/06/2012"] * 15_000
    with pytest.raises(SpsvError, match="line 2.*Options.date_format="):
        init({"DOB": dates[:60]})
    drafted = init({"DOB": [*dates, "25/04/2003"]})
    assert drafted.document["input"] == {"date_format": "%d/%m/%Y"}
    assert drafted.columns["DOB"]["range"] == [datetime.date(2000, 1, 1), datetime.date(2014, 12, 31)]
    assert len(drafted.release()) == 30_001


def test_the_decimal_mark_is_asked_for(init):
    table = {"Cost": ["1,234", "5,678"] * 30}
    with pytest.raises(SpsvError, match="Options.decimal="):
        init(table)
    assert init(table, input={"decimal": "."}).columns["Cost"]["range"] == [0, 10000]
    assert init(table, input={"decimal": ","}).columns["Cost"]["range"] == [0, 10]


def test_numbers_are_read_as_the_rest_of_their_file_spells_them(tmp_path):
    (tmp_path / "t.csv").write_text("bmi;Income\n" + "".join(f"2{i},5;{100 + 9 * i}.903\n" for i in range(90)))
    text = draft([tmp_path / "t.csv"]).text
    assert tomllib.loads(text)["columns"]["Income"]["range"] == [0, 1_500_000]
    assert "stretch" not in text


def test_spreadsheet_day_numbers(init):
    table = {"Admission date": range(43900, 43960), "Birth year": range(1941, 2001), "Age": AGES}
    assert "--date-format excel" in init(table).text.replace("\n#    ", "")
    ranges = [keys["range"][0] for keys in init(table, input={"date_format": "excel"}).columns.values()]
    assert ranges == [datetime.date(2020, 1, 1), 1920, 0]


@pytest.mark.parametrize("row", ["Zoe Q,34,F", "Zoe Q,F,Leeds", "zoe@example.org,a,b,c,d"])
def test_a_first_row_of_data_is_never_printed(tmp_path, row):
    others = [row.replace("oe", f"oe{i}").replace("a,b,c,d", "e,f,g,h") for i in range(20)]
    (tmp_path / "t.csv").write_text("\n".join([row, *others]))
    with pytest.raises(SpsvError, match="Options.columns=") as error:
        draft([tmp_path / "t.csv"])
    assert "oe" not in str(error.value)


def test_columns_that_a_policy_cannot_name(tmp_path):
    (tmp_path / "a.csv").write_text(",Sex,job,JOB,City\n" + "1,F,a,b,c\n2,M,b,a,d\n" * 10)
    (tmp_path / "b.csv").write_text("JOB,sex\n" + "a,F\nb,M\n" * 10)
    drafted = draft([tmp_path], Options(public_domains=True))
    assert list(tomllib.loads(drafted.text)["columns"]) == ["Sex"]
    assert len(anonlib.release(tmp_path, tomllib.loads(drafted.text))) == 40


def test_typed_columns():
    days = np.arange(60).astype("datetime64[D]")
    table = pa.table({"when": days, "bmi": np.linspace(18.5, 41.2, 60), "smoker": [True, False] * 30, "x": [[1]] * 60})
    document = tomllib.loads(draft([table], Options(public_domains=True)).text)
    assert document["columns"]["when"]["range"][0] == datetime.date(1965, 1, 1)
    assert document["columns"]["smoker"]["values"] == ["false", "true"]
    assert anonlib.release(table, document).column_names == ["when", "bmi", "smoker"]


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_a_file_of_typed_columns_gets_the_draft_of_its_csv(init, tmp_path, kind):
    table = {"Age": AGES, "Sex": SEX, "Weight": [age + 0.25 for age in AGES], "Cost": [f"{age},5" for age in AGES]}
    getattr(pa.table(table).to_pandas(), f"to_{kind}")(tmp_path / f"t.{kind}")
    assert draft([tmp_path / f"t.{kind}"]).text == init(table).text


def test_awkward_names_and_values_run(init):
    values = ['a"b', "c\\d", "e\nf", "=1+1", "[x]", "\x7f#", "naïve 😀", "{a|b}"]
    name = 'drug "x".y\n[columns.z]'
    drafted = init({name: [*values, "*"] * 10, "note\nversion = 2": range(90)})
    assert sorted(drafted.columns[name]["values"]) == sorted(values)
    assert list(drafted.release()) == [name]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(-(10**9), 10**9), st.integers(1, 10**9), st.integers(0, 4))
def test_a_range_holds_the_data_and_ends_on_its_grid(first, span, decimals):
    low, high = first / 10**decimals, (first + span) / 10**decimals
    grid = domains.number_grid(low, high, decimals)
    assert float(grid.low) <= low < high <= float(grid.high)
    assert (grid.high - grid.low) % grid.step == 0 and grid.step == Decimal(1).scaleb(-decimals)


@pytest.mark.parametrize(
    ("table", "message"), [({"Age": []}, "no rows"), ({"Name": ["a", "b"], "Phone": ["1", "2"]}, "no column that is")]
)
def test_nothing_to_draft(init, table, message):
    with pytest.raises(SpsvError, match=message):
        init(table)


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "gdpr"},
        {"min_people": 0},
        {"epsilon": float("nan")},
        {"epsilon": 1, "no_noise": True},
        {"id": "a", "no_id": True},
    ],
)
def test_bad_options(options):
    with pytest.raises(SpsvError, match=r"Options\("):
        Options(**options)
