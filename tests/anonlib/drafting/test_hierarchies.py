import pytest

from anonlib.drafting import Options, draft, hierarchies
from anonlib.errors import SpsvError
from anonlib.policy import Policy


def test_codes_share_prefixes():
    assert hierarchies.for_codes(["02155", "02156", "02139", "10001"])[0] == ["02155", "0215*", "021*"]
    assert hierarchies.for_codes(["E11.65", "E11.9", "E10", "I10"])[0] == ["E11.65", "E11*", "E1*"]
    assert hierarchies.for_codes(["38", "38.9", "380", "V57"])[1:3] == [["38.9", "038*"], ["380", "380*"]]
    assert hierarchies.for_codes(["2", "21", "218", "5"]) is None


def test_codes_get_a_hierarchy_in_the_policy(init):
    column = Policy.load(init({"ZIP": ["02155", "02139", "10001"] * 10}).document).column("ZIP")
    assert column.hierarchy.labels(1) == ("021*", "021*", "100*", "Other")


def test_files_for_numbers_dates_and_codes_move_with_the_policy(init, tmp_path):
    table = {
        "Age": range(3, 93),
        "../balance": [-1.5, 2.3] * 45,
        "DOB": ["1961-02-03", "1999-12-31"] * 45,
        "ICD": ["E11.9", "E11.65", "I10"] * 30,
    }
    init(table, min_people=1, hierarchies=tmp_path / "a/trees", output=tmp_path / "a/policy.toml")
    (tmp_path / "a").rename(tmp_path / "b")
    assert len(list((tmp_path / "b/trees").iterdir())) == 4
    age, balance, born, icd = (c.hierarchy.paths for c in Policy.load(tmp_path / "b/policy.toml").columns)
    assert age[37] == ("37", "35..39", "30..39", "0..49", "*")
    assert balance[7] == ("-1.3", "-1.5..-1.1", "-2..-1.1", "*")
    assert born[31] == (
        *("1960-02-01", "1960-02-01..1960-02-29", "1960-01-01..1960-12-31"),
        *("1960-01-01..1964-12-31", "1960-01-01..1969-12-31", "*"),
    )
    assert icd[0] == ("E11.9", "E11*", "*")


def test_files_are_read_whatever_the_encoding_of_the_input(tmp_path):
    (tmp_path / "t.csv").write_text("ICD\n" + "Ä11.1\nÄ11.2\nI10\n" * 10, "cp1252")
    draft([tmp_path / "t.csv"], Options({"encoding": "cp1252"}, hierarchies=tmp_path, output=tmp_path / "p.toml"))
    assert Policy.load(tmp_path / "p.toml").columns[0].domain.values == ("I10", "Ä11.1", "Ä11.2", "Other")


def test_nothing_is_overwritten_or_half_written(init, tmp_path):
    table, trees = {"Age": range(60)}, tmp_path / "trees"
    with pytest.raises(SpsvError, match="Cannot write"):
        init(table, hierarchies=trees, output=tmp_path / "table.csv" / "policy.toml")
    assert not list(trees.iterdir())
    init(table, hierarchies=trees)
    with pytest.raises(SpsvError, match="exists"):
        init(table, hierarchies=trees)
    with pytest.raises(SpsvError, match="exists"):
        init(table, output=tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("name", "codes", "is_hierarchical"),
    [
        ("ZIP", ["02155", "10001"], True),  # no prefix merges them
        ("diag", ["8", "38", "428", "250.01", "414"], True),
        ("x", ["E11.9", "I10", "J45.0", "C50", "K21"], True),
        ("SNOMED", ["44054006", "195967001", "271737000"], False),
    ],
)
def test_hierarchical_codes_always_have_a_hierarchy(init, name, codes, is_hierarchical):
    assert ("hierarchy" in init({name: codes * 10}).columns[name]) is is_hierarchical
