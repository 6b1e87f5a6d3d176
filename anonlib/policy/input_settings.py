"""The policy's `[input]` section: what a file cannot say about itself."""

import codecs
import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from anonlib.policy import date_formats
from anonlib.policy.section import Section


@dataclass(frozen=True)
class InputSettings:
    """docs/input.md explains each key."""

    columns: tuple[str, ...] | None = None
    missing: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()  # labelled codes in SPSS, Stata and SAS files that are real amounts, not missing
    delimiter: str | None = None
    quote: str | None = None  # "" means no quoting. None means ", and an ambiguous use of it stops the run
    escape: str | None = None  # "" means no escape. So does None, but then a likely escape stops the run
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    skip_lines: int = 0
    header_rows: int | None = None
    sheet: str | None = None
    # The last two fields are set by SP-SV, and are not keys of the section.
    expected: tuple[str, ...] = ()  # the policy's column names, which tell the header from title lines above it
    is_release: bool = False  # if so, text with commas is standard CSV, and no row is a line of totals

    @classmethod
    def parse(cls, section: Section, expected: Iterable[str] = ()) -> Self:
        settings = cls(
            columns=_columns(section),
            missing=tuple(marker.strip() for marker in section.texts("missing") or ()),
            amounts=tuple(label.strip() for label in section.texts("amounts") or ()),
            delimiter=_delimiter(section),
            quote=_mark(section, "quote", "'\"'"),
            escape=_mark(section, "escape", "'\\'"),
            encoding=_encoding(section),
            decimal=section.text("decimal", choices=(".", ",")),
            date_format=_date_format(section),
            skip_lines=section.whole("skip_lines", least=0, most=1000) or 0,
            header_rows=section.whole("header_rows", most=20),
            sheet=section.text("sheet"),
            expected=tuple(expected),
        )
        section.finish()
        quote = '"' if settings.quote is None else settings.quote
        marks = [mark for mark in (settings.delimiter, quote, settings.escape) if mark]
        if len(set(marks)) < len(marks):
            raise section.error("delimiter, quote and escape must differ. A doubled quote needs no escape.")
        return settings

    @property
    def markers(self) -> tuple[str, ...]:
        """The texts, other than an empty cell, that mean "missing". Hive, MySQL and PostgreSQL write \\N."""
        return (*self.missing, "\\N")

    def for_release(self) -> "InputSettings":
        """The settings for reading a release of this input. Most keys describe only the raw file, so they are dropped.

        `quote` and `escape` stay, in case another tool wrote the release with a delimiter other than a comma.
        """
        return InputSettings(
            quote=self.quote, escape=self.escape, header_rows=1, expected=self.expected, is_release=True
        )


# How SP-SV itself writes CSV.
OWN_CSV = InputSettings(delimiter=",", quote='"', escape="", decimal=".", header_rows=1, is_release=True)


def _columns(section: Section) -> tuple[str, ...] | None:
    columns = section.texts("columns")
    if columns == ():
        raise section.error("columns is empty. List every column of the file in order, or remove the key.")
    return columns


def _delimiter(section: Section) -> str | None:
    delimiter = section.text("delimiter")
    if delimiter in ("tab", "\\t"):
        return "\t"
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise section.error('delimiter must be one ASCII character, such as ";" or "\\t", and no quote or line end.')
    return delimiter


def _mark(section: Section, key: str, example: str) -> str | None:
    mark = section.text(key)
    if mark is not None and mark.lower() in ("none", ""):
        return ""
    if mark is not None and (len(mark) != 1 or mark not in string.punctuation):
        raise section.error(f'{key} must be one punctuation mark, such as {example}, or "none".')
    return mark


def _encoding(section: Section) -> str | None:
    encoding = section.text("encoding")
    if encoding is None:
        return None
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise section.error(f'there is no encoding "{encoding}". Western Windows uses "cp1252".') from None
    return codecs.lookup(encoding).name


def _date_format(section: Section) -> str | None:
    date_format = section.text("date_format")
    if date_format is not None and not date_formats.is_valid(date_format):
        raise section.error(
            f'date_format must be "{date_formats.SERIAL}", or a pattern such as "%d/%m/%Y" with one day (%d), '
            "one month (%m, %b or %B), one year (%Y or %y) and at most a time (%H or %I, %M, %S, %f, %p, %z)."
        )
    return date_format
