import csv
import io
import json
import pickle
import random

import pytest

from anonlib.errors import InputError
from anonlib.io.readers import UnclosedQuote, open_inputs, read_rows, read_table, streams, written
from anonlib.policy import InputSettings

NAMES = ["Patient Id", "Age", "City"]
ROWS = [["007", "31", "Mysuru"], ["8", "", "None"], ["9", "45", "São Paulo"]]
HEADER = "Patient Id,Age,City\n"
BODY = "007,31,Mysuru\n8,,None\n9,45,São Paulo\n"
CLEAN = HEADER + BODY
MANY = HEADER + "".join(f"{i},{i % 90},Udupi\n" for i in range(300))

SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Ward report, January\n\n" + CLEAN,
    "padded title": "Ward report,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-01-31\nBy:,admin\n" + CLEAN,
    "column groups": "Person,,Place\n" + CLEAN,
    "blank rows": "\n,,\n" * 20 + HEADER + "\n,,\n" + BODY.replace("None\n", "None\n   \n") + ',,\n"","",""\n\x1a',
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": HEADER + '"007", "31", "Mysuru"\n8, "", None\n9, 45,   "São Paulo" \n',
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "header in another case": " PATIENT_ID ,age,CITY\n" + BODY,
    "delimiter after each line": CLEAN.replace("\n", ",\n"),
    "delimiter after the rows": HEADER + BODY.replace("\n", ",\n"),
    "delimiter after the header": HEADER.replace("\n", ",\n") + BODY,
    "joined files": HEADER + BODY.replace("None\n", 'None\n\ufeff"patient id","Age","City"\r\n') + HEADER,
}


@pytest.mark.parametrize("expected", [(), tuple(NAMES)], ids=["no policy", "policy"])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way, expected, save, rows, any_chunks):
    assert rows(save(SAVED[way]), only=NAMES, expected=expected) == ROWS


def test_csv_spectrum(shared):
    files = sorted((shared / "data/csv-spectrum/csvs").iterdir())
    assert len(files) > 10
    for path in files:
        wanted = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        assert read_table([path], InputSettings()).to_pylist() == wanted, path.name


@pytest.mark.parametrize(
    ("name", "count"),
    [("adult/adult.data", 32_561), ("adult/adult.test", 16_281), ("adult-arx/adult.csv", 30_162)]
    + [("diabetes130", 101_766), ("sparcs/sparcs.csv", 1000), ("cmc/cmc.csv", 1473)],
)
def test_public_tables_have_their_published_rows(name, count, shared):
    columns = tuple("abcdefghijklmno") if name.startswith("adult/") else None
    assert read_table([shared / "data" / name], InputSettings(columns=columns)).num_rows == count


def test_short_rows_do_not_make_huge_blocks(save):
    (source,) = open_inputs([save("n\n" + "1\n" * 10**6)], InputSettings())
    assert max(len(piece()) for piece in source.pieces(["n"])) < 300_000


def test_random_cells_survive_any_cut(save, monkeypatch):
    rng = random.Random(1)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 50)
    monkeypatch.setattr("anonlib.io.readers.records._TAIL_BYTES", 20)
    for quoting in [csv.QUOTE_MINIMAL, csv.QUOTE_ALL] * 5:
        cells = [
            [f"r{i}", *("x" + "".join(rng.choices('a,"\n\r é', k=rng.randrange(6))) for _ in "ab")] for i in range(60)
        ]
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerows([["id", "a", "b"], *cells])
        table = read_table([save(text.getvalue())], InputSettings(quote='"'))
        assert [list(row.values()) for row in table.to_pylist()] == cells


def test_a_quote_inside_a_cell_is_a_character(save, rows, any_chunks):
    assert rows(save('id,height\n1,5\'10"\n2,"a\nb"\n3,6\'1"\n')) == [["1", "5'10\""], ["2", "a\nb"], ["3", "6'1\""]]


def test_a_code_page_has_to_be_named(save, rows, refusal, any_chunks):
    path = save((MANY + "secret,1,Köln\n").encode("cp1252"))
    assert "line 302" in refusal(path) and "[input] encoding" in refusal(path)
    assert rows(path, encoding="cp1252")[-1][2] == "Köln"
    assert rows(save(CLEAN.encode("utf-8-sig")), encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("secret,1\n", "line 302 has 2 cells, but the header has 3"),
        ("secret,1,2,3\n", "line 302 has 4 cells"),
        ('"a\nb",1,x\n\nsecret\n', "line 305 has 1 cell,"),
        ('1,2,"secret\n', "line 302: a cell opens with a quote"),
        ('1,2,"secret\n2,3,"Udupi"\n', "line 302: a cell opens with a quote"),
        ('1,",secret\n2,",x\n', "line 302: a quoted cell spans what look like whole rows"),
        ("City,Age,Patient Id\n", "line 302 repeats the header in another order"),
    ],
)
def test_a_bad_line_is_named_but_not_shown(line, message, save, refusal, any_chunks):
    assert message in refusal(save(MANY + line + "1,2,x\n"), only=["Age"])


def test_a_totals_row_is_no_person(save, rows, refusal):
    assert "line 5 is a row of totals" in refusal(save(CLEAN + "Total,76,\n"))
    assert len(rows(save("Kind,Age\nTotal,60\nPartial,70\nTotal,80\n"))) == 3


def test_a_row_of_units_is_no_person(save, rows, refusal):
    path = save(MANY.replace("\n", "\n,(years),\n", 1))
    assert "line 2 looks like a row of units" in refusal(path, only=["City"])
    assert len(rows(path, missing=("(years)",))) == 301


def test_rows_are_not_taken_for_titles_or_blanks(save, rows, refusal):
    path = save("secret,31,Mysuru\n" + CLEAN)
    assert "skip_lines = 1" in refusal(path, expected=NAMES)
    assert rows(path, expected=NAMES, skip_lines=1) == ROWS
    assert rows(save(HEADER + '1,,\n"",,\n,,\n'), only=["Age", "City"]) == [["", ""], ["", ""]]
    assert rows(save("id,Job\n1,Job\n2,id\n"), only=["Job"]) == [["Job"], ["id"]]
    assert rows(save("Job\nJob\nNurse\n")) == [["Job"], ["Nurse"]]
    assert rows(save(",Age\n0,31\n1,45\n")) == [["31"], ["45"]]
    assert "title lines may stand among the rows" in refusal(save(SAVED["padded title"] * 2))


def test_skipped_titles_are_reported(save):
    (source,) = open_inputs([save(SAVED["export details"])], InputSettings())
    assert source.notes[0].startswith("2 title lines were skipped")


@pytest.mark.parametrize("before", ["", "|1x3 Cross validator\n", "Report,,\n,,\n", HEADER])
def test_columns_name_a_file_without_a_header(before, save, rows, any_chunks):
    assert rows(save(before + BODY), columns=tuple(NAMES)) == ROWS


def test_a_first_row_with_gaps_is_a_row(save, rows, refusal):
    assert rows(save("1,,\n" + BODY), columns=tuple(NAMES)) == [["1", "", ""], *ROWS]
    assert "line 1 has 2 cells, but [input] columns lists 3" in refusal(save("1,2\n" + BODY), columns=tuple(NAMES))


def test_missing_and_doubled_columns(save, refusal):
    assert "[input] columns" in refusal(save("secret,31,Mysuru\n" + BODY), only=["Age"])
    assert 'Did you mean "City"' in refusal(save(CLEAN), only=["Citty"])
    assert "columns 1 and 3 are both" in refusal(save("Age,x,Age\n1,2,3\n"), only=["Age"])
    assert "only one column for both" in refusal(save(CLEAN), only=["Age", "AGE"])


def test_the_delimiter_is_not_misled_by_commas(save, rows):
    assert rows(save("Weight, kg;Height, m\n70,5;1,8\n80,5;1,9\n")) == [["70,5", "1,8"], ["80,5", "1,9"]]
    assert rows(save("Weight\n70,5\n80,5\n"), expected=("Weight",)) == [["70,5"], ["80,5"]]
    assert rows(save("a^b\n1^2\n"), delimiter="^") == [["1", "2"]]


def test_a_header_alone_is_one_empty_block_and_nothing_is_an_error(save, refusal):
    for content in (HEADER, HEADER.strip()):
        (source,) = open_inputs([save(content)], InputSettings())
        assert [len(piece()) for piece in source.pieces(NAMES)] == [0]
    assert "is empty" in refusal(save(""))


def test_rows_can_be_counted_without_a_column(save):
    for item in (save(MANY), read_table([save(MANY)], InputSettings())):
        (source,) = open_inputs([item], InputSettings())
        assert [len(piece()) for piece in source.pieces([])] == [300]


def test_limits(save, refusal, monkeypatch):
    assert "more than 20,000 columns" in refusal(save(",".join(f"c{i}" for i in range(20_001))))
    monkeypatch.setattr(streams, "MAX_ROW_BYTES", 2**18)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 2**16)
    assert "line 302: a row is longer" in refusal(save(MANY + "x" * 2**21))
    assert "line 302: a cell opens" in refusal(save(MANY + '"' + "1,2,x\n" * 2**18))


def test_places_count_blank_and_quoted_lines(save, any_chunks):
    path = save('Title\n\nid,note\n1,"a\nb"\n\n2,x\n,\n3,y\n')
    (source,) = open_inputs([path], InputSettings())
    blocks = [piece() for piece in source.pieces(["id"])]
    assert [block.place(row) for block in blocks for row in range(len(block))] == [
        f"{path} line {n}" for n in (4, 7, 9)
    ]


def test_every_line_of_our_own_parts_is_a_row(save):
    source = written(save("a,b\n,\nTotal,1\n"), ["a", "b"])
    assert [len(piece()) for piece in source.pieces(["a"])] == [3]


def split(source, content, start, end):
    return [piece() for piece in source.pieces(["Patient Id"], io.BytesIO(content[start:end]), start)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_splits_hold_each_row_once(encoding, save, any_chunks):
    content = ("Título\n" + MANY).replace("\n", "\r\n").encode(encoding)
    (source,) = open_inputs([save(content)], InputSettings(encoding="cp1252"))
    source = pickle.loads(pickle.dumps(source))
    assert source.splittable
    for near in (source.start, 1000):
        cut = content.index(b"\n", near) + 1
        blocks = split(source, content, 0, cut) + split(source, content, cut, None)
        assert [cell for block in blocks for cell in block.table[0].to_pylist()] == list(map(str, range(300)))
        assert [block.origin for block in blocks] == sorted({block.origin for block in blocks})
        last = [block for block in blocks if len(block)][-1]
        assert last.place(len(last) - 1).endswith("line 302")


def test_a_split_that_ends_in_quotes_says_so(save):
    content = (MANY + '1,2,"a\nb"\n').encode()
    (source,) = open_inputs([save(content)], InputSettings())
    assert not source.splittable
    with pytest.raises(UnclosedQuote):
        split(source, content, 0, -3)


@pytest.mark.parametrize("way", ["UTF-16", "CR"])
def test_text_that_hadoop_would_cut_wrongly_is_not_splittable(way, save):
    assert not open_inputs([save(SAVED[way])], InputSettings())[0].splittable


def test_a_pickled_source_holds_no_cell(save):
    assert b"Mysuru" not in pickle.dumps(open_inputs([save("Mysuru report\n" + CLEAN)], InputSettings()))


@pytest.mark.parametrize(
    "content",
    [
        "a, b;x;*\nç;*\n",
        '"a, b",x,*\r\n\r\nç,*\r\n',
        "Wards;;\n;;\na, b;x;*\nc\u0327\0; *\n",
        "sep=|\na, b|x|*\nç|*",
        "a, b\tx\t*\nç\t*\n".encode("utf-16"),
        "a, b;x;*\nç;*\n".encode("utf-8-sig"),
    ],
)
def test_hierarchy_rows(content, save):
    assert read_rows(save(content), InputSettings(delimiter="^")) == [["a, b", "x", "*"], ["ç", "*"]]


@pytest.mark.parametrize("content", ["leaf;group;all\na;x;*\nb;x;*\n", "City,Region\na,x\nb,x\n"])
def test_a_header_does_not_become_a_category(content, save):
    with pytest.raises(InputError, match="row 1 looks like a title or a header"):
        read_rows(save(content), InputSettings(expected=("city",)))


@pytest.mark.parametrize("last", ['"x"', ' "x"', '  "x"'])
@pytest.mark.parametrize("note", ['said ""no""', 'said, ""no""', 'a ""b"", ""c"" '])
def test_spaces_before_quotes_go_outside_a_cell_and_stay_inside(save, rows, note, last):
    content = f'Id,Note,Mark\n1,"{note}","y"\n2,"{note}",{last}\n'
    text = note.replace('""', '"').strip()
    assert rows(save(content)) == [["1", text, "y"], ["2", text, "x"]]
