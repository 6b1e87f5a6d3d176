"""How each column writes its numbers and dates, decided once from a source's first rows.

Every block, split and runner then reads a value the same way. A `Spelling` holds no cell.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa

from anonlib.io.readers import cells, dates, numbers
from anonlib.policy import date_formats
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

_METADATA_KEY = b"spsv.spelling"
SAMPLE_ROWS = 4096  # of a source that is not text


@dataclass(frozen=True)
class Spelling:
    point: bool | None = True  # whether the point in "1.234" starts the decimals; None means unknown
    comma: bool | None = None  # the same for "1,234"
    day_first: bool | None = None
    repeats: bool = False  # whether it has so few distinct values that dictionary encoding is faster
    mixed: bool = False  # whether its cells show both decimal marks, or both orders of a date
    rounded: bool = False  # whether a spreadsheet stored cells of 16 digits or more as numbers, and so kept only 15
    # Whether a number format that we cannot read may show leading zeros, as in an xls file.
    may_hide_zeros: bool = False

    @classmethod
    def shared(cls, spellings: Sequence["Spelling"]) -> "Spelling":
        """What several files agree on."""
        decisions = zip(*((one.point, one.comma, one.day_first) for one in spellings), strict=True)
        point, comma, day_first = (made[0] if len(set(made)) == 1 else None for made in decisions)
        return cls(point, comma, day_first)

    def marked(self, field: pa.Field) -> pa.Field:
        """`field` with this spelling in its metadata, so that a table read into memory keeps its file's spelling."""
        return field.with_metadata({_METADATA_KEY: json.dumps(astuple(self))})


def decide(sample: pa.Table, settings: InputSettings, delimiter: str = ",") -> tuple[Spelling, ...]:
    """A spelling for each column: from its own cells or, if they do not tell, from other columns that agree."""
    distinct = [_distinct(column) for column in sample.columns]
    texts = cells.cleaned(pa.concat_arrays([arrays.texts([]), *distinct]))
    owner = np.repeat(np.arange(len(distinct)), [len(values) for values in distinct])
    has_mark = cells.matches(texts, r"\d[-/.,]|^[.,]\d")
    texts, owner = texts.filter(arrays.to_arrow(has_mark)), owner[has_mark]

    def by_column(found: np.ndarray) -> np.ndarray:
        return np.bincount(owner[found], minlength=len(distinct)) > 0

    points, commas = map(by_column, numbers.evidence(texts))
    days, months = map(by_column, dates.evidence(texts))
    usual_marks, usual_order = _usual_marks(points.any(), commas.any(), delimiter), _either(days.any(), months.any())
    given_order = date_formats.day_first(settings.date_format)

    def spelling(i: int) -> Spelling:
        marks = _marks(_either(points[i], commas[i])) if points[i] or commas[i] else usual_marks
        order = bool(days[i]) if days[i] or months[i] else usual_order
        if kept := (sample.schema.field(i).metadata or {}).get(_METADATA_KEY):
            point, comma, order, *_ = json.loads(kept)
            marks = point, comma
        return Spelling(
            *(_marks(settings.decimal == ".") if settings.decimal else marks),
            day_first=order if given_order is None else given_order,
            repeats=0 < len(distinct[i]) <= sample.num_rows // 4,
            mixed=bool((points[i] and commas[i] and not settings.decimal) or (days[i] and months[i])),
        )

    return tuple(map(spelling, range(len(distinct))))


def _distinct(column: pa.ChunkedArray) -> pa.StringArray:
    """A text column's distinct values. Other types give none: they say nothing of how the text was written."""
    try:
        return cells.spelled(cells.whole(column)).unique() if cells.is_text(column.type) else arrays.texts([])
    except pa.ArrowException:
        return arrays.texts([])


def _either(one: np.bool, other: np.bool) -> bool | None:
    """True if only `one` holds, False if only `other` does, and otherwise None."""
    return bool(one) if one != other else None


def _marks(decimal_point: bool | None) -> tuple[bool | None, bool | None]:
    """The (`point`, `comma`) of a column whose decimal mark is a point, a comma, or unknown."""
    return decimal_point, None if decimal_point is None else not decimal_point


def _usual_marks(points: np.bool, commas: np.bool, delimiter: str) -> tuple[bool | None, bool | None]:
    """The (`point`, `comma`) of a column whose own cells do not show its decimal mark.

    Codes such as "250.8" and lists such as "1,2" pass for numbers, so the other columns count only where the
    delimiter agrees with them: semicolons go with decimal commas.
    """
    decimal_point = _either(points, commas)
    if decimal_point is None:
        return (True if delimiter == "," else None), None
    return _marks(decimal_point if decimal_point == (delimiter != ";") else None)
