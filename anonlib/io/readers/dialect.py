"""Opens a delimited file: finds its delimiter, header and spellings from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from anonlib.errors import InputError
from anonlib.io.readers import records, streams
from anonlib.io.readers.delimited import DelimitedSource, split_rows
from anonlib.io.readers.files import File
from anonlib.io.readers.header import Header, find_header
from anonlib.io.readers.records import Dialect
from anonlib.io.readers.streams import Chunk, Head
from anonlib.policy.input_settings import OWN_CSV, InputSettings

DELIMITERS = "\x01\t;|,"  # on a tie the earlier wins: it is less likely to stand in a header by chance
_OWN = Dialect(",", OWN_CSV.quote, OWN_CSV.escape)
_EXCEL_HINT = re.compile(r'(?i)"?sep=([ -!#-~\t])"?[,;\t]*(\r\n|\r|\n)')
_LINE = re.compile(r"[^\r\n]*(\r\n|\r|\n|$)")


@dataclass(frozen=True)
class _Reading:
    """The first rows under one delimiter."""

    dialect: Dialect
    rows: list[list[str]]
    lines: list[int]  # the line on which each row starts, and then the line after them
    header: Header

    @property
    def score(self) -> tuple[int, float]:
        """How well the delimiter fits: the number of known names, and then the share of rows as wide as the header.

        A single column scores half, because any delimiter that is absent from the file gives one.
        """
        width = len(self.header.names)
        widths = [len(row) for row in self.rows if any(row)]
        agreeing = widths.count(width) / max(1, len(widths))
        return self.header.known, agreeing if width > 1 else agreeing / 2


def open_delimited(file: File, head: Head, settings: InputSettings) -> DelimitedSource:
    reading = _best_reading(file.name, head, settings)
    reading.header.check(file.name, "line", reading.lines)
    source = DelimitedSource(
        name=file.name,
        names=reading.header.names,
        settings=settings,
        file=file,
        notes=reading.header.notes(file.name),
        storage=head.storage,
        dialect=reading.dialect,
        skip=reading.lines[reading.header.rows] - 1,
        has_titles=reading.header.titles + reading.header.extra_rows > 0,
    )
    return _sampled(source, head)


def open_written(file: File, head: Head, names: tuple[str, ...]) -> DelimitedSource:
    """Open a headerless part that SP-SV wrote."""
    source = DelimitedSource(
        name=file.name,
        names=names,
        settings=OWN_CSV,
        file=file,
        storage=head.storage,
        dialect=_OWN,
        verbatim=True,
    )
    return _sampled(source, head)


def plain_rows(name: str, text: str) -> list[list[str]]:
    """The rows of a small file that has no header, and whose rows may differ in length."""
    text, skipped, delimiters = _after_preamble(text, InputSettings())

    def score(rows: list[list[str]]) -> tuple[int, int]:
        widths = [len(row) for row in rows if len(row) > 1]
        return len(widths), -len(set(widths))

    dialects = [Dialect(delimiter, escape="") for delimiter in delimiters]
    readings = {dialect: list(split_rows(text, dialect)) for dialect in dialects}
    dialect = max(readings, key=lambda dialect: score(readings[dialect]))
    data = np.frombuffer(text.encode(), np.uint8)
    widths = Counter(len(row) for row in readings[dialect] if row)
    width = max(widths, key=widths.__getitem__, default=1)
    for position, _ in _row_losing_faults(data, dialect, width):
        line = skipped + len(records.line_ends(data[:position])) + 1
        raise InputError(f"{name} line {line}: a cell opens with a quote that is not closed on its row. Close it.")
    return readings[dialect]


def _row_losing_faults(data: np.ndarray, dialect: Dialect, width: int) -> list[tuple[int, str]]:
    """The quoting faults that would lose rows. A quote that is merely dropped is harmless in titles and labels."""
    return [
        fault for fault in records.faults(dialect.masked(data), dialect, width) if fault[1] != records.TEXT_AFTER_QUOTE
    ]


def _after_preamble(text: str, settings: InputSettings) -> tuple[str, int, str]:
    """The text after `skip_lines` or Excel's "sep=;" line, how many lines that was, and the possible delimiters."""
    hint = _EXCEL_HINT.match(text)
    skip = settings.skip_lines or int(hint is not None)
    start = max((line.end() for line in islice(_LINE.finditer(text), skip)), default=0)
    return text[start:], skip, settings.delimiter or (hint[1] if hint else DELIMITERS)


def _best_reading(name: str, head: Head, settings: InputSettings) -> _Reading:
    text, skipped, delimiters = _after_preamble(head.text(name), settings)
    readings = []
    absent = delimiters if len(delimiters) == 1 else "\t"  # for a table of one column
    tried = [one for one in delimiters if one in text and one not in (settings.quote, settings.escape)] + [absent]
    dialects = [Dialect(delimiter, settings.quote, settings.escape) for delimiter in tried]
    if settings.is_release and "," in delimiters:
        dialects = [_OWN, *(dialect for dialect in dialects if dialect.delimiter != ",")]
    for dialect in dialects:
        reader, rows, lines = split_rows(text, dialect), [], [skipped + 1]
        for row in chain(_leading_blanks(reader), islice(reader, streams.HEAD_LINES)):
            rows.append(row)
            lines.append(skipped + 1 + reader.line_num)
        if header := find_header(rows, settings):
            readings.append(_Reading(dialect, rows, lines, header))
    if not readings:
        raise InputError(f"{name} is empty: it has no header.") if head.is_all else streams.too_long(name)
    return max(readings, key=lambda reading: reading.score)


def _leading_blanks(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The rows up to and including the first that is not blank."""
    for row in reader:
        yield row
        if any(row):
            return


def _sampled(source: DelimitedSource, head: Head) -> DelimitedSource:
    """`source` with what its first rows show: the spellings, and whether it can be split at line ends."""
    data, delimiter = np.frombuffer(head.data, np.uint8), source.dialect.delimiter
    masked, ends = source.dialect.masked(data), records.line_ends(data)
    start = records.after_lines(data, source.skip)
    for position, problem in _row_losing_faults(data[:start], source.dialect, len(source.names)):
        raise records.quote_error(f"{source.name} line {np.searchsorted(ends, position) + 1}", problem)

    rows = data[start:] if head.is_all else data[start:][: records.whole_records(masked[start:], delimiter)]
    chunk = Chunk.of(streams.as_buffer(rows), source.skip, quoted=True, is_last=head.is_all)
    positions = list(range(len(source.names)))
    sample, _ = source.parse(chunk, positions, list(source.names), lambda line: f"{source.name} line {line}")

    one_line_each = records.quoted_spans(masked, delimiter).outside(ends).all()
    splittable = head.storage.keeps_lines and one_line_each and (masked[ends[:-1]] == records.LF).all()
    return replace(source.with_head(head, sample), splittable=bool(splittable), start=start + 3)  # 3 for a BOM
