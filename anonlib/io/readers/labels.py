"""Value labels, as SPSS, Stata and SAS keep them: which cells are read as their labels, as their codes, or as missing.

In a column of categories, most values have a label. In a column of amounts only a few do, and such a code usually
stands for no answer, as an income of 9999999 does. It may also be a real amount, as an age of 89 for "89 or older" is.
That is decided from the labels alone, so that no person's value changes how another's is read.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib.io.readers import categories, cells, numbers
from anonlib.policy.domain import Categories, Grid, fold
from anonlib.policy.input_settings import InputSettings
from anonlib.util import arrays

if TYPE_CHECKING:
    from anonlib.policy import Column

Labels: TypeAlias = Mapping[float | str, str]

MOST_DOUBTFUL = 5  # a column with more such labels is a list of codes, of which only some have names

_NO_ANSWER = re.compile(
    r"(?i)\b(refus(ed|al)|declined|(do not|don.?t) know|dk|unknown|missing|n/?a|niu|no (answer|response|data)|"
    r"inap(plicable)?|not (known|applicable|asked|answered|stated|ascertained|available|reported|in universe))\b"
)
_RESERVED_CODE = re.compile(r"9[5-9]|9[9.]+\d|66+|77+|88+|99[89]\d")  # codes that surveys reserve for no answer
_BOUND = re.compile(
    r"(?i)[+<>≤≥]|\b(more|less|fewer|over|under|above|below|older|younger|higher|lower|least|most|plus|top.?coded?)\b"
)
_MEANS_ZERO = re.compile(r"(?i)\b(none|never|nothing|zero)\b")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_NUMERIC = re.compile(r"\W*\d[\W\d]*")
# The ends of rating scales. None ends at 8 or 9, which more often mean "don't know" and "refused".
_SCALES = [(low, high) for low in (0, 1) for high in (3, 4, 5, 6, 7, 10, 100)] + [(-n, n) for n in (2, 3, 4, 5, 10)]


class Meaning(Enum):
    """What a labelled code means in a column of amounts."""

    AMOUNT = auto()
    MISSING = auto()
    DOUBTFUL = auto()


@dataclass(frozen=True)
class Labelled:
    """The labels of one column, each beside its code as a CSV file would spell it."""

    codes: list[str]
    labels: list[str]
    stored: pa.Array  # the codes as text or as floats
    settings: InputSettings
    is_category: bool = False

    @classmethod
    def of(cls, labels: Labels, is_text: bool, settings: InputSettings) -> "Labelled | None":
        kept = {code: label.strip() for code, label in labels.items() if isinstance(code, str) == is_text}
        kept = {code: label for code, label in kept.items() if label}
        if not kept:
            return None
        stored = arrays.texts(list(map(str, kept))) if is_text else arrays.to_arrow(np.array(list(kept), float))
        return cls(cells.spelled(stored).to_pylist(), list(kept.values()), stored, settings)

    def are_categories(self, values: pa.Array) -> bool | None:
        """Whether most of the distinct `values` have a label. None if all of them are, or may be, missing."""
        places = self._places(values.drop_null().unique()).to_pylist()
        informative = [place for place in places if place is None or self._meanings[place] is not Meaning.MISSING]
        return 2 * informative.count(None) < len(informative) if informative else None

    def with_meaning(self, meaning: Meaning) -> list[str]:
        """The labels of a column of amounts that have this meaning, and that no setting lists."""
        found = zip(self.labels, self._meanings, self._listed_in(self.settings.missing), strict=True)
        return [] if self.is_category else [label for label, own, listed in found if own is meaning and not listed]

    def doubtful(self, column: "Column | str") -> list[str]:
        """The labels about which the user must be asked before `column` is read."""
        if not isinstance(column, str) and (column.role == "id" or isinstance(column.domain, Categories)):
            return []
        labels = self.with_meaning(Meaning.DOUBTFUL)
        return labels if len(labels) <= MOST_DOUBTFUL else []

    def applied(self, values: pa.Array, shown: pa.Array, column: "Column | str") -> pa.Array:
        """The cells `shown`, with each labelled code among `values` replaced as `column` needs: by its label, or by a
        gap.
        """
        chosen = self._replacements(column)
        if all(text is None for text in chosen):
            return shown
        texts = arrays.texts(chosen).take(self._places(values))
        if not any(chosen) and not cells.is_text(shown.type):  # numbers and dates keep their type
            return pc.if_else(pc.is_null(texts), shown, pa.nulls(len(shown), shown.type))
        return pc.coalesce(texts, cells.spelled(shown))

    def _places(self, values: pa.Array) -> pa.Array:
        """The position of each value among the codes; null if it has no label."""
        return pc.index_in(values.cast(self.stored.type), self.stored)

    def _replacements(self, column: "Column | str") -> list[str | None]:
        """The text that replaces each code: a label, "" for missing, or None to keep the code.

        Whatever the policy lists wins, be it the label or the code.
        """
        domain = None if isinstance(column, str) else column.domain
        is_id = not isinstance(column, str) and column.role == "id"
        is_number = isinstance(domain, Grid) or (not isinstance(column, str) and bool(column.sets))
        names = self.labels if is_number else self._distinct_labels
        by_label = self.is_category
        if is_number:
            pairs = zip(self.codes, self.labels, strict=True)
            by_label &= any(_NUMERIC.fullmatch(label) and label != code for code, label in pairs)
        elif is_id:
            by_label &= len(set(self.labels)) == len(self.labels)  # two people may have the same name
            names = self.labels
        listed_name, listed_label, listed_code = (_listed(texts, domain) for texts in (names, self.labels, self.codes))
        listed_missing, taken = self._listed_in(self.settings.missing), set(self.labels)

        def text(place: int) -> str | None:
            if listed_name[place] or listed_label[place]:
                return names[place] if listed_name[place] else self.labels[place]
            if listed_code[place] and self.codes[place] not in taken:
                return None
            if listed_missing[place]:
                return ""
            if self._is_no_answer(place, domain) and (is_number or not self.is_category):
                return ""
            return names[place] if by_label else None

        return list(map(text, range(len(self.codes))))

    def _is_no_answer(self, place: int, domain: Categories | Grid | None) -> bool:
        """Whether the code stands for no answer.

        Among categories such as countries, 88 may be an ordinary code. It is taken for one if the column's range holds
        it.
        """
        if self._meanings[place] is not Meaning.MISSING:
            return False
        if self.is_category and isinstance(domain, Grid) and not _NO_ANSWER.search(self.labels[place]):
            return not domain.low <= float(self.codes[place]) <= domain.high
        return True

    @cached_property
    def _distinct_labels(self) -> list[str]:
        """The labels, with the code added to any that several codes share, so that different codes stay apart."""
        uses = Counter(map(fold, self.labels))
        pairs = zip(self.codes, self.labels, strict=True)
        return [label if uses[fold(label)] == 1 else f"{label} ({code})" for code, label in pairs]

    @cached_property
    def _meanings(self) -> list[Meaning]:
        """What each code would mean among amounts. Codes that are text are never missing unless they are listed."""
        if self.stored.type == pa.string():
            return [Meaning.AMOUNT] * len(self.codes)
        pairs = list(zip(self.codes, self.labels, strict=True))
        answers = {float(code) for code, label in pairs if not _NO_ANSWER.search(label)}
        scales = [(low, high) for low, high in _SCALES if {low, high} <= answers]
        listed = zip(self._listed_in(self.settings.missing), self._listed_in(self.settings.amounts), strict=True)
        return [
            Meaning.MISSING if is_missing else Meaning.AMOUNT if is_amount else _meaning(code, label, scales)
            for (code, label), (is_missing, is_amount) in zip(pairs, listed, strict=True)
        ]

    def _listed_in(self, setting: Iterable[str]) -> list[bool]:
        """Whether a setting lists each code, its label, or the label with the code after it."""
        texts = tuple(setting)
        listed = {*texts, *cells.spelled(arrays.to_arrow(np.array(numbers.markers(texts), float))).to_pylist()}
        spellings = zip(self.codes, self.labels, self._distinct_labels, strict=True)
        return [not listed.isdisjoint(one) for one in spellings]


def _meaning(code: str, label: str, scales: list[tuple[int, int]]) -> Meaning:
    value = float(code)
    if _NO_ANSWER.search(label):
        return Meaning.MISSING
    if any(low <= value <= high for low, high in scales) or (value == 0 and _MEANS_ZERO.search(label)):
        return Meaning.AMOUNT
    words = re.sub(rf"^\[?{re.escape(code)}[]).:=] ", "", label)  # a label may begin with its code: "99. Keine Angabe"
    is_stated = any(abs(float(number) - value) <= 1 for number in _NUMBER.findall(words.replace(",", "")))
    if is_stated and (_BOUND.search(words) or _NUMERIC.fullmatch(words)):
        return Meaning.AMOUNT
    return Meaning.MISSING if value < 0 or (_RESERVED_CODE.fullmatch(code) and not is_stated) else Meaning.DOUBTFUL


def _listed(texts: list[str], domain: Categories | Grid | None) -> np.ndarray:
    if not isinstance(domain, Categories):
        return np.zeros(len(texts), bool)
    found = categories.matcher(domain.values).codes(arrays.texts(texts), (), typed=True)
    other = domain.values.index(domain.other) if domain.other else categories.UNLISTED
    return (found != categories.UNLISTED) & (found != other)
