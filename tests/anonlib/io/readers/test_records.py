"""Quotes and escapes: a doubtful one stops the run and names a setting, and a release needs none."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import read_rows, read_table
from anonlib.policy import InputSettings
from anonlib.policy.section import Section
from mr import cli

START = "id,note,ill\n" + "".join(f"{n},fine,Flu\n" for n in range(200))


@pytest.mark.parametrize(
    "lines",
    [
        ['1,"secret,Flu', "2,none,Gout", '3,cane 36",Flu'],
        ['1,"secret,Flu', '2,",Gout'],
        ['1,"secret,Flu', "", '2,a "big" one,Gout'],
        ['1,secret,"Flu', '2,none,Gout"'],
        ['"1,secret,Flu', '2",none,Gout'],
        ['1,"secret,Flu', "2,none,Gout"],
        ['1,"Big" secret,Flu'],
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_stray_quote_names_the_setting_that_reads_it(lines, end, save, rows, refusal, any_chunks):
    path = save((START + "\n".join(lines) + "\n").replace("\n", end))
    assert "line 202" in refusal(path) and 'quote = "none"' in refusal(path)
    assert rows(path, quote="")[200:] == [line.split(",") for line in lines if line]


def test_a_cell_of_several_lines_needs_the_setting_only_if_they_look_like_rows(save, rows, refusal):
    assert rows(save(START + '1,"5 Main St,\nUdupi\nIndia",Flu\n'))[-1][1] == "5 Main St,\nUdupi\nIndia"
    path = save(START + '1,"a,b\nc,d,e\nf,g",Flu\n')
    assert "quote = '\"'" in refusal(path)
    assert rows(path, quote='"')[200:] == [["1", "a,b\nc,d,e\nf,g", "Flu"]]


def test_a_backslash_before_a_quote_is_never_guessed(save, rows, refusal, any_chunks):
    spark = save(START + '1,"the \\"secret\\", cook",\\N\n2,"C:\\\\",a\\b\n')
    assert "line 202: a backslash" in refusal(spark) and "[input] escape" in refusal(spark)
    assert rows(spark, escape="\\")[200:] == [["1", 'the "secret", cook', "\\N"], ["2", "C:\\", "a\\b"]]
    windows = save(START + '1,"C:\\secret\\",Flu\n')
    assert 'escape = "none"' in refusal(windows)
    assert rows(windows, escape="")[-1] == ["1", "C:\\secret\\", "Flu"]


def test_joined_rows_are_not_taken_for_one_with_a_delimiter_at_its_end(save, refusal):
    assert 'quote = "none"' in refusal(save('id,a,b\n1,x,"secret\n2,",\n'), expected=("id",))


def test_other_quotes_and_escaped_delimiters(save, rows, refusal):
    mysql, weka = save(START + "1,secret\\, b,Flu\n"), save(START + "1,'secret, it''s',Flu\n", "u.csv")
    assert "escape = '\\'" in refusal(mysql) and """quote = "'\"""" in refusal(weka)
    assert rows(mysql, escape="\\")[-1][1] == "secret, b"
    assert rows(weka, quote="'")[-1][1] == "secret, it's"


def test_a_stray_quote_in_a_title_or_a_hierarchy_loses_no_row(save, refusal):
    assert "quote" in refusal(save('id,"note,ill\n1,a,Flu\n2,36",Flu\n3,b,Flu\n'))
    with pytest.raises(InputError, match="line 2: a cell opens"):
        read_rows(save('a;x;*\n"b;x;*\nc";x;*\nd;x;*\n'), InputSettings())


@pytest.mark.parametrize(
    "entry", [{"quote": "ab"}, {"escape": "n"}, {"escape": '"'}, {"quote": ";", "delimiter": ";"}, {"header_rows": 0}]
)
def test_bad_marks_are_named(entry):
    with pytest.raises(PolicyError, match=next(iter(entry))):
        InputSettings.parse(Section("[input]", entry))


AWKWARD = ['a,b\\"c', "C:\\x,\\", "1,a,b\n2,c,d\n3,e,f", '"', '"Big" Joe', "x\ny", "a;b", "a\tb|c"]
POLICY = """version = 1
columns.Note = {role = "sensitive", treat = "keep"}
columns.Age = {role = "quasi", range = [0, 9], epsilon = 9}
"""


@pytest.mark.parametrize("command", [["release"], ["kanon", "-k", "4"]], ids=["release", "kanon"])
def test_our_releases_need_no_setting(command, save, tmp_path):
    table, release = tmp_path / "t.parquet", tmp_path / "r.csv"
    pq.write_table(pa.table({"Note": AWKWARD * 10, "Age": [n // 8 for n in range(80)]}), table)
    policy = save(POLICY if command == ["release"] else POLICY.replace(", epsilon = 9", ""), "p.toml")

    def spsv(*arguments):
        assert cli.main([*map(str, arguments), "--policy", str(policy)]) == 0

    spsv(*command, table, "--output", release)
    assert sorted(read_table([release], InputSettings().for_release())["Note"].to_pylist()) == sorted(AWKWARD * 10)
    spsv("check", release)
    if command == ["release"]:
        spsv("estimate", release, "--by", "Age")
        spsv("audit", "--original", table, "--release", release, "--max-risk", 1, "--out", tmp_path / "audit")


@pytest.mark.parametrize(
    ("text", "count"),
    [('Note\n"x\ny"\n"a;b"\n', 2), ("Note\n" + "a\n" * 200 + "a\tb;c\n", 201), ("Note,Age\nTotal,\nx,1\nSum,3\n", 3)],
)
def test_every_row_of_a_release_counts(text, count, save, any_chunks):
    assert read_table([save(text)], InputSettings(expected=("Note",)).for_release()).num_rows == count


def test_another_tools_release_with_tabs_is_still_doubted(save):
    path = save('Age\tNote\n1\t"a\n2\tb"\n')
    with pytest.raises(InputError, match='quote = "none"'):
        read_table([path], InputSettings().for_release())
    assert read_table([path], InputSettings(quote="").for_release()).num_rows == 2
