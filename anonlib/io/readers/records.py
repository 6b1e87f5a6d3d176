"""Finds where the rows of delimited text start and end, with numpy on whole arrays of bytes.

The rules are those of Arrow's parser: a quote opens a cell only at its start, and is an ordinary character elsewhere,
as in 5'10". Unlike Arrow, we also allow spaces before the opening quote. The functions here take the bytes that
`Dialect.masked` returns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anonlib.errors import InputError

LF, CR, QUOTE, SPACE, BACKSLASH = b'\n\r" \\'
_MASK = 0x80  # a byte that is no delimiter, quote or line end
_TAIL_BYTES = 2**15  # the last row's end is first looked for in this many final bytes
_CACHE_BYTES = 2**17  # this many fit the processor's cache

_NO_QUOTES = 'If quotes in this file are ordinary characters, set [input] quote = "none"'
UNCLOSED = f"a cell opens with a quote that is not closed. Close it, and double any quote inside. {_NO_QUOTES}."
JOINS_ROWS = (
    f"a quoted cell spans what look like whole rows. {_NO_QUOTES}; if the cell does hold these lines, set quote = '\"'."
)
TEXT_AFTER_QUOTE = (
    f"a cell goes on after its closing quote. {_NO_QUOTES}; to drop them from such cells, set quote = '\"'."
)
BACKSLASHED = (
    "a backslash stands before a quote. If that escapes the quote, as Spark and MySQL write it, "
    "set [input] escape = '\\'; if it is an ordinary character, set escape = \"none\"."
)


class UnclosedQuote(InputError):
    """A quoted cell has no end. In a split, the file may be sound: the split may have cut through the cell."""


def quote_error(place: str, problem: str) -> InputError:
    return (UnclosedQuote if problem == UNCLOSED else InputError)(f"{place}: {problem}")


@dataclass(frozen=True)
class Dialect:
    """How cells are set apart. `quote` and `escape` are as in the settings: "" means none, and None means not given.

    An escape makes a quote, a delimiter, a line end or itself an ordinary character. Before anything else, as in \\N,
    it is an ordinary character itself.
    """

    delimiter: str
    quote: str | None = None
    escape: str | None = None

    @property
    def mark(self) -> str:
        """The quote in force."""
        return '"' if self.quote is None else self.quote

    @property
    def specials(self) -> bytes:
        """The quote and the escape. In data without them, every line is a row and every delimiter ends a cell."""
        return (self.mark + (self.escape or "")).encode()

    def masked(self, data: np.ndarray) -> np.ndarray:
        """`data` with " for the dialect's quote, and with _MASK for any other " and for each escaped byte."""
        if self.mark == '"' and not self.escape:
            return data
        masked = data.copy()
        if self.mark != '"':
            masked[data == QUOTE] = _MASK
            masked[data == (ord(self.mark) if self.mark else -1)] = QUOTE
        escaped = self._escapes(data) + 1
        masked[escaped[escaped < len(data)]] = _MASK
        return masked

    def with_idle_escapes_doubled(self, data: np.ndarray) -> np.ndarray:
        """Double each escape that escapes nothing, since Arrow and Python would otherwise drop it."""
        if not self.escape:
            return data
        escapes = self._escapes(data)
        escapable = np.isin(data.take(escapes + 1, mode="clip"), [*self.specials, ord(self.delimiter), LF, CR])
        idle = escapes[~escapable | (escapes + 1 == len(data))]
        return np.insert(data, idle, data[idle]) if len(idle) else data

    def _escapes(self, data: np.ndarray) -> np.ndarray:
        """The positions of the escape characters that are not themselves escaped."""
        found = np.flatnonzero(data == ord(self.escape)) if self.escape else np.zeros(0, np.int64)
        run_starts = np.maximum.accumulate(np.where(np.diff(found, prepend=-2) > 1, found, 0))
        return found[(found - run_starts) % 2 == 0]


class Spans(NamedTuple):
    """The opening and closing quote of each quoted cell. One that is never closed ends at the length of the data."""

    opens: np.ndarray
    closes: np.ndarray

    def outside(self, positions: np.ndarray) -> np.ndarray:
        """Which of `positions` are in no quoted cell."""
        return np.searchsorted(self.opens, positions) == np.searchsorted(self.closes, positions)

    def holding(self, positions: np.ndarray) -> np.ndarray:
        """How many of `positions` each cell holds."""
        return np.searchsorted(positions, self.closes) - np.searchsorted(positions, self.opens)


class _Runs(NamedTuple):
    """Runs of adjacent quotes."""

    first: np.ndarray
    last: np.ndarray
    padded_from: np.ndarray  # the first of the spaces before the run
    at_start: np.ndarray  # whether the run starts a cell, that is, a delimiter or a line end comes before those spaces

    @classmethod
    def find(cls, data: np.ndarray, delimiter: str) -> "_Runs":
        quotes = np.flatnonzero(data == QUOTE)
        first = quotes[np.diff(quotes, prepend=-2) != 1]
        last = quotes[np.diff(quotes, append=len(data) + 1) != 1]
        before, at_start = _neighbour(data, first, -1, delimiter)
        return cls(first, last, before + 1, at_start)

    def odd(self) -> "_Runs":
        """The runs of odd length.

        An even run is an empty cell or doubled quotes, and neither opens nor closes a cell.
        """
        is_odd = (self.last - self.first) % 2 == 0
        return _Runs(*(part[is_odd] for part in self))

    def spans(self, length: int) -> Spans:
        """The quoted cells.

        An odd run at the start of a cell opens quotes, or closes them if they are open. After any other odd run, quotes
        are closed.
        """
        runs = self.odd()
        number = np.arange(len(runs.first))
        opening = np.flatnonzero((number - np.maximum.accumulate(np.where(runs.at_start, -1, number))) % 2)
        return Spans(runs.first[opening], np.append(runs.last, length)[opening + 1])


def _neighbour(data: np.ndarray, positions: np.ndarray, step: int, delimiter: str) -> tuple[np.ndarray, np.ndarray]:
    """The nearest byte that is not a space on one side of each position, and whether that byte is a cell's edge."""
    at = positions + step
    if delimiter != " " and (moving := np.flatnonzero(data.take(at, mode="clip") == SPACE)).size:
        at[moving] += step  # one space is usual, and needs no search
        if (moving := moving[data.take(at[moving], mode="clip") == SPACE]).size:
            solid = np.concatenate([[-1], np.flatnonzero(data != SPACE), [len(data)]])
            at[moving] = solid[np.searchsorted(solid, positions[moving]) + step]
    byte = data.take(at, mode="clip")
    return at, (at < 0) | (at >= len(data)) | (byte == ord(delimiter)) | (byte == LF) | (byte == CR)


def quoted_spans(data: np.ndarray, delimiter: str) -> Spans:
    return _Runs.find(data, delimiter).spans(len(data))


def line_ends(data: np.ndarray) -> np.ndarray:
    """The last byte of each line that has an end, be it LF, CRLF or CR."""
    is_end = data == LF
    returns = np.flatnonzero(data == CR)
    is_end[returns[data.take(returns + 1, mode="clip") != LF]] = True
    return np.flatnonzero(is_end)


def after_lines(data: np.ndarray, count: int) -> int:
    """Where line `count` + 1 starts, or the length of the data if it has no such line."""
    starts = np.concatenate([[0], line_ends(data) + 1])
    return int(starts[count]) if count < len(starts) else len(data)


def record_bounds(data: np.ndarray, spans: Spans) -> np.ndarray:
    """The start of each record, blank ones too, and then the length of the data."""
    ends = line_ends(data)
    starts = ends[spans.outside(ends)] + 1
    return np.concatenate([[0], starts[starts < len(data)], [len(data)]])


def whole_records(data: np.ndarray, delimiter: str | None) -> int:
    """How many bytes of `data` are records with an end. With no delimiter, quotes mean nothing.

    The last few lines usually settle it, because one closing quote shows which side the bytes after it are on.
    """
    for start in (max(0, len(data) - _TAIL_BYTES), 0):
        tail = data[start:]
        ends = line_ends(tail)
        if delimiter is not None:
            runs = _Runs.find(tail, delimiter).odd()
            sure_from = runs.last[~runs.at_start].min(initial=len(tail)) if start else 0
            ends = ends[(ends >= sure_from) & runs.spans(len(tail)).outside(ends)]
        if len(ends):
            return start + int(ends[-1]) + 1
    return 0


def without_spaces_before_quotes(data: np.ndarray, delimiter: str) -> np.ndarray | None:
    """A mask that drops the spaces before opening quotes, where Arrow would start an unquoted cell.

    None if there is nothing to drop.
    """
    ends = [ord(delimiter), LF, CR]
    spaces = [start + np.flatnonzero((part[:-1] == SPACE) & (part[1:] == QUOTE)) for start, part in _parts(data, 1)]
    if not spaces or not _follow(data, np.concatenate(spaces), [*ends, SPACE]).any():
        return None
    # In a regular file every other quote opens a cell at its very start, or is the second of a doubled pair.
    if _follow(data, np.flatnonzero(data == QUOTE)[::2], [*ends, QUOTE]).all():
        return None
    runs = _Runs.find(data, delimiter)
    padded = runs.at_start & (runs.padded_from < runs.first) & runs.spans(len(data)).outside(runs.first)
    if not padded.any():
        return None
    edges = np.zeros(len(data), np.int8)
    edges[runs.padded_from[padded]], edges[runs.first[padded]] = 1, -1
    return np.cumsum(edges, dtype=np.int8) == 0


def _follow(data: np.ndarray, positions: np.ndarray, marks: list[int]) -> np.ndarray:
    """Which of `positions` are at the start of the data, or right after one of `marks`."""
    return np.isin(np.arange(256), marks).take(data.take(positions - 1)) | (positions == 0)


def _parts(data: np.ndarray, overlap: int) -> Iterator[tuple[int, np.ndarray]]:
    """`data` in parts that fit the cache, each with its start. A pass over such parts is several times faster."""
    return ((start, data[start : start + _CACHE_BYTES + overlap]) for start in range(0, len(data), _CACHE_BYTES))


def holds_any(data: np.ndarray, marks: bytes) -> bool:
    return any((part == mark).any() for _, part in _parts(data, 0) for mark in marks)


def is_regular(data: np.ndarray, delimiter: str) -> bool:
    """Whether `faults` can be skipped: no quote is in mid-cell or after a backslash, and no CR is without its LF."""
    for _, part in _parts(data, 2):
        is_quote, is_feed, is_return = part == QUOTE, part == LF, part == CR
        is_edge = is_quote | is_feed | is_return | (part == ord(delimiter))
        in_cell = is_quote[1:-1] > (is_edge[:-2] | is_edge[2:])
        if in_cell.any() or (is_quote[1:] & (part[:-1] == BACKSLASH)).any() or (is_return[:-1] > is_feed[1:]).any():
            return False
    return True


def faults(data: np.ndarray, dialect: Dialect, width: int) -> Iterator[tuple[int, str]]:
    """Each kind of quoting problem in a table of `width` columns, with its first position.

    The likeliest cause is first.
    """
    if dialect.escape is None:
        backslashes = np.flatnonzero(data[:-1] == BACKSLASH)
        yield from ((int(at), BACKSLASHED) for at in backslashes[data[backslashes + 1] == QUOTE][:1])
    spans, ends = quoted_spans(data, dialect.delimiter), line_ends(data)
    is_long = spans.holding(ends) > 0
    goes_on = ~_neighbour(data, spans.closes, 1, dialect.delimiter)[1]
    problems = {UNCLOSED: (spans.closes == len(data)) | (is_long & goes_on)}
    if dialect.quote is None:
        if is_long.any():
            problems[JOINS_ROWS] = _joins_rows(data, dialect.delimiter, spans, ends, is_long, width)
        problems[TEXT_AFTER_QUOTE] = goes_on
    yield from sorted(
        ((int(spans.opens[where][0]), problem) for problem, where in problems.items() if where.any()),
        key=lambda fault: fault[0],
    )


def _joins_rows(
    data: np.ndarray, delimiter: str, spans: Spans, ends: np.ndarray, is_long: np.ndarray, width: int
) -> np.ndarray:
    """Which quoted cells seem to have swallowed rows.

    Such a cell spans several lines that would mostly be whole rows if its two quotes were ordinary characters.
    """
    delimiters = np.flatnonzero(data == ord(delimiter))
    held = spans.holding(delimiters)
    if not (is_long & (held >= width - 1)).any():
        return np.zeros(len(held), bool)
    first, last = np.searchsorted(ends, spans.opens), np.searchsorted(ends, spans.closes)
    bounds = np.concatenate([[0], ends + 1, [len(data)]])
    in_cells = np.bincount(first, held * ~is_long, len(bounds) - 1)
    is_filled = ~np.isin(data.take(bounds[:-1], mode="clip"), (LF, CR))
    is_row = is_filled & (np.diff(np.searchsorted(delimiters, bounds)) - in_cells == width - 1)
    rows, filled = (np.concatenate([[0], np.cumsum(lines)]) for lines in (is_row, is_filled))
    whole = rows[last + 1] - rows[first]
    return is_long & ((is_row[first] & is_row[last]) | (2 * whole > filled[last + 1] - filled[first]))
