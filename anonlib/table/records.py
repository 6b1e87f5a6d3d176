"""Where the rows of delimited text start and end, found on whole arrays of bytes.

The rules are those of Arrow's parser: a quote opens a cell only at its start, and is an ordinary character elsewhere
(5'10"). Beyond them, spaces may stand before the opening quote.
"""

from typing import NamedTuple

import numpy as np

from anonlib.errors import InputError

LF, CR, QUOTE, SPACE = b'\n\r" '
_TAIL = 2**15


class UnclosedQuote(InputError):
    """In a split, the cause may be a cut through a quoted cell rather than the file."""

    @classmethod
    def at(cls, place: str) -> "UnclosedQuote":
        return cls(f'{place}: a cell opens with a quote (") that is not closed. Close it, and double any quote inside.')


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
    at_start: np.ndarray  # whether a delimiter or a line end comes before those

    @classmethod
    def find(cls, data: np.ndarray, delimiter: str) -> "_Runs":
        quotes = np.flatnonzero(data == QUOTE)
        first = quotes[np.diff(quotes, prepend=-2) != 1]
        last = quotes[np.diff(quotes, append=len(data) + 1) != 1]
        before, at_start = _neighbour(data, first, -1, delimiter)
        return cls(first, last, before + 1, at_start)

    def odd(self) -> "_Runs":
        """An even run is an empty cell or escaped quotes, and never leads into or out of a quoted cell."""
        is_odd = (self.last - self.first) % 2 == 0
        return _Runs(*(part[is_odd] for part in self))

    def spans(self, length: int) -> Spans:
        """After an odd run that is not at a cell's start we are outside quotes. Any other odd run switches sides."""
        runs = self.odd()
        number = np.arange(len(runs.first))
        opening = np.flatnonzero((number - np.maximum.accumulate(np.where(runs.at_start, -1, number))) % 2)
        return Spans(runs.first[opening], np.append(runs.last, length)[opening + 1])


def _neighbour(data: np.ndarray, positions: np.ndarray, step: int, delimiter: str) -> tuple[np.ndarray, np.ndarray]:
    """The nearest byte on one side of each position that is no space, and whether cells end there."""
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
    for start in (max(0, len(data) - _TAIL), 0):
        tail = data[start:]
        ends = line_ends(tail)
        if delimiter is not None:
            runs = _Runs.find(tail, delimiter).odd()
            sure_from = runs.last[~runs.at_start].min(initial=len(tail)) if start else 0
            ends = ends[(ends >= sure_from) & runs.spans(len(tail)).outside(ends)]
        if len(ends):
            return start + int(ends[-1]) + 1
    return 0


def unpadded(data: np.ndarray, delimiter: str) -> np.ndarray:
    """Without the spaces before opening quotes, which Arrow would take for the start of an unquoted cell."""
    ends = [ord(delimiter), LF, CR]
    is_quote = data == QUOTE
    if not _follow(data, np.flatnonzero((data[:-1] == SPACE) & is_quote[1:]), [*ends, SPACE]).any():
        return data
    # In a regular file every other quote opens a cell at its very start, or is the second of a doubled pair.
    if _follow(data, np.flatnonzero(is_quote)[::2], [*ends, QUOTE]).all():
        return data
    runs = _Runs.find(data, delimiter)
    padded = runs.at_start & (runs.padded_from < runs.first) & runs.spans(len(data)).outside(runs.first)
    if not padded.any():
        return data
    edges = np.zeros(len(data), np.int8)
    edges[runs.padded_from[padded]], edges[runs.first[padded]] = 1, -1
    return data[np.cumsum(edges, dtype=np.int8) == 0]


def _follow(data: np.ndarray, positions: np.ndarray, marks: list[int]) -> np.ndarray:
    """Which of `positions` come first, or right after one of `marks`."""
    return np.isin(np.arange(256), marks).take(data.take(positions - 1)) | (positions == 0)


def stray_quote(data: np.ndarray, delimiter: str, width: int) -> int | None:
    """The first quote that opens a cell by mistake, and so would swallow the rows after it.

    Such a cell never ends; or it spans lines and ends in the middle of a cell; or it is a lone ditto mark, and holds
    just the delimiters of the rows up to the next one.
    """
    spans = quoted_spans(data, delimiter)
    breaks = spans.holding(line_ends(data))
    stray = (spans.closes == len(data)) | ((breaks > 0) & ~_neighbour(data, spans.closes, 1, delimiter)[1])
    alone = (breaks > 0) & _neighbour(data, spans.opens, 1, delimiter)[1]
    if width > 2 and alone.any():
        stray |= alone & (spans.holding(np.flatnonzero(data == ord(delimiter))) == breaks * (width - 1))
    return int(spans.opens[stray][0]) if stray.any() else None
