"""Which of a table's first rows is its header, and which rows are not data."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import cells
from anonlib.io.readers.cells import PADDING, name_key
from anonlib.io.readers.numbers import NOT_AVAILABLE
from anonlib.policy.input_settings import InputSettings

Row = Sequence[str]
_TOTAL = r"(?i:(?:grand |sub-? ?)?total(?:s|e)?|sum(?:me)?|gesamt):?"
_DIGITS = re.compile(r"\W*\d[\W\deETZ]*")  # a number or a date

_IMPORT_ID = r"""^\{["']ImportId["']"""  # in the last of Qualtrics' header rows
_QUALTRICS_LABELS = {  # in the row above that, which is the last in its workbooks and older exports
    ("StartDate", "Start Date"),
    ("RecordedDate", "Recorded Date"),
    ("ResponseId", "Response ID"),
    ("V1", "ResponseID"),
}
_SURVEYMONKEY_LABELS = {"Response", "Open-Ended Response"}


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    rows: int  # how many rows come before the data
    titles: int  # how many of those rows are titles, that is, neither blank nor the header
    known: int  # how many of the names the policy knows
    misplaced: int | None = None  # a row above the header that looks like data
    extra_rows: int = 0  # how many header rows stand below the row of names
    has_label_row: bool = False  # whether the first row of data looks like units or labels

    def check(self, name: str, unit: str, numbers: Sequence[int]) -> None:
        """Raise if data seems to stand above the header, or labels below it. `numbers` gives each row's line."""
        if self.misplaced is not None:
            header = numbers[self.rows - self.extra_rows - 1]
            raise InputError(
                f"{name} {unit} {numbers[self.misplaced]} looks like data, but stands above the header in {unit} "
                f"{header}. Move the header to the top or, if it is no data, set [input] skip_lines = {header - 1}."
            )

        if self.has_label_row:
            raise InputError(
                f"{name} {unit} {numbers[self.rows]} looks like a row of units or labels, which would count as a "
                f"person. To pass it, set [input] header_rows = {self.extra_rows + 2}; if it is a person, set "
                f"header_rows = {self.extra_rows + 1}."
            )

    def notes(self, name: str) -> tuple[str, ...]:
        return tuple(
            f"{count} {what}{' was' if count == 1 else 's were'} skipped above the table in {name}."
            for count, what in ((self.titles, "title line"), (self.extra_rows, "further header row"))
            if count
        )


def find_header(rows: Sequence[Row], settings: InputSettings) -> Header | None:
    """The row that holds most of the policy's names or, failing that, the first full row. None if all are blank."""
    used = [number for number, row in enumerate(rows) if _filled_count(row)]
    if not used:
        return Header(settings.columns, 0, 0, 0) if settings.columns else None
    known = set(map(name_key, settings.columns or settings.expected))
    hits = {number: len(known.intersection(map(name_key, rows[number]))) if known else 0 for number in used}
    best = max(used, key=lambda number: (hits[number], _filled_count(rows[number])))
    if settings.columns and 2 * hits[best] <= _filled_count(rows[best]):
        return _with_extra_rows(_without_header(rows, used, settings.columns), rows, settings)
    if not hits[best]:
        usual_width = Counter(len(rows[number]) for number in used).most_common(1)[0][0]
        best = next(number for number in used if _is_full(rows[number], min(_filled_count(rows[best]), usual_width)))

    titles = used[: used.index(best)]
    names = _names(rows[best], [rows[number] for number in used if number > best])
    set_apart = best - 1 not in titles and len(names) <= 2  # in a narrow table, any title is as full as a row
    full = [number for number in titles if _is_full(rows[number], _filled_count(rows[best])) and not set_apart]
    return _with_extra_rows(Header(names, best + 1, len(titles), hits[best], min(full, default=None)), rows, settings)


def _with_extra_rows(header: Header, rows: Sequence[Row], settings: InputSettings) -> Header:
    """`header` with the rows below the names that also belong to it."""
    below, is_named = rows[header.rows :], header.known > 0 or not settings.columns
    given = (settings.header_rows or 1) - 1 if is_named else 0
    extra_rows = min(max(given, survey_rows(header.names, below)), len(below))
    doubtful = (
        settings.header_rows is None and is_named and starts_with_labels(header.names, below[extra_rows:], settings)
    )
    return replace(header, rows=header.rows + extra_rows, extra_rows=extra_rows, has_label_row=doubtful)


def survey_rows(names: Row, rows: Sequence[Row]) -> int:
    """How many of the `rows` below the names belong to the header of a Qualtrics or SurveyMonkey export."""
    for number, row in enumerate(rows[:2], 1):
        if row and re.match(_IMPORT_ID, row[0]):
            return number
    first = rows[0] if rows and rows[0] else [""]
    is_surveymonkey = (
        name_key(names[0]) == "respondentid" and not first[0] and not _SURVEYMONKEY_LABELS.isdisjoint(first)
    )
    return int(is_surveymonkey or not _QUALTRICS_LABELS.isdisjoint(zip(names, first, strict=False)))


def refuse_import_ids(name: str, sample: pa.Table) -> None:
    """Raise if a Qualtrics export's header rows were stored as data, in a format that has no header rows."""
    texts = next((column for column in sample.columns if cells.is_text(column.type)), None)
    if texts is not None and (found := cells.matches(cells.whole(texts).cast(pa.binary()), _IMPORT_ID)).any():
        raise InputError(
            f"{name} row {found.argmax() + 1} and the row above it are header rows of a Qualtrics export, which would "
            "count as people. Drop them, or name the export itself."
        )


def _without_header(rows: Sequence[Row], used: list[int], columns: tuple[str, ...]) -> Header:
    """The `Header` of a headerless file. A one-value row is a title only without delimiters, or above a blank row."""
    first = next((number for number in used if _filled_count(rows[number]) > 1), 0)
    titles = [number for number in used if number < first]
    if first - 1 in titles:
        first = next(number for number in used if len(rows[number]) > 1)
        titles = [number for number in titles if number < first]
    names = _names(columns, [rows[number] for number in used if number >= first])
    return Header(names, first, len(titles), 0)


def starts_with_labels(names: Row, rows: Sequence[Row], settings: InputSettings) -> bool:
    """Whether the first row looks like units or labels: it holds only words that are unlike the cells below them.

    One word above a column of numbers may be somebody's "unknown", so it takes a second sign.
    """
    if not rows or len(rows[0]) != len(names) or any(map(_DIGITS.fullmatch, rows[0])):
        return False
    below = [row for row in rows[1:] if len(row) == len(names) and _filled_count(row)]
    words = {position: word for position, cell in enumerate(rows[0]) if (word := cell.strip(PADDING))}
    over_numbers, over_categories, questions, like_names = set(), 0, 0, 0
    for position, word in words.items():
        column = [cell for row in below if not _is_missing(cell := row[position].strip(PADDING), settings)]
        if _is_missing(word, settings) or word in column:
            return False
        if len(column) >= 3 and all(map(_DIGITS.fullmatch, column)):
            over_numbers.add(word)
        else:
            over_categories += 0 < 3 * len(set(column)) <= len(column)
        questions += word.endswith("?") and not any(cell.endswith("?") for cell in column)
        like_names += name_key(word) == name_key(names[position])
    if like_names == len(names):  # the header again, which is dropped elsewhere
        return False
    # A row of units has words above numbers only, and leaves the other columns empty.
    is_units = len(over_numbers) == len(set(words.values())) and 0 < len(words) < len(names)
    strong_signs = len(over_numbers) + questions + min(like_names, 1)
    weak_signs = min(over_categories, 1)
    return is_units or (strong_signs > 0 and strong_signs + weak_signs > 1)


def _is_missing(cell: str, settings: InputSettings) -> bool:
    return cell in ("", "*", "?", *settings.missing) or re.match(NOT_AVAILABLE, cell) is not None


def _names(header: Row, below: Sequence[Row]) -> tuple[str, ...]:
    """The column names, allowing for a trailing delimiter on only the header, or on only the rows.

    A row of several lines is no evidence, since a stray quote may have made it.
    """
    names = [name.strip(PADDING) for name in header]
    below = [row for row in below if not re.search("[\r\n]", "".join(row))]
    if below and all(len(row) == len(names) + 1 and not row[-1].strip() for row in below):
        names.append("")
    elif below and not names[-1] and all(len(row) == len(names) - 1 for row in below):
        names.pop()
    return tuple(names)


def _filled_count(row: Row) -> int:
    """How many cells are filled.

    An empty first cell counts if all others are filled, as in a header from pandas or R.
    """
    count = sum(bool(cell.strip(PADDING)) for cell in row)
    return count + (0 < count == len(row) - 1 and not row[0].strip(PADDING))


def _is_full(row: Row, width: int) -> bool:
    """Whether `row` fills enough cells for a header or data. Titles, export details and group names fill few."""
    return _filled_count(row) >= min(width, max(3, width // 2 + 1))


def repeats_header(row: Row, names: Sequence[str], place: Callable[[], str]) -> bool:
    """Whether `row` repeats the header, as happens where files were concatenated.

    In a table of one column the answer is always no, because "Specialist" under "Specialist" may be a value.
    """
    keys, own = ([name_key(cell) for cell in one if cell.strip(PADDING)] for one in (row, names))
    if keys != own and sorted(keys) == sorted(own):
        raise InputError(
            f"{place()} repeats the header in another order. Name the files one by one, without joining them."
        )
    return keys == own and len(own) > 1


def joined_with_titles(place: str) -> InputError:
    return InputError(
        f"{place} repeats the header, so title lines may stand among the rows. "
        "Name the files one by one, without joining them."
    )


def total_label(row: Row) -> str | None:
    """The label of `row` if it holds nothing but a word such as "Total" and numbers."""
    label, *rest = [cell.strip(PADDING) for cell in row if cell.strip(PADDING)] or [""]
    return label if re.fullmatch(_TOTAL, label) and rest and not re.search(r"[^\W\deE]", "".join(rest)) else None


def totals_row(place: str) -> InputError:
    return InputError(f"{place} is a row of totals, which would count as a person. Delete it.")
