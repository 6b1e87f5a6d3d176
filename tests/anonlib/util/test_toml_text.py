import tomllib
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from anonlib.util import toml_text


def test_every_invisible_character_is_escaped_in_names_and_values():
    texts = [*map(chr, range(0xA1)), "\\e", "\\\x1b", "a\u202eb", "\u2028", "\U000e0001", "é"]
    for text in texts:
        written = "\n".join(toml_text.table(["columns", text], {"values": [text, [text]]}, [text]))
        assert written.replace("\n", "").isprintable()
        assert tomllib.loads(written) == {"columns": {text: {"values": [text, [text]]}}}


def test_comments_stand_under_the_name_and_long_lists_fill_their_lines():
    values = [f"value {number:03}" for number in range(20)]
    lines = toml_text.table(["columns", "a b"], {"step": Decimal("0.0000001"), "values": values}, ["Why."])
    assert lines[:5] == ["", '[columns."a b"]', "# Why.", "step = 0.0000001", "values = ["]
    assert [line.count(",") for line in lines[5:]] == [8, 8, 4, 0]
    assert lines[5].startswith('    "value 000", "value 001"')


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(), st.lists(st.text(max_size=60), max_size=8), st.text())
def test_any_text_is_valid_toml(name, values, remark):
    lines = toml_text.table(["columns", name], {"values": values}, [remark])
    assert tomllib.loads("\n".join(lines)) == {"columns": {name: {"values": values}}}
