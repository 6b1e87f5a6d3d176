"""A policy's layout on top of tomlkit: wrapped comments, wrapped lists, and no invisible characters."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from decimal import Decimal

import tomlkit
from tomlkit.items import Array, Item, SingleKey, String, StringType, Trivia, Whitespace

WIDTH = 116
INDENT = "    "


def comment(text: str, indent: str = "") -> list[str]:
    """Wrapped comment lines. Nothing in `text` can end the comment."""
    visible = "".join(c if c.isprintable() else " " for c in text)
    lines = textwrap.wrap(
        visible, WIDTH - len("# "), initial_indent=indent, subsequent_indent=indent * 2, break_on_hyphens=False
    )
    return [tomlkit.comment(line).as_string().rstrip("\n") for line in lines]


def table(path: Iterable[str], settings: Mapping[str, object], comments: Iterable[str] = ()) -> list[str]:
    """The lines of one table, after a blank line. The comments stand under its name."""
    content = tomlkit.table()
    for name, value in settings.items():
        key = _key(name)
        content.add(key, _wrapped(_item(value), WIDTH - len(f"{key.as_string()} = ")))
    for name in reversed(list(path)):
        content = tomlkit.table(is_super_table=True).add(_key(name), content)
    head, *body = tomlkit.dumps(content).strip("\n").split("\n")
    return ["", head, *(line for text in comments for line in comment(text)), *body]


def spell(value: object) -> str:
    """One value as TOML."""
    return _item(value).as_string()


def _item(value: object) -> Item:
    match value:
        case str():
            return String(StringType.SLB, value, _visible(tomlkit.string(value).as_string())[1:-1], Trivia())
        case Decimal():
            return tomlkit.value(f"{value.normalize() + 0:f}")  # a float would lose digits
        case list() | tuple():
            parts = [part for one in value for part in (Whitespace(", "), _item(one))]
            return Array(parts[1:], Trivia())
    return tomlkit.item(value)


def _key(name: str) -> SingleKey:
    return SingleKey(name, original=_visible(SingleKey(name).as_string()))


def _visible(toml: str) -> str:
    """Escape what tomlkit leaves as it is, such as a right-to-left mark, and its `\\e`, which is not TOML 1.0."""

    def escaped(found: re.Match[str]) -> str:
        text = "\x1b" if found[0] == "\\e" else found[0]
        if text.isprintable():
            return text
        return f"\\u{ord(text):04X}" if ord(text) <= 0xFFFF else f"\\U{ord(text):08X}"

    return re.sub(r"\\.|[^ -~]", escaped, toml)


def _wrapped(item: Item, room: int) -> Item:
    """A list that is longer than `room`, with as many values on each line as fit."""
    if not isinstance(item, Array) or len(item.as_string()) <= room:
        return item
    parts: list[Item] = []
    used = WIDTH
    for one in map(item.item, range(len(item))):
        width = len(one.as_string()) + len(", ")
        is_first = used + width > WIDTH
        used = (len(INDENT) - 1 if is_first else used) + width
        parts += [Whitespace(f"\n{INDENT}" if is_first else " "), one, Whitespace(",")]
    return Array([*parts, Whitespace("\n")], Trivia())
