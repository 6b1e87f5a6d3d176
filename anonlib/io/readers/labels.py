"""Value labels, as SPSS, Stata and SAS keep them: which cells are read as their labels, and which as their codes."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import categories, cells, numbers
from anonlib.schema.domain import Categories, Grid
from anonlib.schema.input_settings import InputSettings
from anonlib.util import arrays

if TYPE_CHECKING:
    from anonlib.schema import Column

Labels: TypeAlias = Mapping[float | str, str]

# Not declared missing, such a code would pass for a number. Its label stops a run until [input] missing lists it.
_NO_ANSWER = re.compile(
    r"(?i)\b(refus(ed|al)|declined|(do not|don.?t) know|dk|unknown|missing|n/?a|no (answer|response)|inapplicable|"
    r"not (known|applicable|asked|answered|stated|ascertained|available))\b"
)
_NUMERIC = re.compile(r"\W*\d[\W\d]*")


def are_categories(sample: pa.Array, labels: Labels) -> bool:
    """Whether most values have a label, unlike those of an age with one for "89 or older"."""
    distinct = sample.drop_null().unique().to_pylist()
    return 2 * sum(value in labels for value in distinct) > len(distinct) or (bool(labels) and not distinct)


def applied(
    values: pa.Array,
    shown: pa.Array,
    labels: Labels,
    is_category: bool,
    column: "Column | str",
    settings: InputSettings,
) -> pa.Array:
    """The cells `shown`, with labels for those of their `values` that `column` wants by label."""
    is_text = values.type == pa.string()
    labels = {
        code: label.strip() for code, label in labels.items() if isinstance(code, str) == is_text and label.strip()
    }
    codes = arrays.texts(list(map(str, labels))) if is_text else arrays.to_arrow(np.array(list(labels), float))
    chosen = _chosen(cells.spelled(codes).to_pylist(), list(labels.values()), is_category, column, settings)
    if not any(text is not None for text in chosen):
        return shown
    texts = arrays.texts(chosen).take(pc.index_in(values.cast(codes.type), codes))
    return pc.coalesce(texts, cells.spelled(shown))


def _chosen(
    codes: list[str], labels: list[str], is_category: bool, column: "Column | str", settings: InputSettings
) -> list[str | None]:
    """The text for each code, or None where it stays. A policy may list labels or codes, as values or as missing."""
    listed_label, listed_code = np.zeros((2, len(codes)), bool)
    by_label = is_category
    if not isinstance(column, str):
        if isinstance(column.domain, Categories):
            listed_label, listed_code = (_listed(texts, column.domain) for texts in (labels, codes))
        elif isinstance(column.domain, Grid) or column.sets:
            by_label &= any(
                _NUMERIC.fullmatch(label) and label != code for code, label in zip(codes, labels, strict=True)
            )
        elif column.role == "id":
            by_label &= len(set(labels)) == len(labels)  # namesakes are different people
    missing, taken = {*settings.missing, *(f"{code:g}" for code in numbers.markers(settings.missing))}, set(labels)

    def text(place: int) -> str | None:
        code, label = codes[place], labels[place]
        if listed_label[place]:
            return label
        if listed_code[place] and code not in taken:
            return None
        if code in missing or label in missing:
            return ""
        return label if by_label or _NO_ANSWER.search(label) else None

    return list(map(text, range(len(codes))))


def _listed(texts: list[str], domain: Categories) -> np.ndarray:
    found = categories.matcher(domain.values).codes(arrays.texts(texts), (), typed=True)
    other = domain.values.index(domain.other) if domain.other else categories.UNLISTED
    return (found != categories.UNLISTED) & (found != other)
